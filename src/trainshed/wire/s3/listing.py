"""ListObjects, ListObjectsV2, ListObjectVersions and ListMultipartUploads."""

import base64
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar
from urllib.parse import quote

from aiohttp import web

from trainshed.store.objects.records import StoredObject, Upload
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.xml import iso_time
from trainshed.wire.s3 import metadata
from trainshed.wire.s3.bodies import checksums
from trainshed.wire.s3.request import OWNER, S3Request, quoted, reply

MAX_PAGE = 1000

Item = TypeVar("Item", StoredObject, Upload)


async def list_objects(request: S3Request) -> web.Response:
    marker = request.query.get("marker", "")
    page = await _objects_page(request, marker)
    content = {
        "Name": request.bucket,
        "Marker": page.encode(marker),
        "NextMarker": page.encode(page.next_after) if page.is_truncated else None,
        "MaxKeys": page.limit,
        "Contents": [_entry(page, stored, OWNER) for stored in page.items],
    }
    return page.reply("ListBucketResult", content)


async def list_objects_v2(request: S3Request) -> web.Response:
    query = request.query
    if query["list-type"] != "2":
        raise AwsError("InvalidArgument", "list-type must be 2.")
    token = query.get("continuation-token")
    start_after = query.get("start-after", "")
    page = await _objects_page(request, _read_token(token) if token else start_after)
    owner = OWNER if query.get("fetch-owner", "").lower() == "true" else None
    content = {
        "Name": request.bucket,
        "StartAfter": page.encode(start_after) or None,
        "ContinuationToken": token,
        "NextContinuationToken": _make_token(page.next_after) if page.is_truncated else None,
        "KeyCount": len(page.items) + len(page.folders),
        "MaxKeys": page.limit,
        "Contents": [_entry(page, stored, owner) for stored in page.items],
    }
    return page.reply("ListBucketResult", content)


async def list_object_versions(request: S3Request) -> web.Response:
    """List each object as its own only version. Tools that empty a bucket ask for this."""
    marker = request.query.get("key-marker", "")
    page = await _objects_page(request, marker)
    content = {
        "Name": request.bucket,
        "KeyMarker": page.encode(marker),
        "VersionIdMarker": request.query.get("version-id-marker", ""),
        "NextKeyMarker": page.encode(page.next_after) if page.is_truncated else None,
        "NextVersionIdMarker": "null" if page.is_truncated else None,
        "MaxKeys": page.limit,
        "Version": [
            {**_entry(page, item, OWNER), "VersionId": "null", "IsLatest": True} for item in page.items
        ],
    }
    return page.reply("ListVersionsResult", content)


async def list_multipart_uploads(request: S3Request) -> web.Response:
    page: _Page[Upload] = _Page(request, "max-uploads")
    after_key = request.query.get("key-marker", "")
    after_id = request.query.get("upload-id-marker", "")
    page.fill(
        request.objects.uploads.browse(
            request.bucket,
            page.prefix,
            page.delimiter,
            after_key=after_key,
            after_id=after_id,
            limit=page.limit + 1,
        )
    )
    # A key may have several uploads, so the next page needs an upload's id too, unless this one ends on a folder.
    ends_on_upload = page.is_truncated and page.items and page.items[-1].key == page.next_after
    uploads = [
        {
            "Key": page.encode(upload.key),
            "UploadId": upload.id,
            "Initiated": iso_time(upload.started_at),
            "Initiator": OWNER,
            "Owner": OWNER,
            "StorageClass": metadata.storage_class(upload.details),
            **checksums.kind_elements(upload.details.checksum),
        }
        for upload in page.items
    ]
    content = {
        "Bucket": request.bucket,
        "KeyMarker": page.encode(after_key),
        "UploadIdMarker": after_id,
        "NextKeyMarker": page.encode(page.next_after) if page.is_truncated else None,
        "NextUploadIdMarker": page.items[-1].id if ends_on_upload else None,
        "MaxUploads": page.limit,
        "Upload": uploads,
    }
    return page.reply("ListMultipartUploadsResult", content)


class _Page(Generic[Item]):
    """One page of any of the four listings. Its `folders` are what S3 calls common prefixes.

    A handler makes it from the request, calls `fill` once with the entries that it has found, and returns `reply`.
    """

    def __init__(self, request: S3Request, limit_name: str) -> None:
        request.require_bucket()
        self.prefix = request.query.get("prefix", "")
        self.delimiter = request.query.get("delimiter", "")
        self.limit = min(request.number(limit_name, MAX_PAGE), MAX_PAGE)
        self._encoding = request.query.get("encoding-type")
        if self._encoding not in (None, "url"):
            raise AwsError("InvalidArgument", "encoding-type must be url.")
        self.items: list[Item] = []
        self.folders: list[str] = []
        self.is_truncated = False
        self.next_after = ""  # The page's last key or folder, after which the next page starts.

    def fill(self, entries: Sequence[Item | str]) -> None:
        """Take the entries up to the limit. One beyond it shows that there is another page."""
        self.is_truncated = self.limit > 0 and len(entries) > self.limit
        for entry in entries[: self.limit]:
            if isinstance(entry, str):
                self.folders.append(entry)
                self.next_after = entry
            else:
                self.items.append(entry)
                self.next_after = entry.key

    def encode(self, text: str) -> str:
        """Return a key or a prefix, percent-encoded if the request asks for that."""
        return quote(text) if self._encoding else text

    def reply(self, root: str, content: Mapping[str, object]) -> web.Response:
        shared = {
            "Prefix": self.encode(self.prefix),
            "Delimiter": self.encode(self.delimiter) or None,
            "EncodingType": self._encoding,
            "IsTruncated": self.is_truncated,
        }
        folders = [{"Prefix": self.encode(folder)} for folder in self.folders]
        return reply(root, {**shared, **content, "CommonPrefixes": folders})


async def _objects_page(request: S3Request, after: str) -> _Page[StoredObject]:
    page: _Page[StoredObject] = _Page(request, "max-keys")
    limit = page.limit + 1
    if request.link:  # The bucket's objects are in a folder or on another S3 service.
        page.fill((await request.link.browse(page.prefix, page.delimiter, after=after, limit=limit)).entries)
    else:
        page.fill(
            request.objects.browse(request.bucket, page.prefix, page.delimiter, after=after, limit=limit)
        )
    return page


def _entry(
    page: _Page[StoredObject], stored: StoredObject, owner: dict[str, str] | None
) -> dict[str, object]:
    return {
        "Key": page.encode(stored.key),
        "LastModified": iso_time(stored.modified_at),
        "ETag": quoted(stored.etag),
        "Size": stored.size,
        "StorageClass": metadata.storage_class(stored.details),
        "Owner": owner,
        **checksums.kind_elements(stored.details.checksum),
    }


def _make_token(after: str) -> str:
    return base64.urlsafe_b64encode(after.encode()).decode()


def _read_token(token: str) -> str:
    try:
        return base64.b64decode(token, altchars=b"-_", validate=True).decode()
    except ValueError:
        raise AwsError("InvalidArgument", "The continuation token provided is incorrect.") from None
