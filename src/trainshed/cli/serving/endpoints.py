"""`trainshed endpoints`: lists endpoints, or shows one, prints its logs or deletes it."""

import sys
import time
from collections.abc import Iterator, Sequence

import click

from trainshed.cli.common import output
from trainshed.cli.serving.origin import origin_lines
from trainshed.client.display.terminal import one_line
from trainshed.client.jobs.log_reader import LogPrinter
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.serving.endpoint import EndpointLog, delete_endpoint, endpoint_path, find_endpoint
from trainshed.protocol.endpoint_summary import EndpointDetails, EndpointSummary, TrafficFigures
from trainshed.protocol.job_summary import aws_spelling
from trainshed.protocol.package_summary import ModelOrigin

_FOLLOW_PAUSE_S = 0.3
_MAX_PROBLEM_LENGTH = 80
_FAILED_REQUESTS_SHOWN = 5
_ENDED_REPLICAS_SHOWN = 3
_TRAFFIC_TITLES = ("REQUESTS", "ERRORS", "P50", "P99")


@click.command()
@click.argument("name", metavar="[ENDPOINT]", required=False)
@click.option("--logs", is_flag=True, help="Print the logs of its replicas.")
@click.option("-f", "--follow", is_flag=True, help="Print its logs, and keep printing until it is deleted.")
@click.option(
    "-n", "--tail", type=click.IntRange(1, 10**9), metavar="N", help="Print each current log's last N lines."
)
@click.option("--delete", is_flag=True, help="Delete it, which frees its memory and GPUs.")
@output.json_flag
def endpoints(
    name: str | None, logs: bool, follow: bool, tail: int | None, delete: bool, as_json: bool
) -> None:
    """List the endpoints with their traffic, or show one, print its log or delete it.

    \b
      trainshed endpoints
      trainshed endpoints digits
      trainshed endpoints last --follow
      trainshed endpoints digits --delete
    """
    logs = logs or follow or tail is not None
    if name is None and (logs or delete):
        raise click.UsageError("Name the endpoint.")
    if logs and (delete or as_json):
        raise click.UsageError("A log cannot be printed with --delete or --json.")
    connection = Connection.open()
    if name is None:
        _list(connection, as_json)
        return
    endpoint = find_endpoint(connection, name)
    if logs:
        _print_logs(connection, endpoint, follow=follow, tail=tail)
    elif delete:
        delete_endpoint(connection, endpoint)
        if as_json:
            output.print_json({"deleted": endpoint["name"]})
        else:
            click.echo(f"Deleted the endpoint {endpoint['name']}.")
    else:
        # A model's origin is the jobs, code and data that made it.
        models = connection.call_api("GET", endpoint_path(endpoint["name"], "origin"))["models"]
        if as_json:
            output.print_json({**endpoint, "models": models})
        else:
            output.print_lines(_detail_lines(endpoint, models))


def _list(connection: Connection, as_json: bool) -> None:
    found: Sequence[EndpointSummary] = connection.call_api("GET", "/_trainshed/endpoints")["endpoints"]
    if as_json:
        output.print_json(found)
        return
    if not found:
        output.note("There are no endpoints. `trainshed deploy JOB` makes one.")
        return
    has_problems = any(each["problem"] for each in found)
    rows: list[Sequence[str]] = [
        ("NAME", "STATUS", "REPLICAS", *_TRAFFIC_TITLES, "CREATED", "PROBLEM" if has_problems else "")
    ]
    for each in found:
        rows.append(
            (
                each["name"],
                _status(each),
                output.replica_counts(each["ready_replicas"], each["desired_replicas"]),
                *_traffic_cells(each["traffic"]),
                output.format_time(each["created_at"]),
                _shortened(each["problem"]),
            )
        )
    output.print_lines(output.table(rows))


def _detail_lines(endpoint: EndpointDetails, models: Sequence[ModelOrigin]) -> Iterator[str]:
    name = endpoint["name"]
    yield f"{click.style(name, bold=True)}: {_status(endpoint)}"
    facts = [
        ("Created", f"{output.format_time(endpoint['created_at'])} by {endpoint['submitted_by']}"),
        ("Config", endpoint["config_name"]),
    ]
    for variant in endpoint["variants"]:
        facts += [("Image", image) for image in variant["images"]]
        facts += [("Model", uri) for uri in variant["model_data"]]
    facts += [("Package", package) for model in models for package in model["packages"]]
    if endpoint["problem"]:
        facts.append(("Problem", endpoint["problem"]))
    facts += [("Notice", notice) for notice in endpoint["notices"]]
    yield from output.fact_lines(dict.fromkeys(facts))  # Variants may repeat a fact.

    variants: list[Sequence[str]] = [("NAME", "WEIGHT", "INSTANCE", "REPLICAS", *_TRAFFIC_TITLES)]
    for each in endpoint["variants"]:
        counts = output.replica_counts(each["ready_replicas"], each["desired_replicas"])
        variants.append(
            (
                each["name"],
                f"{each['weight']:g}",
                each["instance_type"],
                counts,
                *_traffic_cells(each["traffic"]),
            )
        )
    ended = [each for each in endpoint["replicas"] if each["ended_at"]]
    running = [each for each in endpoint["replicas"] if not each["ended_at"]]
    sections: dict[str, Sequence[Sequence[str]]] = {
        "Variants": variants,
        "Replicas": [
            (
                each["reference"],
                each["name"],
                each["state"],
                _shortened(each["waiting_for"] or each["failure"]),
            )
            for each in [*ended[-_ENDED_REPLICAS_SHOWN:], *running]
        ],
        "Failed requests": [
            (output.format_time(each["at"]), each["code"], _shortened(each["message"]))
            for each in endpoint["failed_requests"][:_FAILED_REQUESTS_SHOWN]
        ],
    }
    for title, rows in sections.items():
        yield from output.section(title, output.plain_rows(rows))
    for model in models:
        if model["origin"]:
            yield output.heading(f"Origin of {model['model']}" if len(models) > 1 else "Origin")
            yield from origin_lines(model["origin"])
    if endpoint["problem"] or endpoint["failed_requests"]:
        yield output.dim(f"\n`trainshed why {name}` gives the cause.")


def _print_logs(connection: Connection, endpoint: EndpointDetails, follow: bool, tail: int | None) -> None:
    log = EndpointLog(connection)
    if tail:
        log.skip(endpoint, keep_lines=tail)
    with LogPrinter(sys.stdout, label_hosts=follow or len(endpoint["replicas"]) > 1) as printer:
        try:
            while True:
                for replica, text in log.read(endpoint):
                    printer.write(replica, text)
                if not follow:
                    return
                time.sleep(_FOLLOW_PAUSE_S)
                endpoint = find_endpoint(connection, endpoint["name"])
        except ServiceError as error:
            if not (follow and error.code == "NotFound"):
                raise
    output.note(f"The endpoint {endpoint['name']} has been deleted.")


def _status(endpoint: EndpointSummary) -> str:
    return output.styled_status(aws_spelling(endpoint["status"]))


def _traffic_cells(traffic: TrafficFigures) -> tuple[str, ...]:
    latencies = ("-" if ms is None else f"{ms:,.1f} ms" for ms in (traffic["p50_ms"], traffic["p99_ms"]))
    return f"{traffic['invocations']:,}", f"{traffic['errors']:,}", *latencies


def _shortened(text: str | None) -> str:
    line = one_line(text or "")
    return line if len(line) <= _MAX_PROBLEM_LENGTH else f"{line[:_MAX_PROBLEM_LENGTH]}..."
