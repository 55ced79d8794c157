"""CreateTrainingJob requests for tests that need no service."""

import json

from trainshed.model.resources import OWNER, Submitter
from trainshed.protocol.sagemaker.training.create import parse_create_request


def create_request(**overrides):
    return {
        "TrainingJobName": "job",
        "RoleArn": "arn:aws:iam::123456789012:role/trainer",
        "AlgorithmSpecification": algorithm(),
        "OutputDataConfig": {"S3OutputPath": "s3://bucket/out/"},
        "ResourceConfig": resources(),
        **overrides,
    }


def algorithm(**members):
    return {"TrainingImage": "own-image:1", "TrainingInputMode": "File", **members}


def resources(**members):
    return {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 30, **members}


def channel(name="train", uri="s3://bucket/data", source=None, **members):
    s3 = {"S3DataType": "S3Prefix", "S3Uri": uri, **(source or {})}
    return {"ChannelName": name, "DataSource": {"S3DataSource": s3}, **members}


def parse(*, options=None, owner=True, **overrides):
    header = None if options is None else json.dumps(options)
    body = json.dumps(create_request(**overrides)).encode()
    return parse_create_request(
        body,
        options_header=header,
        region="eu-west-1",
        submitter=OWNER if owner else Submitter("guest", "guest"),
    )
