"""`trainshed why`: decides what its argument names, gets that thing's diagnosis, and prints it.

The argument is tried as a job on AWS (with --aws), a log file, an endpoint, and then a job or a pipeline's execution.
Reading a file must work with no service and on any system, so all else is imported only where it is used.
"""

import io
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
import msgspec

from trainshed.cli.common.aws_flags import aws_flags
from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.render import printable, render
from trainshed.diagnosis.rules.loading import BadRules, Rule, parse_rules
from trainshed.diagnosis.text.decoding import BLOCK_BYTES
from trainshed.model.diagnosis import Comparison, Diagnosis, Facts
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.resources import JOB_KINDS, Kind
from trainshed.protocol.job_summary import aws_spelling
from trainshed.system.home import Home

if TYPE_CHECKING:
    from trainshed.client.aws.account import Aws
    from trainshed.client.jobs.job import Job

_JSON_FIELDS = ("verdict", "kind", "summary", "evidence", "fix", "retry_helps", "sure", "missing", "platform")
_KIND_WORDS = "|".join(kind.value for kind in (*JOB_KINDS, Kind.ENDPOINT, Kind.PIPELINE, Kind.EXECUTION))
# A job's name or id, or the name of an endpoint or an execution, which may follow its kind or end its ARN.
_JOB_NAME = re.compile(
    rf"(?:arn:[^/\s]+/|(?:{_KIND_WORDS}|execution)/)?"  # The start of an ARN, or a kind such as `endpoint/`.
    r"[A-Za-z0-9][A-Za-z0-9-]*"  # The name.
    rf"(?:_[0-9a-f]{{12}}|/execution/\w+)?"  # The rest of a job's id, or of an execution's name.
)
_LARGEST_RULES_BYTES = 1 << 20
_NOT_FAILED = {
    "Completed": "The job succeeded.",
    "Stopped": "The job was stopped.",
    "Stopping": "The job is being stopped.",
    "InProgress": "The job is still running.",
}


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
    full_log = None
    comparison = None
    if aws:
        full_log, diagnosis = _diagnose_on_aws(aws, subject, _users_rules(rules_file))
    elif subject == "-" or os.path.isfile(subject) or not _JOB_NAME.fullmatch(subject):
        diagnosis = diagnose(_read(subject), rules=_users_rules(rules_file))
    elif endpoint := _endpoint_meant(subject):
        from trainshed.cli.serving.problems import diagnosis_of_endpoint, report_lines

        if rules_file:
            raise click.UsageError("--rules is not for endpoints. Put the rules in the home's rules.toml.")
        comparison = _comparison_of_endpoint(endpoint)
        if not as_json:
            click.echo("\n".join(report_lines(endpoint)))
            _print_comparison(comparison)
            return
        diagnosis = diagnosis_of_endpoint(endpoint)
    else:
        from trainshed.cli.pipelines.why import job_to_explain

        found = job_to_explain(subject)
        if isinstance(found, Diagnosis):
            diagnosis = found
        else:
            job_name, diagnosis, comparison = _diagnose_job(found, rules_file)
            full_log = f"trainshed logs {job_name}"
    if as_json:
        fields = msgspec.to_builtins(diagnosis)
        answer = {name: fields[name] for name in _JSON_FIELDS}
        click.echo(json.dumps({**answer, "comparison": msgspec.to_builtins(comparison)}, indent=2))
        return
    click.echo(render(diagnosis))
    _print_comparison(comparison)
    if full_log:
        click.echo(f"Full log: {printable(full_log)}")


def _print_comparison(comparison: Comparison | None) -> None:
    if comparison:
        from trainshed.cli.common.comparison import comparison_lines

        click.echo("\n".join(comparison_lines(comparison)))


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


def _users_rules(named: Path | None) -> list[Rule]:
    """Return the rules in the file that --rules names, and then those in the home."""
    rules = _rules_in(named) if named else []
    in_home = Home.locate().rules
    if os.path.exists(in_home):
        rules = [*rules, *_rules_in(in_home)]
    return rules


