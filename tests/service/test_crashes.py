"""The service may die at any moment."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support.components import ROOT
from support.shed import BUCKET, GATED, TRAINSHED, endings
from support.waiting import wait_until
from trainshed.protocol.http.client import ServiceError


def test_racing_commands_start_one_service(tmp_path):
    variables = {**os.environ, "TRAINSHED_HOME": str(tmp_path)}
    racers = [
        subprocess.Popen([TRAINSHED, "env", "--json"], env=variables, stdout=subprocess.PIPE)
        for _ in range(5)
    ]
    try:
        endpoints = {json.loads(racer.communicate()[0])["AWS_ENDPOINT_URL"] for racer in racers}
        services = [
            p
            for p in psutil.process_iter(["cmdline"])
            if {"trainshed.wire.server", str(tmp_path)} <= set(p.info["cmdline"] or ())
        ]
        assert len(endpoints) == len(services) == 1
    finally:
        subprocess.run([TRAINSHED, "shutdown"], env=variables, capture_output=True)


def test_a_job_that_uploads_throughout_does_not_notice(new_shed):
    shed = new_shed()
    name = shed.submit(f"""
        import boto3, itertools, os
        s3 = boto3.client("s3")
        for n in itertools.count():
            s3.put_object(Bucket="{BUCKET}", Key=f"steps/{{n:06}}", Body=b"x")
            print(n)
            if os.path.exists(os.path.expanduser("~/.cache/" + os.environ["TRAINING_JOB_NAME"])):
                break
    """)

    for _ in range(3):
        count = len(shed.printed(name))
        wait_until(lambda count=count: len(shed.printed(name)) > count + 3)
        shed.kill_service()
    shed.release(name)

    assert endings(shed.wait(name)) == ["succeeded"]
    steps = shed.printed(name)
    assert steps == [str(n) for n in range(len(steps))]
    assert shed.keys("steps/")[: len(steps)] == [f"{n:06}" for n in range(min(len(steps), 1000))]


def test_a_job_ends_while_no_service_runs_and_the_next_one_finds_all_of_it(new_shed):
    shed = new_shed("slots = 1")
    script = f"{GATED}; print('after'); open('/opt/ml/model/m', 'w').write('m'); open('/opt/ml/checkpoints/c', 'w')"
    name = shed.hold(script, CheckpointConfig={"S3Uri": f"s3://{BUCKET}/c"})
    queued, endpoint = shed.submit("pass"), shed.endpoint
    agent = psutil.Process(shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"])

    assert name in shed.cli("shutdown").stdout
    shed.release(name)
    wait_until(lambda: not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE)
    shed.start()

    assert shed.endpoint == endpoint
    assert endings(shed.wait(name)) == endings(shed.wait(queued)) == ["succeeded"]
    assert (shed.printed(name), shed.artifact(name), shed.keys("c/")) == (
        ["at the gate", "after"],
        {"m": b"m"},
        ["c"],
    )


def test_after_a_reboot_lost_hosts_go_through_the_retry_policy(new_shed):
    shed = new_shed("retry_backoff_s = 0")
    retried, not_retried = shed.hold(RetryStrategy={"MaximumRetryAttempts": 1}), shed.hold()
    service = psutil.Process(shed.status()["pid"])
    everything = [service.parent(), service, *service.children(recursive=True)]

    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in everything:
            if process.is_running():
                process.send_signal(number)
    wait_until(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in everything[:2]))
    shed.release(retried)
    shed.start()

    assert endings(shed.wait(retried)) == ["host_lost", "succeeded"]
    assert shed.wait(not_retried)["FailureReason"].startswith("InternalServerError")


def without_the_service(shed, name, act):
    """Act on the job's agent while no service runs, and start one when the agent has gone."""
    agent = psutil.Process(shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"])
    shed.cli("shutdown")
    act(agent)
    wait_until(lambda: not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE)
    shed.start()


def test_the_runtime_limit_holds_while_no_service_runs(new_shed):
    shed = new_shed()
    name = shed.hold(StoppingCondition={"MaxRuntimeInSeconds": 6})

    without_the_service(shed, name, lambda agent: None)

    assert shed.wait(name)["SecondaryStatus"] == "MaxRuntimeExceeded"


def test_time_without_a_service_is_not_held_against_a_job(new_shed):
    shed, limit = new_shed("retry_backoff_s = 0"), {"StoppingCondition": {"MaxRuntimeInSeconds": 12}}
    finished = shed.hold(f"{GATED}; print('line\\n' * 3_000_000)", **limit)
    lost = shed.hold(RetryStrategy={"MaximumRetryAttempts": 1}, **limit)
    limits_passed_at = time.monotonic() + 13

    def act(agent):
        agent.kill()
        for name in (finished, lost):
            shed.release(name)
        time.sleep(max(limits_passed_at - time.monotonic(), 0))

    without_the_service(shed, lost, act)

    assert endings(shed.wait(finished)) == ["succeeded"]
    assert endings(shed.wait(lost)) == ["host_lost", "succeeded"]


def test_a_typo_in_the_config_does_not_keep_a_service_from_its_running_jobs(new_shed):
    shed = new_shed("slots = 3")
    name = shed.hold()
    (shed.home / "config.toml").write_text("slot = 2")

    shed.kill_service()

    assert shed.status()["slots"]["total"] == 3
    with pytest.raises(ServiceError, match="Did you mean `slots`"):
        shed.submit("pass")
    shed.release(name)
    assert endings(shed.wait(name)) == ["succeeded"]


def test_a_long_log_does_not_stay_in_the_spool_too(new_shed):
    shed = new_shed()
    name = shed.submit("print(('x' * 999 + '\\n') * 40_000); " + GATED)
    wait_until(lambda: shed.show(name)["Trainshed"]["log_lines"] > 40_000)

    spool = shed.attempt_folder(name) / "algo-1" / "spool"
    wait_until(lambda: spool.stat().st_blocks * 512 < 20_000_000)
    shed.kill_service()
    shed.release(name)

    assert endings(shed.wait(name)) == ["succeeded"]
    assert shed.printed(name) == ["x" * 999] * 40_000 + ["", "at the gate"]


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        ("chaos.py", ["--faults", "12"]),
        ("failing_disk.py", ["--every", "40"]),
        ("failing_disk.py", ["--folder", "logs"]),
    ],
    ids=["kills, freezes and a full disk", "failing writes", "failing writes to a log"],
)
def test_the_promises_hold_through_a_seeded_slice_of_faults(script, arguments):
    command = [sys.executable, ROOT / "benchmarks" / script, *arguments, "--seed", "1"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
