"""What `train`, `wait` and `stop` say when a job has ended."""

from typing import Any

from trainshed.cli.common import output
from trainshed.client.display.terminal import one_line, plain
from trainshed.client.jobs.job import diagnosis_of


def ending_line(job: dict[str, Any]) -> str:
    attempts = len(job["Trainshed"]["attempts"])
    retried = f" and {attempts} attempts" if attempts > 1 else ""
    duration = output.format_duration(output.elapsed_s(job))
    return f"{job['TrainingJobName']}: {output.status_of(job)} after {duration}{retried}"


def explanation(job: dict[str, Any]) -> str:
    """Why the job did not complete: the diagnosis if it names a cause, else the service's own words."""
    if job["TrainingJobStatus"] == "Stopped" and job["SecondaryStatus"] != "Stopped":
        return one_line(job["SecondaryStatusTransitions"][-1]["StatusMessage"])
    if job["TrainingJobStatus"] != "Failed":
        return ""
    reason = plain(job.get("FailureReason", "")).strip()
    diagnosis = diagnosis_of(job)
    if diagnosis is None:
        return reason
    from trainshed.diagnosis.render import render

    rendered = plain(render(diagnosis)).strip()
    return rendered if diagnosis.verdict == "cause" else f"{reason}\n\n{rendered}"
