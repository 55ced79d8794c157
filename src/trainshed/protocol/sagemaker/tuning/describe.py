"""A tuning job and its trials, as Describe and the two List operations give them."""

import time
from collections import Counter
from collections.abc import Sequence

from trainshed.model.jobs.failure_reason import MAX_FAILURE_REASON_LENGTH
from trainshed.model.jobs.job import Status
from trainshed.model.resources import Kind, Ref
from trainshed.model.tuning.completion import count_not_improving
from trainshed.model.tuning.records import (
    TrialDefinition,
    Tuning,
    TuningSpec,
    TuningTrial,
    WarmStartParent,
    best_trial,
)
from trainshed.protocol.sagemaker.common.spelling import aws_name, aws_time
from trainshed.protocol.sagemaker.training.describe import SWITCH_DEFAULTS
from trainshed.protocol.sagemaker.tuning.ranges import RANGE_LISTS
from trainshed.protocol.sagemaker.tuning.trial_request import (
    definitions_of,
    resource_config,
    static_hyperparameters,
)
from trainshed.protocol.validation.shapes import Document


def describe_tuning(
    tuning: Tuning, request: Document, trials: Sequence[TuningTrial], parents: Sequence[WarmStartParent]
) -> Document:
    """Return the answer to DescribeHyperParameterTuningJob.

    `request` is the Create request. What it left out is filled in as AWS does, since the SDK's `attach` reads
    those fields.
    """
    spec = tuning.spec
    summary = summarize_tuning(tuning, trials)
    config = {
        "TrainingJobEarlyStoppingType": "Off",
        **_with_ranges(request["HyperParameterTuningJobConfig"], "ParameterRanges"),
        # List has these two at the top level, and Describe has them here.
        "Strategy": summary.pop("Strategy"),
        "ResourceLimits": summary.pop("ResourceLimits"),
    }
    definitions = [
        _definition(sent, parsed)
        for sent, parsed in zip(definitions_of(request), spec.definitions, strict=False)
    ]
    details: Document = {"NumberOfTrainingJobsObjectiveNotImproving": count_not_improving(spec, trials)}
    if tuning.converged_at is not None:
        details["ConvergenceDetectedTime"] = aws_time(tuning.converged_at)
    description = {
        **summary,
        "HyperParameterTuningJobConfig": config,
        "TuningJobCompletionDetails": details,
        "ConsumedResources": {
            "RuntimeInSeconds": round((tuning.ended_at or time.time()) - tuning.created_at)
        },
    }
    if "TrainingJobDefinitions" in request:
        description["TrainingJobDefinitions"] = definitions
    else:
        description["TrainingJobDefinition"] = definitions[0]
    for echoed in ("WarmStartConfig", "Autotune"):
        if echoed in request:
            description[echoed] = request[echoed]
    if tuning.outcome and tuning.status is Status.FAILED:
        description["FailureReason"] = tuning.outcome.reason[:MAX_FAILURE_REASON_LENGTH]
    if best := best_trial(spec, trials):
        description["BestTrainingJob"] = summarize_trial(spec, best)
    # `parents` are the earlier tuning jobs of a warm start. If they had the same data and code, their trials compete.
    if spec.parents_are_identical:
        # A parent's trial is described by the spec of its own tuning job.
        specs = {trial.name: parent.spec for parent in parents for trial in parent.trials}
        inherited = [trial for parent in parents for trial in parent.trials]
        if overall := best_trial(spec, [*trials, *inherited]):
            description["OverallBestTrainingJob"] = summarize_trial(specs.get(overall.name, spec), overall)
    return description


