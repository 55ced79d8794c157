"""`trainshed invoke`: sends one request to an endpoint, and prints the answer or the cause of its failure."""

import sys
from typing import IO

import click

from trainshed.cli.common import output
from trainshed.cli.main import EXIT_JOB_FAILED, report
from trainshed.client.display.terminal import safe_log
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.serving.content_types import type_of_file, type_of_text
from trainshed.client.serving.endpoint import endpoint_path, find_endpoint
from trainshed.model.errors import TrainshedError

_MAX_BODY_BYTES = 6 << 20  # InvokeEndpoint's limit.


@click.command()
@click.argument("name", metavar="ENDPOINT")
@click.argument("file", metavar="[FILE]", type=click.File("rb"), required=False)
@click.option("-d", "--data", metavar="TEXT", help="The request's body, in place of a file.")
@click.option(
    "--content-type",
    metavar="TYPE",
    help="The body's type. [default: by the file's name, or else JSON or CSV]",
)
@click.option("--accept", metavar="TYPE", help="The type to answer in. [default: the model's]")
@click.option("--variant", metavar="NAME", help="Send it to this variant.")
@click.option("--target-model", metavar="KEY", help="The model of a multi-model endpoint.")
@click.pass_context
def invoke(
    ctx: click.Context,
    name: str,
    file: IO[bytes] | None,
    data: str | None,
    content_type: str | None,
    accept: str | None,
    variant: str | None,
    target_model: str | None,
) -> None:
    """Send FILE, --data or standard input to an endpoint, and print the answer.

    If the model fails, it prints the cause and exits with 1.

    \b
      trainshed invoke digits rows.csv
      trainshed invoke last --data '[[5.1, 3.5, 1.4, 0.2]]'
    """
    body = _body(file, data)
    if content_type is None:
        content_type = type_of_file(file.name if file else "") or type_of_text(body)
    given = {
        "Content-Type": content_type,
        "Accept": accept,
        "X-Amzn-SageMaker-Target-Variant": variant,
        "X-Amzn-SageMaker-Target-Model": target_model,
    }
    headers = {header: value for header, value in given.items() if value}
    for value in headers.values():
        if not (value.isascii() and value.isprintable()):
            raise TrainshedError(f"{value!r} cannot be sent as a header.", "Use plain ASCII.")
    connection = Connection.open()
    name = find_endpoint(connection, name)["name"]
    try:
        answer = connection.request(
            "sagemaker", "POST", f"/endpoints/{name}/invocations", body=body, headers=headers
        )
    except ServiceError as error:
        if error.code != "ModelError":
            raise
        _explain(connection, name, error)
        ctx.exit(EXIT_JOB_FAILED)
    if sys.stdout.isatty():
        click.echo(safe_log(answer.decode(errors="replace")).removesuffix("\n"))
    else:
        sys.stdout.buffer.write(answer)


def _body(file: IO[bytes] | None, data: str | None) -> bytes:
    """Return the request's body, from --data, FILE or standard input."""
    if data is not None:
        if file:
            raise click.UsageError("Give either FILE or --data.")
        # This restores any bytes of the command line that were not valid UTF-8.
        return data.encode(errors="surrogateescape")
    if file is None and sys.stdin.isatty():
        raise click.UsageError("Give the request as FILE, with --data, or through a pipe.")
    body = (file or sys.stdin.buffer).read(_MAX_BODY_BYTES + 1)
    if len(body) > _MAX_BODY_BYTES:
        raise TrainshedError("A request can be 6 MiB at most.", "`trainshed transform` takes any size.")
    return body


def _explain(connection: Connection, name: str, error: ServiceError) -> None:
    """Print the error, and then the cause of the latest failed request or crashed replica."""
    from trainshed.cli.serving.problems import problem_lines  # It is slow to import.

    report(error)
    newest_first = connection.call_api("GET", endpoint_path(name, "problems"))["problems"]
    for problem in newest_first:
        # A failed creation or update is about a model that never served, so it did not fail this request.
        if problem["is_of_deployment"]:
            continue
        output.note("\n".join(["", *problem_lines(problem, with_traceback=False)]))
        return
