"""The records of pipelines, executions and steps become the answers to Describe and List.

`describe_pipeline` and `describe_execution` build whole answers. The other public functions each build one
item of a List operation's answer. What AWS has no field for goes in a member named `Trainshed`, which AWS's
clients skip.
"""

from trainshed.model.jobs.failure_reason import MAX_FAILURE_REASON_LENGTH
from trainshed.model.pipelines.records import (
    Execution,
    Pipeline,
    PipelineVersion,
    StepRun,
    StepStatus,
    StepType,
)
from trainshed.model.pipelines.values import as_text
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.sagemaker.common.spelling import aws_name, aws_time, optional_time, without_nulls
from trainshed.protocol.sagemaker.pipelines.step_apis import STEP_APIS
from trainshed.protocol.validation.shapes import Document


def summarize_pipeline(pipeline: Pipeline) -> Document:
    return without_nulls(
        _pipeline_fields(pipeline) | {"LastExecutionTime": optional_time(pipeline.last_run_at)}
    )


def describe_pipeline(pipeline: Pipeline, version: PipelineVersion, definition: str) -> Document:
    own_fields = {
        "PipelineDefinition": definition,
        "PipelineStatus": "Active",
        "LastRunTime": optional_time(pipeline.last_run_at),
        "ParallelismConfiguration": _parallelism(pipeline.max_parallel),
    }
    return without_nulls(_pipeline_fields(pipeline) | _version_fields(pipeline, version) | own_fields)


def summarize_version(pipeline: Pipeline, version: PipelineVersion) -> Document:
    own_fields = {
        "PipelineArn": pipeline.arn,
        "PipelineVersionId": version.number,
        "CreationTime": aws_time(version.created_at),
        "LastExecutionPipelineExecutionArn": _execution_arn(version.last_execution, pipeline.region),
    }
    return without_nulls(_version_fields(pipeline, version) | own_fields)


def summarize_execution(pipeline: Pipeline, execution: Execution) -> Document:
    own_fields = {
        "StartTime": aws_time(execution.created_at),
        "PipelineExecutionFailureReason": execution.failure_reason,
    }
    return without_nulls(_execution_fields(pipeline, execution) | own_fields)


def describe_execution(pipeline: Pipeline, execution: Execution) -> Document:
    description = _execution_fields(pipeline, execution) | {
        "PipelineArn": pipeline.arn,
        "PipelineVersionId": execution.version,
        "RoleArn": execution.role_arn,
        "FailureReason": execution.failure_reason,
        "CreationTime": aws_time(execution.created_at),
        "LastModifiedTime": aws_time(execution.modified_at),
        "ParallelismConfiguration": _parallelism(execution.max_parallel),
    }
    if execution.notices:
        description["Trainshed"] = {"notices": execution.notices}
    if execution.experiment:
        names = {"ExperimentName": execution.experiment, "TrialName": execution.trial}
        description["PipelineExperimentConfig"] = names
    if execution.selected is not None:  # A selective execution, which runs only these steps.
        selection = {
            "SourcePipelineExecutionArn": _execution_arn(execution.source, execution.region),
            "SelectedSteps": [{"StepName": name} for name in execution.selected],
        }
        description["SelectiveExecutionConfig"] = without_nulls(selection)
    return without_nulls(description)


def describe_step(run: StepRun, region: str) -> Document:
    """Return one item of the answer to ListPipelineExecutionSteps."""
    description = {
        "StepName": run.step,
        "StepDisplayName": run.display_name,
        "StepDescription": run.description,
        "StartTime": aws_time(run.started_at),
        "EndTime": optional_time(run.ended_at),
        "StepStatus": aws_name(run.status),
        "AttemptCount": run.attempt,
        "Metadata": _metadata(run, region),
    }
    if run.failure_reason:
        description["FailureReason"] = run.failure_reason[:MAX_FAILURE_REASON_LENGTH]
    if run.cached_from:
        description["CacheHitResult"] = _source_execution(run.cached_from, region)
    if run.reused_from:
        description["SelectiveExecutionResult"] = _source_execution(run.reused_from, region)
    if run.cache_miss:
        description["Trainshed"] = {"cache_miss": run.cache_miss}
    return without_nulls(description)


def _source_execution(name: str, region: str) -> Document:
    return {"SourcePipelineExecutionArn": _execution_arn(name, region)}


def _metadata(run: StepRun, region: str) -> Document:
    """Return a step's Metadata: the ARN of what it made, or else its outcome or its outputs."""
    if run.type in STEP_APIS:  # The step makes a job or a resource, which is its `target`.
        # A starting step's job may not exist yet, and clients describe it as soon as they see its ARN.
        if run.target is None or run.status is StepStatus.STARTING:
            return {}
        return {STEP_APIS[run.type].metadata_key: {"Arn": run.target.arn(region)}}
    if run.type is StepType.CONDITION:
        return {} if run.outcome is None else {"Condition": {"Outcome": str(run.outcome)}}
    if run.type is StepType.FAIL:
        return {"Fail": {"ErrorMessage": run.failure_reason or ""}}
    # Only Lambda and Callback steps are left.
    outputs = run.properties.get("OutputParameters", {})
    listed = [{"Name": name, "Value": as_text(value)} for name, value in outputs.items()]
    if run.type is StepType.LAMBDA:
        return {"Lambda": without_nulls({"Arn": run.destination, "OutputParameters": listed})}
    fields = {"CallbackToken": run.callback_token, "SqsQueueUrl": run.destination, "OutputParameters": listed}
    return {"Callback": without_nulls(fields)}


def _pipeline_fields(pipeline: Pipeline) -> Document:
    return {
        "PipelineArn": pipeline.arn,
        "PipelineName": pipeline.name,
        "PipelineDisplayName": pipeline.display_name,
        "PipelineDescription": pipeline.description,
        "RoleArn": pipeline.role_arn,
        "CreationTime": aws_time(pipeline.created_at),
        "LastModifiedTime": aws_time(pipeline.modified_at),
    }


def _version_fields(pipeline: Pipeline, version: PipelineVersion) -> Document:
    return {
        "PipelineVersionDisplayName": version.display_name,
        "PipelineVersionDescription": version.description,
        "PipelineVersionAliases": _aliases(pipeline, version.number),
    }


def _execution_fields(pipeline: Pipeline, execution: Execution) -> Document:
    return {
        "PipelineExecutionArn": execution.arn,
        "PipelineExecutionDisplayName": execution.display_name,
        "PipelineExecutionDescription": execution.description,
        "PipelineExecutionStatus": aws_name(execution.status),
        "PipelineVersionAliases": _aliases(pipeline, execution.version),
    }


def _aliases(pipeline: Pipeline, version: int) -> list[str] | None:
    """Return a version's aliases, or None if it has none, so that the answer leaves the field out."""
    return [alias for alias, number in pipeline.aliases.items() if number == version] or None


def _parallelism(max_parallel: int | None) -> Document | None:
    return None if max_parallel is None else {"MaxParallelExecutionSteps": max_parallel}


def _execution_arn(name: str | None, region: str) -> str | None:
    return None if name is None else Ref(Kind.EXECUTION, name).arn(region)
