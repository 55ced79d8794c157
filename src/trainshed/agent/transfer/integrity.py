"""Checks that an object's file on the store's disk is still what was uploaded, so that no job gets damaged data."""

import hashlib
import os
import re
from pathlib import Path

from trainshed.model.data.locations import Location
from trainshed.model.errors import TrainshedError

_BLOCK_BYTES = 1 << 20
_PLAIN_MD5 = re.compile("[0-9a-f]{32}")  # An object that was uploaded in parts has another kind of ETag.


def check_size(location: Location, file: Path | str, size: int) -> None:
    """Raise TrainshedError unless the file has the object's size."""
    if (found := os.stat(file).st_size) != size:
        raise damaged(location, f"It has {found:,} bytes, and had {size:,}.")


def check_content(location: Location, file: Path | str, etag: str) -> None:
    """Raise TrainshedError if the ETag is an MD5, and not that of the file."""
    if _PLAIN_MD5.fullmatch(etag) and md5_of(file) != etag:
        raise damaged(location, "Its content is not what was uploaded.")


def md5_of(file: Path | str) -> str:
    """Return the MD5 of the file's content in hexadecimal, as an ETag has it."""
    md5 = hashlib.md5(usedforsecurity=False)
    with open(file, "rb", buffering=0) as content:
        while block := content.read(_BLOCK_BYTES):
            md5.update(block)
    return md5.hexdigest()


def damaged(location: Location, evidence: str) -> TrainshedError:
    return TrainshedError(
        f"The file of {location} was changed on the store's disk. {evidence}",
        "Upload it again. `trainshed doctor` looks for other damage.",
    )
