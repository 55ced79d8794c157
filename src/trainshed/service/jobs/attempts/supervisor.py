"""Follows one attempt from its agents' spools to its ending, also if an earlier service started it.

For each host, it starts or finds the agent, applies what the agent reports, and sends the orders that follow. When
all hosts have ended, `Conclusion` records how the attempt did.

The agent is the process that runs one host, and its spool is the file to which it appends its events. An order
tells an agent what to do next, such as to start the command or to stop. A fault is a failure that the user has
scheduled, to see how the job copes with it.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import cached_property, partial

from trainshed.model.errors import is_disk_full
from trainshed.model.jobs import events
from trainshed.model.jobs.ending import Ending, EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import AgentOrder, HaltRequested
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.policies.due_orders import due_orders
from trainshed.model.plans.secret_mask import SecretMask
from trainshed.service.jobs.attempts.conclusion import Conclusion
from trainshed.service.jobs.attempts.faults import FaultSchedule
from trainshed.service.jobs.attempts.folders import attempt_folder
from trainshed.service.jobs.attempts.host_plans import HostPlans
from trainshed.service.jobs.attempts.spool_reader import MakeSpoolReader, ReadEntry
from trainshed.service.jobs.disk_guard import DiskGuard, disk_full_ending
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.placement.api import AgentConnection, Placement
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.system.files import remove_tree
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace

_log = logging.getLogger(__name__)
# The first host to fail has often only lost a peer. This gives that peer time to end with its own error.
_GRACE_AFTER_FAILURE_S = 2
_FOUND_DEAD_WITHIN_S = 10  # A host that is gone so soon after we began to watch it had died before that.
_LOST = Ending(
    kind=EndingKind.HOST_LOST, message="The host was lost: its agent was killed, or the machine restarted."
)
_SLOW_PATTERN = "The log pattern of a scheduled fault took too long on the job's output, and was dropped."


class Supervisor:
    """Follows the hosts of one attempt, and sends them their orders."""

    def __init__(
        self,
        home: Home,
        ledger: Ledger,
        placement: Placement,
        plans: HostPlans,
        make_spool_reader: MakeSpoolReader,
        conclusion: Conclusion,
        disk_guard: DiskGuard,
        reserve: DiskReserve,
        job: Job,
        halt: Callable[[HaltRequested], None],
        on_new_phase: Callable[[], None],
    ) -> None:
        """Supervise the job's running attempt.

        The scheduler gives the two callbacks. `halt` ends the attempt early, and is called when a fault is due.
        `on_new_phase` is called when a host enters a phase, so that the job's time limit is set afresh.
        """
        self._home = home
        self._ledger = ledger
        self._placement = placement
        self._plans = plans
        self._make_spool_reader = make_spool_reader
        self._conclusion = conclusion
        self._disk_guard = disk_guard
        self._reserve = reserve  # Repeats a write that fails, as on a full disk.
        self._halt = halt
        self._on_new_phase = on_new_phase

        self._job_id = job.id
        self._attempt = len(job.attempts)
        self._started_at = time.time()
        self._agents: dict[str, AgentConnection] = {}  # By host.
        # The time of each host's latest spool entry.
        self._heard_at = dict.fromkeys(job.spec.hosts, job.modified_at)
        # The hosts whose spools may still hold entries from before we started.
        self._hosts_catching_up = set(job.spec.hosts)
        self._sent_orders: set[tuple[str, AgentOrder]] = set()  # Each with the host that has had it.
        self._fault_timer: asyncio.TimerHandle | None = None  # Fires the next scheduled fault.
        # When a host fails, the others get a grace period. This timer ends it, and adds the order that ends them.
        self._grace_timer: asyncio.TimerHandle | None = None
        self._orders_after_failure: list[AgentOrder] = []
        self._aborted_with: Ending | None = None  # Set once the disk guard has had all hosts killed.

    async def run(self) -> None:
        """Return once the attempt's ending is recorded. After a failure, it can be called again."""
        if self._job.attempts[self._attempt - 1].ending is None:
            await self._watch_hosts()
            await self._conclusion.end_attempt(self._job_id, self._is_ending)

    def send_due_orders(self) -> None:
        """Send the hosts whatever orders follow from the job's record, and that they have not had."""
        job = self._job
        is_transform = job.spec.batch is not None
        due = due_orders(job.attempts[-1], strict=job.spec.options.strict, independent=is_transform)
        for host, agent in self._agents.items():
            for order in (*due.now, *self._orders_after_failure):
                if (host, order) not in self._sent_orders:
                    self._sent_orders.add((host, order))
                    agent.order(order)
        if due.after_failure and self._grace_timer is None:
            # Until all hosts are ready, no command runs that could end with an error of its own.
            grace_s = _GRACE_AFTER_FAILURE_S if job.attempts[-1].running_at else 0
            self._grace_timer = asyncio.get_running_loop().call_later(
                grace_s, self._end_remaining_hosts, due.after_failure
            )

    def send_order(self, order: AgentOrder) -> None:
        """Send all hosts an order that does not follow from the job's record, even if they have had it before."""
        for agent in self._agents.values():
            agent.order(order)

    @property
    def is_known_to_run(self) -> bool:
        """Whether all earlier spool entries have been applied, and some host still runs."""
        if self._hosts_catching_up:
            return False
        return any(not self._has_ended(host) for host in self._job.spec.hosts)

    @property
    def _job(self) -> Job:
        return self._ledger.get(self._job_id)

    @cached_property
    def _mask(self) -> SecretMask:
        return self._plans.secret_mask(self._job)

    @cached_property
    def _faults(self) -> FaultSchedule:
        return FaultSchedule(self._job)

    async def _watch_hosts(self) -> None:
        watches = [asyncio.ensure_future(self._watch(host)) for host in self._job.spec.hosts]
        try:
            with self._disk_guard.watching(self._job_id, self._abort):
                await asyncio.gather(*watches)
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.wait(watches)  # They must be done with their connections before those are closed.
            for timer in (self._fault_timer, self._grace_timer):
                if timer:
                    timer.cancel()
            self._fault_timer = None
            self._grace_timer = None
            for host in list(self._agents):
                self._agents.pop(host).close()

    async def _watch(self, host: str) -> None:
        """Start or adopt one host's agent, and return once the host's ending is recorded."""
        ending = _LOST  # Recorded only if the host reports no ending of its own.
        try:
            make_plan = partial(self._plans.plan, self._job_id, host)
            self._agents[host] = await self._placement.attach(self._job_id, self._attempt, host, make_plan)
            self.send_due_orders()
            await self._read_spool(host, self._agents[host])
        except AttemptFailed as error:
            ending = Ending(kind=error.kind, message=str(error))
        except Exception as error:
            _log.exception("Lost track of %s on %s.", self._job_id, host)
            if host in self._agents:
                self._agents[host].kill()
            if is_disk_full(error):
                ending = disk_full_ending(self._home)
            else:
                message = f"The service failed to run the host: {error!r}."
                ending = Ending(kind=EndingKind.AGENT_ERROR, message=message)
        self._hosts_catching_up.discard(host)
        if not self._has_ended(host):
            await self._end_host(host, self._aborted_with or ending)

    async def _read_spool(self, host: str, agent: AgentConnection) -> None:
        """Apply the host's spool until the host has ended, or its agent is gone and all is read."""
        # The mask hides secrets in the job's output. One is the attempt's access key, which is stored at its first use.
        mask = await self._reserve.retry_write(lambda: self._mask)
        reader = self._make_spool_reader(self._job, host, agent, mask, self._is_ending)
        is_alive = True
        while not self._has_ended(host):
            self._start_fault_timer()
            batches = await reader.read()
            for batch in batches:
                await reader.apply(batch)
                await self._react(host, batch)
                if self._has_ended(host):
                    break
                await reader.tidy()
                await asyncio.sleep(0)  # A flood of output must not keep requests waiting.
            if not batches:
                self._hosts_catching_up.discard(host)
                if not is_alive:
                    break  # The read above came after the agent's death, so nothing is left.
                is_alive = await agent.wait()
        if self._aborted_with:
            await reader.trim()  # The host's folder will be kept, so free the space that its spool takes.

    async def _react(self, host: str, batch: list[ReadEntry]) -> None:
        """Do what follows from entries that have just been applied."""
        self._heard_at[host] = batch[-1].at
        if batch[-1].at >= self._started_at:
            self._hosts_catching_up.discard(host)
        if any(isinstance(entry.event, events.PhaseEntered) for entry in batch):
            self._on_new_phase()
        self.send_due_orders()
        self._start_fault_timer()
        try:
            for entry in batch:
                is_jobs_output = isinstance(entry.event, events.Printed) and not entry.event.ours
                if is_jobs_output and await self._faults.is_triggered_by(entry.lines):
                    self._fire_fault()
        except TimeoutError:  # From the search for the fault's pattern.
            await self._record(events.Noticed(_SLOW_PATTERN))

    async def _end_host(self, host: str, ending: Ending) -> None:
        """Record the ending of a host that did not report one."""
        if ending.kind is EndingKind.DISK_FULL:
            # The job's /tmp may be what filled the disk.
            workspace = Workspace(attempt_folder(self._home, self._job_id, self._attempt) / host)
            await asyncio.to_thread(remove_tree, workspace.scratch)
        # A host that was gone when we came may have died days ago, and that time is not the job's.
        was_found_dead = time.time() - self._started_at < _FOUND_DEAD_WITHIN_S and not self._aborted_with
        report = events.HostReported(self._attempt, host, events.HostEnded(ending))
        await self._record(report, at=self._heard_at[host] if was_found_dead else None)
        self.send_due_orders()

    def _end_remaining_hosts(self, order: AgentOrder) -> None:
        self._orders_after_failure.append(order)
        self.send_due_orders()

    def _abort(self, ending: Ending) -> None:
        """Kill all hosts at once, and give them this ending. That needs no room on the disk."""
        self._aborted_with = ending
        for agent in self._agents.values():
            agent.kill()

    async def _record(self, event: events.JobEvent, at: float | None = None) -> None:
        await self._reserve.retry_write(partial(self._ledger.apply, self._job_id, event, at))

    def _has_ended(self, host: str) -> bool:
        return self._job.attempts[-1].hosts[host].ending is not None

    def _is_ending(self) -> bool:
        """Return whether the attempt was told to end, so that it must not wait for room on the disk."""
        return self._aborted_with is not None or self._job.attempts[-1].halt is not None

    def _start_fault_timer(self) -> None:
        due_at = self._faults.due_at(self._job.attempts[-1])
        if due_at is not None and self._fault_timer is None:
            self._fault_timer = asyncio.get_running_loop().call_later(due_at - time.time(), self._fire_fault)

    def _fire_fault(self) -> None:
        attempt = self._job.attempts[-1]
        is_running = any(host.phase is events.Phase.RUNNING for host in attempt.hosts.values())
        if is_running and attempt.halt is None:
            self._halt(self._faults.request())


# A Supervisor with the service's parts already given. It takes the last three arguments.
MakeSupervisor = Callable[[Job, Callable[[HaltRequested], None], Callable[[], None]], Supervisor]
