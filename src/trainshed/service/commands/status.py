"""Summarizes the service and its machine, for `trainshed status`, the console and Prometheus."""

import asyncio
import os
from typing import Any, NamedTuple

from trainshed.agent.isolation.probe import sandbox_problem
from trainshed.model.jobs.job import Job, name_of
from trainshed.model.plans.plan import Gpu
from trainshed.model.resources import Kind
from trainshed.protocol.sagemaker.common.job_details import phase_word, waiting_for
from trainshed.service.commands.endpoint_summaries import summarize
from trainshed.service.core import Service
from trainshed.service.jobs.actions import Jobs
from trainshed.store.metrics import OURS
from trainshed.system.files import free_bytes, tree_bytes
from trainshed.system.origin import own_version


class MachineUse(NamedTuple):
    """What jobs may use, and which of them use it or wait for it."""

    slots: int  # How many jobs may run at once.
    gpus: list[Gpu]
    running: list[Job]
    queued: list[Job]  # In the order in which they would start.

    @property
    def slots_used(self) -> int:
        """How many jobs run. Replicas do not count, since they have slots of their own."""
        return len([job for job in self.running if job.spec.kind is not Kind.REPLICA])


def machine_use(service: Service) -> MachineUse:
    return MachineUse(
        slots=service.placement.slots,
        gpus=list(service.placement.gpus),
        running=[job for job in service.ledger.unfinished.values() if job.running_attempt],
        queued=service.scheduler.queued_jobs(),
    )


def gpus_of(job: Job) -> list[int]:
    """Return the indexes of a running job's GPUs."""
    return [gpu.index for gpu in job.attempts[-1].gpus]


def machine_summary(service: Service, *, max_queued: int | None = None) -> dict[str, Any]:
    """Return the slots, the GPUs, the running jobs, and the first `max_queued` of the queue or all of it."""
    use = machine_use(service)
    holders = {index: job for job in use.running for index in gpus_of(job)}
    return {
        "slots": {"total": use.slots, "used": use.slots_used},
        "running": [
            {**_names(service.jobs, job), "phase": phase_word(job, job.phase), "gpus": gpus_of(job)}
            for job in use.running
        ],
        "queued": len(use.queued),
        "queue": [
            {**_names(service.jobs, job), "waiting_for": waiting_for(job)} for job in use.queued[:max_queued]
        ],
        "gpus": [_describe_gpu(service, gpu, holders.get(gpu.index)) for gpu in use.gpus],
        "gpu_problem": service.placement.gpu_problem or None,
    }


async def service_status(service: Service) -> dict[str, Any]:
    """Return what `status --json` prints. It measures folders, so it is too slow to poll."""
    home = service.home
    jobs_bytes, cache_bytes, problem = await asyncio.to_thread(
        lambda: (
            tree_bytes(home.jobs),
            tree_bytes(home.cache) + tree_bytes(home.pools),
            sandbox_problem(home),
        )
    )
    return {
        "pid": os.getpid(),
        "endpoint": service.addresses.endpoint,
        "advertised_url": service.addresses.advertised_url,
        "ca_file": service.addresses.ca_file,
        "ray": service.placement.describe(),
        "home": str(home.root),
        "version": own_version(),
        "isolation": "process" if problem or service.config.current.isolation == "process" else "sandbox",
        "isolation_problem": problem,
        **machine_summary(service),
        "endpoints": [summarize(service, endpoint) for endpoint in service.endpoints.all()],
        "pools": [
            {"job": name_of(job_id), "status": use.status.value, "keep_alive_s": use.keep_alive_s}
            for job_id, use in service.pools.live().items()
        ],
        "disk": {
            "objects_bytes": service.store.objects.disk_use_bytes(),
            "logs_bytes": service.store.logs.disk_use_bytes(),
            "jobs_bytes": jobs_bytes,
            "cache_bytes": cache_bytes,
            "free_bytes": free_bytes(home.root),
        },
    }


def _names(jobs: Jobs, job: Job) -> dict[str, str]:
    return {"name": job.name, "kind": job.spec.kind.value, "reference": jobs.reference(job.spec.ref)}


def _describe_gpu(service: Service, gpu: Gpu, holder: Job | None) -> dict[str, Any]:
    latest = service.store.metrics.latest(holder.id) if holder else []
    values = {point.name: point.value for point in latest}
    return {
        "index": gpu.index,
        "name": gpu.name,
        "memory_bytes": gpu.memory_bytes,
        "fake": gpu.fake,
        "job": service.jobs.reference(holder.spec.ref) if holder else None,
        "percent": values.get(f"{OURS}gpu_percent"),
        "used_bytes": values.get(f"{OURS}gpu_memory_bytes"),
    }
