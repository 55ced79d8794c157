"""Finds the key that a request names, and checks the request's signature with it.

A `claim` is what a request says of its signature before any check: the key's id, the service, the time and so
on. Call `identify` first, and then `verify_streamed` for S3 or `read_verified` for any other service.

A lasting key is one that the service has stored. A role session's credentials are temporary ones, which STS's
AssumeRole derives from a lasting key.
"""

import hashlib
import time
from urllib.parse import parse_qsl

from aiohttp import web
from msgspec.structs import replace

from trainshed.protocol.signatures import temporary_keys
from trainshed.protocol.signatures import verify as sigv4
from trainshed.protocol.signatures.sign import UNSIGNED_PAYLOAD
from trainshed.protocol.signatures.temporary_keys import RoleSession
from trainshed.protocol.signatures.verify import Message, SignatureError, SignatureFields
from trainshed.store.keys import Key, Keys
from trainshed.wire.http import body
from trainshed.wire.http.errors import AwsError, Dialect

MAX_BODY_BYTES = 4 << 20

# A SignatureError has S3's code. These two tables give the code for the same fault in AWS's JSON and query protocols.
_JSON_CODES = {
    "InvalidAccessKeyId": "UnrecognizedClientException",
    "SignatureDoesNotMatch": "InvalidSignatureException",
    "RequestTimeTooSkewed": "InvalidSignatureException",
    "AccessDenied": "AccessDeniedException",
    "ExpiredToken": "ExpiredTokenException",
}
_QUERY_CODES = {"InvalidAccessKeyId": "InvalidClientTokenId", "RequestTimeTooSkewed": "RequestExpired"}
# The codes that get the HTTP status 400. All others get 403.
_MALFORMED = ("AuthorizationHeaderMalformed", "AuthorizationQueryParametersError", "InvalidArgument")


def message_of(request: web.Request) -> Message:
    """Return the parts of a request that its signature covers."""
    url = request.rel_url
    headers: dict[str, str] = {}
    for raw_name, value in request.headers.items():
        name = raw_name.lower()
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    try:
        query = parse_qsl(url.raw_query_string, keep_blank_values=True, errors="strict")
        url.raw_query_string.encode()  # This raises for bytes that came unescaped and are not UTF-8.
    except UnicodeError:
        raise AwsError("InvalidURI", "The query string is not UTF-8.") from None
    return Message(request.method, url.raw_path, query, headers)


def identify(claim: SignatureFields | None, keys: Keys) -> tuple[SignatureFields, Key]:
    """Return the claim and the key that it names, or raise SignatureError. The signature is still to be checked.

    For a role session, this is the lasting key behind it, with the session's secret in place of its own.
    """
    if claim is None:
        raise SignatureError("AccessDenied", "The request is not signed.", sigv4.USE_OUR_KEY)
    key = keys.find(temporary_keys.lasting_id(claim.access_key_id) or claim.access_key_id)
    if key is None:
        raise SignatureError(
            "InvalidAccessKeyId",
            f"This trainshed service has no access key {claim.access_key_id}.",
            f"{sigv4.USE_OUR_KEY} If you did, this client has keys of its own, as in a connection or a profile:"
            " remove them, or replace them with a key from `trainshed keys create`. A key ends when it is"
            " revoked, and a job's with its attempt.",
        )
    sigv4.check_time(claim, now=time.time())
    return claim, replace(key, secret=secret_for(key, role_session_of(claim)))


def role_session_of(claim: SignatureFields) -> RoleSession | None:
    """Return the session of credentials that came from AssumeRole, or None for a lasting key."""
    if temporary_keys.lasting_id(claim.access_key_id) is None:
        return None
    session = temporary_keys.read_token(claim.session_token)
    if session is None:
        raise SignatureError(
            "InvalidAccessKeyId",
            "The credentials of an assumed role need their session token, and it is missing or damaged.",
            "Pass the SessionToken that AssumeRole gave, as aws_session_token or AWS_SESSION_TOKEN.",
        )
    if time.time() >= session.expires_at:
        raise SignatureError("ExpiredToken", "The provided token has expired.", "Assume the role again.")
    if claim.service == "trainshed":
        # Some of our own routes give out keys and console sign-in tickets, which would outlast the session.
        raise SignatureError(
            "AccessDenied", "An assumed role may call only AWS's APIs.", "Use the key that assumed it."
        )
    return session


def secret_for(key: Key, session: RoleSession | None) -> str:
    """Return the secret that signs requests: the role session's if there is one, and otherwise the key's."""
    return temporary_keys.temporary_secret(key.secret, session) if session else key.secret


def verify_streamed(message: Message, claim: SignatureFields, key: Key) -> str:
    """Check the signature of an S3 request without its body. Return what was signed in the body's place."""
    payload_sha256 = UNSIGNED_PAYLOAD if claim.presigned else message.headers.get("x-amz-content-sha256")
    if payload_sha256 is None:
        raise AwsError("InvalidRequest", "Missing required header for this request: x-amz-content-sha256.")
    sigv4.verify(message, claim, key.secret, payload_sha256)
    return payload_sha256


async def read_verified(
    request: web.Request, message: Message, claim: SignatureFields, key: Key, limit_bytes: int
) -> bytes:
    """Return the body of a request to any service but S3, once its signature is checked."""
    declared = message.headers.get("x-amz-content-sha256")
    if declared is not None:
        # With the hash in a header, a wrong signature is refused before the body is read.
        sigv4.verify(message, claim, key.secret, declared)
    content = await body.collect(
        body.stream(request), limit_bytes=limit_bytes, declared_bytes=request.content_length
    )
    actual = hashlib.sha256(content).hexdigest()
    if declared is None:
        # AWS clients send no hash to these services, so only the body itself can complete the check.
        sigv4.verify(message, claim, key.secret, actual)
    elif declared != actual:
        raise SignatureError("SignatureDoesNotMatch", "The body does not match x-amz-content-sha256.")
    return content


def refusal(error: SignatureError, dialect: Dialect) -> AwsError:
    """Return the error for a refused signature, with the code that the caller's protocol has for it."""
    status = 400 if error.code in _MALFORMED else 403
    codes = {Dialect.JSON: _JSON_CODES, Dialect.QUERY: _QUERY_CODES}.get(dialect, {})
    refused = AwsError(codes.get(error.code, error.code), error.message, status)
    refused.hint = error.hint
    return refused
