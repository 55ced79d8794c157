"""Finds the edits to a pipeline step's code on this machine, and uploads them, for `trainshed rerun`.

A definition names only the copies of the code in S3, and not the folders that they came from. So:

1. `code_uris` finds those copies in a step's arguments.
2. `find_edits` downloads one, looks for the folder that has its scripts, and compares the two.
3. `upload_edits` uploads the copy again, with the edited files, to a new place. The old execution's code stays.
4. `with_uri` puts the new place into the arguments.
"""

import filecmp
import gzip
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from trainshed.client.jobs.unpack import Unpacker
from trainshed.client.service.connection import Connection
from trainshed.client.submit.places import s3_location
from trainshed.client.submit.rerun.edited_source import SCRIPT_SUFFIXES
from trainshed.client.submit.upload.script import SOURCE_ARCHIVE
from trainshed.client.submit.upload.source import Source
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.protocol.sagemaker.training.rerun import CODE_CHANNEL, SOURCE

_SEARCH_DEPTH = 3  # Of the folders below the current one.


class UploadedCode(NamedTuple):
    """A local copy of what a step's code URI names. That is one object, or all those below a prefix."""

    is_one_object: bool
    objects: dict[str, Path]  # By name.
    archive: str | None  # The name of the object that holds the user's files, if they are packed.
    files: dict[str, Path]  # The user's files: those in the archive, or else the objects themselves.
    left_out: list[str]  # The archive's entries that `files` lacks, each with the reason.


class Edits(NamedTuple):
    """How some uploaded code differs from the user's folder."""

    uploaded: UploadedCode
    folder: Path
    edited: list[str]  # The names of the files that were changed or added there.


def code_uris(arguments: Any) -> Iterator[str]:
    """Yield the S3 URIs of the user's code, wherever they are in a step's arguments."""
    if isinstance(arguments, list):
        for item in arguments:
            yield from code_uris(item)
    if not isinstance(arguments, dict):
        return
    # `sagemaker_submit_directory` is a hyperparameter, and in capitals an environment variable.
    places = [arguments.get(SOURCE), arguments.get(SOURCE.upper())]
    if arguments.get("InputName") == CODE_CHANNEL:
        places.append(arguments.get("S3Input", {}).get("S3Uri"))
    if arguments.get("ChannelName") == CODE_CHANNEL:
        places.append(arguments.get("DataSource", {}).get("S3DataSource", {}).get("S3Uri"))
    for place in places:
        # A hyperparameter is in JSON's quotes. A pipeline's expression is a dict, and is passed over.
        if isinstance(place, str) and place.strip('"').startswith("s3://"):
            yield place.strip('"')
    for name, member in arguments.items():
        if name not in ("IfSteps", "ElseSteps"):  # Those are other steps.
            yield from code_uris(member)


def with_uri(arguments: dict[str, Any], old_uri: str, new_uri: str) -> dict[str, Any]:
    """Return the arguments with one URI replaced, also where it is in JSON's quotes."""
    whole_uri = re.escape(old_uri) + r'(?=\\?")'  # A closing quote must follow, which may be escaped.
    # A function is given so that `re.sub` reads no escapes in the new URI.
    text = re.sub(whole_uri, lambda _: new_uri, json.dumps(arguments, ensure_ascii=False))
    return dict(json.loads(text))


def find_edits(
    connection: Connection, uri: str, scratch: Path, *, source_dir: Path | None, root: Path, since: float
) -> Edits | None:
    """Compare the code at `uri` with the user's folder, or return None if that cannot be found.

    The code is downloaded into the empty folder `scratch`. The user's folder is `source_dir` if that has any of
    the scripts, and is otherwise looked for below `root`. A script that the upload lacks counts as added if it was
    written after the time `since`.
    """
    uploaded = _download(connection, uri, scratch)
    scripts = {name: path for name, path in uploaded.files.items() if name.endswith(SCRIPT_SUFFIXES)}
    if source_dir and any(os.path.isfile(source_dir / name) for name in scripts):
        folder: Path | None = source_dir
    else:
        folder = _find_folder(scripts, root)
    if folder is None:
        return None
    edited = [name for name, path in uploaded.files.items() if _differs(folder / name, path)]
    is_lone_script = uploaded.is_one_object and uploaded.archive is None  # No file can be added to that.
    if not is_lone_script:
        edited += [name for name in _scripts_written_since(folder, since) if name not in uploaded.files]
    return Edits(uploaded, folder, edited)


