"""What trainshed knows of a job beyond Describe: the `Trainshed` member of `show --json`."""

from typing import Any

import msgspec

from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.scheduling.sizing import peak_usage


def facts_beyond_describe(job: Job) -> dict[str, Any]:
    """Return those members of `Trainshed` that the job's record alone gives."""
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
        }
    )
    for step, transition in zip(details["timeline"], job.transitions, strict=True):
        step["phase"] = phase_word(job, transition.phase)
    return details


def phase_word(job: Job, phase: Phase) -> str:
    """Return the name of a phase, as fits the job's kind."""
    return job.spec.kind.activity if phase is Phase.RUNNING else phase.value


def waiting_for(job: Job) -> str | None:
    """Return what a queued job waits for, or None for any other job."""
    if job.is_queued and (job.phase is Phase.PENDING or job.attempts):
        return job.transitions[-1].message
    return None


def cause_of(job: Job) -> str | None:
    """Return why the job failed: the diagnosis if that names a cause, and otherwise the failure reason."""
    if job.failure_reason and job.diagnosis and job.diagnosis.verdict == "cause":
        return job.diagnosis.summary
    if job.diagnosis and (job.failure_reason or "").startswith("AlgorithmError: ExecuteUserScriptError"):
        return job.diagnosis.summary  # That start of a reason says nothing, and would fill a list's row.
    return job.failure_reason


def plain(value: Any) -> Any:
    """Return the value in JSON's types, with every field and without the tags of unions."""
    if isinstance(value, msgspec.Struct):
        value = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, tuple | list):
        return [plain(member) for member in value]
    return msgspec.to_builtins(value)
