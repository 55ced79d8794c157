"""Takes one invocation through a replica's containers, and counts it. It never touches the database.

The handlers of HTTP requests and the queue of asynchronous ones call `invoke`, which takes these steps:

1. It chooses a variant, and checks that the request suits the variant's model and is within the variant's limits.
2. It picks a replica, or waits for one. If that replica cannot be reached, it picks again.
3. It sends the request through the replica's containers, and yields the answer. A model may have several containers.
   A request passes through all of them in order or, if the model is `direct`, goes to the one that it names.
4. It adds the request to the endpoint's metrics.

An update of the endpoint makes a new deployment live, which has a new `generation` number and its own variants. A
request that is still at step 2 then starts over at step 1.
"""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from msgspec import Struct

from trainshed.model.account import ACCOUNT
from trainshed.model.inference.endpoints.records import Variant
from trainshed.model.inference.endpoints.traffic import FailedInvocation
from trainshed.model.inference.models import Model
from trainshed.service.serving.connection_pool import Body, Exchange, Unreachable
from trainshed.service.serving.container_client import ContainerClient
from trainshed.service.serving.errors import InvalidInvocation, InvocationError, ModelError
from trainshed.service.serving.replica_client import ReplicaClient
from trainshed.service.serving.router import Router
from trainshed.service.serving.traffic import Traffic

MAX_PAYLOAD_BYTES = 6 << 20
MAX_SERVERLESS_PAYLOAD_BYTES = 4 << 20
CUSTOM_ATTRIBUTES = "X-Amzn-SageMaker-Custom-Attributes"
WAIT_FOR_REPLICA_S = 50  # Under the minute after which botocore gives up on an answer.
_US_PER_S = 1e6


class Invocation(Struct, kw_only=True):
    """One request to an endpoint."""

    body: Callable[[], Body]  # A function, since the body is needed afresh for each replica that is tried.
    size_bytes: int
    headers: Mapping[str, str]  # For the container.
    timeout_s: float  # How long a container may take to answer.
    wait_s: float = WAIT_FOR_REPLICA_S  # How long to wait for a replica, or for `target_model` to load.
    # Whether it is asynchronous. If so, its queue limits how many run, and it waits on while replicas crash.
    is_queued: bool = False
    target_variant: str | None = None
    target_model: str | None = None
    target_container: str | None = None


class OpenAnswer(NamedTuple):
    """A container's successful answer, whose body is still to be read."""

    variant: Variant
    container: ContainerClient
    response: Exchange

    def pieces(self) -> AsyncIterator[bytes]:
        return self.container.pieces(self.response)

    async def read(self) -> bytes:
        return await self.container.read(self.response, _payload_limit(self.variant))


@asynccontextmanager
async def invoke(router: Router, traffic: Traffic, invocation: Invocation) -> AsyncIterator[OpenAnswer]:
    """Yield the answer to an invocation. Its replica keeps running until the block ends. Raises InvocationError.

    An InvocationError from the caller's block, which reads the answer, counts as a failure of the invocation too.
    """
    arrived_at = time.monotonic()
    deadline = arrived_at + invocation.wait_s
    variant = router.choose_variant(invocation.target_variant)
    replica = None  # The one that was picked last.
    sent_at = None  # When a replica took the request. It stays None if none did.
    try:
        while True:  # One turn for each deployment that is tried.
            generation = router.live.generation
            indexes = _admit(router, variant, invocation)
            with router.counting_request(variant):  # Toward the variant's limit, also while it waits.
                while replica := await _next_replica(router, variant, invocation, generation, deadline):
                    with router.using(replica):  # So that the replica is not stopped meanwhile.
                        async with AsyncExitStack() as cleanup:
                            sent_at = time.monotonic()
                            try:
                                answer = await _send(replica, indexes, variant, invocation, cleanup)
                            except Unreachable:
                                # Nothing was sent, so pick again, and leave this replica out for a moment.
                                replica.pass_over()
                                sent_at = None
                                continue
                            yield answer
                    replica.has_answered = True  # The controller then counts the replica as stable.
                    return
            # Another deployment went live while the request waited.
            variant = router.choose_variant(invocation.target_variant)
    except InvocationError as error:
        _record_failure(router, traffic, invocation, variant, replica, error)
        raise
    finally:
        _count(router, traffic, variant, arrived_at=arrived_at, sent_at=sent_at)


def _admit(router: Router, variant: Variant, invocation: Invocation) -> range:
    """Check that the variant can take the request, and return the indexes of the containers that it goes through."""
    model = router.live.models[variant.model_name]
    if not invocation.is_queued and invocation.size_bytes > _payload_limit(variant):
        raise InvalidInvocation(f"The body is over this endpoint's limit of {_payload_limit(variant)} bytes.")
    indexes = _choose_containers(model, invocation.target_container)
    is_multi_model = any(model.containers[index].multi_model for index in indexes)
    if is_multi_model and invocation.target_model is None:
        raise InvalidInvocation("This is a multi-model endpoint, so the request needs a TargetModel.")
    if invocation.target_model is not None and not is_multi_model:
        raise InvalidInvocation("This is not a multi-model endpoint, so it takes no TargetModel.")
    if not invocation.is_queued:
        router.require_room(variant)  # Raises if the variant has too many requests already.
    return indexes


