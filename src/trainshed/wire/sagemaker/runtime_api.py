"""SageMaker's runtime API: InvokeEndpoint, and its streamed and asynchronous forms.

It is signed as `sagemaker`, but its path names the operation and its body is the model's raw input. This file
deals with the headers, and `service/serving/proxy.py` sends the request to a replica. Each endpoint has a
`Router`, which knows its ready replicas. `router.live` is the deployment that takes requests now.

Payloads are held in memory, so `_memory` counts them. A request's body counts from before it is read until its
handler returns, and a large answer counts while it is sent. `wire/app.py` wraps each request in `room_for_body`,
which refuses one that would take the count over MAX_HELD_BYTES.
"""

import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

from aiohttp import web

from trainshed.model.account import ACCOUNT
from trainshed.model.data.locations import MAX_KEY_BYTES, S3Location
from trainshed.model.inference.endpoints.queued import LONGEST_TIMEOUT_S, QueuedInvocation
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.endpoints.create import s3_location
from trainshed.service.access import Access
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.results.ownership import ObjectGuard
from trainshed.service.serving.capture import Payload
from trainshed.service.serving.errors import InvalidInvocation, InvocationError, ModelError, Throttled
from trainshed.service.serving.proxy import (
    CUSTOM_ATTRIBUTES,
    MAX_PAYLOAD_BYTES,
    Invocation,
    OpenAnswer,
    invoke,
)
from trainshed.service.serving.router import Router
from trainshed.store.store import Store
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.sagemaker import event_stream

ACCESS = Access.WRITE  # All these operations need a key that may write, since they run the model's code.
MAX_BODY_BYTES = MAX_PAYLOAD_BYTES
MAX_HELD_BYTES = 128 << 20

_LARGE_ANSWER_BYTES = 64 << 10
_MAX_INLINE_BODY_BYTES = 128_000  # For an asynchronous request that gives no InputLocation.
_MAX_HEADER_LENGTH = 1024
_STREAM_TIMEOUT_S = 480
_DEFAULT_ASYNC_TIMEOUT_S = 900
_ASYNC_TIMEOUTS_S = range(1, LONGEST_TIMEOUT_S + 1)
# An asynchronous request's time to live (TTL) is how long it may wait in the queue.
_LONGEST_ASYNC_TTL_S = 21600
_ASYNC_TTLS_S = range(60, _LONGEST_ASYNC_TTL_S + 1)

