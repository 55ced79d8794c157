"""Follows one attempt from its agents' spools to its ending. A new service does the same to adopt it."""

from __future__ import annotations

import asyncio
import logging
import time
from functools import cached_property, partial
from typing import TYPE_CHECKING

from trainshed.model.errors import is_disk_full
from trainshed.model.jobs import events, retry_policy
from trainshed.model.jobs.ending import Ending, EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import AgentOrder
from trainshed.model.jobs.job import Job
from trainshed.model.plans.secret_mask import SecretMask
from trainshed.service.disk_guard import disk_full_ending
from trainshed.service.jobs import conclusion
from trainshed.service.jobs.faults import FaultSchedule
from trainshed.service.jobs.host_plans import make_mask, make_plan
from trainshed.service.jobs.spool_reader import Entry, SpoolReader
from trainshed.service.placement.api import AgentConnection
from trainshed.system.files import remove_tree
from trainshed.system.workspace import Workspace

if TYPE_CHECKING:
    from trainshed.service.core import Service

_log = logging.getLogger(__name__)
# The first to fail is often a bystander. This gives the culprit time to end with its own error.
_LAST_WORDS_S = 2
_FOUND_DEAD_WITHIN_S = 10
_LOST = Ending(
    kind=EndingKind.HOST_LOST, message="The host was lost: its agent was killed, or the machine restarted."
)
_SLOW_PATTERN = "The log pattern of a scheduled fault took too long on the job's output, and was dropped."


