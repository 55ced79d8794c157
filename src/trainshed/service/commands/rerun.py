"""Repeats a job for `trainshed rerun`, and says which of its inputs have changed since it ran.

`wire/api/jobs/actions.py` calls `rerun`. The new job is made from the original's stored Create request, with the
user's changes. Each input that has changed gives it a notice, which is a sentence for the user.
"""

import asyncio
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.data.locations import LocalLocation, S3Location, parse_location
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.toolkit import script_settings
from trainshed.protocol.sagemaker.common.rerun import Changes
from trainshed.service.jobs.actions import Jobs
from trainshed.service.operations.jobs.job_api import JobApi
from trainshed.store.keys import Key
from trainshed.store.objects.object_store import Objects
from trainshed.store.records.catalog import Creation
from trainshed.store.store import Store
from trainshed.system.folder_state import FILES_NAMED, read_folder_state

_NAMES_SHOWN = 5
_OBJECT_PAGE = 1000


async def rerun(
    api: JobApi, store: Store, jobs: Jobs, original: Job, changes: Changes, *, by: Key, token: str | None
) -> Job:
    """Create a job that repeats `original`, and return it. `api` is that of the job's kind.

    `by` is the key that asks, and `token` identifies the request, so that a client's retry makes no second job. The new
    request is checked like any other, so repeating gives a key no new right.
    """
    request = api.repeated_request(store.catalog.request(original.spec.ref), changes)
    is_other_submitter = by.submitter != original.spec.submitter
    options = _inherited_options(original.spec, is_other_submitter=is_other_submitter)
    tags = store.catalog.tags(original.spec.ref) | changes.tags
    parsed = api.parse(
        json.dumps(request).encode(),
        options_header=json.dumps(options | changes.options),
        region=original.spec.region,
        submitter=by.submitter,
    )
    spec = _with_authors_rights(api.resolve(parsed.spec), original.spec)

    notices = [*spec.options.notices, *await _changed_inputs(store.objects, original, spec)]
    if is_other_submitter and original.spec.options.caller_variables is not None:
        notices.append(
            f"The job has neither the interpreter nor the shell's variables of {original.spec.submitted_by}."
        )
    spec = replace(spec, options=replace(spec.options, notices=tuple(notices)))
    return await jobs.create(spec, Creation(parsed.request, tags, token))


def _inherited_options(original: JobSpec, *, is_other_submitter: bool) -> dict[str, Any]:
    """Return the options that the new job takes over. Options are our own settings, which SageMaker's request lacks."""
    options = replace(original.options, notices=())  # Those were about the original job.
    if is_other_submitter:
        # The original submitter's variables may hold tokens, and the new submitter did not choose the interpreter.
        # `elsewhere` marks the caller as on another machine, so that the job does not get the service's variables.
        options = replace(options, caller_variables=None, interpreter=None, elsewhere=True)
    as_json: dict[str, Any] = msgspec.to_builtins(options)
    return as_json


def _with_authors_rights(spec: JobSpec, original: JobSpec) -> JobSpec:
    """Return the spec, set to run under the original's key if the service's owner repeats another key's code.

    That code must not get the owner's tokens, passwords and rights.
    """
    author = original.running_key_id
    if spec.key_id == OWNER_KEY_ID and author != OWNER_KEY_ID:
        return replace(spec, author_key_id=author)
    return spec


async def _changed_inputs(objects: Objects, original: Job, spec: JobSpec) -> list[str]:
    """Return a notice for each channel, and for the code, that is no longer as the original job read it."""
    original_sources = {channel.name: channel.source for channel in original.spec.channels}
    started_at = original.attempts[-1].started_at if original.attempts else original.created_at
    notices = []
    for channel in spec.channels:
        name, source = channel.name, channel.source
        if source != original_sources.get(name):
            continue  # The user has changed it on purpose.
        if isinstance(source, S3Location):
            change = await _changed_objects(objects, original, name, source, started_at)
        else:
            change = await asyncio.to_thread(_changed_files, original, name, source, started_at)
        if change:
            notices.append(f"Channel {name} ({source}) has changed since {original.name} ran: {change}.")
    if code_notice := _changed_code(objects, original, spec, started_at):
        notices.append(code_notice)
    return notices


