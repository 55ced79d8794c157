"""The routes that list and show the registry's groups and packages, approve them, and give an endpoint's origin."""

import asyncio
import time
from typing import Annotated

from msgspec import Meta, Struct

from trainshed.model.errors import NotFound
from trainshed.model.inference.packages import Approval
from trainshed.model.resources import Kind, Ref, parse_arn
from trainshed.protocol.sagemaker.registry.requests import PackageRequest
from trainshed.service.commands import package_summaries
from trainshed.service.commands.endpoint_summaries import find_endpoint
from trainshed.wire.api.parameters import Answer, read_body
from trainshed.wire.http.call import Call

_VERSIONS_SHOWN = 500


class _Decision(Struct):
    approval: Approval
    description: Annotated[str, Meta(max_length=1024)] = ""


async def list_models(call: Call) -> Answer:
    """Return every group, and the packages that have none, newest first."""
    registry = call.service.registry
    groups = []
    for group in sorted(registry.groups.table.all(), key=lambda group: group.created_at, reverse=True):
        groups.append(package_summaries.summarize_group(registry, group))
        await asyncio.sleep(0)  # Lets other requests run, since there may be many groups.
    packages = [package_summaries.summarize(registry.packages.get(name)) for name in registry.unversioned()]
    return {"now": time.time(), "groups": groups, "packages": packages}


async def describe(call: Call) -> Answer:
    """Return a group with its newest `versions`, or else a package's details. The name may be an ARN."""
    service, registry = call.service, call.service.registry
    group = Ref(Kind.MODEL_PACKAGE_GROUP, call.name)
    ref = parse_arn(call.name)
    if ref is None:
        ref = group if service.store.catalog.exists(group) else Ref(Kind.MODEL_PACKAGE, call.name)
    if ref.kind is Kind.MODEL_PACKAGE_GROUP:
        names = registry.versions(ref.name)[:_VERSIONS_SHOWN]
        return {
            **package_summaries.summarize_group(registry, registry.groups.get(ref.name)),
            "now": time.time(),
            "versions": [package_summaries.summarize(registry.packages.get(name)) for name in names],
        }
    if ref.kind is not Kind.MODEL_PACKAGE or not service.store.catalog.exists(ref):
        raise NotFound(
            f"There is no model package or group named {call.name!r}.", "`trainshed models` lists them."
        )
    return await package_summaries.details(service, registry.packages.get(ref.name), call.key)


async def decide(call: Call) -> Answer:
    """Set a package's approval, and return its summary."""
    registry, decision = call.service.registry, read_body(call, _Decision)
    name = registry.package(call.name).name
    request = {"ApprovalDescription": decision.description}
    update = PackageRequest(request, fields={}, approval=decision.approval, notices=(), repacked={})
    await registry.update(name, update, by=call.key)
    return package_summaries.summarize(registry.packages.get(name))


async def endpoint_origin(call: Call) -> Answer:
    """Return, for each of an endpoint's models, the jobs and files that it came from."""
    endpoint = find_endpoint(call.service.endpoints, call.name, call.key)
    return {"models": await package_summaries.endpoint_origin(call.service, endpoint)}
