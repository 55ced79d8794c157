"""Creates, updates and deletes endpoints. Each change is on the disk before it is acknowledged.

A deployment is an endpoint's own copy of a config and its models. The `live` one takes the requests, and the
`pending` one is starting. This file changes an endpoint's record, and three helpers of each endpoint act on it:

- The controller starts and stops the replicas, the jobs that run the model servers.
- The router chooses a replica for each request.
- The queue carries out asynchronous invocations.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from trainshed.model.errors import NotFound
from trainshed.model.inference.endpoints.records import (
    Deployment,
    Endpoint,
    EndpointConfig,
    EndpointStatus,
    Replica,
)
from trainshed.model.inference.models import Model
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.sagemaker.endpoints.create import (
    with_retained_properties,
    with_weights_and_capacities,
)
from trainshed.protocol.sagemaker.endpoints.unserved import deployment_notices
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.endpoints.controller import EndpointController
from trainshed.service.controllers.resources import Resources
from trainshed.service.jobs.actions import Jobs
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.process.tasks import Tasks
from trainshed.service.process.waiters import Waiters
from trainshed.service.results.ownership import require_control
from trainshed.service.serving.async_queue import AsyncQueue
from trainshed.service.serving.capture import Capturer
from trainshed.service.serving.router import Router
from trainshed.service.serving.traffic import Traffic
from trainshed.store.keys import Key
from trainshed.store.records.catalog import Creation
from trainshed.store.store import Store

_WAIT_FOR_DELETION_S = 5
_WAIT_FOR_SUSPENSION_S = 45
_LOOK_AGAIN_S = 1


class Endpoints(Resources[Endpoint]):
    """The endpoints and their configs."""

    def __init__(
        self,
        store: Store,
        waiters: Waiters,
        jobs: Jobs,
        models: Resources[Model],
        config: LiveConfig,
        reserve: DiskReserve,
        tasks: Tasks,
    ) -> None:
        super().__init__(store, waiters, Kind.ENDPOINT, Endpoint)
        self.configs = Resources(store, waiters, Kind.ENDPOINT_CONFIG, EndpointConfig)
        self.traffic = Traffic(store)
        self.capturer = Capturer(store.objects, tasks)
        # Both go by the endpoint's name, and have an entry from its creation until it is gone.
        self.routers: dict[str, Router] = {}
        self.queues: dict[str, AsyncQueue] = {}
        self._jobs = jobs
        self._models = models
        self._config = config
        self._reserve = reserve
        self._tasks = tasks
        self._is_suspended = False
        # The token of each endpoint's latest update. A client's retry of a request has the same token.
        self._update_tokens: dict[str, str | None] = {}

    def adopt(self) -> None:
        """Start a controller for each endpoint that the last service left."""
        for endpoint in self.all():
            self._start_controller(endpoint)

    def all(self) -> list[Endpoint]:
        """Return every endpoint, oldest first."""
        return sorted(self.table.needing_controllers(), key=lambda endpoint: endpoint.created_at)

    def replicas(self, name: str) -> list[Replica]:
        """Return the running replicas and the latest ended ones, oldest first."""
        return self.table.children(name, Replica)

    async def create(self, request: Document, key: Key, region: str, token: str | None) -> Ref:
        """Record and start the endpoint of a CreateEndpoint request. A retry with the same token does nothing."""
        ref = Ref(Kind.ENDPOINT, request["EndpointName"])
        if not self._store.catalog.was_created_with(ref, token):
            self._store.catalog.require_free_name(ref)
            policy = request.get("DeploymentConfig")
            pending = self._deployment(
                request["EndpointConfigName"], generation=0, region=region, policy=policy
            )
            endpoint = Endpoint(
                name=ref.name,
                region=region,
                created_by=key.submitter,
                created_at=pending.started_at,
                modified_at=pending.started_at,
                pending=pending,
                deployment_config=policy,
            )
            self.add(endpoint, Creation(request, read_tags(request), token))
            self._start_controller(endpoint)
        await self._store.database.durable()
        return ref

    async def deploy(self, request: Document, key: Key, token: str | None) -> Ref:
        """Start the new config of an UpdateEndpoint request beside the live one."""

        def changes(endpoint: Endpoint, live: Deployment) -> dict[str, Any]:
            if request["EndpointConfigName"] == live.config_name and not self._config_is_newer(live):
                raise InvalidRequest(
                    f'Cannot update endpoint "{endpoint.arn}" with the currently in use'
                    f' endpoint configuration "{live.config_name}".',
                    "Create a new endpoint config.",
                )
            policy = request.get("DeploymentConfig")
            if policy is None and request.get("RetainDeploymentConfig"):
                policy = endpoint.deployment_config
            pending = self._deployment(
                request["EndpointConfigName"],
                generation=endpoint.revision + 1,  # Revisions only grow, so no earlier deployment has this.
                region=endpoint.region,
                policy=policy,
            )
            is_asynchronous = pending.asynchronous is not None
            if is_asynchronous != (live.asynchronous is not None):
                raise InvalidRequest("An update cannot add or remove an AsyncInferenceConfig.")
            variants = with_retained_properties(
                pending.variants, live.variants, request, is_asynchronous=is_asynchronous
            )
            pending = replace(pending, variants=variants)
            return {"pending": pending, "deployment_config": policy}

        return await self._begin_update(request["EndpointName"], key, token, changes)

    async def rescale(self, request: Document, key: Key, token: str | None) -> Ref:
        """Apply an UpdateEndpointWeightsAndCapacities request. The replicas that run are kept."""

        def changes(_endpoint: Endpoint, live: Deployment) -> dict[str, Any]:
            variants = with_weights_and_capacities(
                live.variants,
                request["DesiredWeightsAndCapacities"],
                is_asynchronous=live.asynchronous is not None,
            )
            return {"pending": replace(live, variants=variants, started_at=time.time())}

        return await self._begin_update(request["EndpointName"], key, token, changes)

    async def delete(self, name: str) -> None:
        """Have the endpoint stop its replicas and go. This waits a little, which usually frees the name."""
        if self.get(name).state is not EndpointStatus.DELETING:
            self.update(name, state=EndpointStatus.DELETING)
        router = self.routers[name]
        await self._store.database.durable()
        deadline = time.monotonic() + _WAIT_FOR_DELETION_S
        # The router goes when the endpoint is gone. Another one under this name would be a new endpoint's.
        while self.routers.get(name) is router and time.monotonic() < deadline:
            await self.next_change(name, deadline - time.monotonic())

    async def suspend_all(self) -> None:
        """Stop every replica, and start no more. The next service starts them again."""
        self._is_suspended = True
        for name in self.routers:
            self._waiters.wake(Ref(Kind.ENDPOINT, name))
        deadline = time.monotonic() + _WAIT_FOR_SUSPENSION_S
        while time.monotonic() < deadline:
            running = self._running_job_ids()
            if not running:
                return
            await self._waiters.next_change(running, _LOOK_AGAIN_S)

    async def close(self) -> None:
        """Store the counts of invocations and the captured data that are still in memory."""
        self.traffic.save()
        await self.capturer.write()

    def _running_job_ids(self) -> list[str]:
        """Return the ids of all replicas' jobs that have not ended, or are about to be created."""
        job_ids = []
        for name in self.routers:
            for replica in self.replicas(name):
                if replica.ended_at is None and not self._has_ended(replica.job_id):
                    job_ids.append(replica.job_id)
        return job_ids

    def _has_ended(self, job_id: str) -> bool:
        return self._store.jobs.exists(job_id) and self._jobs.by_id(job_id).status.is_final

    async def _begin_update(
        self,
        name: str,
        key: Key,
        token: str | None,
        changes: Callable[[Endpoint, Deployment], dict[str, Any]],
    ) -> Ref:
        """Set an endpoint to Updating, unless this is a retry.

        `changes` is given the endpoint and its live deployment, and returns the record's new fields.
        """
        endpoint = self.get(name)
        require_control(key, name, endpoint.submitter, "update")
        is_retry = token is not None and token == self._update_tokens.get(name)
        if not is_retry:
            if endpoint.state is EndpointStatus.FAILED:
                raise InvalidRequest(
                    f'Cannot update failed endpoint "{endpoint.arn}".', "Delete it, and deploy again."
                )
            if endpoint.live is None or endpoint.state.is_changing:
                raise InvalidRequest(
                    f'Cannot update in-progress endpoint "{endpoint.arn}".', "Wait until it is InService."
                )
            self.update(
                name,
                state=EndpointStatus.UPDATING,
                rejected=None,
                failure_reason=None,
                failed_job_id=None,
                **changes(endpoint, endpoint.live),
            )
            self._update_tokens[name] = token
        await self._store.database.durable()
        return endpoint.ref

    def _config_is_newer(self, live: Deployment) -> bool:
        """Return whether the live deployment's config has been deleted since, and made again under its name."""
        ref = Ref(Kind.ENDPOINT_CONFIG, live.config_name)
        return self._store.catalog.exists(ref) and self.configs.get(ref.name).created_at > live.started_at

    def _deployment(
        self, config_name: str, generation: int, region: str, policy: Document | None
    ) -> Deployment:
        """Return a copy of a config and its models. Raises InvalidRequest if one of them is gone."""
        try:
            config = self.configs.get(config_name)
        except NotFound:
            arn = Ref(Kind.ENDPOINT_CONFIG, config_name).arn(region)
            raise InvalidRequest(f'Could not find endpoint configuration "{arn}".') from None
        models = self.models_of(config)
        model_notices = [notice for model in models.values() for notice in model.notices]
        return Deployment(
            generation=generation,
            started_at=time.time(),
            config_name=config.name,
            config_request=self._store.catalog.request(config.ref),
            variants=config.variants,
            models=models,
            asynchronous=config.asynchronous,
            capture=config.capture,
            notices=(*model_notices, *config.notices, *deployment_notices(policy)),
        )

    def models_of(self, config: EndpointConfig) -> dict[str, Model]:
        """Return the models that a config names, by name. Raises InvalidRequest if one does not exist."""
        models = {}
        for variant in config.variants:
            try:
                models[variant.model_name] = self._models.get(variant.model_name)
            except NotFound:
                arn = Ref(Kind.MODEL, variant.model_name).arn(config.region)
                raise InvalidRequest(f'Could not find model "{arn}".') from None
        return models

    def _start_controller(self, endpoint: Endpoint) -> None:
        name = endpoint.name
        router = Router(endpoint, partial(self._waiters.wake, endpoint.ref))
        self.routers[name] = router
        self.queues[name] = AsyncQueue(router, self._store, self.traffic, self._tasks)

        async def run() -> None:
            self.queues[name].start_due()  # The last service may have left invocations queued.
            controller = EndpointController(
                router,
                self,
                self._store,
                self._jobs,
                self._reserve,
                self._config,
                is_suspended=lambda: self._is_suspended,
            )
            await controller.run()
            # The controller returns only once the endpoint is deleted. The mark stops the queue from starting more.
            router.endpoint = replace(router.endpoint, is_deleted=True)
            del self.routers[name]
            del self.queues[name]
            self._update_tokens.pop(name, None)
            self.traffic.forget(name)
            self._waiters.wake(endpoint.ref)

        self._tasks.spawn(run, f"endpoint {name}")
