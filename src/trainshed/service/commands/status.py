"""The service at a glance."""

import asyncio
import os
from typing import Any

from trainshed.agent.isolation.probe import sandbox_problem
from trainshed.model.jobs.job import name_of
from trainshed.protocol.sagemaker.job_details import waiting_for
from trainshed.service.core import Service
from trainshed.system.files import free_bytes, tree_bytes
from trainshed.system.origin import own_version


async def service_status(service: Service) -> dict[str, Any]:
    home = service.home
    jobs_bytes, cache_bytes, problem = await asyncio.to_thread(
        lambda: (
            tree_bytes(home.jobs),
            tree_bytes(home.cache) + tree_bytes(home.pools),
            sandbox_problem(home),
        )
    )
    jobs = list(service.ledger.unfinished.values())
    running = {job.name: [gpu.index for gpu in job.attempts[-1].gpus] for job in jobs if job.running_attempt}
    holders = {index: name for name, indexes in running.items() for index in indexes}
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
        "slots": {"total": service.placement.slots, "used": len(running)},
        "running": [
            {"name": job.name, "phase": job.phase.value, "gpus": running[job.name]}
            for job in jobs
            if job.name in running
        ],
        "queue": [
            {"name": job.name, "waiting_for": waiting_for(job)} for job in service.scheduler.queued_jobs()
        ],
        "gpus": [
            {
                "index": gpu.index,
                "name": gpu.name,
                "memory_bytes": gpu.memory_bytes,
                "fake": gpu.fake,
                "job": holders.get(gpu.index),
            }
            for gpu in service.placement.gpus
        ],
        "gpu_problem": service.placement.gpu_problem or None,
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
