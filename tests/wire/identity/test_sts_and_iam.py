import pytest

from support.s3 import refused
from support.shed import ROLE


def test_caller_is_a_role_that_sagemaker_may_assume(shed):
    identity = shed.client("sts").get_caller_identity()
    kind, name, _ = identity["Arn"].split("/")
    assert (identity["Account"], kind) == ("123456789012", "arn:aws:sts::123456789012:assumed-role")

    iam = shed.client("iam")
    role = iam.get_role(RoleName=name)["Role"]
    assert role["Arn"] == f"arn:aws:iam::123456789012:role/{name}"
    assert role["AssumeRolePolicyDocument"]["Statement"][0]["Principal"] == {
        "Service": "sagemaker.amazonaws.com"
    }
    assert iam.list_roles()["Roles"] == [role]


def test_any_valid_role_exists_and_may_do_anything(shed):
    iam = shed.client("iam")
    arn = iam.get_role(RoleName="My-Role_1")["Role"]["Arn"]
    actions = [f"s3:Action{number}" for number in range(11)]
    results = iam.simulate_principal_policy(PolicySourceArn=arn, ActionNames=actions)["EvaluationResults"]
    assert {r["EvalActionName"]: r["EvalDecision"] for r in results} == dict.fromkeys(actions, "allowed")
    with refused("ValidationError"):
        iam.get_role(RoleName="no spaces")


def test_a_simulation_pages_through_each_action_on_each_resource(shed):
    iam, actions, buckets = shed.client("iam"), ["s3:Get", "s3:Put"], ["arn:aws:s3:::a", "arn:aws:s3:::b"]
    asked = {"PolicySourceArn": ROLE, "ActionNames": actions, "ResourceArns": buckets}
    pages = iam.get_paginator("simulate_principal_policy").paginate(**asked, PaginationConfig={"PageSize": 3})
    found = [[(r["EvalActionName"], r["EvalResourceName"]) for r in p["EvaluationResults"]] for p in pages]
    pairs = [(action, bucket) for action in actions for bucket in buckets]
    assert found == [pairs[:3], pairs[3:]]
    with pytest.raises(iam.exceptions.InvalidInputException):
        iam.simulate_principal_policy(**asked, Marker="nonsense")


def test_other_actions_say_that_they_are_not_served(shed):
    with refused("InvalidAction", "--pass-through iam"):
        shed.client("iam").create_user(UserName="someone")
    with refused("InvalidAction", "sts:GetSessionToken"):
        shed.client("sts").get_session_token()
