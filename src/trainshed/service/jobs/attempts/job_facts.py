"""Gathers what the service knows around a failed job, for `diagnosis/jobs` to reason about."""

import asyncio
import difflib
import os
import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from trainshed.diagnosis.jobs.facts import JobFacts, UploadedCode
from trainshed.model.jobs.ending import Ending
from trainshed.model.jobs.job import Job, MetricPoint, Status
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL
from trainshed.model.resources import Kind
from trainshed.service.jobs.attempts.uploads import read_model_files, read_upload, script_name
from trainshed.store.metrics import OURS
from trainshed.store.store import Store

_JOBS_SEARCHED = 200  # How many earlier jobs one search looks at.
_UPLOADS_COMPARED = 5  # How many of those have their code read, and compared with the failed job's.
_SHARE_OF_SAME_LINES = 0.5  # Two scripts of one name are the same script if they have so much in common.
_FOLDERS_SEARCHED = 200  # How many entries of the submitter's folder are looked at.
_TIME_IN_NAME = re.compile(r"-\d{4}-[\d-]+$")  # As at the end of `train-2024-05-01-12-30-00-123`.
_LOG_TAIL_BYTES = 256 << 10


class Success(NamedTuple):
    """A job that worked, and its code."""

    job: Job
    upload: UploadedCode


async def gather_facts(store: Store, job: Job, ending: Ending, log: bytes, *, on_cluster: bool) -> JobFacts:
    """Return the facts of a job whose running attempt has failed on the host that `ending` and `log` are of."""
    spec = job.spec
    upload = await read_upload(store.objects, spec)
    success = await find_last_success(store, job, upload)
    # Only the owner's own submission from this machine makes the service look at the user's folders.
    is_from_this_machine = not spec.options.elsewhere
    may_look = spec.submitter.is_owner and is_from_this_machine
    # `upload.origin` is the folder that the code was packed from. Only our own client records it.
    source_folder = upload.origin if os.path.isabs(upload.origin or "") else None
    if source_folder is None and may_look:
        source_folder = await asyncio.to_thread(_find_source_folder, spec.options.working_folder, upload)
    parent = store.catalog.parent_of(job.id)
    has_namesake = len(store.jobs.named(job.name)) > 1
    return JobFacts(
        job=job,
        reference=f"{spec.kind.value}/{job.name}" if has_namesake else job.name,
        ending=ending,
        log=log[-_LOG_TAIL_BYTES:].decode(errors="replace"),
        upload=upload,
        source_folder=source_folder,
        exists=lambda path: may_look and os.path.exists(path),
        last_success=success.job if success else None,
        model_files=await read_model_files(store.objects, spec),
        trained_by=_training_job(store, job),
        memory=_samples(store, job, "memory_bytes"),
        disk=_samples(store, job, "disk_bytes"),
        on_cluster=on_cluster,
        is_step=parent is not None and parent.kind not in (Kind.TUNING, Kind.ENDPOINT),
        is_trial=parent is not None and parent.kind is Kind.TUNING,
    )


async def find_last_success(store: Store, job: Job, upload: UploadedCode) -> Success | None:
    """Return the last job of the same access key and script that worked, among those created before this one.

    For a replica, that is the last one of its endpoint that came up.
    """
    status = None if job.spec.is_replica else Status.COMPLETED
    earlier = store.jobs.created_before(job, job.spec.kind, status, limit=_JOBS_SEARCHED)
    candidates = (each for each in earlier if _may_be_same_program(each, job))
    for candidate in islice(candidates, _UPLOADS_COMPARED):
        other = await read_upload(store.objects, candidate.spec)
        if job.spec.is_replica or await asyncio.to_thread(_is_same_script, other, upload):
            return Success(candidate, other)
    return None


def _may_be_same_program(other: Job, job: Job) -> bool:
    """Return whether the requests alone leave it open that the two jobs ran the same program."""
    if job.spec.is_replica:
        return other.ready_at is not None and other.spec.log.group == job.spec.log.group
    function = "sagemaker_function"  # The hyperparameter in which our Python API names the function to run.
    if other.spec.hyperparameters.get(function) != job.spec.hyperparameters.get(function):
        return False
    if job.spec.has_channel(REMOTE_BOOTSTRAP_CHANNEL):
        # The SDKs' `@remote` names its job after the function, and adds the time.
        return _TIME_IN_NAME.sub("", other.name) == _TIME_IN_NAME.sub("", job.name)
    if script := script_name(job.spec):
        return script_name(other.spec) == script
    return (other.spec.image, other.spec.entrypoint) == (job.spec.image, job.spec.entrypoint)


def _is_same_script(one: UploadedCode, other: UploadedCode) -> bool:
    """Return whether two uploads start the same script. Many projects have a train.py, so its text counts."""
    if one.script != other.script:
        return False
    if one.script is None or (one.origin and one.origin == other.origin):
        return True
    lines = one.text_of(one.script).splitlines()
    other_lines = other.text_of(one.script).splitlines()
    return difflib.SequenceMatcher(None, lines, other_lines).quick_ratio() >= _SHARE_OF_SAME_LINES


def _find_source_folder(working_folder: str | None, upload: UploadedCode) -> str | None:
    """Return the folder, at or just below the submitter's own, that has the uploaded script as it is.

    The SDKs do not say where they took the code from.
    """
    if working_folder is None or upload.script is None:
        return working_folder
    content = upload.texts.get(upload.script)
    if content is None:
        return None
    folders = [working_folder]
    with suppress(OSError), os.scandir(working_folder) as entries:
        folders += sorted(entry.path for entry in islice(entries, _FOLDERS_SEARCHED) if entry.is_dir())
    for folder in folders:
        path = os.path.join(folder, upload.script)
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                if file.read(len(content)) == content:
                    return folder
    return None


def _training_job(store: Store, job: Job) -> Job | None:
    """Return the same access key's job whose results hold the model that this one serves."""
    data = job.spec.server.containers[0].data if job.spec.server else None
    if data is None:
        return None
    earlier = store.jobs.created_before(job, Kind.TRAINING, Status.COMPLETED, limit=_JOBS_SEARCHED)
    return next(
        (each for each in earlier if str(data.location).startswith(str(each.results.child("")))), None
    )


def _samples(store: Store, job: Job, name: str) -> tuple[MetricPoint, ...]:
    """Return the running attempt's samples of a resource, or none for several hosts, whose samples are mixed."""
    if len(job.spec.hosts) > 1:
        return ()
    return tuple(store.metrics.series(job.id, OURS + name, start_at=job.attempts[-1].started_at))