async def _changed_objects(
    objects: Objects, original: Job, channel: str, source: S3Location, started_at: float
) -> str:
    """Return a phrase on how a channel in S3 differs from what the original job read, or an empty text."""
    written: list[str] = []
    count = 0
    after = ""
    while page := objects.scan(source.bucket, source.key, after=after, limit=_OBJECT_PAGE):
        written += [stored.key for stored in page if stored.modified_at > started_at]
        count += len(page)
        after = page[-1].key
        if len(written) > _NAMES_SHOWN:
            break  # No more would be shown.
        await asyncio.sleep(0)  # Let other requests run between pages.
    if written:
        return _listed(written=written)
    # `staged` is the agent's record of the files that the job was given.
    count_then = len(original.staged.channels.get(channel, ())) if original.staged else 0
    # The record names only the channel's first files, so not every removal shows. A count of 0 proves nothing, since
    # `scan` sees only the store's own objects, and none of a linked bucket, whose files are kept elsewhere.
    return "objects were removed" if 0 < count < count_then else ""


def _changed_files(original: Job, channel: str, source: LocalLocation, started_at: float) -> str:
    """Return a phrase on how a local channel differs from what the original job read, or an empty text."""
    if not os.path.exists(source.path):
        return "it is gone"
    if not os.path.isdir(source.path):
        return "the file was written" if os.stat(source.path).st_mtime > started_at else ""
    if not original.staged or channel not in original.staged.folder_digests:
        return ""  # There is nothing to compare the folder with.
    state = read_folder_state(Path(source.path))
    if state.digest == original.staged.folder_digests[channel]:
        return ""
    # These give the size and time of the folder's first FILES_NAMED files, as the job saw them and as they are now.
    then = original.staged.folders[channel]
    now = {name: _size_and_time(os.path.join(source.path, name)) for name in then}
    changed = [name for name in then if now[name] is not None and now[name] != then[name]]
    removed = [name for name in then if now[name] is None]
    added = []
    # A full list may have been cut short, so a name that it lacks need not be new.
    if len(then) < FILES_NAMED:
        added = [name for name in state.first_files if name not in then]
    phrase = _listed(changed=changed, removed=removed, added=added)
    # The digests differ, so if no listed file does, the change is among the files that were not listed.
    return phrase or f"files were added, or some differ beyond the first {FILES_NAMED}"


def _size_and_time(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _changed_code(objects: Objects, original: Job, spec: JobSpec, started_at: float) -> str:
    """Return a notice if the code may differ from what the original job ran, or else an empty text."""
    source = _code_source(spec)
    if not source or source != _code_source(original.spec):
        return ""  # There is no code, or the user has replaced it on purpose.
    if source.startswith("/opt/ml/"):
        return ""  # The code is in the image or in a channel.
    if not source.startswith("s3://"):
        return f"The code is read from {source} as it is now: {original.name} kept no copy."
    archive = parse_location(source)
    stored = objects.find(archive.bucket, archive.key) if isinstance(archive, S3Location) else None
    if stored and stored.modified_at > started_at:
        return f"The code, {source}, has been replaced since {original.name} ran."
    return ""


def _code_source(spec: JobSpec) -> str | None:
    """Return where the job's code is, if the job runs a script."""
    script = script_settings(spec.hyperparameters, spec.variables)
    if script is None:
        return None
    _entry_point, source = script
    return source


def _listed(**groups: Sequence[str]) -> str:
    """Return a phrase such as "changed a, b; added c", which leaves the empty groups out."""
    phrases = []
    for verb, names in groups.items():
        if names:
            more = " and more" if len(names) > _NAMES_SHOWN else ""
            phrases.append(f"{verb} {', '.join(names[:_NAMES_SHOWN])}{more}")
    return "; ".join(phrases)
