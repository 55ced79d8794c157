"""Jobs whose channels, code, checkpoints and outputs are in linked buckets."""

import io
import json
import os
import random
import tarfile
import threading

import pytest

from support.machines.minio import KEY_ID, SECRET
from support.s3 import MIB, keys_in, read
from support.shed import archive, channel
from support.waiting import wait_until
from trainshed.agent.transfer import object_http
from trainshed.client.service.connection import ServiceError
from trainshed.model.data.locations import S3Location
from trainshed.protocol.http import multipart

LARGE = random.Random(1).randbytes(9 * MIB)
SHOW_AND_SPOIL = """
    import os, pathlib
    for path in sorted(pathlib.Path(os.environ["SM_CHANNEL_TRAIN"]).rglob("*")):
        print(path.relative_to(os.environ["SM_CHANNEL_TRAIN"]), path.is_file() and path.read_text())
        if path.is_file():
            path.chmod(0o600)
            path.write_text("spoilt")
            path.unlink()
    pathlib.Path(os.environ["SM_CHANNEL_TRAIN"], "new").touch()
"""
RESUME = """
    import os, pathlib
    checkpoints = pathlib.Path("/opt/ml/checkpoints")
    (old,) = checkpoints.iterdir()
    step = int(old.read_text()) + 1
    old.write_text("spoilt")
    old.unlink()
    (checkpoints / f"step-{step}").write_text(str(step))
    pathlib.Path("/opt/ml/model/weights").write_text(str(step) + open("/opt/ml/input/data/train/a").read())
"""
SAVE = "open('/opt/ml/model/weights', 'w').write('1')"


def state(folder):
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def train_on(uri):
    return {"InputDataConfig": [channel("train", uri)]}


def output_to(bucket):
    return {"OutputDataConfig": {"S3OutputPath": f"s3://{bucket}/out"}}


@pytest.mark.parametrize("isolation", ["auto", "process"])
@pytest.mark.parametrize(
    ("prefix", "shown"), [("set/", ["a 1", "deep False", "deep/b 2"]), ("set/a", ["a 1"])]
)
def test_a_job_never_changes_a_folder_through_a_channel(shed, new_shed, folder, isolation, prefix, shown):
    shed = shed if isolation == "auto" else new_shed('isolation = "process"')
    (folder / "set" / "deep").mkdir(parents=True)
    (folder / "set" / "a").write_text("1")
    (folder / "set" / "deep" / "b").write_text("2")
    bucket, before = f"spoil-{len(prefix)}", state(folder)
    link = {"type": "folder", "path": str(folder), "writable": True}
    shed.connection.call_api("PUT", "/_trainshed/link", {"bucket": bucket}, link)
    assert shed.printed(shed.run(SHOW_AND_SPOIL, **train_on(f"s3://{bucket}/{prefix}"))) == shown
    assert state(folder) == before


def test_a_large_folder_is_mounted_with_no_copy_or_link(shed, folder, link_folder):
    bucket = link_folder({"a": b"1"})
    os.truncate(folder / "a", 100 * MIB)
    changed_at = (folder / "a").stat().st_ctime_ns
    name = shed.submit(
        "import time; print('ready', flush=True); time.sleep(600)", **train_on(f"s3://{bucket}")
    )
    shed.wait_for_log(name, "ready")
    assert list((shed.home / "jobs").glob(f"{name}*/*/scratch/channels/train/*/a")) == []
    assert (folder / "a").stat().st_ctime_ns == changed_at
    shed.stop(name)


def test_a_channel_fails_rather_than_leave_out_data(shed, tmp_path, folder, link_folder):
    bucket = link_folder({"set/a": b"1", "shared": b"2", "set2/b": b"3"})
    (tmp_path / "private").write_text("3")
    (folder / "set" / "inside").symlink_to("../shared")
    os.mkfifo(folder / "set" / "pipe")
    (folder / "set2" / "outside").symlink_to(tmp_path / "private")

    name = shed.run(SHOW_AND_SPOIL, **train_on(f"s3://{bucket}/set/"))
    reason = shed.failure("pass", **train_on(f"s3://{bucket}/set2/"))

    assert shed.printed(name) == ["a 1", "inside 2"]
    assert "leaves out set/pipe: it is not a regular file" in shed.log(name)
    assert "cannot serve set2/outside: it is a link that leads out of the folder" in reason


