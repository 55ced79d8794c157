"""Lists the files that `backup.py` takes from a home, besides the database and the objects' files.

Each function yields pairs of a file's path within the home and its full path. State files must be copied as they were
at the same moment as the database. Job files may be copied a little later.
"""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from trainshed.model.plans.processing import PROCESSING_ROOT
from trainshed.store.soundness import format_of
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace

# The folders under a job's /opt/ml that hold copies of its inputs, which a backup does not need.
_INPUT_FOLDERS = ("input", "code", "processing")


def state_files(home: Home) -> Iterator[tuple[str, Path]]:
    """Yield all files of the home that `_is_left_out` does not exclude, such as its keys and settings.

    Queued checkpoints are among them. Without those, a restored prefix could show half of a checkpoint for good.
    """
    for entry in sorted(home.root.iterdir()):
        if not _is_left_out(home, entry):
            # A link at the top stands for its target, such as a config among dotfiles.
            yield from files_under(entry.resolve(), entry.name)


def job_files(home: Home, connection: sqlite3.Connection) -> Iterator[tuple[str, Path]]:
    """Yield the logs, and the files that ended attempts have left in their folders."""
    yield from files_under(home.logs.resolve(), home.logs.name)
    for folder in _kept_folders(home, connection):
        yield from files_under(folder, str(folder.relative_to(home.root)))


def files_under(path: Path, name: str) -> Iterator[tuple[str, Path]]:
    """Yield the regular files and symbolic links at or below `path`, with names that start with `name`.

    A folder that cannot be read is yielded like a file, so that the caller reports it.
    """
    pending = [(name, path)]
    while pending:
        name, path = pending.pop()
        if os.path.islink(path) or os.path.isfile(path):
            yield name, path
        elif os.path.isdir(path):
            try:
                pending += [(f"{name}/{child}", path / child) for child in os.listdir(path)]
            except PermissionError:
                yield name, path
            except FileNotFoundError:
                continue


def _is_left_out(home: Home, entry: Path) -> bool:
    copied_apart = (home.objects, home.logs, home.jobs)
    made_again = (home.cache, home.pools, home.fork_servers, home.reserve, home.backing_up)
    # `origin` and `serving` record the latest service's machine and flags.
    # A restored home must not take over the Ray jobs and the address of the one that it was copied from.
    of_this_machine = (home.origin, home.serving, home.root / "lost+found")
    return (
        entry in (*copied_apart, *made_again, *of_this_machine)
        or entry.name.startswith((home.database.name, home.service_log.name))
        or entry.suffix in (".lock", ".new")
    )


def _kept_folders(home: Home, connection: sqlite3.Connection) -> Iterator[Path]:
    """Yield what ended attempts have left in their folders, which may be the only copy of a model."""
    for attempt in sorted(home.jobs.glob("*.*")):  # Each is named ID.ATTEMPT, and has a folder for each host.
        job_id, _, number = attempt.name.rpartition(".")
        if number.isdigit() and _is_running(connection, job_id, int(number)):
            continue
        # A workspace is one host's folder, and its `ml` is what the job saw as /opt/ml.
        for workspace in map(Workspace, attempt.glob("*/")):
            yield workspace.checkpoints
            yield from (part for part in workspace.ml.glob("*") if part.name not in _INPUT_FOLDERS)
            yield from _processing_outputs(connection, job_id, workspace)


def _processing_outputs(connection: sqlite3.Connection, job_id: str, workspace: Workspace) -> Iterator[Path]:
    """Yield the outermost folders of a processing job's outputs, which lie among its inputs."""
    if not workspace.host_path(PROCESSING_ROOT).is_dir():
        return
    # The query gives the LocalPath of each of the job's outputs.
    rows = connection.execute(
        "SELECT json_extract(output.value, '$.local_path')"
        " FROM jobs, json_each(CAST(record AS TEXT), '$.spec.outputs') AS output WHERE jobs.id = ?",
        (job_id,),
    )
    folders = {workspace.host_path(path) for (path,) in rows if Path(path).is_relative_to(PROCESSING_ROOT)}
    for folder in sorted(folders):
        # The job may have replaced a folder with a link, which must not lead the backup elsewhere.
        passes_no_link = folder.resolve() == workspace.ml.resolve() / folder.relative_to(workspace.ml)
        is_outermost = folders.isdisjoint(folder.parents)
        if passes_no_link and is_outermost:
            yield folder


def _is_running(connection: sqlite3.Connection, job_id: str, attempt: int) -> bool:
    """Return whether the database, as the backup reads it, records no ending for an attempt.

    That includes an attempt, or a whole job, that began after the backup's transaction did.
    """
    # The query gives 1 if the attempt has no ending in the job's record, and no row if there is no such job.
    id_column = "name" if format_of(connection) == 1 else "id"
    row = connection.execute(
        f"SELECT json_extract(CAST(record AS TEXT), ?) IS NULL FROM jobs WHERE {id_column} = ?",
        (f"$.attempts[{attempt - 1}].ending", job_id),
    ).fetchone()
    return row is None or bool(row[0])
