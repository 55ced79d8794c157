"""The routes about the service itself: its status, its settings, its garbage and its shutdown."""

import os

from msgspec import Struct

from trainshed.model.errors import TrainshedError
from trainshed.service.commands.cleanup import collect_garbage
from trainshed.service.commands.status import machine_summary, service_status
from trainshed.wire.api.parameters import Answer, Count, read_body, read_query
from trainshed.wire.http.call import Call


class _MachineQuery(Struct):
    max_queued: Count | None = None


class _Shutdown(Struct):
    stop_jobs: bool = False


class _Collection(Struct):
    dry_run: bool = False
    retention_days: float | None = None
    models: bool = False  # Also remove the old jobs' results.


async def status(call: Call) -> Answer:
    return await service_status(call.service)


async def machine(call: Call) -> Answer:
    """Return how many of the machine's job slots and GPUs are in use, and the first jobs in the queue."""
    return machine_summary(call.service, max_queued=read_query(call, _MachineQuery).max_queued)


async def region(call: Call) -> Answer:
    """Return the settings that a client on another machine needs."""
    config = call.service.config.current
    return {"region": config.region, "pass_environment": config.pass_environment}


async def shutdown(call: Call) -> Answer:
    """Make the service exit, and return the jobs that had not ended."""
    service, stop_jobs = call.service, read_body(call, _Shutdown).stop_jobs
    if stop_jobs:
        # The controllers are stopped first, or they would start new jobs in place of the stopped ones.
        await service.executions.stop_all()
        await service.tunings.stop_all(call.key)
        await service.endpoints.suspend_all()
    jobs = [job for job in service.ledger.unfinished.values() if not job.spec.is_replica]
    if stop_jobs:
        await service.jobs.stop_all(call.key)
    service.should_exit.set()
    running = [job.name for job in jobs if job.running_attempt]
    return {
        "pid": os.getpid(),
        "running": running,
        "queued": [job.name for job in jobs if job.is_queued],
        "endpoints": [endpoint.name for endpoint in service.endpoints.all() if endpoint.deployments],
    }


async def collect(call: Call) -> Answer:
    """Remove what is older than the retention, and return what went and what was kept."""
    service, asked = call.service, read_body(call, _Collection)
    service.config.reload()
    days = service.config.current.retention_days if asked.retention_days is None else asked.retention_days
    if days < 0:
        raise TrainshedError(f"The retention is {days} days.", "Give 0 or more.")
    sweep = await collect_garbage(service, retention_days=days, models=asked.models, dry_run=asked.dry_run)
    removed = [{"what": what, "bytes": size} for what, size in sweep.removed]
    return {"removed": removed, "kept": sweep.kept, "retention_days": days}
