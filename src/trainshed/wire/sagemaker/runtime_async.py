"""InvokeEndpointAsync, which puts a request in its endpoint's queue and answers at once.

The payload is the request's body, or an S3 object that the request names. The model's answer, or its failure, is
later written to S3, at places that are chosen here. `runtime_api.py` routes the request to this file.

The request's options come in headers whose names start with PREFIX, which is "X-Amzn-SageMaker-".
"""

import time
import uuid
from dataclasses import dataclass

from aiohttp import web

from trainshed.model.data.locations import MAX_KEY_BYTES, S3Location
from trainshed.model.inference.endpoints.queued import LONGEST_TIMEOUT_S, QueuedInvocation
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.endpoints.create import s3_location
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.results.ownership import ObjectGuard
from trainshed.service.serving.errors import InvalidInvocation
from trainshed.service.serving.router import Router
from trainshed.store.store import Store
from trainshed.wire.http.call import Call
from trainshed.wire.sagemaker.runtime_headers import (
    INFERENCE_ID,
    PASSED_BY_ASYNC,
    PREFIX,
    passed_headers,
    request_header,
)

_MAX_INLINE_BODY_BYTES = 128_000  # For an asynchronous request that gives no InputLocation.
_DEFAULT_TIMEOUT_S = 900
_TIMEOUTS_S = range(1, LONGEST_TIMEOUT_S + 1)
# An asynchronous request's time to live (TTL) is how long it may wait in the queue.
_LONGEST_TTL_S = 21600
_TTLS_S = range(60, _LONGEST_TTL_S + 1)


@dataclass
class AsyncInvocations:
    """Queues requests for asynchronous endpoints."""

    store: Store
    endpoints: Endpoints

    async def invoke(self, call: Call, router: Router) -> web.StreamResponse:
        """Queue an asynchronous request, and answer with the places where its result will be.

        `router` is that of the endpoint, and `router.live` is the deployment that gets its new requests.
        """
        settings = router.live.asynchronous
        if settings is None:
            raise InvalidInvocation(
                f"Endpoint {router.endpoint.name} does not support this inference type.",
                "It has no AsyncInferenceConfig, so call InvokeEndpoint.",
            )
        headers = passed_headers(call, PASSED_BY_ASYNC)
        inference_id = headers.setdefault(INFERENCE_ID, str(uuid.uuid4()))

        unique_name = str(uuid.uuid4())
        output_name = request_header(call, f"{PREFIX}Filename") or f"{unique_name}.out"
        output = self._result_location(call, settings.output, output_name)
        failure = self._result_location(call, settings.failures, f"{unique_name}-error.out")

        ttl_s = _seconds(call, "RequestTTLSeconds", default=_LONGEST_TTL_S, allowed=_TTLS_S)
        source = _input_location(call)
        timeout_s = _seconds(
            call, "InvocationTimeoutSeconds", default=_DEFAULT_TIMEOUT_S, allowed=_TIMEOUTS_S
        )
        queued = QueuedInvocation(
            source=source,
            body=call.body,
            headers=headers,
            output=output,
            failure=failure,
            timeout_s=timeout_s,
            expires_at=time.time() + ttl_s,
        )
        await self.endpoints.queues[router.endpoint.name].add(queued)
        return _accepted_response(inference_id, output=output, failure=failure)

    def _result_location(self, call: Call, folder: S3Location | None, name: str) -> S3Location | None:
        """Return where the answer or the failure goes, or None if the endpoint's config has no folder for it.

        Raises unless the caller's access key, `call.key`, may write there.
        """
        if folder is None:
            return None
        if extension := request_header(call, f"{PREFIX}S3OutputPathExtension"):
            folder = folder.child(extension.strip("/"))
        location = folder.child(name)
        if not self.store.objects.has_bucket(location.bucket):
            raise InvalidInvocation(f"The bucket of {location} does not exist.")
        if len(location.key.encode()) > MAX_KEY_BYTES:
            raise InvalidInvocation(f"The answer's key would be over {MAX_KEY_BYTES} bytes long.")
        ObjectGuard(self.store.results, call.key).require_change(location.bucket, location.key)
        return location


def _seconds(call: Call, field: str, *, default: int, allowed: range) -> int:
    """Return the number of seconds in the header X-Amzn-SageMaker-FIELD, or `default` if there is no such header."""
    text = request_header(call, PREFIX + field)
    if text is None:
        return default
    if not text.isdigit() or int(text) not in allowed:
        raise InvalidInvocation(f"{field} must be from {allowed[0]} to {allowed[-1]}.")
    return int(text)


def _input_location(call: Call) -> S3Location | None:
    """Return the object that holds an asynchronous request's payload, or None if its body does."""
    uri = request_header(call, f"{PREFIX}InputLocation")
    has_both = uri is not None and bool(call.body)
    has_neither = uri is None and not call.body
    if has_both or has_neither:
        raise InvalidInvocation("The request needs exactly one of InputLocation and Body.")
    if len(call.body) > _MAX_INLINE_BODY_BYTES:
        raise InvalidInvocation(f"The body is over {_MAX_INLINE_BODY_BYTES} bytes.", "Give an InputLocation.")
    try:
        return None if uri is None else s3_location(uri, "InputLocation")
    except InvalidRequest as error:
        raise InvalidInvocation(str(error)) from None


def _accepted_response(
    inference_id: str, *, output: S3Location | None, failure: S3Location | None
) -> web.Response:
    """Return the answer "202 Accepted", whose headers say where the result will be."""
    response = web.json_response({"InferenceId": inference_id}, status=202)
    if output:
        response.headers[f"{PREFIX}OutputLocation"] = str(output)
    if failure:
        response.headers[f"{PREFIX}FailureLocation"] = str(failure)
    return response
