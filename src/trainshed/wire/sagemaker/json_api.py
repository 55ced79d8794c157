"""SageMaker's JSON protocol: finds a request's operation in the table, and spells its errors."""

from functools import partial

from aiohttp import web

from trainshed.protocol.errors import InvalidRequest, SageMakerError
from trainshed.protocol.sagemaker.options import OPTIONS_HEADER
from trainshed.service.operations.call import OperationCall
from trainshed.service.operations.table import OPERATIONS
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.json_rpc import invalid, json_response, operation_of


def route(call: Call) -> Route:
    operation = operation_of(call, OPERATIONS, service="sagemaker")
    return Route(operation, OPERATIONS[operation].access, partial(_answer, operation))


async def _answer(operation: str, call: Call) -> web.Response:
    options_header = call.request.headers.get(OPTIONS_HEADER)
    operation_call = OperationCall(
        call.service, operation, call.body, call.key, call.region, call.retry_token, options_header
    )
    try:
        return json_response(await OPERATIONS[operation].handler(operation_call))
    except InvalidRequest as error:
        raise invalid(error, "ValidationException") from None
    except SageMakerError as error:
        raise AwsError(error.code, str(error)) from None
