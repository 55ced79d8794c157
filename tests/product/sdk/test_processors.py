"""The processors of both SDKs, with only loopback in reach."""

import pytest

from support.components import program
from support.sdk.launchers import Launcher
from support.wheels import make_wheel, offline_variables


class WithWheels(Launcher):
    def prepare(self, offline):
        make_wheel(offline.folder / "wheels", "tinydep")
        offline.variables |= offline_variables(offline.folder / "wheels")


class WithSpark(Launcher):
    def prepare(self, offline):
        program("java")
        offline.map_image("*spark*", "heavy")


QUICK = ("check_a_source_folder_runs_with_its_requirements", "check_a_failure_raises", "check_local_mode")
SLOW = ("check_every_way_to_wait_ends_with_the_job",)
FULL = [pytest.mark.full]
V2 = WithWheels("processors.py", "sdk-v2")
V3 = WithWheels("processors.py", "sdk-v3")


@pytest.mark.parametrize(
    "check",
    [
        *V2.checks(*QUICK),
        *V2.checks(*SLOW, "check_the_frameworks_own_processors", marks=FULL),
        *V3.checks(*QUICK),
        *V3.checks(*SLOW, marks=FULL),
        *WithSpark("processors.py", "sdk-v2").checks("check_spark", marks=FULL),
        *WithSpark("processors.py", "sdk-v3").checks("check_spark", marks=FULL),
    ],
)
def test_processor(run_check, check):
    run_check(check)
