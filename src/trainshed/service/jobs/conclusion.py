"""What the service adds when an attempt's hosts have all ended: the cause, and what the user should know."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trainshed.model.diagnosis import Diagnosis, Facts
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs import transitions
from trainshed.model.jobs.ending import KEEPS_FILES, PLATFORM_FAULTS, Ending, EndingKind
from trainshed.model.jobs.events import AttemptEnded, Noticed, Phase
from trainshed.model.jobs.failure_reason import HEADLINE_LIMIT
from trainshed.model.jobs.job import Job, Status
from trainshed.model.jobs.retry_policy import count_failures, hosts_by_failure
from trainshed.model.jobs.spool import REMARK_PREFIX, remark
from trainshed.model.plans.planning import parts_location
from trainshed.model.scheduling.sizing import misfits, peak_usage
from trainshed.service.cleanup import saved_folders
from trainshed.service.metrics.patterns import any_matches

if TYPE_CHECKING:
    from trainshed.diagnosis.rules.loading import Rule
    from trainshed.service.core import Service

_log = logging.getLogger(__name__)
_MAX_HOSTS_READ = 16
_TAIL_BYTES = 4 << 20


async def explain(service: Service, job: Job, ending: Ending) -> AttemptEnded:
    """Return how the attempt ended, with its cause. If that ends the job, first record and export its results."""
    ended = await _with_cause_and_kept_files(service, job, ending)
    status = transitions.apply(job, ended, job.modified_at).status
    if not status.is_final or job.spec.shell:
        return ended
    try:
        notices = await service.results.finish(job, completed=status is Status.COMPLETED)
    except OSError as error:
        problem = (
            f"The results could not be copied to {job.spec.output_path}: {error.strerror}."
            f" `trainshed get {job.name}` fetches them."
        )
        if status is not Status.FAILED:
            return replace(
                ended, ending=replace(ended.ending, kind=EndingKind.EXPORT_FAILED, message=problem)
            )
        notices = [problem]
    for notice in notices:
        service.ledger.apply(job.id, Noticed(notice), job.modified_at)
    return ended


async def _with_cause_and_kept_files(service: Service, job: Job, ending: Ending) -> AttemptEnded:
    ended = await _find_cause(service, job, ending)
    if ending.kind in KEEPS_FILES:
        where = _saved_files(service, job, str(ending.host))
        return replace(ended, ending=replace(ending, message=f"{ending.message} {where}".strip()))
    rescued = any(_saved_files(service, job, host) for host in _hosts_that_could_not_upload(job))
    return replace(ended, ending=replace(ended.ending, rescued=rescued))


def _hosts_that_could_not_upload(job: Job) -> Iterator[str]:
    """A lost host's files matter if its script had ended, or if no other attempt will make them again."""
    attempt = job.attempts[-1]
    is_last = job.status is Status.STOPPING or count_failures(job) >= job.spec.max_retries
    for name, host in attempt.hosts.items():
        was_lost = host.ending is not None and host.ending.kind in PLATFORM_FAULTS
        if host.upload_problem or (was_lost and (is_last or host.phase is Phase.UPLOADING)):
            yield name


def _saved_files(service: Service, job: Job, host: str) -> str:
    folders = saved_folders(service.placement.attempt_folder(job.id, len(job.attempts)) / host, job.spec)
    return ". ".join(
        f"The {part} {'are' if part == 'checkpoints' else 'is'} kept in {path}"
        for part, path in folders.items()
    )


async def _find_cause(service: Service, job: Job, ending: Ending) -> AttemptEnded:
    ended = AttemptEnded(len(job.attempts), ending, backoff_s=service.config.retry_backoff_s)
    if ending.kind not in (EndingKind.SCRIPT_FAILED, EndingKind.INSTALL_FAILED):
        return ended
    failed = [
        host.ending
        for host in hosts_by_failure(job.attempts[-1])
        if host.ending and host.ending.kind is ending.kind
    ]
    explained = []
    for each in failed[:_MAX_HOSTS_READ]:
        explained.append(await _explain_failure(service, job, replace(ended, ending=each)))
        if not _is_bystander(explained[-1].diagnosis):
            return explained[-1]
    return explained[0]


async def _explain_failure(service: Service, job: Job, ended: AttemptEnded) -> AttemptEnded:
    ending = ended.ending
    first_line, log = _attempt_log(service, job, str(ending.host))
    if ending.kind is EndingKind.SCRIPT_FAILED and await _is_named_for_retry(service, job, ending, log):
        ended = replace(ended, ending=replace(ending, kind=EndingKind.SCRIPT_FAILED_RETRYABLY))
    try:
        diagnosis, headline = await asyncio.to_thread(_diagnose, service, job, ending, log, first_line)
    except Exception:
        _log.exception("The diagnosis of %s failed.", job.name)
        return ended
    return replace(ended, diagnosis=diagnosis, headline=headline)


def _is_bystander(diagnosis: Diagnosis | None) -> bool:
    """Its log says only that the trouble was on another host."""
    return diagnosis is not None and diagnosis.rule == "peer-lost"


