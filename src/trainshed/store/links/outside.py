"""Serves a bucket on another S3 service, such as AWS's or MinIO, as a linked bucket.

Each read first asks that service for the object's current ETag, and then takes the bytes from `cache.py` if they are
there. Each write goes to that service before it is acknowledged, a large one as a multipart upload. `outside_client.py`
makes the calls.
"""

import asyncio
import base64
import hashlib
import math
import os
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from trainshed.model.data.bucket_link import OutsideLink
from trainshed.model.errors import TrainshedError
from trainshed.store.links.base import LinkedBucket, Page, Unavailable
from trainshed.store.links.cache import ReadCache
from trainshed.store.links.outside_client import OutsideClient, OutsideStoreError
from trainshed.store.objects.records import NO_DETAILS, Details, StoredObject, joined_etag

PART_BYTES = 8 << 20
_MAX_PARTS = 10_000
_PARTS_AT_ONCE = 4
_MAX_PAGE = 1000
_USER_PREFIX = "x-amz-meta-"
# The headers that an object keeps, and boto3's names for them.
_HEADERS = {
    "cache-control": "CacheControl",
    "content-disposition": "ContentDisposition",
    "content-encoding": "ContentEncoding",
    "content-language": "ContentLanguage",
    "content-type": "ContentType",
    "expires": "Expires",
    "x-amz-server-side-encryption": "ServerSideEncryption",
    "x-amz-server-side-encryption-aws-kms-key-id": "SSEKMSKeyId",
    "x-amz-server-side-encryption-bucket-key-enabled": "BucketKeyEnabled",
    "x-amz-storage-class": "StorageClass",
    "x-amz-website-redirect-location": "WebsiteRedirectLocation",
}


