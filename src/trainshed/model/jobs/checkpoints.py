"""The format in which agents hand checkpoints to the service. docs/design/checkpoints.md has the design.

A generation is one state of a host's checkpoint folder, which is stored whole or not at all. It travels as a
folder that holds a manifest and the content of each changed file. The manifest gives the changes since the
host's last generation, by each path in the checkpoint folder. "The prefix" is the job's checkpoint location, where
the service stores the files for users to see.
"""

import os
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from trainshed.model.account import default_bucket
from trainshed.model.data.locations import S3Location
from trainshed.model.record import Record

MANIFEST = "manifest.json"


class Entry(Record, frozen=True, kw_only=True, omit_defaults=True):
    """A file, folder or link in a checkpoint folder, with the facts that an S3 object cannot hold."""

    kind: Literal["file", "folder", "link"]
    modified_ns: int
    mode: int | None = None  # The permission bits. None for what a user, not a job, put under the prefix.
    target: str = ""  # Of a link.
    etag: str = ""  # Of a file's content.
    # While the generation travels: the name of the file beside the manifest that holds this file's bytes.
    # The name may have only hexadecimal digits, so it cannot lead out of the generation's folder.
    content: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]*\Z")] = ""
    unfinished: bool = False  # The job had it open, so it is shown under the prefix and never restored.


Entries = dict[str, Entry]  # By the path in the checkpoint folder.
Changes = dict[str, Entry | None]  # None means that the path was removed.

decode_entries = msgspec.json.Decoder(Entries).decode
decode_changes = msgspec.json.Decoder(Changes).decode


def apply_changes(entries: Entries, changes: Mapping[str, Entry | None]) -> Entries:
    """Return the entries after the changes."""
    return {name: entry for name, entry in {**entries, **changes}.items() if entry}


def file_etag(status: os.stat_result) -> str:
    """Return what stands in for an ETag where checkpoints are kept in a local folder."""
    return f"{status.st_size}-{status.st_mtime_ns}"


def parents_of(name: str) -> list[str]:
    """Return `a` and `a/b` for `a/b/c`."""
    parts = name.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts))]


def upload_location(region: str, job_id: str) -> S3Location:
    """Return where hosts on other machines put their generations, until the service takes them."""
    return S3Location(default_bucket(region), f".trainshed/checkpoints/{job_id}/")
