"""A client with another network, other processes and no sight of the service's folder, over TLS."""

import json
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest

from support.components import ROOT, python_of
from support.machines.cluster import HEAD, ClusterShed, private_network
from support.shed import TRAINSHED

pytestmark = pytest.mark.xdist_group("another-machine")

TRAIN = """
import os, shutil, socket
print("loss=0.5", os.environ.get("TEAM_NOTE"))
shutil.copy("/opt/ml/input/data/train/rows", "/opt/ml/model/")
"""
COMMANDS = f"""
cd "$HOME"; mkdir data; echo 1,2 > data/rows
{TRAINSHED} train train.py --name far --channel train=data >&2
{TRAINSHED} get far >&2
cat far/model/rows
{TRAINSHED} logs far | grep loss=
{TRAINSHED} train fails.py >&2 || {TRAINSHED} why last | grep -c "KeyError: 'label'" | sed 's/^[1-9]$/explained/'
{TRAINSHED} console --no-open | cut -d/ -f1-3
{TRAINSHED} shell far 2>&1 | grep -c "own machine"
ls home 2> /dev/null || echo no home
"""
PROGRAM = """
import os, pathlib, trainshed
os.chdir(pathlib.Path.home())
pathlib.Path("helper.py").write_text("FACTOR = 3")
os.mkdir("data"); pathlib.Path("data/rows").write_text("3,4")
import helper

job = trainshed.Estimator("train.py").fit({"train": "data"}, logs=False)
print((job.download() / "model/rows").read_text(), job.metrics()["loss"][0][1])
print(trainshed.remote(lambda x: x * helper.FACTOR)(2))
with trainshed.RemoteExecutor() as executor:
    print(type(executor.submit(int, "x").exception()).__name__)
"""


@pytest.fixture(scope="module")
def laptop():
    """Runs a command on a new machine, with a member's key."""
    with private_network() as network:
        # The network has no package index from which to build an environment.
        mapping = f'[[images]]\npattern = "*scikit*"\ninterpreter = "{python_of("sdk-v2")}"\n'
        config = f'pass_environment = ["TEAM_*"]\n{mapping}'
        shed = ClusterShed(network, "home", config, ("--host", f"{HEAD}:8443"))
        made, numbers = json.loads(shed.cli("keys", "create", "laptop", "--json").stdout), count(2)

        def run(*command):
            line = network.on_new_machine(number := next(numbers), *command)
            folder = network.folder / f"node{number}"
            shutil.copy(made["ca_file"], folder / "ca.pem")
            (folder / "train.py").write_text(TRAIN)
            (folder / "fails.py").write_text("{}['label']")
            variables = {"TRAINSHED_URL": made["url"], "TRAINSHED_KEY": made["key"], "TEAM_NOTE": "passed"}
            done = network.run(*line, env=variables | {"AWS_CA_BUNDLE": str(network.folder / "ca.pem")})
            assert done.returncode == 0, done.stdout + done.stderr
            jobs = shed.connection.sagemaker("ListTrainingJobs", {"SortOrder": "Descending"})
            newest = jobs["TrainingJobSummaries"][0]["TrainingJobName"]
            assert shed.show(newest)["Trainshed"]["submitted_by"] == "laptop"
            assert not list(Path(folder).rglob("state.db"))
            return done.stdout.splitlines()

        yield run
        shed.close()


def test_the_commands(laptop):
    assert laptop("sh", "-ec", COMMANDS) == [
        "1,2",
        "loss=0.5 passed",
        "explained",
        f"https://{HEAD}:8443",
        "1",
        "no home",
    ]


def test_the_python_api(laptop):
    assert laptop(sys.executable, "-c", PROGRAM) == ["3,4 0.5", "6", "ValueError"]


@pytest.mark.full
def test_an_unchanged_launcher(laptop):
    printed = laptop(TRAINSHED, "run", python_of("sdk-v2"), ROOT / "examples/sklearn/launch.py")

    assert any(line.startswith("Accuracy on") for line in printed)
    assert any("The endpoint reads ten digits as: [" in line for line in printed)
