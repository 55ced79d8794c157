"""The results of a job that saves no model: the outputs that its request names.

Two places are involved. An output's location is where the request wants its files, and other jobs and the user may
write there too. The job's results location is a folder in S3 for this job alone, with two folders in it:

- LISTINGS has each host's list of the files that it uploaded, which tells the job's files from those of others.
- KEPT_OUTPUTS has the files that are kept from the outputs' locations, because the job did not complete, or because
  they wait for its other hosts to succeed. Meanwhile an output's location keeps what it had.
"""

import asyncio
import errno
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from trainshed.model.data.locations import LocalLocation, Location, S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.job import Job, Status
from trainshed.model.jobs.results import (
    KEPT_OUTPUTS,
    LISTINGS,
    ResultFile,
    is_held_back,
    kept_output_location,
    listing_location,
)
from trainshed.model.jobs.spec import JobOutput
from trainshed.model.plans.plan import UploadedFile
from trainshed.service.process.tasks import TimeSlice
from trainshed.store.links.outside import LinkedOutside
from trainshed.store.objects.blobs import off_loop
from trainshed.store.objects.contents import find_object
from trainshed.store.objects.object_store import Objects
from trainshed.store.objects.records import Details, StoredObject
from trainshed.system.files import copy_file, sync_path

_PAGE_OBJECTS = 1000
_LOOKUPS_AT_ONCE = 32
_CLOCK_SKEW_S = 5  # A linked store stamps its objects by its own clock.
_decode_listing = msgspec.json.Decoder(UploadedFile).decode_lines


