"""The route behind `trainshed shutdown`."""

import asyncio
import os
from dataclasses import dataclass

from msgspec import Struct

from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.controllers.pipelines.executions import Executions
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.ledger import Ledger
from trainshed.wire.api.parameters import Answer, read_body
from trainshed.wire.http.call import Call


class _Shutdown(Struct):
    stop_jobs: bool = False


@dataclass
class ShutdownRoutes:
    """Ends the service and, if asked, all that it runs."""

    ledger: Ledger
    jobs: Jobs
    endpoints: Endpoints
    tunings: Tunings
    executions: Executions
    should_exit: asyncio.Event

    async def shutdown(self, call: Call) -> Answer:
        """Make the service exit, and return the jobs that had not ended."""
        stop_jobs = read_body(call, _Shutdown).stop_jobs
        if stop_jobs:
            # The controllers are stopped first, or they would start new jobs in place of the stopped ones.
            await self.executions.stop_all()
            await self.tunings.stop_all(call.key)
            await self.endpoints.suspend_all()
        # The list is made before the jobs are stopped, since the answer names those that the stop ends too.
        jobs = [job for job in self.ledger.unfinished.values() if not job.spec.is_replica]
        if stop_jobs:
            await self.jobs.stop_all(call.key)
        self.should_exit.set()
        running = [job.name for job in jobs if job.running_attempt]
        return {
            "pid": os.getpid(),
            "running": running,
            "queued": [job.name for job in jobs if job.is_queued],
            "endpoints": [endpoint.name for endpoint in self.endpoints.all() if endpoint.deployments],
        }
