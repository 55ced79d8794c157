"""The one writer of job records. It applies an event through the state machine, saves the result and wakes waiters."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from trainshed.model.jobs import transitions
from trainshed.model.jobs.events import JobEvent
from trainshed.model.jobs.job import Job
from trainshed.service.process.waiters import Waiters
from trainshed.store.store import Store


class JobUpdate:
    """A job inside a transaction, with the events that have been applied so far."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def apply(self, event: JobEvent, at: float | None = None) -> None:
        self.job = transitions.apply(self.job, event, time.time() if at is None else at)


class Ledger:
    """Applies events to jobs' records, and keeps the unfinished jobs in memory."""

    def __init__(self, store: Store, waiters: Waiters, on_ending: Sequence[Callable[[Job], None]]) -> None:
        """Each of `on_ending` is called inside the transaction that makes a job's status final."""
        self._store = store
        self._waiters = waiters
        self._on_ending = on_ending
        self.unfinished = {job.id: job for job in store.jobs.unfinished()}  # By id, oldest first.

    def get(self, job_id: str) -> Job:
        """Return the job's record. Raises NotFound once the job is deleted."""
        return self.unfinished.get(job_id) or self._store.jobs.load(job_id)

    def track(self, job: Job) -> None:
        """Take over a new job, once its record has been committed."""
        self.unfinished[job.id] = job

    def apply(self, job_id: str, event: JobEvent, at: float | None = None) -> Job:
        """Commit one event, and return the new record."""
        with self.updating(job_id) as update:
            update.apply(event, at)
        return update.job

    @contextmanager
    def updating(self, job_id: str) -> Iterator[JobUpdate]:
        """Commit the block's events together with all else that it writes, or none of it."""
        before = self.get(job_id)
        update = JobUpdate(before)
        with self._store.database.transaction():
            yield update
            if update.job is not before:
                self._store.jobs.save(update.job)
                if update.job.status.is_final:
                    for callback in self._on_ending:
                        callback(update.job)
        if update.job.status.is_final:
            self.unfinished.pop(job_id, None)
        else:
            self.unfinished[job_id] = update.job
        self._waiters.wake(job_id)
