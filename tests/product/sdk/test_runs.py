"""Experiments through both SDKs, with only loopback in reach."""

import pytest

from support.sdk.launchers import Launcher


class RunLauncher(Launcher):
    def prepare(self, offline):
        offline.map_image("*scikit-learn*", self.sdk)


V2 = RunLauncher("experiments.py", "sdk-v2")
V3 = RunLauncher("experiments.py", "sdk-v3")


@pytest.mark.parametrize(
    "check", [*V2.checks(marks=[pytest.mark.full]), *V3.checks(marks=[pytest.mark.full])]
)
def test_run(run_check, check):
    run_check(check)
