"""Places hosts on a Ray cluster. A job stays queued until Ray has reserved its nodes, as a placement group.

A placement group is Ray's reservation of resources. Each attempt gets one, with a bundle of resources for each host.
The public methods are those of `Placement`, and placement/api.py says what each must do.

`decide` only notes which groups the queued jobs want. A background task asks Ray for those, removes the others,
and has the scheduler call `decide` again, which then starts the jobs whose groups are ready.
"""

from __future__ import annotations

import asyncio
import hashlib
import importlib.util
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.scheduling.queue import Decisions, Demand, Holding
from trainshed.model.jobs.scheduling.ray import (
    Bundle,
    cluster_notices,
    cluster_problems,
    host_bundles,
    waiting_reason,
)
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import Gpu, HostPlan, Network
from trainshed.service.jobs.attempts.folders import attempt_folder
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.placement.api import JobNeeds
from trainshed.service.placement.ray.attempt_hosts import AttemptHosts
from trainshed.service.placement.ray.connection import ActorConnection, host_lost
from trainshed.service.process.addresses import Addresses
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.process.tasks import Tasks
from trainshed.service.process.waiters import wait_for_event
from trainshed.store.keys import Key
from trainshed.system.files import remove_tree
from trainshed.system.home import Home
from trainshed.system.threads import in_thread

if TYPE_CHECKING:
    from trainshed.service.placement.ray.client import RayClient

_log = logging.getLogger(__name__)
_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # Or a call after a failed connection would start a cluster.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would send our working folder, /, to the nodes.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # SIGTERM is ours.
}
_RECONNECT_S = 2  # The pause after a poll that failed.
_FIRST_POLL_S = 0.01  # The shortest pause between polls.
_PENDING_POLL_S = 0.5  # The longest pause between polls while a job waits.
_IDLE_POLL_S = 5  # The longest pause while no job waits.
_SILENT_WAIT_S = 1  # A job is given a reason for waiting only once it has waited this long.
_STALLED_S = 10  # A poll that takes this long is reported as a problem with the cluster.
_CLOSING_S = 10  # How long `close` tries to remove groups.
_MAX_PROBLEM_LENGTH = 300  # Of an error from Ray, as it is shown to the user.