_PREFIX = "X-Amzn-SageMaker-"
_INFERENCE_ID = f"{_PREFIX}Inference-Id"
_TARGET_MODEL = f"{_PREFIX}Target-Model"
_VARIANT = "x-Amzn-Invoked-Production-Variant"
# The headers that ask for a feature which trainshed lacks, each with that feature's name.
_UNSERVED_HEADERS = {
    f"{_PREFIX}Inference-Component": "inference components",
    f"{_PREFIX}Session-Id": "stateful sessions",
    f"{_PREFIX}Enable-Explanations": "explanations",
}
# The request's headers that reach the container, each with the name that it has there.
_PASSED = {
    name: name for name in (CUSTOM_ATTRIBUTES, _INFERENCE_ID, _TARGET_MODEL, f"{_PREFIX}Prefix-Aware-Id")
}
# The three operations spell Content-Type and Accept differently.
_PASSED_BY_INVOKE = {**_PASSED, "Content-Type": "Content-Type", "Accept": "Accept"}
_PASSED_BY_STREAM = {**_PASSED, "Content-Type": "Content-Type", f"{_PREFIX}Accept": "Accept"}
_PASSED_BY_ASYNC = {**_PASSED, f"{_PREFIX}Content-Type": "Content-Type", f"{_PREFIX}Accept": "Accept"}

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
        return {
            "invocations": ("InvokeEndpoint", self._invoke),
            "invocations-response-stream": ("InvokeEndpointWithResponseStream", self._invoke_with_stream),
            "async-invocations": ("InvokeEndpointAsync", self._invoke_async),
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
                    f"Endpoint {name[:_MAX_HEADER_LENGTH]} of account {ACCOUNT} not found."
                )
            for header, feature in _UNSERVED_HEADERS.items():
                if header in call.request.headers:
                    raise InvalidInvocation(
                        f"trainshed does not serve {feature}.", "Leave that parameter out."
                    )
            return await handler(call, router)
        except InvocationError as error:
            return _error_response(error)

    async def _invoke(self, call: Call, router: Router) -> web.StreamResponse:
        """Send the request to a replica, and return its whole answer. The endpoint's data capture is given both."""
        invocation = _invocation(call, router, _PASSED_BY_INVOKE, self.config.current.invocation_timeout_s)
        capture = router.live.capture
        async with invoke(router, self.endpoints.traffic, invocation) as answer:
            body = await answer.read()
        response = web.Response(body=body, headers=_answer_headers(call, answer, "Content-Type"))
        if capture:
            self.endpoints.capturer.add(
                capture,
                f"{router.endpoint.name}/{answer.variant.name}",
                Payload(call.body, invocation.headers.get("Content-Type")),
                Payload(body, answer.response.headers.get("Content-Type")),
                invocation.headers.get(_INFERENCE_ID),
            )
        if len(body) > _LARGE_ANSWER_BYTES:
            # aiohttp would send the answer after we return. Sending it here keeps it counted while a slow client reads.
            with _memory.holding(len(body)):
                await response.prepare(call.request)
                await response.write_eof()
        return response

    async def _invoke_with_stream(self, call: Call, router: Router) -> web.StreamResponse:
        """Send the request to a replica, and pass on each piece of its answer as an event, as soon as it comes."""
        invocation = _invocation(call, router, _PASSED_BY_STREAM, _STREAM_TIMEOUT_S)
        response = web.StreamResponse(headers={"Content-Type": event_stream.CONTENT_TYPE})
        try:
            async with invoke(router, self.endpoints.traffic, invocation) as answer:
                response.headers.update(_answer_headers(call, answer, f"{_PREFIX}Content-Type"))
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

    async def _invoke_async(self, call: Call, router: Router) -> web.StreamResponse:
        """Queue an asynchronous request, and answer with the places where its result will be."""
        settings = router.live.asynchronous
        if settings is None:
            raise InvalidInvocation(
                f"Endpoint {router.endpoint.name} does not support this inference type.",
                "It has no AsyncInferenceConfig, so call InvokeEndpoint.",
            )
        headers = _passed_headers(call, _PASSED_BY_ASYNC)
        inference_id = headers.setdefault(_INFERENCE_ID, str(uuid.uuid4()))
        unique_name = str(uuid.uuid4())
        output = self._result_location(
            call, settings.output, _header(call, f"{_PREFIX}Filename") or f"{unique_name}.out"
        )
        failure = self._result_location(call, settings.failures, f"{unique_name}-error.out")
        ttl_s = _seconds(call, "RequestTTLSeconds", default=_LONGEST_ASYNC_TTL_S, allowed=_ASYNC_TTLS_S)
        queued = QueuedInvocation(
            source=_input_location(call),
            body=call.body,
            headers=headers,
            output=output,
            failure=failure,
            timeout_s=_seconds(
                call, "InvocationTimeoutSeconds", default=_DEFAULT_ASYNC_TIMEOUT_S, allowed=_ASYNC_TIMEOUTS_S
            ),
            expires_at=time.time() + ttl_s,
        )
        await self.endpoints.queues[router.endpoint.name].add(queued)
        response = web.json_response({"InferenceId": inference_id}, status=202)
        if output:
            response.headers[f"{_PREFIX}OutputLocation"] = str(output)
        if failure:
            response.headers[f"{_PREFIX}FailureLocation"] = str(failure)
        return response

    def _result_location(self, call: Call, folder: S3Location | None, name: str) -> S3Location | None:
        """Return where an asynchronous request's answer or failure goes. Raises unless the caller may write there."""
        if folder is None:
            return None
        if extension := _header(call, f"{_PREFIX}S3OutputPathExtension"):
            folder = folder.child(extension.strip("/"))
        location = folder.child(name)
        if not self.store.objects.has_bucket(location.bucket):
            raise InvalidInvocation(f"The bucket of {location} does not exist.")
        if len(location.key.encode()) > MAX_KEY_BYTES:
            raise InvalidInvocation(f"The answer's key would be over {MAX_KEY_BYTES} bytes long.")
        ObjectGuard(self.store.results, call.key).require_change(location.bucket, location.key)
        return location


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
        body=lambda: call.body,
        size_bytes=len(call.body),
        headers=_passed_headers(call, passed),
        timeout_s=timeout_s,
        target_variant=_header(call, f"{_PREFIX}Target-Variant"),
        target_model=_header(call, _TARGET_MODEL),
        target_container=_header(call, f"{_PREFIX}Target-Container-Hostname"),
    )


