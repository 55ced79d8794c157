"""Both SDKs' tuners under `trainshed run`, with only loopback in reach."""

import pytest

from support.sdk.launchers import Launcher

V2 = Launcher("v2_tuner.py", "sdk-v2")
V3 = Launcher("v3_tuner.py", "sdk-v3")


@pytest.mark.parametrize(
    "check", [*V2.checks(), *V3.checks(), *V3.checks("trials_run_under_torchrun", marks=[pytest.mark.full])]
)
def test_tuner(run_check, check):
    run_check(check)
