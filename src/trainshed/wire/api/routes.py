"""Our own routes, under /_trainshed/: what the CLI, the shim and agents need beyond AWS's APIs."""

import asyncio
import json
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from trainshed.model.errors import NotFound, TrainshedError, WrongState
from trainshed.model.jobs.events import AgentOrder, Phase
from trainshed.model.jobs.job import Job, name_of
from trainshed.protocol.sagemaker.training.create import parse_create_request
from trainshed.protocol.sagemaker.training.rerun import Changes
from trainshed.service.cleanup import collect_garbage
from trainshed.service.jobs.dry_run import dry_run
from trainshed.service.jobs.shell import breakpoint_folders, way_in
from trainshed.service.status import service_status
from trainshed.wire.api import buckets, curves, keys, prometheus, rerun
from trainshed.wire.api.job_facts import job_facts
from trainshed.wire.api.results import list_results
from trainshed.wire.console import sessions
from trainshed.wire.http.call import MAX_WAIT_S, Call
from trainshed.wire.sagemaker import tuning
from trainshed.wire.sagemaker.routes import describe

_LOG_PAGE_BYTES = 1 << 20
Answer = dict[str, Any] | web.StreamResponse
Body = TypeVar("Body")


class _Injection(msgspec.Struct):
    kind: str


class _Shutdown(msgspec.Struct):
    stop_jobs: bool = False


class _Collection(msgspec.Struct):
    dry_run: bool = False
    retention_days: float | None = None
    models: bool = False


async def handle(call: Call) -> web.StreamResponse:
    parts = call.request.path.split("/")[2:]
    if len(parts) > 1 and parts[0] == "jobs":
        parts[1] = "NAME"
    route = _ROUTES.get(f"{call.request.method} {'/'.join(parts)}")
    if route is None:
        raise NotFound(f"There is no route {call.request.path}.", "Is the service older than this client?")
    answer = await route(call)
    if isinstance(answer, web.StreamResponse):
        return answer
    return web.Response(body=json.dumps(answer).encode(), content_type="application/json")


async def _show(call: Call) -> Answer:
    service, job = call.service, _named_job(call)
    details = job_facts(service, job)
    details["queue_position"] = service.scheduler.queue.position(job.id)
    return {**describe(service, job), "Trainshed": details}


async def _log(call: Call) -> Answer:
    service, job = call.service, _named_job(call)
    host = call.request.query.get("host", job.spec.hosts[0])
    if host not in job.spec.hosts:
        raise NotFound(f"The job has no host {host!r}.", f"Its hosts: {', '.join(job.spec.hosts)}.")
    line = int(_number(call, "line"))
    if line < 0:
        line = max(service.logs.line_count(job.id, host) + line, 0)

    def has_news() -> bool:
        return job.id not in service.ledger.unfinished or service.logs.line_count(job.id, host) > line

    await _until(call, [job.id], has_news, _number(call, "wait_s"))
    lines = service.logs.read(job.id, host, line, _LOG_PAGE_BYTES)
    next_line = service.logs.line_after(job.id, host, line, lines)
    headers = {"X-Trainshed-Next-Line": str(next_line)}
    if job.id not in service.ledger.unfinished and next_line >= service.logs.line_count(job.id, host):
        headers["X-Trainshed-Finished"] = "1"
    return web.Response(body=lines, headers=headers)


async def _wait(call: Call) -> Answer:
    service, query = call.service, call.request.query
    job_ids = [service.records.id_of(name) for name in query.getall("job", [])]
    seen = _number(call, "cursor") if "cursor" in query else None

    def progress() -> dict[str, Any]:
        jobs = [service.ledger.get(job_id) for job_id in job_ids]
        lines = sum(map(service.logs.line_count, job_ids)) if query.get("logs") == "1" else 0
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
        host: service.logs.line_count(job.id, host)
        for host, state in job.attempts[-1].hosts.items()
        if state.phase is Phase.RUNNING and not state.ending
    }
    service.scheduler.order(job.id, AgentOrder.DUMP_STACKS)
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
        submitted_by=call.key.holder,
    )
    return dry_run(call.service, msgspec.structs.replace(created.spec, key_id=call.key.key_id))


async def _status(call: Call) -> Answer:
    return await service_status(call.service)


async def _region(call: Call) -> Answer:
    return {"region": call.service.config.region, "pass_environment": call.service.config.pass_environment}


async def _shutdown(call: Call) -> Answer:
    service = call.service
    if stop_jobs := _body(call, _Shutdown).stop_jobs:
        await service.tunings.stop_all(call.key)  # First, or each would replace its stopped trials.
    jobs = list(service.ledger.unfinished.values())
    if stop_jobs:
        await service.jobs.stop_all(call.key)
    service.ending.set()
    running = [job.name for job in jobs if job.running_attempt]
    return {"pid": os.getpid(), "running": running, "queued": [job.name for job in jobs if job.is_queued]}


async def _collect(call: Call) -> Answer:
    service, asked = call.service, _body(call, _Collection)
    service.reload_config()
    days = service.config.retention_days if asked.retention_days is None else asked.retention_days
    if days < 0:
        raise TrainshedError(f"The retention is {days} days.", "Give 0 or more.")
    sweep = await collect_garbage(service, retention_days=days, models=asked.models, dry_run=asked.dry_run)
    removed = [{"what": what, "bytes": size} for what, size in sweep.removed]
    return {"removed": removed, "kept": sweep.kept, "retention_days": days}


def _named_job(call: Call) -> Job:
    name, records = call.request.path.split("/")[3], call.service.records
    if name == "last" and not records.is_taken(name):
        name = name_of(records.newest_id(call.key.key_id))
    return call.service.jobs.get(name)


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
        await call.service.ledger.next_change(job_ids, left_s)
        await asyncio.sleep(0)  # An ending often follows the change at once, and saves the caller a round.


_ROUTES: dict[str, Callable[[Call], Awaitable[Answer]]] = {
    "GET jobs/NAME": _show,
    "GET jobs/NAME/log": _log,
    "GET jobs/NAME/results": lambda call: list_results(call.service.results, _named_job(call)),
    "GET jobs/NAME/metrics": lambda call: curves.give_points(call, _named_job(call).id),
    "GET jobs/NAME/curves": lambda call: curves.give_curves(
        call, _named_job(call).id, int(_number(call, "points"))
    ),
    "POST jobs/NAME/rerun": lambda call: rerun.handle(call, _named_job(call).name, _body(call, Changes)),
    "GET jobs/NAME/checkpoints": lambda call: call.service.checkpoints.describe(_named_job(call)),
    "POST jobs/NAME/stacks": _dump_stacks,
    "POST jobs/NAME/shell": _shell,
    "GET jobs/NAME/breakpoints": _breakpoints,
    "GET tuning": tuning.follow,
    "GET metrics": prometheus.answer_signed,
    "GET scrape-token": prometheus.give_token,
    "POST console-link": sessions.give_ticket,
    "POST jobs/NAME/inject": _inject,
    "GET wait": _wait,
    "POST plan": _plan,
    **buckets.ROUTES,
    **keys.ROUTES,
    "GET status": _status,
    "GET region": _region,
    "POST shutdown": _shutdown,
    "POST gc": _collect,
}
