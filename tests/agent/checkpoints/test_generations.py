"""Whatever is killed and whenever, a retry gets a whole save, even from a job that saves without a break."""

import os
import random
import signal
import time

import pytest

from support.shed import BUCKET, endings, unique
from support.waiting import wait_until

# Each save is a set of files that all hold its step. The job checks what it was given, and saves for ever.
SAVER = """
    import os, shutil, time
    os.chdir("/opt/ml/checkpoints")
    how, count, size = os.environ["HOW"], int(os.environ["COUNT"]), int(os.environ["SIZE"])
    host = os.environ["SM_CURRENT_HOST"]

    def content(step):
        return b"%08d" % step * (size // 8)

    step = 0
    if os.path.lexists(f"{host}/last"):
        folder = f"{host}/{os.readlink(f'{host}/last')}"
        step = int(open(f"{folder}/0", "rb").read(8))
        assert sorted(os.listdir(folder)) == sorted(map(str, range(count))), "files are missing"
        assert all(open(f"{folder}/{n}", "rb").read() == content(step) for n in range(count)), "mixed or cut"
    print("resumed at", step, flush=True)

    os.makedirs(host, exist_ok=True)
    os.chdir(host)
    while True:
        step += 1
        folder = f"step-{step}" if how == "rotate" else "only"
        os.makedirs(folder, exist_ok=True)
        data = content(step)
        # All are open together, so no pause of a loaded machine can pass for the end of a save.
        files = [open(f"{folder}/{n}", "wb") for n in range(count)]
        for file in files:
            file.write(data)
            file.flush()
        for file in files:
            file.close()
        if os.path.lexists("next"):
            os.remove("next")
        os.symlink(folder, "next")
        os.replace("next", "last")
        for old in os.listdir():
            if old not in (folder, "last"):
                shutil.rmtree(old)
        time.sleep(0.1)
"""


def start(shed, how, uri, *, count=20, size=8000, hosts=1):
    return shed.submit(
        SAVER,
        Environment={"HOW": how, "COUNT": str(count), "SIZE": str(size)},
        CheckpointConfig={"S3Uri": uri},
        RetryStrategy={"MaximumRetryAttempts": 10},
        ResourceConfig={"InstanceType": "ml.m5.xlarge", "InstanceCount": hosts, "VolumeSizeInGB": 30},
    )


def resumed_steps(shed, name):
    return [int(line.split()[-1]) for line in shed.printed(name) if line.startswith("resumed at")]


def kill_agent(shed, name):
    os.kill(shed.show(name)["Trainshed"]["attempts"][-1]["hosts"]["algo-1"]["agent_pid"], signal.SIGKILL)


def has_generation(shed):
    """The service writes this file at the end of an export."""
    return any(b"algo-1/last" in path.read_bytes() for path in shed.home.glob("checkpoints/*/entries.json"))


def suffer(shed, name, faults, dice):
    for attempt, fault in enumerate(faults, 1):
        shed.wait_for_log(name, "resumed at", attempt)
        wait_until(lambda: has_generation(shed))
        time.sleep(dice.uniform(0, 0.5))
        if fault == "service and agent":
            shed.kill_service()
        shed.inject(name, fault) if fault == "interrupt" else kill_agent(shed, name)
    shed.wait_for_log(name, "resumed at", len(faults) + 1)
    shed.stop(name)
    assert "script_failed" not in endings(shed.wait(name)), shed.log(name)
    first, *later = resumed_steps(shed, name)
    assert (first, later) == (0, sorted(later))
    assert later[0] > 0


@pytest.fixture
def eager_shed(new_shed):
    return new_shed("retry_backoff_s = 0\ncheckpoint_interval_s = 0.05")


@pytest.mark.parametrize(("how", "where"), [("rotate", "folder"), ("in place", "store")])
def test_a_retry_gets_a_whole_save(eager_shed, tmp_path, how, where):
    uri = f"s3://{BUCKET}/{unique()}" if where == "store" else f"file://{tmp_path}/kept"

    suffer(eager_shed, start(eager_shed, how, uri), ["agent", "interrupt"], random.Random(how))


@pytest.mark.full
@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize(("how", "count", "size"), [("rotate", 800, 8000), ("in place", 2, 100 << 20)])
def test_a_job_that_saves_faster_than_we_copy_gets_whole_saves(eager_shed, how, count, size, hosts):
    name = start(eager_shed, how, f"s3://{BUCKET}/{unique()}", count=count, size=size, hosts=hosts)

    suffer(eager_shed, name, ["agent", "service and agent", "interrupt"], random.Random(hosts))
