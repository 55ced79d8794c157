"""What the service asks of any place that runs agents."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trainshed.model.jobs.events import AgentOrder
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import Gpu, HostPlan, Network
from trainshed.model.scheduling.queue import Decisions, Demand, Holding


class JobNeeds(NamedTuple):
    """What a job needs of a placement, and whether it can have that."""

    gpus: int = 0  # Of this machine's.
    cluster_gpus: int = 0  # Of a cluster's, which hands them out itself.
    problem: str = ""  # Why the job could never run.
    notice: str = ""

    @property
    def all_gpus(self) -> int:
        return self.gpus + self.cluster_gpus


class AgentConnection(Protocol):
    async def read(self, offset: int) -> bytes:
        """The spool from `offset`, as far as it has been written."""

    async def wait(self) -> bool:
        """Wait for more to read. False means that the agent and all that it started are gone."""

    def trim(self, offset: int) -> None:
        """Free the disk space of the spool before `offset`, which will not be read again."""

    def order(self, order: AgentOrder) -> None: ...

    def kill(self) -> None:
        """End the agent and all that it started, without waiting for it to obey."""

    def published_file(self, name: str) -> Path: ...

    def close(self) -> None:
        """Let go of the agent, which runs on."""


class Placement(Protocol):
    gpus: tuple[Gpu, ...]
    gpu_problem: str  # Why there are none.

    @property
    def slots(self) -> int:
        """How many jobs can run at once."""

    def describe(self) -> dict[str, Any] | None:
        """The cluster, for `trainshed status`."""

    def start(self, on_change: Callable[[], None]) -> None:
        """Begin any background work. `on_change` is called when `decide` may have a new answer."""

    def check(self, spec: JobSpec) -> JobNeeds: ...

    def decide(self, queue: Sequence[Demand], running: Sequence[Holding], now: float) -> Decisions: ...

    async def attach(
        self, job_id: str, attempt: int, host: str, plan: Callable[[Network | None], HostPlan]
    ) -> AgentConnection:
        """Find the host's agent, or start it if it has never run. Safe to repeat after a crash.

        This and the link may raise AttemptFailed, which becomes the host's ending.
        """

    async def release(self, job_id: str, attempt: int, *, keep_files: bool) -> None:
        """Give back what an ended attempt holds."""

    async def discard(self, job_id: str, attempt: int) -> None:
        """Remove an ended attempt's files."""

    async def close(self) -> None: ...
