"""What `trainshed why` says of a job, whether it ran here or on AWS."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from trainshed.cli.common import output
from trainshed.cli.why.rules import users_rules
from trainshed.client.jobs.job import Job, find_job
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.submit.tuning import first_failed_trial
from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.rules.loading import Rule
from trainshed.model.diagnosis import Comparison, Diagnosis, Explanation, Facts
from trainshed.protocol.job_summary import aws_spelling

if TYPE_CHECKING:
    from trainshed.client.aws.account import Aws

_NOT_FAILED = {
    "Completed": "The job succeeded.",
    "Stopped": "The job was stopped.",
    "Stopping": "The job is being stopped.",
    "InProgress": "The job is still running.",
}


def diagnose_job(name: str, rules_file: Path | None) -> tuple[str, Diagnosis, Comparison | None]:
    """Return what to call the job, its diagnosis, and what has changed since its script last worked."""
    connection = Connection.open()
    try:
        job, details = find_job(connection, name)
    except ServiceError:  # The name may be that of a tuning job.
        trial = first_failed_trial(connection, name)
        if trial is None:
            raise
        output.note(f"The trial {trial} is the first of {name} that failed.")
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
    # The service had more to go on than the log, so its diagnosis stands unless one of the user's own rules matches.
    rules = users_rules(rules_file)
    by_rule = _by_users_rule(job, details["hosts"], rules) if rules else None
    return reference, by_rule or explanation.diagnosis, explanation.comparison


def diagnose_on_aws(aws: "Aws", name: str, rules: list[Rule]) -> tuple[str, Diagnosis]:
    """Return the command that prints the job's log, and the job's diagnosis."""
    from trainshed.client.aws.diagnosis import diagnose_failed_job

    description = aws.describe(name)
    not_failed = _not_failed(description["TrainingJobStatus"], description.get("SecondaryStatus"))
    diagnosis = not_failed or diagnose_failed_job(aws, description, rules)
    return aws.log_command(description), diagnosis


def fetch_explanation(job: Job) -> Explanation:
    """Return the service's explanation of a job."""
    return msgspec.convert(job._call("GET", "why"), Explanation)


def _not_failed(status: str, phase: str | None) -> Diagnosis | None:
    """Return the diagnosis of a job that has not failed, or else None. Both words are in AWS's spelling."""
    if status == "Failed":
        return None
    summary = _NOT_FAILED.get(status, f"The job's status is {status}.")
    if phase in ("MaxRuntimeExceeded", "MaxWaitTimeExceeded"):
        summary = "The job was stopped at its time limit."
    return Diagnosis(verdict="no_failure", kind="none", summary=summary, sure=True)


def _by_users_rule(job: Job, hosts: list[str], rules: list[Rule]) -> Diagnosis | None:
    """Return the diagnosis of the first host whose log one of the user's rules explains, or None."""
    for host in hosts:
        log = (f"{line}\n".encode() for line in job.follow(host=host))
        diagnosis = diagnose(log, facts=Facts(failed=True, job_name=job.name), rules=rules)
        if any(rule.name == diagnosis.rule for rule in rules):
            return diagnosis
    return None
