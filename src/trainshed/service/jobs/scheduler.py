"""Starts queued jobs, ends those that must end, and keeps a supervisor on every running attempt."""

from __future__ import annotations

import asyncio
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trainshed.model.account import default_bucket
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import NotFound, WrongState
from trainshed.model.jobs import retry_policy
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
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.planning import job_program
from trainshed.model.scheduling.queue import Demand, Holding
from trainshed.service.jobs.queue import Queue
from trainshed.service.jobs.supervisor import Supervisor
from trainshed.service.placement.api import Appraisal
from trainshed.store.records.usage import KeyUsage

if TYPE_CHECKING:
    from trainshed.service.core import Service

_log = logging.getLogger(__name__)
_RETRY_S = 1


class Scheduler:
    def __init__(self, service: Service) -> None:
        self._service, self._ledger = service, service.ledger
        self._supervisors: dict[str, Supervisor] = {}
        self.queue = Queue(service.keys, KeyUsage(service.database), lambda: service.config)
        self._arrivals: dict[
            str, None
        ] = {}  # The jobs that are still to be checked and queued, oldest first.
        self._demands: dict[str, Demand] = {}  # Of the queued jobs.
        self._unannounced: set[str] = set()  # Queued jobs whose records do not say yet that they wait.
        self._deadline_timers: dict[str, asyncio.TimerHandle] = {}
        self._next_pass: asyncio.TimerHandle | None = None

    @property
    def slots(self) -> int:
        return self._service.placement.slots

    def adopt(self) -> None:
        """Take over what the last service left."""
        for job in list(self._ledger.unfinished.values()):
            if job.running_attempt:
                self._supervise(job)
            else:
                self._arrive(job)
            self.watch_deadline(job.id)
        self.run_queue()

    def enqueue(self, job: Job) -> None:
        """Queue a job that is new, or is to have another attempt."""
        self._arrive(job)
        self.run_queue()

    def halt(self, job_id: str, request: HaltRequested) -> None:
        with self._ledger.changing(job_id) as draft:
            draft.apply(request)
            if draft.job.status.is_final:
                self._service.pools.release(draft.job)
        self.watch_deadline(job_id)
        if supervisor := self._supervisors.get(job_id):
            supervisor.give_orders()
        else:
            self._dequeue(job_id)
            self._schedule_pass(0)

    def as_it_waits(self, job: Job) -> Job:
        """Return the job with its present reason for waiting. Only the first reason is stored."""
        reason = self.queue.reason(job.id)
        if reason is None or job.phase is not Phase.PENDING:
            return job
        waiting = replace(job.transitions[-1], message=reason)
        return replace(job, transitions=(*job.transitions[:-1], waiting))

    def queued_jobs(self) -> list[Job]:
        """Return the jobs that wait, in the order in which they would start. Those in a retry's pause come last."""
        unfinished = self._ledger.unfinished
        paused = [job for job in unfinished.values() if job.is_queued and job.id not in self.queue]
        return [self.as_it_waits(unfinished[job_id]) for job_id in self.queue.in_order()] + paused

    def order(self, job_id: str, order: AgentOrder) -> None:
        if job_id not in self._supervisors:
            raise WrongState(
                f"The job {name_of(job_id)} is not running.",
                hint=f"`trainshed show {name_of(job_id)}` gives its state.",
            )
        self._supervisors[job_id].order_all(order)

    def watch_deadline(self, job_id: str, not_before_s: float = 0) -> None:
        if timer := self._deadline_timers.pop(job_id, None):
            timer.cancel()
        job = self._ledger.unfinished.get(job_id)
        if job and (deadline := retry_policy.next_deadline(job)):
            delay_s = max(deadline[0] - time.time(), not_before_s)
            self._deadline_timers[job_id] = asyncio.get_running_loop().call_later(
                delay_s, self._meet_deadline, job_id
            )

    def run_queue(self) -> None:
        """Start what can start. The time that this takes does not grow with the queue."""
        if self._next_pass:
            self._next_pass.cancel()
            self._next_pass = None
        try:
            for job_id in list(self._arrivals):
                self._admit(job_id)
                del self._arrivals[job_id]
            while self._decide():
                pass  # Other jobs have come to the front.
            self._announce_waits()
        except Exception:
            _log.exception("The queue could not go on, and will try again.")
            self._service.reserve.release()
            self._schedule_pass(_RETRY_S)

    def appraise(self, spec: JobSpec) -> Appraisal:
        job_program(spec, self._service.config)  # Raises for a request that no host could run.
        appraisal = self._service.placement.appraise(spec)
        problems = (appraisal.problem, *self._storage_problems(spec), *self._limit_problems(spec, appraisal))
        return appraisal._replace(problem=next(filter(None, problems), ""))

    def _schedule_pass(self, delay_s: float) -> None:
        if self._next_pass is None:
            self._next_pass = asyncio.get_running_loop().call_later(delay_s, self.run_queue)

    def _arrive(self, job: Job) -> None:
        pause_s = job.not_before - time.time()
        if pause_s > 0:
            asyncio.get_running_loop().call_later(pause_s, self.enqueue, job)
        else:
            self._arrivals[job.id] = None

    def _admit(self, job_id: str) -> None:
        """Queue a job, or fail it if it could only ever wait or could not store its results."""
        job = self._ledger.unfinished.get(job_id)
        if job is None:
            return  # It was stopped meanwhile.
        try:
            appraisal = self.appraise(job.spec)
        except (OSError, sqlite3.OperationalError):
            raise
        except Exception as error:
            # One job's request must not hold up all that come after it.
            _log.exception("The job %s could not be checked.", job.name)
            appraisal = Appraisal(0, f"The request cannot be planned. {error}", "")
        if appraisal.problem:
            with self._ledger.changing(job_id) as draft:
                draft.apply(Rejected(appraisal.problem))
                self._service.pools.release(draft.job)
        else:
            if appraisal.notice:
                self._ledger.apply(job_id, Noticed(appraisal.notice))
            left_s = job.spec.max_runtime_s - job.runtime_s(time.time())
            self._demands[job_id] = Demand(job_id, appraisal.gpus, job.spec.spot, left_s)
            self.queue.add(job, appraisal.gpus + appraisal.cluster_gpus)
            self._unannounced.add(job_id)
        self.watch_deadline(job_id)

    def _dequeue(self, job_id: str) -> None:
        self.queue.discard(job_id)
        self._demands.pop(job_id, None)
        self._unannounced.discard(job_id)

    def _decide(self) -> bool:
        """Carry out one decision on the jobs at the front of the queue. Return whether any started."""
        now = time.time()
        front, over_limit = self.queue.front()
        demands = [self._demands[job_id] for job_id in front if job_id not in over_limit]
        decisions = self._service.placement.decide(demands, list(self._holdings(now)), now)
        for job_id, indexes in decisions.start.items():
            self._start(job_id, indexes)
        for job_id, other in decisions.interrupt.items():
            self.halt(
                job_id, HaltRequested(EndingKind.INTERRUPTED, f"The spot job gave way to {name_of(other)}.")
            )
        self.queue.set_reasons(front, over_limit | decisions.wait)
        return bool(decisions.start)

    def _holdings(self, now: float) -> Iterator[Holding]:
        for job_id in self._supervisors:
            job = self._ledger.unfinished.get(job_id)
            if job and (attempt := job.running_attempt):
                gpus = tuple(gpu.index for gpu in attempt.gpus)
                ends_by = now + job.spec.max_runtime_s - job.runtime_s(now)
                yield Holding(job_id, gpus, job.spec.spot, ends_by, attempt.halt is not None)

    def _announce_waits(self) -> None:
        for job_id in list(self._unannounced):
            if reason := self.queue.reason(job_id):
                self._ledger.apply(job_id, Waiting(reason))
                self._unannounced.discard(job_id)

    def _limit_problems(self, spec: JobSpec, appraisal: Appraisal) -> Iterator[str]:
        gpus, limit = appraisal.gpus + appraisal.cluster_gpus, self.queue.limit(spec.key_id)
        if limit.gpus is not None and gpus > limit.gpus:
            yield (
                f"The job's number of GPUs is {gpus}, and its key's limit is {limit.gpus}."
                " Choose a smaller instance type, or ask the owner to raise key_limits in config.toml."
            )

    def _storage_problems(self, spec: JobSpec) -> Iterator[str]:
        for purpose, location in spec.destinations.items():
            if isinstance(location, S3Location) and not self._service.objects.has_bucket(location.bucket):
                yield (
                    f"The bucket of the {purpose} path {location} does not exist."
                    f" Create it with `trainshed run aws s3 mb s3://{location.bucket}`."
                )
            elif isinstance(location, S3Location) and (
                problem := self._service.objects.links.write_problem(location.bucket)
            ):
                yield f"The {purpose} path {location} cannot be written. {problem}"

    def _start(self, job_id: str, indexes: tuple[int, ...]) -> None:
        service = self._service
        with self._ledger.changing(job_id) as draft:
            draft.apply(AttemptStarted(tuple(gpu for gpu in service.placement.gpus if gpu.index in indexes)))
            service.pools.claim(draft.job)
            if len(draft.job.spec.hosts) > 1:
                service.objects.create_bucket(default_bucket(service.config.region))  # For their parts.
        self._dequeue(job_id)
        self._supervise(draft.job)
        self.watch_deadline(job_id)

    def _supervise(self, job: Job) -> None:
        gpus = len(job.attempts[-1].gpus) or self._service.placement.appraise(job.spec).cluster_gpus
        self.queue.started(job, gpus)
        self._supervisors[job.id] = Supervisor(self._service, job)
        self._service.spawn(partial(self._see_through, job.id, len(job.attempts)), f"attempt of {job.id}")

    async def _see_through(self, job_id: str, attempt: int) -> None:
        await self._supervisors[job_id].run()
        # Nothing from here on may raise, since the job's next attempt may start at any moment.
        del self._supervisors[job_id]
        self.queue.ended(job_id)
        self.watch_deadline(job_id)
        if job := self._ledger.unfinished.get(job_id):
            self._arrive(job)
        self.run_queue()
        self._service.spawn(partial(self._release, job_id, attempt), f"release of {job_id}")

    async def _release(self, job_id: str, attempt: int) -> None:
        service = self._service
        # The spool may go only once what was read from it is on the disk.
        await service.logs.sync(job_id)
        await service.objects.durable()
        keep_files = False
        with suppress(NotFound):  # The job has been deleted meanwhile.
            ending = self._ledger.get(job_id).attempts[attempt - 1].ending
            keep_files = not ending or ending.keeps_files
        await service.placement.release(job_id, attempt, keep_files=keep_files)
        service.reserve.restore()

    def _meet_deadline(self, job_id: str) -> None:
        job = self._ledger.unfinished.get(job_id)
        deadline = job and retry_policy.next_deadline(job)
        try:
            # An ending that waits in a spool counts before a limit does.
            supervisor = self._supervisors.get(job_id)
            if deadline and deadline[0] <= time.time() and (supervisor is None or supervisor.has_caught_up):
                self.halt(job_id, HaltRequested(deadline[1].kind, deadline[1].message))
        finally:
            self.watch_deadline(job_id, not_before_s=0.05)
