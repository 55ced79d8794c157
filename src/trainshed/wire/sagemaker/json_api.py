"""SageMaker's JSON protocol: finds a request's operation in the table, and spells its errors.

The sagemaker-metrics service is signed as sagemaker too. It names its operation in the path, not in a header.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from trainshed.protocol.errors import InvalidRequest, SageMakerError
from trainshed.protocol.sagemaker.common.options import OPTIONS_HEADER
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.service.access import Access
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.store.keys import KeyKind
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.json_rpc import invalid, json_response, operation_of


@dataclass
class SageMakerApi:
    """Finds the route of a request. Both tables go by the operation's name."""

    operations: Mapping[str, Operation]
    metrics_operations: Mapping[str, Operation]  # Those of sagemaker-metrics.

    def route(self, call: Call) -> Route:
        name = call.request.path.removeprefix("/")
        if name in self.metrics_operations:
            operation = self.metrics_operations[name]
        else:
            name = operation_of(call, self.operations, service="sagemaker")
            operation = self.operations[name]
        return Route(name, _access(call, name, operation), partial(_answer, name, operation))


def _access(call: Call, name: str, operation: Operation) -> Access:
    """Return the access class of a call.

    A job's key may not list resources, but it may call a List operation to look up a single one by name.
    For such a key, the class therefore depends on the request.
    """
    if operation.is_lookup is None or call.key.kind is not KeyKind.JOB:
        return operation.access
    try:
        request = SAGEMAKER.parse(name, call.body).request
    except InvalidRequest as error:
        raise invalid(error, "ValidationException") from None
    return Access.ANY_KEY if operation.is_lookup(request) else operation.access


async def _answer(name: str, operation: Operation, call: Call) -> web.Response:
    """Run the operation's handler, and give its errors SageMaker's codes."""
    operation_call = OperationCall(
        operation=name,
        body=call.body,
        key=call.key,
        region=call.region,
        token=call.retry_token,
        options_header=call.request.headers.get(OPTIONS_HEADER),
    )
    try:
        return json_response(await operation.handler(operation_call))
    except InvalidRequest as error:
        raise invalid(error, "ValidationException") from None
    except SageMakerError as error:
        raise AwsError(error.code, str(error)) from None
