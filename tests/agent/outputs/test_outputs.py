"""Models and other outputs."""

import hashlib
import os
import random
import shutil
import signal
import tarfile
from pathlib import Path

import pytest

from support.shed import BUCKET, Shed, resources, unique
from support.waiting import wait_until

SAVE = """
import os
os.makedirs("/opt/ml/model/sub")
open("/opt/ml/model/sub/weights", "w").write("w")
open("/opt/ml/output/data/report", "w").write("r")
"""


def test_model_and_output_become_archives_with_no_wrapping_folder(shed):
    name = shed.run(SAVE)

    assert shed.artifact(name) == {"sub/weights": b"w"}
    assert shed.artifact(name, "output.tar.gz") == {"report": b"r"}
    assert (
        shed.show(name)["ModelArtifacts"]["S3ModelArtifacts"] == f"s3://{BUCKET}/{name}/output/model.tar.gz"
    )
    wait_until(lambda: not list((shed.home / "jobs").glob(f"{name}_*")))


def test_a_large_model_arrives_whole_with_a_true_etag(shed):
    name = shed.run(
        "import random; open('/opt/ml/model/m', 'wb').write(random.Random(1).randbytes(20_000_001))"
    )

    key = f"{name}/output/model.tar.gz"
    assert shed.artifact(name) == {"m": random.Random(1).randbytes(20_000_001)}
    etag = shed.client("s3").head_object(Bucket=BUCKET, Key=key)["ETag"]
    assert etag.strip('"') == hashlib.md5(shed.get(key)).hexdigest()


def test_compression_none_uploads_plain_objects(shed):
    name = shed.run(SAVE, OutputDataConfig={"S3OutputPath": f"s3://{BUCKET}", "CompressionType": "NONE"})

    assert shed.keys(f"{name}/output/") == ["data/report", "model/sub/weights"]


def test_a_local_output_path_gets_the_archives(shed, tmp_path):
    shed.run(SAVE, OutputDataConfig={"S3OutputPath": f"file://{tmp_path}/out"})

    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["model.tar.gz", "output.tar.gz"]
    with tarfile.open(tmp_path / "out" / "model.tar.gz") as tar:
        assert tar.getnames() == ["sub", "sub/weights"]


def test_a_failed_job_keeps_what_it_saved(shed):
    name = shed.submit(SAVE + "raise SystemExit(3)")

    assert shed.wait(name)["TrainingJobStatus"] == "Failed"
    assert shed.artifact(name) == {"sub/weights": b"w"}


def test_a_job_that_saves_nothing_is_told(shed):
    name = shed.run("pass")

    assert shed.keys(f"{name}/") == []
    assert "saved nothing in /opt/ml/model" in shed.log(name)


def test_links_are_never_followed_and_odd_files_break_nothing(shed):
    secret = shed.home / "credentials.json"
    name = shed.submit(f"""
        import os
        os.symlink("{secret}", "/opt/ml/model/link")
        os.symlink("{secret}", "/opt/ml/output/failure")
        os.rmdir("/opt/ml/output/data")
        os.symlink("{shed.home}", "/opt/ml/output/data")
        os.mkfifo("/opt/ml/model/pipe")
        os.mkdir("/opt/ml/model/locked")
        open(b"/opt/ml/model/locked/\\xff", "w").write("kept")
        os.chmod(b"/opt/ml/model/locked/\\xff", 0)
        os.chmod("/opt/ml/model/locked", 0)
        raise SystemExit(1)
    """)

    assert shed.connection.secret not in shed.wait(name)["FailureReason"]
    model = shed.artifact(name)
    assert model.pop("link").linkname == str(secret)
    assert list(model.values()) == [b"kept"]
    assert shed.keys(f"{name}/output/") == ["model.tar.gz"]


