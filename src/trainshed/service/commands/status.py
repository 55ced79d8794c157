"""Builds the answer of `trainshed status`: the service's addresses, its jobs and endpoints, and its use of the disk."""

import asyncio
import os
from dataclasses import dataclass
from typing import Any

from trainshed.agent.isolation.probe import sandbox_problem
from trainshed.model.jobs.job import name_of
from trainshed.service.commands.endpoint_summaries import EndpointSummaries
from trainshed.service.commands.machine import Machine
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.placement.api import Placement
from trainshed.service.process.addresses import Addresses
from trainshed.service.process.live_config import LiveConfig
from trainshed.store.store import Store
from trainshed.system.files import free_bytes, tree_bytes
from trainshed.system.home import Home
from trainshed.system.origin import own_version


@dataclass
class ServiceStatus:
    """Gathers the facts about the whole service."""

    home: Home
    store: Store
    config: LiveConfig
    addresses: Addresses
    pools: WarmPools
    placement: Placement
    endpoints: Endpoints
    endpoint_summaries: EndpointSummaries
    machine: Machine

    async def read(self) -> dict[str, Any]:
        """Return what `status --json` prints. It measures folders, so it is too slow to poll."""
        home = self.home
        jobs_bytes, cache_bytes, why_no_sandbox = await asyncio.to_thread(
            lambda: (
                tree_bytes(home.jobs),
                tree_bytes(home.cache) + tree_bytes(home.pools),
                sandbox_problem(home),
            )
        )
        is_sandboxed = not why_no_sandbox and self.config.current.isolation != "process"
        return {
            "pid": os.getpid(),
            "endpoint": self.addresses.endpoint,  # The service's own URL, not a model's endpoint.
            "advertised_url": self.addresses.advertised_url,
            "ca_file": self.addresses.ca_file,
            "ray": self.placement.describe(),  # None unless there is a Ray cluster.
            "home": str(home.root),
            "version": own_version(),
            "isolation": "sandbox" if is_sandboxed else "process",  # "process" means no sandbox.
            "isolation_problem": why_no_sandbox,
            **self.machine.summary(),
            "endpoints": [self.endpoint_summaries.summarize(endpoint) for endpoint in self.endpoints.all()],
            "pools": [
                {"job": name_of(job_id), "status": use.status.value, "keep_alive_s": use.keep_alive_s}
                for job_id, use in self.pools.live().items()
            ],
            "disk": {
                "objects_bytes": self.store.objects.disk_use_bytes(),
                "logs_bytes": self.store.logs.disk_use_bytes(),
                "jobs_bytes": jobs_bytes,
                "cache_bytes": cache_bytes,
                "free_bytes": free_bytes(home.root),
            },
        }
