"""Creates, finds, stops and deletes jobs of any kind. Each change is on the disk before it is acknowledged."""

import os
import time

from msgspec.structs import replace

from trainshed.model.data.locations import LocalLocation, Location
from trainshed.model.errors import NotFound, TrainshedError, WrongState
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.events import HaltRequested, Phase
from trainshed.model.jobs.job import Job, PoolStatus, name_of
from trainshed.model.jobs.results import results_location
from trainshed.model.jobs.spec import Channel, JobSpec
from trainshed.model.jobs.transitions import new_job
from trainshed.model.resources import JOB_KINDS, Kind, Ref, parse_arn
from trainshed.model.settings.config import Config
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.jobs.attempts.faults import FAULTS
from trainshed.service.jobs.attempts.folders import unuploaded_folders
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.scheduler import Scheduler
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.placement.api import Placement
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.results.ownership import check_folders, real_checkpoints, require_control
from trainshed.service.results.results import Results
from trainshed.store.keys import Key
from trainshed.store.records.catalog import Creation
from trainshed.store.store import Store
from trainshed.system.home import Home


class Jobs:
    """What callers can do with jobs of any kind."""

    def __init__(
        self,
        home: Home,
        store: Store,
        config: LiveConfig,
        ledger: Ledger,
        scheduler: Scheduler,
        placement: Placement,
        results: Results,
        pools: WarmPools,
        experiments: Experiments,
    ) -> None:
        self._home = home
        self._store = store
        self._config = config
        self._ledger = ledger
        self._scheduler = scheduler
        self._placement = placement
        self._results = results
        self._pools = pools
        self._experiments = experiments

    def get(self, ref: Ref) -> Job:
        """Return the job that has this kind and name now. Raises NotFound."""
        return self.by_id(self._store.jobs.id_of(ref))

    def by_id(self, job_id: str) -> Job:
        """Return the job. Raises NotFound once it is deleted."""
        return self._scheduler.with_waiting_reason(self._ledger.get(job_id))

    def find(self, text: str, caller: Key) -> Job:
        """Return the job that a person means by its name, `KIND/NAME`, its ARN, its id or `last`.

        Programs send `KIND/ID`, which is never ambiguous. An id is NAME_HEX, except that a job that was stored in the
        database's first format has its name as its id.
        """
        kind_word, _, name = text.partition("/")
        for kind in JOB_KINDS:
            if kind_word == kind.value and name:
                return self._find_of_kind(kind, name, caller)
        if (ref := parse_arn(text)) and ref.kind.is_job:
            return self.get(ref)
        refs = self._store.jobs.named(text)
        if len(refs) > 1:
            choices = " or ".join(f"{ref.kind.value}/{ref.name}" for ref in refs)
            raise TrainshedError(f"Jobs of several kinds are named {text!r}.", f"Write {choices}.")
        if refs:
            return self.get(refs[0])
        if text == "last":
            return self.by_id(self._store.jobs.newest_id(caller.key_id))
        if self._store.jobs.exists(text):
            return self.by_id(text)
        hint = "`trainshed ls` lists them."
        if self._store.catalog.exists(Ref(Kind.ENDPOINT, text)):
            hint = f"That is an endpoint: use `trainshed endpoints {text}`, with --logs for its log."
        raise NotFound(f"There is no job named {text!r}.", hint)

    def reference(self, ref: Ref) -> str:
        """Return the shortest text by which a person finds a job: its name, or else `KIND/NAME`."""
        if len(self._store.jobs.named(ref.name)) > 1:
            return f"{ref.kind.value}/{ref.name}"
        return ref.name

    async def create(self, spec: JobSpec, creation: Creation, *, job_id: str | None = None) -> Job:
        """Record and queue a job. A retry with the first request's token returns the first job.

        A controller chooses the `job_id` beforehand, so that it can record its child first.
        """
        if not self._store.catalog.exists(spec.ref):
            if job_id is None:  # The request is a user's own, and not a controller's.
                self._config.reload()
            else:
                self._config.reload_if_valid()  # A mistake in the file must not fail a controller's job.
            if not spec.shell:  # A job that runs only for `trainshed shell` writes no results.
                # Refuse to write over an earlier job's results in a linked bucket. There they go by the job's
                # name, so no id is needed.
                await self._results.require_empty_link(results_location(spec, job_id=""))
        checkpoints = await real_checkpoints(spec)  # Their location, with symbolic links resolved.
        # Asked only now, since another request may have taken the name during the waits above.
        is_retry = self._store.catalog.was_created_with(spec.ref, creation.token)
        if not is_retry:
            self._store.catalog.require_free_name(spec.ref)
            self._add(new_job(spec, time.time(), job_id), checkpoints, creation)
        job = self.get(spec.ref)
        await self._store.database.durable()
        return job

    def halt(self, job_id: str, reason: str) -> None:
        """Tell a job to stop, unless it has ended. This is for controllers, whose rights were checked before."""
        if job_id in self._ledger.unfinished:
            self._scheduler.halt(job_id, HaltRequested(EndingKind.STOPPED, reason))

    async def stop(self, job: Job, by: Key) -> None:
        """Tell a job to stop. Raises WrongState if it has ended."""
        require_control(by, job.name, job.spec.submitter, "stop")
        self._scheduler.halt(job.id, HaltRequested(EndingKind.STOPPED, _stopped_by(by)))
        await self._store.database.durable()

    async def stop_all(self, by: Key) -> None:
        """Stop every job, the queued ones first, so that none takes a slot that the others free."""
        for job in sorted(self._ledger.unfinished.values(), key=lambda job: not job.is_queued):
            self.halt(job.id, _stopped_by(by))
        await self._store.database.durable()

    async def inject(self, job: Job, fault: str, by: Key) -> None:
        """End the job's running attempt as one of FAULTS would."""
        require_control(by, job.name, job.spec.submitter, "interrupt")
        if fault not in FAULTS:
            raise TrainshedError(f"{fault!r} is not a fault.", hint=f"Choose one of: {', '.join(FAULTS)}.")
        if fault == "interrupt" and job.phase is Phase.UPLOADING:
            raise WrongState(f"The script of {job.name} has already ended, so there is nothing to interrupt.")
        kind, message = FAULTS[fault]
        self._scheduler.halt(job.id, HaltRequested(kind, f"{message} {by.holder} asked for that."))
        await self._store.database.durable()

    async def delete(self, job: Job, *, even_if_unuploaded: bool = False) -> None:
        """Forget an ended job, with its log and metrics. Its objects stay, and so do metrics in an experiment."""
        if not job.status.is_final:
            raise WrongState(f"The job {job.name} has not ended.", hint="Stop it first.")
        unuploaded = [str(folder) for _, folder in unuploaded_folders(self._home, job)]
        if unuploaded and not even_if_unuploaded:
            raise WrongState(
                f"What {job.name} saved was not uploaded. The only copy is in {' and '.join(unuploaded)}.",
                "Move or remove that first.",
            )
        use = self._pools.use_of(job.id)
        if use and use.status is PoolStatus.AVAILABLE:
            raise WrongState(
                f"The job {job.name} holds a warm pool.", "Set its KeepAlivePeriodInSeconds to 0."
            )
        await self._results.drop_exported(job)
        for attempt in job.attempts:
            await self._placement.discard(job.id, attempt.number)
        with self._store.database.transaction():
            # By now another request may have deleted the job, and a third have taken its name.
            if self._store.jobs.exists(job.id):
                if self._store.experiments.job_component(job.id) is None:
                    self._store.metrics.delete(job.id)
                self._store.catalog.delete(job.spec.ref)
                self._store.logs.delete(job.id)
        await self._store.database.durable()

    def _find_of_kind(self, kind: Kind, name: str, caller: Key) -> Job:
        """Return the job of a kind that a name, an id or `last` stands for."""
        is_id = name != name_of(name)  # `name_of` takes the _HEX off an id, and leaves a name as it is.
        if is_id:
            return self.by_id(name)
        if name == "last" and not self._store.catalog.exists(Ref(kind, name)):
            return self.by_id(self._store.jobs.newest_id(caller.key_id, kind))
        return self.get(Ref(kind, name))

    def _add(self, job: Job, checkpoints: Location | None, creation: Creation) -> None:
        """Store a new job with all that goes with it in one transaction, and queue it."""
        with self._store.database.transaction():
            if job.spec.shell:
                # It writes no results, and its spec is an earlier job's, which `_make_room_for` has completed.
                self._store.jobs.insert(job, creation)
            else:
                job = self._make_room_for(job, checkpoints, creation)
                self._store.jobs.insert(job, creation)
                self._store.results.add_folders(job, checkpoints)
                self._experiments.record_job(job, creation)
        self._ledger.track(job)
        self._scheduler.enqueue(job)

    def _make_room_for(self, job: Job, checkpoints: Location | None, creation: Creation) -> Job:
        """Check the folders that a new job will write to, and move an earlier job's results out of its way.

        Return the job with the notices from that, and with a local folder for each channel on a file system.
        """
        spec = job.spec
        notices = check_folders(self._store.results, job, checkpoints)
        notices += self._results.make_room(results_location(spec, job.id))
        notices += self._experiments.notices_for(job, creation)
        spec = replace(
            spec,
            channels=tuple(_locate_file_system(channel, self._config.current) for channel in spec.channels),
            options=replace(spec.options, notices=(*spec.options.notices, *notices)),
        )
        return new_job(spec, job.created_at, job.id)


def _stopped_by(key: Key) -> str:
    return f"The job was stopped on request by {key.holder}."


def _locate_file_system(channel: Channel, config: Config) -> Channel:
    """Return the channel with the folder that the config gives its file system, if it is on one."""
    if channel.file_system is None or not isinstance(channel.source, LocalLocation):
        return channel
    folder = os.path.expanduser(config.file_systems.get(channel.file_system, ""))
    if not os.path.isabs(folder):
        raise TrainshedError(
            f"The file system {channel.file_system} of channel {channel.name} has no folder here.",
            hint=f'In config.toml, under [file_systems], set {channel.file_system} = "/absolute/path".',
        )
    return replace(channel, source=LocalLocation(folder.rstrip("/") + channel.source.path))
