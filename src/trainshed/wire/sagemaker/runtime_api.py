"""SageMaker's runtime API: InvokeEndpoint, and its streamed and asynchronous forms.

Its requests are signed for the service `sagemaker`, like those of the main API, but the path names the operation and
the body is the model's raw input. Each endpoint has a `Router`, which knows its ready replicas, and `router.live` is
the deployment that takes requests now. `service/serving/proxy.py` sends a request to a replica, and
`runtime_async.py` queues an asynchronous one.

Payloads are held in memory, so `_memory` counts them. A request's body counts from before it is read until its
handler returns, and a large answer counts while it is sent. `wire/app.py` wraps each request in `room_for_body`,
which refuses one that would take the count over MAX_HELD_BYTES.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

from aiohttp import web

from trainshed.model.account import ACCOUNT
from trainshed.service.access import Access
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.serving.capture import Payload
from trainshed.service.serving.errors import InvalidInvocation, InvocationError, ModelError, Throttled
from trainshed.service.serving.proxy import MAX_PAYLOAD_BYTES, Invocation, invoke
from trainshed.service.serving.router import Router
from trainshed.store.store import Store
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.sagemaker import event_stream
from trainshed.wire.sagemaker.runtime_async import AsyncInvocations
from trainshed.wire.sagemaker.runtime_headers import (
    INFERENCE_ID,
    MAX_HEADER_LENGTH,
    PASSED_BY_INVOKE,
    PASSED_BY_STREAM,
    PREFIX,
    TARGET_MODEL,
    answer_headers,
    passed_headers,
    refuse_unserved_features,
    request_header,
)

ACCESS = Access.WRITE  # All these operations need a key that may write, since they run the model's code.
MAX_BODY_BYTES = MAX_PAYLOAD_BYTES
MAX_HELD_BYTES = 128 << 20

_LARGE_ANSWER_BYTES = 64 << 10  # A smaller answer is not counted as held.
_STREAM_TIMEOUT_S = 480

Handler = Callable[[Call, Router], Awaitable[web.StreamResponse]]


class _HeldMemory:
    """Counts the bytes of the payloads that the service holds."""

    def __init__(self) -> None:
        self.size_bytes = 0

    @contextmanager
    def holding(self, size_bytes: int) -> Iterator[None]:
        """Add these bytes to the count until the `with` block ends."""
        self.size_bytes += size_bytes
        try:
            yield
        finally:
            self.size_bytes -= size_bytes


_memory = _HeldMemory()


@dataclass
class RuntimeApi:
    """Passes requests on to endpoints."""

    store: Store
    config: LiveConfig
    endpoints: Endpoints

    @cached_property
    def operations(self) -> dict[str, tuple[str, Handler]]:
        """Each operation's name and handler, by the last part of its path."""
        asynchronous = AsyncInvocations(self.store, self.endpoints)
        return {
            "invocations": ("InvokeEndpoint", self._invoke),
            "invocations-response-stream": ("InvokeEndpointWithResponseStream", self._invoke_with_stream),
            "async-invocations": ("InvokeEndpointAsync", asynchronous.invoke),
        }

    def route(self, call: Call) -> Route:
        """Return the route of a request to a path such as /endpoints/NAME/invocations."""
        name, _, action = call.request.rel_url.raw_path.removeprefix("/endpoints/").partition("/")
        if call.request.method != "POST" or action not in self.operations:
            raise AwsError("UnknownOperationException", f"There is no operation at {call.request.path}.", 404)
        operation, handler = self.operations[action]
        return Route(operation, ACCESS, partial(self._answer, handler, name))

    async def _answer(self, handler: Handler, name: str, call: Call) -> web.StreamResponse:
        """Run the handler for the endpoint called `name`, and turn an InvocationError into AWS's error response."""
        try:
            router = self.endpoints.routers.get(name)
            if router is None:
                raise InvalidInvocation(
                    f"Endpoint {name[:MAX_HEADER_LENGTH]} of account {ACCOUNT} not found."
                )
            refuse_unserved_features(call)
            return await handler(call, router)
        except InvocationError as error:
            return _error_response(error)

    async def _invoke(self, call: Call, router: Router) -> web.StreamResponse:
        """Send the request to a replica, and return its whole answer. The endpoint's data capture is given both."""
        invocation = _invocation(call, router, PASSED_BY_INVOKE, self.config.current.invocation_timeout_s)
        capture = router.live.capture
        async with invoke(router, self.endpoints.traffic, invocation) as answer:
            body = await answer.read()
        headers = answer_headers(call, answer, content_type_header="Content-Type")
        response = web.Response(body=body, headers=headers)
        if capture:
            self.endpoints.capturer.add(
                capture,
                f"{router.endpoint.name}/{answer.variant.name}",
                Payload(call.body, invocation.headers.get("Content-Type")),
                Payload(body, answer.response.headers.get("Content-Type")),
                invocation.headers.get(INFERENCE_ID),
            )
        if len(body) > _LARGE_ANSWER_BYTES:
            # aiohttp would send the answer after we return. Sending it here keeps it counted while a slow client reads.
            with _memory.holding(len(body)):
                await response.prepare(call.request)
                await response.write_eof()
        return response

    async def _invoke_with_stream(self, call: Call, router: Router) -> web.StreamResponse:
        """Send the request to a replica, and pass on each piece of its answer as an event, as soon as it comes."""
        invocation = _invocation(call, router, PASSED_BY_STREAM, _STREAM_TIMEOUT_S)
        response = web.StreamResponse(headers={"Content-Type": event_stream.CONTENT_TYPE})
        try:
            async with invoke(router, self.endpoints.traffic, invocation) as answer:
                headers = answer_headers(call, answer, content_type_header=f"{PREFIX}Content-Type")
                response.headers.update(headers)
                await response.prepare(call.request)
                async for piece in answer.pieces():
                    await response.write(event_stream.payload_part(piece))
        except ModelError as error:
            if not response.prepared:
                raise
            # The status 200 has been sent already, so the error can only go out as an event of the stream.
            code = "ModelInvocationTimeExceeded" if error.timed_out else "StreamBroken"
            await response.write(event_stream.stream_error(code, error.model_message))
        await response.write_eof()
        return response


