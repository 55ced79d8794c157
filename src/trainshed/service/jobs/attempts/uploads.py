"""Reads back, from the store, the code and the model that a job was given. A diagnosis and `why` use this.

The store's index is asked on the event loop, and the files are read in a thread.
"""

import asyncio
import gzip
import json
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from trainshed.diagnosis.jobs.facts import DRIVERS_CHANNEL, UploadedCode
from trainshed.model.data.locations import Location, S3Location, parse_location
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL, script_settings
from trainshed.store.objects.object_store import Objects
from trainshed.system.archives import read_members

_TEXT_SUFFIXES = (".py", ".sh", ".txt", ".yaml", ".yml", ".toml", ".cfg", ".r")
_MAX_FILES = 1000
_MAX_FILE_BYTES = 256 << 10  # Only so much of a file is kept.
_MAX_TEXT_BYTES = 4 << 20
_MAX_ARCHIVE_BYTES = 32 << 20  # Only so much of an archive is looked through.
_ORIGIN_HEADER = "comment"  # The tar header in which our client names the folder that the code came from.
# A script's path, such as `/opt/ml/code/src/train.py`. The group is its path in the code: src/train.py.
_SCRIPT_WORD = re.compile(r"(?:\S*/code/|\./)?(\S+\.(?:py|sh|R))")
# A damaged or replaced upload is no reason to lose a diagnosis.
_UNREADABLE = (OSError, EOFError, tarfile.TarError, zlib.error)


async def read_upload(objects: Objects, spec: JobSpec) -> UploadedCode:
    """Return the job's code, as far as the store holds it."""
    script, location = _script_and_location(spec)
    names_requirements = False
    if settings := _small_file(objects, _channel(spec, DRIVERS_CHANNEL), "sourcecode.json"):
        # A ModelTrainer names the script and the requirements in this file, and not in the request.
        with suppress(ValueError, LookupError, TypeError):
            source_code = json.loads(settings)
            script = str(source_code["entry_script"] or "") or None
            names_requirements = bool(source_code["requirements"])
    elif wrapper := _small_file(objects, _channel(spec, "entrypoint"), "runproc.sh"):
        # A FrameworkProcessor starts the script from the last line of a shell script of its own.
        script = _script_among(reversed(wrapper.decode(errors="replace").split()))
    files = _stored_files(objects, location)
    reader = _CodeReader(script)
    await asyncio.to_thread(reader.read, files)
    return UploadedCode(
        script=script,
        names=tuple(reader.names),
        texts=reader.texts,
        origin=reader.origin,
        names_requirements=names_requirements,
    )


async def read_model_files(objects: Objects, spec: JobSpec) -> tuple[str, ...]:
    """Return the names of the files in a served model, or none if they cannot all be listed quickly."""
    data = spec.server.containers[0].data if spec.server else None
    reader = _CodeReader(None)
    if data:
        await asyncio.to_thread(reader.read, _stored_files(objects, data.location))
    return tuple(reader.names) if reader.is_whole else ()


class _CodeReader:
    """Collects the names of some files and of the files in archives among them, and the texts of the scripts."""

    def __init__(self, script: str | None) -> None:
        self._script = script
        self._text_bytes = 0
        self.names: list[str] = []
        self.texts: dict[str, bytes] = {}
        self.origin: str | None = None
        self.is_whole = True  # Every file could be read, and no archive was cut short.

    def read(self, files: dict[str, Path]) -> None:
        """Read files, which are given by their names in the job."""
        for name, path in files.items():
            try:
                with path.open("rb") as file:
                    if name.endswith(".tar.gz") and len(files) == 1:
                        self._read_archive(file)
                    else:
                        self._add(name, file)
            except _UNREADABLE:
                self.is_whole = False

    def _read_archive(self, file: IO[bytes]) -> None:
        for member, content in read_members(cast(IO[bytes], gzip.GzipFile(fileobj=file))):
            self.origin = self.origin or member.pax_headers.get(_ORIGIN_HEADER)
            if content:
                self._add(posixpath.normpath(member.name), content)
            if member.offset_data + member.size > _MAX_ARCHIVE_BYTES or len(self.names) >= _MAX_FILES:
                self.is_whole = False
                return

    def _add(self, name: str, content: IO[bytes]) -> None:
        name = name.encode(errors="backslashreplace").decode()  # A name in an archive may not be valid UTF-8.
        self.names.append(name)
        is_text = name.lower().endswith(_TEXT_SUFFIXES) and self._text_bytes < _MAX_TEXT_BYTES
        if is_text or name == self._script:
            self.texts[name] = content.read(_MAX_FILE_BYTES)
            self._text_bytes += len(self.texts[name])


def script_name(spec: JobSpec) -> str | None:
    """Return the script that the request itself names. For some SDK classes that is a wrapper of their own."""
    return _script_and_location(spec)[0]


def _script_and_location(spec: JobSpec) -> tuple[str | None, Location | None]:
    """Return the script that a job's request names, and where its code was uploaded."""
    if _channel(spec, REMOTE_BOOTSTRAP_CHANNEL):
        return None, None  # An SDK's remote function is pickled, and its command is the SDK's own.
    variables = spec.server.containers[0].variables if spec.server else spec.variables
    settings = script_settings(spec.hyperparameters, variables)
    if settings is None:
        return _script_among(spec.entrypoint), _channel(spec, "code")
    script, uri = settings
    if uri and re.match("s3://[^/]", uri):
        return script, parse_location(uri)
    return script, _channel(spec, "code")


def _script_among(words: Iterable[str]) -> str | None:
    """Return the first of a command's words that names a script, without the folder of the job's code."""
    matches = (_SCRIPT_WORD.fullmatch(word) for word in words)
    return next((found[1] for found in matches if found), None)


def _channel(spec: JobSpec, name: str) -> Location | None:
    return next((each.source for each in spec.channels if each.name == name), None)


def _stored_files(objects: Objects, location: Location | None) -> dict[str, Path]:
    """Return the file of one object, or of each under a prefix, by its name in the job."""
    if not isinstance(location, S3Location):
        return {}
    with suppress(TrainshedError):
        if stored := objects.find(location.bucket, location.key):
            return {posixpath.basename(stored.key): objects.path(stored)}
        folder = f"{location.key.rstrip('/')}/"
        found = objects.scan(location.bucket, folder, limit=_MAX_FILES)
        return {each.key.removeprefix(folder): objects.path(each) for each in found}
    return {}


def _small_file(objects: Objects, folder: Location | None, name: str) -> bytes | None:
    path = _stored_files(objects, folder).get(name)
    if path is None:
        return None
    with path.open("rb") as file:
        return file.read(_MAX_FILE_BYTES)
