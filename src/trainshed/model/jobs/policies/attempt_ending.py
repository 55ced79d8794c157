"""How an attempt ended, from its hosts' endings, and the final status that this gives its job.

The service calls `attempt_ending` once all hosts have ended. After the last attempt, transitions.py gives the job
its `final_status` and `final_phase`.
"""

from msgspec.structs import replace

from trainshed.model.jobs.ending import KEEPS_FILES, PLATFORM_FAULTS, STOPS, Ending, EndingKind
from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import Attempt, Host, Status

_FINAL_PHASES = {
    EndingKind.SUCCEEDED: Phase.COMPLETED,
    EndingKind.STOPPED: Phase.STOPPED,
    EndingKind.MAX_RUNTIME_EXCEEDED: Phase.MAX_RUNTIME_EXCEEDED,
    EndingKind.MAX_WAIT_EXCEEDED: Phase.MAX_WAIT_EXCEEDED,
}


def final_status(kind: EndingKind) -> Status:
    if kind is EndingKind.SUCCEEDED:
        return Status.COMPLETED
    return Status.STOPPED if kind in STOPS else Status.FAILED


def final_phase(kind: EndingKind) -> Phase:
    return _FINAL_PHASES.get(kind, Phase.FAILED)


def attempt_ending(attempt: Attempt) -> Ending:
    """Return the ending of an attempt whose hosts have all ended.

    It is the host's ending that `_precedence` ranks first, and among equals the earliest. If the service
    halted the attempt, which means that it asked it to end early, the halt's reason usually takes its place.
    """
    endings = [_host_ending(host) for host in hosts_by_failure(attempt)]
    ending = min(endings, key=_precedence)
    halt = attempt.halt
    if halt is None:
        return ending
    # A failed upload or a full disk must still show, so that the host's files, the only copy, are kept.
    if ending.kind in KEEPS_FILES:
        return ending
    # A stop or a time limit always counts. Another halt, such as a spot interruption, does not count if every
    # script had ended by itself first.
    halt_ended_a_host = any(each.kind is halt.kind for each in endings)
    if halt.kind in STOPS or halt_ended_a_host:
        return replace(ending, kind=halt.kind, message=halt.message)
    return ending


def hosts_by_failure(attempt: Attempt) -> list[Host]:
    """Return the hosts by the time at which their command failed or, if it did not fail, at which they ended."""
    return sorted(attempt.hosts.values(), key=lambda host: host.failed_at or host.ended_at or 0)


def _host_ending(host: Host) -> Ending:
    """Return the host's ending. A success or a stop becomes a failed upload if the results were not stored."""
    assert host.ending is not None
    if host.upload_problem and host.ending.kind in {EndingKind.SUCCEEDED, *STOPS}:
        return replace(host.ending, kind=EndingKind.UPLOAD_FAILED, message=host.upload_problem)
    return host.ending


def _precedence(ending: Ending) -> int:
    """Return a sort key that puts first the ending which best explains an attempt.

    0. A fault of the platform. A lost host makes the other hosts' scripts fail, often before the loss is noticed.
    1. Any other failure, or a time limit.
    2. A stop or an interruption. We stop the other hosts when one fails, so this may only be a consequence.
    3. Success.
    """
    if ending.kind in PLATFORM_FAULTS:
        return 0
    if ending.kind is EndingKind.SUCCEEDED:
        return 3
    was_told_to_end = ending.kind in (EndingKind.STOPPED, EndingKind.INTERRUPTED)
    return 2 if was_told_to_end else 1
