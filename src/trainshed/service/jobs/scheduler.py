"""Starts queued jobs, ends those that must end, and keeps a supervisor on every running attempt.

A job takes these steps, and takes them again for each retry:

1. It arrives, which for a retry is after its backoff.
2. `Admission` checks it, and it either fails or joins the queue.
3. A pass of `run_queue` asks the placement which of the jobs at the front can start.
4. A `Supervisor` follows its attempt to the end, and its hosts are then released.

The placement is where hosts run: this machine, or a Ray cluster. The ledger holds the jobs' records.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from trainshed.model.account import default_bucket
from trainshed.model.errors import NotFound, WrongState
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.events import (
    AgentOrder,
    AttemptStarted,
    HaltRequested,
    Noticed,
    Phase,
    Rejected,
    Waiting,
)
from trainshed.model.jobs.job import Job, name_of
from trainshed.model.jobs.policies.deadlines import Deadline, next_deadline
from trainshed.model.jobs.scheduling.queue import Demand, Holding
from trainshed.service.jobs.admission import Admission
from trainshed.service.jobs.attempts.supervisor import MakeSupervisor, Supervisor
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.queue import Queue
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.placement.api import JobNeeds, Placement
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.process.tasks import Tasks
from trainshed.store.store import Store

_log = logging.getLogger(__name__)
_RETRY_S = 1  # The pause after a pass of the queue has failed.
_DEADLINE_RECHECK_S = 0.05  # The pause before a time limit that could not yet be enforced is tried again.


class Scheduler:
    """Decides when each job starts an attempt, and enforces its time limits."""

    def __init__(
        self,
        store: Store,
        config: LiveConfig,
        ledger: Ledger,
        queue: Queue,
        admission: Admission,
        placement: Placement,
        pools: WarmPools,
        make_supervisor: MakeSupervisor,
        reserve: DiskReserve,
        tasks: Tasks,
    ) -> None:
        self._store = store
        self._config = config
        self._ledger = ledger
        self._queue = queue
        self._admission = admission
        self._placement = placement
        self._pools = pools
        self._make_supervisor = make_supervisor
        self._reserve = reserve
        self._tasks = tasks

        # These are all by job id.
        self._arrivals: dict[str, None] = {}  # An ordered set of those still to be checked and queued.
        self._demands: dict[str, Demand] = {}  # Of the queued jobs.
        self._unannounced: set[str] = set()  # Queued, with a record that does not say so yet.
        self._supervisors: dict[str, Supervisor] = {}
        self._deadline_timers: dict[str, asyncio.TimerHandle] = {}

        self._next_pass: asyncio.TimerHandle | None = None  # The next call of `run_queue`, if one is planned.

    def adopt(self) -> None:
        """Take over the jobs that the last service left."""
        for job in list(self._ledger.unfinished.values()):
            if job.running_attempt:
                self._supervise(job)
            else:
                self._arrive(job)
            self._set_deadline_timer(job.id)
        self.run_queue()

    def enqueue(self, job: Job) -> None:
        """Queue a job that is new, or is to have another attempt."""
        self._arrive(job)
        self.run_queue()

    def halt(self, job_id: str, request: HaltRequested) -> None:
        """End a job or its running attempt early. Raises WrongState if there is nothing to end."""
        self._ledger.apply(job_id, request)
        self._set_deadline_timer(job_id)
        if supervisor := self._supervisors.get(job_id):
            supervisor.send_due_orders()
        else:
            self._dequeue(job_id)
            self._schedule_pass(0)

    def send_order(self, job_id: str, order: AgentOrder) -> None:
        """Send an order to all hosts of a running job."""
        if job_id not in self._supervisors:
            name = name_of(job_id)
            raise WrongState(f"The job {name} is not running.", f"`trainshed show {name}` gives its state.")
        self._supervisors[job_id].send_order(order)

    def with_waiting_reason(self, job: Job) -> Job:
        """Return the job with its present reason for waiting. Only the first reason is stored."""
        reason = self._queue.reason(job.id)
        if reason is None or job.phase is not Phase.PENDING:
            return job
        waiting = replace(job.transitions[-1], message=reason)
        return replace(job, transitions=(*job.transitions[:-1], waiting))

    def queued_jobs(self) -> list[Job]:
        """Return the jobs that wait, in the order in which they would start. Those in a retry's pause come last."""
        unfinished = self._ledger.unfinished
        paused = [job for job in unfinished.values() if job.is_queued and job.id not in self._queue]
        return [self.with_waiting_reason(unfinished[job_id]) for job_id in self._queue.in_order()] + paused

    def run_queue(self) -> None:
        """Start what can start. The time that this takes does not grow with the queue."""
        if self._next_pass:
            self._next_pass.cancel()
            self._next_pass = None
        try:
            for job_id in list(self._arrivals):
                self._admit(job_id)
                del self._arrivals[job_id]
            while self._start_front_jobs():
                pass  # Other jobs have come to the front.
            self._announce_waits()
        except Exception:
            _log.exception("The queue could not go on, and will try again.")
            self._reserve.release()  # The cause may be a full disk, so free the room that was set aside.
            self._schedule_pass(_RETRY_S)

    def _schedule_pass(self, delay_s: float) -> None:
        if self._next_pass is None:
            self._next_pass = asyncio.get_running_loop().call_later(delay_s, self.run_queue)

    def _arrive(self, job: Job) -> None:
        """Leave a job for the next pass to admit, or have it come back when its retry's backoff is over."""
        backoff_s = job.not_before - time.time()
        if backoff_s > 0:
            asyncio.get_running_loop().call_later(backoff_s, self.enqueue, job)
        else:
            self._arrivals[job.id] = None

    def _admit(self, job_id: str) -> None:
        """Queue a job, or fail it if it could only ever wait or could not store its results."""
        job = self._ledger.unfinished.get(job_id)
        if job is None:
            return  # It was stopped meanwhile.
        try:
            needs = self._admission.check(job.spec)
        except (OSError, sqlite3.OperationalError):
            raise  # The fault is the machine's and not the job's, so `run_queue` tries again.
        except Exception as error:
            # One job's request must not hold up all that come after it.
            _log.exception("The job %s could not be checked.", job.name)
            needs = JobNeeds(problem=f"The request cannot be planned. {error}")
        if needs.problem:
            self._ledger.apply(job_id, Rejected(needs.problem))
        else:
            if needs.notice:
                self._ledger.apply(job_id, Noticed(needs.notice))
            self._demands[job_id] = Demand(
                job_id,
                gpus=needs.gpus,
                spot=job.spec.spot,
                max_runtime_s=job.time_left_s(time.time()),
                is_replica=job.spec.is_replica,
            )
            self._queue.add(job, needs.all_gpus)
            self._unannounced.add(job_id)
        self._set_deadline_timer(job_id)

    def _dequeue(self, job_id: str) -> None:
        self._queue.discard(job_id)
        self._demands.pop(job_id, None)
        self._unannounced.discard(job_id)

    def _start_front_jobs(self) -> bool:
        """Carry out one decision on the jobs at the front of the queue. Return whether any started."""
        now = time.time()
        # The front is the first few jobs of the queue, which are all that one decision looks at.
        # `over_limit` says, by job, which limit of its submitter's key holds it back.
        front, over_limit = self._queue.front()
        demands = [self._demands[job_id] for job_id in front if job_id not in over_limit]
        decisions = self._placement.decide(demands, list(self._holdings(now)), now)
        for job_id, gpu_indexes in decisions.start.items():
            self._start(job_id, gpu_indexes)
        for job_id, successor_id in decisions.interrupt.items():
            message = f"The spot job gave way to {name_of(successor_id)}."
            self.halt(job_id, HaltRequested(EndingKind.INTERRUPTED, message))
        reasons = over_limit | decisions.wait
        for job_id in decisions.wait:
            demand = self._demands.get(job_id)
            waits_for_gpus = demand and demand.gpus and "GPU" in reasons[job_id]
            if waits_for_gpus:
                reasons[job_id] += self._endpoints_with_gpus()
        self._queue.set_reasons(front, reasons)
        return bool(decisions.start)

    def _endpoints_with_gpus(self) -> str:
        """Return what to add to a wait for GPUs if endpoints hold some, since those never end by themselves."""
        names = set()
        for holding in self._holdings(time.time()):
            keeps_gpus = holding.is_replica and holding.gpus and not holding.leaving
            if keeps_gpus and (endpoint := self._store.catalog.parent_of(holding.job_id)):
                names.add(endpoint.name)
        return "".join(
            f". The endpoint {name} holds a GPU even while it is idle: `trainshed endpoints {name} --delete` frees it"
            for name in sorted(names)
        )

    def _holdings(self, now: float) -> Iterator[Holding]:
        """Yield what each running job holds."""
        for job_id in self._supervisors:
            job = self._ledger.unfinished.get(job_id)
            if job and (attempt := job.running_attempt):
                gpus = tuple(gpu.index for gpu in attempt.gpus)
                yield Holding(
                    job_id,
                    gpus,
                    spot=job.spec.spot,
                    ends_by=now + job.time_left_s(now),
                    leaving=attempt.halt is not None,
                    is_replica=job.spec.is_replica,
                )

    def _announce_waits(self) -> None:
        """Record in each newly queued job what it waits for, which makes it Pending."""
        for job_id in list(self._unannounced):
            if reason := self._queue.reason(job_id):
                self._ledger.apply(job_id, Waiting(reason))
                self._unannounced.discard(job_id)

    def _start(self, job_id: str, gpu_indexes: tuple[int, ...]) -> None:
        gpus = tuple(gpu for gpu in self._placement.gpus if gpu.index in gpu_indexes)
        with self._ledger.updating(job_id) as update:
            update.apply(AttemptStarted(gpus))
            self._pools.claim(update.job)
            if len(update.job.spec.hosts) > 1:
                # Hosts pass their outputs to the first one through this bucket.
                self._store.objects.create_bucket(default_bucket(self._config.current.region))
        self._dequeue(job_id)
        self._supervise(update.job)
        self._set_deadline_timer(job_id)

    def _supervise(self, job: Job) -> None:
        """Count the job as running, and start a supervisor for its latest attempt."""
        # On a cluster the attempt lists no GPUs, since the cluster chooses them.
        gpu_count = len(job.attempts[-1].gpus) or self._placement.check(job.spec).cluster_gpus
        self._queue.started(job, gpu_count)
        self._supervisors[job.id] = self._make_supervisor(
            job, partial(self.halt, job.id), partial(self._set_deadline_timer, job.id)
        )
        self._tasks.spawn(partial(self._run_attempt, job.id, len(job.attempts)), f"attempt of {job.id}")

    async def _run_attempt(self, job_id: str, attempt: int) -> None:
        """Follow an attempt to its end, queue the job again if it is to be retried, and release its hosts."""
        await self._supervisors[job_id].run()
        # Nothing from here on may raise. `Tasks` would call this again, and it might then run the next attempt's
        # supervisor a second time.
        del self._supervisors[job_id]
        self._queue.ended(job_id)
        self._set_deadline_timer(job_id)
        if job := self._ledger.unfinished.get(job_id):
            self._arrive(job)
        self.run_queue()
        self._tasks.spawn(partial(self._release_hosts, job_id, attempt), f"release of {job_id}")

    async def _release_hosts(self, job_id: str, attempt: int) -> None:
        # The spool may go only once what was read from it is on the disk.
        await self._store.logs.sync(job_id)
        await self._store.objects.durable()
        keep_files = False
        with suppress(NotFound):  # The job has been deleted meanwhile.
            ending = self._ledger.get(job_id).attempts[attempt - 1].ending
            keep_files = ending is None or ending.keeps_files
        await self._placement.release(job_id, attempt, keep_files=keep_files)
        self._reserve.restore()  # The disk may now have room to set aside again.

    def _set_deadline_timer(self, job_id: str, not_before_s: float = 0) -> None:
        """Replace the job's timer by one for its next time limit, if it has one."""
        if timer := self._deadline_timers.pop(job_id, None):
            timer.cancel()
        if deadline := self._next_deadline(job_id):
            delay_s = max(deadline.at - time.time(), not_before_s)
            self._deadline_timers[job_id] = asyncio.get_running_loop().call_later(
                delay_s, self._enforce_deadline, job_id
            )

    def _enforce_deadline(self, job_id: str) -> None:
        """Halt the job if its time limit has passed. Whatever happens, set its timer again."""
        deadline = self._next_deadline(job_id)
        supervisor = self._supervisors.get(job_id)
        try:
            if deadline is None or deadline.at > time.time():
                return
            if supervisor is not None and not supervisor.is_known_to_run:
                return  # It may have ended in time, with the ending still unread in a host's spool.
            self.halt(job_id, HaltRequested(deadline.ending.kind, deadline.ending.message))
        finally:
            self._set_deadline_timer(job_id, not_before_s=_DEADLINE_RECHECK_S)

    def _next_deadline(self, job_id: str) -> Deadline | None:
        job = self._ledger.unfinished.get(job_id)
        return next_deadline(job) if job else None