class Supervisor:
    def __init__(self, service: Service, job: Job) -> None:
        self._service = service
        self._job_id, self._attempt = job.id, len(job.attempts)
        self._links: dict[str, AgentConnection] = {}
        self._fault_timer: asyncio.TimerHandle | None = None
        self._failure_timer: asyncio.TimerHandle | None = None
        self._started_at = time.time()
        self._heard_at = dict.fromkeys(job.spec.hosts, job.modified_at)
        self._behind = set(job.spec.hosts)  # The hosts whose spools may hold news from before our time.
        self._given: set[tuple[str, AgentOrder]] = set()
        self._late_orders: list[AgentOrder] = []
        self._aborted_with: Ending | None = None

    async def run(self) -> None:
        """Return once the attempt's ending is recorded. After a failure, it can be called again."""
        if self._job.attempts[self._attempt - 1].ending is None:
            await self._watch_hosts()
            await self._conclude()

    def give_orders(self) -> None:
        """Tell the hosts whatever follows from the job's record, and they have not been told."""
        job = self._job
        orders, after_failure = retry_policy.due_orders(job.attempts[-1], strict=job.spec.options.strict)
        for host, link in self._links.items():
            for order in (*orders, *self._late_orders):
                if (host, order) not in self._given:
                    self._given.add((host, order))
                    link.order(order)
        if after_failure and self._failure_timer is None:
            wait_s = _LAST_WORDS_S if job.attempts[-1].running_at else 0
            self._failure_timer = asyncio.get_running_loop().call_later(
                wait_s, self._end_the_rest, after_failure
            )

    @property
    def has_caught_up(self) -> bool:
        """Not once all hosts have ended: the attempt's own ending is then about to be recorded."""
        return not self._behind and not all(map(self._has_ended, self._job.spec.hosts))

    def order_all(self, order: AgentOrder) -> None:
        for link in self._links.values():
            link.order(order)

    def abort(self, ending: Ending) -> None:
        """Kill all hosts at once, and give them this ending. That needs no room on the disk."""
        self._aborted_with = ending
        for link in self._links.values():
            link.kill()

    def _end_the_rest(self, order: AgentOrder) -> None:
        self._late_orders.append(order)
        self.give_orders()

    @property
    def _job(self) -> Job:
        return self._service.ledger.get(self._job_id)

    @cached_property
    def _mask(self) -> SecretMask:
        return make_mask(self._service, self._job)

    @cached_property
    def _faults(self) -> FaultSchedule:
        return FaultSchedule(self._job)

    async def _watch_hosts(self) -> None:
        watches = [asyncio.ensure_future(self._watch(host)) for host in self._job.spec.hosts]
        try:
            with self._service.disk_guard.watching(self._job_id, self.abort):
                await asyncio.gather(*watches)
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.wait(watches)  # They must have let go of their links before those are closed.
            for timer in filter(None, (self._fault_timer, self._failure_timer)):
                timer.cancel()
            self._fault_timer = self._failure_timer = None
            while self._links:
                self._links.popitem()[1].close()

    async def _watch(self, host: str) -> None:
        ending = _LOST
        try:
            plan = partial(make_plan, self._service, self._job_id, host)
            self._links[host] = await self._service.placement.attach(self._job_id, self._attempt, host, plan)
            self.give_orders()
            await self._follow(host, self._links[host])
        except AttemptFailed as error:
            ending = Ending(kind=error.kind, message=str(error))
        except Exception as error:
            _log.exception("Lost track of %s on %s.", self._job_id, host)
            if host in self._links:
                self._links[host].kill()
            if is_disk_full(error):
                ending = disk_full_ending(self._service.home)
            else:
                ending = Ending(
                    kind=EndingKind.AGENT_ERROR, message=f"The service failed to run the host: {error!r}."
                )
        self._behind.discard(host)
        if not self._has_ended(host):
            await self._end_host(host, self._aborted_with or ending)

    async def _follow(self, host: str, link: AgentConnection) -> None:
        service = self._service
        mask = await service.reserve.insist(lambda: self._mask)
        reader = SpoolReader(service, self._job, host, link, mask=mask, is_ending=self._is_ending)
        alive = True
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
                self._behind.discard(host)
                if not alive:
                    break
                alive = await link.wait()
        if self._aborted_with:
            await reader.trim()  # The host's folder will be kept.

    async def _react(self, host: str, batch: list[Entry]) -> None:
        """Do what follows from entries that have just been applied."""
        self._heard_at[host] = batch[-1].at
        if batch[-1].at >= self._started_at:
            self._behind.discard(host)
        if any(isinstance(entry.event, events.PhaseEntered) for entry in batch):
            self._service.scheduler.watch_deadline(self._job_id)
        self.give_orders()
        self._start_fault_timer()
        try:
            for entry in batch:
                is_jobs_output = isinstance(entry.event, events.Output) and not entry.event.ours
                if is_jobs_output and await self._faults.is_set_off_by(entry.lines):
                    self._fire_fault()
        except TimeoutError:
            await self._record(events.Noticed(_SLOW_PATTERN))

    async def _end_host(self, host: str, ending: Ending) -> None:
        """Record the ending of a host that did not report one."""
        if ending.kind is EndingKind.DISK_FULL:
            # The job's /tmp may be what filled the disk.
            folder = self._service.placement.attempt_folder(self._job_id, self._attempt)
            await asyncio.to_thread(remove_tree, Workspace(folder / host).scratch)
        # A host that was gone when we came may have died days ago, and that time is not the job's.
        was_found_dead = time.time() - self._started_at < _FOUND_DEAD_WITHIN_S and not self._aborted_with
        report = events.HostReported(self._attempt, host, events.HostEnded(ending))
        await self._record(report, self._heard_at[host] if was_found_dead else None)
        self.give_orders()

    async def _conclude(self) -> None:
        service = self._service
        ending = retry_policy.attempt_ending(self._job.attempts[-1])
        try:
            await service.reserve.outlast(
                partial(service.checkpoints.finish_attempt, self._job), self._is_ending
            )
            ended = await service.reserve.outlast(
                partial(conclusion.explain, service, self._job, ending), self._is_ending
            )
            await service.reserve.insist(partial(conclusion.record, service, self._job_id, ended))
        except Exception as error:
            _log.exception("Could not conclude attempt %d of %s.", self._attempt, self._job_id)
            await service.reserve.insist(
                partial(conclusion.record_plainly, service, self._job_id, ending, error)
            )

    async def _record(self, event: events.JobEvent, at: float | None = None) -> None:
        await self._service.reserve.insist(partial(self._service.ledger.apply, self._job_id, event, at))

    def _has_ended(self, host: str) -> bool:
        return self._job.attempts[-1].hosts[host].ending is not None

    def _is_ending(self) -> bool:
        return self._aborted_with is not None or self._job.attempts[-1].halt is not None

    def _start_fault_timer(self) -> None:
        due_at = self._faults.due_at(self._job.attempts[-1])
        if due_at is not None and self._fault_timer is None:
            self._fault_timer = asyncio.get_running_loop().call_later(due_at - time.time(), self._fire_fault)

    def _fire_fault(self) -> None:
        attempt = self._job.attempts[-1]
        if attempt.halt is None and any(
            host.phase is events.Phase.RUNNING for host in attempt.hosts.values()
        ):
            self._service.scheduler.halt(self._job_id, self._faults.request())
