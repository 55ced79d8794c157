"""Finds why an attempt's command failed, from its hosts' logs, and whether the user asked to retry that."""

import asyncio
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from trainshed.model.diagnosis import Diagnosis, Facts
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.ending import PROGRAM_FAILURES, Ending, EndingKind
from trainshed.model.jobs.events import AttemptEnded
from trainshed.model.jobs.failure_reason import HEADLINE_LIMIT
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.policies.attempt_ending import hosts_by_failure
from trainshed.model.jobs.policies.retry_policy import is_retried_exit_code, retried_log_patterns
from trainshed.model.jobs.scheduling.usage import peak_usage
from trainshed.model.jobs.spool import REMARK_PREFIX
from trainshed.model.settings.config import Config
from trainshed.service.metrics.patterns import any_matches
from trainshed.store.store import Store
from trainshed.system.home import Home

if TYPE_CHECKING:
    from trainshed.diagnosis.rules.loading import Rule

_log = logging.getLogger(__name__)
_MAX_HOSTS_READ = 16
_TAIL_BYTES = 4 << 20
_DIAGNOSIS_LIMIT_S = 120


async def find_cause(
    home: Home, store: Store, config: Config, job: Job, ending: Ending, *, on_cluster: bool
) -> AttemptEnded:
    """Return the event that ends the job's running attempt, with a diagnosis if its command failed.

    The first host to fail speaks for the attempt, unless its log only says that it lost another host.
    """
    ended = AttemptEnded(len(job.attempts), ending, backoff_s=config.retry_backoff_s)
    if ending.kind not in PROGRAM_FAILURES:
        return ended
    failures = [
        host.ending
        for host in hosts_by_failure(job.attempts[-1])
        if host.ending and host.ending.kind is ending.kind
    ]
    explained = []
    for failure in failures[:_MAX_HOSTS_READ]:
        host_ended = replace(ended, ending=failure)
        candidate = await _explain(home, store, config, job, host_ended, on_cluster=on_cluster)
        if candidate.diagnosis is None or candidate.diagnosis.rule != "peer-lost":
            return candidate
        explained.append(candidate)
    return explained[0]


def users_rules(home: Home) -> Sequence["Rule"]:
    """Return the rules for diagnosis in the home's own file. A broken file is logged and left out."""
    from trainshed.diagnosis.rules.loading import parse_rules

    try:
        return parse_rules(home.rules.read_text("utf-8-sig")) if home.rules.exists() else ()
    except (OSError, ValueError, TrainshedError) as error:
        _log.error("%s was not used: %s", home.rules, error)
        return ()


async def _explain(
    home: Home, store: Store, config: Config, job: Job, ended: AttemptEnded, *, on_cluster: bool
) -> AttemptEnded:
    """Return `ended` with a diagnosis from its host's log, and marked as retryable if a retry rule matches."""
    from trainshed.diagnosis.render import render

    ending = ended.ending
    first_line, log = _attempt_log(store, job, str(ending.host))
    if ending.kind is EndingKind.SCRIPT_FAILED and await _matches_retry_rule(config, job, ending, log):
        ended = replace(ended, ending=replace(ending, kind=EndingKind.SCRIPT_FAILED_RETRYABLY))
    try:
        reading = asyncio.to_thread(_diagnose, home, job, ending, log, first_line)
        diagnosis = await asyncio.wait_for(reading, _DIAGNOSIS_LIMIT_S)
        diagnosis = await sharpened(diagnosis, home, store, job, ending, log, on_cluster=on_cluster)
        headline = _headline(diagnosis, ending)
        if job.spec.server and ending.kind is EndingKind.SCRIPT_FAILED:
            diagnosis = _with_what_the_agent_saw(diagnosis, job, ending)
        # The diagnosis will be stored and printed. Try both now, while a fault cannot keep the job from ending.
        msgspec.json.encode(diagnosis)
        render(diagnosis)
    except Exception:
        # The job ends all the same, with its exit code and its log.
        _log.exception("The diagnosis of %s failed.", job.name)
        return ended
    return replace(ended, diagnosis=diagnosis, headline=headline)


