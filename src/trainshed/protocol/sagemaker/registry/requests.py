"""Validates CreateModelPackage and UpdateModelPackage, and finds the files that a package's fields name.

A package's `fields` are the members of its requests that are stored as they were sent, for Describe to echo.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trainshed.model.inference.packages import Approval, FileRole, NamedFile
from trainshed.model.inference.servers import code_uri
from trainshed.model.jobs.spec import Options
from trainshed.model.resources import Kind, parse_arn
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import (
    LOCAL_MODEL_DATA,
    no_effect_notices,
    parse_body,
    refuse_repeats,
    unknown_notices,
    unserved,
    values_at,
)
from trainshed.protocol.sagemaker.common.paths import refuse_local_code, request_location
from trainshed.protocol.sagemaker.common.spelling import aws_name
from trainshed.protocol.validation.shapes import Document

APPROVALS = {aws_name(approval): approval for approval in Approval}

# The shapes of botocore's model that may have a file:// URI here: those of model data, and the S3Uri of a report.
_LOCAL_URI_SHAPES = {**LOCAL_MODEL_DATA, "S3Uri": LOCAL_MODEL_DATA["Url"]}
# The members of the two requests that are not among a package's `fields`.
_NOT_ECHOED = (
    "AdditionalInferenceSpecificationsToAdd",
    "ApprovalDescription",
    "ClientToken",
    "CustomerMetadataPropertiesToRemove",
    "ModelApprovalStatus",
    "ModelPackageArn",
    "ModelPackageGroupName",
    "ModelPackageName",
    "Tags",
)
# Fields that are stored and echoed, each with what happens instead.
STORED_FIELDS = {
    "CertifyForMarketplace": "there is no marketplace",
    "ValidationSpecification": "no transform job is run to validate the package",
    "DriftCheckBaselines": "nothing checks for drift, and the package keeps no copy of these files",
    "SecurityConfig": "the package is not encrypted",
    "ManagedStorageType": "any key may read the package's files",
}
STORED_CONTAINER_FIELDS = {
    "ProductId": "there is no marketplace",
    "ImageDigest": "the image is chosen by its name",
    "BaseModel": "no base model is fetched from a hub",
    "AdditionalS3DataSource": "these files are neither copied nor given to the model",
    "ModelDataETag": "the object is registered as it is now",
    "ModelDataSource.S3DataSource.ETag": "the object is registered as it is now",
    "ModelDataSource.S3DataSource.ManifestS3Uri": "all the objects under S3Uri are registered",
}


class PackageRequest(NamedTuple):
    """A validated CreateModelPackage or UpdateModelPackage request."""

    request: Document  # As it was sent.
    fields: Document  # The members that Describe echoes.
    approval: Approval | None
    notices: tuple[str, ...]  # Of members that trainshed does not know.
    # For each model archive that the SDK rebuilt to add code, the URI of the archive that it was made from.
    repacked: Mapping[str, str]


def parse_package_request(operation: str, body: bytes, options: Options) -> PackageRequest:
    """Return the validated request, or raise InvalidRequest."""
    checked = parse_body(operation, body, _LOCAL_URI_SHAPES)
    request = checked.request
    if "SourceAlgorithmSpecification" in request:
        raise unserved("marketplace algorithms", "Give an InferenceSpecification with an image and a model.")
    return PackageRequest(
        request=request,
        fields={name: value for name, value in request.items() if name not in _NOT_ECHOED},
        approval=APPROVALS.get(request.get("ModelApprovalStatus", "")),
        notices=tuple(unknown_notices(checked.unknown)),
        repacked=options.repacked,
    )


def name_in(text: str, kind: Kind) -> str:
    """Return the name of a group or a package that is given by its name or its ARN. Raises InvalidRequest."""
    if not text.startswith("arn:"):
        return text
    ref = parse_arn(text)
    if ref is None or ref.kind is not kind:
        raise InvalidRequest(
            f"The {kind.noun} {text} does not exist here.",
            "Those of other accounts and of the marketplace cannot be reached.",
        )
    return ref.name


def updated_fields(fields: Document, update: PackageRequest) -> Document:
    """Return a package's fields after an update. Raises InvalidRequest."""
    updated = {**fields, **update.fields}
    # The members of these two are merged with the old ones, where other fields are replaced.
    for name in ("CustomerMetadataProperties", "ModelCard"):
        if name in update.fields:
            updated[name] = {**fields.get(name, {}), **update.fields[name]}
    if removed := update.request.get("CustomerMetadataPropertiesToRemove"):
        metadata = updated.pop("CustomerMetadataProperties", {})
        if remaining := {key: value for key, value in metadata.items() if key not in removed}:
            updated["CustomerMetadataProperties"] = remaining
    if added := update.request.get("AdditionalInferenceSpecificationsToAdd"):
        specifications = [*fields.get("AdditionalInferenceSpecifications", ()), *added]
        updated["AdditionalInferenceSpecifications"] = specifications
    return updated


def named_files(fields: Document, *, owner: bool) -> list[NamedFile]:
    """Return the model data, code and reports that the fields name, each once.

    Raises InvalidRequest, also for a local path unless the caller has the `owner`'s key.
    """
    refuse_repeats("The specification's Name", values_at(fields, "AdditionalInferenceSpecifications.Name"))
    roles: dict[str, FileRole] = {}
    for container in _containers(fields):
        if not owner:
            refuse_local_code(hyperparameters={}, environment=container.get("Environment", {}))
        roles.update(_container_files(container))
    for reports in fields.get("ModelMetrics", {}).values():
        for report in reports.values():
            roles.setdefault(report["S3Uri"], FileRole.REPORT)
    return [
        NamedFile(uri, request_location(uri, f"The package's file {uri}", owner=owner), role)
        for uri, role in roles.items()
    ]


def stored_field_notices(fields: Document) -> Iterator[str]:
    """Yield a notice for each field that is set and has no effect."""
    yield from no_effect_notices([fields], STORED_FIELDS)
    yield from no_effect_notices(list(_containers(fields)), STORED_CONTAINER_FIELDS)


def _containers(fields: Document) -> Iterator[Document]:
    for path in ("InferenceSpecification.Containers", "AdditionalInferenceSpecifications.Containers"):
        for containers in values_at(fields, path):
            yield from containers


def _container_files(container: Document) -> Iterator[tuple[str, FileRole]]:
    if url := container.get("ModelDataUrl"):
        yield url, FileRole.ARCHIVE
    for path in ("ModelDataSource.S3DataSource", "AdditionalModelDataSources.S3DataSource"):
        for source in values_at(container, path):
            is_archive = source["CompressionType"] == "Gzip"
            yield source["S3Uri"], FileRole.ARCHIVE if is_archive else FileRole.UNPACKED
    if code := code_uri(container.get("Environment", {})):
        yield code, FileRole.CODE
