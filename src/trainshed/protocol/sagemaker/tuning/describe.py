"""A tuning job and its trials, as Describe and the two List operations give them."""

import time
from collections import Counter
from collections.abc import Sequence

from trainshed.model.account import ACCOUNT
from trainshed.model.jobs.job import Status
from trainshed.model.tuning.records import (
    TrialDefinition,
    Tuning,
    TuningSpec,
    TuningTrial,
    WarmStartParent,
    best_trial,
)
from trainshed.model.tuning.stopping import count_not_improving
from trainshed.protocol.sagemaker.spelling import MAX_FAILURE_REASON_LENGTH, aws_name, aws_time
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
    """`request` is the Create request. What it left out is filled in as AWS does, for `attach`."""
    spec, summary = tuning.spec, summarize_tuning(tuning, trials)
    config = {
        "TrainingJobEarlyStoppingType": "Off",
        **_with_ranges(request["HyperParameterTuningJobConfig"], "ParameterRanges"),
        "Strategy": summary.pop("Strategy"),
        "ResourceLimits": summary.pop("ResourceLimits"),
    }
    definitions = list(map(_definition, definitions_of(request), spec.definitions))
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
    if "WarmStartConfig" in request:
        description["WarmStartConfig"] = request["WarmStartConfig"]
    if tuning.outcome and tuning.status is Status.FAILED:
        description["FailureReason"] = tuning.outcome.reason[:MAX_FAILURE_REASON_LENGTH]
    if best := best_trial(spec, trials):
        description["BestTrainingJob"] = summarize_trial(spec, best)
    if spec.parents_are_identical:
        specs = {trial.name: parent.spec for parent in parents for trial in parent.trials}
        if overall := best_trial(spec, [*trials, *(trial for parent in parents for trial in parent.trials)]):
            description["OverallBestTrainingJob"] = summarize_trial(specs.get(overall.name, spec), overall)
    return description


def summarize_tuning(tuning: Tuning, trials: Sequence[TuningTrial]) -> Document:
    spec = tuning.spec
    statuses, objectives = Counter(map(_counter_of, trials)), Counter(map(_objective_status, trials))
    counters = ("Completed", "InProgress", "RetryableError", "NonRetryableError", "Stopped")
    limits = {"MaxNumberOfTrainingJobs": spec.max_trials, "MaxParallelTrainingJobs": spec.max_parallel}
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
    if spec.max_runtime_s is not None:
        limits["MaxRuntimeInSeconds"] = spec.max_runtime_s
    if tuning.ended_at is not None:
        summary["HyperParameterTuningEndTime"] = aws_time(tuning.ended_at)
    return summary


def summarize_trial(spec: TuningSpec, trial: TuningTrial) -> Document:
    definition = spec.definitions[trial.definition]
    summary: Document = {
        "TrainingJobDefinitionName": definition.name,
        "TrainingJobName": trial.name,
        "TrainingJobArn": f"arn:aws:sagemaker:{spec.region}:{ACCOUNT}:training-job/{trial.name}",
        "TuningJobName": spec.name,
        "CreationTime": aws_time(trial.created_at),
        "TrainingStartTime": trial.started_at and aws_time(trial.started_at),
        "TrainingEndTime": trial.ended_at and aws_time(trial.ended_at),
        "TrainingJobStatus": aws_name(trial.status),
        "TunedHyperParameters": trial.hyperparameters,
        "FailureReason": trial.failure_reason and trial.failure_reason[:MAX_FAILURE_REASON_LENGTH],
        "ObjectiveStatus": _objective_status(trial),
    }
    if trial.objective is not None:
        summary["FinalHyperParameterTuningJobObjectiveMetric"] = {
            "Type": "Maximize" if spec.maximize else "Minimize",
            "MetricName": definition.metric,
            "Value": trial.objective,
        }
    return {name: value for name, value in summary.items() if value is not None}


def tuning_details(tuning: Tuning, trials: Sequence[TuningTrial]) -> Document:
    """Our own facts, for which Describe has no place."""
    return {
        "revision": tuning.revision,
        "notices": tuning.notices,
        "ending": tuning.outcome and tuning.outcome.reason,
        "seed": tuning.spec.seed,
        "trials": [
            {
                **summarize_trial(tuning.spec, trial),
                "number": trial.number,
                "lost_at_step": trial.lost_at_step,
            }
            for trial in trials
        ],
    }


def _definition(sent: Document, definition: TrialDefinition) -> Document:
    return {
        "EnableNetworkIsolation": False,
        "EnableInterContainerTrafficEncryption": False,
        "EnableManagedSpotTraining": False,
        **_with_ranges(sent, "HyperParameterRanges"),
        # The SDK sends a HyperParameterTuningResourceConfig, but `attach` reads this.
        "ResourceConfig": resource_config(sent),
        "StaticHyperParameters": static_hyperparameters(sent, definition.metric),
    }


def _with_ranges(holder: Document, field: str) -> Document:
    if field not in holder:
        return holder
    whole, real, categorical = (holder[field].get(name, []) for name in RANGE_LISTS)
    scaled = [[{"ScalingType": "Auto", **each} for each in listed] for listed in (whole, real)]
    return {**holder, field: dict(zip(RANGE_LISTS, (*scaled, categorical), strict=True))}


def _counter_of(trial: TuningTrial) -> str:
    if trial.status is Status.FAILED:
        return "RetryableError" if trial.platform_fault else "NonRetryableError"
    return aws_name(trial.status) if trial.status.is_final else "InProgress"


def _objective_status(trial: TuningTrial) -> str:
    if not trial.status.is_final:
        return "Pending"
    return "Failed" if trial.objective is None else "Succeeded"
