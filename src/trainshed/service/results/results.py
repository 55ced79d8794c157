"""Keeps each job's results apart from every other job's.

A job's results location is the folder for its model and output. These are the steps in that folder's life:

1. When the job is created, `make_room` empties it. From then on, only that job writes there.
2. When the job ends, `finish` records what is there, so that `changed` can tell of a later change. If the job's
   output path is a local folder, `finish` also exports the results to it.
3. When the job is deleted, `drop_exported` deletes the home's copies of what that local folder still has.

A job of a kind that saves no model, such as a processing job, has named outputs. For it, `NamedOutputs` does the work.

A part is one archive or top-level folder of the results, such as model.tar.gz. To export is to copy parts into the
local output folder, which many jobs may share. A part's exporter is the job whose copy of it that folder has now.

The results location is usually in the home's object store. It may also be in a linked bucket, which is a name for
the user's own folder or S3 store.
"""

import asyncio
import os
import stat
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from weakref import WeakValueDictionary

from trainshed.model.data.locations import LocalLocation, Location, S3Location
from trainshed.model.errors import TrainshedError, WrongState
from trainshed.model.jobs.job import Job, Status
from trainshed.model.jobs.results import ARCHIVES, FOLDERS, RESULTS_BUCKET, ResultFile, model_part
from trainshed.service.results import exports
from trainshed.service.results.named_outputs import NamedOutputs
from trainshed.store.objects.contents import list_objects
from trainshed.store.objects.records import StoredObject
from trainshed.store.store import Store
from trainshed.system.files import walk

_PAGE_OBJECTS = 1000
_MAX_CLOCK_SKEW_S = 900  # A linked store refuses our signatures beyond this.
_FILE_CLOCK_LAG_S = 0.05  # The kernel stamps files by a clock that runs behind the one that we read.
_CHANGES_SHOWN = 5


