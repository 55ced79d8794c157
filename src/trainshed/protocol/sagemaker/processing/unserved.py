"""The parts of a valid CreateProcessingJob request that trainshed refuses, and those that it only stores."""

from trainshed.model.images.names import repository_and_tag
from trainshed.model.jobs.spec import Options
from trainshed.protocol.sagemaker.common.fields import no_effect_notices, unserved, values_at
from trainshed.protocol.validation.shapes import Document

_EXPORT_IT = "Save the query's result as files, and give those as an S3Input."

# Fields that are refused whatever their value: what each asks for, and the way round it.
# The first match is reported, so a field comes before the field that contains it.
REFUSED_FIELDS = {
    "ProcessingInputs.DatasetDefinition.AthenaDatasetDefinition": ("inputs from Athena", _EXPORT_IT),
    "ProcessingInputs.DatasetDefinition.RedshiftDatasetDefinition": ("inputs from Redshift", _EXPORT_IT),
    "ProcessingInputs.DatasetDefinition": ("inputs from a query", _EXPORT_IT),
    "ProcessingOutputConfig.Outputs.FeatureStoreOutput": ("outputs to Feature Store", "Give an S3Output."),
}

# The repositories of images whose program AWS does not publish: the product's name, and what to use instead.
CLOSED_IMAGES = {
    "sagemaker-clarify-processing": (
        "SageMaker Clarify",
        "Run a script with the smclarify or shap package in a ScriptProcessor.",
    ),
    "sagemaker-model-monitor-analyzer": (
        "SageMaker Model Monitor",
        "Run a script with the pydeequ or evidently package in a processor of your own.",
    ),
    "sagemaker-data-wrangler-container": (
        "SageMaker Data Wrangler",
        "Export the flow as Python code, and run that in a PySparkProcessor.",
    ),
}

# Fields that are stored and echoed, each with what happens instead.
STORED_FIELDS = {
    "ProcessingOutputConfig.KmsKeyId": "outputs are encrypted only where they go to a linked bucket on AWS",
    "ProcessingResources.ClusterConfig.VolumeKmsKeyId": "the job's disk is not encrypted",
    "NetworkConfig.VpcConfig": "there are no subnets or security groups",
    "NetworkConfig.EnableInterContainerTrafficEncryption": "traffic between hosts is not encrypted",
}

# Our own options that only a training job's script or toolkit can act on.
_TRAINING_OPTIONS = ("check", "split_arguments", "function", "setup_commands")


def refuse_unserved(request: Document) -> None:
    """Raise InvalidRequest if the request needs another service of AWS, or one of its closed images."""
    for path, (what, hint) in REFUSED_FIELDS.items():
        if list(values_at(request, path)):
            raise unserved(f"{what} ({path})", hint)
    repository, _ = repository_and_tag(request["AppSpecification"]["ImageUri"])
    if repository in CLOSED_IMAGES:
        product, hint = CLOSED_IMAGES[repository]
        raise unserved(f"{product}, since AWS does not publish the program in {repository}", hint)


def stored_field_notices(request: Document, options: Options) -> list[str]:
    """Return a notice for each field and option that was set and has no effect."""
    notices = list(no_effect_notices([request], STORED_FIELDS))
    for name in _TRAINING_OPTIONS:
        if getattr(options, name):
            notices.append(f"The option {name.replace('_', '-')} has no effect on a processing job.")
    return notices
