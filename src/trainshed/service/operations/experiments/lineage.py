"""The operations of artifacts and associations, which AWS calls lineage.

An artifact is a record that points to a file by its URI. An association is a link from one record to another. When an
experiment's run logs a chart, the SDK uploads a file, creates an artifact for it, and associates that with the run.
"""

import hashlib
import time
from dataclasses import dataclass
from typing import Any

from trainshed.model.errors import NotFound
from trainshed.model.experiments.records import Association, LineageArtifact, Tracked
from trainshed.model.resources import Kind, parse_arn
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.common.spelling import aws_time, without_nulls
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.experiments.finding import (
    Searchable,
    equals,
    searchable_artifacts,
)
from trainshed.service.operations.experiments.tracked_api import TrackedApi, operation
from trainshed.service.results.ownership import require_control
from trainshed.store.records.experiments import AssociationKey, AssociationQuery
from trainshed.store.store import Store

_NAME_LENGTH = 32
_SORT_COLUMNS = {
    "CreationTime": "created_at",
    "SourceArn": "source_name",
    "DestinationArn": "destination_name",
    "SourceType": "source_type",
    "DestinationType": "destination_type",
}


class ArtifactApi(TrackedApi[LineageArtifact]):
    """The operations of artifacts. An artifact's name is a hash of its URI, so a URI has at most one."""

    word = "Artifact"

    @property
    def searchable(self) -> Searchable:
        return searchable_artifacts(self.store, self.experiments)

    def new_record(self, call: OperationCall, request: Document) -> LineageArtifact:
        source = request["Source"]
        fields = self.common_fields(call, request, _artifact_name(source))
        fields["display_name"] = request.get("ArtifactName", "")
        return LineageArtifact(
            **fields,
            uri=source["SourceUri"],
            source_types=tuple(source.get("SourceTypes", ())),
            type=request["ArtifactType"],
            properties=request.get("Properties", {}),
        )

    def changes(self, record: LineageArtifact, request: Document) -> dict[str, Any]:
        properties = record.properties | request.get("Properties", {})
        for name in request.get("PropertiesToRemove", ()):
            properties.pop(name, None)
        return {"display_name": request.get("ArtifactName", record.display_name), "properties": properties}

    def named(self, request: Document) -> LineageArtifact:
        if "ArtifactArn" in request:
            return self.get(request["ArtifactArn"])
        if "Source" in request:
            return self.get(_artifact_name(request["Source"]))
        raise InvalidRequest("The request names no artifact.", "Give its ArtifactArn or its Source.")

    def list_filters(self, request: Document) -> list[Document]:
        properties = {"SourceUri": "Source.SourceUri", "ArtifactType": "ArtifactType"}
        return [equals(name, request[member]) for member, name in properties.items() if member in request]

    async def handle_create(self, call: OperationCall) -> Document:
        """Create an artifact. A repeated request updates the existing artifact's type and checksums.

        A run that logs a chart again overwrites the file and repeats CreateArtifact. The SDK breaks if that is refused.
        A request is a repeat if it has the same URI, display name and properties.
        """
        asked = self.new_record(call, call.parse())
        if self.store.catalog.exists(asked.ref):
            existing = self.get(asked.name)
            is_repeat = (existing.display_name, existing.properties) == (asked.display_name, asked.properties)
            if is_repeat and call.key.controls(existing.submitter.key_id):
                artifacts = self.experiments.artifacts
                artifacts.update(asked.name, source_types=asked.source_types, type=asked.type)
                return await self.acknowledge(call, existing)
        return await super().handle_create(call)


