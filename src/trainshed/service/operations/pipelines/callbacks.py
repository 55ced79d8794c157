"""The two operations that answer a Callback step. They store the answer, and wake the step, which reads it.

A Callback step of a pipeline gives out a token, and waits until another program reports success or failure with
that token.
"""

from trainshed.model.errors import NotFound, WrongState
from trainshed.model.pipelines.records import CallbackAnswer, ParameterValue, StepRun
from trainshed.model.pipelines.values import PipelineError, convert
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.operations.call import OperationCall
from trainshed.service.operations.pipelines.common import operation
from trainshed.service.results.ownership import require_control


async def _answer(call: OperationCall, request: Document) -> Document:
    """Store a Callback step's success or failure. Only the execution's submitter and the owner may send it."""
    service = call.service
    token = request["CallbackToken"]
    callback = service.store.pipelines.callback(token)
    if callback is None:
        raise NotFound(f"No step has the callback token {token}.")
    execution = service.executions.get(callback.execution)
    require_control(call.key, execution.name, execution.submitter, "answer")
    run = service.executions.table.child(execution.name, callback.number, StepRun)
    assert run is not None

    if call.operation == "SendPipelineExecutionStepFailure":
        answer = CallbackAnswer(
            failure_reason=request.get("FailureReason") or "The callback reported a failure."
        )
    else:
        answer = CallbackAnswer(outputs=_outputs(call, execution.name, run.step, request))
    # The same answer again is a client's retry.
    if answer != callback.answer:
        if callback.answer is not None or run.status.is_final:
            raise WrongState(f"The step {run.step!r} no longer waits for an answer.")
        service.store.pipelines.save_answer(token, answer)
        service.waiters.wake(token)
    await service.store.database.durable()
    return {"PipelineExecutionArn": execution.arn}


def _outputs(call: OperationCall, execution: str, step: str, request: Document) -> dict[str, ParameterValue]:
    """Return the request's outputs by name, with those that the step declares converted to their declared types.

    Raises PipelineError if a declared output is missing or cannot be converted.
    """
    outputs = {each["Name"]: each["Value"] for each in request.get("OutputParameters", [])}
    for declared in call.service.executions.definition(execution).steps[step].output_parameters:
        name = declared.output_name
        if name not in outputs:
            raise PipelineError(f"The step {step!r} needs the output {name!r}.")
        try:
            outputs[name] = convert(outputs[name], declared.output_type)
        except PipelineError as error:
            raise PipelineError(f"The output {name!r} has the wrong type: {error}") from None
    return outputs


OPERATIONS = {
    "SendPipelineExecutionStepSuccess": operation(_answer, Access.WRITE),
    "SendPipelineExecutionStepFailure": operation(_answer, Access.WRITE),
}
