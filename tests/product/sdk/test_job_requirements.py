"""The requirements of ModelTrainer and @remote go into a layer, and the SDK's own pip command is left out."""

import pytest

from support.sdk.launchers import Launcher
from support.wheels import make_wheel, offline_variables


class WithWheels(Launcher):
    def prepare(self, offline):
        wheels = offline.folder / "wheels"
        make_wheel(wheels, "tinydep")
        make_wheel(wheels, "threadpoolctl", "99.0")
        offline.variables |= offline_variables(wheels)


V2 = WithWheels("job_requirements.py", "sdk-v2")
V3 = WithWheels("job_requirements.py", "sdk-v3")
SLOW_CHECKS = (
    "check_an_archive",
    "check_the_scripts_own_install",
    "check_remote",
    "check_remote_after_commands",
    "check_a_remote_failure",
    "check_a_pipeline_step",
    "check_a_pipeline_step_after_commands",
)
FULL = [pytest.mark.full]


@pytest.mark.parametrize(
    "check",
    [
        *V3.checks("check_a_trainers_second_job_installs_nothing"),
        *V3.checks(*SLOW_CHECKS, "check_codeartifact_is_not_asked", marks=FULL),
        *V2.checks("check_a_trainers_second_job_installs_nothing", *SLOW_CHECKS, marks=FULL),
    ],
)
def test_requirements(run_check, check):
    run_check(check)
