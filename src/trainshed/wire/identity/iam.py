"""IAM, as far as the SDKs ask about a job's role. Roles grant nothing here, so every name is a role."""

import base64
import hashlib
import json
import re
from urllib.parse import quote

from trainshed.model.account import ACCOUNT
from trainshed.service.access import Access
from trainshed.wire.http import query
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.xml import iso_time

ROLE_NAME = "SageMakerRole"  # The only role that ListRoles gives. sts.py uses it too.

_TRUST_POLICY = {
    "Version": "2012-10-17",
    "Statement": [
        {"Effect": "Allow", "Principal": {"Service": "sagemaker.amazonaws.com"}, "Action": "sts:AssumeRole"}
    ],
}


def route(call: Call) -> Route:
    return query.route(call, OPERATIONS, service="iam", namespace="https://iam.amazonaws.com/doc/2010-05-08/")


def role_id(name: str) -> str:
    """Return an id in AWS's form, which is always the same for one name."""
    return "AROA" + base64.b32encode(hashlib.sha256(name.encode()).digest()).decode()[:17]


def _get_role(_call: Call, form: query.Form) -> dict[str, object]:
    name = form.get("RoleName", "")
    if not re.fullmatch(r"[\w+=,.@-]{1,64}", name, re.ASCII):
        raise AwsError("ValidationError", "RoleName must be 1 to 64 letters, digits or any of +=,.@_-")
    return {"Role": _role(name)}


def _list_roles(_call: Call, form: query.Form) -> dict[str, object]:
    roles = [_role(ROLE_NAME)] if form.get("PathPrefix", "/") == "/" else []
    return {"Roles": {"member": roles}, "IsTruncated": False}


def _simulate_principal_policy(_call: Call, form: query.Form) -> dict[str, object]:
    """Answer that every action is allowed on every resource, a page at a time."""
    actions = query.members(form, "ActionNames")
    resources = query.members(form, "ResourceArns") or ["*"]
    marker = form.get("Marker", "0")
    max_items = form.get("MaxItems", "100")
    is_valid_marker = re.fullmatch(r"\d{1,9}", marker)
    is_valid_page_size = re.fullmatch(r"1000|[1-9]\d{0,2}", max_items)  # From 1 to 1000.
    if not is_valid_marker or not is_valid_page_size:
        raise AwsError("InvalidInput", "MaxItems must be from 1 to 1000, and Marker the previous page's.")
    # There is a result for each pair of an action and a resource. The marker counts the pairs already answered.
    count = len(actions) * len(resources)
    end = min(int(marker) + int(max_items), count)
    results = []
    for number in range(int(marker), end):
        action_index, resource_index = divmod(number, len(resources))
        results.append(
            {
                "EvalActionName": actions[action_index],
                "EvalResourceName": resources[resource_index],
                "EvalDecision": "allowed",
            }
        )
    page: dict[str, object] = {"EvaluationResults": {"member": results}, "IsTruncated": end < count}
    if end < count:
        page["Marker"] = str(end)
    return page


def _role(name: str) -> dict[str, object]:
    return {
        "Path": "/",
        "RoleName": name,
        "RoleId": role_id(name),
        "Arn": f"arn:aws:iam::{ACCOUNT}:role/{name}",
        "CreateDate": iso_time(0),
        "AssumeRolePolicyDocument": quote(json.dumps(_TRUST_POLICY)),
    }


OPERATIONS: dict[str, tuple[Access, query.Action]] = {
    "GetRole": (Access.ANY_KEY, _get_role),
    "ListRoles": (Access.ANY_KEY, _list_roles),
    "SimulatePrincipalPolicy": (Access.ANY_KEY, _simulate_principal_policy),
}
