"""The fixes that `why` gives to the users of each SDK, of boto3 and of the AWS CLI are in their words, and work."""

import json

import pytest

from support.components import ROOT, aws_cli
from support.fixes import change_settings
from support.sdk.launchers import Launcher
from support.shed import BUCKET, ROLE, TRAINSHED, archive, resources, unique
from support.wheels import make_wheel, offline_variables

WANTS_BATCH_SIZE = (
    "import argparse; p = argparse.ArgumentParser(); p.add_argument('--batch-size'); p.parse_args()"
)


class Mistakes(Launcher):
    def prepare(self, offline):
        wheel = make_wheel(offline.folder / "wheels", "gadget")
        support = offline.folder / "path" / "support"
        support.mkdir(parents=True)
        (support / "fixes.py").symlink_to(ROOT / "tests/support/fixes.py")
        offline.variables |= offline_variables(wheel.parent)
        offline.variables |= {"PYTHONPATH": str(support.parent), "TRAINSHED_COMMAND": TRAINSHED}


@pytest.mark.full
@pytest.mark.parametrize(
    "check", [*Mistakes("mistakes.py", "sdk-v2").checks(), *Mistakes("mistakes.py", "sdk-v3").checks()]
)
def test_the_fix_for_a_mistake_works(run_check, check):
    run_check(check)


def request_with_a_misspelt_hyperparameter(shed):
    code = shed.put(f"{unique()}.tar.gz", archive({"t.py": WANTS_BATCH_SIZE}))
    return {
        "TrainingJobName": unique(),
        "RoleArn": ROLE,
        "AlgorithmSpecification": {"TrainingImage": "trainshed", "TrainingInputMode": "File"},
        "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/"},
        "ResourceConfig": resources(),
        "StoppingCondition": {"MaxRuntimeInSeconds": 600},
        "HyperParameters": {
            "sagemaker_program": "t.py",
            "sagemaker_submit_directory": code,
            "batch_size": "4",
        },
    }


def fix_for(shed, name):
    shed.wait(name)
    return json.loads(shed.cli("why", name, "--json").stdout)["fix"]


def test_boto3_is_told_the_field_of_its_request(shed):
    request = request_with_a_misspelt_hyperparameter(shed)
    shed.client("sagemaker").create_training_job(**request)
    change_settings(fix_for(shed, request["TrainingJobName"]), request)
    request["TrainingJobName"] = unique()
    shed.client("sagemaker").create_training_job(**request)
    assert shed.wait(request["TrainingJobName"])["TrainingJobStatus"] == "Completed"


@pytest.mark.full
def test_the_aws_cli_is_told_its_flag(shed):
    request = request_with_a_misspelt_hyperparameter(shed)
    shed.cli(
        "run",
        aws_cli(),
        "sagemaker",
        "create-training-job",
        "--cli-input-json",
        json.dumps(request),
        check=True,
    )
    assert fix_for(shed, request["TrainingJobName"]) == (
        'In `--hyper-parameters`, replace `"batch_size"` with `"batch-size"`. Then submit the job again.'
    )