LINKS = """
import os
os.makedirs("/tmp/run/shards")
open("/tmp/run/best.pt", "w").write("best")
open("/tmp/run/shards/0", "w").write("shard")
open("/opt/ml/checkpoints/last.pt", "w").write("last")
open("/opt/ml/model/own.pt", "w").write("own")
os.symlink("/tmp/run", "/tmp/latest")
os.symlink("/tmp/latest/best.pt", "/opt/ml/model/best.pt")
os.symlink("/tmp/run/shards", "/opt/ml/model/shards")
os.symlink("../checkpoints/last.pt", "/opt/ml/model/last.pt")
os.symlink("/opt/ml/model/own.pt", "/opt/ml/model/alias.pt")
"""


@pytest.mark.parametrize("compression", ["GZIP", "NONE"])
def test_a_model_that_links_to_the_jobs_other_folders_is_stored_with_their_content(
    shed, tmp_path, compression
):
    name = shed.run(
        LINKS,
        CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{unique()}"},
        OutputDataConfig={"S3OutputPath": f"s3://{BUCKET}", "CompressionType": compression},
    )

    shed.cli("get", name, tmp_path, check=True)

    wanted = {"best.pt": "best", "shards/0": "shard", "last.pt": "last", "own.pt": "own", "alias.pt": "own"}
    assert {file: (tmp_path / "model" / file).read_text() for file in wanted} == wanted


def test_a_model_folder_that_is_itself_a_link_is_stored(shed):
    name = shed.run("""
        import os
        os.mkdir("/tmp/out")
        os.rmdir("/opt/ml/model")
        os.symlink("/tmp/out", "/opt/ml/model")
        open("/opt/ml/model/weights", "w").write("w")
    """)

    assert shed.artifact(name) == {"weights": b"w"}


@pytest.mark.parametrize("target", ["/etc/passwd", "/usr", "/tmp", "/tmp/absent", "loop"])
def test_a_model_whose_link_has_no_content_to_store_fails_and_keeps_the_rest(shed, target):
    name = shed.submit(
        f"{SAVE}os.symlink('/tmp', '/tmp/again'); os.symlink('{target}', '/opt/ml/model/loop')"
    )

    reason = shed.wait(name)["FailureReason"]
    assert "not a file of the job's own" in reason
    assert "The model is kept in" in reason
    assert shed.artifact(name)["sub/weights"] == b"w"


@pytest.mark.parametrize("compression", ["GZIP", "NONE"])
def test_hosts_files_of_one_name_are_all_kept_unless_they_are_equal(shed, tmp_path, compression):
    script = """
        import os
        open("/opt/ml/model/config", "w").write("same")
        open("/opt/ml/model/shard", "w").write(os.environ["SM_CURRENT_HOST"])
    """
    name = shed.run(
        script,
        ResourceConfig=resources(InstanceCount=2),
        OutputDataConfig={"S3OutputPath": f"s3://{BUCKET}", "CompressionType": compression},
    )

    shed.cli("get", name, tmp_path, check=True)

    model = tmp_path / "model"
    found = {str(file.relative_to(model)): file.read_text() for file in model.rglob("*") if file.is_file()}
    assert found == {"config": "same", "shard": "algo-1", "algo-2/shard": "algo-2"}
    assert "algo-2/shard" in " ".join(shed.show(name)["Trainshed"]["notices"])


def test_intermediate_output_is_copied_while_the_job_runs(shed):
    script = "open('/opt/ml/output/intermediate/curve', 'w').write('1'); import gate; gate.wait()"

    name = shed.hold(script, HyperParameters={"sagemaker_s3_output": f'"s3://{BUCKET}/"'})

    wait_until(lambda: shed.keys(f"{name}/output/intermediate/") == ["curve"])
    shed.release(name)


def test_a_missing_output_bucket_fails_the_job_before_it_runs(shed):
    job = shed.wait(shed.submit("pass", OutputDataConfig={"S3OutputPath": "s3://never-made/x"}))

    assert "s3://never-made/x does not exist" in job["FailureReason"]
    assert job["Trainshed"]["attempts"] == []