def _header(call: Call, name: str) -> str | None:
    """Return a header of the request, or None. Raises InvalidInvocation if it is too long or not ASCII."""
    value = call.request.headers.get(name)
    if value is not None and (len(value) > _MAX_HEADER_LENGTH or not value.isascii()):
        raise InvalidInvocation(
            f"The header {name} must be ASCII, and {_MAX_HEADER_LENGTH} characters at most."
        )
    return value


def _passed_headers(call: Call, passed: Mapping[str, str]) -> dict[str, str]:
    """Return the headers for the container. `passed` maps a name in the request to its name there."""
    headers = {}
    for name, name_in_container in passed.items():
        value = _header(call, name)
        if value is not None:
            headers[name_in_container] = value
    return headers


def _answer_headers(call: Call, answer: OpenAnswer, content_type_header: str) -> dict[str, str]:
    """Return the headers for the client, who gets the container's Content-Type as `content_type_header`."""
    headers = {_VARIANT: answer.variant.name, "x-amzn-RequestId": call.request_id}
    from_container = answer.response.headers
    if "Content-Type" in from_container:
        headers[content_type_header] = from_container["Content-Type"]
    if CUSTOM_ATTRIBUTES in from_container:
        headers[CUSTOM_ATTRIBUTES] = from_container[CUSTOM_ATTRIBUTES]
    return headers


def _seconds(call: Call, field: str, *, default: int, allowed: range) -> int:
    """Return the number of seconds in the header X-Amzn-SageMaker-FIELD, or `default` if there is no such header."""
    text = _header(call, _PREFIX + field)
    if text is None:
        return default
    if not text.isdigit() or int(text) not in allowed:
        raise InvalidInvocation(f"{field} must be from {allowed[0]} to {allowed[-1]}.")
    return int(text)


def _input_location(call: Call) -> S3Location | None:
    """Return the object that holds an asynchronous request's payload, or None if its body does."""
    uri = _header(call, f"{_PREFIX}InputLocation")
    has_location = uri is not None
    has_body = bool(call.body)
    if has_location == has_body:
        raise InvalidInvocation("The request needs exactly one of InputLocation and Body.")
    if len(call.body) > _MAX_INLINE_BODY_BYTES:
        raise InvalidInvocation(f"The body is over {_MAX_INLINE_BODY_BYTES} bytes.", "Give an InputLocation.")
    try:
        return None if uri is None else s3_location(uri, "InputLocation")
    except InvalidRequest as error:
        raise InvalidInvocation(str(error)) from None


def _error_response(error: InvocationError) -> web.Response:
    members: dict[str, object] = {"Message": str(error)}
    if isinstance(error, ModelError):
        members["OriginalStatusCode"] = error.model_status
        members["OriginalMessage"] = error.model_message
        members["LogStreamArn"] = error.log_stream_arn
    return web.json_response(members, status=error.status, headers={"x-amzn-ErrorType": error.code})
