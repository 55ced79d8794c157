"""No job is handed another job's files, and no file's only copy goes as a side effect."""

import os
import signal
import tarfile

import pytest

from support.keys import browser_of
from support.shed import BUCKET, GATED, unique
from trainshed.model.data.locations import S3Location

FAIL = "; raise SystemExit(1)"


def saving(content, file="weights"):
    return f"open('/opt/ml/model/{file}', 'w').write('{content}')"


def into(folder, compression="GZIP"):
    return {"OutputDataConfig": {"S3OutputPath": f"file://{folder}", "CompressionType": compression}}


def weights_in(archive):
    with tarfile.open(archive) as tar:
        return tar.extractfile("weights").read().decode()


@pytest.fixture
def get(shed, tmp_path):
    """Returns a job's model files by name, or the error of `trainshed get`."""

    def fetch(name):
        folder = tmp_path / unique("got")
        done = shed.cli("get", name, folder)
        return done.stderr if done.returncode else {p.name: p.read_text() for p in folder.glob("model/*")}

    return fetch


def model_uri(shed, name):
    return shed.show(name)["ModelArtifacts"]["S3ModelArtifacts"]


@pytest.mark.parametrize("compression", ["GZIP", "NONE"])
def test_a_reused_name_gets_none_of_the_deleted_jobs_files_and_those_are_kept(shed, get, compression):
    output = {"OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/", "CompressionType": compression}}
    name = shed.run(saving("first", "old"), **output)
    first_id, first_keys = shed.show(name)["Trainshed"]["id"], shed.keys(f"{name}/output/")
    shed.cli("rm", name, check=True)

    second = shed.wait(shed.submit("raise SystemExit(1)", name=name, **output))

    assert second["Trainshed"]["id"] != first_id
    assert "has no model" in get(name)
    assert shed.keys(f"{name}/output/") == []
    aside = second["Trainshed"]["notices"][0].rpartition(f"s3://{BUCKET}/")[2].rstrip(".")
    assert shed.keys(f"{aside}/") == first_keys
    shed.cli("rm", name, check=True)
    shed.run(saving("third", "new"), name=name, **output)
    assert get(name) == {"new": "third"}


def test_a_reused_name_does_not_resume_from_the_deleted_jobs_checkpoints(shed, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import os; print('found', os.listdir('/opt/ml/checkpoints')); open('/opt/ml/checkpoints/step', 'w')"
    )
    name, other = unique(), unique()
    train = ("train", script, "--max-retries", "1", "--name")
    shed.cli(*train, name, check=True)
    shed.cli(*train, other, check=True)

    for again in (train, ("rerun", other, "--name")):
        shed.cli("rm", name, check=True)
        assert "found []" in shed.cli(*again, name, check=True).stdout

    assert shed.keys(f"{name}/checkpoints/") == ["step"]
    shed.cli("rm", name, check=True)
    asked = shed.cli(*train, name, "--checkpoints", f"s3://{BUCKET}/{name}/checkpoints", check=True)
    assert "found ['step']" in asked.stdout


def test_a_reused_name_is_refused_where_a_linked_bucket_has_its_results(shed, tmp_path):
    bucket = unique()
    shed.cli("bucket", "link", bucket, tmp_path, "--write", check=True)
    output = {"OutputDataConfig": {"S3OutputPath": f"s3://{bucket}/"}}
    name = shed.run(saving("first"), **output)
    shed.cli("rm", name, check=True)

    with pytest.raises(Exception, match="is from an earlier job of this name"):
        shed.submit(saving("second"), name=name, **output)

    assert weights_in(tmp_path / name / "output" / "model.tar.gz") == "first"


def test_jobs_that_share_an_output_folder_keep_their_own_results(shed, tmp_path, get):
    out = tmp_path / "out"
    first = shed.run(saving("first"), **into(out))
    assert model_uri(shed, first) == f"file://{out}/model.tar.gz"

    failed = shed.wait(shed.submit(saving("bad") + FAIL, **into(out)))["TrainingJobName"]
    empty = shed.run("pass", **into(out))
    assert weights_in(out / "model.tar.gz") == "first"
    assert "has no model" in get(empty)
    assert [model_uri(shed, name).startswith("file:") for name in (first, failed, empty)] == [
        True,
        False,
        False,
    ]

    last = shed.run(saving("last"), **into(out))
    assert (os.listdir(out), weights_in(out / "model.tar.gz")) == (["model.tar.gz"], "last")
    assert [get(name)["weights"] for name in (first, failed, last)] == ["first", "bad", "last"]
    bucket, _, key = model_uri(shed, first).removeprefix("s3://").partition("/")
    listed = browser_of(shed)(f"jobs/{first}/artifacts")["parts"][0]["files"]
    assert [(file["path"], file["size"]) for file in listed] == [
        ("model.tar.gz", len(shed.connection.get_object(S3Location(bucket, key))))
    ]


def test_an_uncompressed_export_holds_one_jobs_files_and_leaves_the_users_own(shed, tmp_path, get):
    out = tmp_path / "out"
    first = shed.run(saving("1", "shard-1") + ";" + saving("1", "shard-2"), **into(out, "NONE"))

    second = shed.run(saving("2", "shard-1"), **into(out, "NONE"))
    assert os.listdir(out / "model") == ["shard-1"]
    assert model_uri(shed, second) == f"file://{out}/model"

    (out / "model" / "notes").write_text("mine")
    third = shed.run(saving("3", "shard-1"), **into(out, "NONE"))
    assert {file.name: file.read_text() for file in (out / "model").iterdir()} == {
        "shard-1": "3",
        "notes": "mine",
    }
    assert model_uri(shed, third).startswith("s3://")
    assert get(first) == {"shard-1": "1", "shard-2": "1"}


