"""What `show` and the console's job page both say of a job."""

from typing import Any

from trainshed.model.jobs.job import Job
from trainshed.protocol.sagemaker.job_details import job_details
from trainshed.service.core import Service


def job_facts(service: Service, job: Job) -> dict[str, Any]:
    """Return the job's details, with notices of what has since become of its results and checkpoints."""
    lines = service.store.logs.line_count(job.id)
    facts = job_details(job, log_lines=lines, stop_grace_s=service.config.current.stop_grace_s)
    facts["notices"] += service.results.change_notices(job)
    if takeover := service.checkpoints.describe_takeover(job):
        facts["notices"] += [takeover]
    return facts
