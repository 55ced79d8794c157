"""The front page: a page of jobs, the queue and the GPUs."""

import re
import time
from typing import Any

import msgspec

from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.job import Job, Status, name_of
from trainshed.model.plans.toolkit import script_settings
from trainshed.protocol.sagemaker.job_details import waiting_for
from trainshed.service.core import Service
from trainshed.service.metrics.curves import latest_metrics
from trainshed.store.metrics import OURS
from trainshed.store.records.search import Position, Query, count_by_status, search
from trainshed.wire.console.visit import Answer, Visit

_PAGE_JOBS = 25
_QUEUE_SHOWN = 4
_OUTLINE_POINTS = 32
_MAX_WORDS = 20
# The metric that stands for a job: the first that matches the first of these.
_TELLING = [
    re.compile(pattern, re.IGNORECASE) for pattern in ("(val|test).*loss", "loss", "acc|auc|f1|score", "")
]


async def listing(visit: Visit) -> Answer:
    service, hours = visit.service, visit.number("hours")
    try:
        status = Status(visit.text("status")) if visit.text("status") else None
        after = msgspec.json.decode(visit.text("after") or "null", type=Position | None)
    except (ValueError, msgspec.DecodeError):
        raise TrainshedError(
            "The link's status or page is not valid.", "Go back to the list of jobs."
        ) from None
    query = Query(
        name_words=tuple(visit.text("q").split()[:_MAX_WORDS]),
        created_after=time.time() - 3600 * hours if hours else None,
        without_children=visit.text("trials") == "0",
        descending=visit.text("order") != "oldest",
    )
    page = search(
        service.store.database,
        msgspec.structs.replace(query, status=status.value if status else None),
        after,
        _PAGE_JOBS,
    )
    return {
        "now": time.time(),
        "jobs": [_row(service, service.jobs.get(ref)) for ref in page.refs],
        "next": page.resume_after and msgspec.json.encode(page.resume_after).decode(),
        "counts": dict(count_by_status(service.store.database, query)),
        "machine": _machine(service),
    }


def summary(job: Job) -> dict[str, Any]:
    script, cause = script_settings(job.spec.hyperparameters, job.spec.variables), job.failure_reason
    if cause and job.diagnosis and job.diagnosis.verdict == "cause":
        cause = job.diagnosis.summary
    function = job.spec.hyperparameters.get("sagemaker_function", "").strip('"')
    groups = job.spec.instance_groups
    return {
        "name": job.name,
        "status": job.status,
        "phase": job.phase,
        "created_at": job.created_at,
        "ended_at": job.ended_at,
        "waiting_for": waiting_for(job),
        "cause": cause,
        "program": function or (script[0] if script else None),
        "instances": ", ".join(f"{g.count} x {g.instance_type}".removeprefix("1 x ") for g in groups),
        "attempt_count": len(job.attempts),
    }


def _row(service: Service, job: Job) -> dict[str, Any]:
    latest = latest_metrics(service.store.metrics, job.id)
    name = next((name for pattern in _TELLING for name in latest if pattern.search(name)), None)
    if name is None:
        return summary(job)
    outline = service.store.metrics.outline(job.id, job.spec.hosts[0], latest[name], _OUTLINE_POINTS)
    return {**summary(job), "metric": {"name": name, "value": latest[name].value, "outline": outline}}


def _machine(service: Service) -> dict[str, Any]:
    unfinished = service.ledger.unfinished.values()
    running = {job.id: attempt for job in unfinished if (attempt := job.running_attempt)}
    holders = {gpu.index: job_id for job_id, attempt in running.items() for gpu in attempt.gpus}
    queue = service.scheduler.queued_jobs()
    gpus = []
    for gpu in service.placement.gpus:
        holder = holders.get(gpu.index)
        use = {point.name: point.value for point in service.store.metrics.latest(holder)} if holder else {}
        gpus.append(
            {
                **msgspec.structs.asdict(gpu),
                "job": holder and name_of(holder),
                "percent": use.get(f"{OURS}gpu_percent"),
                "used_bytes": use.get(f"{OURS}gpu_memory_bytes"),
            }
        )
    return {
        "slots": service.placement.slots,
        "running": len(running),
        "queued": len(queue),
        "queue": [{"name": job.name, "waiting_for": waiting_for(job)} for job in queue[:_QUEUE_SHOWN]],
        "gpus": gpus,
        "gpu_problem": service.placement.gpu_problem,
    }
