"""Application Auto Scaling for an endpoint's variant, through boto3."""

import pytest
from botocore.exceptions import ClientError

from support.hosting import SERVING_IMAGE, deploy, settled
from support.keys import invite
from support.shed import Shed

pytestmark = pytest.mark.xdist_group("auto-scaling")

POLICY = {
    "PolicyName": "busy",
    "PolicyType": "TargetTrackingScaling",
    "TargetTrackingScalingPolicyConfiguration": {"TargetValue": 5.0},
}


@pytest.fixture(scope="module")
def shed(tmp_path_factory):
    started = Shed(tmp_path_factory.mktemp("home"), SERVING_IMAGE)
    yield started
    started.close()


@pytest.fixture(scope="module")
def endpoint(shed):
    return deploy(shed)


@pytest.fixture
def target(endpoint):
    return {
        "ServiceNamespace": "sagemaker",
        "ResourceId": f"endpoint/{endpoint}/variant/AllTraffic",
        "ScalableDimension": "sagemaker:variant:DesiredInstanceCount",
    }


def test_limits_apply_and_a_policy_is_stored_with_a_notice(shed, endpoint, target):
    scaling = shed.client("application-autoscaling")
    scaling.register_scalable_target(**target, MinCapacity=2, MaxCapacity=3)
    assert settled(shed, endpoint)["ProductionVariants"][0]["CurrentInstanceCount"] == 2
    arn = scaling.put_scaling_policy(**target, **POLICY)["PolicyARN"]
    scaling.register_scalable_target(**target, MinCapacity=1)

    (described,) = scaling.describe_scalable_targets(ServiceNamespace="sagemaker")["ScalableTargets"]
    assert (described["MinCapacity"], described["MaxCapacity"]) == (1, 3)
    (policy,) = scaling.describe_scaling_policies(**target)["ScalingPolicies"]
    assert policy.items() >= {**POLICY, "PolicyARN": arn}.items()
    assert "busy is stored but has no effect" in shed.cli("endpoints", endpoint).stdout

    scaling.delete_scaling_policy(**target, PolicyName="busy")
    assert scaling.describe_scaling_policies(**target)["ScalingPolicies"] == []
    scaling.deregister_scalable_target(**target)
    with pytest.raises(scaling.exceptions.ObjectNotFoundException):
        scaling.put_scaling_policy(**target, **POLICY)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"MinCapacity": 3}, "from 0 to MaxCapacity"),
        ({"ResourceId": "endpoint/absent/variant/AllTraffic"}, "absent"),
        ({"ResourceId": "AllTraffic"}, "must have the form"),
        ({"ServiceNamespace": "ecs"}, "--pass-through"),
    ],
)
def test_a_bad_target_is_refused(shed, target, change, message):
    scaling = shed.client("application-autoscaling")
    with pytest.raises(scaling.exceptions.ValidationException, match=message):
        scaling.register_scalable_target(**{**target, "MinCapacity": 1, "MaxCapacity": 2, **change})


def test_a_member_may_not_scale_the_endpoint_of_another(shed, target):
    _, member = invite(shed)
    with pytest.raises(ClientError, match="may not scale"):
        member.client("application-autoscaling").register_scalable_target(
            **target, MinCapacity=1, MaxCapacity=2
        )
