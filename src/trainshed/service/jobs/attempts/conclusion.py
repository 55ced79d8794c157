"""Ends an attempt whose hosts have all ended: stores its results, and records its cause and its notices.

The attempt's supervisor calls `end_attempt`, which takes three steps:

1. `_wait_for_checkpoints` waits until the job's checkpoints are at their S3 location.
2. `_prepare_ending` finds the cause of any failure. If the job ends with this attempt, it stores the results.
3. `_record` writes the ending to the job's record, adds the log's last lines, and frees what the attempt held.

If a step raises, `_record_after_error` ends the attempt instead, so that the job does not stay running.

An `Ending` says how the attempt ended. `AttemptEnded` is the event that carries it, with the diagnosis, to the
job's record. A host's files are "saved" while they are only in its folder, and have not been uploaded.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from trainshed.model.jobs import transitions
from trainshed.model.jobs.ending import KEEPS_FILES, PLATFORM_FAULTS, Ending, EndingKind
from trainshed.model.jobs.events import AttemptEnded, Noticed, Phase
from trainshed.model.jobs.job import Job, Status
from trainshed.model.jobs.policies import retry_policy
from trainshed.model.jobs.policies.attempt_ending import attempt_ending
from trainshed.model.jobs.scheduling.usage import misfits
from trainshed.model.jobs.spool import remark
from trainshed.model.plans.planning import parts_location
from trainshed.service.jobs.attempts.cause import find_cause
from trainshed.service.jobs.attempts.folders import attempt_folder, saved_folders
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.queue import Queue
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.results.checkpoints import CheckpointExports
from trainshed.service.results.results import Results
from trainshed.store.store import Store
from trainshed.system.home import Home

_log = logging.getLogger(__name__)


class Conclusion:
    """Does the work that is left when all hosts of an attempt have ended."""

    def __init__(
        self,
        home: Home,
        store: Store,
        config: LiveConfig,
        ledger: Ledger,
        queue: Queue,
        results: Results,
        checkpoints: CheckpointExports,
        reserve: DiskReserve,
        *,
        on_cluster: bool,
    ) -> None:
        self._home = home
        self._store = store
        self._config = config
        self._ledger = ledger
        self._queue = queue
        self._results = results
        self._checkpoints = checkpoints
        self._reserve = reserve
        self._on_cluster = on_cluster

    async def end_attempt(self, job_id: str, gives_up: Callable[[], bool]) -> None:
        """Record the ending of the job's running attempt.

        While the disk is full, each step is tried again. `retry_work` stops trying once `gives_up` returns true,
        and `retry_write`, which is for transactions, goes on until there is room.
        """
        ending = attempt_ending(self._ledger.get(job_id).attempts[-1])
        try:
            await self._reserve.retry_work(partial(self._wait_for_checkpoints, job_id), gives_up)
            event = await self._reserve.retry_work(partial(self._prepare_ending, job_id, ending), gives_up)
            await self._reserve.retry_write(partial(self._record, job_id, event))
        except Exception as error:
            _log.exception("Could not conclude the attempt of %s.", job_id)
            await self._reserve.retry_write(partial(self._record_after_error, job_id, ending, error))

    async def _wait_for_checkpoints(self, job_id: str) -> None:
        """Wait for the export of the job's checkpoints, and give a notice of any problem with it."""
        if problem := await self._checkpoints.finish_attempt(self._ledger.get(job_id)):
            await self._reserve.retry_write(partial(self._ledger.apply, job_id, Noticed(problem)))

    async def _prepare_ending(self, job_id: str, ending: Ending) -> AttemptEnded:
        """Return the event that ends the attempt. If it ends the job, first record and export the results."""
        job = self._ledger.get(job_id)
        event = await find_cause(
            self._home, self._store, self._config.current, job, ending, on_cluster=self._on_cluster
        )
        event = self._with_kept_files(job, event)
        next_status = transitions.apply(job, event, job.modified_at).status  # This records nothing.
        # A job that runs only for `trainshed shell` has no results.
        if not next_status.is_final or job.spec.shell:
            return event
        return await self._finish_results(job, event, next_status)

    def _with_kept_files(self, job: Job, event: AttemptEnded) -> AttemptEnded:
        """Return the event with what it must say of files that were saved and not uploaded."""
        ending = event.ending
        if ending.kind in KEEPS_FILES:
            # These kinds always keep the hosts' folders, so only the paths need to be added.
            where = self._describe_saved_files(job, str(ending.host))
            return replace(event, ending=replace(ending, message=f"{ending.message} {where}".strip()))
        # After any other kind, the folders are kept only if `rescued` is set. `_notices` then gives the paths.
        rescued = any(self._describe_saved_files(job, host) for host in _hosts_that_could_not_upload(job))
        return replace(event, ending=replace(ending, rescued=rescued))

    async def _finish_results(self, job: Job, event: AttemptEnded, next_status: Status) -> AttemptEnded:
        """Record and export the job's results. Return the event, as a failure if they could not be exported."""
        try:
            notices = await self._results.finish(job, completed=next_status is Status.COMPLETED)
        except OSError as error:
            target = job.spec.output_path or "the locations of their outputs"
            problem = (
                f"The results could not be copied to {target}: {error.strerror}."
                f" `trainshed get {job.name}` fetches them."
            )
            if next_status is not Status.FAILED:
                failure = replace(event.ending, kind=EndingKind.EXPORT_FAILED, message=problem)
                return replace(event, ending=failure)
            notices = [problem]  # A job that has failed already keeps its own reason.
        for notice in notices:
            self._ledger.apply(job.id, Noticed(notice), at=job.modified_at)
        return event

    def _describe_saved_files(self, job: Job, host: str) -> str:
        """Return where a host's saved files are, as in "The model is kept in PATH", or "" if it has none."""
        folders = saved_folders(attempt_folder(self._home, job.id, len(job.attempts)) / host, job.spec)
        return ". ".join(
            f"The {part} {'are' if part == 'checkpoints' else 'is'} kept in {path}"
            for part, path in folders.items()
        )

    def _record(self, job_id: str, event: AttemptEnded) -> None:
        """Apply the last notices and the ending to the job's record, and clear up after the attempt."""
        with self._ledger.updating(job_id) as update:
            for notice in self._notices(update.job, event.ending):
                update.apply(Noticed(notice))
            last_host_ended_at = max(host.ended_at or 0 for host in update.job.attempts[-1].hosts.values())
            update.apply(event, at=last_host_ended_at)
            job = update.job
            self._append_last_log_lines(job, event)
            if len(job.spec.hosts) > 1:
                self._delete_parts(job, event.attempt)
            self._release(job)

    def _notices(self, job: Job, ending: Ending) -> Iterator[str]:
        """Yield the notices that can be given only once the attempt has ended."""
        if ending.rescued:
            for host in _hosts_that_could_not_upload(job):
                if where := self._describe_saved_files(job, host):
                    upload_problem = job.attempts[-1].hosts[host].upload_problem
                    problem = upload_problem or f"{host} was lost before its upload."
                    yield f"{problem} {where}"
        yield from misfits(job)  # How the job would not have fitted its instance type on AWS.
        # These faults are interruptions that the user asked for, to test the job's recovery.
        unfired = len(job.spec.options.faults) - job.faults_fired
        if unfired and ending.kind is EndingKind.SUCCEEDED:
            yield f"The job ended before {unfired} of its scheduled faults could fire, so they proved nothing."
        if ending.kind is EndingKind.SCRIPT_FAILED_RETRYABLY and not job.spec.max_retries:
            yield "The failure matched a rule for retrying, but the job has no RetryStrategy to draw retries from."

    def _append_last_log_lines(self, job: Job, event: AttemptEnded) -> None:
        """Say how the attempt ended in the log of the host that ended it, or else of the first host."""
        last_lines = _last_log_lines(job, event)
        if not last_lines:
            return
        host = event.ending.host or job.spec.hosts[0]
        log = job.spec.log
        self._store.logs.open_stream(job.id, host, log.group, job.modified_at, log.name)
        self._store.logs.append_if_possible(job.id, host, job.modified_at, remark(last_lines))

    def _delete_parts(self, job: Job, attempt: int) -> None:
        """Delete the archives that the other hosts left for the first one to merge."""
        parts = parts_location(self._config.current, job.id, attempt)
        # A host may leave one archive for model.tar.gz and one for output.tar.gz.
        max_parts = 2 * len(job.spec.hosts)
        for part in self._store.objects.scan(parts.bucket, parts.key, limit=max_parts):
            self._store.objects.delete(part.bucket, part.key)

    def _release(self, job: Job) -> None:
        """Count the ended attempt in its submitter's recent use, revoke its key, and forget its spools' offsets."""
        self._queue.charge(job)
        self._store.keys.revoke_for_job(job.id)
        self._store.jobs.forget_spool_cursors(job.id)

    def _record_after_error(self, job_id: str, ending: Ending, error: Exception) -> None:
        """End an attempt that could not be explained or recorded. Its files stay, as some may not be stored."""
        with self._ledger.updating(job_id) as update:
            attempt = len(update.job.attempts)
            problem = (
                f"The service failed to conclude attempt {attempt} ({type(error).__name__}), so its files are kept"
                f" in {attempt_folder(self._home, job_id, attempt)}. The trace is in {self._home.service_log}."
            )
            update.apply(Noticed(problem))
            if ending.kind is EndingKind.SUCCEEDED:
                # The job must not become Completed, since its results may not be on record.
                ending = replace(ending, kind=EndingKind.UPLOAD_FAILED, message=problem)
            backoff_s = self._config.current.retry_backoff_s
            update.apply(AttemptEnded(attempt, replace(ending, rescued=True), backoff_s=backoff_s))
            self._release(update.job)


