"""Runs one step through its attempts. The controller starts one of these for each step that is ready.

A `run` is the record of one attempt. It is saved three times, and after a crash it goes on from the last save:

1. As starting, with its resolved request and the name of what it will make. Nothing has been made yet.
2. As executing, once the job or resource exists. After a crash before this save, the Create request is sent again.
   That makes nothing new, since the request has the same name and the same retry token.
3. As ended, with its properties (the values that later steps can refer to), and with the time of the next attempt
   if a retry policy grants one.

A Condition step, a Fail step and a cache hit make nothing, and are saved once. What differs between the
types of step is in the `StepWork`, which prepares the request, sends it, and waits for the result.
"""

import logging
import time

from msgspec.structs import replace

from trainshed.model.errors import TrainshedError
from trainshed.model.pipelines.definition import Step
from trainshed.model.pipelines.records import StepRun, StepStatus
from trainshed.model.pipelines.retries import SERVICE_FAULT, pause_before_retry_s
from trainshed.service.controllers.pipelines.cache import StepCache
from trainshed.service.controllers.pipelines.context import ExecutionContext
from trainshed.service.controllers.pipelines.steps.base import StepFailed, StepStopped, StepWork
from trainshed.service.jobs.actions import Jobs

_log = logging.getLogger(__name__)


class StepRunner:
    """Takes one step from wherever its record stands to its end."""

    def __init__(
        self, context: ExecutionContext, step: Step, work: StepWork, cache: StepCache, jobs: Jobs
    ) -> None:
        self._context = context
        self._step = step
        self._work = work
        self._cache = cache
        self._jobs = jobs

    async def run(self) -> None:
        """Go on from the step's last attempt, and make new ones for as long as a retry policy grants them."""
        attempts = self._context.current_attempts(self._step.name)
        run = attempts[-1] if attempts else self._new_run()
        while True:
            if not run.status.is_final:
                run = await self._context.save(await self._attempt(run))
            if run.retry_at is None:
                return
            while time.time() < run.retry_at and not self._context.is_stopping:
                await self._context.next_change(subjects=[], timeout_s=run.retry_at - time.time())
            if self._context.is_stopping:
                return
            run = self._new_run()

    def _new_run(self) -> StepRun:
        step = self._step
        return StepRun(
            step=step.name,
            type=step.type,
            display_name=step.display_name,
            description=step.description,
            # Unlike `current_attempts`, this counts those from before a retry of the whole execution too.
            attempt=len(self._context.attempts.get(step.name, [])) + 1,
            execution_retries=self._context.execution.retries,
            started_at=time.time(),
        )

    async def _attempt(self, run: StepRun) -> StepRun:
        """Take a run to its end, and return its last record, which is not saved yet."""
        context = self._context
        try:
            if run.number == 0:  # It has never been saved.
                prepared = await self._prepare(run)
                if prepared.status.is_final:
                    return _ended(prepared, prepared.status)
                run = await context.save(prepared)
            if run.status is StepStatus.STARTING:
                run = await context.save(replace(await self._start(run), status=StepStatus.EXECUTING))
            # `retry_work` tries again for as long as the disk is full, or another such shortage lasts.
            properties = await context.reserve.retry_work(
                lambda: self._work.wait(run), gives_up=lambda: False
            )
            succeeded = _ended(replace(run, properties=properties), StepStatus.SUCCEEDED)
            await self._cache.store(executing=run, succeeded=succeeded)
            return succeeded
        except StepStopped:
            return _ended(run, StepStatus.STOPPED)
        except StepFailed as error:
            return self._failed(run, str(error), error.exception_type)
        except TrainshedError as error:
            return self._failed(run, f"ClientError: {error}", exception_type=None)
        except Exception as error:
            _log.exception("The step %s of %s failed.", run.step, context.name)
            if run.job_id:
                self._jobs.halt(run.job_id, "Its pipeline step failed.")
            return self._failed(run, f"The service failed: {error!r}.", SERVICE_FAULT)

    async def _prepare(self, run: StepRun) -> StepRun:
        """Return a new run with its request, or as ended if it has nothing to make."""
        self._context.require_valid_key()
        prepared = await self._cache.consult(await self._work.prepare(run))
        if self._context.is_stopping and not prepared.status.is_final:
            raise StepStopped
        return prepared

    async def _start(self, run: StepRun) -> StepRun:
        context = self._context
        return await context.reserve.retry_work(
            lambda: self._work.start(run), gives_up=lambda: context.is_stopping
        )

    def _failed(self, run: StepRun, reason: str, exception_type: str | None) -> StepRun:
        """Return the run as failed, with the time of its retry if a policy for `exception_type` grants one."""
        earlier = [each for each in self._context.current_attempts(run.step) if each.number != run.number]
        first = earlier[0] if earlier else run
        now = time.time()
        pause_s = pause_before_retry_s(
            self._step.retry_policies, exception_type, retries=len(earlier), elapsed_s=now - first.started_at
        )
        retry_at = None if pause_s is None else now + pause_s
        return _ended(replace(run, failure_reason=reason, retry_at=retry_at), StepStatus.FAILED)


def _ended(run: StepRun, status: StepStatus) -> StepRun:
    """Return a run's last record, without what only a running step needs."""
    if run.status is StepStatus.STARTING:
        run = replace(run, target=None, job_id=None)  # They were never made.
    return replace(run, status=status, ended_at=time.time(), request=None, cache_key=None)
