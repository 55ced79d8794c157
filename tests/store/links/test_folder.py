"""A linked folder, as S3 clients see it."""

import asyncio
import io
import os
import random
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.s3 import MIB, keys_in, new_bucket, read, refused, upload_parts
from trainshed.model.data.bucket_link import FolderLink
from trainshed.store.links import folder_walk
from trainshed.store.links.base import BLOCK_BYTES, Unavailable
from trainshed.store.links.folder import LinkedFolder

LARGE = random.Random(1).randbytes(9 * MIB)


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_files_are_objects_as_they_are_now(s3, folder, link_folder):
    bucket = link_folder({"a b/é+.csv": b"0123456789", "large": LARGE, "empty": b""})
    (folder / "hollow").mkdir()
    assert keys_in(s3, bucket) == ["a b/é+.csv", "empty", "hollow/", "large"]
    assert read(s3, bucket, "a b/é+.csv", Range="bytes=2-4") == b"234"
    assert read(s3, bucket, "empty") == read(s3, bucket, "hollow/") == b""
    s3.download_fileobj(bucket, "large", downloaded := io.BytesIO())
    assert downloaded.getvalue() == read(s3, bucket, "large") == LARGE
    head = s3.head_object(Bucket=bucket, Key="a b/é+.csv")
    assert (head["ContentType"], head["ContentLength"]) == ("text/csv", 10)
    assert s3.list_objects(Bucket=bucket)["Contents"][0]["ETag"] == head["ETag"]

    (folder / "a b/é+.csv").write_bytes(b"edited")
    (folder / "large").unlink()
    assert read(s3, bucket, "a b/é+.csv") == b"edited"
    with refused("PreconditionFailed"):
        read(s3, bucket, "a b/é+.csv", IfMatch=head["ETag"])
    for key in ("large", "a b", "a b/", "empty/", "empty/x", "x" * 300):
        with refused("NoSuchKey"):
            read(s3, bucket, key)


def test_a_link_is_read_only_unless_asked(s3, folder, link_folder):
    bucket = link_folder({"a": b"1"})
    at = {"Bucket": bucket, "Key": "a"}
    for write in (
        lambda: s3.put_object(**at),
        lambda: s3.delete_object(**at),
        lambda: s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "a"}]}),
        lambda: s3.copy_object(Bucket=bucket, Key="b", CopySource=at),
        lambda: s3.create_multipart_upload(**at),
    ):
        with refused("AccessDenied", "read-only link.*--write"):
            write()
    with refused("BucketNotEmpty", "trainshed bucket unlink"):
        s3.delete_bucket(Bucket=bucket)
    assert tree(folder) == {"a": b"1"}


def test_writes_become_files(s3, folder, link_folder):
    bucket = link_folder({"old/deep/a": b"1", "kept/a": b"2", "kept/b": b"3"}, writable=True)
    etags = [s3.put_object(Bucket=bucket, Key="new/a", Body=body)["ETag"] for body in (b"x", b"y")]
    assert etags[0] != etags[1] == s3.head_object(Bucket=bucket, Key="new/a")["ETag"]
    s3.put_object(Bucket=bucket, Key="marker/")
    s3.upload_fileobj(io.BytesIO(LARGE), bucket, "large")
    s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": k} for k in ("old/deep/a", "kept/a", "no")]})
    folders = dict.fromkeys(["kept", "new", "marker"], False)
    assert tree(folder) == {**folders, "kept/b": b"3", "new/a": b"y", "large": LARGE}

    for key in keys_in(s3, bucket):
        s3.delete_object(Bucket=bucket, Key=key)
    assert os.listdir(folder) == []


def test_a_replaced_file_keeps_its_mode(s3, folder, link_folder):
    bucket = link_folder({"private": b"old"}, writable=True)
    (folder / "private").chmod(0o700)

    s3.put_object(Bucket=bucket, Key="private", Body=b"new")

    assert ((folder / "private").read_bytes(), (folder / "private").stat().st_mode & 0o777) == (b"new", 0o700)


def test_a_repeated_complete_never_overwrites_a_newer_file(s3, folder, link_folder):
    arguments = upload_parts(s3, link_folder(writable=True), "a", [b"first"])
    assert tree(folder) == {}
    etag = s3.complete_multipart_upload(**arguments)["ETag"]
    (folder / "a").write_bytes(b"newer")
    assert s3.complete_multipart_upload(**arguments)["ETag"] == etag
    assert tree(folder) == {"a": b"newer"}


def test_copies_share_no_file_with_the_folder(s3, folder, link_folder):
    linked, own = link_folder({"in": b"theirs", "large": LARGE}, writable=True), new_bucket(s3)
    s3.put_object(Bucket=own, Key="out", Body=b"ours")
    s3.copy_object(Bucket=linked, Key="out", CopySource=f"{own}/out")
    for key in ("in", "large"):
        s3.copy({"Bucket": linked, "Key": key}, own, key)
    assert (folder / "out").read_bytes() == b"ours"
    for name in ("in", "out"):
        (folder / name).write_bytes(b"edit")
    assert [read(s3, own, key) for key in ("in", "out", "large")] == [b"theirs", b"ours", LARGE]


