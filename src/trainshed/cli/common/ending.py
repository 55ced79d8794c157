"""What `train`, `wait` and `stop` say when a job has ended."""

from trainshed.cli.common import output
from trainshed.client.display.terminal import one_line, plain
from trainshed.client.jobs.job import diagnosis_of
from trainshed.protocol.job_summary import TIME_LIMIT_PHASES, JobDetails


def ending_line(job: JobDetails) -> str:
    """Return one line with the job's status, and how long it took."""
    attempts = job["attempt_count"]
    retried = f" and {attempts} attempts" if attempts > 1 else ""
    duration = output.elapsed(job["created_at"], job["ended_at"])
    return f"{job['reference']}: {output.status_of(job)} after {duration}{retried}"


def explanation(job: JobDetails) -> str:
    """Return why the job did not complete: the diagnosis if it names a cause, else the service's own words."""
    if job["phase"] in TIME_LIMIT_PHASES:
        return one_line(job["timeline"][-1]["message"])
    if job["status"] != "failed":
        return ""
    reason = plain(job["failure_reason"] or "").strip()
    diagnosis = diagnosis_of(job)
    if diagnosis is None:
        return reason
    from trainshed.diagnosis.render import render

    rendered = plain(render(diagnosis)).strip()
    return rendered if diagnosis.verdict == "cause" else f"{reason}\n\n{rendered}"
