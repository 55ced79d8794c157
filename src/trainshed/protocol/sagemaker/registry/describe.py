"""Model packages and their groups as Describe and List give them, and a package's containers for CreateModel.

A package is a registered model. It keeps a copy of each file that it was registered with, so that it outlasts the
originals. Its fields still have the originals' addresses, and `with_copies` puts those of the copies in their place.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from trainshed.model.account import ACCOUNT
from trainshed.model.inference.packages import Approval, KeptFile, ModelPackage, ModelPackageGroup
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.spelling import aws_name, aws_time
from trainshed.protocol.validation.shapes import Document

# The members, at any depth, whose value may be the address of a file that a package copies.
_FILE_MEMBERS = ("ModelDataUrl", "S3Uri", "SAGEMAKER_SUBMIT_DIRECTORY")
_SUMMARY_FIELDS = ("ModelPackageDescription", "ModelLifeCycle", "ModelPackageRegistrationType")


def summarize_group(group: ModelPackageGroup) -> Document:
    """Return the group's item in the answer to ListModelPackageGroups."""
    summary = {
        "ModelPackageGroupName": group.name,
        "ModelPackageGroupArn": group.arn,
        "CreationTime": aws_time(group.created_at),
        "ModelPackageGroupStatus": "Completed",
    }
    if group.description:
        summary["ModelPackageGroupDescription"] = group.description
    return summary


def describe_group(group: ModelPackageGroup) -> Document:
    """Return the answer to DescribeModelPackageGroup."""
    return {**summarize_group(group), "CreatedBy": _user(group.created_by.name)}


def summarize_package(package: ModelPackage) -> Document:
    """Return the package's item in the answer to ListModelPackages."""
    summary = {name: package.fields[name] for name in _SUMMARY_FIELDS if name in package.fields}
    summary["ModelPackageArn"] = package.arn
    summary["CreationTime"] = aws_time(package.created_at)
    summary["ModelPackageStatus"] = "Completed"
    if package.group:
        # A version has no ModelPackageName. SDK v3 would look it up by that, in place of its ARN.
        summary["ModelPackageGroupName"] = package.group
        summary["ModelPackageVersion"] = package.version
    else:
        summary["ModelPackageName"] = package.name
    if package.status:
        summary["ModelApprovalStatus"] = aws_name(package.status)
    return summary


def describe_package(package: ModelPackage, changed: Iterable[KeptFile]) -> Document:
    """Return the answer to DescribeModelPackage.

    The files whose originals have `changed` are given by the addresses of the package's copies, so that a
    program that reads an address here gets what was registered.
    """
    description = {
        "CertifyForMarketplace": False,
        **with_copies(package.fields, changed),
        **summarize_package(package),
        "ModelPackageStatusDetails": {"ValidationStatuses": [], "ImageScanStatuses": []},
        "CreatedBy": _user(package.created_by.name),
        "LastModifiedBy": _user(package.modified_by),
        "LastModifiedTime": aws_time(package.modified_at),
    }
    if package.decisions and package.decisions[-1].description:
        description["ApprovalDescription"] = package.decisions[-1].description
    return description


def deployed_containers(package: ModelPackage, sent: Document) -> list[Document]:
    """Return the package's containers, to replace `sent`, the container in CreateModel that names the package.

    The containers read the package's copies. Raises InvalidRequest if the package may not be deployed.
    """
    if package.group and package.status is not Approval.APPROVED:
        assert package.status is not None  # A package in a group always has an approval status.
        raise InvalidRequest(
            f'Invalid approval status "{aws_name(package.status)}": the model package {package.name}'
            " must be approved before a model is made from it.",
            f"Run `trainshed models {package.name} --approve`.",
        )
    for field in ("Image", "ModelDataUrl", "ModelDataSource", "AdditionalModelDataSources"):
        if field in sent:
            raise InvalidRequest(f"A container with a ModelPackageName takes its {field} from the package.")
    if sent.get("Mode") == "MultiModel":
        raise InvalidRequest("A container with a ModelPackageName cannot have the Mode MultiModel.")
    specification = _specification(package, sent.get("InferenceSpecificationName"))
    containers = with_copies(specification, package.files)["Containers"]
    for container in containers:
        container["Environment"] = {**container.get("Environment", {}), **sent.get("Environment", {})}
    if len(containers) == 1 and "ContainerHostname" in sent:
        containers[0]["ContainerHostname"] = sent["ContainerHostname"]
    return list(containers)


def with_copies(document: Document, files: Iterable[KeptFile]) -> Document:
    """Return a deep copy of the document, in which these files have the addresses of their copies."""
    return dict(_replaced(document, {file.original.uri: str(file.copy) for file in files}))


def with_originals(document: Document, files: Iterable[KeptFile]) -> Document:
    """Return a deep copy of the document, with what `with_copies` did undone."""
    return dict(_replaced(document, {str(file.copy): file.original.uri for file in files}))


def _replaced(value: Any, addresses: Mapping[str, str], member: str = "") -> Any:
    """Return a deep copy of a value, in which each file that is in `addresses` has its new address.

    `member` is the key under which the value stands in its dictionary, if it is in one.
    """
    if isinstance(value, dict):
        return {name: _replaced(item, addresses, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, addresses) for item in value]
    if member in _FILE_MEMBERS:
        return addresses.get(value, value)
    return value


def _specification(package: ModelPackage, name: str | None) -> Document:
    """Return the additional inference specification of this name, or without a name the main one."""
    if name is None:
        if "InferenceSpecification" not in package.fields:
            raise InvalidRequest(
                f"The model package {package.name} has no InferenceSpecification, so it cannot be deployed.",
                "Add one with UpdateModelPackage.",
            )
        return dict(package.fields["InferenceSpecification"])
    additional = {each["Name"]: each for each in package.fields.get("AdditionalInferenceSpecifications", ())}
    if name not in additional:
        raise InvalidRequest(
            f"The model package {package.name} has no inference specification named {name!r}.",
            f"It has {', '.join(additional) or 'only the main one'}.",
        )
    return dict(additional[name])


def _user(key_name: str) -> Document:
    """Return the holder of an access key as AWS describes a user."""
    arn = f"arn:aws:iam::{ACCOUNT}:user/{key_name}"
    return {"UserProfileName": key_name, "IamIdentity": {"Arn": arn, "PrincipalId": key_name}}
