"""The types that a request's members may have."""

import json

import pytest

from trainshed.protocol.errors import MalformedRequest
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER


def parsed_weight(weight):
    request = {
        "EndpointName": "scores",
        "DesiredWeightsAndCapacities": [{"VariantName": "A", "DesiredWeight": weight}],
    }
    checked = SAGEMAKER.parse("UpdateEndpointWeightsAndCapacities", json.dumps(request).encode())
    return checked.request["DesiredWeightsAndCapacities"][0]["DesiredWeight"]


@pytest.mark.parametrize("weight", ["heavy", [1], {"a": 1}, True, pytest.param(10**400, id="huge")])
def test_a_float_member_refuses_what_is_no_float(weight):
    with pytest.raises(MalformedRequest, match="desiredWeight' cannot be converted to float"):
        parsed_weight(weight)


@pytest.mark.parametrize("weight", [1, 0.5, "NaN", "Infinity"])
def test_a_float_member_takes_numbers_and_the_texts_that_botocore_sends_for_some(weight):
    assert parsed_weight(weight) == weight
