"""Removes the environments, layers and caches that no job has used for a while.

They are in the home's cache folder. An entry is one folder there that is built once and shared by jobs, such as
`environments/DIGEST`. A layer is an entry with the packages of a job's requirements file. Whoever uses an entry
holds a shared lock on its file `USE_LOCK`, and the time of that file is the entry's last use. `entries.py` has
the details.
"""

import contextlib
import fcntl
import os
import time
from pathlib import Path

from trainshed.agent.environments.entries import USE_LOCK
from trainshed.system.files import remove_tree, tree_bytes

# The cache's folders that hold entries. The folder `downloads` is a single entry itself.
_KINDS = ("environments", "conda", "layers", "layer-downloads", "tools", "bytecode")


def remove_unused(cache: Path, *, older_than_s: float, dry_run: bool) -> list[tuple[Path, int]]:
    """Remove the entries that are that old and not in use, and return each with its size in bytes."""
    cutoff = time.time() - older_than_s
    entries = [entry for kind in _KINDS for entry in sorted((cache / kind).glob("*"))]
    removed = []
    for entry in [*entries, cache / "downloads"]:
        size = _remove_if_unused(entry, cutoff, dry_run=dry_run)
        if size is not None:
            removed.append((entry, size))
    gone = {entry for entry, _ in removed}
    pythons = cache / "pythons"
    # Downloaded interpreters serve only the built environments, so they go once all of those have. The folder
    # is listed again, since the build of a new environment may have started meanwhile.
    environments = [entry for entry in entries if entry.parent.name == "environments"]
    if pythons.is_dir() and gone.issuperset([*environments, *(cache / "environments").glob("*")]):
        removed.append((pythons, tree_bytes(pythons)))
        if not dry_run:
            remove_tree(pythons)
    if not dry_run:
        _remove_old_probes(cache, cutoff)
    return removed


def _remove_old_probes(cache: Path, cutoff: float) -> None:
    """Remove the stored answers that are older than `cutoff`, such as the facts about an interpreter."""
    for probe in (cache / "probes").glob("*"):
        with contextlib.suppress(OSError):
            if probe.stat().st_mtime <= cutoff:
                remove_tree(probe)


def _remove_if_unused(entry: Path, cutoff: float, *, dry_run: bool) -> int | None:
    """Remove an entry and return its size, or return None if it was used since `cutoff` or is in use."""
    try:
        has_lock = (entry / USE_LOCK).exists()
        last_used = (entry / USE_LOCK if has_lock else entry).stat().st_mtime
        if last_used > cutoff:
            return None
        if dry_run and not has_lock:
            return tree_bytes(entry)  # Opening the lock would create it, and so count as a use.
        with open(entry / USE_LOCK, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Raises BlockingIOError if the entry is in use.
            size = tree_bytes(entry)
            if not dry_run:
                # Moved away first, so that a job never finds half an entry.
                doomed = entry.with_name(f"removed-{os.urandom(6).hex()}")
                entry.rename(doomed)
                remove_tree(doomed)
            return size
    except (BlockingIOError, FileNotFoundError, NotADirectoryError):
        return None
