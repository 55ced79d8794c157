"""Removes the environments, layers and caches that no job has used for a while."""

import contextlib
import fcntl
import os
import time
from pathlib import Path

from trainshed.agent.environments.entries import USE_LOCK
from trainshed.system.files import remove_tree, tree_bytes

_KINDS = ("environments", "conda", "layers", "layer-downloads", "tools", "bytecode")


def remove_unused(cache: Path, *, older_than_s: float, dry_run: bool) -> list[tuple[Path, int]]:
    """Return what was removed, or would be, with its size in bytes. What a job is using stays."""
    cutoff = time.time() - older_than_s
    entries = [entry for kind in _KINDS for entry in sorted((cache / kind).glob("*"))]
    removed = []
    for entry in [*entries, cache / "downloads"]:
        size = _remove_if_unused(entry, cutoff, dry_run)
        if size is not None:
            removed.append((entry, size))
    gone = {entry for entry, _ in removed}
    if all(entry in gone for entry in entries if entry.parent.name == "environments"):
        # Downloaded interpreters serve the built environments only.
        removed += [(folder, tree_bytes(folder)) for folder in _unused_pythons(cache, gone)]
    for path in [*(cache / "probes").glob("*"), *(path for path, _ in removed if path.name == "pythons")]:
        with contextlib.suppress(OSError):
            if not dry_run and (path.is_dir() or path.stat().st_mtime <= cutoff):
                remove_tree(path)
    return removed


def _unused_pythons(cache: Path, gone: set[Path]) -> list[Path]:
    started_meanwhile = set((cache / "environments").glob("*")) - gone
    return [cache / "pythons"] if (cache / "pythons").is_dir() and not started_meanwhile else []


def _remove_if_unused(entry: Path, cutoff: float, dry_run: bool) -> int | None:
    try:
        has_lock = (entry / USE_LOCK).exists()
        last_used = (entry / USE_LOCK if has_lock else entry).stat().st_mtime
        if last_used > cutoff:
            return None
        if dry_run and not has_lock:
            return tree_bytes(entry)
        with open(entry / USE_LOCK, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            size = tree_bytes(entry)
            if not dry_run:
                # Moved away first, so that a job never finds half an entry.
                doomed = entry.with_name(f"removed-{os.urandom(6).hex()}")
                entry.rename(doomed)
                remove_tree(doomed)
            return size
    except (BlockingIOError, FileNotFoundError, NotADirectoryError):
        return None
