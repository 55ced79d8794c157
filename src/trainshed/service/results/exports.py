"""Exports a job's results: copies them into a local output folder, which other jobs and the user may write to.

A file there is deleted only if the home still has a copy of it. Any other file that is in the way is renamed.
All of this blocks, so call it in a thread.
"""

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from trainshed.model.jobs.results import ResultFile
from trainshed.system.files import copy_file, sync_path, walk

_COARSEST_TIME_S = 2  # FAT keeps modification times no finer than this.


def is_copy(folder: Path, file: ResultFile) -> bool:
    """Return whether the folder has the file as it was exported, by its size and modification time."""
    try:
        status = (folder / file.name).lstat()
    except OSError:
        return False
    if status.st_size != file.size:
        return False
    # A time in whole seconds suggests a file system that has rounded down the time that `export` set.
    has_fine_times = status.st_mtime_ns % 10**9 != 0
    if has_fine_times:
        return abs(status.st_mtime - file.modified_at) < 1e-3
    return 0 <= file.modified_at - status.st_mtime < _COARSEST_TIME_S


def other_files(folder: Path, parts: Iterable[str], known: Iterable[ResultFile]) -> set[str]:
    """Return the names of the files in these parts of the folder that are not copies of `known` ones.

    A part is an archive or a top-level folder of a job's results, such as model.tar.gz or model.
    """
    names = set()
    for part in parts:
        if (folder / part).is_dir():
            entries = walk(folder / part, f"{part}/")
            names |= {name for name, entry in entries if not entry.is_dir(follow_symlinks=False)}
        elif os.path.lexists(folder / part):
            names.add(part)
    return names - {file.name for file in known if is_copy(folder, file)}


def export(folder: Path, sources: Mapping[ResultFile, Path], replaceable: Iterable[ResultFile]) -> list[str]:
    """Copy a job's files into the folder, and return the new names of the files that had to make way.

    `sources` has the path of each file's content. `replaceable` are earlier jobs' files that the home still
    has. The folder's unchanged copies of those are overwritten or deleted. It is safe to repeat after a
    crash.
    """
    names = {file.name for file in sources}
    earlier = {file.name for file in replaceable if is_copy(folder, file)}
    for name in earlier - names:
        (folder / name).unlink()
    renamed = []
    for file, source in sources.items():
        target = folder / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(".trainshed-export")
        try:
            # Not a hard link, through which an edit of the export would change the job's own copy.
            copy_file(source, draft)
            os.utime(draft, (file.modified_at, file.modified_at))
            sync_path(draft)
            # What is at the target may be overwritten only if it is an earlier job's copy, or this very file's.
            if os.path.lexists(target) and not (file.name in earlier or is_copy(folder, file)):
                renamed.append(str(_set_aside(target).relative_to(folder)))
            draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()
    for parent in {(folder / name).parent for name in names}:
        sync_path(parent)
    return renamed


def replaced_suffix() -> str:
    """Return a unique ending for the name of a file or folder that is renamed to make way for another."""
    return f"replaced-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def _set_aside(path: Path) -> Path:
    return path.rename(path.with_name(f"{path.name}.{replaced_suffix()}"))
