"""`trainshed get --checkpoints` gives one whole generation, and only the job's own."""

import os

import pytest

from support.keys import browser_of
from support.shed import BUCKET, unique
from support.waiting import wait_until
from trainshed.client.jobs import artifacts
from trainshed.client.jobs.job import find_job
from trainshed.client.jobs.unpack import Unpacker

SAVES_TWICE = """
    import gate, os, time
    os.chdir("/opt/ml/checkpoints")

    def save(step):
        with open("model", "w") as model, open("optim", "w") as optim:
            model.write(step)
            optim.write(step)

    save("1")
    gate.wait()
    save("2")
    time.sleep(600)
"""
LINKS_THE_LAST = """
    import os
    os.chdir("/opt/ml/checkpoints")
    for epoch in (9, 10):
        open(f"epoch-{epoch}", "w").write(str(epoch))
        os.utime(f"epoch-{epoch}", (epoch, epoch))
    os.symlink("epoch-10", "last")
"""


@pytest.fixture(params=["store", "linked folder", "local folder"])
def place(request, shed, tmp_path):
    """A checkpoint location of each kind, as fields of a request."""
    uri = f"s3://{BUCKET}/{unique()}"
    folder = tmp_path / "kept"
    folder.mkdir()
    if request.param == "linked folder":
        shed.cli("bucket", "link", bucket := unique(), folder, "--write", check=True)
        uri = f"s3://{bucket}/run"
    elif request.param == "local folder":
        uri = f"file://{folder}"
    return {"CheckpointConfig": {"S3Uri": uri}}


def test_a_save_during_the_download_does_not_mix_two_generations(shed, place, tmp_path, monkeypatch):
    name = shed.hold(SAVES_TWICE, **place)

    def entries():
        return shed.connection.call_api("GET", f"/_trainshed/jobs/{name}/checkpoints").get("entries")

    wait_until(entries)
    first, add_file = entries(), Unpacker.add_file

    def add_file_and_let_the_job_save(*arguments, **keywords):
        add_file(*arguments, **keywords)
        shed.release(name)
        wait_until(lambda: entries() not in (None, first))

    monkeypatch.setattr(Unpacker, "add_file", add_file_and_let_the_job_save)
    artifacts.download_artifacts(
        shed.connection, find_job(shed.connection, name)[1], tmp_path / "got", checkpoints=True
    )
    shed.stop(name)

    got = {path.name: path.read_text() for path in (tmp_path / "got" / "checkpoints").iterdir()}
    assert got == {"model": "2", "optim": "2"}


def test_links_and_times_arrive(shed, place, tmp_path):
    name = shed.run(LINKS_THE_LAST, **place)

    shed.cli("get", name, tmp_path / "got", "--checkpoints", check=True)

    got = tmp_path / "got" / "checkpoints"
    assert os.readlink(got / "last") == "epoch-10"
    assert [(got / f"epoch-{epoch}").stat().st_mtime for epoch in (9, 10)] == [9, 10]


def test_a_later_jobs_checkpoints_are_not_passed_off_as_an_earlier_ones(shed, tmp_path):
    place = {"CheckpointConfig": {"S3Uri": f"s3://{BUCKET}/{unique()}"}}
    first = shed.run("open('/opt/ml/checkpoints/step', 'w').write('1')", **place)
    shed.run("assert open('/opt/ml/checkpoints/step').read() == '1'", **place)
    shed.cli("get", first, tmp_path / "before", "--checkpoints", check=True)

    later = shed.run("open('/opt/ml/checkpoints/step', 'w').write('2')", **place)
    shed.cli("get", later, tmp_path / "later", "--checkpoints", check=True)
    shed.cli("rm", later, check=True)

    assert f"those of a later job, {later}" in shed.cli("get", first, tmp_path, "--checkpoints").stderr
    assert f"those of a later job, {later}" in shed.cli("show", first).stdout
    assert [part["part"] for part in browser_of(shed)(f"jobs/{first}/artifacts")["parts"]] == ["results"]
