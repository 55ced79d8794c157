"""The operations of pipelines and their versions."""

import math
import time
from dataclasses import dataclass

from msgspec.structs import replace

from trainshed.model.pipelines.records import Pipeline
from trainshed.model.resources import Kind
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.common.spelling import aws_time
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.sagemaker.pipelines import describe
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.controllers.pipelines.files import read_file
from trainshed.service.controllers.pipelines.pipelines import Pipelines
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.pipelines.common import (
    DEFAULT_PAGE_SIZE,
    Place,
    given_fields,
    max_parallel,
    operation,
    pipeline_named,
    version_asked,
)
from trainshed.service.results.ownership import require_control
from trainshed.store.records.catalog import Creation
from trainshed.store.records.listing import Position, Query, SortBy, list_page
from trainshed.store.store import Store

MAX_DEFINITION_BYTES = 16 << 20

# The record's field for each member of an Update request.
_PIPELINE_FIELDS = {
    "PipelineDisplayName": "display_name",
    "PipelineDescription": "description",
    "RoleArn": "role_arn",
}
_VERSION_FIELDS = {"PipelineVersionDisplayName": "display_name", "PipelineVersionDescription": "description"}


@dataclass
class PipelineApi:
    """Creates, describes, lists, updates and deletes pipelines."""

    store: Store
    pipelines: Pipelines

    def operations(self) -> dict[str, Operation]:
        """Return these operations' rows of the table. `operation` parses each request for its handler."""
        return {
            "CreatePipeline": operation(self._create, Access.WRITE),
            "UpdatePipeline": operation(self._update, Access.WRITE),
            "DescribePipeline": operation(self._describe, Access.ANY_KEY),
            "DeletePipeline": operation(self._delete, Access.WRITE),
            "ListPipelines": operation(self._list, Access.READ),
            "ListPipelineVersions": operation(self._list_versions, Access.READ),
            "UpdatePipelineVersion": operation(self._update_version, Access.WRITE),
        }

    async def _create(self, call: OperationCall, request: Document) -> Document:
        definition = await self._definition_in(request)
        if definition is None:
            raise InvalidRequest("A pipeline needs a PipelineDefinition or a PipelineDefinitionS3Location.")
        now = time.time()
        pipeline = Pipeline(
            name=request["PipelineName"],
            region=call.region,
            created_by=call.key.submitter,
            created_at=now,
            modified_at=now,
            role_arn=request["RoleArn"],
            display_name=request.get("PipelineDisplayName") or request["PipelineName"],
            description=request.get("PipelineDescription"),
            max_parallel=max_parallel(request),
            # Each alias names version 1.
            aliases=dict.fromkeys(request.get("PipelineVersionAliases", []), 1),
        )
        creation = Creation(request={}, tags=read_tags(request), token=request["ClientRequestToken"])
        await self.pipelines.create(pipeline, definition, creation)
        return {"PipelineArn": pipeline.arn}

    async def _update(self, call: OperationCall, request: Document) -> Document:
        """Add a version to the pipeline. If the request has no definition, the latest one is used again."""
        definition = await self._definition_in(request)
        if definition is not None:
            await self.pipelines.check(definition)
        current = self._pipeline_to_change(call, request["PipelineName"], "update")
        pipeline = await self.pipelines.add_version(
            current.name,
            definition or self.pipelines.definition_text(current.name, current.version),
            request.get("PipelineVersionAliases", []),
            **given_fields(request, _PIPELINE_FIELDS),
        )
        return {"PipelineArn": pipeline.arn, "PipelineVersionId": pipeline.version}

    async def _describe(self, call: OperationCall, request: Document) -> Document:
        pipeline = pipeline_named(self.pipelines, request["PipelineName"])
        version = self.pipelines.version(pipeline.name, version_asked(pipeline, request))
        definition = self.pipelines.definition_text(pipeline.name, version.number)
        return describe.describe_pipeline(pipeline, version, definition)

    async def _delete(self, call: OperationCall, request: Document) -> Document:
        pipeline = self._pipeline_to_change(call, request["PipelineName"], "delete")
        await self.pipelines.delete(pipeline.name)
        return {"PipelineArn": pipeline.arn}

    async def _list(self, call: OperationCall, request: Document) -> Document:
        if request.get("ManagedBy") == "AWS":  # Every pipeline here is a user's.
            return {"PipelineSummaries": []}
        paging = Paging({"MaxResults": DEFAULT_PAGE_SIZE} | request)
        query = Query(
            kind=Kind.PIPELINE,
            name_prefix=request.get("PipelineNamePrefix"),
            created_after=request.get("CreatedAfter"),
            created_before=request.get("CreatedBefore"),
            sort_by=SortBy.NAME if paging.sort_by == "Name" else SortBy.CREATION,
            descending=paging.descending,
        )
        page = list_page(self.store.database, query, paging.last_key(Position), paging.size)
        summaries = [describe.summarize_pipeline(self.pipelines.get(ref.name)) for ref in page.refs]
        return {"PipelineSummaries": summaries, **paging.continuation(page.resume_after)}

    async def _list_versions(self, call: OperationCall, request: Document) -> Document:
        pipeline = pipeline_named(self.pipelines, request["PipelineName"])
        after = request.get("CreatedAfter", -math.inf)
        before = request.get("CreatedBefore", math.inf)
        # `page_of` sorts and pages the versions by these keys, which are their numbers.
        versions = {
            Place(version.number): version
            for version in self.pipelines.versions(pipeline.name)
            if after < aws_time(version.created_at) < before
        }
        page, continuation = Paging({"MaxResults": DEFAULT_PAGE_SIZE} | request).page_of(versions, Place)
        summaries = [describe.summarize_version(pipeline, version) for version in page]
        return {"PipelineVersionSummaries": summaries, **continuation}

    async def _update_version(self, call: OperationCall, request: Document) -> Document:
        pipeline = self._pipeline_to_change(call, request["PipelineArn"], "update")
        version = self.pipelines.version(pipeline.name, request["PipelineVersionId"])
        changes = request.get("PipelineVersionAliasOperations", {})
        aliases = pipeline.aliases | dict.fromkeys(changes.get("Add", []), version.number)
        for alias in changes.get("Remove", []):
            if aliases.get(alias) == version.number:
                del aliases[alias]
        database = self.store.database
        with database.transaction():
            self.pipelines.save_version(
                pipeline.name, replace(version, **given_fields(request, _VERSION_FIELDS))
            )
            self.pipelines.update(pipeline.name, aliases=aliases)
        await database.durable()
        return {"PipelineArn": pipeline.arn, "PipelineVersionId": version.number}

    def _pipeline_to_change(self, call: OperationCall, name_or_arn: str, action: str) -> Pipeline:
        """Return the pipeline. Raises NotAllowed unless the caller may change it. `action` is that error's verb."""
        pipeline = pipeline_named(self.pipelines, name_or_arn)
        require_control(call.key, pipeline.name, pipeline.submitter, action)
        return pipeline

    async def _definition_in(self, request: Document) -> str | None:
        """Return the definition that a request holds or names in S3, if it does either."""
        text: str | None = request.get("PipelineDefinition")
        location = request.get("PipelineDefinitionS3Location")
        if location is None:
            return text
        if text is not None:
            raise InvalidRequest("Give only one of PipelineDefinition and PipelineDefinitionS3Location.")
        # In S3, "null" is the version of an unversioned object.
        if location.get("VersionId", "null") != "null":
            raise InvalidRequest("Objects have no versions here.", "Leave out the VersionId.")
        uri = f"s3://{location['Bucket']}/{location['ObjectKey']}"
        content = await read_file(self.store.objects, uri, MAX_DEFINITION_BYTES, may_be_local=False)
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InvalidRequest(f"{uri} is not UTF-8 text.") from None