def _rules_in(path: Path) -> list[Rule]:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_RULES_BYTES + 1)
        if len(data) > _LARGEST_RULES_BYTES:
            raise BadRules("The file is over 1 MiB.", "Is it the log, and not the rules?")
        return parse_rules(data.decode())
    except OSError as error:
        raise BadRules(f"Cannot read the rules in {path}: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError:
        raise BadRules(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except BadRules as error:
        raise BadRules(f"{path}: {error.message}", error.hint) from None


def _not_failed(status: str, phase: str | None) -> Diagnosis | None:
    """Return the diagnosis of a job that has not failed, or else None. Both words are in AWS's spelling."""
    if status == "Failed":
        return None
    summary = _NOT_FAILED.get(status, f"The job's status is {status}.")
    if phase in ("MaxRuntimeExceeded", "MaxWaitTimeExceeded"):
        summary = "The job was stopped at its time limit."
    return Diagnosis("no_failure", "none", summary, sure=True)


def _diagnose_on_aws(aws: "Aws", name: str, rules: list[Rule]) -> tuple[str, Diagnosis]:
    from trainshed.client.aws.diagnosis import diagnose_failed_job

    description = aws.describe(name)
    not_failed = _not_failed(description["TrainingJobStatus"], description.get("SecondaryStatus"))
    diagnosis = not_failed or diagnose_failed_job(aws, description, rules)
    return aws.log_command(description), diagnosis


def _endpoint_meant(text: str) -> dict[str, Any] | None:
    """Return the problems of the endpoint with this name, or None if a job is meant.

    `deploy` names an endpoint after its job, so a job comes first only if it has failed.
    """
    from trainshed.client.jobs.job import find_job
    from trainshed.client.service.connection import Connection, ServiceError
    from trainshed.client.serving.endpoint import endpoint_path

    is_certain = text.startswith("endpoint/") or ":endpoint/" in text
    if not is_certain and (text == "last" or "/" in text or "_" in text):
        return None  # Only a job or an execution is named in these ways.
    connection = Connection.open()
    if is_certain:
        return connection.call_api("GET", endpoint_path(text, "problems"))
    with suppress(ServiceError):
        if find_job(connection, text)[1]["status"] == "failed":
            return None
    return connection.get_if_found(endpoint_path(text, "problems"))


def _comparison_of_endpoint(endpoint: dict[str, Any]) -> Comparison | None:
    """Return what has changed since the endpoint last came up, if its newest problem is a replica that failed."""
    from trainshed.cli.common.comparison import fetch_explanation
    from trainshed.client.jobs.job import find_job
    from trainshed.client.service.connection import Connection

    replica = endpoint["problems"][0]["replica"] if endpoint["problems"] else None
    if replica is None:
        return None
    return fetch_explanation(find_job(Connection.open(), replica)[0]).comparison


def _diagnose_job(name: str, rules_file: Path | None) -> tuple[str, Diagnosis, Comparison | None]:
    """Return what to call the job, its diagnosis, and what has changed since its script last worked."""
    # Only a job needs the client, and with it the service.
    from trainshed.cli.common.comparison import fetch_explanation
    from trainshed.client.jobs.job import find_job
    from trainshed.client.service.connection import Connection, ServiceError
    from trainshed.client.submit.tuning import first_failed_trial

    connection = Connection.open()
    try:
        job, details = find_job(connection, name)
    except ServiceError:
        trial = first_failed_trial(connection, name)
        if trial is None:
            raise
        click.echo(f"The trial {trial} is the first of {name} that failed.", err=True)
        job, details = find_job(connection, trial)
    reference = details["reference"]
    if not_failed := _not_failed(aws_spelling(details["status"]), aws_spelling(details["phase"])):
        if details["phase"] == "max_runtime_exceeded":
            command = f"trainshed rerun {reference} --max-run {2 * math.ceil(details['runtime_s'])}"
            not_failed = msgspec.structs.replace(
                not_failed, fix=f"To give it twice the time, run `{command}`."
            )
        return reference, not_failed, None
    explanation = fetch_explanation(job)
    assert explanation.diagnosis is not None
    # The service knew more than the log does, so only a user's rule replaces its diagnosis.
    rules = _users_rules(rules_file)
    by_rule = _by_users_rule(job, details["hosts"], rules) if rules else None
    return reference, by_rule or explanation.diagnosis, explanation.comparison


def _by_users_rule(job: "Job", hosts: list[str], rules: list[Rule]) -> Diagnosis | None:
    """Return the diagnosis of the first host whose log one of the user's rules explains, or None."""
    for host in hosts:
        log = (f"{line}\n".encode() for line in job.follow(host=host))
        diagnosis = diagnose(log, facts=Facts(failed=True, job_name=job.name), rules=rules)
        if any(rule.name == diagnosis.rule for rule in rules):
            return diagnosis
    return None
