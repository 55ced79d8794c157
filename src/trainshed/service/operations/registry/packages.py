"""The operations of model packages, which are the models in the registry.

A package has its own copies of the files that were registered. A description gives an original's S3 URI
while that file is unchanged, and the copy's URI once the original has changed.
"""

import uuid

from msgspec.structs import replace

from trainshed.model.errors import NotFound
from trainshed.model.resources import Kind, Ref, parse_arn
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.options import parse_options
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.sagemaker.registry.describe import (
    describe_package,
    summarize_package,
    with_copies,
)
from trainshed.protocol.sagemaker.registry.requests import PackageRequest, name_in, parse_package_request
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.kind_api import stored_status
from trainshed.service.operations.registry.groups import RegistryApi
from trainshed.store.records.catalog import Creation
from trainshed.store.records.listing import Query, SortBy


class PackageApi(RegistryApi):
    """Creates, describes, lists, updates and deletes packages."""

    kind = Kind.MODEL_PACKAGE
    word = "ModelPackage"
    not_found_words = "The ModelPackage does not exist."

    def operations(self) -> dict[str, Operation]:
        return {
            **super().operations(),
            "UpdateModelPackage": Operation(self._handle_update, Access.WRITE),
            "BatchDescribeModelPackage": Operation(self._handle_batch_describe, Access.ANY_KEY),
        }

    async def create(self, call: OperationCall) -> Ref:
        new = _parse(call)
        if "InferenceSpecification" not in new.fields:  # `fields` are those that Describe echoes.
            new.fields.update(self._fields_from_source(new.fields.get("SourceUri", "")))
        # By its token, the registry knows a request that is sent again, and returns the package it has already made.
        token = new.request.get("ClientToken") or call.token or str(uuid.uuid4())
        creation = Creation(new.request, read_tags(new.request), token)
        package = await self.registry.register(new, creation, by=call.key, region=call.region)
        return package.ref

    def describe(self, name: str) -> Document:
        """Return the description that Search uses, which gives the copies' URIs as if every original had changed.

        Describe goes through `_handle_describe` instead, which checks which originals have changed.
        """
        package = self.registry.packages.get(name)
        return describe_package(package, changed=package.files)

    def summarize(self, name: str) -> Document:
        return summarize_package(self.registry.packages.get(name))

    def paging(self, request: Document) -> Paging:
        # AWS's own templates sort by time with no order, and deploy the first package as the newest.
        return Paging({"SortOrder": "Descending", **request})

    def list_query(self, request: Document, paging: Paging) -> Query | None:
        """Return the query for ListModelPackages, or None if nothing can match.

        Only a package in a group has a version, and its name is GROUP/VERSION. So the versioned packages are those
        with a slash in their names.
        """
        query = super().list_query(request, paging)
        assert query is not None
        query = replace(query, status=stored_status(request.get("ModelApprovalStatus")))
        wanted = request.get("ModelPackageType")
        if group := request.get("ModelPackageGroupName"):
            if wanted == "Unversioned":
                return None
            prefix = f"{name_in(group, Kind.MODEL_PACKAGE_GROUP)}/"
            # The order of their names would put version 10 before version 2.
            return replace(query, name_prefix=prefix, sort_by=SortBy.CREATION)
        if wanted == "Versioned":
            return replace(query, name_words=("/",))
        if wanted == "Both":
            return query
        return replace(query, name_lacks="/")

    async def delete(self, name: str) -> None:
        await self.registry.packages.delete(name)

    async def _handle_describe(self, call: OperationCall) -> Document:
        with self.reporting_not_found():
            package = self.registry.package(call.parse()["ModelPackageName"])
        return describe_package(package, await self.registry.changed_files(package))

    async def _handle_batch_describe(self, call: OperationCall) -> Document:
        summaries = {}
        errors = {}
        for arn in call.parse()["ModelPackageArnList"]:
            try:
                package = self.registry.package(arn)
            except (NotFound, InvalidRequest) as error:
                errors[arn] = {"ErrorCode": "ValidationException", "ErrorResponse": str(error)}
                continue
            specification = package.fields.get("InferenceSpecification", {"Containers": []})
            specification = with_copies(specification, await self.registry.changed_files(package))
            summaries[arn] = {**summarize_package(package), "InferenceSpecification": specification}
        return {"ModelPackageSummaries": summaries, "BatchDescribeModelPackageErrorMap": errors}

    async def _handle_update(self, call: OperationCall) -> Document:
        update = _parse(call)
        with self.reporting_not_found():
            package = self.registry.package(update.request["ModelPackageArn"])
            await self.registry.update(package.name, update, by=call.key)
        return {"ModelPackageArn": package.arn}

    def _fields_from_source(self, source_uri: str) -> Document:
        """Return the InferenceSpecification that AWS fills in when SourceUri is the ARN of a model or a package."""
        source = parse_arn(source_uri)
        if source is None:
            return {}
        if source.kind is Kind.MODEL_PACKAGE:
            package = self.registry.packages.get(source.name)
            fields = with_copies(package.fields, package.files)
            return {name: value for name, value in fields.items() if name == "InferenceSpecification"}
        if source.kind is Kind.MODEL:
            request = self.store.catalog.request(source)
            containers = request.get("Containers") or [request["PrimaryContainer"]]
            if any("ModelPackageName" in each or each.get("Mode") == "MultiModel" for each in containers):
                raise InvalidRequest(
                    f"The model {source.name} is made from a package, or is many models, so it cannot be registered.",
                    "Give an InferenceSpecification, or the ARN of the package as the SourceUri.",
                )
            return {"InferenceSpecification": {"Containers": containers}}
        return {}


def _parse(call: OperationCall) -> PackageRequest:
    options = parse_options(call.options_header, owner=call.key.is_owners)
    return parse_package_request(call.operation, call.body, options)
