"""A job gets all of its data, in one version, or it says so."""

import json
import os
import unicodedata

import pytest

from support.shed import BUCKET, archive, channel, unique
from trainshed.agent.inputs import local_inputs

READS_TWICE = """
    import gate
    before = open("/opt/ml/input/data/train/a").read()
    gate.wait()
    print(before, open("/opt/ml/input/data/train/a").read())
    open("/opt/ml/model/weights", "w").write("1")
"""
SAVES = "import gate; gate.wait(); open('/opt/ml/model/weights', 'w').write('1')"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a").write_text("old")
    return tmp_path / "data"


@pytest.fixture
def mounted_folder(folder):
    """Has a link, so that it is mounted on any file system."""
    (folder / "link").symlink_to("a")
    return folder


def train_on(path, **fields):
    return {"InputDataConfig": [channel("train", f"file://{path}", **fields)]}


@pytest.mark.parametrize("part", ["", "a"], ids=["folder", "file"])
def test_small_inputs_stay_as_they_were_at_the_start(shed, folder, part):
    name = shed.hold(READS_TWICE, **train_on(folder / part))

    (folder / "a").write_text("newer")
    shed.release(name)

    assert shed.wait(name)["TrainingJobStatus"] == "Completed"
    assert shed.printed(name)[-1] == "old old"


@pytest.mark.parametrize("mode", ["File", "Pipe"])
def test_a_job_fails_and_keeps_its_model_when_a_shared_file_is_altered(shed, mounted_folder, mode):
    name = shed.hold(SAVES, **train_on(mounted_folder, InputMode=mode))

    (mounted_folder / "a").write_text("newer")
    shed.release(name)

    reason = shed.wait(name)["FailureReason"]
    assert "The channel train changed while the job read it" in reason
    assert str(mounted_folder / "a") in reason
    assert shed.artifact(name) == {"weights": b"1"}


def test_new_files_and_the_jobs_own_checkpoints_are_no_alteration(shed, mounted_folder):
    (mounted_folder / "saved").mkdir()
    (mounted_folder / "saved" / "step").write_text("1")
    checkpoints = {"S3Uri": f"file://{mounted_folder}/saved"}
    name = shed.hold(SAVES, CheckpointConfig=checkpoints, **train_on(mounted_folder))

    (mounted_folder / "notes").write_text("new")
    (mounted_folder / "saved" / "step").write_text("22")
    shed.release(name)

    assert shed.wait(name)["TrainingJobStatus"] == "Completed"


def test_large_files_are_copied_only_where_they_can_be_cloned(folder, monkeypatch):
    def refuse(*_):
        raise OSError("Operation not supported")

    arguments = ([str(folder / "a")], 1 << 40, folder)
    monkeypatch.setattr(local_inputs.fcntl, "ioctl", refuse)
    assert not local_inputs.is_cheap_to_copy(*arguments)
    monkeypatch.setattr(local_inputs.fcntl, "ioctl", lambda *_: 0)
    assert local_inputs.is_cheap_to_copy(*arguments)


def test_a_pipe_reads_through_a_link_to_a_folder_and_refuses_a_broken_one(shed, folder, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "b").write_text(" and more")
    (folder / "more").symlink_to(tmp_path / "more")
    (folder / "up").symlink_to("..")
    script, fields = "print(open('/opt/ml/input/data/train_0').read())", train_on(folder, InputMode="Pipe")

    assert shed.printed(shed.run(script, **fields)) == ["old and more"]
    os.rename(tmp_path / "more", tmp_path / "moved")
    assert f"{folder}/more is a link to nothing" in shed.failure(script, **fields)


def test_a_retry_says_which_inputs_were_overwritten_meanwhile(shed):
    keys = {each: f"{unique()}/a" for each in ("train", "same")}
    channels = [channel(each, shed.put(key, "old")) for each, key in keys.items()]
    name = shed.hold(InputDataConfig=channels, RetryStrategy={"MaximumRetryAttempts": 1})

    shed.put(keys["train"], "new")
    shed.put(keys["same"], "old")
    shed.put(f"sources/{name}.tar.gz", archive({"train.py": "pass"}))
    shed.inject(name, "lose-host")

    notices = [text for text in shed.wait(name)["Trainshed"]["notices"] if "has changed" in text]
    assert [text.partition(" as it is now")[0] for text in notices] == [
        "Attempt 2 read channel train",
        "Attempt 2 read the source archive",
    ]


def test_a_name_that_differs_only_in_the_encoding_of_its_accents_is_explained(shed):
    prefix = unique()
    shed.put(f"{prefix}/données.csv", "1")
    listed = [{"prefix": f"s3://{BUCKET}/{prefix}/"}, unicodedata.normalize("NFD", "données.csv")]
    manifest = shed.put(f"{prefix}.manifest", json.dumps(listed))

    reason = shed.failure(
        "pass", InputDataConfig=[channel("train", manifest, source={"S3DataType": "ManifestFile"})]
    )

    assert "has its accents encoded another way" in reason
