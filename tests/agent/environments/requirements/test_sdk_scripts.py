"""The requirements of ModelTrainer and @remote go into a layer, and the SDK's own pip command is left out."""

from pathlib import Path

import pytest

from support.components import python_of
from support.wheels import make_wheel, offline_variables

LAUNCHER = Path(__file__).with_name("sdk_launcher.py")


@pytest.fixture
def launch(shed, tmp_path):
    make_wheel(tmp_path / "wheels", "tinydep")
    make_wheel(tmp_path / "wheels", "threadpoolctl", "99.0")
    (tmp_path / "work").mkdir()

    def run(sdk, *checks):
        variables = offline_variables(tmp_path / "wheels")
        done = shed.cli("run", python_of(sdk), LAUNCHER, *checks, env=variables, cwd=tmp_path / "work")
        assert done.returncode == 0, done.stdout + done.stderr
        assert done.stdout.count("passed: ") == len(checks)

    return run


def test_model_trainers_second_job_installs_nothing(launch):
    launch("sdk-v3", "model_trainer")


@pytest.mark.full
@pytest.mark.parametrize("sdk", ["sdk-v2", "sdk-v3"])
def test_every_way_to_give_the_sdk_requirements(launch, sdk):
    launch(
        sdk, "model_trainer", "archive", "own_install", "remote", "remote_after_commands", "remote_failure"
    )


@pytest.mark.full
def test_codeartifact_is_not_asked(launch):
    launch("sdk-v3", "codeartifact")
