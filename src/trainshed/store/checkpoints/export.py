"""Puts stored generations under their prefix, and works out what a job restores from there.

`service/results/checkpoints.py` calls both. A generation is one state of a job's checkpoint folder, and the prefix is
the job's checkpoint location. Objects cannot hold modes, links or empty folders, so each export also records the
folder's entries in the home. A restore combines that record with a listing of the prefix, which users may have changed
since. docs/design/checkpoints.md has the whole design.
"""

import asyncio
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.model.jobs.checkpoints import Entries, Entry, apply_changes, parents_of
from trainshed.store.checkpoints.places import ListedObject, NewFile, Place
from trainshed.store.checkpoints.queue import Backlog, CheckpointQueue


class _ExportPlan(NamedTuple):
    before: Entries  # What the last export left there.
    backlog: Backlog  # The changes since then.
    delete_first: list[str]  # Names that are in the way of the new files.
    files: list[NewFile]
    delete_last: list[str]  # The other names that the job has removed.


async def export(queue: CheckpointQueue, generations: Sequence[Path], place: Place) -> None:
    """Make the place show the last of these generations. The caller then removes them from the queue."""
    plan = await asyncio.to_thread(_plan_export, queue, generations)
    if plan.delete_first:
        await place.delete(plan.delete_first)
    etags = await place.put(plan.files)
    if plan.delete_last:
        await place.delete(plan.delete_last)

    def record() -> None:
        written = {file.name: replace(file.entry, etag=etags[file.name], content="") for file in plan.files}
        queue.write_entries(apply_changes(plan.before, {**plan.backlog.changes, **written}))

    await asyncio.to_thread(record)


def entries_to_restore(recorded: Entries, listed: Sequence[ListedObject]) -> Entries:
    """Return the recorded entries, with what users have put, changed or deleted under the prefix since.

    Say that the record has the file `step-1/model` and the link `latest`, which points to `step-1`. If a user
    deletes that object, the folder `step-1` is gone too, and so the link is not restored.
    """
    entries = _listed_entries(recorded, listed)

    # What is left to add is links and empty folders, which have no objects.
    # A folder counts as gone if a user has deleted all the files in it, and so does all that was recorded in it.
    has_files = _folders_with_files(entries)
    gone = _folders_with_files(recorded) - has_files
    gone |= {name for name, entry in recorded.items() if entry.kind == "file" and name not in entries}
    for name, entry in sorted(recorded.items()):
        parents = parents_of(name)
        if name in entries:
            continue  # An object stands for it.
        if gone.intersection(["", *parents, name]):
            continue  # It is gone, or a folder above it is, or the whole prefix, whose name is "".
        if any(parent in entries and entries[parent].kind != "folder" for parent in parents):
            continue  # A user's file has taken the place of its folder.
        if entry.kind != "folder":
            # A link is dropped if a user's folder has taken its name, or if its target is gone.
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), entry.target))
            if name in has_files or target in gone:
                continue
        entries[name] = entry
    return entries


def _listed_entries(recorded: Entries, listed: Sequence[ListedObject]) -> Entries:
    """Return an entry for each object: the recorded one if the object is unchanged, and otherwise a new one."""
    entries: Entries = {}
    for key, etag, modified_ns in listed:
        name = posixpath.normpath(key.strip("/"))
        known = recorded.get(name)
        if key.endswith("/") or not key:
            if known and known.kind == "folder":
                entries[name] = known
            else:
                entries[name] = Entry(kind="folder", modified_ns=modified_ns)
        elif known and known.kind == "file" and known.etag == etag:
            entries[name] = known
        else:
            entries[name] = Entry(kind="file", modified_ns=modified_ns, etag=etag)
    entries.pop(".", None)  # The prefix itself.
    return entries


def _plan_export(queue: CheckpointQueue, generations: Sequence[Path]) -> _ExportPlan:
    before = queue.read_entries()
    backlog = queue.merge(generations)
    files = []
    deleted = []
    for name, entry in backlog.changes.items():
        kind_before = before[name].kind if name in before else None
        kind_now = entry.kind if entry else None  # None if the job has removed it.
        if entry and kind_now == "file":
            files.append(NewFile(name, entry, backlog.contents[name]))
        elif kind_before == "file" or name in backlog.replaced:
            deleted.append(name)
        if kind_before == "folder" and kind_now != "folder":
            deleted.append(f"{name}/")  # A user may have made an object for it.
    # Files are put in the order in which the job wrote them. So whoever finds a file that names the latest
    # checkpoint finds that checkpoint too.
    files.sort(key=lambda file: file.entry.modified_ns)

    # A file that has become a folder, or the reverse, must make way first. All else goes last.
    written = {file.name for file in files}
    folders = {parent for name in written for parent in parents_of(name)}
    now_folders = folders.intersection(deleted)
    below_new_files = {name for name in deleted if written.intersection(parents_of(name))}
    in_the_way = now_folders | below_new_files
    gone = set(deleted) - in_the_way
    # In reverse order, the files in a folder come before the folder.
    return _ExportPlan(
        before=before,
        backlog=backlog,
        delete_first=sorted(in_the_way, reverse=True),
        files=files,
        delete_last=sorted(gone, reverse=True),
    )


def _folders_with_files(entries: Entries) -> set[str]:
    """Return the folders that hold a file at any depth. The empty name stands for the whole prefix."""
    files = [name for name, entry in entries.items() if entry.kind == "file"]
    return {folder for name in files for folder in ("", *parents_of(name))}
