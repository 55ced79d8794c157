"""Takes fingerprints of the files at a location, by which the cache of steps tells whether they have changed.

An object is known by its ETag, so no data is read. A local file is known by its size, its mtime and its ctime.
Every write changes the ctime, and no program can set it back. Only a small archive of code is opened, because the
SDKs pack the same files into other bytes each time.
"""

import asyncio
import hashlib
import io
import os
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from trainshed.model.data.locations import S3Location, parse_location
from trainshed.model.data.manifest import MAX_MANIFEST_BYTES, parse_augmented_manifest, parse_manifest
from trainshed.model.pipelines.cache_keys import CODE_ARCHIVE, Input
from trainshed.model.pipelines.records import Fingerprint
from trainshed.service.controllers.pipelines.files import read_file
from trainshed.service.process.tasks import TimeSlice
from trainshed.store.objects.contents import find_object, list_objects, read_whole_object
from trainshed.store.objects.object_store import Objects
from trainshed.store.objects.records import StoredObject

_MAX_ARCHIVE_BYTES = 32 << 20
_MAX_UNPACKED_BYTES = 256 << 20


class _Digests:
    """The two digests of a `Fingerprint`, while files are added to them."""

    def __init__(self) -> None:
        self._content = hashlib.blake2b(digest_size=12)
        self._writes = hashlib.blake2b(digest_size=12)

    def add(self, name: str, version: object, written: object = None) -> None:
        """Add a file. `version` changes with its bytes, and `written` with every write, even of the same bytes."""
        self._content.update(ascii((name, version)).encode())
        self._writes.update(ascii((name, version, written)).encode())

    def result(self) -> Fingerprint:
        return Fingerprint(self._content.hexdigest(), self._writes.hexdigest())


NO_FILES = _Digests().result()


async def fingerprint_of(objects: Objects, place: Input, *, may_be_local: bool) -> Fingerprint:
    """Return the fingerprint of a prefix, a file, a folder, or a manifest with all that it names.

    Only the owner's jobs can read this machine's files. For other keys `may_be_local` is false, and a local
    path counts as having no files.
    """
    location = parse_location(place.uri)
    digests = _Digests()
    if isinstance(location, S3Location):
        async for stored in list_objects(objects, location):
            await _add_object(objects, digests, stored.key.removeprefix(location.key), stored)
    elif may_be_local:
        await asyncio.to_thread(_add_local_files, digests, Path(location.path))
    if place.manifest:
        content = await read_file(objects, place.uri, MAX_MANIFEST_BYTES, may_be_local=may_be_local)
        time_slice = TimeSlice()
        for named in await asyncio.to_thread(_manifest_entries, content, place):
            if found := await find_object(objects, named):
                await _add_object(objects, digests, str(named), found)
            await time_slice.yield_if_over()
    return digests.result()


async def _add_object(objects: Objects, digests: _Digests, name: str, stored: StoredObject) -> None:
    version = f"{stored.size} {stored.etag}"
    if stored.key.endswith(CODE_ARCHIVE) and stored.size <= _MAX_ARCHIVE_BYTES:
        packed = await read_whole_object(objects, stored)
        if members := await asyncio.to_thread(_digest_of_members, packed):
            version = members
    digests.add(name, version, written=stored.modified_at)


def _digest_of_members(packed: bytes) -> str | None:
    """Return a digest of an archive's files without their times, or None if it is damaged or unpacks too large."""
    members = []
    try:
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r|gz") as archive:
            for member in archive:
                if member.offset_data + member.size > _MAX_UNPACKED_BYTES:
                    return None
                file = archive.extractfile(member) if member.isfile() else None
                content = hashlib.sha256(file.read()).hexdigest() if file else ""
                members.append((member.name, member.type, member.mode, member.linkname, content))
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        return None
    # The sort is stable, so of two members with one name the one that wins stays last.
    members.sort(key=lambda member: member[0])
    return hashlib.sha256(ascii(members).encode()).hexdigest()


def _manifest_entries(content: bytes, manifest: Input) -> list[S3Location]:
    if manifest.manifest == "plain":
        prefix, keys = parse_manifest(content)
        return [S3Location(prefix.bucket, key) for key in keys]
    records = parse_augmented_manifest(io.BytesIO(content), manifest.attribute_names)
    return [field for record in records for field in record if isinstance(field, S3Location)]


def _add_local_files(digests: _Digests, top: Path) -> None:
    for path in _local_files(top):
        if os.path.exists(path):  # It may be a broken link, or a `top` that is missing.
            status = os.stat(path)
            digests.add(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _local_files(top: Path) -> Iterator[str]:
    """Yield a file's own path, or those of all files in a folder. Links are followed, as a job would."""
    if not top.is_dir():
        yield str(top)
    seen = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        real_folder = os.path.realpath(folder)
        if real_folder in seen:
            subfolders.clear()  # Links may form a circle.
        seen.add(real_folder)
        subfolders.sort()
        yield from (os.path.join(folder, name) for name in sorted(names))