def test_a_failed_upload_keeps_the_model_and_says_where(shed):
    bucket = unique()
    shed.client("s3").create_bucket(Bucket=bucket)
    name = shed.hold(SAVE + "import gate; gate.wait()", OutputDataConfig={"S3OutputPath": f"s3://{bucket}"})

    shed.client("s3").delete_bucket(Bucket=bucket)
    shed.release(name)

    reason = shed.wait(name)["FailureReason"]
    assert reason.startswith("ClientError: Artifact upload failed:")
    with open(reason.rpartition("The model is kept in ")[2] + "/sub/weights") as kept:
        assert kept.read() == "w"


def kept_model(shed, name):
    notice = next(text for text in shed.wait(name)["Trainshed"]["notices"] if "The model is kept in " in text)
    return Path(notice.rpartition("The model is kept in ")[2])


def lose_bucket_midway(shed, bucket, afterwards, **fields):
    """Start a job that saves a model, and runs `afterwards` once the bucket is gone."""
    shed.client("s3").create_bucket(Bucket=bucket)
    name = shed.hold(f"{SAVE}import gate; gate.wait(); {afterwards}", **fields)
    shed.client("s3").delete_bucket(Bucket=bucket)
    shed.release(name)
    return name


def test_a_failed_script_whose_upload_fails_too_keeps_its_model_even_from_rm(shed):
    bucket = unique()
    name = lose_bucket_midway(
        shed, bucket, "raise SystemExit(1)", OutputDataConfig={"S3OutputPath": f"s3://{bucket}"}
    )

    model = kept_model(shed, name)
    assert shed.show(name)["FailureReason"].startswith("AlgorithmError")
    assert str(model) in shed.cli("rm", name).stderr
    assert (model / "sub" / "weights").read_text() == "w"
    shutil.rmtree(model)
    assert "output/data" in shed.cli("rm", name).stderr
    shutil.rmtree(model.parent / "output" / "data")
    assert shed.cli("rm", name).returncode == 0


def test_a_lost_host_with_no_retry_left_keeps_its_model(new_shed):
    shed = new_shed()
    name = shed.hold(SAVE + "import gate; gate.wait()")

    os.kill(shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"], signal.SIGKILL)

    model = kept_model(shed, name)
    shed.kill_service()
    shed.run("pass")
    assert (model / "sub" / "weights").read_text() == "w"


def test_a_retry_withdraws_what_the_failed_attempt_uploaded(shed):
    script = """
        import os
        first = not os.path.exists("/opt/ml/checkpoints/tried")
        open("/opt/ml/checkpoints/tried", "w").close()
        open("/opt/ml/model/" + ("stale" if first else "final"), "w").close()
        raise SystemExit(7 * first)
    """
    name = shed.run(
        script,
        options={"retry_exit_codes": [7]},
        RetryStrategy={"MaximumRetryAttempts": 1},
        CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{unique()}"},
        OutputDataConfig={"S3OutputPath": f"s3://{BUCKET}", "CompressionType": "NONE"},
    )

    assert shed.keys(f"{name}/output/") == ["model/final"]


def test_a_checkpoint_that_cannot_be_stored_does_not_cost_the_model(shed):
    bucket = unique()
    name = lose_bucket_midway(
        shed, bucket, "open('/opt/ml/checkpoints/last', 'w')", CheckpointConfig={"S3Uri": f"s3://{bucket}/c"}
    )

    job = shed.wait(name)
    assert job["TrainingJobStatus"] == "Completed"
    assert any(f"s3://{bucket}/c" in notice for notice in job["Trainshed"]["notices"])
    assert shed.artifact(name) == {"sub/weights": b"w"}


def test_the_jobs_folder_may_be_a_link_to_another_place(tmp_path):
    for name in ("home", "larger"):
        (tmp_path / name).mkdir()
    (tmp_path / "home" / "jobs").symlink_to(tmp_path / "larger")
    shed = Shed(tmp_path / "home")
    try:
        name = shed.run(
            SAVE + "open('/opt/ml/checkpoints/c', 'w')", CheckpointConfig={"S3Uri": f"s3://{BUCKET}/c"}
        )
        assert (shed.artifact(name), shed.keys("c/")) == ({"sub/weights": b"w"}, ["c"])
    finally:
        shed.close()
