"""Turns the places that a user names, which are local paths or S3 URIs, into those of a request."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.model.data.locations import S3Location, parse_location
from trainshed.model.errors import TrainshedError
from trainshed.system.home import service_is_elsewhere

if TYPE_CHECKING:
    from trainshed.client.service.connection import Connection


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """Return a path as a shell would read it, with `~` expanded. No link is followed."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def local_path(location: str) -> Path | None:
    """Return the absolute path that a location names, or None for one in S3."""
    if location.startswith("s3://"):
        return None
    path = location.removeprefix("file://")
    has_other_scheme = re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://", path)  # Such as https://.
    if not location or has_other_scheme:
        raise TrainshedError(f"{location!r} is not a location.", "Give a local path, or s3://BUCKET/KEY.")
    return absolute_path(path)


def location_uri(location: str) -> str:
    """Return the URI of a place that the service will write to. Raise if it could not reach that."""
    path = local_path(location)
    if path and service_is_elsewhere():
        raise TrainshedError(
            f"The service at TRAINSHED_URL cannot write to {location} on this machine.",
            "Give an s3:// URI, and fetch the results with `trainshed get`.",
        )
    return f"file://{path}" if path else location


def s3_location(uri: str) -> S3Location:
    """Return the location that a URI names. Raise if that is not in S3."""
    location = parse_location(uri)
    if not isinstance(location, S3Location):
        raise TrainshedError(f"{uri!r} is not in S3.", "Write s3://BUCKET/KEY.")
    return location


def upload_folder(connection: Connection, job_name: str) -> S3Location:
    """Return a new folder for a job's uploads. Another job may have had the name, and its files must stay."""
    return S3Location(connection.default_bucket, f"{job_name}/{os.urandom(4).hex()}")


def default_checkpoints(connection: Connection, name: str) -> str:
    """Return the URI for the checkpoints of a job whose user named no place for them."""
    return unused_folder(connection, S3Location(connection.default_bucket, f"{name}/checkpoints"))


def unused_folder(connection: Connection, folder: S3Location) -> str:
    """Return the folder's URI, or a new one beside it if it has objects.

    A deleted job leaves its checkpoints behind, and the next job of its name must not resume from them.
    """
    prefix = folder.child("")  # The folder's key with a slash at its end.
    if any(connection.list_objects(prefix)):
        return f"{str(folder).rstrip('/')}-{os.urandom(3).hex()}"
    return str(folder)