def _payload_limit(variant: Variant) -> int:
    return MAX_SERVERLESS_PAYLOAD_BYTES if variant.serverless else MAX_PAYLOAD_BYTES


def _choose_containers(model: Model, target_container: str | None) -> range:
    """Return the index of the container that the request names if the model is `direct`, and otherwise all."""
    if model.direct:
        names = [container.hostname for container in model.containers]
        if target_container not in names:
            raise InvalidInvocation(f"TargetContainerHostname must be one of: {', '.join(names)}.")
        index = names.index(target_container)
        return range(index, index + 1)
    if target_container is not None:
        raise InvalidInvocation(
            f"The model {model.name} takes no TargetContainerHostname.",
            "That needs an InferenceExecutionConfig with the Mode Direct.",
        )
    return range(len(model.containers))


async def _next_replica(
    router: Router, variant: Variant, invocation: Invocation, generation: int, deadline: float
) -> ReplicaClient | None:
    """Return a replica to try, once there is one, or None if the deployment `generation` is no longer live.

    Raises InvocationError if there is none by the `deadline`.
    """
    while router.live.generation == generation:
        if replica := router.pick(variant):
            return replica
        await router.wait_for_replica(variant, deadline, outwaits_crashes=invocation.is_queued)
    return None


async def _send(
    replica: ReplicaClient,
    indexes: range,
    variant: Variant,
    invocation: Invocation,
    cleanup: AsyncExitStack,
) -> OpenAnswer:
    """Send the request through the containers, each answer being the next request, and return the last answer.

    `cleanup` releases the responses and any loaded model, once the caller has read that answer.
    """
    body = invocation.body()
    headers = invocation.headers
    for index in indexes:
        container = replica.containers[index]
        path = "/invocations"
        if replica.model.containers[index].multi_model:
            assert invocation.target_model is not None
            # Each model has a path of its own. It is loaded if need be, and stays loaded until the clean-up.
            models = replica.loaded_models(index)
            path = await cleanup.enter_async_context(models.using(invocation.target_model, invocation.wait_s))
        is_last = index == indexes[-1]
        # The caller's Accept is for the last container. The others answer in their default type.
        headers_to_send = headers if is_last else _without_accept(headers)
        response = await container.request("POST", path, body, headers_to_send, invocation.timeout_s)
        cleanup.callback(response.release)
        if not is_last:
            body = await container.read(response, MAX_PAYLOAD_BYTES)
            headers = _next_headers(headers, response)
    return OpenAnswer(variant, container, response)


def _without_accept(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name != "Accept"}


def _next_headers(headers: Mapping[str, str], response: Exchange) -> dict[str, str]:
    """Return the headers for the next container, whose request's body is this response's."""
    following = {
        name: value for name, value in headers.items() if name not in ("Content-Type", "Content-Length")
    }
    for name in ("Content-Type", CUSTOM_ATTRIBUTES):
        if name in response.headers:
            following[name] = response.headers[name]
    return following


def _record_failure(
    router: Router,
    traffic: Traffic,
    invocation: Invocation,
    variant: Variant,
    replica: ReplicaClient | None,
    error: InvocationError,
) -> None:
    """Count and remember a failure, and tell a ModelError where its log is.

    `replica` is the one that was picked last, if any. A ModelError comes from one of its containers.
    """
    endpoint = router.endpoint
    tally = traffic.current(endpoint.name, variant.name)
    model_status = None
    job_id = None
    if isinstance(error, ModelError) and replica:
        model_status = error.model_status
        job_id = replica.record.job_id
        tally.model_errors += 1
        group = f"arn:aws:logs:{endpoint.region}:{ACCOUNT}:log-group:{endpoint.log_group}"
        error.log_stream_arn = f"{group}:log-stream:{replica.record.log_stream}"
        error.hint = f"`trainshed why {endpoint.name}` gives the cause."
    # A ModelError's own status is always 424, so it is counted by the status that the container gave.
    status = error.status if model_status is None else model_status
    if 400 <= status < 500:
        tally.errors_4xx += 1
    else:
        tally.errors_5xx += 1
    failure = FailedInvocation(
        at=time.time(),
        variant=variant.name,
        code=error.code,
        message=error.message,
        model_status=model_status,
        job_id=job_id,
        content_type=invocation.headers.get("Content-Type"),
        accept=invocation.headers.get("Accept"),
        size_bytes=invocation.size_bytes,
    )
    traffic.add_failure(endpoint.name, failure)


def _count(
    router: Router, traffic: Traffic, variant: Variant, *, arrived_at: float, sent_at: float | None
) -> None:
    """Count an invocation that has just ended, with its latencies if a replica took it."""
    tally = traffic.current(router.endpoint.name, variant.name)
    tally.invocations += 1
    if sent_at is not None:
        tally.overhead_latency.add((sent_at - arrived_at) * _US_PER_S)
        tally.model_latency.add((time.monotonic() - sent_at) * _US_PER_S)
