"""Steps whose Arguments are a Create request, and whose properties are the answer to Describe.

Properties are the values that later steps can refer to, and a `run` is one attempt of a step. A Model step uses
`OperationWork` as it is. Its subclasses, in the other files here, add what jobs, packages and endpoints need.
"""

from msgspec.structs import replace

from trainshed.model.jobs.job import new_job_id
from trainshed.model.pipelines.records import StepRun
from trainshed.model.pipelines.values import as_text
from trainshed.model.resources import Ref
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.pipelines.arguments import ROLE_FIELDS, fit_arguments
from trainshed.protocol.sagemaker.pipelines.step_apis import STEP_APIS, StepApi, generated_name
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.pipelines.steps.base import StepWork


class OperationWork(StepWork):
    """Creates one job or resource through the table of operations.

    The step's runner calls `prepare`, which builds the request. It saves the run, and then calls `start`, which
    sends the request, and `wait`, which returns the properties.
    """

    @property
    def api(self) -> StepApi:
        return STEP_APIS[self.step.type]

    async def prepare(self, run: StepRun) -> StepRun:
        api = self.api
        given_name = await self.context.resolve(self.step.arguments.get(api.name_field) or "")
        name = self.choose_name(as_text(given_name))
        request = fit_arguments(api, await self.context.resolve(self.step.arguments, job_name=name))
        request[api.name_field] = name
        self._add_execution_fields(request)
        job_id = new_job_id(name) if api.kind.is_job else None
        return replace(run, request=request, target=Ref(api.kind, name), job_id=job_id)

    def choose_name(self, given: str) -> str:
        """Return the name of what the step makes. `given`, the name in the Arguments, is only a prefix."""
        return generated_name(self.api.kind, self.context.execution.id, self.step.name, given)

    async def start(self, run: StepRun) -> StepRun:
        assert run.request is not None
        await self.context.call(self.api.create, run.request, run)
        return run

    async def wait(self, run: StepRun) -> Document:
        return await self.describe(run)

    async def describe(self, run: StepRun) -> Document:
        assert run.target is not None
        return await self.context.call(f"Describe{self.api.word}", {self.api.name_field: run.target.name})

    def _add_execution_fields(self, request: Document) -> None:
        """Add the execution's role, experiment and trial, where the request can have them and names none."""
        execution = self.context.execution
        # The fields that the request may have. Its shape goes by a name such as "@CreateModel".
        members = SAGEMAKER.shapes[f"@{self.api.create}"].members
        for field in ROLE_FIELDS:
            if field in members:
                request.setdefault(field, execution.role_arn)
        if execution.experiment and "ExperimentConfig" in members:
            own = request.get("ExperimentConfig", {})
            if not own.keys() & {"ExperimentName", "TrialName", "RunName"}:
                names = {"ExperimentName": execution.experiment, "TrialName": execution.trial}
                request["ExperimentConfig"] = own | names
