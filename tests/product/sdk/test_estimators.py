"""SDK v2's estimators and both SDKs' ModelTrainer, with only loopback in reach."""

import re

import pytest

from support.components import ROOT, python_of
from support.sdk.launchers import Launcher
from support.shed import TRAINSHED

FAULTS = ("--interrupt-at-log", "saved 1", "--lose-host-at-log", "saved 2")


@pytest.mark.parametrize("check", Launcher("v2_estimators.py", "sdk-v2").checks())
def test_estimator(run_check, check):
    run_check(check)


@pytest.mark.parametrize(
    "check",
    [
        *Launcher("model_trainer.py", "sdk-v3").checks(),
        *Launcher("model_trainer.py", "sdk-v2").checks(marks=[pytest.mark.full]),
    ],
)
def test_model_trainer(run_check, check):
    run_check(check)


@pytest.mark.parametrize("check", Launcher("v2_faults.py", "sdk-v2", FAULTS).checks())
def test_scheduled_faults(run_check, check):
    run_check(check)


@pytest.mark.full
def test_the_demo_trains_and_serves_a_good_model(offline):
    done = offline(TRAINSHED, "run", python_of("sdk-v2"), ROOT / "examples/sklearn/launch.py")
    assert done.returncode == 0, done.stdout
    assert float(re.search(r"held-out digits: ([\d.]+)%", done.stdout)[1]) > 95
    read, meant = re.findall(r"(?:digits as|meant): +(\[.*\])", done.stdout)
    assert read == meant
