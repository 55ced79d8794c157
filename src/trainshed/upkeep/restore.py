"""Fills an empty home from a backup, for `trainshed restore`.

A backup's folder has the blobs, which are the objects' files, and a snapshot: a subfolder with the database and all
other files. Its label says which snapshot is complete. `backup_folder.py` has the details.

The file `Home.restoring` is written first and removed last. While it exists, no service opens the home, and a restore
of the same backup may be run again. The service later finds that the jobs which were running at the time of the backup
have lost their hosts, and it runs those that were queued.
"""

import json
import sqlite3
from pathlib import Path
from typing import NamedTuple

from trainshed.client.startup import is_running
from trainshed.model.errors import TrainshedError
from trainshed.model.resources import Kind
from trainshed.store.schema import MIGRATIONS, refuse_newer
from trainshed.store.soundness import find_damage, format_of, read_only
from trainshed.system.files import sync_path
from trainshed.system.home import Home, take_lock
from trainshed.system.workspace import Workspace
from trainshed.upkeep.backup_folder import BackupFolder, Label
from trainshed.upkeep.contents import files_under
from trainshed.upkeep.copying import Copier
from trainshed.upkeep.inventory import Expected, expected_files, find_mismatches, is_blob


class RestoreReport(NamedTuple):
    """What a restore brought back."""

    taken_at: float
    copied_bytes: int
    lost: list[str]  # The jobs that were running.
    queued: list[str]
    problems: list[str]  # A sentence for each file that is missing or has the wrong size.


class _Unfinished(NamedTuple):
    """A job that had not ended when the backup was taken."""

    name: str
    host_folders: list[str]  # Within jobs/. A queued job has none.
    is_replica: bool  # Its endpoint replaces it, so the user need not hear of it.


def restore(home: Home, root: Path) -> RestoreReport:
    """Copy the backup in the folder `root` into the home, which no service will open until that is complete."""
    folder = BackupFolder(root)
    if home.root.is_relative_to(root):
        raise TrainshedError(f"{home.root} is inside the backup.", "Set TRAINSHED_HOME to another folder.")
    with folder.reading() as label:
        snapshot = folder.snapshot(label.snapshot)
        expected, unfinished = _read(snapshot / home.database.name)
        with home.open_lock(home.start_lock) as starting:
            if not take_lock(starting, patience_s=1) or is_running(home):
                raise _not_empty(home, "a service or a restore is at work in it")
            _begin(home, label)
            copier = Copier()
            blobs = [(name, root / name) for name in expected if is_blob(name)]
            others = [each for entry in snapshot.iterdir() for each in files_under(entry, entry.name)]
            for name, source in [*blobs, *others]:
                if name == home.config.name and home.config.exists():
                    continue  # The new home keeps its own settings.
                if source.is_symlink() or source.exists():
                    copier.copy(source, home.root / name)
            _mark_hosts_as_started(home, unfinished, copier)
            copier.flush()
            home.restoring.unlink()
            sync_path(home.root)
            mismatches = find_mismatches(expected, locate=home.root.joinpath)
            problems = [str(mismatch) for mismatch in mismatches]
    jobs = [job for job in unfinished if not job.is_replica]
    return RestoreReport(
        label.taken_at,
        copier.copied_bytes,
        lost=[job.name for job in jobs if job.host_folders],
        queued=[job.name for job in jobs if not job.host_folders],
        problems=problems,
    )


def _read(database: Path) -> tuple[dict[str, Expected], list[_Unfinished]]:
    """Return the files that a backup's database needs, and its unfinished jobs. Raises if it is damaged or too new."""
    try:
        with read_only(database, at_rest=True) as connection:
            refuse_newer(database, format_of(connection), len(MIGRATIONS))
            if not (damage := find_damage(connection)):
                return expected_files(connection), _unfinished_jobs(connection)
    except sqlite3.Error as error:
        damage = str(error)
    raise TrainshedError(f"{database} cannot be used: {damage}.", "Use another backup.")


def _unfinished_jobs(connection: sqlite3.Connection) -> list[_Unfinished]:
    """Return the jobs that had not ended. Records are read as plain JSON, as their format may be old."""
    jobs = []
    for (record,) in connection.execute("SELECT record FROM jobs ORDER BY created_at"):
        job = json.loads(record)
        if job.get("ending"):
            continue
        name = job["spec"]["name"]
        running = [attempt for attempt in job.get("attempts", []) if not attempt.get("ending")]
        job_id = job.get("id", name)  # Format 1 has no ids.
        folders = [f"{job_id}.{each['number']}/{host}" for each in running for host in each["hosts"]]
        jobs.append(_Unfinished(name, folders, is_replica=job["spec"].get("kind") == Kind.REPLICA.value))
    return jobs


def _begin(home: Home, label: Label) -> None:
    """Mark the home as being restored. Raises unless it is empty, or holds an unfinished restore of this backup."""
    mark = f"{label.home_id} {label.snapshot}"
    is_resumed = home.restoring.exists() and home.restoring.read_text() == mark
    if not is_resumed:
        harmless = {home.config, home.restoring, home.service_log, home.root / "lost+found"}
        for entry in sorted(home.root.iterdir()):
            if entry not in harmless and entry.suffix != ".lock":
                raise _not_empty(home, f"it holds {entry.name}")
    home.root.chmod(0o700)
    home.restoring.write_text(mark)
    sync_path(home.restoring)
    sync_path(home.root)


def _mark_hosts_as_started(home: Home, unfinished: list[_Unfinished], copier: Copier) -> None:
    """Give each host that was running an empty spool.

    A spool shows that an agent has claimed the host. So the service finds the host lost, and does not start it again.
    """
    for job in unfinished:
        for name in job.host_folders:
            copier.make_folder(home.jobs / name)
            Workspace(home.jobs / name).spool.touch()


def _not_empty(home: Home, reason: str) -> TrainshedError:
    return TrainshedError(
        f"{home.root} is not an empty home: {reason}.",
        "Set TRAINSHED_HOME to a new folder. Or run `trainshed shutdown`, and move this home aside.",
    )
