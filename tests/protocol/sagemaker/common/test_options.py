"""The options header, which the Create requests of all kinds share."""

import json

import pytest

from trainshed.model.resources import OWNER, Submitter
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.model.create import parse_model_request
from trainshed.protocol.sagemaker.transform.create import parse_create_request

MEMBER = Submitter("ana", "ANAS-KEY")


def model_options(header, submitter):
    body = json.dumps({"ModelName": "m", "PrimaryContainer": {"Image": "mine"}}).encode()
    return parse_model_request(
        body, options_header=header, region="us-east-1", submitter=submitter, now=0, find_package=None
    ).model.options


def transform_options(header, submitter):
    request = {
        "TransformJobName": "t",
        "ModelName": "m",
        "TransformInput": {"DataSource": {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": "s3://b/in"}}},
        "TransformOutput": {"S3OutputPath": "s3://b/out"},
        "TransformResources": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
    }
    body = json.dumps(request).encode()
    return parse_create_request(
        body, options_header=header, region="us-east-1", submitter=submitter
    ).spec.options


@pytest.mark.parametrize("options_of", [model_options, transform_options])
def test_only_the_owner_may_give_the_path_of_a_servers_conda_environment(options_of):
    by_path = json.dumps({"conda_environment": "/opt/conda"})
    by_name = json.dumps({"conda_environment": "science"})

    assert options_of(by_path, OWNER).conda_environment == "/opt/conda"
    assert options_of(by_name, MEMBER).conda_environment == "science"
    with pytest.raises(InvalidRequest, match="Only the owner's key may give the path"):
        options_of(by_path, MEMBER)
