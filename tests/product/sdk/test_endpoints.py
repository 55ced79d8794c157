"""Endpoints through both SDKs, with only loopback in reach."""

import pytest

from support.sdk.launchers import Launcher

V2 = Launcher("v2_endpoints.py", "sdk-v2")
V3 = Launcher("v3_endpoints.py", "sdk-v3")


@pytest.mark.parametrize("check", [*V2.checks(), *V3.checks(marks=[pytest.mark.full])])
def test_endpoints(run_check, check):
    run_check(check)
