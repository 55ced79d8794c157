"""An authenticated S3 request, and the errors and replies that all operations share."""

import asyncio
import re
from collections.abc import Coroutine, Mapping
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from msgspec import Struct

from trainshed.model.account import ACCOUNT
from trainshed.model.data.locations import MAX_KEY_BYTES
from trainshed.model.data.sample_buckets import advice_on_missing
from trainshed.protocol.signatures.verify import ChunkSignatures
from trainshed.service.results.ownership import ObjectGuard
from trainshed.store.links.base import LinkedBucket
from trainshed.store.objects.object_store import Objects
from trainshed.store.objects.records import Bucket, StoredObject
from trainshed.wire.http import errors, xml
from trainshed.wire.http.errors import AwsError

NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
OWNER = {"ID": ACCOUNT, "DisplayName": "trainshed"}
MAX_PART_NUMBER = 10_000
KEEP_ALIVE_EVERY_S = 10.0

# The tasks of `reply_when_done`. asyncio itself keeps only a weak reference to a task.
_running: set["asyncio.Task[Mapping[str, object]]"] = set()


class S3Request(Struct, frozen=True, kw_only=True):
    """One S3 request whose signature has been checked, with the store that it is for."""

    http: web.Request
    objects: Objects
    guard: ObjectGuard  # Refuses changes to objects that the caller may not change.
    bucket: str
    key: str  # The object's key, and not the caller's access key.
    query: Mapping[str, str]
    headers: Mapping[str, str]  # Names in lower case, with those that a presigned URL carries.
    payload_sha256: str  # What was signed in the body's place: its hash, or a word such as UNSIGNED-PAYLOAD.
    chunk_signatures: ChunkSignatures  # Checks a body that is signed chunk by chunk.
    default_region: str
    request_id: str

    @property
    def is_retry(self) -> bool:
        """Whether the SDK has sent this call before, and may have lost the answer."""
        # The header reads like "attempt=2; max=5". Any attempt but 1 is a retry.
        return re.search(r"attempt=(?!1\b)\d", self.headers.get("amz-sdk-request", "")) is not None

    @property
    def link(self) -> LinkedBucket | None:
        """The folder or outside bucket that this bucket is linked to, or None if we store its objects ourselves."""
        return self.objects.links.get(self.bucket)

    def require_bucket(self, name: str | None = None) -> Bucket:
        """Return the bucket of that name, or else the request's own. Raises S3's error if it does not exist."""
        if name is None:
            name = self.bucket
        bucket = self.objects.find_bucket(name)
        if bucket is None:
            raise no_such_bucket(name)
        return bucket

    async def require_object(self, bucket: str, key: str) -> StoredObject:
        """Return an object, or raise S3's error. Other tasks run meanwhile only if the bucket is linked."""
        link = self.objects.links.get(bucket)
        stored = await link.find(key) if link else self.objects.find(bucket, key)
        # The link may have been removed while we waited.
        if link and not self.objects.links.get(bucket):
            raise no_such_bucket(bucket)
        if stored is None:
            self.require_bucket(bucket)  # If the bucket is missing too, that is the error to give.
            raise no_such_key(key)
        return stored

    def number(self, name: str, default: int) -> int:
        """Return a query parameter as a whole number."""
        return whole_number(self.query[name], name) if name in self.query else default

    def part_number(self) -> int:
        number = self.number("partNumber", 0)
        if not 1 <= number <= MAX_PART_NUMBER:
            raise AwsError("InvalidArgument", f"partNumber must be between 1 and {MAX_PART_NUMBER}.")
        return number


def split_path(path: str) -> tuple[str, str]:
    """Decode `bucket/key` once. Nothing in a key is special: not dots, nor repeated slashes."""
    try:
        bucket, _, key = unquote(path, errors="strict").partition("/")
        (bucket + key).encode()  # This raises for bytes that came unescaped and are not UTF-8.
    except UnicodeError:
        raise AwsError("InvalidURI", "The bucket or key is not UTF-8.") from None
    require_short_key(key)
    return bucket, key


def require_short_key(key: str) -> None:
    if (size_bytes := len(key.encode())) > MAX_KEY_BYTES:
        raise AwsError(
            "KeyTooLongError", f"The key has {size_bytes} bytes, and the limit is {MAX_KEY_BYTES}."
        )


def whole_number(text: str, name: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise AwsError("InvalidArgument", f"{name} must be a whole number, not {text!r}.")
    return int(text)


def require_null_version(version_id: str | None) -> None:
    """Raise for any version id but "null", which is S3's id for an object in a bucket without versions."""
    if version_id not in (None, "null"):
        raise AwsError("InvalidArgument", "Invalid version id specified: buckets here keep no versions.")


def no_such_bucket(name: str) -> AwsError:
    advice = advice_on_missing(name) or f"Make it with `aws s3 mb s3://{name}`."
    message = f"The specified bucket does not exist. {advice}"
    return AwsError("NoSuchBucket", message, 404, details={"BucketName": name})


def no_such_key(key: str) -> AwsError:
    return AwsError("NoSuchKey", "The specified key does not exist.", 404, details={"Key": key})


def not_implemented(what: str) -> AwsError:
    return AwsError("NotImplemented", f"trainshed's S3 does not support {what}.", 501)


def quoted(etag: str) -> str:
    return f'"{etag}"'


def reply(root: str, content: object) -> web.Response:
    """Return an XML answer whose outermost element is named `root`."""
    return xml.xml_response(root, content, namespace=NAMESPACE)


async def reply_when_done(
    request: S3Request, root: str, work: Coroutine[Any, Any, Mapping[str, object]], headers: Mapping[str, str]
) -> web.StreamResponse:
    """Answer with the result of work that may outlast a client's read timeout.

    As on AWS, a slow answer starts as 200 and trickles spaces, and then ends in the result or an error. The
    work goes on if the client leaves.
    """
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    await asyncio.wait([task], timeout=KEEP_ALIVE_EVERY_S)
    if task.done():
        whole_answer = reply(root, task.result())
        whole_answer.headers.update(headers)
        return whole_answer

    response = web.StreamResponse(
        headers={**headers, "Content-Type": "application/xml", "x-amz-request-id": request.request_id}
    )
    await response.prepare(request.http)
    await response.write(xml.DECLARATION.encode())
    while not task.done():
        await response.write(b" ")
        await asyncio.wait([task], timeout=KEEP_ALIVE_EVERY_S)
    try:
        ending = xml.element(root, task.result(), namespace=NAMESPACE)
    except Exception as error:
        failure = errors.as_aws_error(error, errors.Dialect.S3, request.request_id)
        ending = xml.element("Error", errors.s3_error_content(failure, request.request_id))
    await response.write_eof(ending.encode())
    return response
