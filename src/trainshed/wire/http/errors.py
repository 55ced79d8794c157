"""Errors as AWS clients expect them: one exception, and its shape in each protocol."""

import enum
import json
import logging
import re
from collections.abc import Mapping

from aiohttp import web

from trainshed.model.errors import NotAllowed, NotFound, TrainshedError, is_disk_full
from trainshed.store.links.base import Denied, Unavailable
from trainshed.wire.http.xml import xml_response

_log = logging.getLogger(__name__)

# Messages quote what the client sent, which can be long, and which XML or a terminal may not bear.
_MAX_MESSAGE_LENGTH = 8192
# Control characters other than tab and line feed, halves of UTF-16 pairs, and two code points that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


class AwsError(TrainshedError):
    """An error as it is sent. `code` is the name that SDKs give it, and `details` are extra fields of its body."""

    def __init__(
        self, code: str, message: str, status: int = 400, *, details: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.details = details or {}


class Dialect(enum.Enum):
    """The protocol in which a client expects its errors."""

    S3 = enum.auto()  # XML.
    QUERY = enum.auto()  # XML in answer to a form, as for STS and IAM.
    EC2 = enum.auto()  # Like QUERY, with other names for the elements.
    JSON = enum.auto()  # As for SageMaker.
    CBOR = enum.auto()  # A binary form of JSON, from a client that sends the header smithy-protocol.
    OWN = enum.auto()  # The JSON of our own routes, under `/_trainshed/`.


def dialect_of(request: web.Request, signing_name: str | None) -> Dialect:
    """Return the protocol of a request.

    `signing_name` is the AWS service that its signature names, or None if it has no signature that can be read.
    """
    if signing_name == "trainshed" or (signing_name is None and request.path.startswith("/_trainshed/")):
        return Dialect.OWN
    if signing_name == "s3":
        return Dialect.S3
    if signing_name == "ec2":
        return Dialect.EC2
    if "smithy-protocol" in request.headers:
        return Dialect.CBOR
    if "X-Amz-Target" in request.headers:
        return Dialect.JSON
    is_form = request.method == "POST" and request.content_type == "application/x-www-form-urlencoded"
    if is_form or signing_name in ("sts", "iam", "monitoring", "route53", "cloudfront"):
        return Dialect.QUERY
    return Dialect.S3 if signing_name is None else Dialect.JSON


def as_aws_error(error: Exception, dialect: Dialect, request_id: str) -> AwsError:
    """Return what any exception means to the client, and log those that are not the client's doing."""
    if isinstance(error, AwsError):
        return error
    # Denied and Unavailable come from a linked bucket, which is served from a folder or from an outside bucket.
    if dialect is Dialect.S3 and isinstance(error, Denied):
        return AwsError("AccessDenied", str(error), 403)
    if dialect is Dialect.S3 and isinstance(error, Unavailable):
        return AwsError("ServiceUnavailable", str(error), 503)
    if isinstance(error, NotAllowed) and dialect is not Dialect.OWN:
        return AwsError(
            "AccessDeniedException" if dialect is Dialect.JSON else "AccessDenied", str(error), 403
        )
    if isinstance(error, TrainshedError):
        if dialect is not Dialect.OWN:
            return AwsError("InvalidRequest" if dialect is Dialect.S3 else "ValidationException", str(error))
        own = AwsError(type(error).__name__, error.message, 404 if isinstance(error, NotFound) else 400)
        own.hint = error.hint
        return own
    if isinstance(error, web.HTTPException):
        return AwsError(type(error).__name__.removeprefix("HTTP"), error.text or error.reason, error.status)
    if is_disk_full(error):
        _log.error("Request %s found the disk full: %s", request_id, error)
        return AwsError(
            "InsufficientStorage",
            "The disk that holds TRAINSHED_HOME is full. Free some space and try again.",
            507,
        )
    _log.error("Request %s failed.", request_id, exc_info=error)
    code = "InternalError" if dialect is Dialect.S3 else "InternalFailure"
    if isinstance(error, ImportError):
        return AwsError(
            code,
            "The service cannot load its code: its install was changed or removed since it started."
            " On its machine, run any trainshed command to replace it. Jobs run on.",
            500,
        )
    return AwsError(
        code,
        f"trainshed failed with {type(error).__name__}. The service's log has the trace, under {request_id}.",
        500,
    )


def error_response(error: AwsError, dialect: Dialect, request: web.Request, request_id: str) -> web.Response:
    """Return the HTTP response for an error, in the form that a client of this protocol can parse."""
    if dialect is Dialect.OWN:
        own = {"__type": error.code, "message": _printable(error.message), "hint": _printable(error.hint)}
        return web.json_response(own, status=error.status)
    if dialect is Dialect.S3:
        response = xml_response("Error", s3_error_content(error, request_id), status=error.status)
        if request.method == "HEAD" and error.code == "NoSuchBucket":  # The answer has no body to say why.
            response.headers["x-amz-error-message"] = error.message.encode("unicode_escape").decode()[:1000]
        return response

    message = _printable(str(error))
    fault = "Sender" if error.status < 500 else "Receiver"
    inner = {"Type": fault, "Code": error.code, "Message": message}
    if dialect is Dialect.QUERY:
        return xml_response("ErrorResponse", {"Error": inner, "RequestId": request_id}, status=error.status)
    if dialect is Dialect.EC2:
        content = {"Errors": {"Error": inner}, "RequestID": request_id}
        return xml_response("Response", content, status=error.status)

    members = {"__type": error.code, "message": message, **error.details}
    headers = {"x-amzn-ErrorType": error.code}
    if "x-amzn-query-mode" in request.headers:
        # The client's AWS service once used the query protocol, and the client still wants that protocol's codes.
        headers["x-amzn-query-error"] = f"{error.code};{fault}"
    if dialect is Dialect.CBOR:
        headers["smithy-protocol"] = "rpc-v2-cbor"
        body = _cbor_map(members)
        content_type = "application/cbor"
    else:
        version = "1.0" if request.content_type.endswith("1.0") else "1.1"
        body = json.dumps(members).encode()
        content_type = f"application/x-amz-json-{version}"
    return web.Response(body=body, status=error.status, headers=headers, content_type=content_type)


def s3_error_content(error: AwsError, request_id: str) -> dict[str, str]:
    """Return the children of the XML element `Error` in which S3 reports an error."""
    members = {"Code": error.code, "Message": str(error), **error.details, "RequestId": request_id}
    return {name: _printable(text) for name, text in members.items()}


def _printable(text: str) -> str:
    """Return the text cut to a bounded length, with each unprintable character written as a Python escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text[:_MAX_MESSAGE_LENGTH])


def _cbor_map(members: Mapping[str, str]) -> bytes:
    """Return an open-ended CBOR map of texts, each with a four-byte length. An error needs no more of CBOR."""
    start_of_map = b"\xbf"
    start_of_text = b"\x7a"
    end_of_map = b"\xff"
    encoded = start_of_map
    for name, value in members.items():
        for text in (name.encode(), value.encode()):
            encoded += start_of_text + len(text).to_bytes(4, "big") + text
    return encoded + end_of_map
