"""The folders that attempts leave in the home. One is kept while it may hold the only copy of a file."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.planning import saved_paths
from trainshed.store.records.jobs import JobTable
from trainshed.system.files import remove_tree
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace


def attempt_folder(home: Home, job_id: str, attempt: int) -> Path:
    """Return the folder that holds the workspaces of an attempt's hosts, if it ran on this machine."""
    return home.jobs / f"{job_id}.{attempt}"


def saved_folders(host_folder: Path, spec: JobSpec) -> dict[str, Path]:
    """Return a host's non-empty folders of checkpoints and results, each under a word such as "model"."""
    return Workspace(host_folder).saved_folders(saved_paths(spec), spec.checkpoints)


def unuploaded_folders(home: Home, job: Job) -> Iterator[tuple[str, Path]]:
    """Yield the folders that may hold the only copy of what the job saved, in pairs such as ("model", PATH)."""
    for attempt in job.attempts:
        if attempt.ending and attempt.ending.keeps_files:
            for host in job.spec.hosts:
                host_folder = attempt_folder(home, job.id, attempt.number) / host
                yield from saved_folders(host_folder, job.spec).items()


async def remove_leftover_folders(home: Home, jobs: JobTable) -> None:
    """Remove the folders of ended attempts, which a crash just after their ending leaves behind."""
    for folder in list(home.jobs.glob("*")):
        if _is_leftover(jobs, folder):
            await asyncio.to_thread(remove_tree, folder)


def _is_leftover(jobs: JobTable, folder: Path) -> bool:
    job_id, _, number = folder.name.rpartition(".")  # The name is JOB_ID.ATTEMPT, from `attempt_folder`.
    # Deleting a job removes its folders before its record. So a folder with no record means that the database is older
    # than the folder, as after a restore. Such a folder is kept, since it may hold a model.
    if not number.isdigit() or not jobs.exists(job_id):
        return False
    for attempt in jobs.load(job_id).attempts:
        if attempt.number == int(number):
            return attempt.ending is not None and not attempt.ending.keeps_files
    return False
