"""Checks a request's signature: Version 4 in a header or a presigned URL, or Version 2 in a presigned URL.

The wire calls these in order:

1. `read_claim` parses what the request says of its signature, which is called its claim. That names an access key.
2. `check_time` refuses a claim that is too old.
3. With the key's secret, `verify` computes the signature again and compares the two.

An S3 upload may also sign each chunk of its body, which `ChunkSignatures` checks.
"""

import base64
import hmac
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct
from msgspec.structs import replace

from trainshed.model.errors import TrainshedError
from trainshed.protocol.signatures import sign as signing

MAX_CLOCK_SKEW_S = 15 * 60
MAX_PRESIGNED_LIFE_S = 7 * 24 * 3600
USE_OUR_KEY = "Start the program with `trainshed run`, or give it the variables that `trainshed env` prints."

# As in `KEYID/20240131/us-east-1/s3/aws4_request`. The groups are the key's id, the scope (all that follows the
# id), the region and the service.
_CREDENTIAL = re.compile(r"(\w{1,128})/(\d{8}/([\w-]{1,64})/([\w.-]{1,64})/aws4_request)", re.ASCII)
# As in `20240131T235959Z`.
_TIMESTAMP = re.compile(r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z", re.ASCII)
_WHOLE_NUMBER = re.compile(r"[0-9]{1,12}")
_TOKEN_HEADER = "x-amz-security-token"
# The headers, beside x-amz-*, and the parameters of a query that a signature of Version 2 covers.
_V2_HEADERS = ("content-md5", "content-type")
_V2_SUBRESOURCE = re.compile(
    "accelerate|acl|analytics|cors|delete|inventory|lifecycle|location|logging|metrics|notification"
    "|object-lock|partNumber|policy|replication|requestPayment|response-.*|restore|select|select-type"
    "|storageClass|tagging|torrent|uploadId|uploads|versionId|versioning|versions|website"
)


class SignatureError(TrainshedError):
    """A request is not properly signed. `code` is S3's name for the fault."""

    def __init__(self, code: str, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.code = code


class Message(Struct, frozen=True):
    """A request without its body."""

    method: str
    url_path: str  # Percent-encoded, as it was sent.
    query: Sequence[tuple[str, str]]  # Decoded.
    headers: Mapping[str, str]  # Names in lower case; repeated values joined by commas.


class SignatureFields(Struct, frozen=True, kw_only=True):
    """A request's claim, which is what it says of its own signature. None of it is checked yet."""

    access_key_id: str
    signature: str
    service: str
    region: str = ""
    scope: str = ""  # DAY/REGION/SERVICE/aws4_request. Empty for Version 2.
    timestamp: str = ""  # As it was sent: the time of signing, or for Version 2 that of expiry.
    signed_headers: tuple[str, ...] = ()
    signed_at: float | None = None
    expires_at: float | None = None  # Only a presigned URL has it.
    session_token: str = ""

    @property
    def presigned(self) -> bool:
        return self.expires_at is not None

    @property
    def is_version_4(self) -> bool:
        return bool(self.scope)


class ChunkSignatures:
    """Checks a streamed body, in which each signature covers the one before, starting at the request's."""

    def __init__(self, claim: SignatureFields, secret: str) -> None:
        self._claim = claim
        self._key = signing.signing_key(secret, claim.scope)
        self._previous = claim.signature

    def check_chunk(self, data_sha256: str, signature: str) -> None:
        self._check("PAYLOAD", signature, signing.EMPTY_SHA256, data_sha256)

    def check_trailer(self, trailer_sha256: str, signature: str) -> None:
        self._check("TRAILER", signature, trailer_sha256)

    def _check(self, kind: str, signature: str, *hashes: str) -> None:
        """Raise unless `signature` signs the previous signature and these hashes. `kind` is PAYLOAD or TRAILER."""
        opening = (f"{signing.ALGORITHM}-{kind}", self._claim.timestamp, self._claim.scope, self._previous)
        if not _same(signing.signature(self._key, *opening, *hashes), signature):
            raise SignatureError("SignatureDoesNotMatch", "A chunk of the body does not match its signature.")
        self._previous = signature


def read_claim(message: Message) -> SignatureFields | None:
    """Return what a request says of its signature, or None if it is unsigned."""
    query = dict(message.query)
    authorization = message.headers.get("authorization")
    ways = [authorization is not None, "X-Amz-Algorithm" in query, "AWSAccessKeyId" in query]
    if ways.count(True) > 1:
        raise SignatureError("InvalidArgument", "The request is signed in more than one way.")
    if authorization is not None:
        claim = _header_claim(authorization, message.headers.get("x-amz-date", ""))
    elif "X-Amz-Algorithm" in query:
        claim = _presigned_claim(query)
    elif "AWSAccessKeyId" in query:
        claim = _version_2_claim(query)
    else:
        return None
    token = message.headers.get(_TOKEN_HEADER) or headers_in_query(message).get(_TOKEN_HEADER)
    return replace(claim, session_token=token) if token else claim


def check_time(claim: SignatureFields, *, now: float) -> None:
    """Raise if a presigned URL has expired, or the signer's clock is too far from ours."""
    if claim.expires_at is not None and now > claim.expires_at:
        raise SignatureError("AccessDenied", "Request has expired.", hint="Make a new presigned URL.")
    if claim.signed_at is None:
        return
    ahead_s = claim.signed_at - now
    # A presigned URL lasts until it expires.
    is_too_old = ahead_s < -MAX_CLOCK_SKEW_S and not claim.presigned
    if ahead_s > MAX_CLOCK_SKEW_S or is_too_old:
        raise SignatureError(
            "RequestTimeTooSkewed",
            f"The request was signed at {claim.timestamp}, {abs(ahead_s) / 60:.0f} minutes"
            f" {'ahead of' if ahead_s > 0 else 'behind'} the service's clock.",
            hint="Set the clocks of both machines right.",
        )


def verify(message: Message, claim: SignatureFields, secret: str, payload_sha256: str) -> None:
    """Raise unless the holder of `secret` signed this message, with this hash standing for its body."""
    if claim.is_version_4:
        _require_signed_headers(message, claim)
    expected = _version_4_signature if claim.is_version_4 else _version_2_signature
    spellings = _path_spellings(message.url_path, claim)
    if not any(
        _same(expected(message, path, claim, secret, payload_sha256), claim.signature) for path in spellings
    ):
        raise SignatureError(
            "SignatureDoesNotMatch",
            "The request does not match its signature.",
            hint="Check the secret key, and that nothing changed the request after it was signed.",
        )


def headers_in_query(message: Message) -> dict[str, str]:
    """Return the headers that a presigned URL carries as parameters."""
    pairs = ((name.lower(), value) for name, value in message.query)
    return {name: value for name, value in pairs if name.startswith("x-amz-") or name in _V2_HEADERS}


def _header_claim(authorization: str, timestamp: str) -> SignatureFields:
    def malformed(problem: str) -> SignatureError:
        return SignatureError(
            "AuthorizationHeaderMalformed", f"The Authorization header is malformed: {problem}."
        )

    algorithm, _, rest = authorization.partition(" ")
    fields = {}
    for field in rest.split(","):
        name, _, value = field.strip().partition("=")
        fields[name] = value
    return _version_4_claim(
        {**fields, "Algorithm": algorithm, "Date": timestamp}, life_s=None, malformed=malformed
    )


def _presigned_claim(query: Mapping[str, str]) -> SignatureFields:
    def malformed(problem: str) -> SignatureError:
        return SignatureError(
            "AuthorizationQueryParametersError", f"The presigned URL is malformed: {problem}."
        )

    fields = {name.removeprefix("X-Amz-"): text for name, text in query.items() if name.startswith("X-Amz-")}
    life = fields.get("Expires", "")
    if not _WHOLE_NUMBER.fullmatch(life) or int(life) > MAX_PRESIGNED_LIFE_S:
        raise malformed(f"X-Amz-Expires must be a number of seconds, up to {MAX_PRESIGNED_LIFE_S}")
    return _version_4_claim(fields, int(life), malformed)


def _version_4_claim(
    fields: Mapping[str, str], life_s: int | None, malformed: Callable[[str], SignatureError]
) -> SignatureFields:
    """Return the claim in a header's or a URL's fields. `life_s` is how long a presigned URL lasts."""
    if fields["Algorithm"] != signing.ALGORITHM:
        raise malformed(f"the algorithm must be {signing.ALGORITHM}")
    credential = _CREDENTIAL.fullmatch(fields.get("Credential", ""))
    if credential is None:
        raise malformed("the credential must be KEY/YYYYMMDD/REGION/SERVICE/aws4_request")
    access_key_id, scope, region, service = credential.groups()
    timestamp = fields.get("Date", "")
    signed_at = _parse_timestamp(timestamp)
    if signed_at is None or timestamp[:8] != scope[:8]:  # Both start with YYYYMMDD.
        raise malformed("X-Amz-Date must be YYYYMMDDTHHMMSSZ, on the credential's day")
    if not fields.get("SignedHeaders") or not fields.get("Signature"):
        raise malformed("it needs both SignedHeaders and Signature")
    return SignatureFields(
        access_key_id=access_key_id,
        signature=fields["Signature"],
        service=service,
        region=region,
        scope=scope,
        timestamp=timestamp,
        signed_headers=tuple(fields["SignedHeaders"].split(";")),
        signed_at=signed_at,
        expires_at=None if life_s is None else signed_at + life_s,
    )


def _version_2_claim(query: Mapping[str, str]) -> SignatureFields:
    if "Signature" not in query or not _WHOLE_NUMBER.fullmatch(query.get("Expires", "")):
        raise SignatureError("AccessDenied", "A presigned URL needs AWSAccessKeyId, Signature and Expires.")
    return SignatureFields(
        access_key_id=query["AWSAccessKeyId"],
        signature=query["Signature"],
        service="s3",
        timestamp=query["Expires"],
        expires_at=int(query["Expires"]),
    )


def _parse_timestamp(text: str) -> float | None:
    match = _TIMESTAMP.fullmatch(text)
    if match is None:
        return None
    year, month, day, hour, minute, second = map(int, match.groups())
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def _require_signed_headers(message: Message, claim: SignatureFields) -> None:
    """Raise if a header that changes the request's meaning is not signed.

    Otherwise one could add x-amz-copy-source to a presigned upload, or commands to a job's options.
    """
    needed = {"host", *(name for name in message.headers if name.startswith(("x-amz-", "x-trainshed-")))}
    # A Version 4 signature covers the body's hash in any case, so the header with that hash need not be listed.
    unsigned = needed.difference(claim.signed_headers, ["x-amz-content-sha256"])
    if unsigned:
        raise SignatureError("AccessDenied", f"These headers must be signed: {', '.join(sorted(unsigned))}.")


def _path_spellings(url_path: str, claim: SignatureFields) -> list[str]:
    """Return the forms in which the path may have been signed, since libraries escape it in different ways."""
    if claim.service != "s3":
        return [url_path]
    # The path as AWS's libraries escape it. For example, `/b/a%7Eb(1)` becomes `/b/a~b%281%29`.
    canonical = quote(unquote_to_bytes(url_path.encode(errors="surrogateescape")))
    spellings = [url_path, canonical]
    if not claim.is_version_4 and url_path.count("/") == 1:
        spellings.append(url_path + "/")  # Version 2 may sign a bucket's path with a slash after it.
    return spellings


def _version_4_signature(
    message: Message, path: str, claim: SignatureFields, secret: str, payload_sha256: str
) -> str:
    query = [pair for pair in message.query if pair[0] != "X-Amz-Signature"]
    headers = {name: message.headers.get(name, "") for name in claim.signed_headers}
    digest = signing.request_digest(
        message.method, path, query, headers, payload_sha256, service=claim.service
    )
    key = signing.signing_key(secret, claim.scope)
    return signing.signature(key, signing.ALGORITHM, claim.timestamp, claim.scope, digest)


def _version_2_signature(
    message: Message, path: str, claim: SignatureFields, secret: str, _payload_sha256: str
) -> str:
    """Return the Version 2 signature. It does not cover the body, but takes the same arguments as Version 4."""
    headers = {**headers_in_query(message), **message.headers}
    subresources = "&".join(
        f"{name}={value}" if value else name
        for name, value in sorted(message.query)
        if _V2_SUBRESOURCE.fullmatch(name)
    )
    lines = [
        message.method,
        *(headers.get(name, "") for name in _V2_HEADERS),
        claim.timestamp,
        *(f"{name}:{value.strip()}" for name, value in sorted(headers.items()) if name.startswith("x-amz-")),
        f"{path}?{subresources}" if subresources else path,
    ]
    text = "\n".join(lines).encode(errors="surrogateescape")
    return base64.b64encode(hmac.digest(secret.encode(), text, "sha1")).decode()


def _same(expected: str, given: str) -> bool:
    """Compare two signatures, in a time that does not tell where they differ."""
    return given.isascii() and hmac.compare_digest(expected, given)
