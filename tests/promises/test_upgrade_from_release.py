"""Jobs that the released trainshed is running go on under this one. It needs the repository's history."""

import json
import subprocess

import pytest

from support.components import ROOT
from support.homes import Install, trainshed
from support.shed import BUCKET, GATE, NO_ENGINE, Shed, endings
from support.waiting import wait_until

pytestmark = pytest.mark.full

FORMAT_1_COMMIT = "7631cf3"
TRAIN = """
import gate, os
if os.path.exists("/opt/ml/checkpoints/step"):
    print("resumed at", open("/opt/ml/checkpoints/step").read(), flush=True)
else:
    with open("/opt/ml/checkpoints/step", "w") as file:
        file.write("7")
    gate.wait()
with open("/opt/ml/model/weights", "w") as file:
    file.write("trained")
"""


@pytest.fixture
def released(tmp_path):
    packed = subprocess.run(
        ["git", "archive", FORMAT_1_COMMIT, "src/trainshed"], cwd=ROOT, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", tmp_path], input=packed.stdout, check=True)
    return Install(tmp_path / "site", "0.1.0", source=tmp_path / "src" / "trainshed")


def start_jobs(released, home, *names):
    """Return once each job waits at its gate, with its checkpoint in the store."""
    code = home.with_name("code")
    code.mkdir()
    (code / "train.py").write_text(TRAIN)
    (code / "gate.py").write_text(GATE)
    home.mkdir()
    (home / "config.toml").write_text(f"{NO_ENGINE}checkpoint_interval_s = 0.05\nretry_backoff_s = 0\n")
    for name in names:
        flags = ["--name", name, "--max-retries", 1, "--checkpoints", f"s3://{BUCKET}/checkpoints/{name}"]
        released(home, "train", "train.py", "--source-dir", code, "--detach", *flags)
    wait_until(lambda: sum(path.read_bytes() == b"7" for path in home.glob("objects/??/*")) == len(names))
    for name in names:
        wait_until(lambda name=name: "at the gate" in released(home, "logs", name).stdout)


def test_running_jobs_are_adopted_and_resume_from_their_checkpoints(released, elsewhere):
    start_jobs(released, elsewhere, "undisturbed", "interrupted", "lost")
    before = json.loads(released(elsewhere, "status", "--json").stdout)
    assert not (elsewhere / "origin.json").exists()

    after = json.loads(trainshed(elsewhere, "status", "--json").stdout)

    assert (after["pid"] != before["pid"], after["endpoint"]) == (True, before["endpoint"])
    assert (elsewhere / "state.db.format-1").exists()
    assert json.loads(released(elsewhere, "status", "--json").stdout)["pid"] == after["pid"]
    shed = Shed(elsewhere, config=None)
    shed.release("undisturbed")
    shed.inject("interrupted", "interrupt")
    shed.inject("lost", "lose-host")
    assert endings(shed.wait("undisturbed")) == ["succeeded"]
    assert shed.printed("undisturbed") == ["at the gate"]
    for name in ("interrupted", "lost"):
        assert endings(shed.wait(name))[1:] == ["succeeded"]
        assert shed.printed(name) == ["at the gate", "resumed at 7"]
    for name in ("undisturbed", "interrupted", "lost"):
        shed.cli("get", name, cwd=elsewhere.parent, check=True)
        assert shed.artifact(name) == {"weights": b"trained"}


def test_a_backup_from_before_the_upgrade_restores(released, elsewhere, tmp_path):
    start_jobs(released, elsewhere, "running")
    trainshed(elsewhere, "backup", tmp_path / "backup")
    assert not (elsewhere / "state.db.format-1").exists()
    trainshed(elsewhere, "purge", "--yes")

    trainshed(elsewhere, "restore", tmp_path / "backup")

    shed = Shed(elsewhere, config=None)
    assert endings(shed.wait("running")) == ["host_lost", "succeeded"]
    assert shed.printed("running") == ["at the gate", "resumed at 7"]
