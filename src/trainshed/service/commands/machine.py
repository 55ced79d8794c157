"""Says which jobs use the machine and which wait, for `trainshed status`, the console and Prometheus."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from trainshed.model.jobs.job import Job
from trainshed.model.plans.plan import Gpu
from trainshed.model.resources import Kind
from trainshed.protocol.sagemaker.common.job_details import phase_word, waiting_for
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.scheduler import Scheduler
from trainshed.service.placement.api import Placement
from trainshed.store.metrics import OURS
from trainshed.store.store import Store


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


@dataclass
class Machine:
    """The machine, or the Ray cluster, on which jobs run."""

    store: Store
    ledger: Ledger
    placement: Placement
    scheduler: Scheduler
    jobs: Jobs

    def use(self) -> MachineUse:
        """Return how the machine is used at this moment."""
        return MachineUse(
            slots=self.placement.slots,
            gpus=list(self.placement.gpus),
            running=[job for job in self.ledger.unfinished.values() if job.running_attempt],
            queued=self.scheduler.queued_jobs(),
        )

    def summary(self, *, max_queued: int | None = None) -> dict[str, Any]:
        """Return the slots, the GPUs, the running jobs, and the first `max_queued` of the queue or all of it."""
        use = self.use()
        holders = {index: job for job in use.running for index in gpus_of(job)}
        return {
            "slots": {"total": use.slots, "used": use.slots_used},
            "running": [
                {**self._identify(job), "phase": phase_word(job, job.phase), "gpus": gpus_of(job)}
                for job in use.running
            ],
            "queued": len(use.queued),
            "queue": [
                {**self._identify(job), "waiting_for": waiting_for(job)} for job in use.queued[:max_queued]
            ],
            "gpus": [self._describe_gpu(gpu, holders.get(gpu.index)) for gpu in use.gpus],
            "gpu_problem": self.placement.gpu_problem or None,
        }

    def _identify(self, job: Job) -> dict[str, str]:
        return {"name": job.name, "kind": job.spec.kind.value, "reference": self.jobs.reference(job.spec.ref)}

    def _describe_gpu(self, gpu: Gpu, holder: Job | None) -> dict[str, Any]:
        """Return a GPU's row, with the latest load of the job that holds it. OURS starts our own metrics' names."""
        latest = self.store.metrics.latest(holder.id) if holder else []
        values = {point.name: point.value for point in latest}
        return {
            "index": gpu.index,
            "name": gpu.name,
            "memory_bytes": gpu.memory_bytes,
            "fake": gpu.fake,
            "job": self.jobs.reference(holder.spec.ref) if holder else None,
            "percent": values.get(f"{OURS}gpu_percent"),
            "used_bytes": values.get(f"{OURS}gpu_memory_bytes"),
        }


def gpus_of(job: Job) -> list[int]:
    """Return the indexes of a running job's GPUs."""
    return [gpu.index for gpu in job.attempts[-1].gpus]
