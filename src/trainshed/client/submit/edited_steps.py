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

from trainshed.client.jobs.artifacts import list_objects
from trainshed.client.jobs.unpack import Unpacker
from trainshed.client.service.connection import Connection
from trainshed.client.submit.source import Source
from trainshed.model.data.locations import S3Location, parse_location
from trainshed.model.errors import TrainshedError
from trainshed.protocol.sagemaker.training.rerun import CODE_CHANNEL, SOURCE

_SCRIPT_SUFFIXES = (".py", ".sh")
_ARCHIVE_SUFFIX = ".tar.gz"
_SEARCH_DEPTH = 3  # Of the folders below the current one.


class Edits(NamedTuple):
    """How some uploaded code differs from the user's folder."""

    folder: Path
    edited: list[str]  # The names of the files that were changed or added there.
    files: dict[str, Path]  # All the code as it is now, by name.
    is_one_object: bool  # Whether it was uploaded as an archive or a single script, and not file by file.


def code_uris(arguments: Any) -> Iterator[str]:
    """Yield the S3 URIs of the user's code, wherever they are in a step's arguments."""
    if isinstance(arguments, list):
        for item in arguments:
            yield from code_uris(item)
    if not isinstance(arguments, dict):
        return
    places = [arguments.get(SOURCE), arguments.get(SOURCE.upper())]
    if arguments.get("InputName") == CODE_CHANNEL:
        places.append(arguments.get("S3Input", {}).get("S3Uri"))
    if arguments.get("ChannelName") == CODE_CHANNEL:
        places.append(arguments.get("DataSource", {}).get("S3DataSource", {}).get("S3Uri"))
    for place in places:
        # A hyperparameter is in JSON's quotes, and an expression is no text.
        if isinstance(place, str) and place.strip('"').startswith("s3://"):
            yield place.strip('"')
    for name, member in arguments.items():
        if name not in ("IfSteps", "ElseSteps"):  # Those are other steps.
            yield from code_uris(member)


def with_uri(arguments: dict[str, Any], old_uri: str, new_uri: str) -> dict[str, Any]:
    """Return the arguments with one URI replaced, also where it is in JSON's quotes."""
    whole_uri = re.escape(old_uri) + r'(?=\\?")'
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
    is_one_object = _download(connection, _s3_location(uri), scratch)
    files = {
        path.relative_to(scratch).as_posix(): path for path in sorted(scratch.rglob("*")) if path.is_file()
    }
    scripts = {name: path for name, path in files.items() if name.endswith(_SCRIPT_SUFFIXES)}
    if source_dir and any(os.path.isfile(source_dir / name) for name in scripts):
        folder: Path | None = source_dir
    else:
        folder = _find_folder(scripts, root)
    if folder is None:
        return None
    edited = [name for name in files if _differs(folder / name, files[name])]
    is_one_script = is_one_object and not uri.endswith(_ARCHIVE_SUFFIX)
    if not is_one_script:
        edited += [name for name in _scripts_written_since(folder, since) if name not in files]
    return Edits(folder, edited, files | {name: folder / name for name in edited}, is_one_object)


def upload_edits(connection: Connection, uri: str, edits: Edits, place: S3Location) -> str:
    """Upload the edited code below `place`, in the form that it has at `uri`, and return its URI."""
    source = Source()
    for name, path in edits.files.items():
        source.add_file(name, path)
    name = uri.rpartition("/")[2]  # The step's command knows an archive or a script by its name.
    if uri.endswith(_ARCHIVE_SUFFIX):
        source.upload(connection, place.child(name))
    else:
        source.upload_files(connection, place, "Uploading the source")
    return str(place.child(name)) if edits.is_one_object else f"{place}/"


def _s3_location(uri: str) -> S3Location:
    location = parse_location(uri)
    assert isinstance(location, S3Location), "code_uris yields only S3 URIs"
    return location


def _download(connection: Connection, location: S3Location, folder: Path) -> bool:
    """Put the code's files in the folder, and return whether the location is that of one object."""
    unpacker = Unpacker(folder)
    keys = [key for key, _ in list_objects(connection, location)]
    if location.key in keys:
        content = io.BytesIO(connection.get_object(location.bucket, location.key))
        if location.key.endswith(_ARCHIVE_SUFFIX):
            unpacker.add_archive(cast(IO[bytes], gzip.GzipFile(fileobj=content)))
        else:
            unpacker.add_file(location.key.rpartition("/")[2], content)
        return True
    prefix = location.key.rstrip("/") + "/"
    for key in keys:
        if key.startswith(prefix) and not key.endswith("/"):
            unpacker.add_file(
                key.removeprefix(prefix), io.BytesIO(connection.get_object(location.bucket, key))
            )
    return False


def _find_folder(scripts: dict[str, Path], root: Path) -> Path | None:
    """Return the folder at or below `root` that has most of the uploaded scripts. Raises if that is in doubt."""
    counts = {
        folder: sum(1 for name in scripts if os.path.isfile(folder / name))
        for folder in _folders_below(root, _SEARCH_DEPTH)
    }
    most = max(counts.values())
    if most * 2 <= len(scripts):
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
    uploaded, present = set(), set()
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
        if isinstance(path, Path) and name.endswith(_SCRIPT_SUFFIXES) and path.stat().st_mtime > since:
            yield name
