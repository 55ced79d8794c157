"""Jobs for built-in XGBoost, which bring data and no code."""

import re

from support.components import python_of
from support.shed import BUCKET, ROLE, channel, resources, unique

REPOSITORY = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-xgboost"
TAG = "3.2-0"  # The environment `xgboost` has this image's version of the library.


def upload(shed, name, files, content_type="text/csv", **fields):
    """Return a channel with these files."""
    prefix = unique()
    for file, content in files.items():
        shed.put(f"{prefix}/{file}", content)
    if content_type:
        fields["ContentType"] = content_type
    return channel(name, f"s3://{BUCKET}/{prefix}/", **fields)


def submit(shed, channels, hyperparameters, *, tag=TAG, hosts=1, options=None, **fields):
    """Start a job. Without `options`, it runs in the environment `xgboost`."""
    name = unique()
    request = {
        "TrainingJobName": name,
        "RoleArn": ROLE,
        "AlgorithmSpecification": {"TrainingImage": f"{REPOSITORY}:{tag}", "TrainingInputMode": "File"},
        "HyperParameters": hyperparameters,
        "InputDataConfig": channels,
        "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/"},
        "ResourceConfig": resources(InstanceCount=hosts),
        "StoppingCondition": {"MaxRuntimeInSeconds": 600},
        # Threads that wait for one another are very slow when the tests keep every core busy.
        "Environment": {"OMP_NUM_THREADS": "1"},
        **fields,
    }
    options = options or {"interpreter": python_of("xgboost"), "own_python": True, "warm": hosts == 1}
    shed.connection.sagemaker("CreateTrainingJob", request, options)
    return name


def completed(shed, name):
    """Wait for the job, insist on its success, and return its description."""
    job = shed.wait(name)
    assert job["TrainingJobStatus"] == "Completed", f"{job.get('FailureReason')}\n{shed.log(name)}"
    return job


def rounds(shed, name, host="algo-1"):
    """Return the scores that each round printed, by its number."""
    lines = re.findall(r"^\[(\d+)\]\t(.*)", shed.log(name, host), re.MULTILINE)
    return {int(number): scores_in(line) for number, line in lines}


def scores_in(line):
    return {name: float(value) for name, value in re.findall(r"([\w@.-]+):(\S+)", line)}
