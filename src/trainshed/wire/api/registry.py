"""The routes of our own API for the model registry, which the CLI and the console call.

They list and show groups and packages, approve packages, and give an endpoint's origin.
"""

import asyncio
import time
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from trainshed.model.errors import NotFound
from trainshed.model.inference.packages import Approval
from trainshed.model.resources import Kind, Ref, parse_arn
from trainshed.protocol.sagemaker.registry.requests import PackageRequest
from trainshed.service.commands.endpoint_summaries import find_endpoint
from trainshed.service.commands.package_summaries import PackageSummaries, summarize, summarize_group
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.registry.actions import Registry
from trainshed.store.store import Store
from trainshed.wire.api.parameters import Answer, read_body
from trainshed.wire.http.call import Call

_VERSIONS_SHOWN = 500


class _Decision(Struct):
    """The body of a request that sets a package's approval."""

    approval: Approval
    description: Annotated[str, Meta(max_length=1024)] = ""


@dataclass
class RegistryRoutes:
    """Lists, describes and approves what is in the registry."""

    store: Store
    registry: Registry
    endpoints: Endpoints
    package_summaries: PackageSummaries

    async def list_models(self, call: Call) -> Answer:
        """Return every group, and the packages that have none, newest first."""
        groups = []
        for group in sorted(
            self.registry.groups.table.all(), key=lambda group: group.created_at, reverse=True
        ):
            groups.append(summarize_group(self.registry, group))
            await asyncio.sleep(0)  # Lets other requests run, since there may be many groups.
        packages = [summarize(self.registry.packages.get(name)) for name in self.registry.unversioned()]
        return {"now": time.time(), "groups": groups, "packages": packages}

    async def describe(self, call: Call) -> Answer:
        """Return a group with its newest `versions`, or else a package's details. The name may be an ARN."""
        group = Ref(Kind.MODEL_PACKAGE_GROUP, call.name)
        ref = parse_arn(call.name)
        if ref is None:  # A plain name means the group of that name, if there is one.
            ref = group if self.store.catalog.exists(group) else Ref(Kind.MODEL_PACKAGE, call.name)
        if ref.kind is Kind.MODEL_PACKAGE_GROUP:
            names = self.registry.versions(ref.name)[:_VERSIONS_SHOWN]
            return {
                **summarize_group(self.registry, self.registry.groups.get(ref.name)),
                "now": time.time(),
                "versions": [summarize(self.registry.packages.get(name)) for name in names],
            }
        if ref.kind is not Kind.MODEL_PACKAGE or not self.store.catalog.exists(ref):
            raise NotFound(
                f"There is no model package or group named {call.name!r}.", "`trainshed models` lists them."
            )
        return await self.package_summaries.details(self.registry.packages.get(ref.name), call.key)

    async def decide(self, call: Call) -> Answer:
        """Set a package's approval, and return its summary."""
        decision = read_body(call, _Decision)
        name = self.registry.package(call.name).name
        # This is an UpdateModelPackage request that changes nothing but the approval.
        request = {"ApprovalDescription": decision.description}
        update = PackageRequest(request, fields={}, approval=decision.approval, notices=(), repacked={})
        await self.registry.update(name, update, by=call.key)
        return summarize(self.registry.packages.get(name))

    async def endpoint_origin(self, call: Call) -> Answer:
        """Return, for each of an endpoint's models, the jobs and files that it came from."""
        endpoint = find_endpoint(self.endpoints, call.name, call.key)
        return {"models": await self.package_summaries.endpoint_origin(endpoint)}
