"""Our own routes, under /_trainshed/: what the CLI, the shim and agents need beyond AWS's APIs."""

import asyncio
import json
import math
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec
from aiohttp import web

from trainshed.model.access import Access
from trainshed.model.errors import NotFound, TrainshedError, WrongState
from trainshed.model.jobs.events import AgentOrder, Phase
from trainshed.model.jobs.job import Job
from trainshed.model.resources import Kind
from trainshed.protocol.sagemaker.training.create import parse_create_request
from trainshed.protocol.sagemaker.training.rerun import Changes
from trainshed.protocol.sagemaker.tuning.describe import tuning_details
from trainshed.service.commands.cleanup import collect_garbage
from trainshed.service.commands.dry_run import dry_run
from trainshed.service.commands.rerun import rerun
from trainshed.service.commands.shell import breakpoint_folders, way_in
from trainshed.service.commands.status import service_status
from trainshed.service.operations.table import APIS, JOB_APIS
from trainshed.wire.api import buckets, curves, keys, prometheus
from trainshed.wire.api.job_facts import job_facts
from trainshed.wire.api.results import list_results
from trainshed.wire.console import sessions
from trainshed.wire.http.call import MAX_WAIT_S, Call, Route

_LOG_PAGE_BYTES = 1 << 20
Answer = dict[str, Any] | web.StreamResponse
Body = TypeVar("Body")


class _Following(msgspec.Struct):
    name: str
    revision: int | None = None
    wait_s: float = 0


class _Injection(msgspec.Struct):
    kind: str


class _Shutdown(msgspec.Struct):
    stop_jobs: bool = False


class _Collection(msgspec.Struct):
    dry_run: bool = False
    retention_days: float | None = None
    models: bool = False


def route(call: Call) -> Route:
    parts = _path_parts(call)
    operation = parts[0] if parts else ""
    if len(parts) > 1 and parts[0] == "jobs":
        parts[1] = "NAME"
        operation = parts[2] if len(parts) > 2 else "jobs"
    row = ROUTES.get(f"{call.request.method} {'/'.join(parts)}")
    if row is None:
        raise NotFound(f"There is no route {call.request.path}.", "Is the service older than this client?")
    access, handler = row
    return Route(operation, access, partial(_respond, handler))


def _path_parts(call: Call) -> list[str]:
    """Return the parts of the path after /_trainshed/. A job's name may hold an encoded slash."""
    return [unquote(part) for part in call.request.rel_url.raw_path.split("/")[2:]]


async def _respond(handler: Callable[[Call], Awaitable[Answer]], call: Call) -> web.StreamResponse:
    answer = await handler(call)
    if isinstance(answer, web.StreamResponse):
        return answer
    return web.Response(body=json.dumps(answer).encode(), content_type="application/json")


async def _show(call: Call) -> Answer:
    service, job = call.service, _named_job(call)
    details = job_facts(service, job)
    details["queue_position"] = service.queue.position(job.id)
    return {**JOB_APIS[job.spec.kind].describe_job(service, job), "Trainshed": details}


async def _log(call: Call) -> Answer:
    service, job = call.service, _named_job(call)
    host = call.request.query.get("host", job.spec.hosts[0])
    if host not in job.spec.hosts:
        raise NotFound(f"The job has no host {host!r}.", f"Its hosts: {', '.join(job.spec.hosts)}.")
    line = int(_number(call, "line"))
    if line < 0:
        line = max(service.store.logs.line_count(job.id, host) + line, 0)

    def has_news() -> bool:
        return job.id not in service.ledger.unfinished or service.store.logs.line_count(job.id, host) > line

    await _until(call, [job.id], has_news, _number(call, "wait_s"))
    lines = service.store.logs.read(job.id, host, line, _LOG_PAGE_BYTES)
    next_line = service.store.logs.line_after(job.id, host, line, lines)
    headers = {"X-Trainshed-Next-Line": str(next_line)}
    if job.id not in service.ledger.unfinished and next_line >= service.store.logs.line_count(job.id, host):
        headers["X-Trainshed-Finished"] = "1"
    return web.Response(body=lines, headers=headers)


async def _wait(call: Call) -> Answer:
    service, query = call.service, call.request.query
    job_ids = [service.jobs.find(name, call.key).id for name in query.getall("job", [])]
    seen = _number(call, "cursor") if "cursor" in query else None

    def progress() -> dict[str, Any]:
        jobs = [service.ledger.get(job_id) for job_id in job_ids]
        lines = sum(map(service.store.logs.line_count, job_ids)) if query.get("logs") == "1" else 0
        finished = [job.name for job in jobs if job.status.is_final]
        return {"cursor": sum(job.revision for job in jobs) + lines, "finished": finished}

    def has_news() -> bool:
        if any(job_id not in service.ledger.unfinished for job_id in job_ids):
            return True
        return seen is not None and seen != progress()["cursor"]

    await _until(call, job_ids, has_news, _number(call, "timeout_s", MAX_WAIT_S))
    return progress()


async def _inject(call: Call) -> Answer:
    job = _named_job(call)
    await call.service.jobs.inject(job, _body(call, _Injection).kind, call.key)
    return {"name": job.name}


async def _dump_stacks(call: Call) -> Answer:
    service, job = call.service, _named_job(call)
    if job.phase is not Phase.RUNNING:
        raise WrongState(
            f"The job {job.name} is not training: it is {job.phase.value}.", "It has no stacks to show."
        )
    lines = {
        host: service.store.logs.line_count(job.id, host)
        for host, state in job.attempts[-1].hosts.items()
        if state.phase is Phase.RUNNING and not state.ending
    }
    service.scheduler.send_order(job.id, AgentOrder.DUMP_STACKS)
    return {"name": job.name, "lines": lines}


