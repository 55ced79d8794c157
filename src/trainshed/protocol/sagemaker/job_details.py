"""What trainshed knows of a job beyond Describe: the `Trainshed` member of `show --json`."""

from typing import Any

import msgspec

from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import Job
from trainshed.model.scheduling.sizing import peak_usage


def job_details(job: Job, *, log_lines: int, stop_grace_s: float) -> dict[str, Any]:
    details: dict[str, Any] = plain(
        {
            "id": job.id,
            "submitted_by": job.spec.submitted_by,
            "hosts": job.spec.hosts,
            "notices": job.notices,
            "environment": job.environment,
            "waiting_for": waiting_for(job),
            "attempts": job.attempts,
            "timeline": job.transitions,
            "staged": job.staged,
            "usage": peak_usage(job),
            "diagnosis": job.diagnosis,
            "log_lines": log_lines,
            "stop_grace_s": stop_grace_s,
        }
    )
    return details


def waiting_for(job: Job) -> str | None:
    waits = job.is_queued and (job.phase is Phase.PENDING or bool(job.attempts))
    return job.transitions[-1].message if waits else None


def plain(value: Any) -> Any:
    """Return the value in JSON's types, with every field and without the tags of unions."""
    if isinstance(value, msgspec.Struct):
        value = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, tuple | list):
        return [plain(member) for member in value]
    return msgspec.to_builtins(value)