def test_a_job_fails_if_a_large_linked_folder_is_altered_under_it(shed, folder, link_folder):
    bucket = link_folder({"a": b"1", "large": b""})
    os.truncate(folder / "large", 100 * MIB)
    name = shed.hold(**train_on(f"s3://{bucket}/"))

    (folder / "a").write_text("22")
    shed.release(name)

    assert f"changed while the job read it: s3://{bucket}/a." in shed.wait(name)["FailureReason"]


@pytest.mark.parametrize("kind", ["folder", "outside"])
def test_code_data_checkpoints_and_model_all_stay_in_the_linked_bucket(shed, s3, tmp_path, request, kind):
    files = {"code.tar.gz": archive({"train.py": RESUME}), "data/a": b"x", "ck/step-1": b"1"}
    linked = request.getfixturevalue(f"link_{kind}")(files, writable=True)
    bucket = getattr(linked, "name", linked)
    for step in (2, 3):
        name = shed.run(
            HyperParameters={"sagemaker_submit_directory": json.dumps(f"s3://{bucket}/code.tar.gz")},
            CheckpointConfig={"S3Uri": f"s3://{bucket}/ck"},
            **train_on(f"s3://{bucket}/data"),
            **output_to(bucket),
        )
        with tarfile.open(fileobj=io.BytesIO(read(s3, bucket, f"out/{name}/output/model.tar.gz"))) as tar:
            assert tar.extractfile("weights").read() == b"%dx" % step
        assert [key for key in keys_in(s3, bucket) if key.startswith("ck/")] == [f"ck/step-{step}"]
    assert shed.cli("get", name, tmp_path / "got").returncode == 0
    assert (tmp_path / "got" / "model" / "weights").read_text() == "3x"


@pytest.mark.parametrize("purpose", ["output", "checkpoint"])
def test_a_job_that_would_write_to_a_read_only_link_never_runs(shed, link_folder, purpose):
    bucket = link_folder()
    fields = (
        output_to(bucket) if purpose == "output" else {"CheckpointConfig": {"S3Uri": f"s3://{bucket}/ck"}}
    )
    job = shed.wait(shed.submit(SAVE, **fields))
    assert f"The {purpose} path s3://{bucket}/" in job["FailureReason"]
    assert "link it again with --write" in job["FailureReason"]
    assert "TrainingStartTime" not in job


def test_a_download_shows_progress_and_the_next_job_uses_the_cache(shed, proxy, link_outside):
    bucket, released = link_outside({"set/a": b"1", "set/deep/b": b"2"}), threading.Event()
    proxy.faults["get"] = [released]
    name = shed.submit(SHOW_AND_SPOIL, **train_on(f"s3://{bucket.name}/set"))
    wait_until(lambda: f"Downloading 2 files from s3://{bucket.name}: " in shed.log(name))
    released.set()
    shed.wait(name)
    again = shed.run(SHOW_AND_SPOIL, **train_on(f"s3://{bucket.name}/set"))
    assert shed.printed(name) == shed.printed(again) == ["a 1", "deep False", "deep/b 2"]
    assert len(proxy.statuses("get")) == 2
    assert "Download" not in shed.log(again)


def test_a_broken_download_of_an_object_over_the_cache_limit_is_resumed(shed, proxy, link_outside, tmp_path):
    bucket, counted = link_outside({"large": LARGE * 2}, cache_bytes=0), []
    http = object_http.ObjectHttp(shed.connection, 60)
    # The last of five blocks fails in all its tries, when the first has long been sent.
    proxy.faults["get"] = [None] * 4 + ["InternalError"] * 4
    http.download(S3Location(bucket.name, "large"), tmp_path / "file", counted.append)
    assert (tmp_path / "file").read_bytes() == LARGE * 2
    assert (sum(counted), min(counted), proxy.faults["get"]) == (2 * len(LARGE), 0, [])