def upload_edits(connection: Connection, edits: Edits, place: S3Location) -> str:
    """Upload the edited code below `place`, in the form and with the names that it had, and return its URI."""
    uploaded = edits.uploaded
    if uploaded.left_out:
        raise TrainshedError(
            f"The step's code has {uploaded.left_out[0]!a}, which cannot be uploaded again with your edits.",
            "Run the program that defines the pipeline, which uploads all the code anew.",
        )
    source = Source()
    for name, path in uploaded.files.items():
        source.add_file(name, path)
    for name in edits.edited:
        source.add_file(name, edits.folder / name)
    if uploaded.archive is None:
        source.upload_files(connection, place, "Uploading the source")
    else:
        source.upload(connection, place.child(uploaded.archive))
        for name in uploaded.objects.keys() - {uploaded.archive}:
            connection.put_object(place.child(name), uploaded.objects[name])
    if uploaded.is_one_object:
        (name,) = uploaded.objects
        return str(place.child(name))
    return f"{place}/"


def _download(connection: Connection, uri: str, scratch: Path) -> UploadedCode:
    """Download the code into `scratch/objects`, and unpack its archive, if it has one, into `scratch/files`."""
    location = s3_location(uri)
    listed = [key for key, _ in connection.list_objects(location)]
    is_one_object = location.key in listed
    if is_one_object:
        keys = {location.key.rpartition("/")[2]: location.key}
    else:
        prefix = location.key.rstrip("/") + "/"
        keys = {
            key.removeprefix(prefix): key
            for key in listed
            if key.startswith(prefix) and not key.endswith("/")
        }

    unpacker = _unpacker_for(scratch / "objects")
    for name, key in keys.items():
        unpacker.add_file(name, io.BytesIO(connection.get_object(S3Location(location.bucket, key))))
    objects = _files_in(scratch / "objects")
    for name, path in objects.items():
        if name == SOURCE_ARCHIVE or (is_one_object and name.endswith(".tar.gz")):
            left_out = _unpack(path, scratch / "files")
            return UploadedCode(is_one_object, objects, name, _files_in(scratch / "files"), left_out)
    return UploadedCode(is_one_object, objects, archive=None, files=objects, left_out=[])


def _unpack(archive: Path, folder: Path) -> list[str]:
    """Unpack an archive, and return the entries that `_files_in` will not find. A link to a file counts as a file."""
    unpacker = _unpacker_for(folder)
    with gzip.open(archive) as packed:
        unpacker.add_archive(cast(IO[bytes], packed))
    unpacker.finish()
    folder_links = [path for path in folder.rglob("*") if path.is_symlink() and path.is_dir()]
    return unpacker.skipped + [f"{path.relative_to(folder)} (a link to a folder)" for path in folder_links]


def _unpacker_for(folder: Path) -> Unpacker:
    folder.mkdir()
    return Unpacker(folder)


def _files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def _find_folder(scripts: dict[str, Path], root: Path) -> Path | None:
    """Return the folder at or below `root` that has the largest number of the uploaded scripts.

    Return None if no folder has more than half of them. Raises TrainshedError if several fit equally well.
    """
    counts = {
        folder: sum(1 for name in scripts if os.path.isfile(folder / name))
        for folder in _folders_below(root, _SEARCH_DEPTH)
    }
    most = max(counts.values())
    if most <= len(scripts) / 2:
        return None
    found = [folder for folder in counts if counts[folder] == most]
    if len(found) == 1:
        return found[0]
    # Many projects have several files named train.py.
    similar = [folder for folder in found if _resembles(folder, scripts)]
    if len(similar) == 1:
        return similar[0]
    raise TrainshedError(
        f"Both {found[0]} and {found[1]} have {next(iter(scripts))}.",
        "Name the step's folder with --source-dir.",
    )


def _resembles(folder: Path, scripts: dict[str, Path]) -> bool:
    """Return whether the folder's scripts still have most of the uploaded ones' lines."""
    uploaded = set()
    present = set()
    for name, path in scripts.items():
        uploaded.update(path.read_bytes().splitlines())
        if os.path.isfile(folder / name):
            present.update((folder / name).read_bytes().splitlines())
    return len(uploaded & present) * 2 > len(uploaded)


def _folders_below(folder: Path, depth: int) -> Iterator[Path]:
    """Yield the folder and those below it, without hidden ones and Python environments."""
    yield folder
    if depth == 0 or not os.access(folder, os.R_OK | os.X_OK):
        return
    for child in sorted(folder.iterdir()):
        if (
            os.path.isdir(child)
            and not child.name.startswith(".")
            and not os.path.exists(child / "pyvenv.cfg")
        ):
            yield from _folders_below(child, depth - 1)


def _differs(path: Path, uploaded: Path) -> bool:
    return path.is_file() and not filecmp.cmp(path, uploaded, shallow=False)


def _scripts_written_since(folder: Path, since: float) -> Iterator[str]:
    source = Source()
    source.add_folder(folder)
    for name, path in source.entries.items():
        if isinstance(path, Path) and name.endswith(SCRIPT_SUFFIXES) and path.stat().st_mtime > since:
            yield name
