"""Turns the files in a host's outbox into objects. The outbox is the folder where an agent leaves finished files.

The agent announces each file with a `Published` event in its spool. For each batch of events,
`service/jobs/attempts/spool_reader.py` takes these steps:

1. `preparing` links or copies each file into the store as a draft, a file that no object names yet.
2. `put` makes each draft an object, inside the transaction that applies the batch.
3. `empty_outbox` removes the outbox's files, once their objects are safely on the disk.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from trainshed.model.data.locations import S3Location
from trainshed.model.errors import NotFound, TrainshedError, is_disk_full
from trainshed.model.jobs.events import HostEvent, Noticed, Published, PublishFailed
from trainshed.model.jobs.spec import JobSpec
from trainshed.service.placement.api import AgentConnection
from trainshed.service.process.tasks import TimeSlice
from trainshed.store.objects.blobs import BlobWriter
from trainshed.store.objects.object_store import Objects


class Publisher:
    """Stores the files that one host publishes.

    They are linked or copied first, so that the transaction which makes them objects has little to do.
    """

    def __init__(self, objects: Objects, agent: AgentConnection, spec: JobSpec) -> None:
        self._objects = objects
        self._agent = agent
        self._spec = spec
        # The next three are for the current batch, and go by a file's name in the outbox.
        self._drafts: dict[str, BlobWriter] = {}
        self._problems: dict[str, str] = {}  # Why a file could not be made a draft.
        self._stored: set[str] = set()  # The files that `put` has made objects.
        self._finished_files: list[Path] = []  # Stored files that `empty_outbox` has yet to remove.

    @asynccontextmanager
    async def preparing(self, published: Iterable[Published]) -> AsyncIterator[None]:
        """Bring the files into the store's folder, for `put` to be called with each inside the block."""
        self._drafts = {}
        self._problems = {}
        self._stored = set()
        with ExitStack() as drafts:
            time_slice = TimeSlice()
            for event in published:
                await self._take_in(event, drafts.enter_context(self._objects.blobs.draft()))
                await time_slice.yield_if_over()
            yield
            for name, draft in self._drafts.items():
                if name in self._stored:
                    self._finished_files.append(self._agent.published_file(name))
                else:
                    draft.discard()

    def put(self, event: Published) -> HostEvent | None:
        """Make a prepared file an object. Return what the job's record must say if that cannot be done."""
        if event.file in self._problems:
            return PublishFailed(self._problems[event.file])
        if event.file not in self._drafts:
            return None  # A newer version has replaced the file. See `_take_in`.
        location = event.location
        try:
            self._objects.put(
                location.bucket, location.key, self._drafts[event.file], etag=event.etag.strip('"')
            )
        except NotFound:
            return self._missing_bucket(location)
        self._stored.add(event.file)
        return None

    async def empty_outbox(self) -> None:
        """Remove the files whose objects are stored, once that is on the disk."""
        if self._finished_files:
            files = self._finished_files
            self._finished_files = []
            await self._objects.durable()
            for file in files:
                file.unlink(missing_ok=True)

    async def _take_in(self, event: Published, draft: BlobWriter) -> None:
        file = self._agent.published_file(event.file)
        try:
            await self._objects.take_in(draft, file)
        except (OSError, TrainshedError) as error:
            draft.discard()
            # `kept` says that the agent leaves the file for us to remove. An agent of an older trainshed does not:
            # it removes a file once it has published a newer version. Only then is a missing file no problem.
            was_superseded = not event.kept and not file.exists()
            if not was_superseded:
                reason = "Insufficient disk space" if is_disk_full(error) else str(error).removesuffix(".")
                self._problems[event.file] = f"{reason}, so {event.location} was not stored."
        else:
            self._drafts[event.file] = draft

    def _missing_bucket(self, location: S3Location) -> HostEvent:
        """Return the event for a file whose bucket is gone: a notice for a checkpoint, and otherwise a failure."""
        checkpoints = self._spec.checkpoints
        if checkpoints and str(location).startswith(str(checkpoints.location.child(""))):
            return Noticed(f"Checkpoints were not stored: the bucket of {checkpoints.location} was gone.")
        return PublishFailed(f"The bucket of {location} no longer exists.")
