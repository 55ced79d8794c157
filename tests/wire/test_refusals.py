"""What the service turns down at once, and the way on that it names."""

import pytest

from support.s3 import refused
from support.shed import BUCKET, channel, resources, unique
from trainshed.client.service.connection import ServiceError


def test_a_call_that_is_not_served_names_the_next_step(shed):
    with refused("UnsupportedOperation", "run it on AWS"):
        shed.client("sagemaker").list_inference_components()
    with refused("UnsupportedOperation", "--pass-through logs"):
        shed.client("logs").describe_queries()


def test_inside_a_job_such_a_call_is_not_blamed_on_the_key(shed):
    script = (
        "import boto3; boto3.client('sagemaker').create_user_profile(DomainId='d-1', UserProfileName='a')"
    )
    assert "UnsupportedOperation" in shed.failure(script)


def test_an_empty_input_prefix_is_refused_before_there_is_a_job(shed):
    folder, name = unique(), unique()
    near = shed.put(f"{folder}/train/a", "x")
    with pytest.raises(ServiceError, match="No S3 objects found under S3 URL") as refusal:
        shed.submit("pass", name=name, InputDataConfig=[channel("train", f"s3://{BUCKET}/{folder}/trian/")])
    assert refusal.value.code == "ValidationException"
    assert near in str(refusal.value)
    assert not shed.client("sagemaker").list_training_jobs(NameContains=name)["TrainingJobSummaries"]


def test_mxnets_parameter_servers_are_refused_by_name(shed):
    image = "763104351884.dkr.ecr.us-east-1.amazonaws.com/mxnet-training:1.9.0-cpu-py38"
    with pytest.raises(ServiceError, match="MXNet's parameter_server"):
        shed.submit(
            "pass",
            AlgorithmSpecification={"TrainingImage": image, "TrainingInputMode": "File"},
            HyperParameters={"sagemaker_parameter_server_enabled": "true"},
            ResourceConfig=resources(InstanceCount=2),
        )
