"""Application Auto Scaling, as far as programs call it for an endpoint's variants.

A program registers a variant as a scalable target, with a least and a most number of instances, and then gives it
policies. Both are kept in the endpoint's record, and are deleted with it. Registering brings the number of
instances within those limits. Policies are only stored, since one machine gains nothing from more replicas under load.
"""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial

from aiohttp import web
from msgspec.structs import replace

from trainshed.model.account import ACCOUNT
from trainshed.model.inference.endpoints.records import Endpoint, EndpointStatus, ScalableTarget
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.shapes import Document, ServiceModel
from trainshed.service.access import Access
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.results.ownership import require_control
from trainshed.store.database import Database
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.json_rpc import json_response, operation_of

_SERVICE = "application-autoscaling"
_MODEL = ServiceModel(_SERVICE)
_DIMENSION = "sagemaker:variant:DesiredInstanceCount"
_RESOURCE_ID = re.compile("endpoint/([^/]+)/variant/([^/]+)")
_ROLE = f"arn:aws:iam::{ACCOUNT}:role/AWSServiceRoleForApplicationAutoScaling_SageMakerEndpoint"
_MAX_POLICIES = 50  # For each target, as on AWS.

Handler = Callable[[Call, Document], Awaitable[Document]]


@dataclass
class AutoScalingApi:
    """Keeps scalable targets and their policies."""

    endpoints: Endpoints
    database: Database

    @cached_property
    def operations(self) -> dict[str, tuple[Access, Handler]]:
        """Each operation's access class and handler, by its name."""
        return {
            "RegisterScalableTarget": (Access.WRITE, self._register_target),
            "DeregisterScalableTarget": (Access.WRITE, self._deregister_target),
            "DescribeScalableTargets": (Access.READ, self._describe_targets),
            "PutScalingPolicy": (Access.WRITE, self._put_policy),
            "DeleteScalingPolicy": (Access.WRITE, self._delete_policy),
            "DescribeScalingPolicies": (Access.READ, self._describe_policies),
        }

    def route(self, call: Call) -> Route:
        operation = operation_of(call, self.operations, service=_SERVICE)
        access, _ = self.operations[operation]
        return Route(operation, access, partial(self._answer, operation))

    async def _answer(self, operation: str, call: Call) -> web.Response:
        _, handler = self.operations[operation]
        request = _MODEL.parse(operation, call.body).request
        dimension = request.get("ScalableDimension", _DIMENSION)
        if request["ServiceNamespace"] != "sagemaker" or dimension != _DIMENSION:
            raise InvalidRequest(
                f"Of Application Auto Scaling, trainshed serves only {_DIMENSION}.",
                f"To send all its calls to AWS, use `trainshed run --pass-through {_SERVICE}`.",
            )
        return json_response(await handler(call, request))

    async def _register_target(self, call: Call, request: Document) -> Document:
        """Add a target or change its limits, and bring the variant's number of instances within them."""
        endpoint, variant_name = self._endpoint_to_change(call, request)
        variant = endpoint.shown.variant(variant_name)  # As DescribeEndpoint shows it.
        if variant is None or variant.serverless:
            raise InvalidRequest(
                f"The endpoint {endpoint.name} has no variant {variant_name} with instances."
            )
        if endpoint.state is not EndpointStatus.IN_SERVICE:
            raise InvalidRequest(f"The endpoint {endpoint.name} must be InService.")

        target = endpoint.scalable_targets.get(variant_name)
        if target is None:
            if "MinCapacity" not in request or "MaxCapacity" not in request:
                raise InvalidRequest("A new scalable target needs a MinCapacity and a MaxCapacity.")
            target = ScalableTarget(min_count=0, max_count=0, created_at=time.time())  # Filled in below.
        target = replace(
            target,
            min_count=request.get("MinCapacity", target.min_count),
            max_count=request.get("MaxCapacity", target.max_count),
        )
        if not 0 <= target.min_count <= target.max_count:
            raise InvalidRequest("MinCapacity must be from 0 to MaxCapacity.")

        count = min(max(variant.count, target.min_count), target.max_count)
        if count != variant.count:
            capacity = {"VariantName": variant_name, "DesiredInstanceCount": count}
            change = {"EndpointName": endpoint.name, "DesiredWeightsAndCapacities": [capacity]}
            await self.endpoints.rescale(change, call.key, token=None)
        await self._save_target(endpoint.name, variant_name, target)
        return {"ScalableTargetARN": _target_arn(endpoint, variant_name)}

    async def _deregister_target(self, call: Call, request: Document) -> Document:
        endpoint, variant_name = self._endpoint_to_change(call, request)
        _registered_target(endpoint, variant_name)  # Raises if there is none.
        await self._save_target(endpoint.name, variant_name, target=None)
        return {}

    async def _put_policy(self, call: Call, request: Document) -> Document:
        endpoint, variant_name = self._endpoint_to_change(call, request)
        target = _registered_target(endpoint, variant_name)
        name = request["PolicyName"]
        resource = f"resource/sagemaker/{request['ResourceId']}"
        arn = f"arn:aws:autoscaling:{endpoint.region}:{ACCOUNT}:scalingPolicy:{resource}:policyName/{name}"
        policy = {"PolicyType": "StepScaling", **request, "PolicyARN": arn, "CreationTime": time.time()}
        policies = {**target.policies, name: policy}
        if len(policies) > _MAX_POLICIES:
            raise AwsError("LimitExceededException", f"A scalable target may have {_MAX_POLICIES} policies.")
        await self._save_target(endpoint.name, variant_name, replace(target, policies=policies))
        return {"PolicyARN": arn, "Alarms": []}

    async def _delete_policy(self, call: Call, request: Document) -> Document:
        endpoint, variant_name = self._endpoint_to_change(call, request)
        target = _registered_target(endpoint, variant_name)
        policies = dict(target.policies)
        if policies.pop(request["PolicyName"], None) is None:
            raise AwsError("ObjectNotFoundException", f"There is no scaling policy {request['PolicyName']}.")
        await self._save_target(endpoint.name, variant_name, replace(target, policies=policies))
        return {}

    async def _describe_targets(self, call: Call, request: Document) -> Document:
        wanted_ids = request.get("ResourceIds")
        described = []
        for endpoint in self.endpoints.all():
            for variant_name, target in endpoint.scalable_targets.items():
                resource_id = f"endpoint/{endpoint.name}/variant/{variant_name}"
                if wanted_ids and resource_id not in wanted_ids:
                    continue
                described.append(
                    {
                        "ServiceNamespace": "sagemaker",
                        "ResourceId": resource_id,
                        "ScalableDimension": _DIMENSION,
                        "MinCapacity": target.min_count,
                        "MaxCapacity": target.max_count,
                        "RoleARN": _ROLE,
                        "CreationTime": target.created_at,
                        "ScalableTargetARN": _target_arn(endpoint, variant_name),
                    }
                )
        return {"ScalableTargets": described}

    async def _describe_policies(self, call: Call, request: Document) -> Document:
        policies: list[Document] = []
        for endpoint in self.endpoints.all():
            for target in endpoint.scalable_targets.values():
                policies += target.policies.values()
        if "ResourceId" in request:
            policies = [policy for policy in policies if policy["ResourceId"] == request["ResourceId"]]
        if request.get("PolicyNames"):
            policies = [policy for policy in policies if policy["PolicyName"] in request["PolicyNames"]]
        return {"ScalingPolicies": policies}

    def _endpoint_to_change(self, call: Call, request: Document) -> tuple[Endpoint, str]:
        """Return the endpoint and the variant's name that the ResourceId names, if the caller may change them."""
        parts = _RESOURCE_ID.fullmatch(request["ResourceId"])
        if parts is None:
            raise InvalidRequest("The ResourceId must have the form endpoint/NAME/variant/NAME.")
        endpoint_name, variant_name = parts.groups()
        endpoint = self.endpoints.get(endpoint_name)
        require_control(call.key, endpoint_name, endpoint.submitter, action="scale")
        return endpoint, variant_name

    async def _save_target(
        self, endpoint_name: str, variant_name: str, target: ScalableTarget | None
    ) -> None:
        """Store a variant's target durably, or remove it if `target` is None."""
        targets = dict(self.endpoints.get(endpoint_name).scalable_targets)
        if target is None:
            del targets[variant_name]
        else:
            targets[variant_name] = target
        self.endpoints.update(endpoint_name, scalable_targets=targets)
        await self.database.durable()


def _registered_target(endpoint: Endpoint, variant_name: str) -> ScalableTarget:
    if variant_name not in endpoint.scalable_targets:
        raise AwsError(
            "ObjectNotFoundException",
            f"The variant {variant_name} of {endpoint.name} is not registered as a scalable target.",
        )
    return endpoint.scalable_targets[variant_name]


def _target_arn(endpoint: Endpoint, variant_name: str) -> str:
    return f"arn:aws:{_SERVICE}:{endpoint.region}:{ACCOUNT}:scalable-target/{endpoint.name}-{variant_name}"
