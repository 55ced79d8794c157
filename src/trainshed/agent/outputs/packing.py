"""Packs a job's output into an archive, and merges the output of several hosts."""

import filecmp
import os
import shutil
import stat
import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

from isal import igzip, igzip_threaded

from trainshed.agent.outputs.listing import OutputFile
from trainshed.system.archives import read_members

BLOCK_BYTES = 1 << 20
_THREADED_FROM_BYTES = 16 << 20


def pack(files: Sequence[OutputFile], archive: IO[bytes]) -> None:
    """Write the files to `archive` as a .tar.gz."""
    gzip: Any
    # Weights hardly compress, so a higher level would only cost time.
    if sum(file.size for file in files) > _THREADED_FROM_BYTES:
        gzip = igzip_threaded.open(archive, "wb", compresslevel=1, threads=min(os.cpu_count() or 1, 4))
    else:
        gzip = igzip.IGzipFile(filename="", mode="wb", compresslevel=1, fileobj=archive)
    with gzip, tarfile.open(fileobj=gzip, mode="w|", bufsize=BLOCK_BYTES) as tar:
        tar.copybufsize = BLOCK_BYTES  # type: ignore[attr-defined]
        for file in files:
            _add(tar, file)


def unpack(archive: Path, folder: Path) -> list[OutputFile]:
    """Return the files of an archive that `pack` made. Their contents go into `folder`, named 0, 1 and so on."""
    folder.mkdir()
    files: list[OutputFile] = []
    with igzip.open(archive) as stream:
        for member, content in read_members(stream):
            if content:
                kind = stat.S_IFREG
                source = str(folder / str(len(files)))
                with open(source, "xb") as file:
                    shutil.copyfileobj(content, file, BLOCK_BYTES)
            else:
                kind = stat.S_IFLNK if member.issym() else stat.S_IFDIR
                source = member.linkname
            files.append(OutputFile(member.name, kind | member.mode, member.size, member.mtime, source))
    return files


def merge(merged: dict[str, OutputFile], files: Sequence[OutputFile], host: str) -> list[str]:
    """Add one host's files to `merged`, which is by name, and return the new names of those that had to move.

    If a different file has the same name, this host's moves into a folder named after the host, as in
    `algo-2/model.pt`. Files that are the same are kept once.
    """
    moved = []
    for file in files:
        if _is_taken(merged, file):
            file = _under(merged, host, file)
            moved.append(file.name)
        merged.setdefault(file.name, file)
    return moved


def make_readable(path: Path | str) -> None:
    """Let us read a job's file. The job was root in its sandbox, so its files may lack read permission."""
    if not os.access(path, os.R_OK):
        os.chmod(path, 0o600)


def open_content(path: str) -> IO[bytes]:
    """Open a job's file for reading, even if it lacks read permission. A symbolic link is refused."""
    make_readable(path)
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW))


def _under(merged: dict[str, OutputFile], host: str, file: OutputFile) -> OutputFile:
    """Return the file moved into a folder named after its host, with underscores added until its name is free."""
    folder = host
    while _is_taken(merged, file._replace(name=f"{folder}/{file.name}")):
        folder += "_"
    return file._replace(name=f"{folder}/{file.name}")


def _is_taken(merged: dict[str, OutputFile], file: OutputFile) -> bool:
    """Return whether something else has the file's name, or is a file where this one needs a folder."""
    above = (merged.get(str(parent)) for parent in PurePosixPath(file.name).parents)
    if any(folder and not stat.S_ISDIR(folder.mode) for folder in above):
        return True
    other = merged.get(file.name)
    if other is None:
        return False
    if stat.S_IFMT(other.mode) != stat.S_IFMT(file.mode):
        return True
    if stat.S_ISREG(file.mode):
        make_readable(other.source)
        return not filecmp.cmp(other.source, file.source, shallow=False)
    return stat.S_ISLNK(file.mode) and other.source != file.source


def _add(tar: tarfile.TarFile, file: OutputFile) -> None:
    member = tarfile.TarInfo(file.name)
    member.mode = stat.S_IMODE(file.mode)
    member.mtime = int(file.modified_at)
    member.size = file.size
    if stat.S_ISLNK(file.mode):
        member.type = tarfile.SYMTYPE
        member.linkname = file.source
    elif stat.S_ISDIR(file.mode):
        member.type = tarfile.DIRTYPE
    if member.size:
        with open_content(file.source) as content:
            tar.addfile(member, content)
    else:
        tar.addfile(member)
