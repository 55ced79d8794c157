"""Runs one execution to its end: starts each step when it is ready and there is room, then records the outcome.

Each running step is a task of its own (see step_runner.py), so the end of one costs the same however many others
there are. The controller builds its state from the stored attempts of the steps, so it can start anew after a crash.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from trainshed.model.jobs.failure_reason import MAX_FAILURE_REASON_LENGTH
from trainshed.model.pipelines.definition import Step
from trainshed.model.pipelines.graph import next_steps
from trainshed.model.pipelines.records import ExecutionStatus, StepRun, StepStatus
from trainshed.service.controllers.pipelines.context import ExecutionContext
from trainshed.service.controllers.pipelines.step_runner import StepRunner


class ExecutionController:
    """Drives the steps of one execution."""

    def __init__(self, context: ExecutionContext, make_runner: Callable[[Step], StepRunner]) -> None:
        self._context = context
        self._make_runner = make_runner
        # The steps not to queue: those already queued or started, and those that a selective execution leaves out.
        self._taken: set[str] = set()
        self._ready: deque[str] = deque()  # The steps that wait only for room under `max_parallel`.
        self._running: dict[str, asyncio.Task[None]] = {}
        self._ended: deque[str] = deque()  # Those in `_running` whose tasks are done.
        # `run` sleeps on this name in `Waiters`, and `_note_ending` wakes it when a step's task is done.
        self._step_ended = f"steps of {context.name}"

    async def run(self) -> None:
        try:
            self._resume()
            await self._start_ready_steps()
            while self._running:
                if not self._ended:
                    await self._context.next_change([self._step_ended])
                while self._ended:
                    step = self._ended.popleft()
                    self._running.pop(step).result()  # Raises the task's exception, if it has one.
                    self._queue_steps(after=step)
                await self._start_ready_steps()
        finally:
            for task in self._running.values():
                task.cancel()
            await asyncio.gather(*self._running.values(), return_exceptions=True)
        # The write is repeated for as long as a shortage, such as a full disk, makes it fail.
        await self._context.reserve.retry_write(self._record_outcome)

    def _resume(self) -> None:
        """Take up the steps that were under way, and queue those that are ready."""
        context = self._context
        if context.execution.selected is not None:
            unselected = context.definition.steps.keys() - set(context.execution.selected)
            self._taken |= unselected
        self._taken |= context.successes.keys()
        for step in context.attempts:
            if attempts := context.current_attempts(step):
                self._taken.add(step)
                is_under_way = not attempts[-1].status.is_final
                awaits_retry = attempts[-1].retry_at is not None
                if is_under_way or awaits_retry:
                    self._launch(step)
        self._queue_steps(after=None)

    def _queue_steps(self, after: str | None) -> None:
        """Queue the steps that are ready: among the dependents of the step `after`, or among all if it is None."""
        steps = next_steps(self._context.definition.graph, self._context.successes, self._taken, after)
        self._taken.update(steps)
        self._ready.extend(steps)

    async def _start_ready_steps(self) -> None:
        while self._ready and self._has_room():
            self._launch(self._ready.popleft())
            await asyncio.sleep(0)  # Or thousands of parallel steps would start while no request is answered.

    def _has_room(self) -> bool:
        execution = self._context.executions.get(self._context.name)
        if execution.status is ExecutionStatus.STOPPING:
            return False
        return execution.max_parallel is None or len(self._running) < execution.max_parallel

    def _launch(self, step: str) -> None:
        runner = self._make_runner(self._context.definition.steps[step])
        task = asyncio.create_task(runner.run(), name=f"step {step} of {self._context.name}")
        task.add_done_callback(partial(self._note_ending, step))
        self._running[step] = task

    def _note_ending(self, step: str, _task: asyncio.Task[None]) -> None:
        self._ended.append(step)
        self._context.waiters.wake(self._step_ended)

    def _record_outcome(self) -> None:
        context = self._context
        latest = [attempts[-1] for attempts in context.attempts.values()]
        failures = [run for run in latest if run.status is StepStatus.FAILED]
        reason = None
        if context.is_stopping:
            state = ExecutionStatus.STOPPED
        elif failures:
            state = ExecutionStatus.FAILED
            reason = _failure_reason(failures)
        else:
            state = ExecutionStatus.SUCCEEDED
        context.executions.update(context.name, state=state, failure_reason=reason, ended_at=time.time())


def _failure_reason(failures: list[StepRun]) -> str:
    """Return AWS's words, which clients look for, and then what went wrong first."""
    first = min(failures, key=lambda run: run.ended_at or 0)
    reason = (
        f"Step failure: One or multiple steps failed. {first.step}: {first.failure_reason or 'no message'}"
    )
    return reason[:MAX_FAILURE_REASON_LENGTH]
