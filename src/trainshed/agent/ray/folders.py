"""Keeps and tidies a Ray node's own folders: those of running attempts, those of warm pools, and the cache.

actor.py calls all of this. An actor is the process that Ray starts on a node to run one host of a job. It holds a
lock on its attempt's folder for as long as it lives. So a folder that can be locked is a leftover, whose actor is gone.
"""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from trainshed.agent.environments.cleanup import remove_unused
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.system.files import remove_tree
from trainshed.system.home import Home

# The actor puts a file of this name in an attempt's folder that holds the only copy of its results.
KEPT = "kept"
_DAY_S = 86400
_LONGER_THAN_ANY_POOL_S = 29 * _DAY_S  # A warm pool lasts at most 28 days.


def node_home() -> Home:
    """Make and return the folder for all of this node's files. A service on the same machine has another home."""
    named = os.environ.get("TRAINSHED_NODE_HOME")
    root = (
        Path(named).expanduser() if named else platformdirs.user_data_path("trainshed-node", appauthor=False)
    )
    home = Home(root.resolve())
    # Nodes may share the home over NFS, where one cannot see another's locks on folders. So each has its own `jobs`.
    home.jobs = home.root / f"jobs-{socket.gethostname()}"
    try:
        home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (home.jobs, home.pools, home.cache):
            folder.mkdir(exist_ok=True)
    except OSError as error:
        raise AttemptFailed(
            f"The node {socket.gethostname()} cannot keep files in {home.root}: {error.strerror}.",
            "Start Ray there with TRAINSHED_NODE_HOME set to a folder that it can write to.",
        ) from None
    return home


def claim_folder(folder: Path) -> None:
    """Make an empty folder and lock it, so that `tidy` leaves it alone until this process ends."""
    # The parent's lock keeps `tidy` from finding the new folder before it is locked.
    with _locked(folder.parent):
        remove_tree(folder)
        folder.mkdir()
        _lock(folder, fcntl.LOCK_EX)  # The descriptor stays open, and so the lock lasts.


def tidy(home: Home, retention_days: float) -> None:
    """Remove the leftovers, and the pools' folders and cached environments that no job has used for a long time.

    A leftover that is marked as KEPT stays for `retention_days`, but at least a day. Any other goes at once.
    """
    retention_s = max(retention_days, 1) * _DAY_S
    with ExitStack() as locks:  # The leftovers' locks keep another `tidy` from removing the same folders.
        for leftover in _set_aside_leftovers(home.jobs, retention_s, locks):
            remove_tree(leftover)
    for pool in home.pools.iterdir():
        with suppress(OSError):
            if _age_s(pool) > max(retention_s, _LONGER_THAN_ANY_POOL_S):
                remove_tree(pool)
    remove_unused(home.cache, older_than_s=retention_s, dry_run=False)


def _set_aside_leftovers(jobs: Path, retention_s: float, locks: ExitStack) -> list[Path]:
    """Lock and rename the leftovers that are due for removal, and return their new paths. `locks` gets their locks.

    A new job waits while `jobs` is locked. So they are only renamed here, which is quick, and removed afterwards.
    """
    leftovers = []
    with _locked(jobs):
        for folder in jobs.iterdir():
            with suppress(OSError):
                if (folder / KEPT).exists() and _age_s(folder) <= retention_s:
                    continue
                # With LOCK_NB this does not wait. It raises if an actor holds the folder, which then stays.
                descriptor = _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                locks.callback(os.close, descriptor)
                leftovers.append(folder.rename(jobs / f"removed-{os.urandom(6).hex()}"))
    return leftovers


def _age_s(folder: Path) -> float:
    return time.time() - folder.stat().st_mtime


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Wait for the folder's lock, and hold it during the block."""
    descriptor = _lock(folder, fcntl.LOCK_EX)
    try:
        yield
    finally:
        os.close(descriptor)


def _lock(folder: Path, operation: int) -> int:
    """Lock the folder with `flock`, and return the descriptor whose closing unlocks it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, operation)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
