"""Retries, spot interruptions and rehearsed faults."""

import json
import os
import signal

import pytest

from support.shed import BUCKET, GATED, OWN_IMAGE, endings, phases, unique
from support.waiting import wait_until

SPOT = {
    "EnableManagedSpotTraining": True,
    "StoppingCondition": {"MaxRuntimeInSeconds": 600, "MaxWaitTimeInSeconds": 900},
}
COUNTS_ITS_STARTS = """
import gate, os, pathlib
counter = pathlib.Path("/opt/ml/checkpoints/starts")
starts = int(counter.read_text()) + 1 if counter.exists() else 1
counter.write_text(str(starts))
print("start", starts, os.path.exists("/tmp/left"))
open("/tmp/left", "w").close()
if starts < int(os.environ.get("LAST", 99)):
    gate.wait()
"""


def retries(count):
    return {"RetryStrategy": {"MaximumRetryAttempts": count}}


def checkpoints():
    return {"CheckpointConfig": {"S3Uri": f"s3://{BUCKET}/{unique()}"}}


def starts(shed, name):
    return [line for line in shed.printed(name) if line.startswith("start")]


def test_a_killed_agent_is_retried(shed):
    name = shed.hold(**retries(1))

    os.kill(shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"], signal.SIGKILL)
    shed.wait_for_log(name, "at the gate", times=2)
    shed.release(name)

    job = shed.wait(name)
    assert endings(job) == ["host_lost", "succeeded"]
    assert job["RetryStrategy"] == {"MaximumRetryAttempts": 1}


@pytest.mark.parametrize("count", [0, 2])
def test_when_retries_run_out_the_job_fails_with_its_history(shed, count):
    faults = [{"kind": "lose-host", "at_log": "at the gate"}] * 3

    job = shed.wait(shed.submit(GATED, options={"faults": faults}, **(retries(count) if count else {})))

    assert endings(job) == ["host_lost"] * (count + 1)
    assert job["FailureReason"].startswith("InternalServerError: ")
    assert f"attempt {count + 1}: host lost" in job["FailureReason"]


@pytest.mark.parametrize(
    ("options", "attempts"),
    [
        ({}, 1),
        ({"retry_exit_codes": [3]}, 1),
        ({"retry_exit_codes": [75]}, 3),
        ({"retry_log_patterns": ["NCCL.*out"]}, 3),
    ],
)
def test_a_scripts_failure_is_retried_only_when_named(shed, options, attempts):
    job = shed.wait(
        shed.submit("print('NCCL timed out'); raise SystemExit(75)", options=options, **retries(2))
    )

    assert len(endings(job)) == attempts
    assert job["FailureReason"].startswith("AlgorithmError: ")


def test_an_interrupted_job_resumes_on_a_clean_disk_without_using_retries(shed):
    name = shed.hold(COUNTS_ITS_STARTS, Environment={"LAST": "3"}, **SPOT, **checkpoints())

    assert shed.cli("inject", name, "interrupt").returncode == 0
    shed.wait_for_log(name, "at the gate", times=2)
    shed.inject(name, "interrupt")

    job = shed.wait(name)
    assert endings(job) == ["interrupted", "interrupted", "succeeded"]
    assert starts(shed, name) == ["start 1 False", "start 2 False", "start 3 False"]
    assert phases(job).count("Interrupted") == 2


def test_faults_can_be_scheduled_by_time_and_by_log(shed):
    faults = [{"kind": "lose-host", "at_log": "start 1"}, {"kind": "interrupt", "after_s": 0.2}]
    name = shed.submit(COUNTS_ITS_STARTS, options={"faults": faults}, **retries(1), **checkpoints())

    wait_until(lambda: len(endings(shed.show(name))) == 2)
    shed.release(name)

    assert endings(shed.wait(name)) == ["host_lost", "interrupted", "succeeded"]


def test_a_fault_that_never_fired_is_reported(shed):
    name = shed.run("pass", options={"faults": [{"kind": "interrupt", "at_log": "never printed"}]})

    assert any("proved nothing" in notice for notice in shed.show(name)["Trainshed"]["notices"])


def test_strict_interruptions_give_no_warning_and_no_last_sync(new_shed):
    shed = new_shed(f"checkpoint_interval_s = 3600\n{OWN_IMAGE}")
    name = shed.hold(COUNTS_ITS_STARTS, options={"strict": True}, **SPOT, **checkpoints())

    shed.inject(name, "interrupt")

    shed.wait_for_log(name, "at the gate", times=2)
    assert starts(shed, name) == ["start 1 False", "start 1 False"]
    assert shed.show(name)["Trainshed"]["attempts"][0]["ending"]["signal"] == 9
    shed.release(name)


def test_a_spot_job_gives_way_and_comes_back(new_shed):
    shed = new_shed("slots = 1")
    spot = shed.hold(COUNTS_ITS_STARTS, Environment={"LAST": "2"}, **SPOT, **checkpoints())

    urgent = shed.hold()

    assert "Waiting" in json.loads(shed.cli("status", "--json").stdout)["queue"][0]["waiting_for"]
    shed.release(urgent)
    job = shed.wait(spot)
    assert endings(job) == ["interrupted", "succeeded"]
    assert f"gave way to {urgent}" in shed.log(spot)


def test_the_runtime_limit_covers_all_attempts_together(shed):
    faults = [{"kind": "interrupt", "after_s": 0.5}] * 20

    job = shed.wait(
        shed.submit(GATED, options={"faults": faults}, StoppingCondition={"MaxRuntimeInSeconds": 2})
    )

    assert job["SecondaryStatus"] == "MaxRuntimeExceeded"
    assert len(endings(job)) <= 4
