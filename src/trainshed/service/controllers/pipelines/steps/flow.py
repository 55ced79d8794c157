"""A pipeline's Condition and Fail steps. They make no job, so `prepare` already gives them their final status."""

from msgspec.structs import replace

from trainshed.model.pipelines.conditions import holds
from trainshed.model.pipelines.records import StepRun, StepStatus
from trainshed.model.pipelines.values import as_text
from trainshed.service.controllers.pipelines.steps.base import StepWork


class ConditionWork(StepWork):
    """Decides which branch is taken."""

    async def prepare(self, run: StepRun) -> StepRun:
        conditions = await self.context.resolve(self.step.arguments["Conditions"])
        outcome = all(holds(condition) for condition in conditions)
        return replace(run, status=StepStatus.SUCCEEDED, outcome=outcome, properties={"Outcome": outcome})


class FailWork(StepWork):
    """Fails with the step's message."""

    async def prepare(self, run: StepRun) -> StepRun:
        message = await self.context.resolve(self.step.arguments.get("ErrorMessage") or "")
        return replace(run, status=StepStatus.FAILED, failure_reason=as_text(message) or None)
