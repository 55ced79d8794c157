"""Follows the way back from a model's files to the jobs, the code and the data that made them.

`origins.py` calls it when a model or a package is created. For each file it takes these steps:

1. Find the jobs whose output folders overlap the file's address, and that had ended when the file was read.
2. Keep those that really wrote something there, which no later job and no person had replaced by then.
3. If there is none, the model may be a copy: look for a training job that wrote the same bytes elsewhere.
4. Do the same for all that each of those jobs read.
"""

import asyncio
import os
import time
from collections.abc import Mapping

from trainshed.model.data.locations import LocalLocation, Location, S3Location, parse_location
from trainshed.model.data.prefix import key_is_under
from trainshed.model.errors import TrainshedError
from trainshed.model.inference.origin import Source, SourceJob, SourceRole
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.results import ResultFile
from trainshed.model.plans.hyperparameters import decode_hyperparameter
from trainshed.model.plans.toolkit import script_settings
from trainshed.service.results.results import Results
from trainshed.store.objects.contents import find_object
from trainshed.store.store import Store

_MAX_JOBS = 100  # Whose inputs are followed, in one tree.
_MAX_CANDIDATES = 20  # Jobs that are considered for one address, newest first.
_FILES_CHECKED = 5  # Of one job under one address.
_DELIVERY_S = 2  # A job's files may reach a folder or a linked bucket a moment after its end.
_URI_SCHEMES = ("s3://", "file:///")
# The inputs in which the SDKs hand their code to a job.
_CODE_CHANNELS = ("code", "entrypoint", "sm_drivers")


class OriginSearch:
    """Builds one model's tree."""

    def __init__(self, store: Store, results: Results, repacked: Mapping[str, str]) -> None:
        """`repacked` gives, for each archive that the caller's SDK repacked, the address of the one before."""
        self._store = store
        self._results = results
        self._repacked = repacked
        self._followed: set[str] = set()  # The ids of the jobs that are in the tree already.

    async def trace(self, role: SourceRole, location: Location) -> Source:
        """Return the origin of one of a model's files, as that is now."""
        now = time.time()
        before = self._repacked.get(str(location), "")
        if before.startswith(_URI_SCHEMES) and before != str(location):
            earlier = await self._source(role, parse_location(before), now)
            return Source(role=role, uri=str(location), read_at=now, repacked_from=earlier)
        return await self._source(role, location, now)

    async def _source(
        self, role: SourceRole, location: Location, read_at: float, name: str = "", version: str = ""
    ) -> Source:
        writers = await self._writers(location, read_at)
        if not writers and role == "model":
            writers = self._writers_of_same_bytes(location, read_at)
        jobs = tuple([await self._describe(job) for job in writers])
        return Source(role=role, name=name, uri=str(location), read_at=read_at, version=version, jobs=jobs)

    async def _describe(self, job: Job) -> SourceJob:
        sources: list[Source] = []
        if job.id not in self._followed and len(self._followed) < _MAX_JOBS:
            self._followed.add(job.id)
            sources = await self._read_by(job)
        return SourceJob(
            id=job.id,
            ref=job.spec.ref,
            parent=self._store.catalog.parent_of(job.id),
            image=job.spec.image,
            hyperparameters={
                name: str(decode_hyperparameter(value))
                for name, value in job.spec.hyperparameters.items()
                if not name.startswith(("sagemaker_", "_tuning_"))
            },
            submitted_by=job.spec.submitted_by,
            ended_at=job.ended_at or job.modified_at,
            sources=tuple(sources),
        )

    async def _read_by(self, job: Job) -> list[Source]:
        """Return a job's code, its inputs, and the model of a transform job."""
        spec, staged = job.spec, job.staged
        read_at = job.attempts[-1].started_at if job.attempts else job.created_at
        sources = []
        program, code = script_settings(spec.hyperparameters, spec.variables) or ("", None)
        if code and code.startswith(_URI_SCHEMES):
            version = staged.code_version if staged else ""
            sources.append(await self._source("code", parse_location(code), read_at, program, version))
        versions = {**staged.channel_versions, **staged.folder_digests} if staged else {}
        for channel in spec.channels:
            version = versions.get(channel.name, "")
            if channel.name in _CODE_CHANNELS:
                sources.append(await self._source("code", channel.source, read_at, version=version))
            else:
                sources.append(await self._source("input", channel.source, read_at, channel.name, version))
        for container in spec.server.containers if spec.server else ():
            if container.data:
                sources.append(await self._source("model", container.data.location, read_at))
        return sources

    async def _writers(self, location: Location, read_at: float) -> list[Job]:
        """Return the jobs whose files were at this address, or in the folder of that name, when it was read."""
        job_ids = self._store.results.writers_near(location, before=read_at, limit=_MAX_CANDIDATES)
        candidates = [self._store.jobs.load(job_id) for job_id in job_ids]
        ended = [job for job in candidates if job.ended_at is not None and job.ended_at <= read_at]
        writers = []
        overwritten: set[Location] = set()  # By the jobs that ended later.
        for job in sorted(ended, key=lambda job: job.ended_at or 0, reverse=True):
            try:
                files = await self._files_under(job, location)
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
            size, modified_at = status.st_size, status.st_mtime
        else:
            stored = await find_object(self._store.objects, place)
            if stored is None or stored.etag == file.etag:
                return True
            if not self._store.objects.links.get(place.bucket):
                return stored.modified_at > read_at
            size, modified_at = stored.size, stored.modified_at
        # Outside our own store, only a file's size and time tell whose it is.
        if modified_at > read_at:
            return True
        return size == file.size and modified_at <= max(job.modified_at, file.modified_at) + _DELIVERY_S

    def _writers_of_same_bytes(self, location: Location, read_at: float) -> list[Job]:
        if not isinstance(location, S3Location):
            return []
        stored = self._store.objects.find(location.bucket, location.key)
        if stored is None or stored.modified_at > read_at:
            return []
        job_id = self._store.results.first_writer_of(stored.etag, stored.size)
        return [self._store.jobs.load(job_id)] if job_id else []
