"""Rehearsed faults, with which a user tests that a job survives an interruption or a lost host.

One is either injected by a command, or scheduled in the job's options for a time or a line of output.
"""

from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.events import HaltRequested
from trainshed.model.jobs.job import Attempt, Job
from trainshed.service.metrics.patterns import Pattern, log_pattern

FAULTS = {
    "interrupt": (EndingKind.INTERRUPTED, "A spot interruption was rehearsed."),
    "lose-host": (EndingKind.HOST_LOST, "The host was lost, as a rehearsal."),
}


class FaultSchedule:
    """The fault, if any, that is due in a job's running attempt. The attempt's supervisor asks it when to act.

    A job's scheduled faults fire in their order, so this is the first that has not fired yet.
    """

    def __init__(self, job: Job) -> None:
        remaining = job.spec.options.faults[job.faults_fired :]
        self._fault = remaining[0] if remaining else None
        self._pattern: Pattern | None = None
        if self._fault and self._fault.at_log is not None:
            self._pattern = log_pattern(self._fault.at_log)

    def due_at(self, attempt: Attempt) -> float | None:
        """Return when a timed fault fires, or None if there is none or the script has not started."""
        if self._fault is None or self._fault.after_s is None or attempt.running_at is None:
            return None
        return attempt.running_at + self._fault.after_s

    async def is_triggered_by(self, lines: bytes) -> bool:
        """Return whether the job's output calls for the fault.

        Raises TimeoutError for a pattern that takes too long, which is not tried again.
        """
        if self._pattern is None:
            return False
        try:
            return await self._pattern.search(lines.decode(errors="replace")) is not None
        except TimeoutError:
            self._pattern = None
            raise

    def request(self) -> HaltRequested:
        """Return the request that carries the fault out."""
        assert self._fault is not None
        return HaltRequested(*FAULTS[self._fault.kind], scheduled=True)
