"""Makes the text of /opt/ml/config/processingjobconfig.json, in which a processing job reads its own request."""

import json

from trainshed.model.jobs.spec import JobSpec
from trainshed.protocol.sagemaker.processing.describe import with_defaults
from trainshed.protocol.validation.shapes import Document


def config_file_text(request: Document, spec: JobSpec) -> str:
    """Return the request as JSON, with the job's ARN. As on AWS, a field that is not set is there, as null."""
    config = with_defaults(request, spec)
    config["ProcessingJobArn"] = spec.arn
    config["AppSpecification"] = _with_nulls(
        config["AppSpecification"], "ContainerEntrypoint", "ContainerArguments"
    )
    config["ProcessingInputs"] = [
        _with_nulls(each, "S3Input", "DatasetDefinition") for each in config["ProcessingInputs"]
    ]
    output_config = _with_nulls(config.get("ProcessingOutputConfig", {"Outputs": []}), "KmsKeyId")
    output_config["Outputs"] = [
        _with_nulls(each, "S3Output", "FeatureStoreOutput") for each in output_config["Outputs"]
    ]
    config["ProcessingOutputConfig"] = output_config
    cluster = _with_nulls(config["ProcessingResources"]["ClusterConfig"], "VolumeKmsKeyId")
    config["ProcessingResources"] = {"ClusterConfig": cluster}
    return json.dumps(_with_nulls(config, "Environment", "NetworkConfig"))


def _with_nulls(document: Document, *fields: str) -> Document:
    """Return a copy of the document, with None for each of these fields that it lacks."""
    return {**dict.fromkeys(fields), **document}
