"""breakpoint() in a job: a prompt for whoever attaches, and no hang when nobody does."""

import fcntl
import os
import pty
import select
import subprocess
import termios

import pytest

from support.shed import OWN_IMAGE, TRAINSHED
from support.waiting import wait_until

SCRIPT = "x = 41\nbreakpoint()\nprint('x is', x)\n"
PAUSED = "Attach with `trainshed debug"


def test_a_paused_job_says_how_to_attach_and_waits_through_a_detach(shed):
    name = shed.submit(SCRIPT)
    shed.wait_for_log(name, f"{PAUSED} {name}`")

    looked = shed.cli("debug", name, input="p x + 1\nx = 7\n")
    shed.wait_for_log(name, PAUSED, times=2)
    resumed = shed.cli("debug", name, input="continue\n")

    assert "/opt/ml/code/train.py(" in looked.stdout
    assert "(Pdb) 42\n" in looked.stdout
    assert (looked.returncode, resumed.returncode) == (0, 0)
    assert shed.wait(name)["TrainingJobStatus"] == "Completed"
    assert shed.printed(name)[-1] == "x is 7"
    assert "is not running" in shed.cli("debug", name, input="").stderr


def test_train_in_a_terminal_gives_the_prompt(shed, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT + "print('last line')\n")
    ours, theirs = pty.openpty()
    train = subprocess.Popen(
        [TRAINSHED, "train", "train.py"],
        cwd=tmp_path,
        env=shed.env,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    try:
        wait_until(lambda: shows(b"(Pdb) "))
        os.write(ours, b"x += 1\nuntil 4\n")
        wait_until(lambda: shows(b"x is 42"))  # The log goes on while the user steps.
        os.write(ours, b"continue\n")
        wait_until(lambda: shows(b"Completed"))
        assert train.wait(60) == 0
    finally:
        train.kill()
        os.close(ours)
        os.close(theirs)


def test_a_job_that_nobody_attaches_to_goes_on_past_all_its_breakpoints(shed):
    script = "import pdb\nfor step in range(3):\n    pdb.set_trace()\nprint('done')"
    name = shed.run(script, Environment={"TRAINSHED_BREAKPOINT_WAIT_S": "0.01"})

    assert shed.log(name).count(PAUSED) == shed.log(name).count("Nobody attached") == 1
    assert shed.printed(name)[-1] == "done"


def test_a_running_job_that_is_not_paused_is_left_alone(shed):
    name = shed.hold()
    done = shed.cli("debug", name, input="")
    shed.release(name)

    assert done.returncode
    assert "is not waiting at a breakpoint" in done.stderr


@pytest.mark.full
def test_a_strict_job_fails_as_on_aws(new_shed):
    assert "BdbQuit" in new_shed(OWN_IMAGE).failure(SCRIPT, options={"strict": True})


@pytest.mark.full
@pytest.mark.parametrize("config", ['isolation = "process"', "warm_starts = true"])
def test_plain_and_warm_jobs_can_be_attached_to(new_shed, config):
    shed = new_shed(config)
    for _ in range(2):
        name = shed.submit("try:\n    1 / 0\nexcept Exception:\n    import pdb; pdb.post_mortem()")
        shed.wait_for_log(name, PAUSED)
        assert "(Pdb) 42" in shed.cli("debug", name, input="p 6 * 7\nc\n").stdout
        assert shed.wait(name)["TrainingJobStatus"] == "Completed"
