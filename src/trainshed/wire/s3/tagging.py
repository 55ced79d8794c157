"""S3's operations on tags. Each handler acts on the object if the request has a key, and otherwise on the bucket."""

from aiohttp import web

from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3 import metadata
from trainshed.wire.s3.bodies.xml_body import malformed_xml, read_xml
from trainshed.wire.s3.buckets import MAX_BUCKET_TAGS
from trainshed.wire.s3.request import S3Request, not_implemented, reply


async def get_tags(request: S3Request) -> web.Response:
    if request.key:
        tags = (await request.require_object(request.bucket, request.key)).details.tags
    else:
        tags = request.require_bucket().tags
        if not tags:
            raise AwsError("NoSuchTagSet", "The TagSet does not exist.", 404)
    return reply(
        "Tagging", {"TagSet": {"Tag": [{"Key": key, "Value": value} for key, value in tags.items()]}}
    )


async def put_tags(request: S3Request) -> web.Response:
    tag_set = (await read_xml(request, "Tagging")).find("TagSet")
    if tag_set is None:
        raise malformed_xml("it has no TagSet")
    pairs = [(tag.findtext("Key", ""), tag.findtext("Value", "")) for tag in tag_set]
    limit = metadata.MAX_OBJECT_TAGS if request.key else MAX_BUCKET_TAGS
    await _store(request, metadata.checked_tags(pairs, limit=limit))
    return web.Response(status=200 if request.key else 204)


async def delete_tags(request: S3Request) -> web.Response:
    await _store(request, {})
    return web.Response(status=204)


async def _store(request: S3Request, tags: dict[str, str]) -> None:
    """Replace all tags. That is refused for an object whose bucket is linked to a folder or another store."""
    if request.key and request.link:
        raise not_implemented("changing the tags of an object in a linked bucket")
    if request.key:
        request.objects.tag(await request.require_object(request.bucket, request.key), tags)
    else:
        request.require_bucket()  # Raises if it does not exist.
        request.objects.tag_bucket(request.bucket, tags)
    await request.objects.durable()
