"""Takes generations of checkpoints from agents, and exports them to their jobs' checkpoint locations.

A generation is one whole state of a host's checkpoint folder. It takes these steps:

1. The agent reports it. On this machine it is a folder of the agent's. From another machine it is uploaded to S3.
2. `receive` moves it into the location's queue, which is a folder in the home.
3. The location's `_Exporter` writes the queued files to the location, and then removes them from the queue.

Beside each queue are its entries: the times, modes, links and folders that go with the objects at the location. A job
restores its checkpoints from those entries, which `describe` returns.

An export changes many objects, one after another. So `describe` gives no entries while a generation of the location
still waits, and no job can see half of one.
"""

import asyncio
import logging
import shutil
import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from trainshed.model.data.locations import Location, S3Location
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.jobs.checkpoints import upload_location
from trainshed.model.jobs.events import CheckpointTaken
from trainshed.model.jobs.job import Job, name_of
from trainshed.service.placement.api import AgentConnection
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.process.tasks import Tasks
from trainshed.service.process.waiters import wait_for_event
from trainshed.service.results.checkpoint_uploads import gather_upload
from trainshed.store.checkpoints.export import entries_to_restore, export
from trainshed.store.checkpoints.places import ListedObject, find_place
from trainshed.store.checkpoints.queue import CheckpointQueue, Writer, locations_with_backlog
from trainshed.store.objects.object_store import Objects
from trainshed.system.home import Home

_log = logging.getLogger(__name__)
_LONG_POLL_S = 10  # The longest that `describe` waits for an export to end.
# The pause before an export is tried again grows with the time for which it has been failing.
_FIRST_RETRY_PAUSE_S = 0.2
_RETRY_PAUSE_PER_FAILING_S = 0.25
_MAX_RETRY_PAUSE_S = 30


class CheckpointExports:
    """Queues the generations that agents take, and exports each queue to its checkpoint location."""

    def __init__(self, home: Home, objects: Objects, config: LiveConfig, tasks: Tasks) -> None:
        self._root = home.checkpoints
        self._objects = objects
        self._config = config
        self._tasks = tasks
        # By the queue's folder. An exporter lives only while a caller or its own export task refers to it.
        self._exporters: WeakValueDictionary[Path, _Exporter] = WeakValueDictionary()

    async def resume(self) -> None:
        """Go on with the exports that the last service left."""
        for location in await asyncio.to_thread(locations_with_backlog, self._root):
            self._exporter(location).wake()

    async def receive(self, job: Job, agent: AgentConnection, events: Iterable[object]) -> None:
        """Store the generations among an agent's events.

        Call this before the events are recorded as read, so that a crash in between loses no generation.
        """
        for event in events:
            if isinstance(event, CheckpointTaken) and job.spec.checkpoints:
                exporter = self._exporter(job.spec.checkpoints.location)
                writer = Writer(job.id, job.created_at, job.spec.kms_key_id)
                if event.uploaded_to:  # The agent is on another machine.
                    await self._receive_upload(exporter, event.name, event.uploaded_to, writer)
                elif taken := _take_from_agent(agent.published_file(event.name)):
                    await exporter.add(taken, writer)

    async def finish_attempt(self, job: Job) -> str:
        """Wait until the job's checkpoints are under their prefix. Return why they are not, or an empty text."""
        if not job.spec.checkpoints:
            return ""
        exporter = self._exporter(job.spec.checkpoints.location)
        exporter.wake()
        await self._wait_for_export(exporter)
        problem = exporter.problem
        try:
            find_place(self._objects, exporter.location)  # Only to check that the bucket still exists.
        except NotFound:
            problem = f"Checkpoints were not stored: the bucket of {exporter.location} was gone."
        # A node that was lost may have uploaded a part of a generation.
        uploads = upload_location(self._config.current.region, job.id)
        if self._objects.scan(uploads.bucket, uploads.key, limit=1):
            await self._delete_uploads(uploads)
        return problem

    async def describe(self, job: Job) -> dict[str, Any]:
        """Return the `entries` to restore from, for an agent or for `trainshed get`.

        While an export is under way, the answer has its `problem` instead, and the caller asks again.
        """
        if not job.spec.checkpoints:
            raise NotFound(f"The job {job.name} has no checkpoint location.")
        if takeover := self.describe_takeover(job):
            raise NotFound(takeover, "To fetch them as they are now, name that job, or copy them from there.")
        exporter = self._exporter(job.spec.checkpoints.location)
        exporter.wake()
        # An agent gives up once a problem has lasted over `store_timeout_s`, so a longer wait would only delay that.
        wait_s = min(_LONG_POLL_S, self._config.current.store_timeout_s + 0.1)
        if not await exporter.is_done_within(wait_s):
            return {"problem": exporter.problem}
        async with exporter.entries_lock:
            if exporter.problem:  # An export has failed halfway while we waited.
                return {"problem": exporter.problem}
            listed = await find_place(self._objects, exporter.location).listing()
            return {"entries": await asyncio.to_thread(_reconcile_entries, exporter.queue, listed)}

    def describe_takeover(self, job: Job) -> str:
        """Return a sentence on the later job that has written to this job's checkpoint location, or an empty text."""
        if not job.spec.checkpoints:
            return ""
        location = job.spec.checkpoints.location
        writer = CheckpointQueue(self._root, location).read_writer()
        if job.status.is_final and writer.created_at > job.created_at:
            return f"The checkpoints in {location} are now those of a later job, {name_of(writer.job_id)}."
        return ""

    async def _wait_for_export(self, exporter: "_Exporter") -> None:
        """Wait until the queue is empty, or its export has been failing for over `store_timeout_s`."""
        while not await exporter.is_done_within(timeout_s=1):
            if exporter.failing_for_s > self._config.current.store_timeout_s:
                return

    async def _receive_upload(
        self, exporter: "_Exporter", name: str, uploads: S3Location, writer: Writer
    ) -> None:
        """Queue a generation that a host on another machine has uploaded, and delete the upload."""
        draft = self._root / "uploads" / name
        if await gather_upload(self._objects, uploads, draft):
            await exporter.add(draft, writer)
        await asyncio.to_thread(shutil.rmtree, draft, ignore_errors=True)
        await self._delete_uploads(uploads)

    async def _delete_uploads(self, uploads: S3Location) -> None:
        place = find_place(self._objects, uploads)
        # Reverse order deletes the manifest first. After a crash, the rest is then not taken for a generation again.
        await place.delete(sorted((listed.name for listed in await place.listing()), reverse=True))

    def _exporter(self, location: Location) -> "_Exporter":
        """Return the location's one exporter, which is made if there is none now."""
        queue = CheckpointQueue(self._root, location)
        # If the location has an exporter already, the new one is thrown away. Making one starts nothing.
        return self._exporters.setdefault(queue.folder, _Exporter(queue, self._objects, self._tasks))