def test_what_a_file_cannot_be_is_refused(s3, folder, link_folder):
    bucket = link_folder({"file": b"1", "folder/a": b"2"}, writable=True)
    before = tree(folder)
    for options, code, words in [
        ({"Key": "file/a"}, "InvalidRequest", "a file or a folder"),
        ({"Key": "folder"}, "InvalidRequest", "a file or a folder"),
        ({"Key": "new/"}, "InvalidRequest", "cannot have content"),
        ({"Metadata": {"step": "1"}}, "InvalidRequest", "cannot keep x-amz-meta-step"),
        ({"Tagging": "a=1"}, "InvalidRequest", "cannot keep tags"),
        ({"IfNoneMatch": "*"}, "NotImplemented", "conditional writes"),
    ]:
        with refused(code, words):
            s3.put_object(**{"Bucket": bucket, "Key": "new", "Body": b"x", **options})
    assert tree(folder) == before


@pytest.mark.parametrize(
    "key",
    [
        "../beside/file",
        "a/../../beside/file",
        "/{beside}/file",
        "way/file",
        "way/new/file",
        "leak",
        "./a/b",
        "a//b",
        "a\0",
    ],
)
def test_no_key_leads_out_of_the_folder(s3, tmp_path, folder, link_folder, key):
    bucket, beside = link_folder({"a/b": b"1"}, writable=True), tmp_path / "beside"
    beside.mkdir()
    (beside / "file").write_bytes(b"private")
    (folder / "way").symlink_to(beside)
    (folder / "leak").symlink_to("../beside/file")
    key, before = key.format(beside=beside), tree(tmp_path)

    with refused("NoSuchKey"):
        read(s3, bucket, key)
    with pytest.raises(s3.exceptions.ClientError, match=r"leads out of|cannot be a file"):
        s3.put_object(Bucket=bucket, Key=key, Body=b"x")
    s3.delete_object(Bucket=bucket, Key=key)
    assert "Contents" not in s3.list_objects_v2(Bucket=bucket, Prefix=key[:-2] if "file" in key else key)
    assert keys_in(s3, bucket) == ["a/b"]
    assert tree(tmp_path) == before


def test_links_within_the_folder_are_followed_and_odd_entries_left_out(s3, folder, link_folder):
    bucket = link_folder({"v2/a": b"1"}, writable=True)
    for name, target in {"latest": "v2", "b": "v2/a", "v2/up": "..", "broken": "no", "self": "self"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    (folder / os.fsdecode(b"\xff")).touch()
    assert keys_in(s3, bucket) == ["b", "latest/a", "v2/a"]
    assert read(s3, bucket, "b") == read(s3, bucket, "latest/a") == b"1"
    with refused("NoSuchKey"):
        read(s3, bucket, "pipe")
    s3.put_object(Bucket=bucket, Key="b", Body=b"2")
    assert (read(s3, bucket, "b"), read(s3, bucket, "v2/a")) == (b"2", b"1")


def test_a_folder_that_has_gone_is_not_taken_for_an_empty_one(s3, folder, link_folder):
    bucket = link_folder({"a": b"1"}, writable=True)
    shutil.rmtree(folder)
    for call in (lambda: keys_in(s3, bucket), lambda: s3.put_object(Bucket=bucket, Key="a")):
        with refused("AccessDenied", "no such folder"):
            call()
    assert not folder.exists()


def test_a_file_that_changes_during_a_read_never_gives_mixed_content(folder):
    async def read_across_an_edit():
        bucket = LinkedFolder("b", FolderLink(path=str(folder)))
        stored = await bucket.find("a")
        os.utime(folder / "a", (1, 1))
        return [block async for block in bucket.read(stored, range(BLOCK_BYTES + 1))]

    (folder / "a").write_bytes(LARGE)
    with pytest.raises(Unavailable, match="changed while it was read"):
        asyncio.run(read_across_an_edit())


def test_remembered_names_follow_a_change(folder, monkeypatch):
    monkeypatch.setattr(folder_walk, "_WORTH_REMEMBERING_BYTES", 0)
    monkeypatch.setattr(folder_walk, "_SETTLED_NS", 20_000_000)
    for expected in (["a"], ["a", "b"]):
        (folder / expected[-1]).touch()
        time.sleep(0.03)
        assert [key for key, _, _ in folder_walk.FolderWalk(str(folder), "", "")] == expected


TEXT = st.text("a-0é/", max_size=4)
PATHS = st.lists(st.text("a-0é", min_size=1, max_size=2), min_size=1, max_size=3).map("/".join)


@settings(max_examples=200)
@given(st.sets(PATHS, max_size=10), TEXT, st.sampled_from(["", "/", "-", "a/"]), TEXT, st.integers(1, 3))
def test_pages_are_those_of_s3(paths, prefix, delimiter, after, limit):
    keys = {path for path in paths if not any(other.startswith(path + "/") for other in paths)}

    def rolled_up(key):
        end = key.find(delimiter, len(prefix)) if delimiter else -1
        return key if end < 0 else key[: end + len(delimiter)]

    async def pages(root):
        bucket, found = LinkedFolder("b", FolderLink(path=root)), [after]
        while entries := (await bucket.browse(prefix, delimiter, after=found[-1], limit=limit)).entries:
            found += [getattr(entry, "key", entry) for entry in entries]
        return found[1:]

    with tempfile.TemporaryDirectory() as root:
        for key in keys:
            Path(root, key).parent.mkdir(parents=True, exist_ok=True)
            Path(root, key).touch()
        expected = {rolled_up(key) for key in keys if key.startswith(prefix)}
        assert asyncio.run(pages(os.path.realpath(root))) == sorted(name for name in expected if name > after)
