"""Finds the jobs that wrote the files which were at an address at a given time, such as when a later job read them.

`origins.py` uses it to trace where a model came from. There are two steps:

1. Find the jobs whose output folders overlap the address, and that had ended when it was read.
2. Keep those that really wrote something there, which no later job and no person had replaced by then.
"""

import asyncio
import os

from trainshed.model.data.locations import LocalLocation, Location, S3Location
from trainshed.model.data.prefix import key_is_under
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.results import ResultFile
from trainshed.service.results.results import Results
from trainshed.store.objects.contents import find_object
from trainshed.store.store import Store

_MAX_CANDIDATES = 20  # Jobs that are considered for one address, newest first.
_FILES_CHECKED = 5  # Of one job under one address.
_DELIVERY_S = 2  # A job's files may reach a folder or a linked bucket a moment after its end.


class Writers:
    """Says which jobs wrote a file or a folder."""

    def __init__(self, store: Store, results: Results) -> None:
        self._store = store
        self._results = results

    async def at(self, location: Location, read_at: float) -> list[Job]:
        """Return the jobs whose files were at this address, or in the folder of that name, at the time `read_at`."""
        job_ids = self._store.results.writers_near(location, before=read_at, limit=_MAX_CANDIDATES)
        candidates = [self._store.jobs.load(job_id) for job_id in job_ids]
        ended = [job for job in candidates if job.ended_at is not None and job.ended_at <= read_at]
        writers = []
        overwritten: set[Location] = set()  # By the jobs that ended later.
        for job in sorted(ended, key=lambda job: job.ended_at or 0, reverse=True):
            try:
                files = await self._files_under(job, location)
                # A few of the job's files stand for all of them, and one that is intact makes the job a writer.
                checked = [place for place in files if place not in overwritten][:_FILES_CHECKED]
                intact = [
                    await self._may_have_been_intact(job, files[place], place, read_at) for place in checked
                ]
                if any(intact):
                    writers.append(job)
            except TrainshedError:
                continue  # A linked store is out of reach, so nothing can be said of this job.
            overwritten.update(files)
        return writers

    def of_same_bytes(self, location: Location, read_at: float) -> list[Job]:
        """Return the first job, if any, that wrote this object's content anywhere. The object may be a copy."""
        if not isinstance(location, S3Location):
            return []
        stored = self._store.objects.find(location.bucket, location.key)
        if stored is None or stored.modified_at > read_at:
            return []
        job_id = self._store.results.first_writer_of(stored.etag, stored.size)
        return [self._store.jobs.load(job_id)] if job_id else []

    async def _files_under(self, job: Job, location: Location) -> dict[Location, ResultFile]:
        """Return what the job wrote at or below the address, by where that went."""
        files = {}
        for file in await self._results.files(job):
            places = [file.location or job.results.child(file.name)]
            if isinstance(job.spec.output_path, LocalLocation):  # That folder got a copy.
                places.append(job.spec.output_path.child(file.name))
            for place in places:
                if key_is_under(str(place), str(location)):
                    files[place] = file
        return files

    async def _may_have_been_intact(
        self, job: Job, file: ResultFile, place: Location, read_at: float
    ) -> bool:
        """Return whether the job's file may still have been at `place` at the time `read_at`.

        The only evidence is the file that is there now. If there is none, or it was written after `read_at`, it
        proves nothing, and the answer is True. Otherwise the answer is whether it is the job's.
        """
        if isinstance(place, LocalLocation):
            try:
                status = await asyncio.to_thread(os.stat, place.path)
            except OSError:
                return True
            size = status.st_size
            modified_at = status.st_mtime
        else:
            stored = await find_object(self._store.objects, place)
            if stored is None or stored.etag == file.etag:
                return True
            is_in_our_store = not self._store.objects.links.get(place.bucket)
            if is_in_our_store:  # There, another ETag proves that the object is not the job's.
                return stored.modified_at > read_at
            size = stored.size
            modified_at = stored.modified_at
        # Outside our own store, only a file's size and time tell whose it is.
        if modified_at > read_at:
            return True
        delivered_by = max(job.modified_at, file.modified_at) + _DELIVERY_S
        return size == file.size and modified_at <= delivered_by
