"""A model's record as DescribeModel and ListModels give it."""

from trainshed.model.inference.models import Model
from trainshed.protocol.sagemaker.common.spelling import aws_time
from trainshed.protocol.sagemaker.common.tags import without_tags
from trainshed.protocol.validation.shapes import Document


def describe_model(model: Model, request: Document) -> Document:
    """Return the answer to DescribeModel. `request` is the Create request."""
    description = without_tags(request)
    if "PrimaryContainer" in request:
        description["PrimaryContainer"] = _with_mode(request["PrimaryContainer"])
    else:
        description["Containers"] = [_with_mode(container) for container in request["Containers"]]
    return {**description, "EnableNetworkIsolation": model.network_isolation, **summarize_model(model)}


def summarize_model(model: Model) -> Document:
    """Return the model's item in the answer to ListModels."""
    return {
        "ModelName": model.name,
        "ModelArn": model.arn,
        "CreationTime": aws_time(model.created_at),
    }


def _with_mode(container: Document) -> Document:
    return {"Mode": "SingleModel", **container}