async def _shell(call: Call) -> Answer:
    return await way_in(call.service, _named_job(call), call.request.query.get("host"))


async def _breakpoints(call: Call) -> Answer:
    return {"folders": breakpoint_folders(call.service, _named_job(call), call.request.query.get("host"))}


async def _plan(call: Call) -> Answer:
    created = parse_create_request(
        call.body,
        options_header=call.request.headers.get("X-Trainshed-Options"),
        region=call.region,
        submitter=call.key.submitter,
    )
    return dry_run(call.service, created.spec)


async def _status(call: Call) -> Answer:
    return await service_status(call.service)


async def _region(call: Call) -> Answer:
    return {
        "region": call.service.config.current.region,
        "pass_environment": call.service.config.current.pass_environment,
    }


async def _shutdown(call: Call) -> Answer:
    service = call.service
    if stop_jobs := _body(call, _Shutdown).stop_jobs:
        await service.tunings.stop_all(call.key)  # First, or each would replace its stopped trials.
    jobs = list(service.ledger.unfinished.values())
    if stop_jobs:
        await service.jobs.stop_all(call.key)
    service.should_exit.set()
    running = [job.name for job in jobs if job.running_attempt]
    return {"pid": os.getpid(), "running": running, "queued": [job.name for job in jobs if job.is_queued]}


async def _collect(call: Call) -> Answer:
    service, asked = call.service, _body(call, _Collection)
    service.config.reload()
    days = service.config.current.retention_days if asked.retention_days is None else asked.retention_days
    if days < 0:
        raise TrainshedError(f"The retention is {days} days.", "Give 0 or more.")
    sweep = await collect_garbage(service, retention_days=days, models=asked.models, dry_run=asked.dry_run)
    removed = [{"what": what, "bytes": size} for what, size in sweep.removed]
    return {"removed": removed, "kept": sweep.kept, "retention_days": days}


async def _follow_tuning(call: Call) -> Answer:
    """Return Describe, with our own facts. It waits up to `wait_s` for the end, or for a new `revision`."""
    try:
        asked = msgspec.convert(dict(call.request.query), _Following, strict=False)
    except msgspec.ValidationError as error:
        raise TrainshedError(f"The request's parameters are not valid: {error}.") from None
    tunings = call.service.tunings
    deadline = time.monotonic() + min(asked.wait_s, MAX_WAIT_S)
    while True:
        tuning = tunings.get(asked.name)
        left_s = deadline - time.monotonic()
        if tuning.status.is_final or asked.revision not in (None, tuning.revision) or not left_s > 0:
            details = tuning_details(tuning, tunings.trials(asked.name))
            return {**APIS[Kind.TUNING].describe(call.service, asked.name), "Trainshed": details}
        await tunings.next_change(asked.name, left_s)


async def _rerun(call: Call) -> Answer:
    job = await rerun(
        call.service, _named_job(call), _body(call, Changes), by=call.key, token=call.retry_token
    )
    return {"name": job.name, "notices": job.spec.options.notices}


def _named_job(call: Call) -> Job:
    return call.service.jobs.find(_path_parts(call)[1], call.key)


def _number(call: Call, name: str, default: float = 0) -> float:
    text = call.request.query.get(name)
    try:
        number = default if text is None else float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < 2**53:
        raise TrainshedError(f"The parameter {name} is {text!r}.", "Give a number.")
    return number


def _body(call: Call, shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(call.body or b"{}", type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TrainshedError(f"The request's body is not valid: {error}.") from None


async def _until(call: Call, job_ids: list[str], condition: Callable[[], bool], timeout_s: float) -> None:
    deadline = time.monotonic() + min(timeout_s, MAX_WAIT_S)
    while not condition() and (left_s := deadline - time.monotonic()) > 0:
        await call.service.waiters.next_change(job_ids, left_s)
        await asyncio.sleep(0)  # An ending often follows the change at once, and saves the caller a round.


ROUTES: dict[str, tuple[Access, Callable[[Call], Awaitable[Answer]]]] = {
    "GET jobs/NAME": (Access.READ, _show),
    "GET jobs/NAME/log": (Access.ANY_KEY, _log),
    "GET jobs/NAME/results": (Access.READ, lambda call: list_results(call.service.results, _named_job(call))),
    "GET jobs/NAME/metrics": (Access.READ, lambda call: curves.give_points(call, _named_job(call).id)),
    "GET jobs/NAME/curves": (
        Access.READ,
        lambda call: curves.give_curves(call, _named_job(call).id, int(_number(call, "points"))),
    ),
    "GET jobs/NAME/checkpoints": (
        Access.ANY_KEY,
        lambda call: call.service.checkpoints.describe(_named_job(call)),
    ),
    "GET jobs/NAME/breakpoints": (Access.OWNER, _breakpoints),
    "POST jobs/NAME/rerun": (Access.WRITE, _rerun),
    "POST jobs/NAME/stacks": (Access.WRITE, _dump_stacks),
    "POST jobs/NAME/shell": (Access.OWNER, _shell),
    "POST jobs/NAME/inject": (Access.WRITE, _inject),
    "GET wait": (Access.ANY_KEY, _wait),
    "POST plan": (Access.READ, _plan),
    "GET tuning": (Access.READ, _follow_tuning),
    "GET status": (Access.READ, _status),
    "GET region": (Access.READ, _region),
    "GET metrics": (Access.READ, prometheus.answer_signed),
    "GET scrape-token": (Access.OWNER, prometheus.give_token),
    "POST console-link": (Access.READ, sessions.give_ticket),
    "POST shutdown": (Access.OWNER, _shutdown),
    "POST gc": (Access.OWNER, _collect),
    **buckets.ROUTES,
    **keys.ROUTES,
}
