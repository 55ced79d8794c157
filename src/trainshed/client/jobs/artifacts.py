"""Downloads what a job produced, for `trainshed get` and `Job.download`.

A job's results come in parts: the model, the output, the checkpoints, or each named output of a processing job.
Each part is unpacked into a temporary folder, which then takes the part's name. A running job stores its
checkpoints as whole sets, called generations, and a download never mixes two of them.
"""

import contextlib
import io
import os
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
from isal import igzip, isal_zlib

from trainshed.client.display.progress import Progress
from trainshed.client.display.terminal import one_line
from trainshed.client.jobs.paths import job_path
from trainshed.client.jobs.unpack import CHUNK_BYTES, Unpacker
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.model.data.locations import LocalLocation, Location, S3Location, parse_location
from trainshed.model.errors import AlreadyExists, NotFound, TrainshedError, WrongState
from trainshed.model.jobs.checkpoints import Entries, Entry, file_etag
from trainshed.protocol.job_summary import FINAL_STATUSES, JobDetails, aws_spelling
from trainshed.system.home import service_is_elsewhere

SKIPS_SHOWN = 20
_CHECKPOINT_TRIES = 5
# What reading a damaged archive can raise. tarfile raises the last four for a malformed header.
DAMAGED_ARCHIVE_ERRORS: tuple[Any, ...] = (
    tarfile.TarError,
    igzip.BadGzipFile,
    isal_zlib.error,
    EOFError,
    ValueError,
    OverflowError,
    IndexError,
    RecursionError,
)


class Downloaded(NamedTuple):
    """One folder that a download has filled."""

    part: str  # model, output, checkpoints, or the name of one of the job's outputs.
    path: Path
    file_count: int
    size_bytes: int
    skipped: list[str]


class _File(NamedTuple):
    """One file to fetch."""

    name: str  # Empty for an archive of the whole part.
    location: Location
    size: int
    entry: Entry | None = None  # Of a checkpoint.
    change: str | None = None  # "replaced" or "deleted", if the location no longer has the job's file.


class _Overtaken(Exception):
    """A newer generation has replaced or removed a file of the one that was being fetched."""


def download_artifacts(
    connection: Connection,
    job: JobDetails,
    folder: Path,
    *,
    overwrite: bool = False,
    checkpoints: bool = False,
) -> list[Downloaded]:
    """Fill `folder`/PART for each part that the job has. A part appears whole or not at all."""
    parts = _find_parts(connection, job, checkpoints)
    if folder.exists() and not folder.is_dir():
        raise AlreadyExists(f"{folder} is not a folder.", "Choose another place for the results.")
    for part in parts:
        path = folder / part
        if not overwrite and _is_taken(path):
            raise AlreadyExists(
                f"{path} already exists.",
                "Choose another folder, or replace it with --force (overwrite=True in Python).",
            )
    folder.mkdir(parents=True, exist_ok=True)
    downloads = []
    for part, files in parts.items():
        if checkpoints and part == "checkpoints":
            downloads.append(_download_checkpoints(connection, job, files, folder))
        else:
            downloads.append(_download(connection, part, files, folder))
    return downloads


def _is_taken(path: Path) -> bool:
    """Return whether anything but an empty folder is at the path."""
    if not os.path.lexists(path):
        return False
    return not path.is_dir() or any(path.iterdir())


def _find_parts(connection: Connection, job: JobDetails, checkpoints: bool) -> dict[str, list[_File]]:
    """Return the files to fetch, by part. Raise if there are none."""
    name = job["reference"]
    parts = {}
    if job["status"] in FINAL_STATUSES:
        parts = _list_results(connection, job)
    elif not checkpoints:
        raise WrongState(f"Job {name} has not ended yet.", f"Wait for it with `trainshed wait {name}`.")
    if checkpoints:
        parts["checkpoints"] = _list_checkpoints(connection, job)
    if not any(parts.values()):
        wanted = "model or output" if job["model"] else "output"
        raise NotFound(
            f"Job {name} ({aws_spelling(job['status'])}) has no {wanted} to fetch.",
            _why_nothing(job, checkpoints),
        )
    return {part: files for part, files in parts.items() if files}


