"""Making, finding and deleting buckets."""

import re

from aiohttp import web

from trainshed.model.errors import WrongState
from trainshed.store.objects.records import Bucket
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.xml import iso_time
from trainshed.wire.s3 import metadata
from trainshed.wire.s3.bodies.xml_body import read_xml
from trainshed.wire.s3.request import OWNER, S3Request, reply

MAX_BUCKET_TAGS = 50

_NAME = re.compile(
    r"(?!.*\.\.)"  # No two dots in a row.
    r"(?!(\d+\.){3}\d+$)"  # Not an IP address, such as 192.168.0.1.
    r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]"  # From 3 to 63 characters, with a letter or a digit at each end.
)
# The prefixes and suffixes that AWS reserves. Only CreateBucket refuses them. A bucket that is linked to
# another S3 store may have such a name, since it may stand for the alias of an S3 access point.
_RESERVED = re.compile(r"^(xn--|sthree-|amzn-s3-demo-)|(-s3alias|--ol-s3|\.mrap|--x-s3|--table-s3)$")
_MAX_BUCKETS_PER_PAGE = 10_000


async def list_buckets(request: S3Request) -> web.Response:
    prefix = request.query.get("prefix", "")
    # The token is the name of the last bucket on the previous page.
    after = request.query.get("continuation-token", "")
    wanted_region = request.query.get("bucket-region")
    limit = request.number("max-buckets", _MAX_BUCKETS_PER_PAGE)
    if not 1 <= limit <= _MAX_BUCKETS_PER_PAGE:
        raise AwsError("InvalidArgument", f"max-buckets must be between 1 and {_MAX_BUCKETS_PER_PAGE}.")
    matches = [
        {
            "Name": bucket.name,
            "CreationDate": iso_time(bucket.created_at),
            "BucketRegion": _region(request, bucket),
        }
        for bucket in request.objects.buckets()
        if bucket.name.startswith(prefix)
        and bucket.name > after
        and (wanted_region is None or wanted_region == _region(request, bucket))
    ]
    content = {
        "Owner": OWNER,
        "Buckets": {"Bucket": matches[:limit]},
        "Prefix": prefix or None,
        "ContinuationToken": matches[limit - 1]["Name"] if len(matches) > limit else None,
    }
    return reply("ListAllMyBucketsResult", content)


async def create_bucket(request: S3Request) -> web.Response:
    """Make a bucket. As in us-east-1, it is no error if the bucket exists. The SageMaker SDK relies on that."""
    require_valid_name(request.bucket)
    if reserved := _RESERVED.search(request.bucket):
        message = f"AWS reserves bucket names with {reserved[0]}. Choose another."
        raise AwsError("InvalidBucketName", message, details={"BucketName": request.bucket})
    configuration = await read_xml(request, "CreateBucketConfiguration")
    region = configuration.findtext("LocationConstraint", "")
    if not re.fullmatch("[A-Za-z0-9-]{0,64}", region):
        raise AwsError("InvalidLocationConstraint", "The specified location-constraint is not valid.")
    pairs = [
        (tag.findtext("Key", ""), tag.findtext("Value", "")) for tag in configuration.findall("Tags/Tag")
    ]
    tags = metadata.checked_tags(pairs, limit=MAX_BUCKET_TAGS)
    with request.objects.database.transaction():
        request.objects.create_bucket(request.bucket, region=region)
        if tags:
            request.objects.tag_bucket(request.bucket, tags)
    await request.objects.durable()
    return web.Response(headers={"Location": f"/{request.bucket}"})


async def head_bucket(request: S3Request) -> web.Response:
    region = _region(request, request.require_bucket())
    return web.Response(headers={"x-amz-bucket-region": region, "x-amz-access-point-alias": "false"})


async def delete_bucket(request: S3Request) -> web.Response:
    if not request.is_retry:  # For a retry, the first try may have deleted the bucket already.
        request.require_bucket()
    try:
        request.objects.delete_bucket(request.bucket)
    except WrongState as error:
        raise AwsError("BucketNotEmpty", str(error), 409, details={"BucketName": request.bucket}) from None
    await request.objects.durable()
    return web.Response(status=204)


async def get_bucket_location(request: S3Request) -> web.Response:
    """Answer with the bucket's region. As on AWS, us-east-1 is given as an empty text."""
    region = request.require_bucket().region or request.default_region
    return reply("LocationConstraint", "" if region == "us-east-1" else region)


async def get_bucket_versioning(request: S3Request) -> web.Response:
    """Answer with an empty configuration, which means that versioning has never been on."""
    request.require_bucket()
    return reply("VersioningConfiguration", {})


def require_valid_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise AwsError(
            "InvalidBucketName",
            "A bucket's name has 3 to 63 lower-case letters, digits, dots and hyphens, starts and ends with"
            " a letter or digit, has no two dots in a row, and is not an IP address.",
            details={"BucketName": name},
        )


def _region(request: S3Request, bucket: Bucket) -> str:
    if bucket.region == "EU":  # S3's old name for that region.
        return "eu-west-1"
    return bucket.region or request.default_region
