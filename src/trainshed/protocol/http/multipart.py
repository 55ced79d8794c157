"""Uploads a large file to the service with S3's multipart upload. The client and agents both use it."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from html import escape
from typing import IO

from trainshed.model.errors import TrainshedError
from trainshed.protocol.http.client import SignedHttp, s3_error, xml_text

PART_BYTES = 64 << 20
_MAX_PARTS = 10_000


def upload_in_parts(
    service: SignedHttp,
    path: str,
    file: IO[bytes],
    *,
    on_bytes: Callable[[int], None] = lambda size: None,
    run: Callable[[Callable[[], str]], str] = lambda request: request(),
) -> None:
    """Store the file as the object `path`, which is /BUCKET/KEY. A failed upload is aborted.

    `on_bytes` is told the size of each part that has been sent. `run` is given each request as a function to call,
    so that the caller can retry one that fails.
    """
    size_bytes = os.fstat(file.fileno()).st_size
    part_bytes = max(PART_BYTES, size_bytes // _MAX_PARTS + 1)
    started = run(partial(_post, service, path, query={"uploads": ""}, body=b""))
    upload = {"uploadId": xml_text(started, "UploadId")}
    try:
        parts: list[str] = []
        while content := file.read(part_bytes):
            number = len(parts) + 1
            etag = run(partial(_put_part, service, path, {**upload, "partNumber": str(number)}, content))
            parts.append(f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(etag)}</ETag></Part>")
            on_bytes(len(content))
        listed = f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>"
        run(partial(_post, service, path, query=upload, body=listed.encode()))
    except (TrainshedError, OSError):
        with suppress(TrainshedError):
            service.request("s3", "DELETE", path, query=upload)
        raise


def _put_part(service: SignedHttp, path: str, query: dict[str, str], content: bytes) -> str:
    """Upload one part, and return its ETag."""
    with service.open_response("s3", "PUT", path, query=query, body=content) as answer:
        answer.read()
        return answer.headers["ETag"]


def _post(service: SignedHttp, path: str, query: dict[str, str], body: bytes) -> str:
    """Start or complete an upload, and return the XML of the answer."""
    answer = service.request("s3", "POST", path, query=query, body=body).decode()
    if "<Error>" in answer:  # A slow call sends status 200 before it knows the outcome, so look in the body.
        raise s3_error(answer)
    return answer
