"""A CreateModel request becomes a validated Model."""

from collections.abc import Callable
from typing import NamedTuple

from trainshed.model.account import ACCOUNT
from trainshed.model.images.built_in import CLOSED_ALGORITHMS
from trainshed.model.images.names import repository_and_tag
from trainshed.model.inference.models import Model
from trainshed.model.inference.packages import ModelPackage
from trainshed.model.inference.servers import ModelContainer, ModelData
from trainshed.model.resources import Submitter
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import (
    LOCAL_MODEL_DATA,
    no_effect_notices,
    parse_body,
    refuse_repeats,
    unknown_notices,
    unserved,
)
from trainshed.protocol.sagemaker.common.options import parse_options
from trainshed.protocol.sagemaker.common.paths import refuse_local_code, request_location
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.sagemaker.registry.describe import deployed_containers
from trainshed.protocol.validation.shapes import Document

# The fields that have no effect here, though Describe shows them. Each has what happens instead, for a notice.
STORED_FIELDS = {"VpcConfig": "there are no subnets or security groups"}
# The same for the fields of a container.
STORED_CONTAINER_FIELDS = {
    "ImageConfig.RepositoryAuthConfig": "an image is pulled with the container engine's own login",
    "MultiModelConfig": "a model stays loaded until its memory is needed for another",
    "ContainerMetricsConfig": "the container's own metrics are not collected",
    "ModelDataSource.S3DataSource.ETag": "the object is fetched as it is now",
    "ModelDataSource.S3DataSource.ManifestS3Uri": "all the objects under S3Uri are fetched",
}


class ModelRequest(NamedTuple):
    """A validated CreateModel request."""

    model: Model
    request: Document  # As it was sent, for Describe to echo.
    tags: dict[str, str]


def parse_model_request(
    body: bytes,
    *,
    options_header: str | None,
    region: str,
    submitter: Submitter,
    now: float,
    find_package: Callable[[str], ModelPackage],
) -> ModelRequest:
    """Return the validated request, or raise InvalidRequest.

    Unlike on AWS, model data may have a file:// URI, but only if the submitter is the service's owner.
    `find_package` looks up a model package by its name or its ARN.
    """
    checked = parse_body("CreateModel", body, LOCAL_MODEL_DATA)
    request = checked.request
    if not request["ModelName"]:
        raise InvalidRequest("ModelName is empty.")
    ways = ["PrimaryContainer" in request, bool(request.get("Containers"))]
    if ways.count(True) != 1:
        raise InvalidRequest("A model needs exactly one of PrimaryContainer and Containers.")
    sent = []  # The request's containers. One that names a model package is replaced by that package's containers.
    packages = []
    for container in request.get("Containers") or [request["PrimaryContainer"]]:
        if "ModelPackageName" in container:
            packages.append(find_package(container["ModelPackageName"]))
            sent += deployed_containers(packages[-1], container)
        else:
            sent.append(container)
    containers = []
    for number, each in enumerate(sent, 1):
        default_name = "primary" if len(sent) == 1 else f"container-{number}"
        hostname = each.get("ContainerHostname") or default_name
        containers.append(_container(each, hostname, owner=submitter.is_owner))
    refuse_repeats("ContainerHostname", (container.hostname for container in containers))
    if len([container for container in containers if container.multi_model]) > 1:
        raise InvalidRequest("Only one of a model's containers may have the Mode MultiModel.")
    model = Model(
        name=request["ModelName"],
        region=region,
        role_arn=request.get("ExecutionRoleArn", ""),
        containers=tuple(containers),
        packages=tuple(package.name for package in packages),
        direct=request.get("InferenceExecutionConfig", {}).get("Mode") == "Direct",
        network_isolation=request.get("EnableNetworkIsolation", False),
        options=parse_options(options_header, owner=submitter.is_owner),
        notices=(
            *no_effect_notices([request], STORED_FIELDS),
            *no_effect_notices(sent, STORED_CONTAINER_FIELDS),
            *unknown_notices(checked.unknown),
        ),
        submitted_by=submitter.name,
        key_id=submitter.key_id,
        created_at=now,
        modified_at=now,
    )
    return ModelRequest(model, request, read_tags(request))


def _container(sent: Document, hostname: str, owner: bool) -> ModelContainer:
    if "InferenceSpecificationName" in sent:
        raise InvalidRequest("A container with an InferenceSpecificationName needs a ModelPackageName.")
    image = sent.get("Image")
    if not image:
        raise InvalidRequest(f"The container {hostname} needs an Image.")
    repository, _ = repository_and_tag(image)
    # An image in ECR is named ACCOUNT.dkr.ecr.REGION.amazonaws.com/REPOSITORY. One in our account is the user's own.
    is_from_other_account = ".dkr.ecr." in image and not image.startswith(ACCOUNT)
    if repository in CLOSED_ALGORITHMS and is_from_other_account:
        what = f"the image {repository}, since AWS does not publish its program"
        raise unserved(what, "Serve a script with model_fn in one of the frameworks' images.")
    variables = sent.get("Environment", {})
    if not owner:
        refuse_local_code(hyperparameters={}, environment=variables)
    data = _model_data(sent, owner)
    multi_model = sent.get("Mode") == "MultiModel"
    if multi_model and data is None:
        raise InvalidRequest("A container whose Mode is MultiModel needs a ModelDataUrl, which is a prefix.")
    additional = sent.get("AdditionalModelDataSources", ())
    refuse_repeats("ChannelName", (each["ChannelName"] for each in additional))
    if any(not each["ChannelName"].strip(".") for each in additional):
        raise InvalidRequest("A ChannelName of nothing but dots cannot be the name of a folder.")
    return ModelContainer(
        hostname=hostname,
        image=image,
        variables=variables,
        data=data,
        additional_data={each["ChannelName"]: _source(each["S3DataSource"], owner) for each in additional},
        multi_model=multi_model,
    )


def _model_data(sent: Document, owner: bool) -> ModelData | None:
    url = sent.get("ModelDataUrl")
    source = sent.get("ModelDataSource", {}).get("S3DataSource")
    # Both may be given if they agree, since Describe gives both for an archive and clients copy its answer.
    if url and source and source["S3Uri"] != url:
        raise InvalidRequest("A container takes only one of ModelDataUrl and ModelDataSource.")
    if source:
        return _source(source, owner)
    return ModelData(request_location(url, "ModelDataUrl", owner=owner)) if url else None


def _source(source: Document, owner: bool) -> ModelData:
    is_archive = source["CompressionType"] == "Gzip"
    if is_archive and source["S3DataType"] == "S3Prefix":
        raise InvalidRequest("A model's CompressionType must be None if its S3DataType is S3Prefix.")
    return ModelData(request_location(source["S3Uri"], "The model's S3Uri", owner=owner), is_archive)
