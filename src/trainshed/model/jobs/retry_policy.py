"""What follows from an ending: another attempt, or a final status."""

from msgspec.structs import replace

from trainshed.model.jobs.ending import KEEPS_FILES, PLATFORM_FAULTS, STOPS, Ending, EndingKind
from trainshed.model.jobs.events import AgentOrder, Phase
from trainshed.model.jobs.job import Attempt, Host, Job, Status

RETRIED = PLATFORM_FAULTS | {EndingKind.SCRIPT_FAILED_RETRYABLY}
MAX_BACKOFF_S = 300

_HALT_ORDERS = {EndingKind.INTERRUPTED: AgentOrder.INTERRUPT, EndingKind.HOST_LOST: AgentOrder.VANISH}
_FINAL_PHASES = {
    EndingKind.SUCCEEDED: Phase.COMPLETED,
    EndingKind.STOPPED: Phase.STOPPED,
    EndingKind.MAX_RUNTIME_EXCEEDED: Phase.MAX_RUNTIME_EXCEEDED,
    EndingKind.MAX_WAIT_EXCEEDED: Phase.MAX_WAIT_EXCEEDED,
}


def should_retry(kind: EndingKind, *, failures: int, max_retries: int) -> bool:
    """Decide on another attempt. `failures` includes the one that just ended."""
    # We took the machine away, so an interruption is not charged to the user's retries.
    return kind is EndingKind.INTERRUPTED or (kind in RETRIED and failures <= max_retries)


def count_failures(job: Job) -> int:
    return sum(attempt.ending is not None and attempt.ending.kind in RETRIED for attempt in job.attempts)


def backoff_s(kind: EndingKind, *, failures: int, first_s: float) -> float:
    return 0 if kind is EndingKind.INTERRUPTED else min(first_s * 2.0 ** (failures - 1), MAX_BACKOFF_S)


def final_status(kind: EndingKind) -> Status:
    if kind is EndingKind.SUCCEEDED:
        return Status.COMPLETED
    return Status.STOPPED if kind in STOPS else Status.FAILED


def final_phase(kind: EndingKind) -> Phase:
    return _FINAL_PHASES.get(kind, Phase.FAILED)


def attempt_ending(attempt: Attempt) -> Ending:
    """Combine the endings of all hosts. The first real failure speaks for the attempt."""
    endings = sorted(map(_host_ending, hosts_by_failure(attempt)), key=_precedence)
    ending, halt = endings[0], attempt.halt
    if halt is None or ending.kind in KEEPS_FILES:
        return ending
    # Scripts that all ended before an interruption or a lost host reached them keep their own ending.
    if halt.kind in STOPS or any(each.kind is halt.kind for each in endings):
        return replace(ending, kind=halt.kind, message=halt.message)
    return ending


def hosts_by_failure(attempt: Attempt) -> list[Host]:
    return sorted(attempt.hosts.values(), key=lambda host: host.failed_at or host.ended_at or 0)


def due_orders(attempt: Attempt, *, strict: bool) -> tuple[list[AgentOrder], AgentOrder | None]:
    """What all hosts are to be told now, and how to end those that outlive a failed one."""
    first, *others = hosts = list(attempt.hosts.values())
    orders = [_HALT_ORDERS.get(attempt.halt.kind, AgentOrder.STOP)] if attempt.halt else []
    if not others:
        return orders, None
    orders += [AgentOrder.START] * (attempt.running_at is not None)
    orders += [AgentOrder.MERGE] * (first.ending is None and all(host.ending for host in others))
    kinds = {host.ending.kind for host in hosts if host.ending} - {EndingKind.SUCCEEDED}
    if attempt.halt or not (kinds or any(host.failed_at for host in hosts)):
        return orders, None
    return orders, AgentOrder.INTERRUPT if strict or kinds & PLATFORM_FAULTS else AgentOrder.STOP


def next_deadline(job: Job) -> tuple[float, Ending] | None:
    """The first time limit that the job will meet if nothing else happens."""
    spec, attempt = job.spec, job.running_attempt
    if job.status is not Status.IN_PROGRESS or job.phase is Phase.UPLOADING:
        return None
    limits = []
    if attempt:
        used_s = job.runtime_s(attempt.started_at)
        message = f"The job ran for its MaxRuntimeInSeconds, {spec.max_runtime_s}."
        limits.append(
            (attempt.started_at + spec.max_runtime_s - used_s, EndingKind.MAX_RUNTIME_EXCEEDED, message)
        )
    if spec.max_wait_s is not None:
        message = f"The job reached its MaxWaitTimeInSeconds, {spec.max_wait_s}."
        limits.append((job.created_at + spec.max_wait_s, EndingKind.MAX_WAIT_EXCEEDED, message))
    if spec.max_pending_s is not None and not job.attempts:
        message = f"The job was queued for its MaxPendingTimeInSeconds, {spec.max_pending_s}."
        limits.append((job.created_at + spec.max_pending_s, EndingKind.MAX_PENDING_EXCEEDED, message))
    if not limits:
        return None
    # With equal limits, a job that never waited has used up its runtime, not its wait.
    never_waited = attempt is not None and attempt.number == 1 and attempt.started_at - job.created_at < 1
    if never_waited and (spec.max_wait_s or 0) >= spec.max_runtime_s:
        limits = limits[:1]
    at, kind, message = min(limits, key=lambda limit: limit[0])
    return at, Ending(kind=kind, message=message)


def _precedence(ending: Ending) -> int:
    """A lost host makes the others' scripts fail, often before it is missed. And we stop those that don't."""
    if ending.kind in PLATFORM_FAULTS:
        return 0
    return {EndingKind.STOPPED: 2, EndingKind.INTERRUPTED: 2, EndingKind.SUCCEEDED: 3}.get(ending.kind, 1)


def _host_ending(host: Host) -> Ending:
    assert host.ending is not None
    if host.upload_problem and host.ending.kind in {EndingKind.SUCCEEDED, *STOPS}:
        return replace(host.ending, kind=EndingKind.UPLOAD_FAILED, message=host.upload_problem)
    return host.ending
