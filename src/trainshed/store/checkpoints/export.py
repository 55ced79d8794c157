"""Writes a job's queued checkpoints to its checkpoint location, and works out what a job restores from there.

`service/results/checkpoints.py` calls both. A generation is one state of a job's checkpoint folder, and waits in a
`CheckpointQueue` until it is exported. The location is also called the prefix, and a `Place` reads and writes it.

Objects cannot hold modes, links or empty folders. So each export also records, in the home, an `Entry` for each file,
folder and link. A restore combines those entries with a listing of the prefix, which users may have changed since.
docs/design/checkpoints.md has the whole design.
"""

import asyncio
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.model.jobs.checkpoints import Entries, Entry, apply_changes, parents_of
from trainshed.store.checkpoints.places import ListedObject, NewFile, Place
from trainshed.store.checkpoints.queue import Backlog, CheckpointQueue

_WHOLE_PREFIX = ""  # The name of the top folder.


class _ExportPlan(NamedTuple):
    """What one export does at the prefix. A name is a path within the checkpoint folder."""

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
    await asyncio.to_thread(_record_export, queue, plan, etags)


def entries_to_restore(recorded: Entries, listed: Sequence[ListedObject]) -> Entries:
    """Return the recorded entries, with what users have put, changed or deleted under the prefix since.

    Say that the record has the file `step-1/model` and the link `latest`, which points to `step-1`. If a user
    deletes that object, the folder `step-1` is gone too, and so the link is not restored.
    """
    entries = _listed_entries(recorded, listed)

    # A file is gone if a user has deleted its object, and a folder is gone if a user has deleted all its files.
    folders_with_files = _folders_with_files(entries)
    gone_folders = _folders_with_files(recorded) - folders_with_files
    gone_files = {name for name, entry in recorded.items() if entry.kind == "file" and name not in entries}
    gone = gone_folders | gone_files

    # Links and folders have no objects, so they are added from the record, unless a user's change rules them out.
    for name, entry in sorted(recorded.items()):
        if name in entries or _has_lost_its_place(name, entries, gone):
            continue
        if entry.kind == "link":
            is_now_a_folder = name in folders_with_files
            if is_now_a_folder or _link_target(name, entry) in gone:
                continue
        entries[name] = entry
    return entries


def _plan_export(queue: CheckpointQueue, generations: Sequence[Path]) -> _ExportPlan:
    """Work out which files to put, and which names to delete before and after that. This blocks."""
    before = queue.read_entries()
    backlog = queue.merge(generations)
    files = _files_to_put(backlog)
    deleted = _names_to_delete(before, backlog)
    in_the_way = _names_in_the_way(deleted, files)
    # In reverse order, the files in a folder come before the folder.
    return _ExportPlan(
        before=before,
        backlog=backlog,
        delete_first=sorted(in_the_way, reverse=True),
        files=files,
        delete_last=sorted(deleted - in_the_way, reverse=True),
    )


def _files_to_put(backlog: Backlog) -> list[NewFile]:
    """Return the new and changed files, in the order in which the job wrote them.

    So whoever finds a file that names the latest checkpoint finds that checkpoint too.
    """
    files = [
        NewFile(name, entry, backlog.contents[name])
        for name, entry in backlog.changes.items()
        if entry and entry.kind == "file"
    ]
    files.sort(key=lambda file: file.entry.modified_ns)
    return files


def _names_to_delete(before: Entries, backlog: Backlog) -> set[str]:
    """Return the names of the objects that may be at the prefix, and stand for nothing any more."""
    deleted = set()
    for name, entry in backlog.changes.items():
        kind_before = before[name].kind if name in before else None
        kind_now = entry.kind if entry else None  # None if the job has removed it.
        # A name in `replaced` was a file in one of the merged generations, so a failed export may have put it.
        was_a_file = kind_before == "file" or name in backlog.replaced
        if was_a_file and kind_now != "file":
            deleted.add(name)
        if kind_before == "folder" and kind_now != "folder":
            # A user may have made an object with this name to stand for the folder.
            deleted.add(f"{name}/")
    return deleted


def _names_in_the_way(deleted: set[str], files: Sequence[NewFile]) -> set[str]:
    """Return the deleted names that must go before the files are put: a file has become a folder, or the reverse."""
    written = {file.name for file in files}
    folders = {parent for name in written for parent in parents_of(name)}
    replaced_by_folders = folders & deleted
    below_new_files = {name for name in deleted if written.intersection(parents_of(name))}
    return replaced_by_folders | below_new_files


def _record_export(queue: CheckpointQueue, plan: _ExportPlan, etags: Mapping[str, str]) -> None:
    """Store the entries that describe the prefix now. This blocks."""
    # `content` named the file's copy in the queue, which is about to be removed.
    written = {file.name: replace(file.entry, etag=etags[file.name], content="") for file in plan.files}
    queue.write_entries(apply_changes(plan.before, {**plan.backlog.changes, **written}))


def _listed_entries(recorded: Entries, listed: Sequence[ListedObject]) -> Entries:
    """Return an entry for each object: the recorded one if the object is unchanged, and otherwise a new one."""
    entries: Entries = {}
    for key, etag, modified_ns in listed:
        name = posixpath.normpath(key.strip("/"))
        known = recorded.get(name)
        stands_for_folder = key.endswith("/") or not key
        if stands_for_folder:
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


def _folders_with_files(entries: Entries) -> set[str]:
    """Return the folders that hold a file at any depth. The whole prefix counts as a folder."""
    files = [name for name, entry in entries.items() if entry.kind == "file"]
    return {folder for name in files for folder in (_WHOLE_PREFIX, *parents_of(name))}


def _has_lost_its_place(name: str, entries: Entries, gone: set[str]) -> bool:
    """Return whether the name or a folder above it is gone, or a user's file has replaced such a folder."""
    parents = parents_of(name)
    if gone.intersection([_WHOLE_PREFIX, *parents, name]):
        return True
    return any(parent in entries and entries[parent].kind != "folder" for parent in parents)


def _link_target(name: str, link: Entry) -> str:
    """Return the name that a link points to. For `runs/latest`, a link to `step-1`, that is `runs/step-1`."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), link.target))
