"""The pipeline steps that register a model or deploy it: RegisterModel, EndpointConfig and Endpoint.

Each class changes a few methods of `OperationWork`, which sends a step's Arguments as a Create request. A `run` is the
record of one attempt of a step, and its `target` is what the step makes. `start` is repeated after a crash, so it must
not make anything twice.
"""

from msgspec.structs import replace

from trainshed.model.inference.endpoints.records import Deployment, Endpoint, EndpointStatus
from trainshed.model.pipelines.definition import Step
from trainshed.model.pipelines.records import StepRun, StepType
from trainshed.model.resources import Kind, Ref, parse_arn
from trainshed.protocol.errors import SageMakerError
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.controllers.pipelines.context import ExecutionContext
from trainshed.service.controllers.pipelines.steps.base import StepFailed, StepStopped
from trainshed.service.controllers.pipelines.steps.operation import OperationWork

_UPDATE_FIELDS = ("EndpointName", "EndpointConfigName", "DeploymentConfig")


class RegisterWork(OperationWork):
    """Adds a version to a model package group, and makes the group if it is missing."""

    async def start(self, run: StepRun) -> StepRun:
        assert run.request is not None
        request: Document = run.request | {"ClientToken": self.context.token_of(run)}
        defaults = {"GeneratedBy": self.context.execution.arn}
        request["MetadataProperties"] = defaults | request.get("MetadataProperties", {})
        if group := request.get("ModelPackageGroupName"):
            # `prepare` gives every request a name, but a version is named after its group.
            del request["ModelPackageName"]
            await self._ensure_group(group)
        answer = await self.context.call(self.api.create, request, run)
        return replace(run, target=parse_arn(answer["ModelPackageArn"]))

    async def describe(self, run: StepRun) -> Document:
        assert run.target is not None
        arn = run.target.arn(self.context.execution.region)
        return await self.context.call("DescribeModelPackage", {"ModelPackageName": arn})

    async def _ensure_group(self, name_or_arn: str) -> None:
        group = parse_arn(name_or_arn) or Ref(Kind.MODEL_PACKAGE_GROUP, name_or_arn)
        try:
            await self.context.call("CreateModelPackageGroup", {"ModelPackageGroupName": group.name})
        except SageMakerError:
            if not self.store.catalog.exists(group):
                raise


class EndpointConfigWork(OperationWork):
    """Creates an endpoint config."""

    def choose_name(self, given: str) -> str:
        """Return the given name if it is free, and else a new one that starts with it, so that a rerun works."""
        if given and not self.store.catalog.exists(Ref(Kind.ENDPOINT_CONFIG, given)):
            return given
        return super().choose_name(given)


class EndpointWork(OperationWork):
    """Creates an endpoint, or updates the one of that name, and waits until the new config is in service.

    An endpoint has up to three deployments of a config: `live` takes the requests, `pending` is starting, and
    `rejected` is the latest one if that failed.
    """

    def __init__(self, context: ExecutionContext, step: Step, endpoints: Endpoints) -> None:
        super().__init__(context, step)
        self._endpoints = endpoints

    def choose_name(self, given: str) -> str:
        """Return the given name as it is, so that each execution deploys to the same endpoint."""
        return given or super().choose_name(given)

    async def prepare(self, run: StepRun) -> StepRun:
        run = await super().prepare(run)
        assert run.request is not None
        config_name = await self._real_config_name(run.request["EndpointConfigName"])
        return replace(run, request=run.request | {"EndpointConfigName": config_name})

    async def start(self, run: StepRun) -> StepRun:
        assert run.request is not None
        assert run.target is not None
        if not self.store.catalog.exists(run.target):
            return await super().start(run)
        if self._needs_update(self._endpoints.get(run.target.name), run):
            update = {field: run.request[field] for field in _UPDATE_FIELDS if field in run.request}
            await self.context.call("UpdateEndpoint", update, run)
        return run

    async def wait(self, run: StepRun) -> Document:
        assert run.request is not None
        assert run.target is not None
        while (endpoint := self._endpoints.get(run.target.name)).state.is_changing:
            if self.context.is_stopping:
                raise StepStopped  # A deployment cannot be called off, so the endpoint goes on.
            await self.context.next_change([run.target])
        is_live = endpoint.live is not None and endpoint.live.config_name == run.request["EndpointConfigName"]
        was_rejected = _was_started_by(endpoint.rejected, run)
        if endpoint.state is EndpointStatus.FAILED or was_rejected or not is_live:
            raise StepFailed(
                endpoint.failure_reason or "Another request gave the endpoint a different config."
            )
        return await self.describe(run)

    def _needs_update(self, endpoint: Endpoint, run: StepRun) -> bool:
        """Return False if this run has started a deployment already, or if its config is live anyway."""
        assert run.request is not None
        if any(_was_started_by(each, run) for each in (endpoint.pending, endpoint.live, endpoint.rejected)):
            return False
        live = endpoint.live
        if live is None or live.config_name != run.request["EndpointConfigName"]:
            return True
        # A config that is newer than the deployment was deleted and made again under the same name.
        return self._endpoints.configs.get(live.config_name).created_at > live.started_at

    async def _real_config_name(self, asked: str) -> str:
        """Return the name of the config to deploy, which the step's Arguments give as `asked`.

        If an earlier EndpointConfig step asked for that name and found it taken, it made its config under a new
        name. That config is the one to deploy.
        """
        definition = self.context.definition
        for name in definition.graph.with_ancestors([self.step.name]):
            step = definition.steps[name]
            if step.type is not StepType.ENDPOINT_CONFIG:
                continue
            if await self.context.resolve(step.arguments.get("EndpointConfigName")) == asked:
                return str(self.context.properties[name]["EndpointConfigName"])
        return asked


def _was_started_by(deployment: Deployment | None, run: StepRun) -> bool:
    """Return whether the run made this deployment, judging by its config and its time."""
    assert run.request is not None
    if deployment is None:
        return False
    return (
        deployment.config_name == run.request["EndpointConfigName"]
        and deployment.started_at >= run.started_at
    )
