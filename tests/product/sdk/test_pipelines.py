"""The pipelines of both SDKs, with only loopback in reach."""

import pytest

from support.components import ROOT, python_of
from support.sdk.launchers import Launcher
from support.shed import TRAINSHED


class WithCommand(Launcher):
    def prepare(self, offline):
        offline.variables["TEST_TRAINSHED"] = TRAINSHED


QUICK = (
    "check_waits_end_with_the_execution_and_a_failure_shows_its_cause",
    "check_waits_end_when_the_execution_is_stopped",
    "check_a_local_pipeline_runs_on_the_service_and_prints_its_logs",
)
SLOW = (
    "check_functions_pass_results_to_steps_and_conditions",
    "check_functions_in_a_local_pipeline",
    "check_the_local_client_describes_what_steps_made",
    "check_a_model_is_repacked_with_its_inference_code",
    "check_a_rerun_takes_the_edited_code_in_each_form_that_the_sdk_uploads",
)
FULL = [pytest.mark.full]
V2 = WithCommand("pipelines.py", "sdk-v2")
V3 = WithCommand("pipelines.py", "sdk-v3")


@pytest.mark.parametrize("check", [*V2.checks(*QUICK), *V2.checks(*SLOW, marks=FULL), *V3.checks(marks=FULL)])
def test_pipeline(run_check, check):
    run_check(check)


@pytest.mark.full
def test_the_example_registers_its_model(offline):
    done = offline(TRAINSHED, "run", python_of("sdk-v2"), ROOT / "examples/pipeline/launch.py")

    assert done.returncode == 0, done.stdout
    assert "check: Succeeded\nregister-RegisterModel: Succeeded\n" in done.stdout
