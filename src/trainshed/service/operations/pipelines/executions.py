"""The operations of pipeline executions."""

import math
from dataclasses import dataclass

from trainshed.model.pipelines.records import Pipeline
from trainshed.model.pipelines.values import as_text
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import refuse_repeats
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.common.spelling import aws_time
from trainshed.protocol.sagemaker.pipelines import describe
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.controllers.pipelines.executions import Executions
from trainshed.service.controllers.pipelines.pipelines import Pipelines
from trainshed.service.controllers.pipelines.start_request import StartRequest
from trainshed.service.operations.call import Operation, OperationCall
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
from trainshed.store.store import Store

_EXECUTION_FIELDS = {
    "PipelineExecutionDisplayName": "display_name",
    "PipelineExecutionDescription": "description",
}


@dataclass
class ExecutionApi:
    """Starts, describes, lists, updates, stops and retries executions."""

    store: Store
    pipelines: Pipelines
    executions: Executions

    def operations(self) -> dict[str, Operation]:
        """Return these operations' rows of the table. `operation` parses the request for each handler."""
        return {
            "StartPipelineExecution": operation(self._start, Access.WRITE),
            "DescribePipelineExecution": operation(self._describe, Access.ANY_KEY),
            "DescribePipelineDefinitionForExecution": operation(self._describe_definition, Access.ANY_KEY),
            "ListPipelineExecutions": operation(self._list, Access.READ),
            "ListPipelineExecutionSteps": operation(self._list_steps, Access.READ),
            "ListPipelineParametersForExecution": operation(self._list_parameters, Access.ANY_KEY),
            "StopPipelineExecution": operation(self._stop, Access.WRITE),
            "RetryPipelineExecution": operation(self._retry, Access.WRITE),
            "UpdatePipelineExecution": operation(self._update, Access.WRITE),
        }

    async def _start(self, call: OperationCall, request: Document) -> Document:
        if request.get("MlflowExperimentName"):
            raise InvalidRequest("trainshed does not serve MLflow.", "Leave out MlflowExperimentName.")
        pipeline = pipeline_named(self.pipelines, request["PipelineName"])
        parameters = request.get("PipelineParameters", [])
        refuse_repeats("The parameter", (each["Name"] for each in parameters))
        source = None
        selected = None
        if selection := request.get("SelectiveExecutionConfig"):
            source = self._source_of(pipeline, selection)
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
        execution = await self.executions.start(asked, call.key)
        return {"PipelineExecutionArn": execution.arn}

    def _source_of(self, pipeline: Pipeline, selection: Document) -> str | None:
        """Return the name of a selective execution's source, or None if the request names none.

        A selective execution runs only some steps, and takes the others' results from an earlier execution, its source.
        """
        if "SourcePipelineExecutionArn" not in selection:
            return None
        source = execution_at(self.executions, selection["SourcePipelineExecutionArn"])
        if source.pipeline != pipeline.name:
            raise InvalidRequest(
                f"The source execution is one of {source.pipeline}, and not of {pipeline.name}."
            )
        if not source.status.is_final:
            raise InvalidRequest(
                f"The source execution {source.id} has not ended.", "Wait for it, or stop it."
            )
        return source.name

    async def _describe(self, call: OperationCall, request: Document) -> Document:
        execution = execution_at(self.executions, request["PipelineExecutionArn"])
        return describe.describe_execution(self.pipelines.get(execution.pipeline), execution)

    async def _describe_definition(self, call: OperationCall, request: Document) -> Document:
        execution = execution_at(self.executions, request["PipelineExecutionArn"])
        version = self.pipelines.version(execution.pipeline, execution.version)
        return {
            "PipelineDefinition": self.executions.definition_text(execution.name),
            "CreationTime": aws_time(version.created_at),
        }

    async def _list(self, call: OperationCall, request: Document) -> Document:
        pipeline = pipeline_named(self.pipelines, request["PipelineName"])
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
        found = self.store.pipelines.executions(query, paging.last_key(ExecutionPosition), paging.size + 1)
        page = found[: paging.size]
        executions = [self.executions.get(position.name) for position in page]
        return {
            "PipelineExecutionSummaries": [
                describe.summarize_execution(pipeline, each) for each in executions
            ],
            **paging.continuation(page[-1] if len(found) > paging.size else None),
        }

    async def _list_steps(self, call: OperationCall, request: Document) -> Document:
        if "PipelineExecutionArn" not in request:
            raise InvalidRequest("PipelineExecutionArn is missing.")
        execution = execution_at(self.executions, request["PipelineExecutionArn"])
        # The latest attempt of each step that has started. A `Place` is the key by which the list is sorted and paged.
        runs = {Place(run.number): run for run in self.executions.latest_runs(execution.name).values()}
        # The SDKs read only the first page, so it has every step unless the request sets a size.
        page, continuation = Paging({"MaxResults": len(runs)} | request).page_of(runs, Place)
        steps = [describe.describe_step(run, execution.region) for run in page]
        return {"PipelineExecutionSteps": steps, **continuation}

    async def _list_parameters(self, call: OperationCall, request: Document) -> Document:
        execution = execution_at(self.executions, request["PipelineExecutionArn"])
        parameters = {
            Place(number): {"Name": name, "Value": as_text(value)}
            for number, (name, value) in enumerate(execution.parameters.items())
        }
        paging = Paging({"MaxResults": len(parameters), "SortOrder": "Ascending"} | request)
        page, continuation = paging.page_of(parameters, Place)
        return {"PipelineParameters": page, **continuation}

    async def _stop(self, call: OperationCall, request: Document) -> Document:
        execution = execution_at(self.executions, request["PipelineExecutionArn"])
        await self.executions.stop(execution.name, call.key, request["ClientRequestToken"])
        return {"PipelineExecutionArn": execution.arn}

    async def _retry(self, call: OperationCall, request: Document) -> Document:
        execution = execution_at(self.executions, request["PipelineExecutionArn"])
        token = request["ClientRequestToken"]
        await self.executions.retry(execution.name, call.key, token, max_parallel(request))
        return {"PipelineExecutionArn": execution.arn}

    async def _update(self, call: OperationCall, request: Document) -> Document:
        execution = execution_at(self.executions, request["PipelineExecutionArn"])
        await self.executions.change(execution.name, call.key, **given_fields(request, _EXECUTION_FIELDS))
        return {"PipelineExecutionArn": execution.arn}
