"""What follows from an ending: another attempt, or a final status."""

from typing import NamedTuple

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
    """Return whether the job gets another attempt. `failures` includes the one that just ended."""
    # We took the machine away, so an interruption is not charged to the user's retries.
    return kind is EndingKind.INTERRUPTED or (kind in RETRIED and failures <= max_retries)


def count_failures(job: Job) -> int:
    """Return how many of the job's attempts have used up a retry."""
    return len([attempt for attempt in job.attempts if attempt.ending and attempt.ending.kind in RETRIED])


def backoff_s(kind: EndingKind, *, failures: int, first_s: float) -> float:
    """Return the pause before the next attempt, which doubles with each failure."""
    if kind is EndingKind.INTERRUPTED:
        return 0
    return min(first_s * 2.0 ** (failures - 1), MAX_BACKOFF_S)


def final_status(kind: EndingKind) -> Status:
    if kind is EndingKind.SUCCEEDED:
        return Status.COMPLETED
    return Status.STOPPED if kind in STOPS else Status.FAILED


def final_phase(kind: EndingKind) -> Phase:
    return _FINAL_PHASES.get(kind, Phase.FAILED)


def attempt_ending(attempt: Attempt) -> Ending:
    """Return the ending of an attempt whose hosts have all ended. The first real failure speaks for it."""
    endings = [_host_ending(host) for host in hosts_by_failure(attempt)]
    ending = min(endings, key=_precedence)
    halt = attempt.halt
    if halt is None or ending.kind in KEEPS_FILES:
        return ending
    # Scripts that all ended before an interruption or a lost host reached them keep their own ending.
    if halt.kind in STOPS or any(each.kind is halt.kind for each in endings):
        return replace(ending, kind=halt.kind, message=halt.message)
    return ending


def hosts_by_failure(attempt: Attempt) -> list[Host]:
    """Return the hosts in the order in which they failed or ended."""
    return sorted(attempt.hosts.values(), key=lambda host: host.failed_at or host.ended_at or 0)


class DueOrders(NamedTuple):
    """The orders that an attempt's hosts should have been sent."""

    now: list[AgentOrder]  # For all hosts.
    after_failure: AgentOrder | None  # Ends the hosts that outlive a failed one.


def due_orders(attempt: Attempt, *, strict: bool, independent: bool = False) -> DueOrders:
    """Return the orders that follow from the attempt's record.

    Hosts that are `independent` finish their work although another has failed, once all have started.
    """
    hosts = list(attempt.hosts.values())
    orders = []
    if attempt.halt:
        orders.append(_HALT_ORDERS.get(attempt.halt.kind, AgentOrder.STOP))
    if len(hosts) == 1:
        return DueOrders(orders, None)
    if attempt.running_at is not None:
        orders.append(AgentOrder.START)
        if independent:
            return DueOrders(orders, None)
    if hosts[0].ending is None and all(host.ending for host in hosts[1:]):
        orders.append(AgentOrder.MERGE)
    failures = {host.ending.kind for host in hosts if host.ending} - {EndingKind.SUCCEEDED}
    has_failed = bool(failures) or any(host.failed_at for host in hosts)
    if attempt.halt or not has_failed:
        return DueOrders(orders, None)
    if strict or failures & PLATFORM_FAULTS:
        return DueOrders(orders, AgentOrder.INTERRUPT)
    return DueOrders(orders, AgentOrder.STOP)


class Deadline(NamedTuple):
    """A time limit of a job."""

    at: float
    ending: Ending  # What the job gets if it meets the deadline.


def next_deadline(job: Job) -> Deadline | None:
    """Return the first time limit that the job will meet if nothing else happens."""
    spec = job.spec
    attempt = job.running_attempt
    if job.status is not Status.IN_PROGRESS or job.phase is Phase.UPLOADING:
        return None
    deadlines = []
    if attempt and spec.max_runtime_s is not None:
        message = f"The job ran for its MaxRuntimeInSeconds, {spec.max_runtime_s}."
        ending = Ending(kind=EndingKind.MAX_RUNTIME_EXCEEDED, message=message)
        deadlines.append(Deadline(attempt.started_at + job.time_left_s(attempt.started_at), ending))
        # With equal limits, a job that never waited has used up its runtime, not its wait.
        never_waited = attempt.number == 1 and attempt.started_at - job.created_at < 1
        if never_waited and (spec.max_wait_s or 0) >= spec.max_runtime_s:
            return deadlines[0]
    if spec.max_wait_s is not None:
        message = f"The job reached its MaxWaitTimeInSeconds, {spec.max_wait_s}."
        ending = Ending(kind=EndingKind.MAX_WAIT_EXCEEDED, message=message)
        deadlines.append(Deadline(job.created_at + spec.max_wait_s, ending))
    if spec.max_pending_s is not None and not job.attempts:
        message = f"The job was queued for its MaxPendingTimeInSeconds, {spec.max_pending_s}."
        ending = Ending(kind=EndingKind.MAX_PENDING_EXCEEDED, message=message)
        deadlines.append(Deadline(job.created_at + spec.max_pending_s, ending))
    return min(deadlines, key=lambda deadline: deadline.at, default=None)


def _precedence(ending: Ending) -> int:
    """Return a sort key that puts first the ending which best explains an attempt.

    A lost host makes the others' scripts fail, often before it is missed, and we stop those that do not fail.
    """
    if ending.kind in PLATFORM_FAULTS:
        return 0
    if ending.kind in (EndingKind.STOPPED, EndingKind.INTERRUPTED):
        return 2
    if ending.kind is EndingKind.SUCCEEDED:
        return 3
    return 1


def _host_ending(host: Host) -> Ending:
    """Return the host's ending, or a failed upload if its results were not stored."""
    assert host.ending is not None
    if host.upload_problem and host.ending.kind in {EndingKind.SUCCEEDED, *STOPS}:
        return replace(host.ending, kind=EndingKind.UPLOAD_FAILED, message=host.upload_problem)
    return host.ending
