"""Gathers the values that a pipeline's expressions, such as `{"Get": "Parameters.Epochs"}`, read in an execution."""

import time
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from trainshed.model.pipelines.expressions import Scope
from trainshed.model.pipelines.records import Execution
from trainshed.model.resources import Kind, Ref

# The variables that `scope_of` can give, by their root, which is `Execution` in `Execution.PipelineName`. A definition
# that names any other variable under these roots is refused.
VARIABLE_NAMES = {
    "Execution": (
        "StartDateTime",
        "CurrentDateTime",
        "PipelineName",
        "PipelineArn",
        "PipelineExecutionId",
        "PipelineExecutionArn",
        "TrainingJobName",
        "ProcessingJobName",
    ),
    "PipelineExperimentConfig": ("ExperimentName", "TrialName"),
}


def scope_of(execution: Execution, properties: Mapping[str, Any], job_name: str | None) -> Scope:
    """Return the scope of one step, which is all the values that its expressions can read.

    `properties` are those of the steps that have succeeded, by the step's name. `job_name` is the name of the step's
    own job, if it has one. The caller adds to the scope's `files` the JSON files that the step's expressions read.
    """
    variables = {
        "StartDateTime": _iso_time(execution.created_at),
        "CurrentDateTime": _iso_time(time.time()),
        "PipelineName": execution.pipeline,
        "PipelineArn": Ref(Kind.PIPELINE, execution.pipeline).arn(execution.region),
        "PipelineExecutionId": execution.id,
        "PipelineExecutionArn": execution.arn,
    }
    if job_name:
        variables["TrainingJobName"] = job_name
        variables["ProcessingJobName"] = job_name
    experiment = {}
    if execution.experiment:
        experiment = {"ExperimentName": execution.experiment, "TrialName": execution.trial}
    roots: dict[str, Mapping[str, Any]] = {
        "Parameters": execution.parameters,
        "Execution": variables,
        "PipelineExperimentConfig": experiment,
        "Steps": properties,
    }
    return Scope(roots, files={})


def _iso_time(epoch_s: float) -> str:
    moment = datetime.fromtimestamp(epoch_s, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
