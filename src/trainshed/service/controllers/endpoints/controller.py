"""Keeps one endpoint's replicas as its record wants them. `reconcile.decide` says how.

A replica is one instance of the endpoint, and runs as a job. To retire one is to send it no new requests, before it
is stopped. The live deployment is the one that serves. A pending one is starting, and is either promoted to live or
rejected. Deployments and replicas of the same generation run the same models.

`Controller.run` calls `resume` once. Then it calls `observe` and `act` in turn, and waits for a change whenever `act`
has nothing to do.
"""

import os
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from trainshed.model.errors import NotFound
from trainshed.model.inference.endpoints.queued import LONGEST_TIMEOUT_S
from trainshed.model.inference.endpoints.reconcile import STABLE_AFTER_S, Start, Steps, decide
from trainshed.model.inference.endpoints.records import Endpoint, EndpointStatus, Replica
from trainshed.model.inference.replicas import replica_spec
from trainshed.model.jobs.ending import PLATFORM_FAULTS, STOPS, EndingKind
from trainshed.model.jobs.job import Job, Status, name_of, new_job_id
from trainshed.protocol.sagemaker.common.job_request import JobRequest
from trainshed.service.controllers.base import Controller
from trainshed.service.controllers.resources import Resources
from trainshed.service.jobs.actions import Jobs
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.serving.replica_client import MAX_TIMEOUTS_IN_A_ROW
from trainshed.service.serving.router import Router
from trainshed.store.store import Store

ENDED_REPLICAS_KEPT = 20
_MAX_NAME_STEM_LENGTH = 54  # A job's name has 63 characters at most, and a replica's suffix takes 9.
# These endings do not show that a model cannot load.
_ACCIDENTS = PLATFORM_FAULTS | STOPS | {EndingKind.INTERRUPTED}
_HUNG = f"It let {MAX_TIMEOUTS_IN_A_ROW} requests in a row time out, so it was replaced."


