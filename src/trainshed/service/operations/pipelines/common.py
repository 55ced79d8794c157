"""What the operations of pipelines share: their errors, and the reading of names and versions."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from trainshed.model.errors import AlreadyExists, NotFound, WrongState
from trainshed.model.pipelines.records import Execution, Pipeline
from trainshed.model.pipelines.values import PipelineError, unknown_name
from trainshed.model.resources import Kind, parse_arn
from trainshed.protocol.errors import InvalidRequest, SageMakerError
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.controllers.pipelines.executions import Executions
from trainshed.service.controllers.pipelines.pipelines import Pipelines
from trainshed.service.operations.call import Operation, OperationCall

DEFAULT_PAGE_SIZE = 100

Handler = Callable[[OperationCall, Document], Awaitable[Document]]


class Place(NamedTuple):
    """The sort key of a version, a step or a parameter in its listing, in the form that `Paging.page_of` takes."""

    number: int


def operation(handler: Handler, access: Access) -> Operation:
    """Return an `Operation` that calls the handler with the parsed request, and gives its errors AWS's codes."""

    async def handle(call: OperationCall) -> Document:
        try:
            return await handler(call, call.parse())
        except NotFound as error:
            raise SageMakerError("ResourceNotFound", str(error)) from None
        except (PipelineError, AlreadyExists, WrongState) as error:
            raise InvalidRequest(error.message, error.hint) from None

    return Operation(handle, access)


def pipeline_named(pipelines: Pipelines, name_or_arn: str) -> Pipeline:
    """Return the pipeline. Raises NotFound."""
    ref = parse_arn(name_or_arn)
    return pipelines.get(ref.name if ref and ref.kind is Kind.PIPELINE else name_or_arn)


def execution_at(executions: Executions, arn: str) -> Execution:
    """Return the execution. Raises NotFound."""
    ref = parse_arn(arn)
    return executions.get(ref.name if ref and ref.kind is Kind.EXECUTION else arn)


def version_asked(pipeline: Pipeline, request: Document) -> int:
    """Return the version that a request names by its number or by an alias, or else the latest."""
    alias = request.get("PipelineVersionAlias")
    if alias is None:
        return int(request.get("PipelineVersionId", pipeline.version))
    if "PipelineVersionId" in request:
        raise InvalidRequest("Give only one of PipelineVersionId and PipelineVersionAlias.")
    if alias not in pipeline.aliases:
        # `unknown_name` words the message, and suggests the nearest alias.
        raise NotFound(str(unknown_name("version alias", alias, pipeline.aliases)))
    return pipeline.aliases[alias]


def max_parallel(request: Document) -> int | None:
    """Return how many steps the request lets run at once, or None if it does not say."""
    limit: int | None = request.get("ParallelismConfiguration", {}).get("MaxParallelExecutionSteps")
    return limit


def given_fields(request: Document, fields: dict[str, str]) -> Document:
    """Return the changes that an Update request asks for.

    `fields` maps the request's names to the record's, as in {"RoleArn": "role_arn"}.
    """
    changes = {ours: request[aws] for aws, ours in fields.items() if aws in request}
    if "ParallelismConfiguration" in request:
        changes["max_parallel"] = max_parallel(request)
    return changes
