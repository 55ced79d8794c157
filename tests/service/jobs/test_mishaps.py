"""Whatever goes wrong in the service, a job ends, and says truly what became of its results."""

import asyncio
import errno
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support.shed import TRAINSHED, Shed, endings, resources
from trainshed.protocol.http.client import ServiceError
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.system.home import Home

SAVES = "import gate; gate.wait(); open('/opt/ml/model/m', 'w').write('m'); print('saved')"
BACKTRACKS = "((a|aa)+)$"


def test_a_job_outlives_the_removal_of_the_folders_for_logs_and_objects(new_shed):
    shed = new_shed()
    name = shed.hold(SAVES)
    for folder in ("logs", "objects"):
        shutil.rmtree(shed.home / folder)
    shed.release(name)

    assert endings(shed.wait(name)) == ["succeeded"]
    assert shed.artifact(name) == {"m": b"m"}
    assert shed.printed(name)[-1] == "saved"
    assert "[trainshed: this output was lost from the disk]" in shed.printed(name)
    with pytest.raises(ServiceError, match=f"sources/{name}.tar.gz is missing"):
        shed.get(f"sources/{name}.tar.gz")


def test_a_model_that_cannot_be_stored_fails_its_job_and_is_kept(new_shed):
    shed = new_shed()
    name = shed.hold(SAVES)
    for folder in ("logs", "objects"):
        shutil.rmtree(shed.home / folder)
        (shed.home / folder).symlink_to(shed.home / "unmounted" / folder)
    shed.release(name)

    job = shed.wait(name)

    assert endings(job) == ["upload_failed"]
    assert Path(job["FailureReason"].rpartition("The model is kept in ")[2], "m").read_text() == "m"
    assert any("missing from its log" in notice for notice in job["Trainshed"]["notices"])


def test_an_attempt_that_cannot_be_concluded_still_ends_and_frees_its_slot(new_shed):
    shed = new_shed("slots = 1")
    name = shed.hold("import gate; gate.wait(); open('/opt/ml/model/m', 'w').write('m'); exit(3)")
    queued = shed.submit("pass")
    with closing(sqlite3.connect(shed.home / "state.db")) as database:
        # Only the service's closing words come after the host's ending.
        database.execute(
            "CREATE TRIGGER broken BEFORE INSERT ON log_chunks WHEN EXISTS"
            " (SELECT 1 FROM jobs WHERE CAST(record AS TEXT) LIKE '%script_failed%' AND status = 'in_progress')"
            " BEGIN SELECT RAISE(ABORT, 'broken'); END"
        )
    shed.release(name)

    job = shed.wait(name)

    assert endings(job) == ["script_failed"]
    assert any("failed to conclude" in notice for notice in job["Trainshed"]["notices"])
    assert (shed.attempt_folder(name) / "algo-1/ml/model/m").read_text() == "m"
    assert endings(shed.wait(queued)) == ["succeeded"]


def test_slow_log_patterns_are_given_up(shed):
    options = {"faults": [{"kind": "interrupt", "at_log": BACKTRACKS}], "retry_log_patterns": [BACKTRACKS]}

    job = shed.wait(shed.submit("print('a' * 80 + '!'); exit(1)", options=options))

    assert endings(job) == ["script_failed"]
    assert any("took too long" in notice for notice in job["Trainshed"]["notices"])


def test_a_log_over_its_cap_keeps_its_head_and_its_tail(new_shed):
    shed = new_shed("max_log_mb = 1")
    name = shed.run("for n in range(60_000): print(f'line {n:06}'.ljust(99, '.'))")

    shown = [line.rstrip(".") for line in shed.cli("logs", name).stdout.splitlines()]
    [stream] = shed.client("logs").describe_log_streams(logGroupName="/aws/sagemaker/TrainingJobs")[
        "logStreams"
    ]
    found = shed.client("logs").filter_log_events(
        logGroupName="/aws/sagemaker/TrainingJobs",
        logStreamNames=[stream["logStreamName"]],
        filterPattern='"left out"',
    )

    numbers = [int(line.removeprefix("line ")) for line in shown if line.startswith("line ")]
    assert (numbers[0], numbers[-1]) == (0, 59_999)
    [gap] = [line for line in shown if "lines are left out here" in line]
    assert f" {60_000 - len(numbers):,} lines" in gap
    assert [event["message"] for event in found["events"]] == [f"{gap}."]
    assert sum(file.stat().st_size for file in (shed.home / "logs").iterdir()) < 4 << 20


@pytest.mark.full
def test_jobs_that_need_more_descriptors_than_there_are_fail_and_say_so(tmp_path):
    (tmp_path / "config.toml").write_text('container_engine = "no-engine"')
    variables = {**os.environ, "TRAINSHED_HOME": str(tmp_path)}
    subprocess.run(["sh", "-c", 'ulimit -n 64 && exec "$0" ls', TRAINSHED], env=variables, check=True)
    shed = Shed(tmp_path, config=None)
    try:
        assert "ulimit -n" in shed.failure("pass", ResourceConfig=resources(InstanceCount=16))
        held = shed.hold(ResourceConfig=resources(InstanceCount=6))
        assert "ulimit -n" in shed.failure("pass", ResourceConfig=resources(InstanceCount=6))
        shed.release(held)
        assert endings(shed.wait(held)) == ["succeeded"]
    finally:
        shed.close()


def test_only_a_shortage_is_sat_out(tmp_path, monkeypatch):
    async def no_pause(_seconds):
        pass

    def failing(number, times):
        errors = [OSError(number, os.strerror(number))] * times

        def write():
            if errors:
                raise errors.pop()
            return "written"

        return write

    monkeypatch.setattr(asyncio, "sleep", no_pause)
    home = Home(tmp_path)
    home.reserve.touch()

    with pytest.raises(PermissionError):
        asyncio.run(DiskReserve(home).retry_write(failing(errno.EACCES, 100)))
    assert home.reserve.exists()
    assert asyncio.run(DiskReserve(home).retry_write(failing(errno.ENOSPC, 100))) == "written"
    assert not home.reserve.exists()