class EndpointController(Controller[Endpoint]):
    """Starts, retires and stops the replicas of one endpoint, and keeps its router up to date."""

    def __init__(
        self,
        router: Router,
        resources: Resources[Endpoint],
        store: Store,
        jobs: Jobs,
        reserve: DiskReserve,
        config: LiveConfig,
        is_suspended: Callable[[], bool],
    ) -> None:
        super().__init__(router.endpoint.name, resources, store, jobs, reserve)
        self._router = router
        self._config = config
        self._is_suspended = is_suspended  # True once `Endpoints.suspend_all` wants every replica stopped.
        self._replicas = {each.number: each for each in resources.table.children(self.name, Replica)}
        self._steps = Steps()  # The latest decision.

    async def resume(self) -> None:
        """Create any missing job of a replica that has neither ended nor been retired."""
        for replica in self._running:
            if replica.is_active:
                await self._create_replicas_job(replica)

    def observe(self) -> Endpoint:
        """Take the steps that need no waiting, deciding afresh after each, and return the endpoint's record."""
        jobs = self._follow_jobs()
        while True:
            endpoint = self.resources.get(self.name)
            replicas = list(self._replicas.values())
            # Nothing is awaited from here on, so no request goes to a replica after it has been retired.
            self._router.update(endpoint, replicas, jobs)
            steps = decide(
                endpoint,
                replicas,
                self._router.load(),
                now=time.time(),
                idle_s=self._config.current.serverless_idle_s,
                is_suspended=self._is_suspended(),
            )
            self._steps = steps  # For `act`, which starts the replicas.
            if steps.promote:
                self.resources.update(
                    self.name, state=EndpointStatus.IN_SERVICE, live=endpoint.pending, pending=None
                )
            elif steps.reject:
                self._reject(steps.reject.failure or "", steps.reject.job_id)
            elif steps.retire:
                for replica in steps.retire:
                    self._save(replace(replica, is_retired=True))
            elif stoppable := [each for each in steps.stop if jobs[each.job_id].status is Status.IN_PROGRESS]:
                for replica in stoppable:
                    self.jobs.halt(replica.job_id, f"The endpoint {self.name} no longer needs this replica.")
                jobs = self._follow_jobs()  # A queued job ends at once.
            elif steps.remove:
                self.store.catalog.delete(endpoint.ref)
                return replace(endpoint, is_deleted=True)
            else:
                return endpoint

    async def act(self, resource: Endpoint) -> bool:
        """Start one replica, or else delete the oldest of too many ended ones. Return False if neither is due."""
        ended = [replica for replica in self._replicas.values() if replica.ended_at is not None]
        if self._steps.start:
            await self._start_replica(self._steps.start[0])
        elif len(ended) > ENDED_REPLICAS_KEPT:
            await self._forget(min(ended, key=lambda replica: replica.ended_at or 0))
        else:
            return False
        return True

    def running_job_ids(self) -> list[str]:
        return [replica.job_id for replica in self._running]

    def record_failure(self, reason: str) -> None:
        if self.resources.get(self.name).pending:
            self._reject(reason, job_id=None)

    def seconds_to_next_timer(self, resource: Endpoint) -> float:
        return self._steps.look_again_at - time.time()

    @property
    def _running(self) -> list[Replica]:
        return [replica for replica in self._replicas.values() if replica.ended_at is None]

    def _follow_jobs(self) -> dict[str, Job]:
        """Bring the replicas' records up to date, and return the jobs of those that still run, by id."""
        jobs = {}
        for before in self._running:
            try:
                job = self.jobs.by_id(before.job_id)
            except NotFound:
                self._save(replace(before, ended_at=time.time()))
                continue
            replica = self._updated(before, job)
            if replica != before:
                self._save(replica)
            if replica.ended_at is None:
                jobs[job.id] = job
        return jobs

    def _updated(self, replica: Replica, job: Job) -> Replica:
        """Return a replica's record as its job stands now."""
        client = self._router.clients.get(replica.number)
        replica = replace(replica, ready_at=job.ready_at)
        if job.ending is None:
            if replica.is_active and client and client.is_hung:
                return replace(replica, is_retired=True, failure=_HUNG)
            if job.status is Status.STOPPING and replica.is_active:
                return replace(replica, is_retired=True)  # Somebody has stopped it by hand.
            return replica
        ended_at = job.ended_at or time.time()
        has_lasted = job.ready_at is not None and ended_at - job.ready_at >= STABLE_AFTER_S
        has_answered = client is not None and client.has_answered
        replica = replace(replica, ended_at=ended_at, was_stable=has_lasted or has_answered)
        if replica.is_retired:
            return replica
        return replace(
            replica,
            failure=_failure_of(job),
            failed_to_load=job.ready_at is None and job.ending.kind not in _ACCIDENTS,
        )

    def _reject(self, reason: str, job_id: str | None) -> None:
        """Give the pending deployment up. `job_id` is the replica whose log has the cause."""
        endpoint = self.resources.get(self.name)
        self.resources.update(
            self.name,
            state=EndpointStatus.IN_SERVICE if endpoint.live else EndpointStatus.FAILED,
            pending=None,
            rejected=endpoint.pending,
            failure_reason=reason,
            failed_job_id=job_id,
        )

    async def _start_replica(self, start: Start) -> None:
        suffix = os.urandom(4).hex()
        replica = Replica(
            number=max(self._replicas, default=0) + 1,
            job_id=new_job_id(f"{self.name[:_MAX_NAME_STEM_LENGTH].rstrip('-')}-{suffix}"),
            generation=start.deployment.generation,
            variant=start.variant.name,
            log_stream=f"{start.variant.name}/i-{suffix}",
            created_at=time.time(),
        )
        await self.reserve.retry_write(partial(self._save, replica))
        await self._create_replicas_job(replica)

    async def _create_replicas_job(self, replica: Replica) -> None:
        problem = await self.create_job(
            replica.job_id,
            partial(self._job_request, replica),
            gives_up=lambda: self.resources.get(self.name).state is EndpointStatus.DELETING,
        )
        if problem:
            failure = f"Its job could not be created. {problem}"
            failed = replace(replica, ended_at=time.time(), failure=failure, failed_to_load=True)
            await self.reserve.retry_write(partial(self._save, failed))

    def _job_request(self, replica: Replica) -> JobRequest:
        """Return the request for a replica's job. Raises NotFound if its deployment is gone."""
        endpoint = self.resources.get(self.name)
        # A change of counts keeps the generation, so both deployments may match. The pending one is tried first,
        # since only it limits how long the replica may be queued.
        for deployment in reversed(endpoint.deployments):
            variant = deployment.variant(replica.variant)
            if variant and deployment.generation == replica.generation:
                spec = replica_spec(
                    deployment.models[variant.model_name],
                    name=name_of(replica.job_id),
                    instance_type=variant.instance_type,
                    submitter=endpoint.submitter,
                    log_group=endpoint.log_group,
                    log_stream=replica.log_stream,
                    startup_timeout_s=variant.startup_timeout_s,
                    longest_request_s=LONGEST_TIMEOUT_S if deployment.asynchronous else 0,
                    warm=variant.count == 0,  # Such a variant starts its replica on demand.
                )
                if deployment is endpoint.pending:
                    spec = replace(spec, max_pending_s=variant.capacity_timeout_s)
                return JobRequest(spec, request={}, tags={})
        raise NotFound("Its deployment has been given up.")

    async def _forget(self, replica: Replica) -> None:
        """Delete an old replica with its job and log, so that a crash loop cannot fill the disk."""
        if self.store.jobs.exists(replica.job_id):
            await self.jobs.delete(self.jobs.by_id(replica.job_id), even_if_unuploaded=True)
        await self.reserve.retry_write(partial(self.resources.table.delete_child, self.name, replica.number))
        del self._replicas[replica.number]

    def _save(self, replica: Replica) -> None:
        self.resources.table.save_child(self.name, replica.number, replica.job_id, replica)
        self._replicas[replica.number] = replica


def _failure_of(job: Job) -> str:
    """Return why a replica's job has ended."""
    assert job.ending is not None
    reason = job.failure_reason or job.ending.message
    if job.ending.kind is EndingKind.MAX_PENDING_EXCEEDED:
        return (
            f"{reason} New replicas start beside the old ones, so they need room of their own."
            " Free some, or delete the endpoint and deploy again."
        )
    return reason
