"""Frees disk. Models and users' objects go only when that is asked for."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.model.errors import NotFound
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.system.files import remove_tree, tree_bytes, walk
from trainshed.system.workspace import Workspace

if TYPE_CHECKING:
    from trainshed.service.core import Service

_DAY_S = 86400


@dataclass
class Sweep:
    removed: list[tuple[str, int]] = field(default_factory=list)  # What, and its size in bytes.
    kept: list[str] = field(default_factory=list)


async def collect_garbage(service: Service, *, retention_days: float, models: bool, dry_run: bool) -> Sweep:
    from trainshed.agent.environments.cleanup import remove_unused

    sweep, age_s = Sweep(), retention_days * _DAY_S
    with_pool = service.pools.live()
    for job_id in service.records.ids_finished_before(time.time() - age_s):
        if job_id not in with_pool:
            with suppress(NotFound):  # Someone else removed it meanwhile.
                await _collect_job(service, service.ledger.get(job_id), sweep, models=models, dry_run=dry_run)
            await asyncio.sleep(0)
    unused = await asyncio.to_thread(remove_unused, service.home.cache, older_than_s=age_s, dry_run=dry_run)
    sweep.removed += [(f"cached {path.relative_to(service.home.cache)}", size) for path, size in unused]
    # An upload that began today may still be under way, whatever the retention.
    if size := await service.objects.sweep(dry_run=dry_run, abandoned_upload_age_s=max(age_s, _DAY_S)):
        sweep.removed.append(("abandoned uploads", size))
    return sweep


async def remove_leftover_folders(service: Service) -> None:
    """A crash can come between an attempt's ending and the removal of its folder."""
    for folder in list(service.home.jobs.glob("*")):
        if _is_leftover(service, folder):
            await asyncio.to_thread(remove_tree, folder)


def unsaved_folders(service: Service, job: Job) -> list[Path]:
    """Return the job's folders that may hold the only copy of a model, of output or of checkpoints."""
    return [folder for folders in _kept_folders(service, job) for folder in folders.values()]


def _kept_folders(service: Service, job: Job) -> Iterator[dict[str, Path]]:
    for attempt in job.attempts:
        if attempt.ending and attempt.ending.keeps_files:
            for host in job.spec.hosts:
                yield saved_folders(service.placement.attempt_folder(job.id, attempt.number) / host, job.spec)


def saved_folders(host_folder: Path, spec: JobSpec) -> dict[str, Path]:
    """Return those of a host's folders for checkpoints, output and model that are not empty."""
    workspace = Workspace(host_folder)
    folders = {
        "checkpoints": workspace.checkpoint_folder(spec.checkpoints),
        "output": workspace.ml / "output" / "data",
        "model": workspace.ml / "model",
    }
    return {
        part: folder
        for part, folder in folders.items()
        if folder and not folder.is_symlink() and next(walk(folder), None)
    }


async def _collect_job(service: Service, job: Job, sweep: Sweep, *, models: bool, dry_run: bool) -> None:
    folder = service.placement.attempt_folder(job.id, len(job.attempts))
    artifacts = await service.results.stored_objects(job)
    for unsaved in _kept_folders(service, job):
        for part, path in reversed(unsaved.items()):
            if part == "checkpoints" or not models:
                sweep.kept.append(
                    f"job {job.name}, whose {part} could not be uploaded and can be found in {path}"
                )
                return
    if models:
        sweep.removed += [(f"s3://{stored.bucket}/{stored.key}", stored.size) for stored in artifacts]
    elif artifacts:
        sweep.kept.append(f"the model and output of {job.name}, in {job.results}")
    size = sum(stream.file_bytes for stream in service.logs.streams_of(job.id))
    sweep.removed.append((f"job {job.name} and its log", size + await asyncio.to_thread(tree_bytes, folder)))
    if not dry_run:
        if models:
            await service.results.delete_objects(artifacts)
        await service.jobs.delete(job, with_unsaved=True)


def _is_leftover(service: Service, folder: Path) -> bool:
    job_id, _, number = folder.name.rpartition(".")
    # A job's folders go before its record does. So an unknown one is from a later database, and may hold a model.
    if not number.isdigit() or not service.records.exists(job_id):
        return False
    endings = [
        attempt.ending for attempt in service.ledger.get(job_id).attempts if attempt.number == int(number)
    ]
    return any(ending is not None and not ending.keeps_files for ending in endings)
