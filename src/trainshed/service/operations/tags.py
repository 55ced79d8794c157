"""The operations on tags, for every kind of job and resource."""

from dataclasses import dataclass

from trainshed.model.account import ACCOUNT
from trainshed.model.errors import NotFound
from trainshed.model.resources import Ref, parse_arn
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.tags import list_tags, merge_tags
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.results.ownership import require_control
from trainshed.store.store import Store


@dataclass
class TagApi:
    """Adds, lists and deletes tags."""

    store: Store

    def operations(self) -> dict[str, Operation]:
        """Return each operation by its name, for the table in table.py."""
        return {
            "AddTags": Operation(self._add_tags, Access.WRITE),
            "ListTags": Operation(self._list_tags, Access.ANY_KEY),
            "DeleteTags": Operation(self._delete_tags, Access.WRITE),
        }

    async def _add_tags(self, call: OperationCall) -> Document:
        request = call.parse()
        ref = self._existing_ref(request["ResourceArn"])
        await self._save(call, ref, merge_tags(self.store.catalog.tags(ref), request["Tags"]))
        return {"Tags": request["Tags"]}

    async def _list_tags(self, call: OperationCall) -> Document:
        # There is no paging: the smallest MaxResults that AWS allows covers all the tags that one resource may have.
        ref = self._existing_ref(call.parse()["ResourceArn"])
        return {"Tags": list_tags(self.store.catalog.tags(ref))}

    async def _delete_tags(self, call: OperationCall) -> Document:
        request = call.parse()
        ref = self._existing_ref(request["ResourceArn"])
        tags = self.store.catalog.tags(ref)
        await self._save(
            call, ref, {key: value for key, value in tags.items() if key not in request["TagKeys"]}
        )
        return {}

    def _existing_ref(self, arn: str) -> Ref:
        """Return the job or resource that the ARN names. Raises InvalidRequest, as AWS does, if there is none."""
        ref = parse_arn(arn)
        if ref is None:
            raise InvalidRequest(
                f"Requested resource not found. {arn} is nothing that account {ACCOUNT} has here."
            )
        try:
            self.store.catalog.submitter(ref)  # Called only for its NotFound, which has a good message.
        except NotFound as error:
            raise InvalidRequest(f"Requested resource not found. {error}") from None
        return ref

    async def _save(self, call: OperationCall, ref: Ref, tags: dict[str, str]) -> None:
        """Replace all the tags of a job or resource. Only its submitter and the service's owner may."""
        require_control(call.key, ref.name, self.store.catalog.submitter(ref), action="change")
        self.store.catalog.set_tags(ref, tags)
        await self.store.database.durable()
