"""Batch transform through both SDKs, with only loopback in reach."""

import pytest

from support.sdk.launchers import Launcher


class TransformLauncher(Launcher):
    def prepare(self, offline):
        offline.map_image("*scikit-learn*", "sdk-v2")


V2 = TransformLauncher("v2_transformers.py", "sdk-v2")
V3 = TransformLauncher("v3_transformers.py", "sdk-v3")


@pytest.mark.parametrize(
    "check",
    [
        *V2.checks(
            "check_a_join_prints_its_log_and_can_be_attached", "check_local_mode_reads_and_writes_folders"
        ),
        *V2.checks("check_a_failure_is_raised_without_logs", marks=[pytest.mark.full]),
        *V3.checks(marks=[pytest.mark.full]),
    ],
)
def test_transformer(run_check, check):
    run_check(check)
