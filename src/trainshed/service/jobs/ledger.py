"""The one writer of job records."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from trainshed.model.jobs import transitions
from trainshed.model.jobs.events import JobEvent
from trainshed.model.jobs.job import Job
from trainshed.store.database import Database
from trainshed.store.records.jobs import JobRecords


class Draft:
    """A job inside a transaction."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def apply(self, event: JobEvent, at: float | None = None) -> None:
        self.job = transitions.apply(self.job, event, time.time() if at is None else at)


class Ledger:
    def __init__(self, database: Database, records: JobRecords, on_ending: Callable[[Job], None]) -> None:
        """`on_ending` is called inside the transaction that makes a job's status final."""
        self._database, self._records, self._on_ending = database, records, on_ending
        self.unfinished = {job.id: job for job in records.unfinished()}  # By id, oldest first.
        self._waiters: dict[str, set[asyncio.Event]] = {}

    def get(self, job_id: str) -> Job:
        return self.unfinished.get(job_id) or self._records.load(job_id)

    def track(self, job: Job) -> None:
        """Take over a new job, once its record has been committed."""
        self.unfinished[job.id] = job

    def apply(self, job_id: str, event: JobEvent, at: float | None = None) -> Job:
        with self.changing(job_id) as draft:
            draft.apply(event, at)
        return draft.job

    @contextmanager
    def changing(self, job_id: str) -> Iterator[Draft]:
        """Commit the draft together with all else that the block writes, or none of it."""
        before = self.get(job_id)
        draft = Draft(before)
        with self._database.transaction():
            yield draft
            if draft.job is not before:
                self._records.save(draft.job)
                if draft.job.status.is_final:
                    self._on_ending(draft.job)
        if draft.job.status.is_final:
            self.unfinished.pop(job_id, None)
        else:
            self.unfinished[job_id] = draft.job
        self.announce(job_id)

    def announce(self, job_id: str) -> None:
        for waiter in self._waiters.get(job_id, ()):
            waiter.set()

    async def next_change(self, job_ids: Sequence[str], timeout_s: float) -> None:
        """Return when one of the jobs or its log has been written to, or the time is up."""
        changed = asyncio.Event()
        for job_id in job_ids:
            self._waiters.setdefault(job_id, set()).add(changed)
        try:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(changed.wait(), timeout_s)
        finally:
            for job_id in set(job_ids):
                self._waiters[job_id].discard(changed)
                if not self._waiters[job_id]:
                    del self._waiters[job_id]
