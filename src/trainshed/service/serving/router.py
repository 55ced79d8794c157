"""Chooses the variant and the replica for each of an endpoint's requests. All that it needs is in memory.

For each request, `proxy.py` takes these steps:

1. It calls `choose_variant` and `require_room`, and enters `counting_request`.
2. It calls `pick` for a replica, and `wait_for_replica` while there is none.
3. It sends the request inside `using`.

A deployment is what an endpoint runs for one config, and its generation is its number. During an update, replicas of
two deployments run, and only those of the live one get new requests.
"""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from trainshed.model.inference.endpoints.reconcile import Load, backoff, replicas_of
from trainshed.model.inference.endpoints.records import Deployment, Endpoint, EndpointStatus, Replica, Variant
from trainshed.model.jobs.job import Job
from trainshed.protocol.sagemaker.endpoints.describe import crash_loop_message
from trainshed.service.process.waiters import wait_for_event
from trainshed.service.serving.errors import InvalidInvocation, ModelNotReady, NoReplica, Throttled
from trainshed.service.serving.replica_client import UNREACHABLE_PAUSE_S, ReplicaClient

MAX_REQUESTS_PER_REPLICA = 128


class Router:
    """One endpoint's requests and ready replicas. Its controller keeps it up to date."""

    def __init__(self, endpoint: Endpoint, wake_controller: Callable[[], None]) -> None:
        self.endpoint = endpoint
        self.replicas: Sequence[Replica] = ()
        self.clients: dict[int, ReplicaClient] = {}  # By the replica's number.
        self._wake_controller = wake_controller
        self._ready: frozenset[int] = frozenset()  # The numbers of the replicas whose servers are up.
        self._changed = asyncio.Event()

        # These are by variant.
        self._serving: dict[str, list[ReplicaClient]] = {}  # The replicas that take new requests.
        self._requests: Counter[str] = Counter()  # Waiting or in flight.
        self._last_used_at: dict[str, float] = {}

    def update(self, endpoint: Endpoint, replicas: Sequence[Replica], jobs: Mapping[str, Job]) -> None:
        """Take over the present records. `jobs` has the unfinished ones, by id."""
        self.endpoint = endpoint
        self.replicas = replicas
        running = {each.number: each for each in replicas if each.ended_at is None and each.job_id in jobs}
        self._ready = frozenset(
            number for number, each in running.items() if jobs[each.job_id].server_addresses
        )
        for number, replica in running.items():
            if number in self.clients:
                self.clients[number].record = replica
            elif number in self._ready and replica.is_active:
                self._connect(replica, jobs[replica.job_id])
        for number, client in list(self.clients.items()):
            if number not in running and not client.in_flight:
                del self.clients[number]  # Its idle connections expire.

        self._serving = {}
        for number, client in self.clients.items():
            is_live = endpoint.live is not None and client.record.generation == endpoint.live.generation
            if is_live and number in self._ready and client.record.is_active:
                self._serving.setdefault(client.record.variant, []).append(client)
        # Wake the requests that wait for a replica. Later ones wait for the next update.
        self._changed.set()
        self._changed = asyncio.Event()

    def load(self) -> Load:
        """Return what is ready and in use, from which the controller decides which replicas to start and stop."""
        now = time.time()
        return Load(
            ready=self._ready,
            busy=frozenset(number for number, client in self.clients.items() if client.in_flight),
            last_used_at=self._last_used_at | {name: now for name, count in self._requests.items() if count},
        )

    @property
    def live(self) -> Deployment:
        """The deployment that takes requests. Raises InvalidInvocation if there is none."""
        endpoint = self.endpoint
        if endpoint.live is None or endpoint.state is EndpointStatus.DELETING:
            raise InvalidInvocation(
                f"Endpoint {endpoint.name} is not in service: its status is {endpoint.state.value}.",
                endpoint.failure_reason or "",
            )
        return endpoint.live

    def choose_variant(self, name: str | None) -> Variant:
        """Return the variant of this name, or one that is drawn by weight."""
        variants = self.live.variants
        if name is not None:
            if variant := self.live.variant(name):
                return variant
            raise InvalidInvocation(
                f"Variant {name} not found for endpoint {self.endpoint.name}.",
                f"It has {', '.join(each.name for each in variants)}.",
            )
        if len(variants) == 1:
            return variants[0]
        return random.choices(variants, [variant.weight for variant in variants])[0]

    def require_room(self, variant: Variant) -> None:
        """Raise Throttled if the variant has as many requests as it may have."""
        limit = MAX_REQUESTS_PER_REPLICA * variant.count
        if variant.serverless:
            limit = variant.serverless.max_concurrency
        if self._requests[variant.name] >= limit:
            raise Throttled(
                f"The variant {variant.name} has {limit} requests in progress, which is its limit.",
                "Try again, or give it more capacity.",
            )

    @contextmanager
    def counting_request(self, variant: Variant) -> Iterator[None]:
        """Count a request toward the variant's limit in the block, and keep the variant awake."""
        self._requests[variant.name] += 1
        try:
            yield
        finally:
            self._requests[variant.name] -= 1
            self._last_used_at[variant.name] = time.time()

    def pick(self, variant: Variant) -> ReplicaClient | None:
        """Return the replica for a request, or None if none can take it now."""
        now = time.monotonic()
        clients = [each for each in self._serving.get(variant.name, ()) if each.unreachable_until <= now]
        if len(clients) <= 1:
            return clients[0] if clients else None
        random.shuffle(clients)  # Or the first would get all requests while the load is light.
        if variant.random_routing:
            return clients[0]
        return min(clients, key=lambda client: client.in_flight)

    async def wait_for_replica(self, variant: Variant, deadline: float, *, outwaits_crashes: bool) -> None:
        """Wait for a change that may bring a replica. Raises once the monotonic `deadline` has passed.

        If the variant's replicas keep crashing, it raises at once, unless `outwaits_crashes` is set.
        """
        own = replicas_of(self.live, variant, self.replicas)
        crash_message = crash_loop_message(own, count=1)  # None if a replica is ready, or none has crashed.
        is_late = time.monotonic() >= deadline
        if not any(replica.is_active for replica in own):
            self._wake_controller()  # The variant may have been scaled to zero while it was idle.
        # One crash of each replica may be an accident, after which the next one is worth the wait.
        pause = backoff(own)
        is_crash_loop = pause is not None and pause.crashes > max(variant.count, 1)
        gives_up_early = is_crash_loop and not outwaits_crashes
        if crash_message and (is_late or gives_up_early):
            raise NoReplica(f"The variant {variant.name} has no working replica. {crash_message}")
        if is_late and variant.serverless:
            raise ModelNotReady(f"The variant {variant.name} is still loading its model.", "Try again.")
        if is_late:
            raise NoReplica(f"The variant {variant.name} has no ready replica yet.", "Try again.")
        # If the variant has serving replicas, `pick` found them all unreachable. That wears off with no update.
        wait_s = UNREACHABLE_PAUSE_S if variant.name in self._serving else deadline - time.monotonic()
        await wait_for_event(self._changed, wait_s)

    @contextmanager
    def using(self, client: ReplicaClient) -> Iterator[None]:
        """Keep a replica from being stopped in the block."""
        client.in_flight += 1
        try:
            yield
        finally:
            client.in_flight -= 1
            # The controller may be waiting for this request to end, or may have a hung replica to replace.
            is_drained = not client.in_flight and client.record.number not in self._ready
            if is_drained or client.record.is_retired or client.is_hung:
                self._wake_controller()

    def _connect(self, replica: Replica, job: Job) -> None:
        """Add a client for a replica that has become ready, with the model that its deployment gives it."""
        for deployment in self.endpoint.deployments:
            variant = deployment.variant(replica.variant)
            if variant and deployment.generation == replica.generation:
                model = deployment.models[variant.model_name]
                client = ReplicaClient(replica, model, job.server_addresses, job.model_store_address)
                self.clients[replica.number] = client
                # A new service cannot know when the replica was last used.
                self._last_used_at.setdefault(variant.name, time.time())
                return
