"""Runs one tuning job to its end: starts its trials, follows them, and decides when it has done enough.

A tuning job ends in two steps. First its `outcome` is saved: no more trials start, and those that run are stopped.
When the last of them has ended, the final outcome is saved with `ended_at`. controllers/base.py calls the methods.
"""

import asyncio
import math
import os
import time
from functools import partial

from msgspec.structs import replace

from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.errors import NotFound
from trainshed.model.jobs.job import Status, new_job_id
from trainshed.model.tuning import completion, stopping
from trainshed.model.tuning.records import Tuning, TuningOutcome, TuningTrial, WarmStartParent
from trainshed.protocol.sagemaker.tuning.trial_request import trial_request
from trainshed.service.controllers.base import Controller
from trainshed.service.controllers.resources import Resources
from trainshed.service.controllers.tuning import search
from trainshed.service.controllers.tuning.trial_state import failed_trial, updated_trial
from trainshed.service.jobs.actions import Jobs
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.store.store import Store


class TuningController(Controller[Tuning]):
    """Starts and follows the trials of one tuning job."""

    def __init__(
        self, name: str, resources: Resources[Tuning], store: Store, jobs: Jobs, reserve: DiskReserve
    ) -> None:
        super().__init__(name, resources, store, jobs, reserve)
        self._spec = resources.get(name).spec
        self._request = store.catalog.request(self._spec.ref)
        self._parents = resources.table.attachment(name, list[WarmStartParent])
        self._trials = resources.table.children(name, TuningTrial)
        # Whether a trial has ended since `_reason_to_complete` last looked at the results.
        self._has_new_results = True

    async def resume(self) -> None:
        for trial in self._running:
            await self._create_trials_job(trial)

    def observe(self) -> Tuning:
        for trial in self._running:
            self._update_trial(trial)
        outcome = self._tuning.outcome or self._decide_outcome()
        # Stop the newest trials first. Otherwise a queued one would start in the slot that an older one frees.
        for trial in reversed(self._running):
            reason = outcome.reason if outcome else stopping.reason_to_stop(self._spec, trial)
            if reason and trial.status is Status.IN_PROGRESS:
                self.jobs.halt(trial.job_id, reason)
                self._update_trial(trial)
        if outcome and not self._running:
            final = completion.final_outcome(self._spec, outcome, self._trials)
            self.resources.update(self.name, outcome=final, ended_at=time.time())
        return self._tuning

    async def act(self, resource: Tuning) -> bool:
        if resource.outcome or not self._has_room() or self._early_outcome():
            return False
        await self._start_trial()
        return True

    def running_job_ids(self) -> list[str]:
        return [trial.job_id for trial in self._running]

    def record_failure(self, reason: str) -> None:
        self.resources.update(self.name, outcome=TuningOutcome(Status.FAILED, reason))

    def seconds_to_next_timer(self, resource: Tuning) -> float:
        if resource.outcome or not self._spec.max_runtime_s:
            return math.inf
        return resource.created_at + self._spec.max_runtime_s - time.time()

    @property
    def _tuning(self) -> Tuning:
        return self.resources.get(self.name)

    @property
    def _running(self) -> list[TuningTrial]:
        return [trial for trial in self._trials if not trial.status.is_final]

    def _decide_outcome(self) -> TuningOutcome | None:
        """Save and return how the tuning job ends, if the time for that has come."""
        reason = self._reason_to_complete()
        outcome = None
        if reason is not None:
            outcome = TuningOutcome(Status.COMPLETED, reason)
        elif not self._running:
            outcome = self._early_outcome()
        if outcome:
            self.resources.update(self.name, outcome=outcome)
        return outcome

    def _reason_to_complete(self) -> str | None:
        """Return why the tuning job has done enough, or None. This also records when the search converged."""
        tuning = self._tuning
        if self._has_new_results:
            if tuning.converged_at is None and completion.has_converged(self._spec, self._trials):
                self.resources.update(self.name, converged_at=time.time())
            reason = completion.reason_to_complete(self._spec, self._trials)
            if reason is not None:
                return reason
            # Cleared only here, so that a reason is found again if saving the outcome fails.
            self._has_new_results = False
        if self.seconds_to_next_timer(tuning) <= 0:
            return f"The tuning job reached its time limit of {self._spec.max_runtime_s} s."
        return None

    def _early_outcome(self) -> TuningOutcome | None:
        """Return how the tuning job is to end, if its key was revoked or it should give up. Otherwise None.

        No more trials start then, but this outcome is saved only once those that run have ended.
        """
        spec = self._spec
        if spec.key_id != OWNER_KEY_ID and self.store.keys.find(spec.key_id) is None:
            return TuningOutcome(
                Status.STOPPED, f"The key of {spec.submitted_by}, who submitted it, was revoked."
            )
        reason = completion.reason_to_give_up(spec, self._trials)
        return TuningOutcome(Status.FAILED, reason) if reason else None

    def _has_room(self) -> bool:
        """Return whether the limits allow another trial, and none waits for a slot.

        A trial that is chosen later can learn from more results.
        """
        running = self._running
        if any(trial.started_at is None for trial in running):
            return False
        return len(self._trials) < self._spec.max_trials and len(running) < self._spec.max_parallel

    async def _start_trial(self) -> None:
        definition, values = await asyncio.to_thread(
            search.suggest, self._spec, list(self._trials), self._parents
        )
        if self._tuning.outcome or self._early_outcome():
            return  # That changed during the search.
        number = len(self._trials) + 1
        name = f"{self.name}-{number:03d}-{os.urandom(4).hex()}"
        trial = TuningTrial(
            name=name,
            job_id=new_job_id(name),
            number=number,
            definition=definition,
            hyperparameters=values,
            created_at=time.time(),
        )
        await self.reserve.retry_write(partial(self._save_trial, trial))
        await self._create_trials_job(trial)

    async def _create_trials_job(self, trial: TuningTrial) -> None:
        tags = self.store.catalog.tags(self._spec.ref)
        problem = await self.create_job(
            trial.job_id,
            partial(trial_request, self._spec, self._request, trial, tags, self._tuning.notices),
            gives_up=lambda: self._tuning.outcome is not None,
        )
        if problem:
            failed = failed_trial(trial, f"Its training job could not be created. {problem}")
            await self.reserve.retry_write(partial(self._save_trial, replace(failed, never_trained=True)))

    def _update_trial(self, before: TuningTrial) -> None:
        """Bring a trial's record up to date with its job."""
        try:
            job = self.jobs.by_id(before.job_id)
            trial = updated_trial(self._spec, before, job, self.store.metrics, self._trials)
        except NotFound:
            trial = failed_trial(before, "Its training job was deleted.")
        if (trial.status, trial.started_at) != (before.status, before.started_at):
            self._save_trial(trial)
        elif trial != before:
            # Only its objective has advanced, which is not worth waking the clients that wait on the tuning job.
            self.resources.table.save_child(self.name, trial.number, trial.job_id, trial)
            self._trials[trial.number - 1] = trial

    def _save_trial(self, trial: TuningTrial) -> None:
        """Save a trial that is new or has a new status, with a new revision of the tuning job."""
        with self.store.database.transaction():
            self.resources.table.save_child(self.name, trial.number, trial.job_id, trial)
            self.resources.update(self.name)  # With no fields, it only makes the new revision.
        if trial.number > len(self._trials):
            self._trials.append(trial)
        else:
            self._trials[trial.number - 1] = trial
        if trial.status.is_final:
            self._has_new_results = True
