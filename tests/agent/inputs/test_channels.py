"""Channels."""

import json

import pytest

from support.shed import BUCKET, channel, unique

LIST = """
import json, pathlib
top = pathlib.Path("/opt/ml/input/data/train")
print(json.dumps({str(p.relative_to(top)): p.read_text() for p in top.rglob("*") if p.is_file()}))
"""
CHANGE = """
import os
os.chdir("/opt/ml/input/data/train")
open("a", "a").write(" changed")
os.remove("sub/b")
open("new", "w").close()
print(open("a").read(), sorted(os.listdir(".")))
"""


def files_seen(shed, uri, **fields):
    return json.loads(shed.printed(shed.run(LIST, InputDataConfig=[channel("train", uri, **fields)]))[0])


@pytest.fixture
def prefix(shed):
    prefix = unique()
    for key in ("a", "sub/b", "empty/"):
        shed.put(f"{prefix}/train/{key}", key)
    return prefix


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data" / "sub").mkdir(parents=True)
    for name in ("a", "sub/b"):
        (tmp_path / "data" / name).write_text(name)
    return tmp_path / "data"


@pytest.mark.parametrize("ending", ["train", "train/"])
def test_a_prefix_becomes_a_folder(shed, prefix, ending):
    assert files_seen(shed, f"s3://{BUCKET}/{prefix}/{ending}") == {"a": "a", "sub/b": "sub/b"}


def test_one_object_arrives_under_its_base_name(shed, prefix):
    assert files_seen(shed, f"s3://{BUCKET}/{prefix}/train/sub/b") == {"b": "sub/b"}


def test_a_text_prefix_takes_its_namesakes_too_and_says_so(shed, prefix):
    shed.put(f"{prefix}/train2/c", "c")

    name = shed.run(LIST, InputDataConfig=[channel("train", f"s3://{BUCKET}/{prefix}/train")])

    assert "train2/c" in json.loads(shed.printed(name)[0])
    assert any("text prefix" in notice for notice in shed.show(name)["Trainshed"]["notices"])


def test_objects_are_shared_with_the_job_and_its_changes_stay_its_own(shed, prefix):
    script = f"import os; print(os.stat('/opt/ml/input/data/train/a').st_nlink)\n{CHANGE}"

    name = shed.run(script, InputDataConfig=[channel("train", f"s3://{BUCKET}/{prefix}/train")])

    assert shed.printed(name) == ["2", "a changed ['a', 'empty', 'new', 'sub']"]
    assert shed.get(f"{prefix}/train/a") == b"a"
    assert shed.keys(f"{prefix}/train/") == ["a", "empty/", "sub/b"]


def test_fast_file_is_read_only(shed, prefix):
    source = channel("train", f"s3://{BUCKET}/{prefix}/train", InputMode="FastFile")

    assert "Read-only file system" in shed.failure(CHANGE, InputDataConfig=[source])


def test_a_local_folder_is_never_changed(shed, folder):
    name = shed.run(CHANGE, InputDataConfig=[channel("train", f"file://{folder}")])

    assert shed.printed(name) == ["a changed ['a', 'new', 'sub']"]
    assert sorted(str(path.relative_to(folder)) for path in folder.rglob("*")) == ["a", "sub", "sub/b"]
    assert (folder / "a").read_text() == "a"


def test_a_local_file_and_links_that_leave_a_folder_can_be_read(shed, folder, tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / "far").write_text("far")
    (folder / "sub" / "link").symlink_to("../../blobs/far")

    assert files_seen(shed, f"file://{folder}")["sub/link"] == "far"
    assert files_seen(shed, f"file://{folder}/a") == {"a": "a"}


def test_a_folder_can_be_renamed_in_a_channel_that_is_copied(new_shed, folder):
    script = "import os; os.chdir('/opt/ml/input/data/train'); os.rename('sub', 'other')"

    new_shed("copy_local_channels = true").run(script, InputDataConfig=[channel("train", f"file://{folder}")])

    assert (folder / "sub").exists()


def test_each_bad_channel_has_its_own_reason(shed, prefix, tmp_path):
    def reason(uri):
        return shed.failure("pass", InputDataConfig=[channel("train", uri)])

    shed.put(f"{prefix}/up/../../../escape", "x")
    shed.put(f"{prefix}/clash/a", "x")
    shed.put(f"{prefix}/clash/a/b", "x")

    only_a_folder = reason(shed.put(f"{prefix}/hollow/", ""))
    assert only_a_folder.startswith("ClientError: Data download failed:No S3 objects found")
    assert "'no-such-bucket' does not exist" in reason("s3://no-such-bucket/x")
    assert "'..' part" in reason(f"s3://{BUCKET}/{prefix}/up/")
    assert "need the same place" in reason(f"s3://{BUCKET}/{prefix}/clash/")
    assert "is empty" in reason(f"file://{tmp_path}")
    assert "does not exist" in reason(f"file://{tmp_path}/gone")
