"""The operations on tags, for every kind of job and resource."""

from trainshed.model.account import ACCOUNT
from trainshed.model.errors import NotFound
from trainshed.model.resources import Ref, parse_arn
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.tags import list_tags, merge_tags
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.results.ownership import require_control


async def _add_tags(call: OperationCall) -> Document:
    request = call.parse()
    ref = _tagged(call, request["ResourceArn"])
    await _save(call, ref, merge_tags(call.service.store.catalog.tags(ref), request["Tags"]))
    return {"Tags": request["Tags"]}


async def _list_tags(call: OperationCall) -> Document:
    # There is no paging: the smallest MaxResults that AWS allows covers all the tags that one resource may have.
    ref = _tagged(call, call.parse()["ResourceArn"])
    return {"Tags": list_tags(call.service.store.catalog.tags(ref))}


async def _delete_tags(call: OperationCall) -> Document:
    request = call.parse()
    ref = _tagged(call, request["ResourceArn"])
    tags = call.service.store.catalog.tags(ref)
    await _save(call, ref, {key: value for key, value in tags.items() if key not in request["TagKeys"]})
    return {}


def _tagged(call: OperationCall, arn: str) -> Ref:
    """Return what the ARN names. Raises InvalidRequest, as AWS does, if that does not exist."""
    ref = parse_arn(arn)
    if ref is None:
        raise InvalidRequest(
            f"Requested resource not found. {arn} is nothing that account {ACCOUNT} has here."
        )
    try:
        call.service.store.catalog.submitter(ref)  # Called only for its NotFound, which has a good message.
    except NotFound as error:
        raise InvalidRequest(f"Requested resource not found. {error}") from None
    return ref


async def _save(call: OperationCall, ref: Ref, tags: dict[str, str]) -> None:
    store = call.service.store
    require_control(call.key, ref.name, store.catalog.submitter(ref), "change")
    store.catalog.set_tags(ref, tags)
    await store.database.durable()


OPERATIONS = {
    "AddTags": Operation(_add_tags, Access.WRITE),
    "ListTags": Operation(_list_tags, Access.ANY_KEY),
    "DeleteTags": Operation(_delete_tags, Access.WRITE),
}
