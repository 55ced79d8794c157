"""The model registry through both SDKs, with only loopback in reach."""

import pytest

from support.sdk.launchers import Launcher
from support.shed import TRAINSHED


class RegistryLauncher(Launcher):
    def prepare(self, offline):
        offline.map_image("*scikit-learn*", "sdk-v2")
        offline.variables["CLI_UNDER_TEST"] = TRAINSHED


V2 = RegistryLauncher("v2_registry.py", "sdk-v2")
V3 = RegistryLauncher("v3_registry.py", "sdk-v3")


@pytest.mark.full
@pytest.mark.parametrize("check", [*V2.checks(), *V3.checks()])
def test_registry(run_check, check):
    run_check(check)