def _why_nothing(job: JobDetails, checkpoints: bool) -> str:
    if job["status"] == "failed":
        why = f"`trainshed why {job['reference']}` says why it failed."
    elif job["model"]:
        why = "A script saves them under SM_MODEL_DIR and SM_OUTPUT_DATA_DIR."
    else:
        why = "A script saves them in the local folders of the job's outputs."
    if job["checkpoints"] and not checkpoints:
        why += " Add --checkpoints to fetch its checkpoints."
    return why


def _list_results(connection: Connection, job: JobDetails) -> dict[str, list[_File]]:
    """Return the files that the job itself wrote, by part.

    A file may have been replaced or deleted since. For a job with a model, that raises. Other jobs may share
    their output locations, so for them it raises only if no file is left, and the download skips the changed ones.
    """
    name = job["reference"]
    parts: dict[str, list[_File]] = {"model": [], "output": []}
    files = connection.call_api("GET", job_path(job["address"], "results"))["files"]
    all_have_changed = all(file["change"] for file in files)
    saves_a_model = bool(job["model"])
    change_is_error = saves_a_model or all_have_changed
    for file in files:
        part = file["folder"]
        if part is None:
            continue  # The file belongs to neither the model nor the output.
        if part in ("", ".", "..") or not part.isprintable() or "/" in part:
            raise TrainshedError(f"Job {name} has an output named {part!r}, which cannot be a folder's name.")
        location = parse_location(file["location"])
        if file["change"] and change_is_error:
            raise NotFound(
                f"{location} was {file['change']} after job {name} wrote it.",
                f"`trainshed rerun {name}` makes the job's results again.",
            )
        if isinstance(location, LocalLocation):
            _path_on_this_machine(location)  # Raises before anything is downloaded.
        parts.setdefault(part, []).append(_File(file["path"], location, file["size"], change=file["change"]))
    return parts


def _list_checkpoints(connection: Connection, job: JobDetails) -> list[_File]:
    """Return the files and links of the job's newest generation of checkpoints."""
    if job["checkpoints"] is None:
        raise NotFound(
            f"Job {job['reference']} has no checkpoint location.", "Submit with --checkpoints to set one."
        )
    path = job_path(job["address"], "checkpoints")
    answer = connection.call_api("GET", path)
    while "entries" not in answer:
        if answer["problem"]:
            raise TrainshedError(answer["problem"])
        answer = connection.call_api("GET", path)  # The service is still copying them to their location.
    location = parse_location(job["checkpoints"])
    sizes = _sizes_in(connection, location)
    entries = msgspec.convert(answer["entries"], Entries)
    # The newest first, since a log or a marker of the latest save is the first to change again.
    newest_first = sorted(entries.items(), key=lambda item: -item[1].modified_ns)
    return [
        _File(name, location.child(name), sizes.get(name, 0), entry)
        for name, entry in newest_first
        if entry.kind != "folder"
    ]


def _sizes_in(connection: Connection, location: Location) -> dict[str, int]:
    """Return the size of each file in a folder, by its name there."""
    if isinstance(location, S3Location):
        prefix = location.child("")
        return {key.removeprefix(prefix.key): size for key, size in connection.list_objects(prefix)}
    root = _path_on_this_machine(location)
    sizes = {}
    for folder, _, names in os.walk(root):
        for path in (Path(folder, name) for name in names):
            with contextlib.suppress(FileNotFoundError):  # A running job has replaced it.
                sizes[str(path.relative_to(root))] = path.stat().st_size
    return sizes


def _path_on_this_machine(location: LocalLocation) -> Path:
    """Return the path of a location on the service's machine. Raises NotFound if that is not this machine."""
    if service_is_elsewhere():
        raise NotFound(f"The job wrote to {location.path} on the service's machine.", "Copy it from there.")
    return Path(location.path)


def _download_checkpoints(
    connection: Connection, job: JobDetails, files: list[_File], folder: Path
) -> Downloaded:
    """Fetch one whole generation. If the job stores a newer one meanwhile, start again with that."""
    for _ in range(_CHECKPOINT_TRIES):
        try:
            return _download(connection, "checkpoints", files, folder)
        except _Overtaken:
            files = _list_checkpoints(connection, job)
    raise WrongState(
        f"The checkpoints of {job['name']} changed during each of {_CHECKPOINT_TRIES} downloads.",
        "Try again, or fetch them once the job has ended.",
    )


