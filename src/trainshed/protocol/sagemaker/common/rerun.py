"""What the reruns of all kinds of job share: the changes asked for, and the new name."""

import os
import re
from typing import Any

import msgspec

from trainshed.model.account import JOB_NAME_LIMIT
from trainshed.protocol.sagemaker.common.tags import list_tags


class Changes(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What `trainshed rerun` is to do differently from the first job."""

    name: str | None = None
    hyperparameters: dict[str, str | None] = {}  # As a person types them. None removes one.
    source: str | None = None  # The new code in S3: a .tar.gz if the job's code is one, else a folder.
    channels: dict[str, str] = {}  # URIs, by name.
    checkpoints: str | None = None  # The URI for the new job's checkpoints.
    tags: dict[str, str] = {}  # They are added to the first job's tags.
    fields: dict[str, Any] = {}  # A JSON merge patch for the request.
    options: dict[str, Any] = {}  # Each replaces the field of the same name in the job's `Options`.


def rerun_name(name: str) -> str:
    """Return a fresh name for a rerun of this job, such as train-rerun-3fa9c1 for train."""
    suffix = f"-rerun-{os.urandom(3).hex()}"
    first_name = re.sub(r"-rerun-[0-9a-f]{6}$", "", name)  # The job may be a rerun itself.
    return first_name[: JOB_NAME_LIMIT - len(suffix)].rstrip("-") + suffix


def apply_tags_and_fields(request: dict[str, Any], changes: Changes) -> None:
    """Make those changes to a request, in place, that are the same for every kind of job."""
    if changes.tags:
        request["Tags"] = list_tags(changes.tags)
    merge_patch(request, changes.fields)


def merge_patch(target: dict[str, Any], patch: dict[str, Any]) -> None:
    """Apply a JSON merge patch in place: objects are merged, None removes a member, and any other value replaces it."""
    for name, value in patch.items():
        if value is None:
            target.pop(name, None)
        elif isinstance(value, dict) and isinstance(target.get(name), dict):
            merge_patch(target[name], value)
        else:
            target[name] = value


def renamed(uri: str, old: str, new: str) -> str:
    """Return an S3 URI with each folder named `old` renamed to `new`.

    `old` is the first job's name and `new` is the rerun's, so that the rerun writes to a folder of its own. For
    example, s3://bucket/OLD/checkpoints becomes s3://bucket/NEW/checkpoints. Any other kind of URI stays as it is.
    """
    if not uri.startswith("s3://"):
        return uri
    bucket, *parts = uri.removeprefix("s3://").split("/")
    new_parts = [new if part == old else part for part in parts]
    return "s3://" + "/".join([bucket, *new_parts])