def _hosts_that_could_not_upload(job: Job) -> Iterator[str]:
    """Yield the hosts whose upload failed, and the lost ones whose files matter.

    A lost host's files matter if its script had ended, or if no other attempt will make them again.
    """
    has_no_retries_left = retry_policy.count_failures(job) >= job.spec.max_retries
    is_last_attempt = job.status is Status.STOPPING or has_no_retries_left
    for name, host in job.attempts[-1].hosts.items():
        was_lost = host.ending is not None and host.ending.kind in PLATFORM_FAULTS
        its_files_matter = is_last_attempt or host.phase is Phase.UPLOADING
        if host.upload_problem or (was_lost and its_files_matter):
            yield name


def _last_log_lines(job: Job, event: AttemptEnded) -> str:
    """Return what we add to the log when an attempt has ended. It is empty after a success."""
    if not job.status.is_final:
        cause = (
            event.ending.message or event.headline or f"The script exited with code {event.ending.exit_code}."
        )
        return f"Attempt {event.attempt} ended, and the job will start again. {cause}"
    if job.status is Status.STOPPED:
        return job.transitions[-1].message
    if job.diagnosis and event.headline:  # The headline is the diagnosis in short.
        from trainshed.diagnosis.render import render

        return f"{event.ending.message}\n{render(job.diagnosis)}".strip()
    return job.failure_reason or ""