def _download(connection: Connection, part: str, files: list[_File], folder: Path) -> Downloaded:
    """Fetch a part's files into a temporary folder, and then rename that to `folder`/`part`."""
    with (
        tempfile.TemporaryDirectory(prefix=".trainshed-", dir=folder) as scratch,
        Progress(f"Fetching the {part}", sum(file.size for file in files)) as progress,
    ):
        # The name is random, so that no link in the archive can leave this folder by `..` and re-enter it by name.
        # Such a link would seem to stay inside, but would lead outside once the folder is renamed.
        new = Path(scratch, os.urandom(8).hex())
        new.mkdir()
        unpacker = Unpacker(new)
        for file in files:
            if file.change:
                unpacker.skipped.append(
                    f"{file.name} ({file.location} was {file.change} after the job wrote it)"
                )
                continue
            if file.entry and file.entry.kind == "link":
                unpacker.add_link(file.name, file.entry.target)
                continue
            with _open(connection, file) as stream:
                content = io.BufferedReader(_Counted(stream, file.location, progress.advance), CHUNK_BYTES)
                if file.name:
                    unpacker.require_room(file.name, file.size)
                    unpacker.add_file(
                        file.name, content, modified_ns=file.entry.modified_ns if file.entry else None
                    )
                else:
                    _unpack(unpacker, content, file.location)
        unpacker.finish()
        if os.path.lexists(folder / part):
            # The old part is deleted along with the temporary folder.
            (folder / part).rename(Path(scratch, "replaced"))
        new.rename(folder / part)
    for entry in unpacker.skipped[:SKIPS_SHOWN]:
        print(f"Skipped in the {part}: {one_line(entry)}", file=sys.stderr)
    if len(unpacker.skipped) > SKIPS_SHOWN:
        print(f"Skipped in the {part}: {len(unpacker.skipped) - SKIPS_SHOWN} more", file=sys.stderr)
    return Downloaded(part, folder / part, unpacker.file_count, unpacker.size_bytes, unpacker.skipped)


def _open(connection: Connection, file: _File) -> contextlib.AbstractContextManager[Any]:
    location = file.location
    if file.entry:
        return _open_checkpoint(connection, location, file.entry.etag)
    if isinstance(location, LocalLocation):
        return open(location.path, "rb")
    return connection.open_object(location)


@contextlib.contextmanager
def _open_checkpoint(connection: Connection, location: Location, etag: str) -> Iterator[Any]:
    """Yield a checkpoint's content. Raises _Overtaken unless the file still has this ETag."""
    if isinstance(location, LocalLocation):
        try:
            content = open(location.path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            raise _Overtaken from None
        with content:
            if file_etag(os.fstat(content.fileno())) != etag:
                raise _Overtaken
            yield content
        return
    try:
        with connection.open_object(location, headers={"If-Match": f'"{etag}"'}) as response:
            yield response
    except ServiceError as error:
        if error.code in ("PreconditionFailed", "NoSuchKey"):
            raise _Overtaken from None
        raise


def _unpack(unpacker: Unpacker, content: IO[bytes], location: Location) -> None:
    try:
        with igzip.open(content, "rb") as tar_stream:
            unpacker.add_archive(tar_stream)
            while tar_stream.read(CHUNK_BYTES):  # The checksum comes last.
                pass
    except DAMAGED_ARCHIVE_ERRORS as error:
        raise TrainshedError(
            f"{location} is not a sound .tar.gz archive: {error}.", "Nothing of it was kept."
        ) from None


class _Counted(io.RawIOBase):
    """A stream that reports each read's size, and raises if the download is cut short, as http.client does not."""

    def __init__(self, stream: Any, location: Location, on_read: Callable[[int], None]) -> None:
        self._stream = stream
        self._location = location
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto(buffer)
        # An HTTP response's `length` is the number of bytes still to come. A local file has none.
        if size == 0 and getattr(self._stream, "length", None):
            raise TrainshedError(f"The download of {self._location} was cut short.", "Try again.")
        self._on_read(size)
        return size
