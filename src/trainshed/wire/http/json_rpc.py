"""Helpers for AWS's JSON protocol, which SageMaker and CloudWatch Logs speak.

A header names the operation, as in `X-Amz-Target: SageMaker.CreateModel`. The request and the response are JSON.
"""

from collections.abc import Collection

import msgspec
from aiohttp import web

from trainshed.protocol.errors import InvalidRequest, MalformedRequest
from trainshed.protocol.validation.shapes import Document
from trainshed.wire.http.call import Call
from trainshed.wire.http.errors import AwsError


def operation_of(call: Call, served: Collection[str], *, service: str) -> str:
    """Return the operation that the request names, or raise AwsError if it is not served.

    `service` is the AWS service's name as signatures spell it, such as "sagemaker" or "logs".
    """
    operation = call.request.headers.get("X-Amz-Target", "").rpartition(".")[2]
    if operation not in served:
        what = f"{service}:{operation}" if operation else f"{call.request.method} {call.request.path}"
        raise AwsError("UnsupportedOperation", f"trainshed does not serve {what}. {_unserved_hint(service)}")
    return operation


def _unserved_hint(service: str) -> str:
    if service == "sagemaker":
        return (
            "It serves training, tuning, processing, transform, endpoints, pipelines, the model registry and"
            " experiments. Leave this step out, or run it on AWS, without trainshed; `trainshed get JOB` fetches"
            " a model that was trained here."
        )
    return (
        f"Leave the call out, or send all {service} calls to AWS, which has nothing of the jobs here, with"
        f" `trainshed run --pass-through {service}`."
    )


def json_response(document: Document, *, version: str = "1.1") -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type=f"application/x-amz-json-{version}")


def invalid(error: InvalidRequest, code: str) -> AwsError:
    """Return the error to send for an invalid request. `code` is the service's own name for a bad parameter."""
    return AwsError("SerializationException" if isinstance(error, MalformedRequest) else code, str(error))
