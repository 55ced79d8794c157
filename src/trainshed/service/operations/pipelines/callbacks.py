"""The two operations that answer a Callback step. They store the answer, and wake the step, which reads it.

A Callback step of a pipeline gives out a token, and waits until another program reports success or failure with
that token.
"""

from dataclasses import dataclass

from trainshed.model.errors import NotFound, WrongState
from trainshed.model.pipelines.records import CallbackAnswer, ParameterValue, StepRun
from trainshed.model.pipelines.values import PipelineError, convert
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.controllers.pipelines.executions import Executions
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.pipelines.common import operation
from trainshed.service.process.waiters import Waiters
from trainshed.service.results.ownership import require_control
from trainshed.store.store import Store


@dataclass
class CallbackApi:
    """Takes the answers to Callback steps."""

    store: Store
    waiters: Waiters
    executions: Executions

    def operations(self) -> dict[str, Operation]:
        """Return the operations by name, for `service/operations/table.py`."""
        return {
            "SendPipelineExecutionStepSuccess": operation(self._answer, Access.WRITE),
            "SendPipelineExecutionStepFailure": operation(self._answer, Access.WRITE),
        }

    async def _answer(self, call: OperationCall, request: Document) -> Document:
        """Store a Callback step's success or failure. Only the execution's submitter and the owner may send it."""
        token = request["CallbackToken"]
        callback = self.store.pipelines.callback(token)
        if callback is None:
            raise NotFound(f"No step has the callback token {token}.")
        execution = self.executions.get(callback.execution)
        require_control(call.key, execution.name, execution.submitter, "answer")
        # `run` is the attempt of the step that gave out the token.
        run = self.executions.table.child(execution.name, callback.number, StepRun)
        assert run is not None

        if call.operation == "SendPipelineExecutionStepFailure":
            answer = CallbackAnswer(
                failure_reason=request.get("FailureReason") or "The callback reported a failure."
            )
        else:
            answer = CallbackAnswer(outputs=self._outputs(execution.name, run.step, request))
        # The same answer again is a client's retry.
        if answer != callback.answer:
            if callback.answer is not None or run.status.is_final:
                raise WrongState(f"The step {run.step!r} no longer waits for an answer.")
            self.store.pipelines.save_answer(token, answer)
            self.waiters.wake(token)
        await self.store.database.durable()
        return {"PipelineExecutionArn": execution.arn}

    def _outputs(self, execution: str, step: str, request: Document) -> dict[str, ParameterValue]:
        """Return the request's outputs by name, with those that the step declares converted to their declared types.

        Raises PipelineError if a declared output is missing or cannot be converted.
        """
        outputs = {each["Name"]: each["Value"] for each in request.get("OutputParameters", [])}
        for declared in self.executions.definition(execution).steps[step].output_parameters:
            name = declared.output_name
            if name not in outputs:
                raise PipelineError(f"The step {step!r} needs the output {name!r}.")
            try:
                outputs[name] = convert(outputs[name], declared.output_type)
            except PipelineError as error:
                raise PipelineError(f"The output {name!r} has the wrong type: {error}") from None
        return outputs
