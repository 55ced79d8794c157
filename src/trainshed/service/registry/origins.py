"""Works out the origin that a new model or package stores. CreateModel and `Registry` call it.

An origin is the tree of files and jobs that a model came from: see `model/inference/origin.py`. A file that already
belongs to a package takes the origin that this package has stored. For any other, the tree is built in these steps:

1. Ask `writers.py` which jobs wrote the file.
2. If none did, the model may be a copy, so look for a training job that wrote the same bytes elsewhere.
3. Do the same for all that each of those jobs read.
"""

import time
from collections.abc import Iterable, Mapping

from trainshed.model.data.locations import Location, S3Location, parse_location
from trainshed.model.inference.models import Model
from trainshed.model.inference.origin import Source, SourceJob, SourceRole
from trainshed.model.inference.packages import FileRole, KeptFile, ModelPackage
from trainshed.model.inference.servers import code_uri
from trainshed.model.jobs.job import Job
from trainshed.model.plans.hyperparameters import decode_hyperparameter
from trainshed.model.plans.toolkit import script_settings
from trainshed.service.controllers.resources import Resources
from trainshed.service.registry.copies import Copies
from trainshed.service.registry.writers import Writers
from trainshed.service.results.results import Results
from trainshed.store.store import Store

_MAX_PACKAGES = 10  # The most packages that are looked at for one file.
_MAX_JOBS = 100  # The most jobs in one tree whose inputs are followed.
_URI_SCHEMES = ("s3://", "file:///")
# The inputs in which the SDKs hand their code to a job.
_CODE_CHANNELS = ("code", "entrypoint", "sm_drivers")
# These start the hyperparameters that the SDKs and a tuning job add to the user's own.
_ADDED_HYPERPARAMETER_PREFIXES = ("sagemaker_", "_tuning_")


class Origins:
    """Says where the files of models and packages came from."""

    def __init__(
        self, store: Store, results: Results, packages: Resources[ModelPackage], copies: Copies
    ) -> None:
        self._store = store
        self._writers = Writers(store, results)
        self._packages = packages
        self._copies = copies

    async def of_model(self, model: Model) -> tuple[Source, ...]:
        """Return the origin of a new model's data and code."""
        files: list[tuple[SourceRole, Location]] = []
        for container in model.containers:
            for data in (container.data, *container.additional_data.values()):
                if data:
                    files.append(("model", data.location))
            if code := code_uri(container.variables):
                files.append(("code", parse_location(code)))
        return await self._trace(files, model.options.repacked)

    async def of_package(self, kept: Iterable[KeptFile], repacked: Mapping[str, str]) -> tuple[Source, ...]:
        """Return the origin of the model data and the code among a new package's files.

        `repacked` gives, for each archive that the caller's SDK made by adding code to another, that other's address.
        """
        files: list[tuple[SourceRole, Location]] = []
        for file in kept:
            if file.original.role is FileRole.CODE:
                files.append(("code", file.original.location))
            elif file.original.role is not FileRole.REPORT:
                files.append(("model", file.original.location))
        return await self._trace(files, repacked)

    async def _trace(
        self, files: list[tuple[SourceRole, Location]], repacked: Mapping[str, str]
    ) -> tuple[Source, ...]:
        builder = _TreeBuilder(self._store, self._writers, repacked)
        sources = []
        for role, location in files:
            sources.append(await self._registered(location) or await builder.trace(role, location))
        return tuple(sources)

    async def _registered(self, location: Location) -> Source | None:
        """Return the stored origin of a package's copy, or of an original that is still as it was registered.

        A package keeps its own copy of each file that is registered with it. The original is the user's file.
        """
        key_or_path = location.key if isinstance(location, S3Location) else location.path
        for package in self._packages.table.mentioning(key_or_path, _MAX_PACKAGES):
            for file in package.files:
                if await self._has_content_of(location, file):
                    uri = str(file.original.location)
                    return next((source for source in package.origin if source.uri == uri), None)
        return None

    async def _has_content_of(self, location: Location, file: KeptFile) -> bool:
        """Return whether the location is known to hold the bytes that were registered as this file."""
        if location == file.copy:
            return True
        return location == file.original.location and not await self._copies.has_changed(file)


class _TreeBuilder:
    """Builds one model's tree."""

    def __init__(self, store: Store, writers: Writers, repacked: Mapping[str, str]) -> None:
        """`repacked` gives, for each archive that the caller's SDK repacked, the address of the one before."""
        self._store = store
        self._writers = writers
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
        self, role: SourceRole, location: Location, read_at: float, *, name: str = "", version: str = ""
    ) -> Source:
        """Return the tree's node for a file, with the jobs that had written it when it was read at `read_at`."""
        writers = await self._writers.at(location, read_at)
        if not writers and role == "model":
            writers = self._writers.of_same_bytes(location, read_at)
        jobs = tuple([await self._describe(job) for job in writers])
        return Source(role=role, name=name, uri=str(location), read_at=read_at, version=version, jobs=jobs)

    async def _describe(self, job: Job) -> SourceJob:
        """Return the tree's node for a job. What the job read is listed only where the job first appears."""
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
                if not name.startswith(_ADDED_HYPERPARAMETER_PREFIXES)
            },
            submitted_by=job.spec.submitted_by,
            ended_at=job.ended_at or job.modified_at,
            sources=tuple(sources),
        )

    async def _read_by(self, job: Job) -> list[Source]:
        """Return a job's code, its inputs, and the model of a transform job."""
        spec = job.spec
        staged = job.staged  # The agent's report of the files that the job was given, with their versions.
        read_at = job.attempts[-1].started_at if job.attempts else job.created_at
        sources = []
        program, code = script_settings(spec.hyperparameters, spec.variables) or ("", None)
        if code and code.startswith(_URI_SCHEMES):
            version = staged.code_version if staged else ""
            sources.append(
                await self._source("code", parse_location(code), read_at, name=program, version=version)
            )
        versions = {**staged.channel_versions, **staged.folder_digests} if staged else {}
        for channel in spec.channels:
            version = versions.get(channel.name, "")
            if channel.name in _CODE_CHANNELS:
                sources.append(await self._source("code", channel.source, read_at, version=version))
            else:
                sources.append(
                    await self._source("input", channel.source, read_at, name=channel.name, version=version)
                )
        for container in spec.server.containers if spec.server else ():
            if container.data:
                sources.append(await self._source("model", container.data.location, read_at))
        return sources
