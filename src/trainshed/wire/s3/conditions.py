"""Checks a request's preconditions, such as If-Match, and reads its Range header."""

import re
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from trainshed.store.objects.records import Details, StoredObject
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3.request import S3Request, no_such_key, not_implemented

_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})")


def check_read(stored: StoredObject, headers: Mapping[str, str], *, prefix: str = "") -> bool:
    """Return True if the content is to be sent, and False if the client has it. Raises if a precondition fails.

    `prefix` comes before each header's name. For a copy's source it is `x-amz-copy-source-`.
    """
    modified_at = int(stored.modified_at)
    # In each of the two pairs of headers, the one with a time counts only without the one with an ETag.
    wanted_etags = headers.get(f"{prefix}if-match")
    if wanted_etags is None:
        unmodified_since = _time(headers.get(f"{prefix}if-unmodified-since"))
        if unmodified_since is not None and modified_at > unmodified_since:
            raise precondition_failed(f"{prefix}If-Unmodified-Since")
    elif not etag_matches(wanted_etags, stored):
        raise precondition_failed(f"{prefix}If-Match")

    known_etags = headers.get(f"{prefix}if-none-match")
    if known_etags is None:
        modified_since = _time(headers.get(f"{prefix}if-modified-since"))
        return modified_since is None or modified_at > modified_since
    return not etag_matches(known_etags, stored)


def check_write(request: S3Request) -> None:
    """Raise unless the bucket can be written to, and the write's preconditions hold.

    Call it early, to spare the upload, and again with no `await` between it and the write.
    """
    request.require_bucket()
    if request.link:
        request.link.require_writable()
    wanted = request.headers.get("if-match")
    unwanted = request.headers.get("if-none-match")
    if wanted is None and unwanted is None:
        return
    if request.link:
        raise not_implemented("conditional writes to a linked bucket")
    if unwanted not in (None, "*"):
        raise not_implemented("If-None-Match on a write with any value but *")
    current = request.objects.find(request.bucket, request.key)
    if current is None:
        if wanted is not None:
            raise no_such_key(request.key)
        return
    # An SDK repeats a write whose answer was lost. If an earlier try stored this object, the retry must not fail.
    if current.details.write_id and current.details.write_id == write_id(request):
        return
    if unwanted is not None:
        raise precondition_failed("If-None-Match")
    if wanted is not None and not etag_matches(wanted, current):
        raise precondition_failed("If-Match")


def check_storable(request: S3Request, details: Details) -> None:
    """Raise if the bucket is a link that cannot keep such an object as it is."""
    if request.link:
        request.link.require_writable()
        request.link.require_storable(request.key, details)


def write_id(request: S3Request) -> str:
    """Return an id that all tries of one conditional write share, or "".

    It is stored with the object. If the answer is lost, the retry then knows the object for its own, and does
    not fail its precondition.
    """
    invocation = request.headers.get("amz-sdk-invocation-id", "")
    is_conditional = "if-match" in request.headers or "if-none-match" in request.headers
    return invocation if is_conditional and re.fullmatch("[0-9a-fA-F-]{32,36}", invocation) else ""


def etag_matches(header: str, stored: StoredObject) -> bool:
    """Return whether a list of ETags, such as `"abc", W/"def"`, has the object's ETag or the wildcard `*`."""
    return any(tag.strip().removeprefix("W/").strip('"') in ("*", stored.etag) for tag in header.split(","))


def precondition_failed(condition: str) -> AwsError:
    message = "At least one of the pre-conditions you specified did not hold."
    return AwsError("PreconditionFailed", message, 412, details={"Condition": condition})


def byte_range(header: str, size_bytes: int) -> range | None:
    """Return the bytes that a Range header asks for, or None for the whole object.

    "bytes=2-4" is three bytes, "bytes=2-" is all but the first two, and "bytes=-4" is the last four. As on AWS, a
    malformed Range, or one with several parts, is ignored.
    """
    match = _RANGE.fullmatch(header)
    if match is None or not any(match.groups()):
        return None
    first, last = match.groups()
    if first and last and int(last) < int(first):
        return None
    if first:
        wanted = range(int(first), min(int(last) + 1, size_bytes) if last else size_bytes)
    else:
        wanted = range(max(size_bytes - int(last), 0), size_bytes)
    if not wanted:
        details = {"RangeRequested": header, "ActualObjectSize": str(size_bytes)}
        raise AwsError("InvalidRange", "The requested range is not satisfiable.", 416, details=details)
    return wanted


def _time(header: str | None) -> int | None:
    try:
        parsed = parsedate_tz(header)
        return mktime_tz(parsed) if parsed else None
    except (ValueError, OverflowError, IndexError):
        return None
