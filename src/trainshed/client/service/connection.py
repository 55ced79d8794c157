"""The connection to a service: this home's, started on demand, or the one that TRAINSHED_URL names."""

from __future__ import annotations

import json
import os
import ssl
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property, lru_cache
from http.client import HTTPResponse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.client.startup import ensure_service
from trainshed.model.errors import TrainshedError
from trainshed.protocol.http.client import ServiceDown, ServiceError, SignedHttp
from trainshed.system.home import Home, service_is_elsewhere

if TYPE_CHECKING:
    from trainshed.model.data.locations import S3Location

__all__ = ["Connection", "ServiceDown", "ServiceError"]  # Callers take the two errors from here too.

ONE_PUT_BYTES = 1 << 30  # A larger file goes in parts, so that a broken connection costs only one.
MAX_OPTIONS_BYTES = 32_000  # The service takes a header of 32 KiB, with its name.
# How long a call waits for the service at TRAINSHED_URL to come back, once that service has answered at all.
_RESTART_PATIENCE_S = 60
_connections: dict[tuple[str, ...], Connection] = {}


class Connection(SignedHttp):
    """Signed calls to one service. `open` shares one for each service and key."""

    home: Home | None = None  # None for a service that TRAINSHED_URL names.
    _remote_pass_environment: tuple[str, ...] = ()  # As a service at TRAINSHED_URL has reported it.

    @classmethod
    def open(cls, start: bool = True) -> Connection:
        """Connect to the service that TRAINSHED_URL names, or else to the home's, started if `start` is true."""
        if url := os.environ.get("TRAINSHED_URL"):
            return cls._open_url(url)
        home = Home.locate()
        endpoint = ensure_service(home, start)
        key = json.loads(home.credentials.read_bytes())
        identity = (endpoint, key["access_key_id"], key["secret"], key["region"], str(start))
        if identity not in _connections:
            connection = cls(
                endpoint,
                key["access_key_id"],
                key["secret"],
                key["region"],
                revive=lambda: ensure_service(home, start),
            )
            connection.home = home
            _connections[identity] = connection
        return _connections[identity]

    @cached_property
    def default_bucket(self) -> str:
        from trainshed.model.account import default_bucket

        return default_bucket(self.region)

    @property
    def pass_environment(self) -> tuple[str, ...]:
        """Return the patterns of the variables that the service's config passes on to jobs."""
        if self.home is None or not self.home.config.exists():
            return self._remote_pass_environment
        from trainshed.model.settings.config_file import parse_config

        return parse_config(self.home.config.read_bytes(), str(self.home.config)).pass_environment

    @property
    def runs_jobs_elsewhere(self) -> bool:
        """Return whether jobs cannot see this machine's files, since the service is remote or uses Ray."""
        return self.home is None or uses_ray(self.home)

    def start_command(self) -> list[str] | None:
        """Return a command that starts this home's service if it is down, and then exits."""
        return [sys.executable, "-m", "trainshed.client.startup", str(self.home.root)] if self.home else None

    def get_if_found(self, path: str, query: Mapping[str, Any] | None = None) -> dict[str, Any] | None:
        """Return the answer of one of our own routes, or None if what it names does not exist."""
        try:
            return self.call_api("GET", path, query)
        except ServiceError as error:
            if error.code == "NotFound":
                return None
            raise

    def plan_job(self, kind: str, request: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
        """Have the service validate a Create request, and return what it would run. No job is created."""
        return self.call_api("POST", "/_trainshed/plan", {"kind": kind}, request, options_header(options))

    def sagemaker(
        self, operation: str, request: Mapping[str, Any], options: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Call one of SageMaker's operations. `options` are trainshed's own settings for a job that it creates."""
        headers = {
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": f"SageMaker.{operation}",
            "amz-sdk-invocation-id": os.urandom(16).hex(),  # A retry has the same id, and creates nothing.
        }
        if options:
            headers |= options_header(options)
        answer = self.request("sagemaker", "POST", "/", body=json.dumps(request).encode(), headers=headers)
        return dict(json.loads(answer or b"{}"))

    def put_object(
        self, location: S3Location, data: bytes | Path, on_bytes: Callable[[int], None] = lambda size: None
    ) -> None:
        """Store an object of any size. `on_bytes` hears how much more of a file has been sent."""
        path = _object_path(location)
        if isinstance(data, bytes):
            self.request("s3", "PUT", path, body=data)
            return
        with data.open("rb") as file:
            size_bytes = os.fstat(file.fileno()).st_size
            if size_bytes <= ONE_PUT_BYTES:
                self.request("s3", "PUT", path, body=file)
                on_bytes(size_bytes)
                return
            from trainshed.protocol.http.multipart import upload_in_parts

            upload_in_parts(self, path, file, on_bytes=on_bytes)

    def get_object(self, location: S3Location) -> bytes:
        return self.request("s3", "GET", _object_path(location))

    def open_object(
        self, location: S3Location, headers: Mapping[str, str] | None = None
    ) -> AbstractContextManager[HTTPResponse]:
        """Return a context manager that gives an object's content as a stream."""
        return self.open_response("s3", "GET", _object_path(location), headers=headers)

    def delete_object(self, location: S3Location) -> None:
        self.request("s3", "DELETE", _object_path(location))

    def list_objects(self, prefix: S3Location) -> Iterator[tuple[str, int]]:
        """Yield the key and the size of each object whose key starts with the prefix. Pages are fetched as needed."""
        query = {"bucket": prefix.bucket, "prefix": prefix.key}
        while True:
            page = self.call_api("GET", "/_trainshed/objects", query)
            yield from ((entry["key"], entry["size"]) for entry in page["objects"])
            if not page["more"]:
                return
            query["after"] = page["objects"][-1]["key"]

    @classmethod
    def _open_url(cls, url: str) -> Connection:
        """Return the connection to the service at `url`, which signs with TRAINSHED_KEY."""
        access_key_id, _, secret = os.environ.get("TRAINSHED_KEY", "").partition(":")
        if not url.startswith(("http://", "https://")):
            raise TrainshedError(f"TRAINSHED_URL is {url!r}.", hint="Write it as https://HOST:PORT.")
        if not secret:
            raise TrainshedError(
                "TRAINSHED_URL is set without a key.", hint="Set TRAINSHED_KEY to ID:SECRET."
            )
        ca = _named_ca(url)
        identity = (url, access_key_id, secret, ca)
        if identity not in _connections:
            # The first call is signed for any region, and asks for the real one. A wrong URL fails soon.
            connection = cls(url.rstrip("/"), access_key_id, secret, "us-east-1", patience_s=5, ca=ca)
            facts = connection.call_api("GET", "/_trainshed/region")
            connection.region = facts["region"]
            connection._remote_pass_environment = tuple(facts["pass_environment"])
            connection._patience_s = _RESTART_PATIENCE_S
            _connections[identity] = connection
        return _connections[identity]


def options_header(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the header that carries a job's options. Raises TrainshedError if they do not fit in one."""
    text = json.dumps(options, separators=(",", ":"))
    if len(text) > MAX_OPTIONS_BYTES:
        largest = max(options, key=lambda name: len(json.dumps(options[name])))
        raise TrainshedError(
            f"The job's options take {len(text):,} bytes together, and the limit is {MAX_OPTIONS_BYTES:,}.",
            f"Shorten the largest, which is `{largest}`.",
        )
    return {"X-Trainshed-Options": text}


def running_service() -> Connection | None:
    """Connect without starting a service. Return None if this home's is down, but raise if a remote one is."""
    try:
        return Connection.open(start=False)
    except ServiceDown:
        if service_is_elsewhere():
            raise
        return None


def local_service(action: str) -> Connection:
    """Connect to this machine's service. `action`, such as "A shell opens", begins the error for a remote one."""
    connection = Connection.open()
    if connection.home is None:
        raise TrainshedError(f"{action} only on the service's own machine.", "Log in there, and run this.")
    return connection


def uses_ray(home: Home) -> bool:
    """Return whether the home's service runs its jobs on a Ray cluster."""
    try:
        return "ray" in json.loads(home.serving.read_bytes())
    except FileNotFoundError:
        return False
    except ValueError as error:
        raise TrainshedError(
            f"Cannot read {home.serving}: {error}.", "Remove it, and run `trainshed serve` with its flags."
        ) from None


def _object_path(location: S3Location) -> str:
    return f"/{location.bucket}/{location.key}"


def _named_ca(url: str) -> str:
    """Return the certificates that AWS_CA_BUNDLE names, which boto3 and the AWS CLI read too."""
    file = os.environ.get("AWS_CA_BUNDLE")
    if not file or not url.startswith("https:"):
        return ""
    try:
        ca = Path(file).expanduser().read_bytes().decode("ascii", errors="ignore")
        _check_certificates(ca)
    except OSError as error:
        raise TrainshedError(
            f"AWS_CA_BUNDLE is {file}, which cannot be used: {error.strerror}.", "Name a PEM file."
        ) from None
    return ca


@lru_cache(maxsize=1)
def _check_certificates(pem: str) -> None:
    """Raise unless the text holds certificates. It is cached, since a system's bundle is slow to parse."""
    ssl.create_default_context(cadata=pem or "empty")  # An empty text would be ignored, and not refused.
