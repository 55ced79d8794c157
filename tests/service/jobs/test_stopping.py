"""Stop, and the time limits."""

import pytest

from support.shed import GATED, OWN_IMAGE, endings, entrypoint, phases
from support.waiting import wait_until

SAVES_ON_SIGTERM = """
import gate, signal, sys, time

def save(*_):
    time.sleep(0.2)
    open("/opt/ml/model/last", "w").write("saved")
    print("saved")
    sys.exit(0)

signal.signal(signal.SIGTERM, save)
gate.wait()
"""
IGNORES_SIGTERM = f"import signal; signal.signal(signal.SIGTERM, lambda *_: print('ignored'))\n{GATED}"


@pytest.mark.parametrize(
    "fields",
    [
        {"script": SAVES_ON_SIGTERM},
        {"script": "#!/bin/sh\npython inner.py | tee /tmp/log\necho went on", "entry": "run.sh"},
        {"script": SAVES_ON_SIGTERM, "options": {"split_arguments": True}},
        {"script": SAVES_ON_SIGTERM, "options": {"warm": True}},
    ],
    ids=["python", "shell", "split", "warm"],
)
def test_sigterm_reaches_the_script_and_what_it_saves_is_uploaded(shed, fields):
    name = shed.hold(**fields, files={"inner.py": SAVES_ON_SIGTERM})

    shed.stop(name)

    job = shed.wait(name)
    assert job["TrainingJobStatus"] == "Stopped"
    assert phases(job)[-3:] == ["Stopping", "Uploading", "Stopped"]
    assert shed.artifact(name) == {"last": b"saved"}
    assert "saved" in shed.printed(name)
    assert "went on" not in shed.printed(name)


def test_a_scripts_workers_are_left_for_it_to_end(shed):
    script = """
        import gate, signal, subprocess, sys, time
        worker = subprocess.Popen(["sleep", "600"])
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), print("worker", worker.poll()), sys.exit()))
        gate.wait()
    """
    name = shed.hold(script)

    shed.stop(name)

    shed.wait(name)
    assert shed.printed(name)[-1] == "worker None"


def test_after_the_grace_period_the_job_is_killed(new_shed):
    shed = new_shed(f"stop_grace_s = 1\n{OWN_IMAGE}")
    stubborn, strict = shed.hold(IGNORES_SIGTERM), shed.hold(IGNORES_SIGTERM, options={"strict": True})

    for name in (stubborn, strict):
        shed.stop(name)

    for name in (stubborn, strict):
        assert shed.wait(name)["Trainshed"]["attempts"][0]["ending"]["signal"] == 9
    assert "ignored" in shed.printed(stubborn)
    assert "ignored" not in shed.printed(strict)


def test_a_job_stops_while_it_is_queued(new_shed):
    shed = new_shed("slots = 1")
    shed.hold()
    queued = shed.submit("pass")

    shed.stop(queued)

    job = shed.wait(queued)
    assert (job["TrainingJobStatus"], endings(job)) == ("Stopped", [])


def test_a_job_stops_while_its_requirements_install(shed):
    files = {
        "requirements.txt": "./slow",
        "slow/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "slow/backend.py": "import os, time; open(os.path.expanduser('~/.cache/installing'), 'w'); time.sleep(600)",
    }
    name = shed.submit("print('ran')", files, Environment={"PIP_NO_INDEX": "1"})
    wait_until((shed.home / "cache" / "jobs" / "installing").exists)

    shed.stop(name)

    assert shed.wait(name)["TrainingJobStatus"] == "Stopped"
    assert "ran" not in shed.printed(name)


def test_jobs_stop_at_any_moment_of_their_start(shed):
    names = []
    for _ in range(6):
        names.append(shed.submit(AlgorithmSpecification=entrypoint("sleep", "600")))
        shed.stop(names[-1])

    assert {shed.wait(name)["TrainingJobStatus"] for name in names} == {"Stopped"}


def test_the_runtime_limit_stops_a_job(shed):
    job = shed.wait(shed.submit(GATED, StoppingCondition={"MaxRuntimeInSeconds": 1}))

    assert (job["TrainingJobStatus"], job["SecondaryStatus"]) == ("Stopped", "MaxRuntimeExceeded")


def test_the_wait_limit_counts_the_queue(new_shed):
    shed = new_shed("slots = 1")
    shed.hold()
    limits = {"MaxRuntimeInSeconds": 1, "MaxWaitTimeInSeconds": 1}

    job = shed.wait(shed.submit("pass", StoppingCondition=limits, EnableManagedSpotTraining=True))

    assert (job["TrainingJobStatus"], job["SecondaryStatus"]) == ("Stopped", "MaxWaitTimeExceeded")
