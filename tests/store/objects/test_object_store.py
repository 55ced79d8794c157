import asyncio
import errno
import os
import threading
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trainshed.model.errors import NotFound, TrainshedError
from trainshed.store.database import Database
from trainshed.store.objects import janitor
from trainshed.store.objects.object_store import Objects
from trainshed.store.objects.records import Details


@pytest.fixture
def objects(tmp_path):
    database = Database(tmp_path / "index.db")
    store = Objects(database, tmp_path / "objects")
    store.create_bucket("data")
    yield store
    database.close()


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"weights")
    path.chmod(0o600)
    return path


def adopt(objects, bucket, key, file, *, etag):
    with objects.blobs.draft() as draft:
        asyncio.run(objects.take_in(draft, file))
        return objects.put(bucket, key, draft, etag=etag)


def sweep(objects, *, dry_run=False, age_s=3600):
    return asyncio.run(objects.janitor.sweep(dry_run=dry_run, abandoned_upload_age_s=age_s))


def failing_with(number):
    def fail(*_arguments):
        raise OSError(number, os.strerror(number))

    return fail


def test_adopted_file_is_linked_and_readable_by_jobs(objects, file):
    stored = adopt(objects, "data", "a", file, etag="e")
    assert objects.find("data", "a") == stored
    assert objects.path(stored).samefile(file)
    assert file.stat().st_mode & 0o777 == 0o644
    assert objects.disk_use_bytes() == stored.size == 7


def test_refused_adoption_leaves_no_link(objects, file, tmp_path):
    with pytest.raises(NotFound):
        adopt(objects, "missing", "a", file, etag="e")
    (tmp_path / "link").symlink_to(file)
    with pytest.raises(TrainshedError, match="not a regular file"):
        adopt(objects, "data", "a", tmp_path / "link", etag="e")
    assert file.stat().st_nlink == 1


@pytest.mark.parametrize("kernel_copies", [True, False])
def test_file_at_the_link_limit_is_copied(objects, file, monkeypatch, kernel_copies):
    monkeypatch.setattr(os, "link", failing_with(errno.EMLINK))
    if not kernel_copies:
        monkeypatch.setattr(os, "copy_file_range", failing_with(errno.EXDEV), raising=False)
    stored = adopt(objects, "data", "a", file, etag="e")
    assert (objects.path(stored).read_bytes(), stored.size) == (b"weights", 7)
    assert objects.path(stored).stat().st_mode & 0o777 == 0o644


def test_rolled_back_change_loses_nothing(objects, file):
    kept = [adopt(objects, "data", key, file, etag="old") for key in "ab"]

    def change_and_fail():
        with objects.database.transaction():
            adopt(objects, "data", "a", file, etag="new")
            objects.delete("data", "b")
            raise RuntimeError

    with pytest.raises(RuntimeError):
        change_and_fail()

    assert [sweep(objects, dry_run=True), sweep(objects), sweep(objects)] == [7, 7, 0]
    assert objects.scan("data", "", limit=9) == kept
    assert all(objects.path(stored).exists() for stored in kept)
    assert objects.disk_use_bytes() == 14


def test_sweep_removes_only_uploads_that_are_old_enough(objects):
    upload = objects.uploads.start("data", "a", Details())
    with objects.blobs.draft() as draft:
        draft.write(b"part")
        draft.finish()
        assert sweep(objects) == 0
        part = objects.uploads.put_part(upload, 1, draft, etag="e", checksum=None)

    assert [sweep(objects), sweep(objects, dry_run=True, age_s=0), objects.disk_use_bytes()] == [0, 4, 4]
    assert [sweep(objects, age_s=0), objects.disk_use_bytes()] == [4, 0]
    assert not objects.blobs.path(part.blob).exists()


def test_maintenance_removes_leftovers_but_not_held_files(objects, file, monkeypatch):
    monkeypatch.setattr(janitor, "GRACE_S", 0.01)
    leftover = objects.blobs.drafts_folder / "from-a-killed-service"
    leftover.touch()
    held, replaced, current = (adopt(objects, "data", "a", file, etag="e") for _ in range(3))

    async def gone(path):
        while path.exists():
            await asyncio.sleep(0.01)

    async def scenario():
        task = asyncio.create_task(objects.janitor.maintain())
        with objects.blobs.hold([held.blob]):
            await gone(leftover)
            await gone(objects.path(replaced))
            assert objects.path(held).exists()
        await gone(objects.path(held))
        task.cancel()

    asyncio.run(asyncio.wait_for(scenario(), 120))
    assert objects.path(current).exists()


names = st.text("a/\x00é\uffff\U0010ffff", max_size=4)


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sets(names.filter(bool), max_size=12), names.map(lambda n: n[:1]), names.map(lambda n: n[:2]), names
)
def test_paging_matches_a_plain_sort(objects, file, keys, prefix, delimiter, after):
    bucket = uuid.uuid4().hex
    objects.create_bucket(bucket)
    for key in keys:
        adopt(objects, bucket, key, file, etag="e")

    def folded(key):
        head, found, _ = key[len(prefix) :].partition(delimiter) if delimiter else ("", "", "")
        return prefix + head + found if found else key

    matching = sorted(key for key in keys if key.startswith(prefix))
    scanned = objects.scan(bucket, prefix, after=after, limit=99)
    assert [stored.key for stored in scanned] == [key for key in matching if key > after]
    paged = [after]
    while page := objects.browse(bucket, prefix, delimiter, after=paged[-1], limit=2):
        paged += [entry if isinstance(entry, str) else entry.key for entry in page]
    assert paged[1:] == sorted({folded(key) for key in matching if folded(key) > after})


def test_a_missing_file_is_reported_by_its_key(objects, file):
    stored = adopt(objects, "data", "models/a", file, etag="e")
    objects.path(stored).unlink()

    with pytest.raises(TrainshedError, match="s3://data/models/a is missing"):
        objects.path(stored)


def test_a_copy_from_another_disk_leaves_the_event_loop_free(objects, file, monkeypatch):
    threads = []

    def copy_file_range(*_arguments):
        threads.append(threading.current_thread())
        return 0

    monkeypatch.setattr(os, "link", failing_with(errno.EXDEV))
    monkeypatch.setattr(os, "copy_file_range", copy_file_range, raising=False)

    assert objects.path(adopt(objects, "data", "a", file, etag="e")).read_bytes() == b"weights"
    assert [thread is threading.main_thread() for thread in threads] == [False]
