"""The routes about the service itself: its status, its settings and its garbage."""

from dataclasses import dataclass

from msgspec import Struct

from trainshed.model.errors import TrainshedError
from trainshed.service.commands.cleanup import GarbageCollector
from trainshed.service.commands.machine import Machine
from trainshed.service.commands.status import ServiceStatus
from trainshed.service.process.live_config import LiveConfig
from trainshed.wire.api.parameters import Answer, Count, read_body, read_query
from trainshed.wire.http.call import Call


class _MachineQuery(Struct):
    max_queued: Count | None = None


class _CollectBody(Struct):
    dry_run: bool = False
    retention_days: float | None = None  # None means the setting in config.toml.
    models: bool = False  # Also remove the old jobs' results.


@dataclass
class StatusRoutes:
    """Describes the service, and frees its disk."""

    config: LiveConfig
    machine: Machine
    service_status: ServiceStatus
    collector: GarbageCollector

    async def status(self, call: Call) -> Answer:
        return await self.service_status.read()

    async def machine_use(self, call: Call) -> Answer:
        """Return how many of the machine's job slots and GPUs are in use, and the first jobs in the queue."""
        return self.machine.summary(max_queued=read_query(call, _MachineQuery).max_queued)

    async def region(self, call: Call) -> Answer:
        """Return the settings that a client on another machine needs."""
        config = self.config.current
        return {"region": config.region, "pass_environment": config.pass_environment}

    async def collect(self, call: Call) -> Answer:
        """Remove what is older than the retention, and return what went and what was kept."""
        asked = read_body(call, _CollectBody)
        self.config.reload()  # The retention may just have been edited.
        days = self.config.current.retention_days if asked.retention_days is None else asked.retention_days
        if days < 0:
            raise TrainshedError(f"The retention is {days} days.", "Give 0 or more.")
        sweep = await self.collector.collect(retention_days=days, models=asked.models, dry_run=asked.dry_run)
        removed = [{"what": what, "bytes": size} for what, size in sweep.removed]
        return {"removed": removed, "kept": sweep.kept, "retention_days": days}