@dataclass
class AssociationApi:
    """Adds, lists and deletes associations."""

    store: Store
    experiments: Experiments

    def operations(self) -> dict[str, Operation]:
        """Return these operations' rows of the table."""
        return {
            "AddAssociation": operation(self._add_association, Access.TRACK),
            "DeleteAssociation": operation(self._delete_association, Access.WRITE),
            "ListAssociations": operation(self._list_associations, Access.READ),
        }

    async def _add_association(self, call: OperationCall) -> Document:
        request = call.parse()
        source, destination = self._controlled_ends(call, request)
        association = Association(
            source=source.ref,
            destination=destination.ref,
            source_type=_type_of(source),
            destination_type=_type_of(destination),
            type=request.get("AssociationType"),
            created_at=time.time(),
        )
        if not self.store.associations.add(association):
            raise InvalidRequest(f"An association from {source.arn} to {destination.arn} already exists.")
        await self.store.database.durable()
        return {"SourceArn": source.arn, "DestinationArn": destination.arn}

    async def _delete_association(self, call: OperationCall) -> Document:
        source, destination = self._controlled_ends(call, call.parse())
        if not self.store.associations.delete(source.ref, destination.ref):
            raise NotFound(f"There is no association from {source.arn} to {destination.arn}.")
        await self.store.database.durable()
        return {"SourceArn": source.arn, "DestinationArn": destination.arn}

    async def _list_associations(self, call: OperationCall) -> Document:
        request = call.parse()
        paging = Paging(request)
        query = AssociationQuery(
            source=self._entity(request["SourceArn"]).ref if "SourceArn" in request else None,
            destination=self._entity(request["DestinationArn"]).ref if "DestinationArn" in request else None,
            source_type=request.get("SourceType"),
            destination_type=request.get("DestinationType"),
            type=request.get("AssociationType"),
            created_after=request.get("CreatedAfter"),
            created_before=request.get("CreatedBefore"),
            sort_column=_SORT_COLUMNS[paging.sort_by],
            descending=paging.descending,
        )
        # Each item is a sort key and its association. One more than a page tells whether another page follows.
        found = self.store.associations.find(query, paging.last_key(AssociationKey), paging.size + 1)
        page = found[: paging.size]
        last_key = page[-1][0] if len(found) > len(page) else None
        summaries = [self._summarize(association) for _, association in page]
        return {"AssociationSummaries": summaries, **paging.continuation(last_key)}

    def _summarize(self, association: Association) -> Document:
        summary = {
            "SourceType": association.source_type,
            "DestinationType": association.destination_type,
            "AssociationType": association.type,
            "CreationTime": aws_time(association.created_at),
        }
        for end, ref in (("Source", association.source), ("Destination", association.destination)):
            record = self.experiments.by_kind[ref.kind].get(ref.name)
            summary[f"{end}Arn"] = record.arn
            name = record.display_name if ref.kind is Kind.ARTIFACT else record.name
            summary[f"{end}Name"] = name or None
        return without_nulls(summary)

    def _controlled_ends(self, call: OperationCall, request: Document) -> tuple[Tracked, Tracked]:
        """Return the source and the destination. Raises NotAllowed if the caller may change neither."""
        source = self._entity(request["SourceArn"])
        destination = self._entity(request["DestinationArn"])
        if not call.key.controls(destination.submitter.key_id):
            require_control(call.key, source.name, source.submitter, "change")
        return source, destination

    def _entity(self, arn: str) -> Tracked:
        """Return the experiment, trial component or artifact that an ARN names. Raises NotFound."""
        ref = parse_arn(arn)
        if ref is None or ref.kind not in self.experiments.by_kind:
            raise NotFound(
                f"There is no {arn}.", "trainshed associates experiments, trial components and artifacts."
            )
        # These records are stored under their names in lower case.
        record: Tracked = self.experiments.by_kind[ref.kind].get(ref.name.lower())
        return record


def _artifact_name(source: Document) -> str:
    return hashlib.sha256(source["SourceUri"].encode()).hexdigest()[:_NAME_LENGTH]


def _type_of(record: Tracked) -> str:
    """Return the type of one end of an association: an artifact's own type, or else the name of the record's class."""
    return record.type if isinstance(record, LineageArtifact) else type(record).__name__
