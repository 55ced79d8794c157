"""What can be asked of jobs. Each change is on the disk before it is acknowledged."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from trainshed.model.data.locations import LocalLocation, Location
from trainshed.model.errors import AlreadyExists, TrainshedError, WrongState
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.events import HaltRequested, Phase
from trainshed.model.jobs.job import Job, PoolStatus
from trainshed.model.jobs.results import results_location
from trainshed.model.jobs.spec import Channel, JobSpec
from trainshed.model.jobs.transitions import new_job
from trainshed.model.settings.config import Config
from trainshed.service.cleanup import unsaved_folders
from trainshed.service.jobs.faults import FAULTS
from trainshed.service.results.ownership import check_folders, real_checkpoints, require_control
from trainshed.store.keys import Key

if TYPE_CHECKING:
    from trainshed.service.core import Service


class Jobs:
    def __init__(self, service: Service) -> None:
        self._service = service

    def get(self, name: str) -> Job:
        """Return the job that has this name now. Raises NotFound."""
        service = self._service
        return service.scheduler.as_it_waits(service.ledger.get(service.records.id_of(name)))

    async def create(
        self,
        spec: JobSpec,
        request: Mapping[str, Any],
        tags: Mapping[str, str],
        token: str | None = None,
        *,
        job_id: str | None = None,
    ) -> Job:
        """Record and queue a job. A repeat with the first request's token returns the first job."""
        service = self._service
        if not service.records.is_taken(spec.name):
            service.reload_config(must_be_current=job_id is None)  # A trial comes with its id.
            if not spec.shell:
                await service.results.require_empty_link(results_location(spec, ""))
        checkpoints = await real_checkpoints(spec)
        # Asked again, since another request may have taken the name during the wait.
        if not service.records.is_taken(spec.name):
            self._add(new_job(spec, time.time(), job_id), checkpoints, request, tags, token)
        elif token is None or token != service.records.token(spec.name):
            raise AlreadyExists(f"A job named {spec.name} already exists.", hint="Choose another name.")
        job = self.get(spec.name)
        await service.database.durable()
        return job

    def _add(
        self,
        job: Job,
        checkpoints: Location | None,
        request: Mapping[str, Any],
        tags: Mapping[str, str],
        token: str | None,
    ) -> None:
        service, spec = self._service, job.spec
        with service.database.transaction():
            # A shell's spec is an earlier job's, with its file systems located, and it writes nothing.
            if not spec.shell:
                notices = check_folders(service.results.records, job, checkpoints)
                notices += service.results.make_room(results_location(spec, job.id))
                spec = replace(
                    spec,
                    channels=tuple(_located(channel, service.config) for channel in spec.channels),
                    options=replace(spec.options, notices=(*spec.options.notices, *notices)),
                )
                job = new_job(spec, job.created_at, job.id)
            service.records.insert(job, request, tags, token)
            if not spec.shell:
                service.results.records.add_folders(job, checkpoints)
        service.ledger.track(job)
        service.scheduler.enqueue(job)

    async def stop(self, job: Job, by: Key) -> None:
        require_control(by, job.spec, "stop")
        message = f"The job was stopped on request by {by.holder}."
        self._service.scheduler.halt(job.id, HaltRequested(EndingKind.STOPPED, message))
        await self._service.database.durable()

    async def stop_all(self, by: Key) -> None:
        """Stop every job, the queued ones first, so that none takes a slot that the others free."""
        service = self._service
        request = HaltRequested(EndingKind.STOPPED, f"The job was stopped on request by {by.holder}.")
        for job in sorted(service.ledger.unfinished.values(), key=lambda job: not job.is_queued):
            service.scheduler.halt(job.id, request)
        await service.database.durable()

    async def inject(self, job: Job, fault: str, by: Key) -> None:
        require_control(by, job.spec, "interrupt")
        if fault not in FAULTS:
            raise TrainshedError(f"{fault!r} is not a fault.", hint=f"Choose one of: {', '.join(FAULTS)}.")
        if fault == "interrupt" and job.phase is Phase.UPLOADING:
            raise WrongState(f"The script of {job.name} has already ended, so there is nothing to interrupt.")
        kind, message = FAULTS[fault]
        self._service.scheduler.halt(job.id, HaltRequested(kind, f"{message} {by.holder} asked for that."))
        await self._service.database.durable()

    async def delete(self, job: Job, *, with_unsaved: bool = False) -> None:
        """Forget an ended job, with its log and metrics. Its objects stay."""
        service = self._service
        if not job.status.is_final:
            raise WrongState(f"The job {job.name} has not ended.", hint="Stop it first.")
        if not with_unsaved and (unsaved := unsaved_folders(service, job)):
            raise WrongState(
                f"What {job.name} saved was not uploaded. The only copy is in {' and '.join(map(str, unsaved))}.",
                "Move or remove that first.",
            )
        use = service.pools.use_of(job.id)
        if use and use.status is PoolStatus.AVAILABLE:
            raise WrongState(
                f"The job {job.name} holds a warm pool.", hint="Set its KeepAlivePeriodInSeconds to 0."
            )
        await service.results.drop_exported(job)
        for attempt in job.attempts:
            await service.placement.discard(job.id, attempt.number)
        with service.database.transaction():
            service.metrics.delete(job.id)
            service.records.delete(job.id)
            service.logs.delete(job.id)
        await service.database.durable()


def _located(channel: Channel, config: Config) -> Channel:
    """Give a file system's channel its place on this machine."""
    if channel.file_system is None or not isinstance(channel.source, LocalLocation):
        return channel
    folder = os.path.expanduser(config.file_systems.get(channel.file_system, ""))
    if not os.path.isabs(folder):
        raise TrainshedError(
            f"The file system {channel.file_system} of channel {channel.name} has no folder here.",
            hint=f'In config.toml, under [file_systems], set {channel.file_system} = "/absolute/path".',
        )
    return replace(channel, source=LocalLocation(folder.rstrip("/") + channel.source.path))