class _Exporter:
    """Empties the queue of one location, and tries again for as long as that fails."""

    def __init__(self, queue: CheckpointQueue, objects: Objects, tasks: Tasks) -> None:
        self.queue = queue
        self.location = queue.location
        self._objects = objects
        self._tasks = tasks
        self.problem = ""  # Why the last try failed. Empty after a success.
        # Held by whoever may write the queue's entries, which record what the location has.
        self.entries_lock = asyncio.Lock()
        self._queueing = asyncio.Lock()  # Held while generations are added, chosen for an export or removed.
        self._under_way: list[Path] = []  # The generations that are being exported.
        self._failing_since: float | None = None
        self._woken = asyncio.Event()
        self._done = asyncio.Event()  # Set while the queue is empty.
        self._done.set()

    @property
    def failing_for_s(self) -> float:
        return 0 if self._failing_since is None else time.monotonic() - self._failing_since

    async def add(self, generation: Path, writer: Writer) -> None:
        """Move a generation's folder into the queue, and start its export. `writer` is the job that made it."""

        def add_and_prune() -> None:
            self.queue.add(generation, writer)
            # Generations pile up while the location is slow or down. Keep only the newest version of each file.
            waiting = [each for each in self.queue.generations() if each not in self._under_way]
            if len(waiting) > 1:
                self.queue.prune(waiting)

        async with self._queueing:
            await asyncio.to_thread(add_and_prune)
        self.wake()

    def wake(self) -> None:
        """Start exporting if any generation waits, or cut short the pause after a failure."""
        self._woken.set()
        if self._done.is_set() and self.queue.generations():
            self._done.clear()
            self._tasks.spawn(self._export_all, f"export of checkpoints to {self.location}")

    async def is_done_within(self, timeout_s: float) -> bool:
        return await wait_for_event(self._done, timeout_s)

    async def _export_all(self) -> None:
        """Export until the queue is empty. `wake` starts this as a task, and only while none is running."""
        while self.queue.generations():
            self._woken.clear()
            try:
                await self._export()
                self.problem = ""
                self._failing_since = None
            except (OSError, TrainshedError, sqlite3.OperationalError, msgspec.DecodeError) as error:
                self._note_failure(error)
                pause_s = _FIRST_RETRY_PAUSE_S + _RETRY_PAUSE_PER_FAILING_S * self.failing_for_s
                await wait_for_event(self._woken, min(pause_s, _MAX_RETRY_PAUSE_S))
        self.problem = ""
        self._done.set()

    async def _export(self) -> None:
        """Export all generations that wait now, together, and then remove them from the queue."""
        async with self._queueing:
            generations = self.queue.generations()
            self._under_way = generations
        try:
            async with self.entries_lock:
                try:
                    # A place writes to one kind of location: our own bucket, a linked bucket or a local folder.
                    place = find_place(self._objects, self.location, self.queue.read_writer().kms_key_id)
                except NotFound:
                    _log.warning("The bucket of %s was deleted, and its checkpoints with it.", self.location)
                else:
                    await export(self.queue, generations, place)
            async with self._queueing:
                await asyncio.to_thread(self.queue.remove, generations)
        finally:
            self._under_way = []

    def _note_failure(self, error: Exception) -> None:
        cause = str(error).removesuffix(".")
        self.problem = (
            f"The newest checkpoints cannot be written to {self.location}: {cause}."
            f" They are kept in {self.queue.folder}, and the service goes on trying."
        )
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            _log.warning("%s", self.problem)


def _take_from_agent(generation: Path) -> Path | None:
    """Take a generation away from its agent, which may be about to merge it into a newer one.

    Returns None if the agent was first, or an earlier service has stored it.
    """
    taken = generation.with_suffix(".taken")
    with suppress(FileNotFoundError):
        generation.rename(taken)
    return taken if taken.exists() else None


def _reconcile_entries(queue: CheckpointQueue, listed: list[ListedObject]) -> Any:
    """Update the entries with what users have changed at the location, and return them as plain data."""
    recorded = queue.read_entries()
    entries = entries_to_restore(recorded, listed)
    if entries != recorded:
        queue.write_entries(entries)
    return msgspec.to_builtins(entries)
