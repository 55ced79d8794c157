"""Applies one host's spool to its job's record, log, metrics and objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from trainshed.model.jobs import events
from trainshed.model.jobs.job import Job, MetricPoint
from trainshed.model.jobs.spool import decode_entries
from trainshed.model.plans.secret_mask import SecretMask
from trainshed.service.metrics.defined import MetricExtractor
from trainshed.service.process.disk_reserve import is_shortage
from trainshed.service.results.publishing import Publisher
from trainshed.store.records.jobs import SpoolCursor

if TYPE_CHECKING:
    from trainshed.service.core import Service
    from trainshed.service.jobs.ledger import Draft
    from trainshed.service.placement.api import AgentConnection

# One transaction takes about this much of the spool, so that requests need not wait long for it.
_BATCH_BYTES = 128 << 10
_TRIM_BYTES = 16 << 20
_TRIM_BYTES_WHEN_ENDING = 1 << 20


class Entry(NamedTuple):
    at: float
    event: events.AgentEvent
    lines: bytes  # Of an Output event.
    end: int  # The spool's offset after it.


class SpoolReader:
    def __init__(
        self,
        service: Service,
        job: Job,
        host: str,
        link: AgentConnection,
        *,
        mask: SecretMask,
        is_ending: Callable[[], bool],
    ) -> None:
        """Once `is_ending` says so, nothing that can be done without waits for room on the disk."""
        self._service, self._host, self._link, self._mask = service, host, link, mask
        self._job_id, self._attempt = job.id, len(job.attempts)
        self._is_ending = is_ending
        self._metrics = MetricExtractor(job.spec.metric_rules)
        self._publisher = Publisher(service.objects, link, job.spec)
        cursor = service.records.spool_cursor(job.id, self._attempt, host)
        self._cursor = cursor or SpoolCursor(0, service.logs.line_count(job.id, host))
        self._trimmed_to = 0
        self._is_first_try = True  # At committing the current batch.

    async def read(self) -> list[list[Entry]]:
        """Return some of the entries that have not been applied, in batches. Empty when there are none."""
        start = self._cursor.offset
        return list(_batches(await self._link.read(start), start))

    async def apply(self, batch: list[Entry]) -> None:
        """Commit the next batch. Its effects and the cursor move together, so a crash loses and repeats none."""
        batch = [
            entry._replace(event=self._masked(entry.event), lines=self._mask.lines(entry.lines))
            for entry in batch
        ]
        points = [point for entry in batch for point in await self._points(entry)]
        notices = self._metrics.take_notices()
        await self._receive_checkpoints(batch)
        published = [entry.event for entry in batch if isinstance(entry.event, events.Published)]
        async with self._publisher.preparing(published):
            commit = partial(self._commit, batch, points, notices)
            self._is_first_try = True
            try:
                commit()
            except Exception as error:
                self._is_first_try = False
                if is_shortage(error):
                    await self.trim()  # What the spool gives back is room for the log.
                await self._service.reserve.insist(commit)

    async def tidy(self) -> None:
        """Give back the disk space of what has been applied, if there is enough of it."""
        await self._publisher.empty_outbox()
        if self._cursor.offset - self._trimmed_to > (
            _TRIM_BYTES_WHEN_ENDING if self._is_ending() else _TRIM_BYTES
        ):
            await self.trim()

    async def trim(self) -> None:
        if self._cursor.offset > self._trimmed_to:
            await self._service.logs.sync(self._job_id)
            await self._service.objects.durable()
            self._link.trim(self._cursor.offset)
            self._trimmed_to = self._cursor.offset

    async def _points(self, entry: Entry) -> list[MetricPoint]:
        match entry.event:
            case events.Output(ours=False):
                return await self._metrics.extract(entry.at, entry.lines)
            case events.Sampled(values):
                return [MetricPoint(f"trainshed:{name}", entry.at, value) for name, value in values.items()]
        return []

    async def _receive_checkpoints(self, batch: list[Entry]) -> None:
        service, job = self._service, self._service.ledger.get(self._job_id)
        receive = partial(service.checkpoints.receive, job, self._link, [entry.event for entry in batch])
        await service.reserve.outlast(receive, self._is_ending)

    def _commit(self, batch: list[Entry], points: list[MetricPoint], notices: list[str]) -> None:
        service, cursor = self._service, self._cursor._replace(offset=batch[-1].end)
        with service.ledger.changing(self._job_id) as draft:
            for entry in batch:
                self._apply_entry(draft, entry)
            service.metrics.add(self._job_id, self._host, points)
            for notice in notices:
                draft.apply(events.Noticed(notice), batch[-1].at)
            service.records.set_spool_cursor(self._job_id, self._attempt, self._host, cursor)
        self._cursor = cursor

    def _apply_entry(self, draft: Draft, entry: Entry) -> None:
        objects = self._service.objects
        report: events.HostEvent | None = None
        match entry.event:
            case events.Output():
                report = self._append_to_log(entry)
            case events.Published() as published:
                report = self._publisher.put(published)
            case events.Withdrawn(location):
                if objects.has_bucket(location.bucket):
                    objects.delete(location.bucket, location.key)
            case events.Sampled() | events.CheckpointTaken():
                pass  # These were dealt with before the transaction.
            case event:
                report = event
        if report:
            draft.apply(events.HostReported(self._attempt, self._host, report), entry.at)

    def _append_to_log(self, entry: Entry) -> events.Noticed | None:
        """Append output, or return a notice that it is missing.

        It waits in the spool through a shortage, and gets a second try after any other error. Beyond that,
        it is not worth a job's life or its ending.
        """
        logs, max_bytes = self._service.logs, self._service.config.max_log_mb << 20
        logs.open_stream(self._job_id, self._host, entry.at)
        try:
            logs.append(self._job_id, self._host, entry.at, entry.lines, max_bytes=max_bytes)
        except OSError as error:
            if self._is_first_try or (is_shortage(error) and not self._is_ending()):
                raise
            return events.Noticed(f"Some output of {self._host} is missing from its log: {error.strerror}.")
        return None

    def _masked(self, event: events.AgentEvent) -> events.AgentEvent:
        match event:
            case events.HostEnded(ending):
                ending = replace(
                    ending,
                    message=self._mask.text(ending.message),
                    command=ending.command and self._mask.excerpt(ending.command),
                    failure_text=ending.failure_text and self._mask.excerpt(ending.failure_text),
                )
                return events.HostEnded(ending)
            case events.Noticed(text):
                return events.Noticed(self._mask.text(text))
        return event


def _batches(data: bytes, offset: int) -> Iterator[list[Entry]]:
    """Yield the whole entries in a piece of the spool that starts at `offset`."""
    batch: list[Entry] = []
    batch_start = 0
    for entry, lines, end in decode_entries(data):
        batch.append(Entry(entry.at, entry.event, lines, offset + end))
        if end - batch_start >= _BATCH_BYTES:
            yield batch
            batch, batch_start = [], end
    if batch:
        yield batch