class Results:
    """Records, checks, exports and deletes the files that jobs wrote."""

    def __init__(self, store: Store) -> None:
        self._table = store.results
        self._objects = store.objects
        self._jobs = store.jobs
        self._named = NamedOutputs(store.objects)
        self._folder_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def require_empty_link(self, location: S3Location) -> None:
        """Raise WrongState if the location is in a writable linked bucket, and already has results.

        In the home's own store, `make_room` moves such results away. We do not move files about in the user's.
        """
        link = self._objects.links.get(location.bucket)
        if not link or link.write_problem():
            return
        async for file in self._list_objects(location):  # The first file is enough.
            raise WrongState(
                f"{location.child(file.name)} is from an earlier job of this name.",
                "Choose another job name or output path, or move that file away.",
            )

    def make_room(self, location: S3Location) -> list[str]:
        """Move away what an earlier job of the same name left. Return what the user should know."""
        if location.bucket == RESULTS_BUCKET:
            self._objects.create_bucket(RESULTS_BUCKET)
        # The earlier results go to a folder beside this one, whose name has a suffix.
        aside = S3Location(location.bucket, f"{location.key}-{exports.replaced_suffix()}")
        moved = 0
        for name in (*ARCHIVES, *(f"{folder}/" for folder in FOLDERS)):
            moved += self._objects.rename(location.bucket, location.child(name).key, aside.child(name).key)
        if not moved:
            return []
        return [f"An earlier job of this name left its results in {location}. They are now in {aside}."]

    async def files(self, job: Job) -> list[ResultFile]:
        """Return what the job wrote, or has written so far."""
        if not job.spec.kind.saves_model:
            return await self._named.files(job)
        if self._table.is_listed(job.id):  # The files have been recorded.
            return self._table.files(job.id)
        files = await self._list_own(job)
        # Record what `finish` did not, unless the job has been deleted while its files were listed.
        if job.status.is_final and self._jobs.exists(job.id):
            self._table.save_files(job.id, files)
        return files

    async def changed(self, job: Job, files: Sequence[ResultFile]) -> dict[str, str]:
        """Return what has become of each file that has changed, such as {"model.tar.gz": "deleted by alice"}."""
        if not job.spec.kind.saves_model:
            return await self._named.changed(files)
        present = {file.name: file for file in await self._list(job.results)}
        changed_by = self._table.changed_files(job.id)
        changes = {}
        for file in files:
            now = present.get(file.name)
            if now is None or not _is_unchanged(file, now):
                by = f" by {changed_by[file.name]}" if file.name in changed_by else ""
                changes[file.name] = f"{'replaced' if now else 'deleted'}{by}"
        return changes

    async def stored_objects(self, job: Job) -> list[StoredObject]:
        """Return the job's objects in the home's store, which a clean-up may delete with the job.

        Left out are objects that have changed since the job wrote them, and files that were delivered to a
        named output's location, such as a processing job's. Those belong to the user.
        """
        if not job.spec.kind.saves_model:
            return await self._named.only_copies(job)
        if not isinstance(job.results, S3Location) or self._objects.links.get(job.results.bucket):
            return []
        return [stored for file in await self.files(job) if (stored := self._stored(job, file))]

    async def delete_objects(self, objects: Sequence[StoredObject]) -> None:
        """Delete objects a page at a time, so that requests need not wait for a model of many files."""
        for start in range(0, len(objects), _PAGE_OBJECTS):
            with self._objects.database.transaction():
                for stored in objects[start : start + _PAGE_OBJECTS]:
                    if self._objects.find(stored.bucket, stored.key) == stored:  # Not replaced meanwhile.
                        self._objects.delete(stored.bucket, stored.key)
            await asyncio.sleep(0)

    def change_notices(self, job: Job) -> list[str]:
        """Return a notice for each of the first few of the job's files that somebody has changed."""
        return [
            f"{by} has replaced or deleted {job.results.child(name)} since the job wrote it."
            for name, by in self._table.changed_files(job.id, _CHANGES_SHOWN).items()
        ]

    def model_location(self, job: Job) -> Location:
        """Return the local output folder's model while that is this job's, and otherwise the job's own copy."""
        part = model_part(job.spec)
        if isinstance(job.spec.output_path, LocalLocation) and part in self._table.exported_parts(job.id):
            return job.spec.output_path.child(part)
        return job.results.child(part)

    async def finish(self, job: Job, *, completed: bool) -> list[str]:
        """Record the results of a job that is about to end, and export them. Return what its user should know.

        Raises OSError if the export fails.
        """
        if not job.spec.kind.saves_model:
            return await self._named.finish(job, completed=completed)
        try:
            files = await self._list_own(job)
        except TrainshedError:
            return []  # A linked store is out of reach. A later call of `files` records the results.
        self._table.save_files(job.id, files)
        if not files or not isinstance(job.spec.output_path, LocalLocation):
            return []
        if job.results == job.spec.output_path:
            return []  # The job wrote straight into its output folder.
        async with self._locking(job.spec.output_path) as folder:
            return await self._export(job, files, folder, completed=completed)

    async def drop_exported(self, job: Job) -> None:
        """Delete those of a job's objects that nobody needs once the job is deleted.

        Those are the home's copy of each part that the job's local output folder still has whole. For a kind that
        saves no model, they are also the listings of its outputs, and the copies of files that were delivered.
        """
        if not job.spec.kind.saves_model:
            await self.delete_objects(await self._named.spare_objects(job))
        if not isinstance(job.spec.output_path, LocalLocation) or not isinstance(job.results, S3Location):
            return
        async with self._locking(job.spec.output_path) as folder:
            files = self._table.files(job.id)
            incomplete_parts = await asyncio.to_thread(
                lambda: {file.part for file in files if not exports.is_copy(folder, file)}
            )
            copies = [self._stored(job, file) for file in files if file.part not in incomplete_parts]
            await self.delete_objects([stored for stored in copies if stored])

    @asynccontextmanager
    async def _locking(self, output_path: LocalLocation) -> AsyncIterator[Path]:
        """Yield the real path of a local output folder, to which no other job exports during the block."""
        folder = await asyncio.to_thread(os.path.realpath, output_path.path)
        async with self._folder_locks.setdefault(folder, asyncio.Lock()):
            yield Path(folder)

    async def _export(self, job: Job, files: list[ResultFile], folder: Path, *, completed: bool) -> list[str]:
        """Copy the job's files into its local output folder. Return what its user should know.

        A file in the folder is replaceable if the home has a copy of it, and is then overwritten or deleted. Any
        other file that is in the way gets a new name. A job that did not complete never replaces the files of one
        that did, or the user's own: if the parts hold any, it exports nothing.
        """
        parts = {file.part for file in files}
        replaceable = files + self._replaceable_earlier_files(folder, parts, completed=completed)
        protected = await asyncio.to_thread(exports.other_files, folder, parts, replaceable)
        if protected and not completed:
            return [
                f"The job did not complete, so the results that {folder} already has stay there."
                f" `trainshed get {job.name}` fetches this job's."
            ]
        renamed = await self._copy_to_folder(job, files, folder, parts, replaceable)
        # The job becomes the exporter only of the parts that hold nothing but its files.
        foreign_names = await asyncio.to_thread(exports.other_files, folder, parts, files)
        mixed_parts = {name.partition("/")[0] for name in foreign_names}
        self._table.set_exporter(str(folder), parts - mixed_parts, job.id)
        return [
            f"{folder} had a file of which trainshed keeps no copy. It is now {name}."
            for name in renamed[:_CHANGES_SHOWN]
        ]

    def _replaceable_earlier_files(
        self, folder: Path, parts: set[str], *, completed: bool
    ) -> list[ResultFile]:
        """Return the files that earlier jobs exported to these parts, and of which the home still has copies.

        Unless the new job has `completed`, the files of completed jobs are left out.
        """
        exporters = self._table.exporters(str(folder))
        replaceable = []
        for part in parts & exporters.keys():
            earlier = self._jobs.load(exporters[part])
            if earlier.status is Status.COMPLETED and not completed:
                continue
            for file in self._table.files(earlier.id):
                if file.part == part and self._stored(earlier, file):
                    replaceable.append(file)
        return replaceable

    async def _copy_to_folder(
        self, job: Job, files: list[ResultFile], folder: Path, parts: set[str], replaceable: list[ResultFile]
    ) -> list[str]:
        """Copy the job's files from the home's store. Return the new names of the files that were in the way."""
        stored = {file: found for file in files if (found := self._stored(job, file))}
        # While they are copied, the parts have no exporter.
        self._table.set_exporter(str(folder), parts, job_id=None)
        # The home's copies reach the disk first, so that a power cut cannot leave the folder with the only ones.
        await self._objects.durable()
        # A blob is the file with an object's content. One that is held stays, even if its object is deleted.
        with self._objects.blobs.hold([each.blob for each in stored.values()]):
            sources = {file: self._objects.path(each) for file, each in stored.items()}
            return await asyncio.to_thread(exports.export, folder, sources, replaceable)

    def _stored(self, job: Job, file: ResultFile) -> StoredObject | None:
        """Return the home's copy of the file, if that is still as the job wrote it."""
        if not isinstance(job.results, S3Location):
            return None
        stored = self._objects.find(job.results.bucket, job.results.child(file.name).key)
        return stored if stored and stored.etag == file.etag else None

    async def _list_own(self, job: Job) -> list[ResultFile]:
        """Return the files in the job's results location that this job wrote."""
        files = await self._list(job.results)
        if not job.shares_results:
            return files
        # Only a job from the first version of the home's format may share its results location with other jobs.
        # A file is then taken to be the job's if its time fits.
        if isinstance(job.results, LocalLocation):
            start = job.created_at - _FILE_CLOCK_LAG_S
            end = job.ended_at or float("inf")
            return [file for file in files if start <= file.modified_at <= end]
        skew_s = _MAX_CLOCK_SKEW_S if self._objects.links.get(job.results.bucket) else 0
        return [file for file in files if file.modified_at >= job.created_at - skew_s]

    async def _list(self, location: Location) -> list[ResultFile]:
        """Return the results that are in a location now, whoever wrote them."""
        if isinstance(location, LocalLocation):
            return await asyncio.to_thread(lambda: list(_list_folder(Path(location.path))))
        return [file async for file in self._list_objects(location)]

    async def _list_objects(self, location: S3Location) -> AsyncIterator[ResultFile]:
        folder = location.child("")
        async for stored in list_objects(self._objects, folder):
            name = stored.key.removeprefix(folder.key)
            if _is_result(name):
                yield ResultFile(name, stored.size, stored.etag, stored.modified_at)


def _is_unchanged(written: ResultFile, now: ResultFile) -> bool:
    if written.etag:
        return now.etag == written.etag
    return now == written  # A file in a local folder has only its size and time to go by.


def _is_result(name: str) -> bool:
    """Return whether a name is one of the ARCHIVES, or a file in one of the FOLDERS."""
    folder, slash, _ = name.partition("/")
    return name in ARCHIVES or (folder in FOLDERS and bool(slash) and not name.endswith("/"))


def _list_folder(folder: Path) -> Iterator[ResultFile]:
    """Yield the results in a local folder. Only regular files count, and no link is followed."""
    names = [name for name in ARCHIVES if os.path.lexists(folder / name)]
    for part in FOLDERS:
        if not (folder / part).is_symlink():
            names += [name for name, _ in walk(folder / part, f"{part}/")]
    for name in names:
        status = (folder / name).lstat()
        if stat.S_ISREG(status.st_mode):
            yield ResultFile(name, status.st_size, etag="", modified_at=status.st_mtime)
