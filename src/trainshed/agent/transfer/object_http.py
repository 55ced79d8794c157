"""Lists, downloads and uploads objects through the service's HTTP API, and tries again after a temporary failure."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from trainshed.model.data.locations import S3Location
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.protocol.http.client import NETWORK_ERRORS, ServiceDown, ServiceError, SignedHttp
from trainshed.protocol.http.multipart import upload_in_parts

T = TypeVar("T")

ONE_PUT_BYTES = 4 << 30  # A larger file is uploaded in parts.
_BLOCK_BYTES = 1 << 20
_TEMPORARY_FAULTS = (
    "Unavailable",
    "ServiceUnavailable",
    "InternalError",
    "InternalFailure",
    "RequestTimeout",
)


class ObjectHttp:
    """The agent's client of the object store, which any thread may use.

    A call raises AttemptFailed once it has failed for `patience_s`, and TrainshedError if the service refuses it.
    """

    def __init__(self, service: SignedHttp, patience_s: float) -> None:
        self._service = service
        self._patience_s = patience_s

    def page(self, location: S3Location, after: str, needed_prefix: str | None = None) -> dict[str, Any]:
        """Return one page of the objects under the location, from the key `after` on.

        With `needed_prefix`, the call fails if a linked folder cannot serve a file whose key starts with that prefix.
        """
        query = {"bucket": location.bucket, "prefix": location.key, "after": after}
        if needed_prefix is not None:
            query["needed_prefix"] = needed_prefix
        return self._with_retries(partial(self._service.call_api, "GET", "/_trainshed/objects", query))

    def ask(self, route: str) -> dict[str, Any]:
        """Return the answer of one of the routes under /_trainshed/."""
        return self._with_retries(partial(self._service.call_api, "GET", f"/_trainshed/{route}"))

    def download(self, location: S3Location, target: Path | str, on_bytes: Callable[[int], None]) -> str:
        """Download an object and return its ETag. A broken download goes on where it stopped.

        `on_bytes` gets the size of each block, and a negative size when the download has to
        start again.
        """
        etag = ""

        def read_rest(file: IO[bytes]) -> None:
            nonlocal etag
            headers = {"Range": f"bytes={file.tell()}-", "If-Range": etag} if file.tell() else {}
            with self._service.open_response("s3", "GET", _path(location), headers=headers) as answer:
                etag = answer.headers["ETag"]
                if answer.status != 206:  # The whole object is coming, and not only its rest.
                    on_bytes(-file.tell())
                    file.seek(0)
                    file.truncate(0)
                while block := answer.read(_BLOCK_BYTES):
                    written_bytes = file.write(block)
                    on_bytes(written_bytes)
                if answer.length:  # The bytes that were promised and have not come.
                    raise ConnectionError(f"The download of {location} broke off")

        with open(target, "wb") as file:
            self._with_retries(partial(read_rest, file), progress=file.tell)
        return etag.strip('"')

    def upload(self, location: S3Location, source: Path) -> None:
        with source.open("rb") as file:
            size_bytes = os.fstat(file.fileno()).st_size
            if size_bytes <= ONE_PUT_BYTES:
                self._with_retries(partial(self._service.request, "s3", "PUT", _path(location), body=file))
            else:
                upload_in_parts(self._service, _path(location), file, run=self._with_retries)

    def delete(self, location: S3Location) -> None:
        self._with_retries(partial(self._service.request, "s3", "DELETE", _path(location)))

    def _with_retries(self, call: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
        """Repeat the call through temporary faults. The time allowed starts anew whenever a try gets further.

        `progress` returns how far the tries have come.
        """
        failures = 0
        deadline = 0.0
        furthest = 0
        while True:
            try:
                return call()
            except ServiceDown as error:  # `SignedHttp` has already tried for `patience_s`.
                raise StoreOutOfReach(
                    f"The store is out of reach. {error.message}", kind=EndingKind.STORE_OUTAGE
                ) from None
            except ServiceError as error:
                if error.code not in _TEMPORARY_FAULTS:
                    refusal = NotFound if error.code == "NotFound" else TrainshedError
                    raise refusal(error.message, error.hint) from None
                problem = error.message
            except NETWORK_ERRORS as error:
                problem = f"{error}."
            is_first_failure = failures == 0
            if is_first_failure or progress() > furthest:
                failures = 0
                deadline = time.monotonic() + self._patience_s
                furthest = progress()
            elif time.monotonic() > deadline:
                raise AttemptFailed(f"The store failed. {problem}", kind=EndingKind.STORE_OUTAGE)
            time.sleep(min(0.1 * failures, 2))
            failures += 1


class StoreOutOfReach(AttemptFailed):
    """The service itself does not answer."""


def _path(location: S3Location) -> str:
    return f"/{location.bucket}/{location.key}"
