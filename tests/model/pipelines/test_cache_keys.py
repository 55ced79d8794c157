"""Which places in a step's request count as its inputs."""

import pytest

from trainshed.model.pipelines.cache_keys import Input, inputs_of

URI = "s3://bucket/data"


@pytest.mark.parametrize("users_map", ["HyperParameters", "StaticHyperParameters", "Environment"])
@pytest.mark.parametrize("name", ["ModelName", "CheckpointConfig"])
def test_a_users_key_that_is_named_like_a_field_is_still_an_input(users_map, name):
    assert set(inputs_of({users_map: {name: URI}})) == {Input(URI)}


def test_outputs_and_tags_are_no_inputs():
    request = {"CheckpointConfig": {"S3Uri": URI}, "Tags": [{"Key": "source", "Value": URI}]}
    assert list(inputs_of(request)) == []
