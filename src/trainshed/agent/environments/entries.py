"""Cache entries, such as environments and layers, that are built once, shared by jobs, and never removed in use.

A layer is a job's requirements, installed on top of an environment. An entry is a folder that holds:

- `in-use`, on which each process that uses the entry has a shared lock. cleanup.py removes an entry only if
  it gets that lock for itself alone. The kernel drops a lock when its holder ends.
- `building`, which the process that builds the entry locks, so that others wait.
- A `build-*` folder for the content. Each try gets a new one, so that a process left behind by a killed build
  cannot touch the next.
- `finished`, a link to that folder, which is made once the build has ended well.
"""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from trainshed.system.files import remove_tree

USE_LOCK = "in-use"
_held: dict[Path, int] = {}  # For each entry that this process holds, the descriptor of its lock.


def digest(*parts: object) -> str:
    """Return a short name for an entry, from all that shapes its content."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def obtain(entry: Path, build: Callable[[Path], object], on_wait: Callable[[], None] | None = None) -> Path:
    """Return the entry's content, calling `build` on an empty folder if there is none yet.

    `on_wait` is called first if another process is building it, and we must wait.
    """
    hold(entry)
    if content := finished(entry):
        return content
    with open(entry / "building", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if on_wait:
                on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        if content := finished(entry):
            return content
        for leftover in [*entry.glob("build-*"), entry / "finished"]:
            remove_tree(leftover)
        content = Path(tempfile.mkdtemp(prefix="build-", dir=entry))
        try:
            build(content)
            (entry / "finished").symlink_to(content.name)
        finally:
            if not finished(entry):
                remove_tree(content)
        return content


def hold(entry: Path) -> None:
    """Mark the entry as used now, and keep it from being removed until this process ends."""
    # A cleanup may remove the entry at any moment until we have the lock, so check afterwards and try again.
    while not _is_held(entry):
        if entry in _held:
            os.close(_held.pop(entry))  # It was removed while we waited for the lock.
        try:
            _held[entry] = os.open(entry / USE_LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        except FileNotFoundError:
            entry.mkdir(parents=True, exist_ok=True)
            continue
        fcntl.flock(_held[entry], fcntl.LOCK_SH)
    os.utime(_held[entry])


def forget_holds() -> None:
    """Let go of every entry that this process holds. An agent calls this before it runs another host."""
    while _held:
        os.close(_held.popitem()[1])


def held_descriptors() -> list[int]:
    """Return the locks that `hold` took. A process that inherits them keeps the same entries in place."""
    return list(_held.values())


def finished(entry: Path) -> Path | None:
    """Return the folder of the entry's content, or None if no build has ended well."""
    try:
        content = entry / os.readlink(entry / "finished")
    except OSError:
        return None
    return content if content.is_dir() else None


def _is_held(entry: Path) -> bool:
    """Return whether we have locked the entry's present lock file, and not one that has been removed since."""
    if entry not in _held:
        return False
    try:
        return os.path.samestat(os.fstat(_held[entry]), os.stat(entry / USE_LOCK))
    except FileNotFoundError:
        return False