class NamedOutputs:
    """Lists, checks and delivers the files of jobs' outputs."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    async def files(self, job: Job) -> list[ResultFile]:
        """Return what the job's hosts have uploaded. Each file is named OUTPUT/PATH."""
        files: dict[str, ResultFile] = {}
        for output in job.spec.outputs:
            async for file in self._listed(job, output):
                # If several hosts uploaded one name, report the upload that is still there unchanged.
                if file.name not in files or await self._change(file) is None:
                    files[file.name] = file
        return [files[name] for name in sorted(files)]

    async def changed(self, files: Sequence[ResultFile]) -> dict[str, str]:
        """Return "replaced" or "deleted", by name, for each file that is no longer as its job wrote it."""
        changes = {}
        for start in range(0, len(files), _LOOKUPS_AT_ONCE):
            batch = files[start : start + _LOOKUPS_AT_ONCE]
            for file, change in zip(batch, await asyncio.gather(*map(self._change, batch)), strict=True):
                if change:
                    changes[file.name] = change
        return changes

    async def finish(self, job: Job, *, completed: bool) -> list[str]:
        """Deliver the outputs that were held back if the job has completed. Otherwise return a notice on its files.

        With several hosts, outputs are held back in the job's results location until all hosts have succeeded.
        Raises OSError if a file cannot be delivered. It is safe to repeat.
        """
        if not completed:
            if not await self._own_objects(job, KEPT_OUTPUTS):
                return []
            # The command names the job's kind, since a job of another kind may take this name later.
            return [
                "The job did not complete, so what it left in its output folders is kept apart."
                f" `trainshed get {job.spec.kind.value}/{job.name}` fetches it."
            ]
        for output in job.spec.outputs:
            if is_held_back(job.spec, output):
                try:
                    await self._deliver(job, output)
                except TrainshedError as error:
                    raise OSError(errno.EIO, error.message.removesuffix(".")) from None
        return []

    async def only_copies(self, job: Job) -> list[StoredObject]:
        """Return the files of an ended job that never reached their outputs' locations."""
        return [] if job.status is Status.COMPLETED else await self._own_objects(job, KEPT_OUTPUTS)

    async def spare_objects(self, job: Job) -> list[StoredObject]:
        """Return the objects that are of no use without the job's record: listings, and delivered files."""
        spare = await self._own_objects(job, LISTINGS)
        if job.status is Status.COMPLETED:
            spare += await self._own_objects(job, KEPT_OUTPUTS)
        return spare

    async def _own_objects(self, job: Job, folder: str) -> list[StoredObject]:
        prefix = job.results.child(f"{folder}/")
        assert isinstance(prefix, S3Location)
        found: list[StoredObject] = []
        after = ""
        while page := self._objects.scan(prefix.bucket, prefix.key, after=after, limit=_PAGE_OBJECTS):
            found += page
            after = page[-1].key
            await asyncio.sleep(0)
        return found

    async def _listed(self, job: Job, output: JobOutput) -> AsyncIterator[ResultFile]:
        """Yield the files in the hosts' listings of one output."""
        # A continuous output is uploaded while the job runs, so earlier attempts have added to it too.
        attempts = job.attempts if output.continuous else job.attempts[-1:]
        for attempt in attempts:
            for host in job.spec.hosts:
                listing = await self._find(listing_location(job.results, output, attempt.number, host))
                if listing:
                    with self._objects.blobs.hold([listing.blob]):
                        path = self._objects.path(listing)
                        files = await asyncio.to_thread(_read_listing, path, job, output, listing.modified_at)
                    for file in files:
                        yield file

    async def _find(self, location: Location | None) -> StoredObject | None:
        assert isinstance(location, S3Location)
        return await find_object(self._objects, location)

    async def _change(self, file: ResultFile) -> str | None:
        """Return "replaced" or "deleted" if the file is no longer as its job wrote it, and otherwise None."""
        if isinstance(file.location, LocalLocation):
            return await asyncio.to_thread(_local_change, Path(file.location.path), file)
        now = await self._find(file.location)
        if now is None:
            return "deleted"
        if now.etag == file.etag:
            return None
        link = self._objects.links.get(now.bucket)
        if not link:
            return "replaced"
        # A linked bucket's objects are in a folder or in another S3 service, where an ETag need not be the content's
        # MD5. So its files are judged by their size and time.
        skew_s = _CLOCK_SKEW_S if isinstance(link, LinkedOutside) else 0
        if now.size == file.size and now.modified_at <= file.modified_at + skew_s:
            return None
        return "replaced"

    async def _deliver(self, job: Job, output: JobOutput) -> None:
        """Copy an output from the job's results location to its own."""
        time_slice = TimeSlice()
        async for file in self._listed(job, output):
            stored = await self._find(file.location)
            if stored is None:
                raise TrainshedError(f"{file.location} was deleted before the job had ended.")
            target = output.location.child(file.name.removeprefix(f"{output.name}/"))
            with self._objects.blobs.hold([stored.blob]):
                await self._copy(stored, target, job.spec.kms_key_id)
            await time_slice.yield_if_over()
        await self._objects.durable()

    async def _copy(self, stored: StoredObject, target: Location, kms_key_id: str) -> None:
        """Copy an object to a local path, a linked bucket or one of our own buckets.

        For a bucket it goes through a draft, a new file in the store that no object names yet.
        """
        source = self._objects.path(stored)
        if isinstance(target, LocalLocation):
            await asyncio.to_thread(_replace_file, source, Path(target.path))
            return
        with self._objects.blobs.draft() as draft:
            if link := self._objects.links.get(target.bucket):
                # Give it a copy, since a linked folder may hard-link the file, which its user may then edit.
                await off_loop(draft.append, source)
                await off_loop(draft.finish)
                details = Details(headers=await link.encryption_headers(kms_key_id))
                await link.put(target.key, self._objects.blobs.path(draft.name), details)
                await off_loop(draft.discard)
            else:
                await self._objects.take_in(draft, source)
                self._objects.put(target.bucket, target.key, draft, etag=stored.etag)


def _read_listing(path: Path, job: Job, output: JobOutput, written_at: float) -> list[ResultFile]:
    """Return a listing's files.

    The job's own code could have written the listing. So each file is taken to be in one of the output's two
    locations, and a name that could lead out of those is skipped.
    """
    try:
        uploaded = _decode_listing(path.read_bytes())
    except msgspec.DecodeError:
        raise TrainshedError(f"The list of the files in the output {output.name} is damaged.") from None
    kept = kept_output_location(job.results, output)
    files = []
    for file in uploaded:
        is_safe_name = {"", ".", ".."}.isdisjoint(file.name.split("/")) and "\0" not in file.name
        if is_safe_name:
            folder = kept if file.folder == str(kept) else output.location
            name = f"{output.name}/{file.name}"
            files.append(ResultFile(name, file.size, file.etag, written_at, folder.child(file.name)))
    return files


def _local_change(path: Path, file: ResultFile) -> str | None:
    try:
        status = path.lstat()
    except OSError:
        return "deleted"
    return None if status.st_size == file.size and status.st_mtime <= file.modified_at else "replaced"


def _replace_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".trainshed-{source.name}")
    try:
        copy_file(source, draft)
        sync_path(draft)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
    sync_path(target.parent)