class LinkedOutside(LinkedBucket):
    """A bucket, or a prefix of one, on another S3 service.

    `LinkedBucket` documents the methods that are overridden here. Its `read`, `put` and `delete` call `_read_piece`,
    `_put` and `_delete`. Our key KEY is the key `link.prefix` + KEY on the other service.
    """

    def __init__(self, name: str, link: OutsideLink, cache_folder: Path) -> None:
        super().__init__(name, link)
        self._prefix = link.prefix
        self._client = OutsideClient(link)
        self._cache = ReadCache(cache_folder, link.cache_bytes, link.target)

    async def probe(self) -> None:
        await self._call("list_objects_v2", Prefix=self._prefix, MaxKeys=1)

    async def encryption_headers(self, kms_key_id: str) -> dict[str, str]:
        # Another store than AWS's does not know AWS's keys, and would refuse the object.
        if not kms_key_id or not await self._in_thread(self._client.is_on_aws):
            return {}
        return {
            "x-amz-server-side-encryption": "aws:kms",
            "x-amz-server-side-encryption-aws-kms-key-id": kms_key_id,
        }

    async def cached_bytes(self) -> int:
        await asyncio.to_thread(self._cache.load)
        return self._cache.held_bytes

    async def mark_used(self, objects: list[StoredObject]) -> None:
        """Tell the cache that these objects were used, since a reader that opens its files directly bypasses it."""
        await self._in_thread(self._cache.mark_used, objects)

    async def find(self, key: str) -> StoredObject | None:
        if _has_parent_part(key):
            return None
        try:
            head = await self._call("head_object", Key=self._prefix + key)
        except OutsideStoreError as error:
            if error.code in ("404", "NoSuchKey"):
                return None
            raise
        sent = {name.lower(): value for name, value in head["ResponseMetadata"]["HTTPHeaders"].items()}
        headers = {
            name: value for name, value in sent.items() if name in _HEADERS or name.startswith(_USER_PREFIX)
        }
        tags = {}
        if sent.get("x-amz-tagging-count", "0") != "0":
            with suppress(OutsideStoreError):  # Reading an object needs no right to its tags.
                tagging = await self._call("get_object_tagging", Key=self._prefix + key)
                tags = {tag["Key"]: tag["Value"] for tag in tagging["TagSet"]}
        return self._object(key, head["ContentLength"], head, Details(headers=headers, tags=tags))

    async def browse(self, prefix: str, delimiter: str, *, after: str, limit: int) -> Page:
        if _has_parent_part(prefix):
            return Page(entries=[], hidden=[])
        asked = {
            "Prefix": self._prefix + prefix,
            "Delimiter": delimiter,
            "StartAfter": self._prefix + after if after else "",
        }
        entries: dict[str, StoredObject | str] = {}
        while len(entries) < limit:
            page = await self._call(
                "list_objects_v2",
                MaxKeys=min(limit - len(entries), _MAX_PAGE),
                **{name: value for name, value in asked.items() if value},
            )
            # A folder can be listed again although `after` names it, since the keys in it sort after its name.
            for folder in page.get("CommonPrefixes", ()):
                if (name := folder["Prefix"].removeprefix(self._prefix)) > after:
                    entries[name] = name
            for each in page.get("Contents", ()):
                if (key := each["Key"].removeprefix(self._prefix)) > after:
                    entries[key] = self._object(key, each["Size"], each, NO_DETAILS)
            if not page.get("IsTruncated"):
                break
            asked["ContinuationToken"] = page["NextContinuationToken"]
        return Page([entries[name] for name in sorted(entries)], hidden=[])

    def path(self, stored: StoredObject) -> Path:
        return self._cache.path(stored)

    def require_storable(self, key: str, details: Details) -> None:
        if _has_parent_part(key):
            raise TrainshedError(
                f"The key {key!r} has a '..' part, which could lead out of {self.link.target}."
            )

    def _read_piece(self, stored: StoredObject, piece: range) -> bytes:
        return self._cache.read(stored, piece, partial(self._fetch, stored))

    def _fetch(self, stored: StoredObject, span: range) -> bytes:
        """Download a part of an object that the cache lacks. Raises Unavailable if the object has changed."""
        try:
            answer = self._client.call(
                "get_object", Key=self._prefix + stored.key, Range=f"bytes={span.start}-{span.stop - 1}"
            )
        except OutsideStoreError as error:
            if error.code in ("NoSuchKey", "InvalidRange"):
                raise self._changed(stored) from None
            raise
        if _etag(answer) != stored.etag or len(answer["Body"]) != len(span):
            raise self._changed(stored)
        return bytes(answer["Body"])

    async def _put(self, key: str, file: Path, details: Details) -> str:
        size_bytes = file.stat().st_size
        options = _options(details)
        if size_bytes <= PART_BYTES:
            return await self._send("put_object", file, range(size_bytes), Key=self._prefix + key, **options)
        # If the other service loses track of the upload, it is sent once more from the start.
        for _ in range(2):
            try:
                return await self._put_in_parts(key, file, size_bytes, options)
            except OutsideStoreError as error:
                if error.code != "NoSuchUpload":
                    raise
                lost = error
        raise Unavailable(f"{lost.message} The object {key!r} did not arrive whole, in two tries.")

    async def _put_in_parts(self, key: str, file: Path, size_bytes: int, options: dict[str, Any]) -> str:
        started = await self._call("create_multipart_upload", Key=self._prefix + key, **options)
        upload = {"Key": self._prefix + key, "UploadId": started["UploadId"]}
        try:
            etags = await self._send_parts(file, size_bytes, upload)
            return await self._complete(key, size_bytes, upload, etags)
        except TrainshedError:
            with suppress(TrainshedError):
                await self._call("abort_multipart_upload", **upload)
            raise

    async def _complete(self, key: str, size_bytes: int, upload: dict[str, str], etags: list[str]) -> str:
        """Have the other service join the parts with these ETags, and return the object's ETag."""
        parts = [{"PartNumber": number, "ETag": f'"{etag}"'} for number, etag in enumerate(etags, 1)]
        try:
            return _etag(
                await self._call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
            )
        except (OutsideStoreError, Unavailable):
            # botocore's first try may have worked although its answer was lost, and its retry then fails.
            # So look whether the object is there.
            with suppress(TrainshedError, ValueError):
                found = await self.find(key)
                if found and found.size == size_bytes and found.etag == joined_etag(etags):
                    return found.etag
            raise

    async def _send_parts(self, file: Path, size_bytes: int, upload: dict[str, str]) -> list[str]:
        """Upload the file's parts, a few at a time, and return their ETags in order."""
        part_bytes = max(PART_BYTES, math.ceil(size_bytes / _MAX_PARTS))
        starts = range(0, size_bytes, part_bytes)
        waiting = deque(enumerate(starts, 1))  # The number and the offset of each part.
        etags: dict[int, str] = {}

        async def send_some() -> None:
            try:
                while waiting:
                    number, start = waiting.popleft()
                    span = range(start, min(start + part_bytes, size_bytes))
                    etags[number] = await self._send("upload_part", file, span, PartNumber=number, **upload)
            finally:
                waiting.clear()  # After a failure, the other senders stop too.

        senders = [send_some() for _ in range(_PARTS_AT_ONCE)]
        for outcome in await asyncio.gather(*senders, return_exceptions=True):
            if outcome is not None:
                raise outcome
        return [etags[number] for number in sorted(etags)]

    async def _send(self, operation: str, file: Path, span: range, **arguments: object) -> str:
        """Call an operation with these bytes of the file as its body, and return the ETag."""

        def send() -> str:
            with file.open("rb", buffering=0) as source:
                content = os.pread(source.fileno(), len(span), span.start)
            md5 = base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
            return _etag(self._client.call(operation, Body=content, ContentMD5=md5, **arguments))

        return await self._in_thread(send)

    def _delete(self, key: str) -> None:
        if not _has_parent_part(key):
            self._client.call("delete_object", Key=self._prefix + key)

    async def _call(self, operation: str, **arguments: object) -> dict[str, Any]:
        return await self._in_thread(partial(self._client.call, operation, **arguments))

    def _object(self, key: str, size: int, facts: dict[str, Any], details: Details) -> StoredObject:
        """Return an object's record. `facts` is the answer to HeadObject, or an entry of a listing."""
        return StoredObject(
            bucket=self.name,
            key=key,
            size=size,
            etag=_etag(facts),
            modified_at=facts["LastModified"].timestamp(),
            blob="",
            details=details,
        )


def _has_parent_part(key: str) -> bool:
    """Return whether a key has a ".." part. A server that tidies paths would leave the linked prefix."""
    return ".." in key.split("/")


def _etag(answer: dict[str, Any]) -> str:
    return str(answer.get("ETag", "")).strip('"')


def _options(details: Details) -> dict[str, Any]:
    """Return boto3's arguments for the headers and tags of an object."""
    headers = details.headers
    options: dict[str, Any] = {_HEADERS[name]: headers[name] for name in headers.keys() & _HEADERS.keys()}
    if "BucketKeyEnabled" in options:
        options["BucketKeyEnabled"] = options["BucketKeyEnabled"].lower() == "true"
    options["Metadata"] = {
        name.removeprefix(_USER_PREFIX): value
        for name, value in headers.items()
        if name.startswith(_USER_PREFIX)
    }
    if details.tags:
        options["Tagging"] = urlencode(details.tags)
    return options
