"""Runs jobs' hosts on this machine, each through an agent: a detached process that outlives the service.

`Placement`, in api.py, says what each public method does. A slot is room for one running job.
"""

import asyncio
import os
import resource
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from trainshed.agent.control.connection import DESCRIPTORS_PER_CONNECTION, LocalConnection, make_workspace
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.scheduling.queue import Decisions, Demand, Holding, schedule
from trainshed.model.jobs.scheduling.sizing import gpus_wanted
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import HostPlan, Network
from trainshed.service.jobs.attempts.folders import attempt_folder
from trainshed.service.placement.api import JobNeeds
from trainshed.service.placement.nursery import Nursery
from trainshed.service.process.live_config import LiveConfig
from trainshed.system.files import remove_tree
from trainshed.system.gpus import take_inventory
from trainshed.system.home import Home

MAX_HOSTS = 64
_OWN_DESCRIPTORS = 32  # For the database, the listeners and the like.


class LocalPlacement:
    """The Placement that runs every host on this machine, within its slots and GPUs."""

    def __init__(self, home: Home, config: LiveConfig) -> None:
        self._home = home
        self._config = config
        # `gpu_problem` is a sentence that says why GPUs are missing.
        self.gpus, self.gpu_problem, self._gpu_is_broken = take_inventory(config.current)
        self._nursery = Nursery(home)
        self._connections: list[LocalConnection] = []
        # Each host's connection takes file descriptors. Hosts may use half of those that the service does not
        # need for itself, and the other half is left for HTTP clients.
        self._descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._max_hosts = (self._descriptors - _OWN_DESCRIPTORS) // (2 * DESCRIPTORS_PER_CONNECTION)

    @property
    def slots(self) -> int:
        return self._config.current.slots or max(4, os.cpu_count() or 1)

    def describe(self) -> None:
        """Return None, since there is no cluster."""

    def start(self, on_change: Callable[[], None]) -> None:
        """Start the nursery, which forks the agents.

        `on_change` is never called. Here only a job's end makes room, and the scheduler sees that for itself.
        """
        self._nursery.start()

    def check(self, spec: JobSpec) -> JobNeeds:
        installed = len(self.gpus)
        wanted = gpus_wanted(spec, installed)
        notice = ""
        if wanted > installed:
            gpus = "1 GPU" if wanted == 1 else f"{wanted} GPUs"
            outcome = f"It gets this machine's {installed}." if installed else "It runs on the CPU."
            notice = f"The job's instances have {gpus}. {outcome} {self.gpu_problem}".strip()
        return JobNeeds(
            gpus=min(wanted, installed), problem=next(self._problems(spec, wanted), ""), notice=notice
        )

    def decide(self, queue: Sequence[Demand], running: Sequence[Holding], now: float) -> Decisions:
        return schedule(
            queue,
            running,
            slots=self.slots,
            gpus=[gpu.index for gpu in self.gpus],
            now=now,
            replica_slots=self._config.current.replica_slots,
        )

    async def attach(
        self, job_id: str, attempt: int, host: str, plan: Callable[[Network | None], HostPlan]
    ) -> LocalConnection:
        workspace = make_workspace(attempt_folder(self._home, job_id, attempt) / host)
        self._connections = [connection for connection in self._connections if not connection.is_closed]
        # A host that has a spool has started already, so it is taken even over the limit.
        if len(self._connections) >= self._max_hosts and not workspace.spool.exists():
            raise AttemptFailed(self._too_few_descriptors(), kind=EndingKind.AGENT_ERROR)
        make_plan = partial(plan, None)  # On one machine, the placement chooses no network for the hosts.
        connection = LocalConnection(workspace, self._nursery.starter(workspace, make_plan))
        self._connections.append(connection)
        return connection

    async def release(self, job_id: str, attempt: int, *, keep_files: bool) -> None:
        if not keep_files:
            await self.discard(job_id, attempt)

    async def discard(self, job_id: str, attempt: int) -> None:
        await asyncio.to_thread(remove_tree, attempt_folder(self._home, job_id, attempt))

    async def close(self) -> None:
        self._nursery.close()
        remove_tree(self._home.fork_servers)  # Each fork server ends when it finds its socket gone.

    def _problems(self, spec: JobSpec, gpus: int) -> Iterator[str]:
        """Yield each reason why the job could never run on this machine."""
        if len(spec.hosts) > MAX_HOSTS:
            yield f"The job has {len(spec.hosts)} hosts, and one machine runs up to {MAX_HOSTS}. Use fewer."
        if len(spec.hosts) > self._max_hosts:
            yield self._too_few_descriptors()
        if gpus and self._gpu_is_broken:
            yield (
                f"The instance type has a GPU. {self.gpu_problem} Fix that, or set `fake_gpus = 0` in"
                " config.toml to run on the CPU. Then run `trainshed shutdown`."
            )
        if gpus and not self.gpus:
            if any(group.instance_type == "local_gpu" for group in spec.instance_groups):
                yield f"local_gpu needs a GPU. {self.gpu_problem} Use the type `local` to run on the CPU."
            if spec.options.strict:
                yield f"The instance type has a GPU. {self.gpu_problem} Drop --strict to run on the CPU."

    def _too_few_descriptors(self) -> str:
        return (
            f"The service may open {self._descriptors} files, which is enough for {self._max_hosts} hosts at once."
            " Raise `ulimit -n` (LimitNOFILE under systemd), and start the service again."
        )
