"""Both SDKs' tuners under `trainshed run`, with only loopback in reach."""

import pytest


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_the_sdks_tuner_works_unchanged(launch, version):
    launch(f"sdk-{version}", f"{version}_tuner.py")


@pytest.mark.full
def test_the_trials_of_a_trainer_with_torchrun_run_under_it(launch):
    launch("sdk-v3", "v3_tuner.py", "trials_run_under_torchrun")
