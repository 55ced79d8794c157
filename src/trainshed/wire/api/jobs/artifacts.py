"""The routes with which a browser lists and downloads a job's results and checkpoints."""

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
from trainshed.store.objects.records import StoredObject
from trainshed.store.store import Store
from trainshed.wire.api.parameters import Answer, named_job
from trainshed.wire.http.call import Call
from trainshed.wire.http.download import start_download

_MAX_FILES = 500
_BLOCK_BYTES = 1 << 20


class _File(NamedTuple):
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
        for part, location in self._places(job).items():
            files = await self._files(job, part, location)
            listed = [
                {"path": path, "size": f.size, "modified_at": f.modified_at} for path, f in files.items()
            ]
            parts.append(
                {
                    "part": part,
                    "location": str(location),
                    "files": listed[:_MAX_FILES],
                    "more": len(listed) > _MAX_FILES,
                }
            )
        return {"parts": parts}

    async def download(self, call: Call) -> Answer:
        """Send one file. Only what the listing names is served, so no path leads anywhere else."""
        job = named_job(self.jobs, call)
        part, path = call.request.query.get("part", ""), call.request.query.get("path", "")
        location = self._places(job).get(part)
        file = (await self._files(job, part, location)).get(path) if location else None
        content = await self._content(file.location) if file else None
        if file is None or content is None:
            raise NotFound(f"The job has no file {path!r}.", "Reload the list of its artifacts.")
        name, objects = path.rpartition("/")[2], self.store.objects
        if isinstance(content, StoredObject) and (link := objects.links.get(content.bucket)):
            response = await start_download(call.request, name, file.size)
            async with aclosing(link.read(content, range(file.size))) as blocks:
                async for block in blocks:
                    await response.write(block)
            return response
        with open(content if isinstance(content, Path) else objects.path(content), "rb") as source:
            response = await start_download(call.request, name, os.fstat(source.fileno()).st_size)
            while block := await asyncio.to_thread(source.read, _BLOCK_BYTES):
                await response.write(block)
        return response

    async def _content(self, location: Location) -> Path | StoredObject | None:
        if isinstance(location, LocalLocation):
            return Path(location.path)
        objects = self.store.objects
        if link := objects.links.get(location.bucket):
            return await link.find(location.key)
        return objects.find(location.bucket, location.key)

    def _places(self, job: Job) -> dict[str, Location]:
        """Return the location of each part. Checkpoints are left out once a later job has taken their location."""
        places = {"results": job.results}
        if job.spec.checkpoints and not self.checkpoints.describe_takeover(job):
            places["checkpoints"] = job.spec.checkpoints.location
        return places

    async def _files(self, job: Job, part: str, location: Location) -> dict[str, _File]:
        """Return a part's first files by their paths. One more than _MAX_FILES shows that there are others."""
        if part == "results":
            return await self._results(job)
        if isinstance(location, LocalLocation):
            return await asyncio.to_thread(lambda: dict(islice(_walk(location.path, ""), _MAX_FILES + 1)))
        folder, objects = location.child(""), self.store.objects
        assert isinstance(folder, S3Location)
        if link := objects.links.get(folder.bucket):
            entries = (await link.browse(folder.key, "", after="", limit=_MAX_FILES + 1)).entries
        else:
            entries = list(objects.scan(folder.bucket, folder.key, limit=_MAX_FILES + 1))
        return {
            each.key.removeprefix(folder.key): _File(
                each.size, each.modified_at, S3Location(each.bucket, each.key)
            )
            for each in entries
            if isinstance(each, StoredObject) and not each.key.endswith("/")
        }

    async def _results(self, job: Job) -> dict[str, _File]:
        """Return the files that are still as the job wrote them."""
        written = await self.results.files(job)
        changed = await self.results.changed(job, written)
        files = {}
        for file in [file for file in written if file.name not in changed][: _MAX_FILES + 1]:
            files[file.name] = _File(
                file.size, file.modified_at, file.location or job.results.child(file.name)
            )
        return files


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, _File]]:
    """Yield the files below a folder. No link is followed, since a job may have left one that leads out."""
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda e: e.name)
        for entry in entries:
            name = prefix + os.fsencode(entry.name).decode(errors="replace")
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, f"{name}/")
            elif entry.is_file(follow_symlinks=False):
                yield name, _File(entry.stat().st_size, entry.stat().st_mtime, LocalLocation(entry.path))
    except (FileNotFoundError, NotADirectoryError):
        return