def _attempt_log(store: Store, job: Job, host: str) -> tuple[int, bytes]:
    """Return the tail of what a host printed in the running attempt, as (index of its first line, text)."""
    first_line, log = store.logs.tail(job.id, host, _TAIL_BYTES)
    cursor = store.jobs.spool_cursor(job.id, len(job.attempts), host)
    if cursor and cursor.first_line > first_line:  # The tail reaches back into an earlier attempt.
        return cursor.first_line, log.split(b"\n", cursor.first_line - first_line)[-1]
    return first_line, log


async def _matches_retry_rule(config: Config, job: Job, ending: Ending, log: bytes) -> bool:
    """Return whether the job's options or the config name this exit code, or a pattern in this log."""
    if is_retried_exit_code(ending.exit_code, job, config):
        return True
    patterns = retried_log_patterns(job, config)
    if not patterns:
        return False
    output = b"\n".join(line for line in log.split(b"\n") if not line.startswith(REMARK_PREFIX))
    return await any_matches(patterns, output)


def _diagnose(home: Home, job: Job, ending: Ending, log: bytes, first_line: int) -> Diagnosis:
    """Return what the log says of the cause."""
    import psutil

    from trainshed.diagnosis.reader import diagnose

    staged = job.staged
    facts = Facts(
        kind=job.spec.kind,
        platform="trainshed",
        failed=True,
        exit_code=ending.exit_code,
        signal=ending.signal,
        oom_killed=ending.oom_killed,
        peak_memory_bytes=peak_usage(job).memory_bytes or None,
        memory_total_bytes=psutil.virtual_memory().total,
        channels=staged.channels if staged else None,
        channel_folders={each.name: each.local_path for each in job.spec.channels if each.local_path},
        exit_message=ending.exit_message,
        source_files=staged.source_files if staged and staged.source_files else None,
        hyperparameters=job.spec.hyperparameters,
        first_failed_host=ending.host if len(job.spec.hosts) > 1 else None,
        first_line=first_line + 1,
        job_name=job.name,
    )
    return diagnose(log, facts=facts, rules=users_rules(home))


async def sharpened(
    diagnosis: Diagnosis, home: Home, store: Store, job: Job, ending: Ending, log: bytes, *, on_cluster: bool
) -> Diagnosis:
    """Return the diagnosis with what the job's code, its settings and earlier jobs add to it."""
    from trainshed.diagnosis.jobs.sharpen import sharpen
    from trainshed.service.jobs.attempts.job_facts import gather_facts

    if any(rule.name == diagnosis.rule for rule in users_rules(home)):
        return diagnosis  # The user's own rule has the last word.
    try:
        facts = await gather_facts(store, job, ending, log, on_cluster=on_cluster)
        return await asyncio.to_thread(sharpen, diagnosis, facts)
    except Exception:
        _log.exception("The diagnosis of %s rests on its log alone.", job.name)
        return diagnosis


def _headline(diagnosis: Diagnosis, ending: Ending) -> str:
    """Return the diagnosis in short, for the failure reason. It is empty if it would add nothing to that."""
    from trainshed.diagnosis.render import headline

    if diagnosis.summary == ending.message:
        return ""
    found_cause = diagnosis.verdict == "cause"
    has_own_reason = bool(ending.failure_text or ending.message)
    if has_own_reason and not found_cause:
        return ""
    return headline(diagnosis, HEADLINE_LIMIT)


def _with_what_the_agent_saw(diagnosis: Diagnosis, job: Job, ending: Ending) -> Diagnosis:
    """Return a server's diagnosis with what its log cannot show: a request or a ping that failed."""
    # With no exit code, the ending's message is the agent's own account of what failed.
    if diagnosis.verdict != "cause" and ending.exit_code is None:
        fix = (
            "The server's log has no error. Have the server print why it refuses, or what it is waiting for."
        )
        return replace(diagnosis, summary=ending.message, fix=fix)
    if job.spec.batch:
        # The message's first sentence names the input, as in "The transform failed at ...".
        where = ending.message.partition(". ")[0].removesuffix(".")
        return replace(diagnosis, summary=f"{where}. {diagnosis.summary}")
    return diagnosis
