"""`trainshed why`: decides what its argument names, gets that thing's diagnosis, and prints it.

The argument is tried as a job on AWS (with --aws), a log file, an endpoint, and then a job or a pipeline's execution.
Reading a file must work with no service and on any system, so all else is imported only where it is used.
"""

import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click
import msgspec

from trainshed.cli.common import output
from trainshed.cli.common.aws_flags import aws_flags
from trainshed.cli.why.comparison import comparison_lines
from trainshed.cli.why.rules import users_rules
from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.render import printable, render
from trainshed.diagnosis.text.decoding import BLOCK_BYTES
from trainshed.model.diagnosis import Comparison, Diagnosis
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.resources import JOB_KINDS, Kind

if TYPE_CHECKING:
    from trainshed.client.aws.account import Aws

_JSON_FIELDS = ("verdict", "kind", "summary", "evidence", "fix", "retry_helps", "sure", "missing", "platform")
_KIND_WORDS = "|".join(kind.value for kind in (*JOB_KINDS, Kind.ENDPOINT, Kind.PIPELINE, Kind.EXECUTION))
# A job's name or id, or the name of an endpoint or an execution, which may follow its kind or end its ARN.
_JOB_NAME = re.compile(
    rf"(?:arn:[^/\s]+/|(?:{_KIND_WORDS}|execution)/)?"  # The start of an ARN, or a kind such as `endpoint/`.
    r"[A-Za-z0-9][A-Za-z0-9-]*"  # The name.
    rf"(?:_[0-9a-f]{{12}}|/execution/\w+)?"  # The rest of a job's id, or of an execution's name.
)


@click.command()
@click.argument("subject", metavar="JOB|ENDPOINT|EXECUTION|FILE|-")
@click.option("--json", "as_json", is_flag=True, help="Print the diagnosis as one JSON object.")
@click.option(
    "--rules",
    "rules_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Your own rules, tried before those in the home's rules.toml and the built-in ones.",
)
@aws_flags
def why(subject: str, as_json: bool, rules_file: Path | None, aws: "Aws | None") -> None:
    """Explain why a job, an endpoint or a pipeline failed: the cause, the evidence, your own frame and the fix.

    \b
      trainshed why last          the newest job
      trainshed why digits        an endpoint that does not load, crashes or fails requests
      trainshed why job.log       any training log, however it was copied or exported
      pbpaste | trainshed why -   standard input
      trainshed why --aws JOB     a job on SageMaker itself

    The exit code is 0 whatever the verdict.
    """
    if aws:
        from trainshed.cli.why.job import diagnose_on_aws

        log_command, diagnosis = diagnose_on_aws(aws, subject, users_rules(rules_file))
        _print(diagnosis, as_json, log_command=log_command)
    elif subject == "-" or os.path.isfile(subject) or not _JOB_NAME.fullmatch(subject):
        # Whatever cannot be a job's name is taken for a file, so that the error says that the file is missing.
        _print(diagnose(_read(subject), rules=users_rules(rules_file)), as_json)
    else:
        _ask_the_service(subject, rules_file, as_json)


def _ask_the_service(name: str, rules_file: Path | None, as_json: bool) -> None:
    """Explain the endpoint, the execution or the job that has this name."""
    from trainshed.cli.serving.problems import diagnosis_of_endpoint, report_lines
    from trainshed.cli.why.endpoint import comparison_of_endpoint, endpoint_meant
    from trainshed.cli.why.execution import job_to_explain
    from trainshed.cli.why.job import diagnose_job

    if endpoint := endpoint_meant(name):
        if rules_file:
            raise click.UsageError("--rules is not for endpoints. Put the rules in the home's rules.toml.")
        comparison = comparison_of_endpoint(endpoint)
        if as_json:
            _print(diagnosis_of_endpoint(endpoint), as_json, comparison=comparison)
        else:
            output.print_lines([*report_lines(endpoint), *comparison_lines(comparison)])
        return
    found = job_to_explain(name)  # For an execution, it is the job of the step that failed first.
    if isinstance(found, Diagnosis):  # The execution has no such job.
        _print(found, as_json)
        return
    job_name, diagnosis, comparison = diagnose_job(found, rules_file)
    _print(diagnosis, as_json, comparison=comparison, log_command=f"trainshed logs {job_name}")


def _print(
    diagnosis: Diagnosis,
    as_json: bool,
    *,
    comparison: Comparison | None = None,
    log_command: str | None = None,
) -> None:
    if as_json:
        fields = msgspec.to_builtins(diagnosis)
        answer = {name: fields[name] for name in _JSON_FIELDS}
        output.print_json({**answer, "comparison": msgspec.to_builtins(comparison)})
        return
    output.print_lines([render(diagnosis), *comparison_lines(comparison)])
    if log_command:
        click.echo(f"Full log: {printable(log_command)}")


def _read(subject: str) -> Iterator[bytes]:
    try:
        if subject != "-":
            with open(subject, "rb") as file:
                yield from _blocks(file)
        else:
            if sys.stdin.isatty():
                click.echo("Paste the log, then press Ctrl-D (on Windows, Ctrl-Z and Enter).", err=True)
            yield from _blocks(cast(io.BufferedReader, sys.stdin.buffer))
    except FileNotFoundError:
        raise NotFound(
            f"There is no file {subject}.", "Give a log file, a job's name, or - to read a pipe."
        ) from None
    except OSError as error:
        raise TrainshedError(f"Cannot read {subject}: {error.strerror}.", "Give one log file.") from None


def _blocks(file: io.BufferedReader) -> Iterator[bytes]:
    while block := file.read(BLOCK_BYTES):
        yield block
