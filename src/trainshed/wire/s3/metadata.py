"""The headers and tags that are stored with an object, and the options that we refuse."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl

from trainshed.store.objects.records import Details
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3.request import not_implemented

CONTENT_HEADERS = (
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
)
# These have no effect here, and are only stored and given back. CopyObject never takes them from its source.
STORAGE_HEADERS = (
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-aws-kms-key-id",
    "x-amz-server-side-encryption-bucket-key-enabled",
    "x-amz-storage-class",
    "x-amz-website-redirect-location",
)
MAX_OBJECT_TAGS = 10

_STORAGE_CLASSES = (
    "STANDARD",
    "REDUCED_REDUNDANCY",
    "STANDARD_IA",
    "ONEZONE_IA",
    "INTELLIGENT_TIERING",
    "GLACIER",
    "GLACIER_IR",
    "DEEP_ARCHIVE",
)
_ENCRYPTION = "x-amz-server-side-encryption"
_ENCRYPTIONS = ("AES256", "aws:kms", "aws:kms:dsse")
_USER_PREFIX = "x-amz-meta-"
_MAX_USER_METADATA_BYTES = 2048
_MAX_HEADERS_BYTES = 8192
# Control characters other than tab, and halves of UTF-16 pairs, which stand for bytes that were not UTF-8.
_UNFIT_FOR_A_HEADER = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
# The characters that HTTP allows in a header's name, in lower case.
_HEADER_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")
_PRIVATE_ACLS = ("private", "bucket-owner-full-control", "bucket-owner-read")
# The headers of features that we lack, such as object locks, grants and customers' encryption keys.
_REFUSED_PREFIXES = (
    "x-amz-bucket-object-lock-",
    "x-amz-copy-source-server-side-encryption-customer-",
    "x-amz-grant-",
    "x-amz-if-match-",
    "x-amz-object-lock-",
    "x-amz-server-side-encryption-customer-",
    "x-amz-write-offset-",
)


def refuse_unsupported(headers: Mapping[str, str]) -> None:
    """Raise for a header that asks for a protection or a change which we would silently drop."""
    for name, value in headers.items():
        # A value of false, as in `x-amz-bucket-object-lock-enabled: false`, asks for nothing.
        if name.startswith(_REFUSED_PREFIXES) and value.lower() != "false":
            raise not_implemented(f"the header {name}")
    if headers.get("x-amz-acl", "private") not in _PRIVATE_ACLS:
        raise AwsError(
            "AccessControlListNotSupported",
            "The bucket does not allow ACLs. To share an object, make a presigned URL.",
        )


def details_of(headers: Mapping[str, str]) -> Details:
    """Return the headers and tags to store with an object, from those of the request that writes it."""
    user = {name: value for name, value in headers.items() if name.startswith(_USER_PREFIX)}
    kept = {name: headers[name] for name in (*CONTENT_HEADERS, *STORAGE_HEADERS) if name in headers} | user
    for name, value in kept.items():
        require_fit_for_header(name, value)
    _check_storage(kept)
    user_bytes = _size_bytes(user) - len(user) * len(_USER_PREFIX)  # The names' prefix does not count.
    if user_bytes > _MAX_USER_METADATA_BYTES:
        raise AwsError("MetadataTooLarge", f"Metadata may have {_MAX_USER_METADATA_BYTES} bytes in all.")
    if _size_bytes(kept) > _MAX_HEADERS_BYTES:
        raise AwsError("RequestHeaderSectionTooLarge", f"Headers may have {_MAX_HEADERS_BYTES} bytes in all.")

    # aws-chunked describes how this request was framed, not the object.
    encodings = kept.pop("content-encoding", "").split(",")
    if encoding := ",".join(name for name in encodings if name.strip() != "aws-chunked").strip():
        kept["content-encoding"] = encoding
    return Details(headers=kept, tags=_tags_in_header(headers.get("x-amz-tagging", "")))


def storage_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in STORAGE_HEADERS if name in headers}


def encryption_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the encryption headers, which every answer to a write repeats."""
    return {name: value for name, value in storage_headers(headers).items() if name.startswith(_ENCRYPTION)}


def storage_class(details: Details) -> str:
    return details.headers.get("x-amz-storage-class", "STANDARD")


def require_fit_for_header(name: str, value: str) -> None:
    if not _HEADER_NAME.fullmatch(name) or _UNFIT_FOR_A_HEADER.search(value):
        raise AwsError("InvalidArgument", f"{name} must be a valid header: UTF-8 with no control characters.")


def checked_tags(pairs: Sequence[tuple[str, str]], *, limit: int) -> dict[str, str]:
    """Return the tags by key, or raise if they break S3's rules."""
    tags = dict(pairs)
    if len(tags) < len(pairs):
        raise AwsError("InvalidTag", "Cannot provide multiple Tags with the same key.")
    if len(tags) > limit:
        raise AwsError("BadRequest", f"There are {len(tags)} tags, and the limit is {limit}.")
    for name, value in pairs:
        if not 1 <= len(name) <= 128 or len(value) > 256 or _UNFIT_FOR_A_HEADER.search(name + value):
            raise AwsError(
                "InvalidTag", "A tag's key has 1 to 128 printable characters, its value up to 256."
            )
        if name.startswith("aws:"):
            raise AwsError("InvalidTag", "A tag's key cannot start with aws:, which AWS keeps for itself.")
    return tags


def _check_storage(headers: Mapping[str, str]) -> None:
    """Raise for a storage class or an encryption that AWS would refuse, though neither has an effect here."""
    if headers.get("x-amz-storage-class", "STANDARD") not in _STORAGE_CLASSES:
        raise AwsError(
            "InvalidStorageClass", f"The storage class must be one of {', '.join(_STORAGE_CLASSES)}."
        )
    method = headers.get(_ENCRYPTION, "AES256")
    if method not in _ENCRYPTIONS:
        raise AwsError("InvalidArgument", f"{_ENCRYPTION} must be one of {', '.join(_ENCRYPTIONS)}.")
    if f"{_ENCRYPTION}-aws-kms-key-id" in headers and method == "AES256":
        raise AwsError("InvalidArgument", f"A KMS key needs {_ENCRYPTION}: aws:kms.")


def _tags_in_header(text: str) -> dict[str, str]:
    return checked_tags(
        parse_qsl(text, keep_blank_values=True, errors="surrogateescape"), limit=MAX_OBJECT_TAGS
    )


def _size_bytes(headers: Mapping[str, str]) -> int:
    return sum(len(name) + len(value.encode()) for name, value in headers.items())
