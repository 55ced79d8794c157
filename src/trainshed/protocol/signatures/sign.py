"""Signs requests with AWS Signature Version 4. The CLI and the agent load this, so it imports little.

1. The request is written in a fixed, canonical form and hashed (`request_digest`).
2. A key is derived from the secret and the scope, which is the day, the region and the service (`signing_key`).
3. The signature is an HMAC of that hash, the time and the scope, with that key.

`verify.py` takes the same steps to check a signature.
"""

import functools
import hashlib
import hmac
import time
from collections.abc import Iterable, Mapping
from urllib.parse import quote

ALGORITHM = "AWS4-HMAC-SHA256"
EMPTY_SHA256 = hashlib.sha256().hexdigest()
UNSIGNED_PAYLOAD = "UNSIGNED-PAYLOAD"


def sign(
    method: str,
    url_path: str,
    query: Mapping[str, str],
    headers: Mapping[str, str],
    *,
    host: str,
    payload_sha256: str,
    service: str,
    region: str,
    access_key_id: str,
    secret: str,
) -> dict[str, str]:
    """Return all the headers to send. `url_path` is percent-encoded, as it is sent; `query` is not."""
    timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    sent = {**headers, "Host": host, "X-Amz-Date": timestamp, "X-Amz-Content-SHA256": payload_sha256}
    signed = dict(sorted((name.lower(), value) for name, value in sent.items()))
    day = timestamp[:8]  # Such as 20260131.
    scope = f"{day}/{region}/{service}/aws4_request"
    digest = request_digest(method, url_path, query.items(), signed, payload_sha256, service=service)
    proof = signature(signing_key(secret, scope), ALGORITHM, timestamp, scope, digest)
    sent["Authorization"] = (
        f"{ALGORITHM} Credential={access_key_id}/{scope}, SignedHeaders={';'.join(signed)}, Signature={proof}"
    )
    return sent


def query_string(query: Iterable[tuple[str, str]]) -> str:
    """Return the canonical form of a query, which is also fit to send."""
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in query)
    return "&".join(f"{name}={value}" for name, value in pairs)


def request_digest(
    method: str,
    url_path: str,
    query: Iterable[tuple[str, str]],
    signed_headers: Mapping[str, str],
    payload_sha256: str,
    *,
    service: str,
) -> str:
    """Return the hash of the canonical request. The headers' names must be in lower case, and in order."""
    lines = [
        method,
        # Every service but S3 encodes the path a second time.
        url_path if service == "s3" else quote(url_path, errors="surrogateescape"),
        query_string(query),
        *(f"{name}:{' '.join(value.split())}" for name, value in signed_headers.items()),
        "",
        ";".join(signed_headers),
        payload_sha256,
    ]
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()


@functools.lru_cache(maxsize=64)
def signing_key(secret: str, scope: str) -> bytes:
    """Return the key for a scope such as `20260131/us-east-1/s3/aws4_request`, by one HMAC for each part."""
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


def signature(key: bytes, *lines: str) -> str:
    """Return the HMAC of the lines, in hexadecimal. AWS calls those lines the string to sign."""
    return hmac.digest(key, "\n".join(lines).encode(), "sha256").hex()
