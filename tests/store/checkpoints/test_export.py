"""However generations pile up, and wherever an export is cut off, the place ends up showing the last one."""

import asyncio
import os
import random
from contextlib import suppress
from types import SimpleNamespace

import msgspec
import pytest

from trainshed.model.data.bucket_link import OutsideKeys, OutsideLink
from trainshed.model.data.locations import LocalLocation, S3Location
from trainshed.model.jobs.checkpoints import MANIFEST, Entry, parents_of
from trainshed.store.checkpoints.export import entries_to_restore, export
from trainshed.store.checkpoints.places import NewFile, find_place
from trainshed.store.checkpoints.queue import CheckpointQueue, Writer
from trainshed.store.links.outside import LinkedOutside


class Killed(Exception):
    pass


class DyingPlace:
    """Makes so many changes, and no more."""

    def __init__(self, place, changes):
        self._place, self._changes_left = place, changes

    async def put(self, files):
        etags = {}
        for file in files:
            self._count()
            etags |= await self._place.put([file])
        return etags

    async def delete(self, names):
        for name in names:
            self._count()
            await self._place.delete([name])

    def _count(self):
        if not self._changes_left:
            raise Killed
        self._changes_left -= 1


def random_state(dice, step):
    """Few names, so that each is in turn a file, a folder, a link and absent."""
    state = {}
    for name in ("a", "b", "a/a", "a/b", "b/a", "a/a/a"):
        if all(parent in state and state[parent].kind == "folder" for parent in parents_of(name)):
            kind = dice.choice(["file", "folder", "folder", "link", None])
            if kind:
                state[name] = Entry(kind=kind, modified_ns=step * 10**9, target="x" if kind == "link" else "")
    return state


def write_generation(folder, before, state):
    folder.mkdir()
    changes = {**dict.fromkeys(before), **state}
    for number, (name, entry) in enumerate(state.items()):
        if entry.kind == "file":
            (folder / str(number)).write_text(f"{name} {entry.modified_ns}")
            changes[name] = msgspec.structs.replace(entry, content=str(number))
    (folder / MANIFEST).write_bytes(msgspec.json.encode(changes))
    return folder


@pytest.mark.parametrize("seed", range(6))
def test_an_export_can_be_cut_off_and_repeated(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    dice, location = random.Random(seed), LocalLocation(str(tmp_path / "place"))
    queue, place = CheckpointQueue(tmp_path / "home", location), find_place(None, location)

    async def run():
        state = {}
        for step in range(1, 40):
            before, state = state, random_state(dice, step)
            queue.add(write_generation(tmp_path / "new", before, state), Writer())
            queue.prune(queue.generations())
            with suppress(Killed):
                await export(queue, queue.generations(), DyingPlace(place, dice.randrange(6)))
                queue.remove(queue.generations())

                restored = entries_to_restore(queue.read_entries(), await place.listing())
                assert {n: (e.kind, e.modified_ns) for n, e in restored.items()} == {
                    n: (e.kind, e.modified_ns) for n, e in state.items()
                }
                for name in (name for name, entry in state.items() if entry.kind == "file"):
                    assert (tmp_path / "place" / name).read_text() == f"{name} {step * 10**9}"

    asyncio.run(run())


def test_checkpoints_that_go_to_aws_carry_the_jobs_kms_key(tmp_path, monkeypatch):
    """Only the headers are looked at: no call is made."""
    link = OutsideLink(
        bucket="lake", keys=OutsideKeys("dummy", "dummy"), config_file=os.devnull, writable=True
    )
    bucket, sent = LinkedOutside("lake", link, tmp_path), []

    async def note(key, file, details):
        sent.append(details.headers)
        return "etag"

    monkeypatch.setattr(bucket, "put", note)
    objects = SimpleNamespace(has_bucket=lambda name: True, links={"lake": bucket})
    place = find_place(objects, S3Location("lake", "saves"), "alias/models")

    asyncio.run(place.put([NewFile("a", Entry(kind="file", modified_ns=0), tmp_path / "a")]))

    assert sent[0]["x-amz-server-side-encryption-aws-kms-key-id"] == "alias/models"