@contextmanager
def room_for_body(request: web.Request) -> Iterator[None]:
    """Count a request's body as held until the `with` block ends. Raises AwsError if there is no room for it."""
    declared = request.content_length
    size_bytes = MAX_BODY_BYTES if declared is None else min(declared, MAX_BODY_BYTES)
    if _memory.size_bytes + size_bytes > MAX_HELD_BYTES:
        problem = f"The requests in progress hold {MAX_HELD_BYTES >> 20} MiB, which is the limit. Try again."
        raise AwsError(Throttled.code, problem, Throttled.status)
    with _memory.holding(size_bytes):
        yield


def _invocation(call: Call, router: Router, passed: Mapping[str, str], timeout_s: float) -> Invocation:
    """Return what the proxy needs to send a request at once. Raises if the endpoint is an asynchronous one."""
    if router.live.asynchronous:
        raise InvalidInvocation(
            f"Endpoint {router.endpoint.name} does not support this inference type.",
            "It is asynchronous, so call InvokeEndpointAsync.",
        )
    return Invocation(
        body=lambda: call.body,  # The proxy asks for the body anew for each replica that it tries.
        size_bytes=len(call.body),
        headers=passed_headers(call, passed),
        timeout_s=timeout_s,
        target_variant=request_header(call, f"{PREFIX}Target-Variant"),
        target_model=request_header(call, TARGET_MODEL),
        target_container=request_header(call, f"{PREFIX}Target-Container-Hostname"),
    )


def _error_response(error: InvocationError) -> web.Response:
    members: dict[str, object] = {"Message": str(error)}
    if isinstance(error, ModelError):
        members["OriginalStatusCode"] = error.model_status
        members["OriginalMessage"] = error.model_message
        members["LogStreamArn"] = error.log_stream_arn
    return web.json_response(members, status=error.status, headers={"x-amzn-ErrorType": error.code})
