"""The reading of CreateProcessingJob requests."""

import json
from pathlib import PurePosixPath

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.processing import ROOT, request, s3_input, s3_output
from trainshed.model.data.locations import S3Location
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import ServiceAccess
from trainshed.model.plans.planning import plan_host
from trainshed.model.resources import OWNER, Submitter
from trainshed.model.settings.config import Config
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.processing.create import parse_create_request

URI = "s3://bucket/data"
ATHENA = {"Catalog": "c", "Database": "d", "QueryString": "q", "OutputS3Uri": URI, "OutputFormat": "JSON"}
REDSHIFT = {
    **dict.fromkeys(("ClusterId", "Database", "DbUser", "QueryString"), "a"),
    "ClusterRoleArn": "arn:aws:iam::123456789012:role/a",
    "OutputS3Uri": URI,
    "OutputFormat": "CSV",
}


def parse(document, submitter=OWNER, options=None):
    body = json.dumps(document).encode()
    return parse_create_request(body, options_header=options, region="us-east-1", submitter=submitter).spec


def query(**definition):
    return {"inputs": [{"InputName": "a", "DatasetDefinition": definition}]}


def image(repository):
    return {"AppSpecification": {"ImageUri": f"205585389593.dkr.ecr.us-east-1.amazonaws.com/{repository}"}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (query(AthenaDatasetDefinition=ATHENA), "inputs from Athena"),
        (query(RedshiftDatasetDefinition=REDSHIFT), "inputs from Redshift"),
        (
            {"outputs": [{"OutputName": "a", "FeatureStoreOutput": {"FeatureGroupName": "g"}}]},
            "Feature Store",
        ),
        (image("sagemaker-clarify-processing:1.0"), "SageMaker Clarify"),
        (image("sagemaker-model-monitor-analyzer"), "SageMaker Model Monitor"),
        ({"inputs": [{"InputName": "a"}]}, "needs an S3Input"),
        ({"inputs": [s3_input("a", URI), s3_input("a", URI, "b")]}, "InputName 'a' is given 2 times"),
        ({"inputs": [s3_input("a", URI, S3CompressionType="Gzip")]}, "is for Pipe mode"),
        ({"inputs": [s3_input("a", URI, "../model")]}, "must begin with /opt/ml/processing/"),
        ({"inputs": [s3_input("a", URI, LocalPath=f"{ROOT}2")]}, "must begin with /opt/ml/processing/"),
        ({"outputs": [s3_output("a/b", URI)]}, "cannot be the name of a folder"),
        ({"ProcessingResources": {"ClusterConfig": {"VolumeSizeInGB": 1}}}, "InstanceType"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(fields, words):
    with pytest.raises(InvalidRequest, match=words):
        parse(request(**fields))


def test_what_has_no_effect_is_reported_and_the_sdks_defaults_are_not():
    network = {"EnableInterContainerTrafficEncryption": False, "EnableNetworkIsolation": True}
    quiet = parse(request(NetworkConfig=network))
    network["VpcConfig"] = {"Subnets": ["a"], "SecurityGroupIds": ["b"]}

    loud = parse(request(NetworkConfig=network, Novel=1), options='{"warm": true}')

    assert (quiet.notices, quiet.network_isolation) == ((), True)
    for notice, word in zip(loud.notices, ("warm", "VpcConfig", "Novel"), strict=True):
        assert word in notice


def places_in(value):
    """Yield each container with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


PIECES = ["/", "..", ".", ROOT, "/opt/ml", "s3://", "file://", "a", "\0", "é", "\n", "x" * 130]
VALUES = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=5).map("".join),
    st.lists(st.sampled_from(PIECES), max_size=3).map(lambda pieces: "/".join([ROOT, *pieces])),
    st.sampled_from([None, True, 0, 2, -1, 1.5, [], {}, "Pipe", "Gzip", "ManifestFile", "Continuous"]),
)


@settings(max_examples=400)
@given(st.data())
def test_a_changed_request_is_refused_or_gives_a_plan_that_stays_in_its_own_places(data):
    inputs = [s3_input("a", URI, S3InputMode="File"), s3_input("b", URI, S3InputMode="Pipe")]
    document = request(inputs=inputs, outputs=[s3_output("c", URI)], Environment={"A": "b"})
    for _ in range(data.draw(st.integers(1, 2))):
        container, key = data.draw(st.sampled_from(list(places_in(document))))
        container[key] = data.draw(VALUES)
        if container[key] is None:
            del container[key]

    try:
        spec = parse(document, Submitter("guest", "KEY"))
    except InvalidRequest:
        return

    assert msgspec.json.decode(msgspec.json.encode(spec), type=JobSpec) == spec
    access = ServiceAccess("", "", "")
    plan = plan_host(spec, "algo-1", attempt=1, gpus=(), access=access, config=Config(), service_variables={})
    for each in (*plan.inputs, *plan.outputs):
        path = PurePosixPath(each.path)
        assert path.is_relative_to(ROOT)
        assert ".." not in path.parts
        assert "\0" not in each.path
    locations = [*(channel.source for channel in spec.channels), *spec.destinations.values()]
    assert all(isinstance(location, S3Location) for location in locations)
