"""How an attempt ended, from its hosts' endings, and the final status that this gives its job."""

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
    asked the attempt to end early, the service's reason usually takes its place.
    """
    endings = [_host_ending(host) for host in hosts_by_failure(attempt)]
    ending = min(endings, key=_precedence)
    halt = attempt.halt  # Why the service asked it to end early, if it did.
    if halt is None:
        return ending
    # A failed upload or a full disk must still show, since the only copy of the results is then on the host.
    if ending.kind in KEEPS_FILES:
        return ending
    # A stop or a time limit always counts. Another halt, such as a spot interruption, counts only if it ended
    # some host: if every script had ended by itself first, their own ending stands.
    halt_counts = halt.kind in STOPS or any(each.kind is halt.kind for each in endings)
    if halt_counts:
        return replace(ending, kind=halt.kind, message=halt.message)
    return ending


def hosts_by_failure(attempt: Attempt) -> list[Host]:
    """Return the hosts in the order in which they failed or ended."""
    return sorted(attempt.hosts.values(), key=lambda host: host.failed_at or host.ended_at or 0)


def _precedence(ending: Ending) -> int:
    """Return a sort key that puts first the ending which best explains an attempt.

    A fault of the platform comes first, since a lost host makes the other hosts' scripts fail, often before the
    loss is noticed. A script's failure comes before a stop, since we stop the other hosts when one fails.
    """
    if ending.kind in PLATFORM_FAULTS:
        return 0
    if ending.kind in (EndingKind.STOPPED, EndingKind.INTERRUPTED):
        return 2
    if ending.kind is EndingKind.SUCCEEDED:
        return 3
    return 1  # Any other ending, such as a failure of the script.


def _host_ending(host: Host) -> Ending:
    """Return the host's ending, or a failed upload if its results were not stored."""
    assert host.ending is not None
    if host.upload_problem and host.ending.kind in {EndingKind.SUCCEEDED, *STOPS}:
        return replace(host.ending, kind=EndingKind.UPLOAD_FAILED, message=host.upload_problem)
    return host.ending