def record(service: Service, job_id: str, ended: AttemptEnded) -> None:
    with service.ledger.changing(job_id) as draft:
        for notice in _notices(service, draft.job, ended.ending):
            draft.apply(Noticed(notice))
        draft.apply(ended, max(host.ended_at or 0 for host in draft.job.attempts[-1].hosts.values()))
        job, host = draft.job, ended.ending.host or draft.job.spec.hosts[0]
        if closing := _closing_words(job, ended):
            service.logs.open_stream(job_id, host, job.modified_at)
            service.logs.append_if_possible(job_id, host, job.modified_at, remark(closing))
        if len(job.spec.hosts) > 1:
            parts = parts_location(service.config, job_id, ended.attempt)
            for part in service.objects.scan(parts.bucket, parts.key, limit=2 * len(job.spec.hosts)):
                service.objects.delete(part.bucket, part.key)
        _release(service, job)


def record_plainly(service: Service, job_id: str, ending: Ending, error: Exception) -> None:
    """End an attempt that could not be explained or recorded. Its files are kept, as some may not be stored."""
    with service.ledger.changing(job_id) as draft:
        attempt = len(draft.job.attempts)
        problem = (
            f"The service failed to conclude attempt {attempt} ({type(error).__name__}), so its files are kept"
            f" in {service.placement.attempt_folder(job_id, attempt)}. The trace is in {service.home.service_log}."
        )
        draft.apply(Noticed(problem))
        if ending.kind is EndingKind.SUCCEEDED:
            # A job that is Completed has its results on record.
            ending = replace(ending, kind=EndingKind.UPLOAD_FAILED, message=problem)
        draft.apply(
            AttemptEnded(attempt, replace(ending, rescued=True), backoff_s=service.config.retry_backoff_s)
        )
        _release(service, draft.job)


def _release(service: Service, job: Job) -> None:
    """Give up what the attempt that has just ended held."""
    service.scheduler.queue.charge(job)
    service.keys.revoke_for_job(job.id)
    service.records.forget_spool_cursors(job.id)
    if job.status.is_final:
        service.pools.release(job)


def users_rules(service: Service) -> Sequence[Rule]:
    from trainshed.diagnosis.rules.loading import parse_rules

    try:
        return parse_rules(service.home.rules.read_text("utf-8-sig")) if service.home.rules.exists() else ()
    except (OSError, ValueError, TrainshedError) as error:
        _log.error("%s was not used: %s", service.home.rules, error)
        return ()


def _attempt_log(service: Service, job: Job, host: str) -> tuple[int, bytes]:
    first_line, log = service.logs.tail(job.id, host, _TAIL_BYTES)
    cursor = service.records.spool_cursor(job.id, len(job.attempts), host)
    if cursor and cursor.first_line > first_line:
        return cursor.first_line, log.split(b"\n", cursor.first_line - first_line)[-1]
    return first_line, log


async def _is_named_for_retry(service: Service, job: Job, ending: Ending, log: bytes) -> bool:
    options, config = job.spec.options, service.config
    if ending.exit_code in (*options.retry_exit_codes, *config.retry_exit_codes):
        return True
    patterns = (*options.retry_log_patterns, *config.retry_log_patterns)
    if not patterns:
        return False
    output = b"\n".join(line for line in log.split(b"\n") if not line.startswith(REMARK_PREFIX))
    return await any_matches(patterns, output)


def _diagnose(
    service: Service, job: Job, ending: Ending, log: bytes, first_line: int
) -> tuple[Diagnosis, str]:
    import psutil

    from trainshed.diagnosis.reader import diagnose
    from trainshed.diagnosis.render import headline

    facts = Facts(
        failed=True,
        exit_code=ending.exit_code,
        signal=ending.signal,
        oom_killed=ending.oom_killed,
        peak_memory_bytes=peak_usage(job).memory_bytes or None,
        memory_total_bytes=psutil.virtual_memory().total,
        channels=job.staged.channels if job.staged else None,
        source_files=job.staged.source_files or None if job.staged else None,
        hyperparameters=job.spec.hyperparameters,
        first_failed_host=ending.host if len(job.spec.hosts) > 1 else None,
        first_line=first_line + 1,
        job_name=job.name,
    )
    diagnosis = diagnose(log, facts=facts, rules=users_rules(service))
    # Without a cause there is nothing to add to what the job wrote itself.
    adds_nothing = diagnosis.verdict != "cause" and (ending.failure_text or ending.message)
    return diagnosis, "" if adds_nothing else headline(diagnosis, HEADLINE_LIMIT)


def _notices(service: Service, job: Job, ending: Ending) -> Iterator[str]:
    for host in _hosts_that_could_not_upload(job) if ending.rescued else ():
        if where := _saved_files(service, job, host):
            problem = job.attempts[-1].hosts[host].upload_problem or f"{host} was lost before its upload."
            yield f"{problem} {where}"
    yield from misfits(job)
    unfired = len(job.spec.options.faults) - job.faults_fired
    if unfired and ending.kind is EndingKind.SUCCEEDED:
        yield f"The job ended before {unfired} of its scheduled faults could fire, so they proved nothing."
    if ending.kind is EndingKind.SCRIPT_FAILED_RETRYABLY and not job.spec.max_retries:
        yield "The failure matched a rule for retrying, but the job has no RetryStrategy to draw retries from."


def _closing_words(job: Job, ended: AttemptEnded) -> str:
    if not job.status.is_final:
        cause = (
            ended.ending.message or ended.headline or f"The script exited with code {ended.ending.exit_code}."
        )
        return f"Attempt {ended.attempt} ended, and the job will start again. {cause}"
    if job.status is Status.STOPPED:
        return job.transitions[-1].message
    if job.diagnosis and ended.headline:
        from trainshed.diagnosis.render import render

        return f"{ended.ending.message}\n{render(job.diagnosis)}".strip()
    return job.failure_reason or ""
