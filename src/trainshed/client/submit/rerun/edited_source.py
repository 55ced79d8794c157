"""Finds out whether the code that a job uploaded has been edited on this machine since.

`trainshed rerun` runs the uploaded code, so it warns a user who may expect it to run their edits.
"""

import gzip
import os
import shlex
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, cast

from trainshed.client.service.connection import Connection
from trainshed.client.submit.upload.archive import FOLDER_HEADER
from trainshed.model.data.locations import S3Location, parse_location
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.toolkit import script_settings
from trainshed.protocol.sagemaker.training.rerun import CODE_CHANNEL, channel_uris
from trainshed.system.archives import read_members

SCRIPT_SUFFIXES = (".py", ".sh")
_CODE_SUFFIXES = (*SCRIPT_SUFFIXES, ".txt", ".yaml", ".yml", ".toml", ".cfg")
_FILE_BYTES = 1 << 20  # A larger file in an archive is not compared.
_ARCHIVE_BYTES = 64 << 20  # Only so much of an archive is looked through.
_NAMES_SHOWN = 5


def edit_notices(connection: Connection, job: dict[str, Any]) -> list[str]:
    """Return a notice that names the edited files, for `trainshed rerun`. There is none if the check fails."""
    try:
        uploaded, folder = _uploaded_code(connection, job)
        if not (folder and os.path.isdir(folder)):
            folder = _find_folder(uploaded)
        edited = [name for name in uploaded if folder and _differs(Path(folder, name), uploaded[name])]
    except (TrainshedError, OSError, EOFError, tarfile.TarError):
        return []
    if not edited:
        return []
    return [
        f"The job runs the code that {job['TrainingJobName']} uploaded. In {folder}, this has changed since:"
        f" {first_names(edited)}. To run it as it is now, add --source-dir {shlex.quote(folder)}."
    ]


def first_names(edited: list[str]) -> str:
    """Return the first few names of some edited files, for a notice."""
    more = " and more" if len(edited) > _NAMES_SHOWN else ""
    return ", ".join(edited[:_NAMES_SHOWN]) + more


def _uploaded_code(connection: Connection, job: dict[str, Any]) -> tuple[dict[str, bytes], str]:
    """Return the code files by name, and the folder that they came from if that was recorded."""
    script = script_settings(job.get("HyperParameters", {}), job.get("Environment", {}))
    uri = script[1] if script else None  # `script` is the entry point and the URI of its code.
    if not uri or uri.startswith("/opt/ml/"):  # A path inside the job means that the code came as a channel.
        uri = channel_uris(job).get(CODE_CHANNEL, "")
    location = parse_location(uri)
    if not isinstance(location, S3Location):
        return {}, ""
    if location.key.endswith(".tar.gz"):
        return _read_archive(connection, location)
    # The code is loose files in a channel. `staged` lists some of the files that each channel gave the job.
    staged = job["Trainshed"]["staged"] or {"channels": {}}
    names = [name for name in staged["channels"].get(CODE_CHANNEL, ()) if name.endswith(SCRIPT_SUFFIXES)]
    return {name: connection.get_object(location.child(name)) for name in names}, ""


def _read_archive(connection: Connection, location: S3Location) -> tuple[dict[str, bytes], str]:
    """Return an archive's code files by name, and the folder that it records, or ""."""
    files = {}
    folder = ""
    with connection.open_object(location) as answer:
        for member, content in read_members(cast(IO[bytes], gzip.GzipFile(fileobj=answer))):
            folder = folder or member.pax_headers.get(FOLDER_HEADER, "")
            name = os.path.normpath(member.name)
            is_inside = not name.startswith(("/", "../"))
            if content and is_inside and name.endswith(_CODE_SUFFIXES) and member.size <= _FILE_BYTES:
                files[name] = content.read()
            if member.offset_data + member.size > _ARCHIVE_BYTES:
                break
    return files, folder


def _find_folder(uploaded: Mapping[str, bytes]) -> str:
    """Return the one folder, here or just below, that has all the job's scripts, or "".

    This guess is needed because the SageMaker SDK does not record the folder that it uploads.
    """
    scripts = [name for name in uploaded if name.endswith(SCRIPT_SUFFIXES)]
    candidates = [".", *(entry.name for entry in os.scandir() if entry.is_dir())]
    found = [each for each in candidates if all(os.path.isfile(os.path.join(each, name)) for name in scripts)]
    return os.path.abspath(found[0]) if scripts and len(found) == 1 else ""


def _differs(path: Path, uploaded: bytes) -> bool:
    return path.is_file() and (path.stat().st_size != len(uploaded) or path.read_bytes() != uploaded)
