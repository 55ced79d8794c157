"""Finds which of its time limits a job meets first."""

from typing import NamedTuple

from trainshed.model.jobs.ending import Ending, EndingKind
from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import Job, Status


class Deadline(NamedTuple):
    """A time limit of a job."""

    at: float
    ending: Ending  # What the job gets if it meets the deadline.


def next_deadline(job: Job) -> Deadline | None:
    """Return the first time limit that the job will meet if nothing else happens, or None.

    No limit applies to a job that is stopping, has ended, or is uploading its outputs.
    """
    spec = job.spec
    attempt = job.running_attempt
    if job.status is not Status.IN_PROGRESS or job.phase is Phase.UPLOADING:
        return None
    deadlines = []
    if attempt and spec.max_runtime_s is not None:
        message = f"The job ran for its MaxRuntimeInSeconds, {spec.max_runtime_s}."
        ending = Ending(kind=EndingKind.MAX_RUNTIME_EXCEEDED, message=message)
        runtime_deadline = Deadline(attempt.started_at + job.time_left_s(attempt.started_at), ending)
        # MaxWaitTimeInSeconds counts from the job's creation, so if the two limits are equal it comes a moment sooner.
        # A job that started within a second must still end with MaxRuntimeExceeded.
        never_waited = attempt.number == 1 and attempt.started_at - job.created_at < 1
        if never_waited and (spec.max_wait_s or 0) >= spec.max_runtime_s:
            return runtime_deadline
        deadlines.append(runtime_deadline)
    if spec.max_wait_s is not None:
        message = f"The job reached its MaxWaitTimeInSeconds, {spec.max_wait_s}."
        ending = Ending(kind=EndingKind.MAX_WAIT_EXCEEDED, message=message)
        deadlines.append(Deadline(job.created_at + spec.max_wait_s, ending))
    if spec.max_pending_s is not None and not job.attempts:
        message = f"The job was queued for its MaxPendingTimeInSeconds, {spec.max_pending_s}."
        ending = Ending(kind=EndingKind.MAX_PENDING_EXCEEDED, message=message)
        deadlines.append(Deadline(job.created_at + spec.max_pending_s, ending))
    return min(deadlines, key=lambda deadline: deadline.at, default=None)
