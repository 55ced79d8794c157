"""A tuning job neither crowns a diverged trial nor wastes its trials."""

import sys

from support.shed import BUCKET
from support.tuning import (
    code_of,
    listed,
    objective,
    start_tuning,
    trials_of,
    tuning_request,
    wait_for_tuning,
)
from support.waiting import wait_until
from trainshed.client.service.connection import Connection

FIRST_WAITS = "if hp['x'] == 1: gate.wait()\nprint('loss=1')"


def first_trial(shed, name):
    [trial] = wait_until(lambda: trials_of(shed, name))
    shed.wait_for_log(trial["TrainingJobName"], "at the gate")
    return trial["TrainingJobName"]


def test_a_diverged_trial_has_no_result(shed):
    script = "for loss in ([0.9, 0.2, 'nan'], [0.9, 0.4])[hp['x']]: print(f'loss={loss}')"
    name = start_tuning(shed, script, listed(x=[0, 1]))

    tuning = wait_for_tuning(shed, name)

    assert objective(tuning["BestTrainingJob"]) == 0.4
    assert [objective(trial) for trial in trials_of(shed, name)] == [None, 0.4]


def test_each_tensorflow_trial_has_a_model_dir_of_its_own(shed):
    script = "import os, sys\nprint(sys.argv[2], os.environ['SM_HP_MODEL_DIR'])\nprint('loss=1')"
    algorithm = {
        "TrainingImage": "763104351884.dkr.ecr.us-east-1.amazonaws.com/tensorflow-training:2.16-cpu-py310",
        "TrainingInputMode": "File",
        "MetricDefinitions": [{"Name": "loss", "Regex": r"loss=(\S+)"}],
    }
    name = start_tuning(
        shed,
        script,
        listed(x=[0, 1]),
        static={"model_dir": '"s3://team/tuned"'},
        definition={"AlgorithmSpecification": algorithm},
        options={"interpreter": sys.executable, "own_python": True},
    )

    wait_for_tuning(shed, name)

    first, second = (trial["TrainingJobName"] for trial in trials_of(shed, name))
    for trial in (first, second):
        assert f"s3://team/tuned/{trial}/model s3://team/tuned/{trial}/model" in shed.printed(trial)


def test_a_typo_in_the_config_costs_no_trial(new_shed):
    shed = new_shed()
    name = start_tuning(shed, FIRST_WAITS, listed(x=[1, 2, 3]), parallel=1)
    first = first_trial(shed, name)
    (shed.home / "config.toml").write_text("slot = 2")
    shed.release(first)

    assert wait_for_tuning(shed, name)["TrainingJobStatusCounters"]["Completed"] == 3


def test_it_gives_up_after_five_trials_that_could_not_train(shed):
    output = {"OutputDataConfig": {"S3OutputPath": f"s3://no-{BUCKET}/"}}
    name = start_tuning(shed, "pass", listed(x=range(20)), definition=output)

    tuning = wait_for_tuning(shed, name)

    assert tuning["HyperParameterTuningJobStatus"] == "Failed"
    assert "the other 15 were not started" in tuning["FailureReason"]
    assert "does not exist" in tuning["FailureReason"]


def test_a_revoked_key_starts_no_more_trials(new_shed):
    shed = new_shed()
    key = shed.connection.call_api("POST", "/_trainshed/keys", {"name": "guest"})
    guest = Connection(shed.endpoint, key["access_key_id"], key["secret"], "us-east-1")
    request = tuning_request(listed(x=[1, 2, 3]), parallel=1, static=code_of(shed, FIRST_WAITS))
    guest.sagemaker("CreateHyperParameterTuningJob", request)
    name = request["HyperParameterTuningJobName"]
    first = first_trial(shed, name)

    shed.connection.call_api("DELETE", "/_trainshed/keys", {"name": "guest"})
    shed.release(first)

    assert wait_for_tuning(shed, name)["HyperParameterTuningJobStatus"] == "Stopped"
    assert [trial["TrainingJobStatus"] for trial in trials_of(shed, name)] == ["Completed"]
