"""The routes that list jobs, describe one, follow its log, and wait for it."""

import asyncio
import re
import time
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.job import Job, Status
from trainshed.model.resources import JOB_KINDS, Kind
from trainshed.service.commands import summaries
from trainshed.service.core import Service
from trainshed.service.metrics.curves import for_json, latest_metrics
from trainshed.service.operations.table import JOB_APIS
from trainshed.store.records.listing import Query, count_by_status, search
from trainshed.wire.api.parameters import (
    Answer,
    Count,
    Integer,
    Seconds,
    named_host,
    named_job,
    position_text,
    read_position,
    read_query,
)
from trainshed.wire.http.call import MAX_WAIT_S, Call

_LOG_PAGE_BYTES = 1 << 20
_MAX_PAGE_JOBS = 100
_MAX_WORDS = 20
_OUTLINE_POINTS = 32
_HOUR_S = 3600
# The list shows one metric for each job. These patterns choose it, in order, and the last matches any name.
_MAIN_METRICS = [
    re.compile(pattern, re.IGNORECASE) for pattern in ("(val|test).*loss", "loss", "acc|auc|f1|score", "")
]


class _ListQuery(Struct):
    kind: str | None = None
    status: Status | None = None
    contains: str | None = None  # A part of the name, in its own case.
    q: str = ""  # Words that are all in the name, in any case.
    hours: Count = 0  # Only jobs that are at most so old.
    trials: bool = True  # Whether to list the jobs that controllers made.
    order: Literal["newest", "oldest"] = "newest"
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=_MAX_PAGE_JOBS)] = 25
    # "aws" gives the items of each kind's List operation. "overview" adds a metric, and the count of each status.
    view: Literal["summary", "aws", "overview"] = "summary"


class _LogQuery(Struct):
    line: Integer = 0  # From 0, or from the end if negative.
    wait_s: Seconds = 0


class _WaitQuery(Struct):
    cursor: Integer | None = None
    logs: bool = False
    timeout_s: Seconds = MAX_WAIT_S


async def list_jobs(call: Call) -> Answer:
    """Return a page of jobs, of all kinds or of one."""
    service, asked = call.service, read_query(call, _ListQuery)
    of_any_status = Query(
        kind=job_kind(asked.kind) if asked.kind else None,
        name_contains=asked.contains,
        name_words=tuple(asked.q.split()[:_MAX_WORDS]),
        created_after=time.time() - _HOUR_S * asked.hours if asked.hours else None,
        without_children=not asked.trials,
        descending=asked.order == "newest",
    )
    query = replace(of_any_status, status=asked.status.value if asked.status else None)
    page = search(service.store.database, query, read_position(asked.after), asked.limit)
    answer: dict[str, Any] = {"now": time.time(), "next": position_text(page.resume_after)}
    if asked.view == "aws":
        answer["jobs"] = [JOB_APIS[ref.kind].summarize(service, ref.name) for ref in page.refs]
    elif asked.view == "summary":
        answer["jobs"] = [summaries.summarize(service, service.jobs.get(ref)) for ref in page.refs]
    else:
        jobs = [service.jobs.get(ref) for ref in page.refs]
        answer["jobs"] = [
            {**summaries.summarize(service, job), "metric": _main_metric(service, job)} for job in jobs
        ]
        answer["counts"] = count_by_status(service.store.database, of_any_status)
        answer["kinds"] = [kind.value for kind in JOB_KINDS]
    return answer


async def details(call: Call) -> Answer:
    """Return what the commands and the console show of a job, in one shape for all kinds."""
    return summaries.details(call.service, named_job(call), call.key)


async def describe(call: Call) -> Answer:
    """Return a job as its kind's Describe operation does, with our own facts under `Trainshed`."""
    return summaries.describe(call.service, named_job(call))


async def log(call: Call) -> Answer:
    """Return a page of one host's log as it was written. It waits up to `wait_s` for a line, or for the end."""
    job, asked = named_job(call), read_query(call, _LogQuery)
    logs, unfinished = call.service.store.logs, call.service.ledger.unfinished
    host, line = named_host(call, job), asked.line
    if line < 0:
        line = max(logs.line_count(job.id, host) + line, 0)

    def has_news() -> bool:
        return job.id not in unfinished or logs.line_count(job.id, host) > line

    await _wait_until(call, [job.id], has_news, asked.wait_s)
    lines = logs.read(job.id, host, line, _LOG_PAGE_BYTES)
    next_line = logs.line_after(job.id, host, line, lines)
    headers = {"X-Trainshed-Next-Line": str(next_line)}
    if job.id not in unfinished and next_line >= logs.line_count(job.id, host):
        headers["X-Trainshed-Finished"] = "1"
    return web.Response(body=lines, headers=headers)


async def wait(call: Call) -> Answer:
    """Return once one of the jobs has ended, or, if a `cursor` is given, has changed since that answer.

    The answer has a new `cursor`, the names of the `finished` jobs, and the KIND/ID of each `completed` one.
    """
    service, asked = call.service, read_query(call, _WaitQuery)
    job_ids = [service.jobs.find(name, call.key).id for name in call.request.query.getall("job", [])]

    def progress() -> dict[str, Any]:
        jobs = [service.ledger.get(job_id) for job_id in job_ids]
        lines = sum(map(service.store.logs.line_count, job_ids)) if asked.logs else 0
        finished = [job.name for job in jobs if job.status.is_final]
        completed = [f"{job.spec.kind.value}/{job.id}" for job in jobs if job.status is Status.COMPLETED]
        # Revisions and line counts only grow, so any change gives another sum.
        cursor = sum(job.revision for job in jobs) + lines
        return {"cursor": cursor, "finished": finished, "completed": completed}

    def has_news() -> bool:
        if any(job_id not in service.ledger.unfinished for job_id in job_ids):
            return True
        return asked.cursor is not None and asked.cursor != progress()["cursor"]

    await _wait_until(call, job_ids, has_news, asked.timeout_s)
    return progress()


def job_kind(word: str) -> Kind:
    """Return the kind of job that a query names. Raises TrainshedError."""
    kinds = {kind.value: kind for kind in JOB_KINDS}
    if word not in kinds:
        raise TrainshedError(f"{word!r} is not a kind of job.", f"Choose one of: {', '.join(kinds)}.")
    return kinds[word]


def _main_metric(service: Service, job: Job) -> dict[str, Any] | None:
    """Return the name, the latest value and a rough curve of the metric that stands for the job."""
    latest = latest_metrics(service.store.metrics, job.id)
    name = _main_metric_name(latest)
    if name is None:
        return None
    point = latest[name]
    host = service.store.metrics.latest_host(job.id, point.name)
    outline = service.store.metrics.outline(job.id, host, point, _OUTLINE_POINTS)
    return {
        "name": name,
        "host": host if len(job.spec.hosts) > 1 else None,
        "value": for_json(point.value),
        "outline": [for_json(value) for value in outline],
    }


def _main_metric_name(names: Collection[str]) -> str | None:
    for pattern in _MAIN_METRICS:
        for name in names:
            if pattern.search(name):
                return name
    return None


async def _wait_until(
    call: Call, job_ids: list[str], condition: Callable[[], bool], timeout_s: float
) -> None:
    deadline = time.monotonic() + min(timeout_s, MAX_WAIT_S)
    while not condition() and (left_s := deadline - time.monotonic()) > 0:
        await call.service.waiters.next_change(job_ids, left_s)
        # The job's end often follows a change at once. Letting it happen first saves the caller a request.
        await asyncio.sleep(0)
