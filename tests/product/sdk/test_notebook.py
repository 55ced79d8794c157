"""Notebooks, which connect by themselves and do not run under `trainshed run`."""

import sys
import sysconfig

import pytest

from support.components import ROOT, python_like_ours, python_of
from support.sdk.launchers import Launcher
from support.shed import TRAINSHED


class Kernel(Launcher):
    def command(self):
        python_like_ours(self.sdk)
        (packages,) = (ROOT / ".envs" / self.sdk).glob("lib/*/site-packages")
        return [sys.executable, self.path, packages]


class LateConnection(Launcher):
    def prepare(self, offline):
        offline.variables["AWS_DEFAULT_REGION"] = "us-east-1"

    def command(self):
        notebook = [python_of(self.sdk), self.path, sysconfig.get_path("purelib")]
        # The service is started first, since the SDK's Python only borrows trainshed.
        return ["sh", "-c", '"$0" env > /dev/null && exec "$@"', TRAINSHED, *notebook]


@pytest.mark.parametrize("check", Kernel("kernel.py", "sdk-v3").checks())
def test_a_real_kernel(run_check, check):
    run_check(check)


@pytest.mark.full
@pytest.mark.parametrize("check", LateConnection("notebook.py", "sdk-v2").checks())
def test_connect_after_the_sdk_is_imported(run_check, check):
    run_check(check)
