import json
import shlex
import subprocess

import pytest

from support import processing
from support.components import aws_cli
from support.shed import BUCKET, ROLE, TRAINSHED, channel, resources, unique


def test_after_env_the_aws_cli_syncs_a_folder_creates_a_job_and_tails_its_log(shed, tmp_path):
    name = unique("cli")
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/deep/a b.txt").write_text("from the synced folder\n")
    request = {
        "TrainingJobName": name,
        "RoleArn": ROLE,
        "AlgorithmSpecification": {
            "TrainingImage": "own-image",
            "TrainingInputMode": "File",
            "ContainerEntrypoint": ["cat", "/opt/ml/input/data/train/deep/a b.txt"],
        },
        "InputDataConfig": [channel("train", f"s3://{BUCKET}/{name}/data")],
        "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/"},
        "ResourceConfig": resources(),
        "StoppingCondition": {"MaxRuntimeInSeconds": 600},
    }
    (tmp_path / "job.json").write_text(json.dumps(request))
    aws = shlex.quote(aws_cli())
    script = f"""
        eval "$({shlex.quote(TRAINSHED)} env)"
        {aws} s3 sync data s3://{BUCKET}/{name}/data
        {aws} sagemaker create-training-job --cli-input-json file://job.json
        {shlex.quote(TRAINSHED)} wait {name}
        {aws} logs tail /aws/sagemaker/TrainingJobs --log-stream-name-prefix {name}
    """

    done = subprocess.run(["bash", "-ec", script], env=shed.env, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    (line,) = [line for line in done.stdout.splitlines() if line.endswith(" from the synced folder")]
    assert f" {name}/algo-1" in line
    assert "the service's interpreter" in done.stdout


@pytest.mark.full
def test_the_aws_cli_creates_a_processing_job_and_tails_its_log(shed, tmp_path):
    name = unique("cli")
    command = {"ImageUri": "own-image", "ContainerEntrypoint": ["echo", "processed"]}
    (tmp_path / "job.json").write_text(json.dumps(processing.request(name, AppSpecification=command)))
    aws = shlex.quote(aws_cli())
    script = f"""
        eval "$({shlex.quote(TRAINSHED)} env)"
        {aws} sagemaker create-processing-job --cli-input-json file://job.json
        {shlex.quote(TRAINSHED)} wait {name}
        {aws} logs tail /aws/sagemaker/ProcessingJobs --log-stream-name-prefix {name}
    """

    done = subprocess.run(["bash", "-ec", script], env=shed.env, cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout.endswith(" processed\n"), done.stdout + done.stderr
