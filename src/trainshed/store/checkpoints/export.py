"""Puts stored generations under their prefix, and works out what a job restores from there."""

import asyncio
import posixpath
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from trainshed.model.jobs.checkpoints import Entries, Entry, apply_changes, parents_of
from trainshed.store.checkpoints.places import NewFile, Place, Shown
from trainshed.store.checkpoints.queue import Backlog, CheckpointQueue


async def export(queue: CheckpointQueue, generations: Sequence[Path], place: Place) -> None:
    """Make the place show the last of these generations. The caller then removes them from the queue."""
    before, backlog, in_the_way, files, gone = await asyncio.to_thread(_prepare, queue, generations)
    if in_the_way:
        await place.delete(in_the_way)
    etags = await place.put(files)
    if gone:
        await place.delete(gone)

    def record() -> None:
        written = {file.name: replace(file.entry, etag=etags[file.name], content="") for file in files}
        queue.write_entries(apply_changes(before, {**backlog.changes, **written}))

    await asyncio.to_thread(record)


def entries_to_restore(recorded: Entries, shown: Sequence[Shown]) -> Entries:
    """Return the recorded state, with what users have put, changed or deleted under the prefix since."""
    entries: Entries = {}
    for key, etag, modified_ns in shown:
        name = posixpath.normpath(key.strip("/"))
        known = recorded.get(name)
        if key.endswith("/") or not key:
            is_known = known and known.kind == "folder"
            entries[name] = known if known and is_known else Entry(kind="folder", modified_ns=modified_ns)
        elif known and known.kind == "file" and known.etag == etag:
            entries[name] = known
        else:
            entries[name] = Entry(kind="file", modified_ns=modified_ns, etag=etag)
    entries.pop(".", None)

    # A folder is gone if a user has deleted all the files in it. So are the links and empty folders there.
    had_files = _folders_with_files(recorded)
    has_files = _folders_with_files(entries)
    gone = had_files - has_files
    gone |= {name for name, entry in recorded.items() if entry.kind == "file" and name not in entries}
    for name, entry in sorted(recorded.items()):
        parents = parents_of(name)
        if name in entries or not gone.isdisjoint(["", *parents, name]):
            continue
        if any(parent in entries and entries[parent].kind != "folder" for parent in parents):
            continue
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), entry.target))
        if entry.kind == "folder" or not (name in has_files or target in gone):
            entries[name] = entry
    return entries


def _prepare(
    queue: CheckpointQueue, generations: Sequence[Path]
) -> tuple[Entries, Backlog, list[str], list[NewFile], list[str]]:
    before, backlog = queue.read_entries(), queue.merge(generations)
    files, deleted = [], []
    for name, entry in backlog.changes.items():
        kind_before = before[name].kind if name in before else None
        if entry and entry.kind == "file":
            files.append(NewFile(name, entry, backlog.contents[name]))
        elif kind_before == "file" or name in backlog.replaced:
            deleted.append(name)
        if kind_before == "folder" and not (entry and entry.kind == "folder"):
            deleted.append(f"{name}/")  # A user may have made an object for it.
    # So a reader who finds a marker of the latest checkpoint finds the files that it names too.
    files.sort(key=lambda file: file.entry.modified_ns)

    # A file that has become a folder, or the reverse, must make way first. All else goes last.
    written = {file.name for file in files}
    folders = {parent for name in written for parent in parents_of(name)}
    in_the_way = {name for name in deleted if name in folders or not written.isdisjoint(parents_of(name))}
    gone = set(deleted) - in_the_way
    return before, backlog, sorted(in_the_way, reverse=True), files, sorted(gone, reverse=True)


def _folders_with_files(entries: Entries) -> set[str]:
    """The empty name stands for the whole prefix."""
    files = [name for name, entry in entries.items() if entry.kind == "file"]
    return {folder for name in files for folder in ("", *parents_of(name))}