def summarize_tuning(tuning: Tuning, trials: Sequence[TuningTrial]) -> Document:
    """Return the tuning job's item in the answer to List."""
    spec = tuning.spec
    statuses = Counter(map(_counter_of, trials))
    objectives = Counter(map(_objective_status, trials))
    counters = ("Completed", "InProgress", "RetryableError", "NonRetryableError", "Stopped")
    limits = {"MaxNumberOfTrainingJobs": spec.max_trials, "MaxParallelTrainingJobs": spec.max_parallel}
    if spec.max_runtime_s is not None:
        limits["MaxRuntimeInSeconds"] = spec.max_runtime_s
    summary: Document = {
        "HyperParameterTuningJobName": spec.name,
        "HyperParameterTuningJobArn": spec.arn,
        "HyperParameterTuningJobStatus": aws_name(tuning.status),
        "Strategy": spec.strategy.value.title(),
        "CreationTime": aws_time(tuning.created_at),
        "LastModifiedTime": aws_time(tuning.modified_at),
        "TrainingJobStatusCounters": {name: statuses[name] for name in counters},
        "ObjectiveStatusCounters": {name: objectives[name] for name in ("Succeeded", "Pending", "Failed")},
        "ResourceLimits": limits,
    }
    if tuning.ended_at is not None:
        summary["HyperParameterTuningEndTime"] = aws_time(tuning.ended_at)
    return summary


def summarize_trial(spec: TuningSpec, trial: TuningTrial) -> Document:
    """Return a trial as AWS lists the training jobs of a tuning job."""
    definition = spec.definitions[trial.definition]
    summary: Document = {
        "TrainingJobName": trial.name,
        "TrainingJobArn": Ref(Kind.TRAINING, trial.name).arn(spec.region),
        "TuningJobName": spec.name,
        "CreationTime": aws_time(trial.created_at),
        "TrainingJobStatus": aws_name(trial.status),
        "TunedHyperParameters": trial.hyperparameters,
        "ObjectiveStatus": _objective_status(trial),
    }
    if definition.name is not None:
        summary["TrainingJobDefinitionName"] = definition.name
    if trial.started_at is not None:
        summary["TrainingStartTime"] = aws_time(trial.started_at)
    if trial.ended_at is not None:
        summary["TrainingEndTime"] = aws_time(trial.ended_at)
    if trial.failure_reason is not None:
        summary["FailureReason"] = trial.failure_reason[:MAX_FAILURE_REASON_LENGTH]
    if trial.objective is not None:
        summary["FinalHyperParameterTuningJobObjectiveMetric"] = {
            "Type": "Maximize" if spec.maximize else "Minimize",
            "MetricName": definition.metric,
            "Value": trial.objective,
        }
    return summary


def tuning_details(tuning: Tuning, trials: Sequence[TuningTrial]) -> Document:
    """Return our own facts of a tuning job, for which Describe has no place."""
    return {
        "revision": tuning.revision,
        "notices": tuning.notices,
        "ending": tuning.outcome.reason if tuning.outcome else None,
        "seed": tuning.spec.seed,
        "trials": [
            {
                **summarize_trial(tuning.spec, trial),
                "number": trial.number,
                "lost_at_step": trial.lost_at_step,  # Where early stopping or Hyperband gave up on it.
            }
            for trial in trials
        ],
    }


def _definition(sent: Document, definition: TrialDefinition) -> Document:
    """Return a training job definition as it was `sent`, with what AWS fills in."""
    return {
        **SWITCH_DEFAULTS,
        **_with_ranges(sent, "HyperParameterRanges"),
        # The SDK sends a HyperParameterTuningResourceConfig, but `attach` reads this.
        "ResourceConfig": resource_config(sent),
        "StaticHyperParameters": static_hyperparameters(sent, definition.metric),
    }


def _with_ranges(holder: Document, field: str) -> Document:
    """Return the document with all three lists of ranges in its `field`, and a ScalingType for each numeric one."""
    if field not in holder:
        return holder
    ranges = {name: holder[field].get(name, []) for name in RANGE_LISTS}
    for name in ("IntegerParameterRanges", "ContinuousParameterRanges"):
        ranges[name] = [{"ScalingType": "Auto", **each} for each in ranges[name]]
    return {**holder, field: ranges}


def _counter_of(trial: TuningTrial) -> str:
    """Return the name of the TrainingJobStatusCounter in which a trial counts."""
    if trial.status is Status.FAILED:
        return "RetryableError" if trial.platform_fault else "NonRetryableError"
    return aws_name(trial.status) if trial.status.is_final else "InProgress"


def _objective_status(trial: TuningTrial) -> str:
    if not trial.status.is_final:
        return "Pending"
    return "Failed" if trial.objective is None else "Succeeded"