def test_an_export_that_has_become_the_only_copy_is_renamed_and_not_replaced(shed, tmp_path):
    out = tmp_path / "out"
    first = shed.run(saving("first"), **into(out))
    prefix = shed.show(first)["Trainshed"]["id"]
    shed.cli("rm", first, check=True)
    assert shed.client("s3").list_objects_v2(Bucket="trainshed-results", Prefix=prefix)["KeyCount"] == 0

    shed.run(saving("second"), **into(out))

    assert [weights_in(archive) for archive in sorted(out.iterdir())] == ["second", "first"]


def test_deleting_a_job_keeps_the_homes_copy_when_the_export_is_another_jobs(shed, tmp_path):
    first = shed.run(saving("first"), **into(tmp_path))
    shed.run(saving("second"), **into(tmp_path))
    bucket, _, key = model_uri(shed, first).removeprefix("s3://").partition("/")
    before = shed.connection.get_object(S3Location(bucket, key))

    shed.cli("rm", first, check=True)

    assert shed.connection.get_object(S3Location(bucket, key)) == before


def test_an_output_folder_that_cannot_be_written_fails_the_job_and_loses_nothing(shed, tmp_path, get):
    name = shed.hold(f"{saving('kept')}; {GATED}", **into(tmp_path / "out"))
    (tmp_path / "out").write_text("a file in the folder's place")
    shed.release(name)

    assert f"could not be copied to file://{tmp_path}/out" in shed.wait(name)["FailureReason"]
    assert get(name) == {"weights": "kept"}


def test_a_model_that_was_replaced_is_not_passed_off_as_the_jobs(shed, get):
    name = shed.run(saving("mine"))

    shed.put(f"{name}/output/model.tar.gz", "another")

    assert "was replaced by owner" in get(name)
    assert "owner has replaced or deleted" in shed.cli("show", name).stdout
    assert browser_of(shed)(f"jobs/{name}/artifacts")["parts"][0]["files"] == []


@pytest.mark.parametrize("second_path", ["run", "run/", "run/inner", ""])
def test_two_unfinished_jobs_never_share_checkpoints(shed, second_path):
    root = f"s3://{BUCKET}/{unique()}"
    first = shed.hold(CheckpointConfig={"S3Uri": f"{root}/run"})

    with pytest.raises(Exception, match=f"{first} has not ended"):
        shed.submit("pass", CheckpointConfig={"S3Uri": f"{root}/{second_path}"})

    shed.run("pass", CheckpointConfig={"S3Uri": f"{root}/run-2"})
    shed.release(first)
    shed.wait(first)
    later = shed.run("pass", CheckpointConfig={"S3Uri": f"{root}/run"})
    assert f"shares {root}/run with {first}" in shed.log(later)


def test_a_link_does_not_let_two_unfinished_jobs_share_checkpoints(shed, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to("data")
    first = shed.hold(CheckpointConfig={"S3Uri": f"file://{tmp_path}/link/run"})

    for name in ("data", "link"):
        with pytest.raises(Exception, match=f"{first} has not ended"):
            shed.submit("pass", CheckpointConfig={"S3Uri": f"file://{tmp_path}/{name}/run"})

    shed.release(first)


@pytest.mark.parametrize("folder", ["checkpoints", "output/data"])
def test_rm_and_gc_keep_the_only_copy_of_checkpoints_and_output(new_shed, folder):
    shed = new_shed("checkpoint_interval_s = 3600")
    name = shed.hold(
        f"open('/opt/ml/{folder}/only', 'w').write('copy'); {GATED}",
        CheckpointConfig={"S3Uri": f"s3://{BUCKET}/c"},
    )
    os.kill(shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"], signal.SIGKILL)
    shed.wait(name)
    kept = shed.attempt_folder(name) / "algo-1" / "ml" / folder

    assert str(kept) in shed.cli("rm", name).stderr
    assert str(kept) in shed.cli("gc", "--retention-days", "0").stdout
    assert (kept / "only").read_text() == "copy"


def test_gc_of_models_deletes_only_what_the_job_wrote_as_its_results(new_shed):
    shed, name = new_shed(), unique()
    shed.run(
        f"{saving('w')}; open('/opt/ml/output/data/o', 'w'); open('/opt/ml/checkpoints/step', 'w')",
        name=name,
        CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{name}/output/checkpoints"},
    )
    shed.put(f"{name}/output/report.txt", "mine")
    shed.put(f"{name}/output/output.tar.gz", "mine too")

    shed.cli("gc", "--retention-days", "0", "--models", check=True)

    assert shed.keys(f"{name}/output/") == ["checkpoints/step", "output.tar.gz", "report.txt"]


def test_a_start_leaves_the_folder_of_a_job_that_the_database_does_not_know(new_shed):
    shed = new_shed()
    model = shed.home / "jobs" / "later_0123456789ab.1" / "algo-1" / "ml" / "model"
    model.mkdir(parents=True)
    (model / "weights").write_text("only copy")

    shed.kill_service()
    shed.run("pass")

    assert (model / "weights").read_text() == "only copy"