def test_an_output_too_large_for_one_put_goes_in_parts(shed, folder, link_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(object_http, "ONE_PUT_BYTES", MIB)
    monkeypatch.setattr(multipart, "PART_BYTES", 5 * MIB)
    (tmp_path / "parcel").write_bytes(LARGE)
    location = S3Location(link_folder(writable=True), "a b/é")
    object_http.ObjectHttp(shed.connection, 60).upload(location, tmp_path / "parcel")
    assert (folder / "a b" / "é").read_bytes() == LARGE


def test_a_job_is_stopped_while_the_store_hangs(shed, proxy, link_outside):
    bucket, released = link_outside({"a": b"1"}), threading.Event()
    proxy.faults["get"] = [released]
    name = shed.submit(SAVE, **train_on(f"s3://{bucket.name}/a"))
    wait_until(lambda: not proxy.faults["get"])
    shed.stop(name)
    assert shed.wait(name)["TrainingJobStatus"] == "Stopped"
    assert proxy.statuses("get") == []
    released.set()


def test_a_job_ends_only_once_its_model_has_arrived_despite_a_lost_reply(shed, minio, proxy, link_outside):
    bucket, released = link_outside(writable=True), threading.Event()
    proxy.faults = {"part": [released], "complete": ["drop"]}
    name = shed.submit(
        "import os; open('/opt/ml/model/weights', 'wb').write(os.urandom(9 << 20))", **output_to(bucket.name)
    )
    wait_until(lambda: not proxy.faults["part"])
    assert shed.show(name)["SecondaryStatus"] == "Uploading"
    with pytest.raises(ServiceError, match=f"{name} has not ended"):
        shed.connection.call_api("DELETE", "/_trainshed/link", {"bucket": bucket.name})
    released.set()
    assert shed.wait(name)["TrainingJobStatus"] == "Completed"
    assert keys_in(minio.s3, bucket.theirs) == [f"out/{name}/output/model.tar.gz"]
    assert proxy.statuses("complete") == [200, 404]


def test_a_store_that_refuses_fails_the_job_with_the_reason_and_keeps_the_model(shed, proxy, link_outside):
    bucket = link_outside({"a": b"1"}, writable=True)
    proxy.faults = {"get": ["AccessDenied"], "put": ["AccessDenied"]}
    reason = shed.failure(SAVE, **train_on(f"s3://{bucket.name}/a"))
    assert "Data download failed" in reason
    assert "answered GetObject with AccessDenied" in reason
    reason = shed.failure(SAVE, **output_to(bucket.name))
    assert "answered PutObject with AccessDenied" in reason
    assert os.listdir(reason.partition("The model is kept in ")[2]) == ["weights"]


def test_an_output_waits_for_the_next_service(new_shed, folder, tmp_path):
    shed = new_shed("store_timeout_s = 0")
    link = {"type": "folder", "path": str(folder), "writable": True}
    shed.connection.call_api("PUT", "/_trainshed/link", {"bucket": "results"}, link)
    script = f"""
        import os, time
        print("ready", flush=True)
        while not os.path.exists("/opt/ml/code/go"):
            time.sleep(0.02)
        {SAVE}
    """
    name = shed.submit(script, **output_to("results"))
    shed.wait_for_log(name, "ready")
    shed.cli("shutdown")
    (host,) = (shed.home / "jobs").glob(f"{name}*/algo-1")
    (host / "ml" / "code" / "go").touch()
    wait_until(lambda: list(host.glob("outbox/*")))
    shed.start()
    assert shed.wait(name)["TrainingJobStatus"] == "Completed"
    assert os.listdir(folder / "out" / name / "output") == ["model.tar.gz"]


def test_a_job_reads_the_bucket_and_never_gets_its_keys(shed, link_outside):
    bucket = link_outside({"a": b"1"})
    name = shed.submit(
        f"""
        import boto3, os, time
        print(boto3.client("s3").get_object(Bucket="{bucket.name}", Key="a")["Body"].read(), dict(os.environ))
        print(os.path.exists("{shed.home}/state.db"), "ready", flush=True)
        time.sleep(600)
        """,
        **train_on(f"s3://{bucket.name}/a"),
    )
    shed.wait_for_log(name, "ready")
    (plan,) = (shed.home / "jobs").glob(f"{name}*/algo-1/plan.json")
    seen = shed.log(name) + plan.read_text() + json.dumps(shed.show(name))
    shed.stop(name)
    assert shed.printed(name)[0].startswith("b'1' {")
    assert shed.printed(name)[1] == "False ready"
    assert SECRET not in seen
    assert KEY_ID not in seen
