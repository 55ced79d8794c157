"""Builds the CreateTrainingJob request for one trial of a tuning job, and parses it like any other."""

from collections.abc import Mapping, Sequence

import msgspec

from trainshed.model.tuning.records import TuningSpec, TuningTrial
from trainshed.protocol.sagemaker.common.job_request import JobRequest
from trainshed.protocol.sagemaker.common.tags import list_tags
from trainshed.protocol.sagemaker.training.create import parse_create_request
from trainshed.protocol.validation.shapes import Document

OBJECTIVE_HYPERPARAMETER = "_tuning_objective_metric"
# The fields of a tuning job's training job definition that a CreateTrainingJob request does not have.
_TUNING_FIELDS = (
    "DefinitionName",
    "TuningObjective",
    "HyperParameterRanges",
    "StaticHyperParameters",
    "HyperParameterTuningResourceConfig",
)


def definitions_of(request: Document) -> list[Document]:
    """Return the training job definitions of a tuning job's request, whether it has one or several."""
    return request.get("TrainingJobDefinitions") or [request["TrainingJobDefinition"]]


def static_hyperparameters(definition: Document, metric: str) -> dict[str, str]:
    """Return the hyperparameters that all trials share. As on AWS, one of them names the objective metric."""
    return {**definition.get("StaticHyperParameters", {}), OBJECTIVE_HYPERPARAMETER: metric}


def resource_config(definition: Document) -> Document:
    """Return a definition's resources as a training job's ResourceConfig."""
    if "ResourceConfig" in definition:
        return dict(definition["ResourceConfig"])
    config = dict(definition["HyperParameterTuningResourceConfig"])
    config.pop("AllocationStrategy", None)
    # InstanceConfigs lists instance types to try in order. Every type has capacity here, so the first always wins.
    first = config.pop("InstanceConfigs", [{}])[0]
    return {**config, **first}


def trial_request(
    spec: TuningSpec,
    request: Document,
    trial: TuningTrial,
    tags: Mapping[str, str],
    notices: Sequence[str] = (),
) -> JobRequest:
    """Return the request of a trial's training job, from the tuning job's `request`. Raises InvalidRequest."""
    definition_index = trial.definition
    definition = definitions_of(request)[definition_index]
    metric = spec.definitions[definition_index].metric
    static = static_hyperparameters(definition, metric)
    job = {
        **{name: value for name, value in definition.items() if name not in _TUNING_FIELDS},
        "TrainingJobName": trial.name,
        "HyperParameters": {**static, **trial.hyperparameters},
        "ResourceConfig": resource_config(definition),
        "Tags": list_tags(tags),
    }
    # Trials must not resume from one another's checkpoints, nor write into the same local folder.
    if "CheckpointConfig" in job:
        job["CheckpointConfig"] = _under(job["CheckpointConfig"], "S3Uri", trial.name)
    if job["OutputDataConfig"]["S3OutputPath"].startswith("file://"):
        job["OutputDataConfig"] = _under(job["OutputDataConfig"], "S3OutputPath", trial.name)
    # Trials run the same script again and again, so they start warm, from a process that has its imports loaded.
    # With the option `strict`, which asks for AWS's exact behaviour, they do so only if the user has set `warm`.
    options = msgspec.structs.replace(spec.options, warm=spec.options.warm or not spec.options.strict)
    parsed = parse_create_request(
        msgspec.json.encode(job),
        options_header=msgspec.json.encode(options).decode(),
        region=spec.region,
        submitter=spec.submitter,
    )
    with_notices = msgspec.structs.replace(parsed.spec, notices=(*parsed.spec.notices, *notices))
    return msgspec.structs.replace(parsed, spec=with_notices)


def _under(config: Document, field: str, name: str) -> Document:
    """Return the config with the URI in its `field` moved down into a subfolder of this name."""
    return {**config, field: f"{config[field].rstrip('/')}/{name}"}
