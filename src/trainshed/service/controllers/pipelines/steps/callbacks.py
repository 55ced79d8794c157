"""Callback steps, which wait until somebody answers their token.

AWS sends the token to an SQS queue. There is no SQS here, so the other side reads it from the step's metadata.
"""

from msgspec.structs import replace

from trainshed.model.pipelines.records import StepRun
from trainshed.model.pipelines.values import as_text
from trainshed.protocol.sagemaker.pipelines.step_apis import random_text
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.pipelines.steps.base import StepFailed, StepStopped, StepWork


class CallbackWork(StepWork):
    """Gives out a token, and waits for the answer that service/operations/pipelines/callbacks.py stores."""

    async def prepare(self, run: StepRun) -> StepRun:
        inputs = await self.context.resolve(self.step.arguments)
        queue = as_text(await self.context.resolve(self.step.sqs_queue_url or ""))
        return replace(run, callback_token=random_text(), callback_inputs=inputs, destination=queue)

    async def start(self, run: StepRun) -> StepRun:
        assert run.callback_token is not None
        self.store.pipelines.add_callback(run.callback_token, self.context.name, run.number)
        return run

    async def wait(self, run: StepRun) -> Document:
        assert run.callback_token is not None
        while True:
            callback = self.store.pipelines.callback(run.callback_token)
            assert callback is not None
            if callback.answer is not None:
                break
            if self.context.is_stopping:
                raise StepStopped
            await self.context.next_change([run.callback_token])
        if callback.answer.failure_reason is not None:
            raise StepFailed(callback.answer.failure_reason)
        return {"OutputParameters": callback.answer.outputs}
