"""The answers to Describe for experiments, trials, trial components and artifacts."""

from collections.abc import Mapping

from trainshed.model.experiments.records import (
    ComponentFile,
    Experiment,
    ExperimentTrial,
    LineageArtifact,
    Tracked,
    TrialComponent,
)
from trainshed.model.resources import EXECUTION_SEPARATOR
from trainshed.protocol.sagemaker.common.spelling import aws_time, optional_time, without_nulls
from trainshed.protocol.validation.shapes import Document


def describe_experiment(experiment: Experiment) -> Document:
    return without_nulls({**_common(experiment, "Experiment"), "Description": experiment.description})


def describe_trial(trial: ExperimentTrial) -> Document:
    return without_nulls({**_common(trial, "Trial"), "ExperimentName": trial.experiment_name})


def describe_component(component: TrialComponent) -> Document:
    """Return what the component's own record says, which leaves out its metrics."""
    status = without_nulls({"PrimaryStatus": component.primary_status, "Message": component.status_message})
    description = {
        **_common(component, "TrialComponent"),
        "Status": status or None,
        "StartTime": optional_time(component.started_at),
        "EndTime": optional_time(component.ended_at),
        "Parameters": {
            name: {"StringValue" if isinstance(value, str) else "NumberValue": value}
            for name, value in component.parameters.items()
        },
        "InputArtifacts": _files(component.inputs),
        "OutputArtifacts": _files(component.outputs),
    }
    return without_nulls(description)


def describe_artifact(artifact: LineageArtifact) -> Document:
    description = {
        **_common(artifact, "Artifact"),
        "ArtifactName": artifact.display_name or None,
        "DisplayName": None,  # An artifact has no such member, so this removes the one from `_common`.
        "Source": {"SourceUri": artifact.uri, "SourceTypes": artifact.source_types},
        "ArtifactType": artifact.type,
        "Properties": artifact.properties,
    }
    return without_nulls(description)


def describe_source(arn: str) -> Document:
    """Return the `Source` of something that the service made for a job, a pipeline or an execution."""
    # `arn:aws:sagemaker:REGION:ACCOUNT:training-job/NAME` has the word training-job, and the type SageMakerTrainingJob.
    word = arn.split(":")[5].partition("/")[0]
    if EXECUTION_SEPARATOR in arn:  # An execution's ARN ends in `pipeline/NAME/execution/ID`.
        word = "pipeline-execution"
    return {"SourceArn": arn, "SourceType": "SageMaker" + word.title().replace("-", "")}


def _common(record: Tracked, word: str) -> Document:
    """Return the members that all four kinds have. `word` is the kind, as "Trial" in TrialName."""
    return {
        f"{word}Name": record.name,
        f"{word}Arn": record.arn,
        "DisplayName": record.display_name,
        "Source": describe_source(record.source_arn) if record.source_arn else None,
        "CreationTime": aws_time(record.created_at),
        "LastModifiedTime": aws_time(record.modified_at),
        "MetadataProperties": record.metadata or None,
    }


def _files(files: Mapping[str, ComponentFile]) -> Document:
    return {
        name: without_nulls({"MediaType": file.media_type, "Value": file.value})
        for name, file in files.items()
    }
