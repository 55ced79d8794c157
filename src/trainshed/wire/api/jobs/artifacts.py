"""The routes with which a browser lists and downloads a job's results and checkpoints.

A job's files come in two parts, named "results" and "checkpoints". A file is in a local folder, in one of our own
buckets, or in a linked bucket, which stands for a folder of the user's or for a bucket of another S3 store.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trainshed.model.data.locations import LocalLocation, Location, S3Location
from trainshed.model.errors import NotFound
from trainshed.model.jobs.job import Job
from trainshed.service.jobs.actions import Jobs
from trainshed.service.results.checkpoints import CheckpointExports
from trainshed.service.results.results import Results
from trainshed.store.links.base import LinkedBucket
from trainshed.store.objects.records import StoredObject
from trainshed.store.store import Store
from trainshed.wire.api.parameters import Answer, named_job
from trainshed.wire.http.call import Call
from trainshed.wire.http.download import start_download

_MAX_FILES = 500
_BLOCK_BYTES = 1 << 20


class _File(NamedTuple):
    """One file of a listing, and where its content is."""

    size: int
    modified_at: float
    location: Location


@dataclass
class ArtifactRoutes:
    """Lists and sends the files that a job has left."""

    store: Store
    results: Results
    checkpoints: CheckpointExports
    jobs: Jobs

    async def list_files(self, call: Call) -> Answer:
        """Return the first files of each part: the results, and the checkpoints."""
        job = named_job(self.jobs, call)
        parts = []
        for part, location in self._part_locations(job).items():
            files = await self._files(job, part, location)
            parts.append(_describe_part(part, location, files))
        return {"parts": parts}

    async def download(self, call: Call) -> Answer:
        """Send the file that the query's `part` and `path` name.

        The path is only looked up in the part's listing, so it cannot lead anywhere else.
        """
        job = named_job(self.jobs, call)
        part = call.request.query.get("part", "")
        path = call.request.query.get("path", "")
        file = await self._listed_file(job, part, path)
        content = await self._find_content(file.location) if file else None
        if file is None or content is None:
            raise NotFound(f"The job has no file {path!r}.", "Reload the list of its artifacts.")
        name = path.rpartition("/")[2]
        if isinstance(content, Path):
            return await _send_local_file(call, name, content)
        objects = self.store.objects
        if linked_bucket := objects.links.get(content.bucket):
            return await _send_linked_object(call, name, linked_bucket, content, file.size)
        return await _send_local_file(call, name, objects.path(content))

    async def _listed_file(self, job: Job, part: str, path: str) -> _File | None:
        """Return a file of a part's listing, or None if the job has no such part or file."""
        location = self._part_locations(job).get(part)
        if location is None:
            return None
        files = await self._files(job, part, location)
        return files.get(path)

    async def _find_content(self, location: Location) -> Path | StoredObject | None:
        """Return the path of a local file, or the record of an S3 object, or None if the object is gone."""
        if isinstance(location, LocalLocation):
            return Path(location.path)
        objects = self.store.objects
        if linked_bucket := objects.links.get(location.bucket):
            return await linked_bucket.find(location.key)
        return objects.find(location.bucket, location.key)

    def _part_locations(self, job: Job) -> dict[str, Location]:
        """Return the location of each part. Checkpoints are left out once a later job has taken their location."""
        locations = {"results": job.results}
        if job.spec.checkpoints and not self.checkpoints.describe_takeover(job):
            locations["checkpoints"] = job.spec.checkpoints.location
        return locations

    async def _files(self, job: Job, part: str, location: Location) -> dict[str, _File]:
        """Return a part's first files by their paths. One more than _MAX_FILES shows that there are others."""
        if part == "results":
            return await self._results(job)  # `Results` knows where they are, so `location` is not needed.
        if isinstance(location, LocalLocation):
            return await asyncio.to_thread(lambda: dict(islice(_walk(location.path), _MAX_FILES + 1)))
        return await self._s3_files(location)

    async def _results(self, job: Job) -> dict[str, _File]:
        """Return the files that are still as the job wrote them."""
        written = await self.results.files(job)
        changed = await self.results.changed(job, written)
        unchanged = [file for file in written if file.name not in changed]
        files = {}
        for file in unchanged[: _MAX_FILES + 1]:
            # Only a file of a named output, such as a processing job has, records a location of its own.
            location = file.location or job.results.child(file.name)
            files[file.name] = _File(file.size, file.modified_at, location)
        return files

    async def _s3_files(self, location: S3Location) -> dict[str, _File]:
        """Return the first objects below a location, by their paths in it, without those that only mark a folder."""
        folder = location.child("")  # This adds a final slash, so that `run-1` does not match `run-10`.
        objects = self.store.objects
        if linked_bucket := objects.links.get(folder.bucket):
            page = await linked_bucket.browse(folder.key, delimiter="", after="", limit=_MAX_FILES + 1)
            entries = page.entries
        else:
            entries = list(objects.scan(folder.bucket, folder.key, limit=_MAX_FILES + 1))
        return {
            each.key.removeprefix(folder.key): _File(
                each.size, each.modified_at, S3Location(each.bucket, each.key)
            )
            for each in entries
            if isinstance(each, StoredObject) and not each.key.endswith("/")
        }


def _describe_part(part: str, location: Location, files: dict[str, _File]) -> dict[str, object]:
    """Return one part's entry in the answer of `list_files`."""
    listed = [
        {"path": path, "size": file.size, "modified_at": file.modified_at} for path, file in files.items()
    ]
    return {
        "part": part,
        "location": str(location),
        "files": listed[:_MAX_FILES],
        "more": len(listed) > _MAX_FILES,
    }


async def _send_local_file(call: Call, name: str, path: Path) -> Answer:
    with open(path, "rb") as source:
        response = await start_download(call.request, name, os.fstat(source.fileno()).st_size)
        while block := await asyncio.to_thread(source.read, _BLOCK_BYTES):
            await response.write(block)
    return response


async def _send_linked_object(
    call: Call, name: str, bucket: LinkedBucket, stored: StoredObject, size: int
) -> Answer:
    response = await start_download(call.request, name, size)
    async with aclosing(bucket.read(stored, range(size))) as blocks:
        async for block in blocks:
            await response.write(block)
    return response


def _walk(folder: str, prefix: str = "") -> Iterator[tuple[str, _File]]:
    """Yield each file below a folder, with its relative path after `prefix`.

    No symbolic link is followed, since a job may have left one that leads out of the folder.
    """
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda e: e.name)
        for entry in entries:
            # A file's name need not be valid UTF-8, and the answer must be.
            name = prefix + os.fsencode(entry.name).decode(errors="replace")
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, f"{name}/")
            elif entry.is_file(follow_symlinks=False):
                yield name, _File(entry.stat().st_size, entry.stat().st_mtime, LocalLocation(entry.path))
    except (FileNotFoundError, NotADirectoryError):
        return  # The job has not made the folder yet, or has just removed something in it.
