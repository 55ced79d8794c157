"""What the service asks of a placement, which is a place that runs agents: this machine, or a Ray cluster.

The service asks `check` whether a job could ever run, and `decide` which queued jobs start now. It calls `attach` for
each host of an attempt, which gives an `AgentConnection`, and `release` when the attempt has ended.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trainshed.model.jobs.events import AgentOrder
from trainshed.model.jobs.scheduling.queue import Decisions, Demand, Holding
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import Gpu, HostPlan, Network


class JobNeeds(NamedTuple):
    """What a job needs of a placement, and whether it can have that."""

    gpus: int = 0  # How many of this machine's GPUs it needs.
    cluster_gpus: int = 0  # How many of a cluster's GPUs it needs. The cluster chooses which.
    problem: str = ""  # Why the job could never run.
    notice: str = ""  # A sentence for the user, about a job that can run.

    @property
    def all_gpus(self) -> int:
        return self.gpus + self.cluster_gpus


class AgentConnection(Protocol):
    """The service's end of one host's agent: reads its spool, and sends it orders."""

    async def read(self, offset: int) -> bytes:
        """Return the spool from `offset`, as far as it has been written."""

    async def wait(self) -> bool:
        """Wait for more to read. False means that the agent and all that it started are gone."""

    def trim(self, offset: int) -> None:
        """Free the disk space of the spool before `offset`, which will not be read again."""

    def order(self, order: AgentOrder) -> None:
        """Send an order, without waiting for the agent to take it."""

    def kill(self) -> None:
        """End the agent and all that it started, without waiting for it to obey."""

    def published_file(self, name: str) -> Path:
        """Return the path of a file in the host's outbox, the folder in which the agent puts finished files."""

    def close(self) -> None:
        """Let go of the agent, which runs on."""


class Placement(Protocol):
    """A place that runs hosts: this machine, or a Ray cluster."""

    gpus: tuple[Gpu, ...]  # Those that `decide` hands out. Empty for a cluster, which chooses its own.
    gpu_problem: str  # Why `gpus` is empty.

    @property
    def slots(self) -> int:
        """How many jobs can run at once."""

    def describe(self) -> dict[str, Any] | None:
        """Return the facts of the cluster for `trainshed status`, or None if there is no cluster."""

    def start(self, on_change: Callable[[], None]) -> None:
        """Begin any background work. `on_change` is called when `decide` may have a new answer."""

    def check(self, spec: JobSpec) -> JobNeeds:
        """Return what the job needs here, and why it could never have that."""

    def decide(self, queue: Sequence[Demand], running: Sequence[Holding], now: float) -> Decisions:
        """Return which queued jobs start, why the others wait, and which spot jobs must give way."""

    async def attach(
        self, job_id: str, attempt: int, host: str, plan: Callable[[Network | None], HostPlan]
    ) -> AgentConnection:
        """Find the host's agent, or start it if it has never run. Safe to repeat after a crash.

        `plan` makes the host's plan, given the network that the placement has chosen for the job's hosts.
        This method and the connection may raise AttemptFailed, which becomes the host's ending.
        """

    async def release(self, job_id: str, attempt: int, *, keep_files: bool) -> None:
        """Give back what an ended attempt holds. With `keep_files`, its files stay until `discard`."""

    async def discard(self, job_id: str, attempt: int) -> None:
        """Remove an ended attempt's files."""

    async def close(self) -> None:
        """Let go of the place when the service ends. Running agents go on."""
