"""`trainshed shell`, `trainshed stacks`, and the notice of a silent job."""

import os
import pty
import select
import subprocess
from contextlib import suppress

import psutil
import pytest

from support.shed import BUCKET, TRAINSHED, channel, unique
from support.waiting import wait_until


def test_a_command_runs_inside_a_running_job(shed):
    name = shed.hold("open('/tmp/made', 'w').write('by the job'); import gate; gate.wait()")

    done = shed.cli("shell", name, "--", "sh", "-c", 'cat /tmp/made; echo " $PWD $SM_MODEL_DIR"; exit 5')

    assert (done.returncode, done.stdout) == (5, "by the job /opt/ml/code /opt/ml/model\n")
    shed.release(name)
    assert shed.wait(name)["TrainingJobStatus"] == "Completed"


def test_a_finished_job_is_set_up_again_and_nothing_is_uploaded(shed):
    prefix = unique()
    fields = {
        "InputDataConfig": [channel("train", shed.put(f"{prefix}/a", "data"))],
        "CheckpointConfig": {"S3Uri": f"s3://{BUCKET}/{prefix}/c"},
    }
    name = shed.submit("open('/opt/ml/checkpoints/c', 'w').write(' kept'); raise SystemExit(1)", **fields)
    shed.wait(name)

    script = (
        "cat $SM_CHANNEL_TRAIN/a ../checkpoints/c; ls train.py; echo changed > ../checkpoints/c; sleep 0.3"
    )
    done = shed.cli("shell", name, "--", "sh", "-c", script)

    assert (done.returncode, done.stdout) == (0, "data kepttrain.py\n"), done.stderr
    assert shed.get(f"{prefix}/c/c") == b" kept"
    assert [
        job["TrainingJobName"]
        for job in shed.client("sagemaker").list_training_jobs(NameContains=name)["TrainingJobSummaries"]
    ] == [name]


def test_at_a_terminal_the_shell_is_interactive(shed):
    name = shed.hold()
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(
        [TRAINSHED, "shell", name], env=shed.env, stdin=theirs, stdout=theirs, stderr=theirs
    )
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    def sleeps():
        for process in shed.processes(name):
            with suppress(psutil.NoSuchProcess):  # It may end between the listing and the question.
                if process.name() == "sleep":
                    return True
        return False

    wait_until(lambda: shows(b"# "))
    os.write(ours, b"echo sum$((20 + 22)); sleep 600\n")
    wait_until(lambda: shows(b"sum42"))
    wait_until(sleeps)
    os.write(ours, b"\x03")
    wait_until(lambda: not sleeps())
    os.write(ours, b"exit 3\n")

    assert shell.wait(60) == 3
    shed.release(name)
    assert shed.wait(name)["TrainingJobStatus"] == "Completed"


@pytest.mark.parametrize("warm", [False, True])
def test_a_silent_job_gets_a_notice_and_shows_its_stacks(new_shed, warm):
    shed = new_shed("silence_notice_s = 0.5")
    name = shed.hold("import gate\ndef stuck_here():\n    gate.wait()\nstuck_here()", options={"warm": warm})

    wait_until(lambda: f"trainshed stacks {name}" in " ".join(shed.show(name)["Trainshed"]["notices"]))
    assert 'train.py", line 3 in stuck_here' in shed.cli("stacks", name).stdout

    shed.release(name)
    assert shed.wait(name)["TrainingJobStatus"] == "Completed"
    assert "is not training" in shed.cli("stacks", name).stderr


def test_a_shell_opens_where_the_requirements_do_not_install(shed):
    name = shed.submit("", {"requirements.txt": "no-such-package-here"}, Environment={"PIP_NO_INDEX": "1"})
    shed.wait(name)

    assert shed.cli("shell", name, "cat", "requirements.txt").stdout == "no-such-package-here"
