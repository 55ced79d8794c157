"""Who may stop, change or delete what somebody submitted, and the files that it wrote.

The rule is that only the submitter and the service's owner may. "Key" here means an access key, and an S3 key is always
called `object_key`. `require_control` applies the rule to a job or resource, `check_folders` to the places where a new
job would write, and `ObjectGuard` to S3 calls.
"""

import asyncio
import os
import sqlite3
from contextlib import suppress

from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.data.locations import LocalLocation, Location, S3Location
from trainshed.model.errors import NotAllowed, WrongState
from trainshed.model.inference.packages import REGISTRY_BUCKET
from trainshed.model.jobs.job import Job, name_of
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.resources import Submitter
from trainshed.store.keys import Key, KeyKind
from trainshed.store.records.results import JobFolder, ResultTable, Role, folder_uri


def require_control(key: Key, name: str, submitter: Submitter, action: str) -> None:
    """Raise NotAllowed unless the key is the submitter's or the owner's. `action` is a verb, such as "stop"."""
    if not key.controls(submitter.key_id):
        raise NotAllowed(
            f"{name} was submitted by {submitter.name}, so {key.holder} may not {action} it.",
            "Ask its submitter or the service's owner.",
        )


def refuse_registry_bucket(bucket: str) -> None:
    """Raise NotAllowed if this is the bucket of registered models' files, which not even the owner may change."""
    if bucket == REGISTRY_BUCKET:
        raise NotAllowed(
            f"The bucket {bucket} holds the files of registered models, and they never change.",
            "Write to another bucket. To free its room, delete model packages and run `trainshed gc`.",
        )


async def real_checkpoints(spec: JobSpec) -> Location | None:
    """Return the job's checkpoint location with symbolic links resolved, so that two names for one folder are equal."""
    location = spec.checkpoints.location if spec.checkpoints else None
    if isinstance(location, LocalLocation):
        return LocalLocation(await asyncio.to_thread(os.path.realpath, location.path))
    return location


def check_folders(records: ResultTable, job: Job, checkpoints: Location | None) -> list[str]:
    """Raise if a new job would write into files that another job needs. Return what its user should know.

    `checkpoints` is the job's checkpoint location, from `real_checkpoints`.
    """
    for destination in job.spec.destinations.values():
        if isinstance(destination, S3Location):
            refuse_registry_bucket(destination.bucket)
    _refuse_others_folders(job, job.results, _overlapping(records, job.results))
    for output in job.spec.outputs:
        _refuse_others_folders(job, output.location, _overlapping(records, output.location))
    if checkpoints is None:
        return []
    return _check_checkpoints(records, job, checkpoints)


def _check_checkpoints(records: ResultTable, job: Job, location: Location) -> list[str]:
    """Raise if a new job may not keep its checkpoints here. Return a notice if it starts from an ended job's."""
    overlapping = _overlapping(records, location)
    _refuse_others_folders(job, location, overlapping)
    others_checkpoints = [folder for folder in overlapping if folder.role is Role.CHECKPOINTS]
    for folder in others_checkpoints:
        if not folder.status.is_final:
            raise WrongState(
                f"The job {name_of(folder.job_id)} has not ended, and keeps its checkpoints in {folder.uri}."
                f" A second job in {location} would mix its checkpoints with those.",
                "Choose another checkpoint path, or wait for that job to end.",
            )
    at_same_place = [folder for folder in others_checkpoints if folder.uri == folder_uri(location)]
    if not at_same_place:
        return []
    return [
        f"The job shares {location} with {name_of(at_same_place[0].job_id)}, and starts from the checkpoints there."
        " For a fresh start, name another place with --checkpoints or checkpoint_s3_uri."
    ]


def _overlapping(records: ResultTable, location: Location) -> list[JobFolder]:
    return records.folders_holding(folder_uri(location)) + records.folders_inside(location)


def _refuse_others_folders(job: Job, location: Location, folders: list[JobFolder]) -> None:
    """Raise NotAllowed if another key submitted the job of one of the folders. The owner's jobs are exempt."""
    for folder in folders:
        if job.spec.key_id not in (OWNER_KEY_ID, folder.key_id):
            raise NotAllowed(
                f"{location} overlaps the {folder.role.value} of {name_of(folder.job_id)},"
                " which another key submitted.",
                f"Choose another path. To start from those files, copy them from {folder.uri} first.",
            )


class ObjectGuard:
    """Keeps one key's S3 calls from changing the results and checkpoints of other keys' jobs."""

    def __init__(self, records: ResultTable, key: Key) -> None:
        self._records = records
        self._key = key

    def require_change(self, bucket: str, object_key: str) -> None:
        """Raise NotAllowed unless the key may replace or delete this object."""
        refuse_registry_bucket(bucket)
        if self._key.is_owners:
            return
        location = S3Location(bucket, object_key)
        folders = self._records.folders_holding(str(location))
        if self._key.kind is KeyKind.JOB and any(folder.job_id == self._key.name for folder in folders):
            return  # A job's key is named after the job's id, and may change that job's own files.
        # The first folder is the newest job's, which counts since it may have taken over an ended job's checkpoints.
        if folders and not self._key.controls(folders[0].key_id):
            raise NotAllowed(
                f"{location} is among the {folders[0].role.value} of {name_of(folders[0].job_id)},"
                " which another key submitted.",
                "Only its submitter and the service's owner may change them.",
            )

    def record_change(self, bucket: str, object_key: str) -> None:
        """Note who has replaced or deleted an object, if it was one of a job's results."""
        uri = str(S3Location(bucket, object_key))
        for folder in self._records.folders_holding(uri):
            if folder.role is Role.RESULTS and folder.status.is_final:
                # The object has changed already, and on a full disk a deletion must not look as if it failed.
                with suppress(sqlite3.OperationalError):
                    self._records.mark_changed(folder.job_id, uri.removeprefix(folder.uri), self._key.holder)
