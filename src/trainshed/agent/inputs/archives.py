"""Unpacks a user's archive of code or of a model, which may be broken, huge, or lead out of its folder."""

import os
import shutil
import tarfile
from pathlib import Path
from typing import Any

from isal import igzip, isal_zlib

from trainshed.guest.sandbox import is_private
from trainshed.model.errors import is_disk_full
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.system.archives import MAX_SOURCE_ENTRIES, has_more_entries, read_members
from trainshed.system.files import require_room
from trainshed.system.workspace import Workspace

# After this many entries, the whole archive's are counted. That is far quicker than unpacking them, so an
# archive with too many is refused early.
_COUNT_AHEAD_AT = 10_000
_MAX_DEPTH = 200
# An archive may unpack to this many times its size, plus the spare bytes. Code and text grow tenfold or so,
# and an archive that is made to fill the disk a thousandfold.
_MAX_GROWTH = 100
_SPARE_BYTES = 2 << 30
# What a damaged archive may raise. tarfile raises the last four for a malformed header.
_UNSOUND: tuple[Any, ...] = (
    tarfile.TarError,
    isal_zlib.error,
    EOFError,
    OSError,
    ValueError,
    OverflowError,
    IndexError,
    RecursionError,
)
_USE_A_CHANNEL = "Pass data as a channel."
_MAKE_ONE = "Make it with `tar -czf NAME.tar.gz -C FOLDER .`."


def unpack(archive: Path, folder: Path, workspace: Workspace, source: str, *, what: str) -> None:
    """Unpack a .tar.gz, which came from `source`. Links are made last, so that nothing is written through one.

    `source` and `what` name the archive in errors. Raises AttemptFailed if it is broken, too large or unsafe.
    A symbolic link that leads to something hidden from the job is dropped without an error.
    """
    links: dict[Path, str] = {}  # The symbolic links to make, with their targets.
    limit_bytes = _SPARE_BYTES + _MAX_GROWTH * archive.stat().st_size
    size_bytes = 0
    try:
        with igzip.open(archive) as stream:
            for count, (member, content) in enumerate(read_members(stream)):
                path = _place(folder, member.name, source)
                will_be_too_many = count == _COUNT_AHEAD_AT and _is_overfull(archive, limit_bytes)
                if count >= MAX_SOURCE_ENTRIES or will_be_too_many:
                    raise AttemptFailed(f"{source} has over {MAX_SOURCE_ENTRIES:,} files.", _USE_A_CHANNEL)
                # A hard link names an earlier member, its original, and becomes a copy of that.
                original = _place(folder, member.linkname, source) if member.islnk() else None
                if original and original not in links:  # A symbolic link is not yet there to measure.
                    size_bytes += original.stat().st_size
                else:
                    size_bytes += member.size
                if size_bytes > limit_bytes:
                    raise AttemptFailed(
                        f"{source} unpacks to over {limit_bytes >> 20:,} MiB.", _USE_A_CHANNEL
                    )
                (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
                if member.issym():
                    links[path] = member.linkname
                elif original and original in links:  # A hard link to a symbolic link is one more such link.
                    links[path] = links[original]
                elif original and original != path:
                    shutil.copy(original, path)
                elif content:
                    require_room(folder, member.size)
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file, 1 << 20)
                    path.chmod(member.mode & 0o777 | 0o600)  # Never setuid, and always open to its owner.
        for path, target in links.items():
            path.symlink_to(target)
        for path in [path for path in links if _leads_to_secrets(path, folder, workspace)]:
            path.unlink()
    except _UNSOUND as error:
        if is_disk_full(error):
            raise
        raise AttemptFailed(f"{what}, {source}, is not a whole tar.gz archive: {error}.", _MAKE_ONE) from None


def _is_overfull(archive: Path, limit_bytes: int) -> bool:
    """Return whether a quick count of the archive's headers finds too many entries."""
    with igzip.open(archive) as stream:
        return has_more_entries(stream, MAX_SOURCE_ENTRIES, within_bytes=limit_bytes)


def _place(folder: Path, name: str, source: str) -> Path:
    """Return where the member `name` goes in the folder. Raise AttemptFailed if that is outside or too deep."""
    parts = name.split("/")
    if name.startswith("/") or ".." in parts:
        raise AttemptFailed(f"{source} holds {name[:200]!r}, which lies outside the code folder.", _MAKE_ONE)
    if len(parts) > _MAX_DEPTH:
        raise AttemptFailed(f"{source} has folders more than {_MAX_DEPTH} deep.", _MAKE_ONE)
    return folder / name


def _leads_to_secrets(link: Path, folder: Path, workspace: Workspace) -> bool:
    """Return whether a link leads to something that is hidden from the job.

    The agent reads the code from outside the sandbox, where such a link would work.
    """
    real = Path(os.path.realpath(link))
    if real.is_relative_to(workspace.ml.resolve()) or real.is_relative_to(folder.resolve()):
        return False
    all_jobs = workspace.root.parents[1]  # The folder that holds every job's workspace.
    hidden = (workspace.home.resolve(), all_jobs.resolve(), Path("/proc"))
    if any(real.is_relative_to(each) for each in hidden):
        return True
    # A sandbox has its own /tmp, /run and the like, so the machine's files in those are hidden too.
    return is_private(str(real)) and os.path.exists(real)
