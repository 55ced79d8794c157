"""Applies one host's spool to its job's record, log, metrics and objects.

The spool is the file to which the host's agent appends its events and the job's output. The supervisor calls `read`,
then `apply` for each batch, and `tidy`. The cursor, which is stored, says how much of the spool has been applied.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.model.jobs import events
from trainshed.model.jobs.job import Job, MetricPoint
from trainshed.model.jobs.spool import decode_entries
from trainshed.model.plans.secret_mask import SecretMask
from trainshed.service.jobs.ledger import JobUpdate, Ledger
from trainshed.service.metrics.defined import MetricExtractor
from trainshed.service.placement.api import AgentConnection
from trainshed.service.process.disk_reserve import DiskReserve, is_shortage
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.results.checkpoints import CheckpointExports
from trainshed.service.results.publishing import Publisher
from trainshed.store.metrics import OURS
from trainshed.store.records.jobs import SpoolCursor
from trainshed.store.store import Store

# One transaction takes about this much of the spool, so that requests need not wait long for it.
_BATCH_BYTES = 128 << 10
_TRIM_BYTES = 16 << 20  # The applied part of the spool is freed once it is so large.
_TRIM_BYTES_WHEN_ENDING = 1 << 20


class ReadEntry(NamedTuple):
    """An entry of the spool that has been read and not yet applied."""

    at: float
    event: events.AgentEvent
    lines: bytes  # The job's output, if the event is a Printed.
    end: int  # The spool's offset after it.


class SpoolReader:
    """Reads one host's spool in batches, and commits each batch exactly once."""

    def __init__(
        self,
        store: Store,
        config: LiveConfig,
        ledger: Ledger,
        checkpoints: CheckpointExports,
        reserve: DiskReserve,
        job: Job,
        host: str,
        agent: AgentConnection,
        mask: SecretMask,
        is_ending: Callable[[], bool],
    ) -> None:
        """Prepare to read a host's spool from its stored cursor on.

        On a full disk, the reader waits for room for the log. Once `is_ending` returns True, it drops output instead.
        """
        self._store = store
        self._config = config
        self._ledger = ledger
        self._checkpoints = checkpoints
        self._reserve = reserve
        self._job_id = job.id
        self._log_stream = job.spec.log
        self._is_replica = job.spec.is_replica
        self._attempt = len(job.attempts)
        self._host = host
        self._agent = agent
        self._mask = mask
        self._is_ending = is_ending

        self._metrics = MetricExtractor(job.spec.metric_rules)
        self._publisher = Publisher(store.objects, agent, job.spec)
        cursor = store.jobs.spool_cursor(job.id, self._attempt, host)
        # A host's attempts share one log, so a new cursor notes the line at which this attempt begins.
        self._cursor = cursor or SpoolCursor(offset=0, first_line=store.logs.line_count(job.id, host))
        self._trimmed_to = 0  # The spool's disk space has been freed up to this offset.

    async def read(self) -> list[list[ReadEntry]]:
        """Return some of the entries that have not been applied, in batches. Empty when there are none."""
        start = self._cursor.offset
        return list(_batches(await self._agent.read(start), start))

    async def apply(self, batch: list[ReadEntry]) -> None:
        """Commit the next batch. Its effects and the cursor move together, so a crash loses and repeats none."""
        batch = [
            entry._replace(event=self._masked(entry.event), lines=self._mask.lines(entry.lines))
            for entry in batch
        ]
        points = [point for entry in batch for point in await self._metric_points(entry)]
        notices = self._metrics.take_notices()
        await self._receive_checkpoints(batch)
        published = [entry.event for entry in batch if isinstance(entry.event, events.Published)]
        async with self._publisher.preparing(published):
            commit = partial(self._commit, batch, points, notices)
            try:
                commit(is_first_try=True)
            except Exception as error:
                if is_shortage(error):
                    await self.trim()  # What the spool gives back is room for the log.
                await self._reserve.retry_write(partial(commit, is_first_try=False))

    async def tidy(self) -> None:
        """Give back the disk space of what has been applied, if there is enough of it."""
        await self._publisher.empty_outbox()
        threshold_bytes = _TRIM_BYTES_WHEN_ENDING if self._is_ending() else _TRIM_BYTES
        if self._cursor.offset - self._trimmed_to > threshold_bytes:
            await self.trim()

    async def trim(self) -> None:
        """Flush what has been applied to the disk, and then free that part of the spool."""
        if self._cursor.offset > self._trimmed_to:
            await self._store.logs.sync(self._job_id)
            await self._store.objects.durable()
            self._agent.trim(self._cursor.offset)
            self._trimmed_to = self._cursor.offset

    async def _metric_points(self, entry: ReadEntry) -> list[MetricPoint]:
        match entry.event:
            case events.Printed(ours=False):  # The job's own output, and not a remark of trainshed's.
                return await self._metrics.extract(entry.at, entry.lines)
            case events.Sampled(values):
                return [MetricPoint(f"{OURS}{name}", entry.at, value) for name, value in values.items()]
        return []

    async def _receive_checkpoints(self, batch: list[ReadEntry]) -> None:
        job = self._ledger.get(self._job_id)
        receive = partial(self._checkpoints.receive, job, self._agent, [entry.event for entry in batch])
        await self._reserve.retry_work(receive, self._is_ending)

    def _commit(
        self, batch: list[ReadEntry], points: list[MetricPoint], notices: list[str], *, is_first_try: bool
    ) -> None:
        """Apply a batch and move the cursor, in one transaction. `_append_to_log` explains `is_first_try`."""
        cursor = self._cursor._replace(offset=batch[-1].end)
        with self._ledger.updating(self._job_id) as update:
            for entry in batch:
                self._apply_entry(update, entry, is_first_try=is_first_try)
            self._store.metrics.add(self._job_id, self._host, points)
            for notice in notices:
                update.apply(events.Noticed(notice), batch[-1].at)
            self._store.jobs.set_spool_cursor(self._job_id, self._attempt, self._host, cursor)
        self._cursor = cursor

    def _apply_entry(self, update: JobUpdate, entry: ReadEntry, *, is_first_try: bool) -> None:
        objects = self._store.objects
        report: events.HostEvent | None = None  # What the job's record is to be told, if anything.
        match entry.event:
            case events.Printed():
                report = self._append_to_log(entry, is_first_try=is_first_try)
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
            update.apply(events.HostReported(self._attempt, self._host, report), entry.at)

    def _append_to_log(self, entry: ReadEntry, *, is_first_try: bool) -> events.Noticed | None:
        """Append output, or return a notice that it is missing.

        Raising makes `apply` commit the batch again. Any error gets a second try, and a shortage, such as a full disk,
        is waited out unless the job is ending. Beyond that, losing output is better than failing or holding up the job.
        """
        logs = self._store.logs
        config = self._config.current
        max_bytes = (config.max_replica_log_mb if self._is_replica else config.max_log_mb) << 20
        logs.open_stream(self._job_id, self._host, self._log_stream.group, entry.at, self._log_stream.name)
        try:
            logs.append(self._job_id, self._host, entry.at, entry.lines, max_bytes=max_bytes)
        except OSError as error:
            if is_first_try:
                raise
            if is_shortage(error) and not self._is_ending():
                raise
            return events.Noticed(f"Some output of {self._host} is missing from its log: {error.strerror}.")
        return None

    def _masked(self, event: events.AgentEvent) -> events.AgentEvent:
        """Return the event with the job's secrets hidden."""
        match event:
            case events.HostEnded(ending):
                ending = replace(ending, message=self._mask.text(ending.message))
                if ending.command:
                    ending = replace(ending, command=self._mask.excerpt(ending.command))
                if ending.failure_text:
                    ending = replace(ending, failure_text=self._mask.excerpt(ending.failure_text))
                if ending.exit_message:
                    ending = replace(ending, exit_message=self._mask.excerpt(ending.exit_message))
                return events.HostEnded(ending)
            case events.Noticed(text):
                return events.Noticed(self._mask.text(text))
        return event


# A SpoolReader with the service's parts already given. It takes the last five arguments.
MakeSpoolReader = Callable[[Job, str, AgentConnection, SecretMask, Callable[[], bool]], SpoolReader]


def _batches(data: bytes, offset: int) -> Iterator[list[ReadEntry]]:
    """Yield the whole entries in a piece of the spool that starts at `offset`."""
    batch: list[ReadEntry] = []
    batch_start = 0
    for entry, lines, end in decode_entries(data):
        batch.append(ReadEntry(entry.at, entry.event, lines, offset + end))
        if end - batch_start >= _BATCH_BYTES:
            yield batch
            batch = []
            batch_start = end
    if batch:
        yield batch
