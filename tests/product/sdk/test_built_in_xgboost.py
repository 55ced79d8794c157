"""Built-in XGBoost through both SDKs, with only loopback in reach."""

import pytest

from support.sdk.launchers import Launcher
from support.sdk.offline import CONFIG


class XGBoostLauncher(Launcher):
    def prepare(self, offline):
        offline.config.write_text(CONFIG)  # Without the usual mapping, whose environment lacks XGBoost.
        offline.map_image("*xgboost*", "xgboost")
        offline.variables["OMP_NUM_THREADS"] = "1"


V2 = XGBoostLauncher("v2_xgboost.py", "sdk-v2")
V3 = XGBoostLauncher("v3_xgboost.py", "sdk-v3")


@pytest.mark.parametrize("check", [*V2.checks(), *V3.checks(marks=[pytest.mark.full])])
def test_built_in_xgboost(run_check, check):
    run_check(check)
