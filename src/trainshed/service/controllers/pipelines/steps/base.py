"""What the step runner asks of every type of pipeline step.

A run (`StepRun`) is the record of one attempt of a step. The runner calls `prepare`, saves the run, and then calls
`start` and `wait`. Most steps make something, such as a job or a model.
"""

from trainshed.model.errors import TrainshedError
from trainshed.model.pipelines.definition import Step
from trainshed.model.pipelines.records import StepRun
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.pipelines.context import ExecutionContext


class StepFailed(TrainshedError):
    """The job or other work of a step has failed. `exception_type` says which retry policies apply, if any."""

    def __init__(self, reason: str, exception_type: str | None = None) -> None:
        super().__init__(reason)
        self.exception_type = exception_type


class StepStopped(Exception):
    """The step has ended without a result, because its execution was stopped."""


class StepWork:
    """The work of one step, in the order of its methods. A TrainshedError from any of them fails the step."""

    def __init__(self, context: ExecutionContext, step: Step) -> None:
        self.context = context
        self.store = context.store
        self.step = step

    async def prepare(self, run: StepRun) -> StepRun:
        """Return the run with its request and names filled in. It has no side effects, as the run is not saved yet.

        A step that has nothing to make returns its run with a final status, and is not asked for more.
        """
        raise NotImplementedError

    async def start(self, run: StepRun) -> StepRun:
        """Make what the saved run asks for, and return the run. Doing this twice must be the same as once."""
        raise NotImplementedError

    async def wait(self, run: StepRun) -> Document:
        """Return the step's properties, which later steps read, once it succeeds. Raises StepFailed or StepStopped."""
        raise NotImplementedError
