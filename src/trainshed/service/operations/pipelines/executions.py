"""The operations of pipeline executions."""

import math

from trainshed.model.pipelines.records import Pipeline
from trainshed.model.pipelines.values import as_text
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import refuse_repeats
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.common.spelling import aws_time
from trainshed.protocol.sagemaker.pipelines import describe
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.controllers.pipelines.start_request import StartRequest
from trainshed.service.operations.call import OperationCall
from trainshed.service.operations.pipelines.common import (
    DEFAULT_PAGE_SIZE,
    Place,
    execution_at,
    given_fields,
    max_parallel,
    operation,
    pipeline_named,
    version_asked,
)
from trainshed.store.records.pipelines import ExecutionPosition, ExecutionQuery

_EXECUTION_FIELDS = {
    "PipelineExecutionDisplayName": "display_name",
    "PipelineExecutionDescription": "description",
}


async def _start(call: OperationCall, request: Document) -> Document:
    if request.get("MlflowExperimentName"):
        raise InvalidRequest("trainshed does not serve MLflow.", "Leave out MlflowExperimentName.")
    pipeline = pipeline_named(call, request["PipelineName"])
    parameters = request.get("PipelineParameters", [])
    refuse_repeats("The parameter", (each["Name"] for each in parameters))
    source = None
    selected = None
    if selection := request.get("SelectiveExecutionConfig"):
        source = _source_of(call, pipeline, selection)
        selected = tuple(each["StepName"] for each in selection["SelectedSteps"])
    asked = StartRequest(
        pipeline=pipeline,
        version=version_asked(pipeline, request),
        parameters={each["Name"]: each["Value"] for each in parameters},
        token=request["ClientRequestToken"],
        role_arn=request.get("RoleArn"),
        display_name=request.get("PipelineExecutionDisplayName"),
        description=request.get("PipelineExecutionDescription"),
        max_parallel=max_parallel(request),
        options_header=call.options_header,
        source=source,
        selected=selected,
    )
    execution = await call.service.executions.start(asked, call.key)
    return {"PipelineExecutionArn": execution.arn}


def _source_of(call: OperationCall, pipeline: Pipeline, selection: Document) -> str | None:
    """Return the name of a selective execution's source, or None if the request names none.

    A selective execution runs only some steps, and takes the others' results from an earlier execution, its source.
    """
    if "SourcePipelineExecutionArn" not in selection:
        return None
    source = execution_at(call, selection["SourcePipelineExecutionArn"])
    if source.pipeline != pipeline.name:
        raise InvalidRequest(f"The source execution is one of {source.pipeline}, and not of {pipeline.name}.")
    if not source.status.is_final:
        raise InvalidRequest(f"The source execution {source.id} has not ended.", "Wait for it, or stop it.")
    return source.name


async def _describe(call: OperationCall, request: Document) -> Document:
    execution = execution_at(call, request["PipelineExecutionArn"])
    return describe.describe_execution(call.service.pipelines.get(execution.pipeline), execution)


async def _describe_definition(call: OperationCall, request: Document) -> Document:
    execution = execution_at(call, request["PipelineExecutionArn"])
    version = call.service.pipelines.version(execution.pipeline, execution.version)
    return {
        "PipelineDefinition": call.service.executions.definition_text(execution.name),
        "CreationTime": aws_time(version.created_at),
    }


async def _list(call: OperationCall, request: Document) -> Document:
    pipeline = pipeline_named(call, request["PipelineName"])
    paging = Paging({"MaxResults": DEFAULT_PAGE_SIZE, "SortOrder": "Descending"} | request)
    query = ExecutionQuery(
        pipeline.name,
        by_name=paging.sort_by == "PipelineExecutionArn",
        descending=paging.descending,
        created_after=request.get("CreatedAfter", -math.inf),
        created_before=request.get("CreatedBefore", math.inf),
        version=version_asked(pipeline, request) if "PipelineVersionAlias" in request else None,
    )
    # One more than a page tells whether another follows.
    found = call.service.store.pipelines.executions(
        query, paging.last_key(ExecutionPosition), paging.size + 1
    )
    page = found[: paging.size]
    executions = [call.service.executions.get(position.name) for position in page]
    return {
        "PipelineExecutionSummaries": [describe.summarize_execution(pipeline, each) for each in executions],
        **paging.continuation(page[-1] if len(found) > paging.size else None),
    }


async def _list_steps(call: OperationCall, request: Document) -> Document:
    if "PipelineExecutionArn" not in request:
        raise InvalidRequest("PipelineExecutionArn is missing.")
    execution = execution_at(call, request["PipelineExecutionArn"])
    runs = {Place(run.number): run for run in call.service.executions.latest_runs(execution.name).values()}
    # The SDKs read only the first page, so it has every step unless the request sets a size.
    page, continuation = Paging({"MaxResults": len(runs)} | request).page_of(runs, Place)
    steps = [describe.describe_step(run, execution.region) for run in page]
    return {"PipelineExecutionSteps": steps, **continuation}


async def _list_parameters(call: OperationCall, request: Document) -> Document:
    execution = execution_at(call, request["PipelineExecutionArn"])
    parameters = {
        Place(number): {"Name": name, "Value": as_text(value)}
        for number, (name, value) in enumerate(execution.parameters.items())
    }
    paging = Paging({"MaxResults": len(parameters), "SortOrder": "Ascending"} | request)
    page, continuation = paging.page_of(parameters, Place)
    return {"PipelineParameters": page, **continuation}


async def _stop(call: OperationCall, request: Document) -> Document:
    execution = execution_at(call, request["PipelineExecutionArn"])
    await call.service.executions.stop(execution.name, call.key, request["ClientRequestToken"])
    return {"PipelineExecutionArn": execution.arn}


async def _retry(call: OperationCall, request: Document) -> Document:
    execution = execution_at(call, request["PipelineExecutionArn"])
    token = request["ClientRequestToken"]
    await call.service.executions.retry(execution.name, call.key, token, max_parallel(request))
    return {"PipelineExecutionArn": execution.arn}


async def _update(call: OperationCall, request: Document) -> Document:
    execution = execution_at(call, request["PipelineExecutionArn"])
    await call.service.executions.change(execution.name, call.key, **given_fields(request, _EXECUTION_FIELDS))
    return {"PipelineExecutionArn": execution.arn}


OPERATIONS = {
    "StartPipelineExecution": operation(_start, Access.WRITE),
    "DescribePipelineExecution": operation(_describe, Access.ANY_KEY),
    "DescribePipelineDefinitionForExecution": operation(_describe_definition, Access.ANY_KEY),
    "ListPipelineExecutions": operation(_list, Access.READ),
    "ListPipelineExecutionSteps": operation(_list_steps, Access.READ),
    "ListPipelineParametersForExecution": operation(_list_parameters, Access.ANY_KEY),
    "StopPipelineExecution": operation(_stop, Access.WRITE),
    "RetryPipelineExecution": operation(_retry, Access.WRITE),
    "UpdatePipelineExecution": operation(_update, Access.WRITE),
}