class RayPlacement:
    """The Placement that gives each attempt a placement group, with a node for each host."""

    gpus: tuple[Gpu, ...] = ()
    gpu_problem = "Ray hands out the cluster's GPUs."
    _on_change: Callable[[], None]  # Has the scheduler call `decide` again. `start` sets it.

    def __init__(
        self,
        address: str,
        home: Home,
        config: LiveConfig,
        ledger: Ledger,
        owner: Key,
        addresses: Addresses,
        tasks: Tasks,
    ) -> None:
        if importlib.util.find_spec("ray") is None:
            raise TrainshedError("Ray is not installed.", "Install it with `pip install 'trainshed[ray]'`.")
        self._address = address
        self._home = home
        self._config = config
        self._ledger = ledger
        self._service_addresses = addresses
        self._tasks = tasks
        self._refuse_local_attempts()
        # Several homes may share a cluster, so each has its own namespace, named after its owner's key.
        own_id = hashlib.sha256(owner.access_key_id.encode()).hexdigest()[:8]
        self._namespace = f"trainshed-{own_id}"
        self._client: RayClient | None = None
        # Why the cluster cannot be used, or "" while it can. It is shown after a sentence that names the cluster.
        self._problem = "It is being connected to."
        self._nodes: list[dict[str, float]] = []  # Each node's resources, such as "CPU" and "GPU".
        self._wanted: dict[str, list[Bundle]] = {}  # The groups that queued jobs wait for, by name.
        self._wanted_since: dict[str, float] = {}  # When `decide` first saw each wanted group.
        self._ready: set[str] = set()  # The wanted groups whose nodes Ray has reserved.
        self._finished_polls = 0
        self._is_closing = False
        # An attempt has an entry from its first `attach` until its `release`.
        self._hosts_by_group: dict[str, AttemptHosts] = {}
        self._connected = asyncio.Event()  # Set once there is a `_client`.
        self._changed = asyncio.Event()  # Setting it has the cluster polled at once.
        os.environ.update(_RAY_SETTINGS)

    def start(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._tasks.spawn(self._keep_groups, "connection to Ray")

    @property
    def slots(self) -> int:
        return int(self._total("CPU"))

    def describe(self) -> dict[str, Any]:
        return {
            "address": self._address,
            "namespace": self._namespace,
            "problem": self._problem or None,
            "nodes": len(self._nodes),
            "cpus": self._total("CPU"),
            "gpus": self._total("GPU"),
        }

    def check(self, spec: JobSpec) -> JobNeeds:
        problem = next(cluster_problems(spec, self._config.current), "")
        gpus = sum(bundle.get("GPU", 0) for bundle in host_bundles(spec, self._config.current))
        return JobNeeds(cluster_gpus=int(gpus), problem=problem, notice=" ".join(cluster_notices(spec)))

    def decide(self, queue: Sequence[Demand], running: Sequence[Holding], now: float) -> Decisions:
        """Start the jobs whose groups are ready, and note the groups that the whole queue wants."""
        decisions = Decisions()
        wanted = {}
        for demand in queue:
            job = self._ledger.unfinished[demand.job_id]
            group = self._group(job.id, len(job.attempts) + 1)
            # Ray is asked for a group only once, so one that is already wanted keeps its bundles if the config changes.
            wanted[group] = self._wanted.get(group) or host_bundles(job.spec, self._config.current)
            if group in self._ready:
                decisions.start[job.id] = ()  # The GPUs of this machine that the job gets: none.
                continue
            wanted_since = self._wanted_since.setdefault(group, now)
            if now - wanted_since > _SILENT_WAIT_S:
                decisions.wait[job.id] = self._waiting_reason(wanted[group])
        self._set_wanted(wanted, now)
        return decisions

    async def attach(
        self, job_id: str, attempt: int, host: str, plan: Callable[[Network | None], HostPlan]
    ) -> ActorConnection:
        group = self._group(job_id, attempt)
        patience_s = self._config.current.store_timeout_s
        await wait_for_event(self._connected, patience_s)
        if self._client is None:
            raise host_lost(f"The Ray cluster at {self._address} is out of reach. {self._problem}")
        job = self._ledger.get(job_id)
        if group not in self._hosts_by_group:
            self._hosts_by_group[group] = AttemptHosts(self._client, group, job.attempts[-1], patience_s)
        return await self._hosts_by_group[group].attach(host, lambda network: self._for_node(plan(network)))

    async def release(self, job_id: str, attempt: int, *, keep_files: bool) -> None:
        group = self._group(job_id, attempt)
        if hosts := self._hosts_by_group.get(group):
            await hosts.finish(keep_files)
            self._hosts_by_group.pop(group, None)
        self._changed.set()

    async def discard(self, job_id: str, attempt: int) -> None:
        await self.release(job_id, attempt, keep_files=False)
        await asyncio.to_thread(remove_tree, attempt_folder(self._home, job_id, attempt))

    async def close(self) -> None:
        """Remove the groups that no running job needs. A group outlives the service, and would go on holding nodes."""
        self._is_closing = True
        self._ready = set()
        self._changed.set()
        deadline = time.monotonic() + _CLOSING_S
        # From now on a poll wants no group, and so removes all that are not in use. That needs a working cluster.
        while self._client and not self._problem and time.monotonic() < deadline:
            await self._wait_for_poll(deadline)
            unneeded_groups = self._client.group_names() - self._running_groups()
            if not unneeded_groups:
                return

    def _refuse_local_attempts(self) -> None:
        """Raise if an earlier service, which did not use Ray, has left an attempt running."""
        for job in self._ledger.unfinished.values():
            # An attempt that was started without Ray has a folder in the home.
            if job.running_attempt and attempt_folder(self._home, job.id, len(job.attempts)).exists():
                raise TrainshedError(
                    f"The job {job.name} is running on this machine, and a service on Ray cannot adopt it.",
                    "Wait for it, or stop it.",
                )

    def _set_wanted(self, wanted: dict[str, list[Bundle]], now: float) -> None:
        """Replace the wanted groups. If they have changed, forget those that are gone, and ask for a poll."""
        if wanted != self._wanted:
            self._wanted = wanted
            self._wanted_since = {group: self._wanted_since.get(group, now) for group in wanted}
            self._ready &= wanted.keys()
            self._changed.set()

    async def _wait_for_poll(self, deadline: float) -> None:
        """Ask for a poll, and wait until one more has finished or the monotonic `deadline` has passed."""
        polls_before = self._finished_polls
        while self._finished_polls == polls_before and time.monotonic() < deadline:
            self._changed.set()
            await asyncio.sleep(_FIRST_POLL_S)

    def _waiting_reason(self, bundles: list[Bundle]) -> str:
        if self._problem:
            return f"Waiting for the Ray cluster at {self._address}. {self._problem}"
        return waiting_reason(bundles, self._nodes)

    def _running_groups(self) -> set[str]:
        jobs = self._ledger.unfinished.values()
        return {self._group(job.id, len(job.attempts)) for job in jobs if job.running_attempt}

    def _for_node(self, plan: HostPlan) -> HostPlan:
        """Return the plan with the address and the certificate by which a node reaches the service."""
        addresses = self._service_addresses
        access = replace(
            plan.service,
            endpoint=addresses.public_url,
            ca=addresses.tls.ca if addresses.tls else "",
            is_remote=True,
            home=str(self._home.root),
        )
        return replace(plan, service=access)

    def _group(self, job_id: str, attempt: int) -> str:
        """Return the name of an attempt's placement group."""
        return f"{self._namespace}-{job_id}.{attempt}"

    def _total(self, resource: str) -> float:
        """Return how much of a resource, such as "CPU", all nodes have together."""
        return sum(node.get(resource, 0) for node in self._nodes)

    async def _keep_groups(self) -> None:
        """Poll the cluster for ever: soon after a change, and then less and less often."""
        pause_s = _FIRST_POLL_S
        while True:
            self._changed.clear()
            started_at = time.monotonic()
            poll = asyncio.ensure_future(self._poll())
            try:
                await self._await_reporting_stalls(poll)
                self._report(problem="")
            except Exception as error:
                self._report(problem=_as_sentence(error))
                await asyncio.sleep(_RECONNECT_S)
                continue
            finally:
                poll.cancel()
            longest_s = _PENDING_POLL_S if self._wanted else _IDLE_POLL_S
            poll_s = time.monotonic() - started_at
            # The pause doubles each time. It is also at least twice the poll's own time, up to `longest_s`.
            pause_s = min(2 * max(pause_s, poll_s), longest_s)
            if await wait_for_event(self._changed, pause_s):
                pause_s = _FIRST_POLL_S

    async def _await_reporting_stalls(self, poll: asyncio.Future[None]) -> None:
        """Wait for a poll however long it takes, and report when it is slow. Raises what the poll raised."""
        while True:
            done, _ = await asyncio.wait([poll], timeout=_STALLED_S)
            if done:
                poll.result()
                return
            self._report(problem="It does not answer.")

    async def _poll(self) -> None:
        """Connect if need be, bring the groups in line with the jobs, and note which are ready."""
        if self._client is None:
            self._client = await in_thread(_connect, self._address, self._namespace)
            self._connected.set()
        wanted = {} if self._is_closing else self._wanted
        # An attempt that has ended still uses its group until its `release`.
        in_use = self._running_groups() | self._hosts_by_group.keys()
        ready = await in_thread(self._client.keep_groups, wanted, in_use)
        self._nodes = await in_thread(self._client.nodes)
        self._ready = set() if self._is_closing else ready & self._wanted.keys()
        self._finished_polls += 1

    def _report(self, problem: str) -> None:
        """Record how a poll went, with "" for success, and have the scheduler look at the waiting jobs again."""
        if problem and problem != self._problem:
            _log.warning("Jobs wait for the Ray cluster at %s. %s", self._address, problem)
        self._problem = problem
        if self._wanted:
            self._on_change()


def _as_sentence(error: Exception) -> str:
    """Return an error's text as one short line that ends in a full stop."""
    one_line = " ".join(str(error).split())[:_MAX_PROBLEM_LENGTH].rstrip(".")
    return f"{one_line or repr(error)}."


def _connect(address: str, namespace: str) -> RayClient:
    # Not at the top, since it imports Ray, which may not be installed.
    from trainshed.service.placement.ray.client import RayClient

    return RayClient(address, namespace)
