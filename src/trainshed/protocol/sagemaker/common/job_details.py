"""What trainshed knows of a job beyond Describe. `trainshed show --json` prints it under the key `Trainshed`."""

from typing import Any

import msgspec

from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.scheduling.usage import peak_usage


def facts_beyond_describe(job: Job) -> dict[str, Any]:
    """Return those fields under `Trainshed` that come from the job's record alone."""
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
            "staged": job.staged,  # The files that the latest attempt was given.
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
    # A new job's latest message is "Starting...", until the scheduler tells it to wait.
    has_reason_to_wait = job.phase is Phase.PENDING or bool(job.attempts)
    if job.is_queued and has_reason_to_wait:
        return job.transitions[-1].message
    return None


def cause_of(job: Job) -> str | None:
    """Return why the job failed: the diagnosis if that names a cause, and otherwise the failure reason."""
    if not job.failure_reason or not job.diagnosis:
        return job.failure_reason
    # The training toolkit's reason opens with words that say nothing and would fill a row of a list of jobs,
    # so any diagnosis is better.
    is_toolkits_reason = job.failure_reason.startswith("AlgorithmError: ExecuteUserScriptError")
    if job.diagnosis.verdict == "cause" or is_toolkits_reason:
        return job.diagnosis.summary
    return job.failure_reason


def plain(value: Any) -> Any:
    """Return the value in JSON's types.

    Unlike `msgspec.to_builtins`, this keeps every field of a struct, and adds no tag that names the struct's class.
    """
    if isinstance(value, msgspec.Struct):
        value = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, tuple | list):
        return [plain(member) for member in value]
    return msgspec.to_builtins(value)
