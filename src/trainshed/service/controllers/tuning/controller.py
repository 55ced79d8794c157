"""Runs one tuning job to its end. All that it knows is in the store, so a new service just starts one."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.jobs.ending import PLATFORM_FAULTS, EndingKind
from trainshed.model.jobs.events import HaltRequested
from trainshed.model.jobs.job import Job, Status, new_job_id
from trainshed.model.tuning import stopping as rules
from trainshed.model.tuning.records import Outcome, Trial, Tuning
from trainshed.protocol.sagemaker.tuning.trial_request import trial_request
from trainshed.service.controllers.tuning import search
from trainshed.service.process.disk_reserve import is_shortage

if TYPE_CHECKING:
    from trainshed.service.core import Service

_log = logging.getLogger(__name__)
_MAX_PAUSE_S = 30
_SHORTAGE_PAUSE_S = 1
_POINTS_PER_READ = 10_000
_NOT_THE_SCRIPTS_DOING = (EndingKind.SETUP_FAILED, EndingKind.INSTALL_FAILED, EndingKind.DISK_FULL)


class Driver:
    def __init__(self, service: Service, name: str) -> None:
        self._service, self._name = service, name
        self._tunings, self._records = service.tunings, service.tunings.records
        self._spec = self._records.load(name).spec
        self._request = self._records.request(name)
        self._parents = self._records.parents(name)
        self._trials = self._records.trials(name)
        self._has_new_results = True

    async def run(self) -> None:
        try:
            for trial in self._running:
                # The last service may have died between the trial's record and its job.
                if not self._service.records.exists(trial.job_id):
                    await self._make_job(trial)
            await self._loop()
        except Exception as error:
            _log.exception("The tuning job %s failed.", self._name)
            reason = str(error) if isinstance(error, TrainshedError) else f"The service failed: {error!r}."
            failed = Outcome(Status.FAILED, reason)
            await self._service.reserve.insist(partial(self._tunings.change, self._name, outcome=failed))
            await self._loop()

    @property
    def _tuning(self) -> Tuning:
        return self._records.load(self._name)

    @property
    def _running(self) -> list[Trial]:
        return [trial for trial in self._trials if not trial.status.is_final]

    async def _loop(self) -> None:
        # Nothing is awaited between a look at the trials and the wait, so no change goes unseen.
        while not (tuning := await self._service.reserve.insist(self._catch_up)).status.is_final:
            if tuning.outcome is None and self._has_room() and self._obstacle() is None:
                await self._start_trial()
            else:
                pause_s = _MAX_PAUSE_S if tuning.outcome else min(_MAX_PAUSE_S, self._time_left_s(tuning))
                await self._tunings.next_change(self._name, pause_s, [t.job_id for t in self._running])

    def _catch_up(self) -> Tuning:
        for trial in self._running:
            self._follow(trial)
        outcome = self._tuning.outcome or self._decide()
        # The latest first, so that no queued trial takes a slot that the others free.
        for trial in reversed(self._running):
            reason = outcome.reason if outcome else rules.reason_to_stop(self._spec, trial)
            if reason and trial.status is Status.IN_PROGRESS:
                if trial.job_id in self._service.ledger.unfinished:
                    self._service.scheduler.halt(trial.job_id, HaltRequested(EndingKind.STOPPED, reason))
                self._follow(trial)
        if outcome and not self._running:
            final = rules.final_outcome(self._spec, outcome, self._trials)
            self._tunings.change(self._name, outcome=final, ended_at=time.time())
        return self._tuning

    def _decide(self) -> Outcome | None:
        tuning, reason = self._tuning, None
        if self._has_new_results:
            if tuning.converged_at is None and rules.has_converged(self._spec, self._trials):
                self._tunings.change(self._name, converged_at=time.time())
            reason = rules.reason_to_complete(self._spec, self._trials)
            self._has_new_results = reason is not None
        if reason is None and self._time_left_s(tuning) <= 0:
            reason = f"The tuning job reached its time limit of {self._spec.max_runtime_s} s."
        if reason is not None:
            outcome: Outcome | None = Outcome(Status.COMPLETED, reason)
        else:
            outcome = None if self._running else self._obstacle()
        if outcome:
            self._tunings.change(self._name, outcome=outcome)
        return outcome

    def _obstacle(self) -> Outcome | None:
        """Return how the tuning job is to end, if no more trials may start. Those that run go on."""
        spec = self._spec
        if spec.key_id != OWNER_KEY_ID and self._service.keys.find(spec.key_id) is None:
            return Outcome(Status.STOPPED, f"The key of {spec.submitted_by}, who submitted it, was revoked.")
        reason = rules.reason_to_give_up(spec, self._trials)
        return Outcome(Status.FAILED, reason) if reason else None

    def _time_left_s(self, tuning: Tuning) -> float:
        return tuning.created_at + (self._spec.max_runtime_s or float("inf")) - time.time()

    def _follow(self, before: Trial) -> None:
        try:
            trial = self._as_job_has_it(before, self._service.ledger.get(before.job_id))
        except NotFound:
            trial = _failed(before, "Its training job was deleted.")
        if (trial.status, trial.started_at) != (before.status, before.started_at):
            self._save(trial)
        elif trial != before:
            self._records.save_trial(self._name, trial)
            self._trials[trial.number - 1] = trial

    def _as_job_has_it(self, trial: Trial, job: Job) -> Trial:
        metrics, metric = self._service.metrics, self._spec.definitions[trial.definition].metric
        started_at = job.attempts[0].started_at if job.attempts else None
        trial = replace(trial, status=job.status, started_at=started_at, ended_at=job.ended_at)
        if len(job.attempts) > 1:
            trial = rules.count_anew(trial, job.attempts[-1].started_at)
        while rules.watches_curves(self._spec):
            since, known = trial.curve.last_at, trial.curve.read_at_last
            points = metrics.series(job.id, metric, start_at=since, limit=known + _POINTS_PER_READ)[known:]
            if not points:
                break
            trial = rules.advance(self._spec, trial, points, self._trials)
        if job.status is Status.FAILED:
            ours = job.ending is not None and job.ending.kind in PLATFORM_FAULTS
            return replace(
                trial,
                failure_reason=job.failure_reason,
                platform_fault=ours,
                never_trained=_never_trained(job),
            )
        if not job.status.is_final:
            return trial
        objective = next((point.value for point in metrics.final(job.id) if point.name == metric), None)
        if objective is not None:
            return replace(trial, objective=objective)
        notices = [notice for notice in job.notices if notice.startswith(f"Metric {metric!r} ")]
        return replace(trial, metric_notice=" ".join(notices) or None)

    def _has_room(self) -> bool:
        """While one trial waits for a slot, the next is not chosen: it can still learn from more results."""
        running, spec = self._running, self._spec
        waiting = any(trial.started_at is None for trial in running)
        return len(self._trials) < spec.max_trials and len(running) < spec.max_parallel and not waiting

    async def _start_trial(self) -> None:
        definition, values = await asyncio.to_thread(
            search.suggest, self._spec, list(self._trials), self._parents
        )
        if self._tuning.outcome or self._obstacle():
            return
        number = len(self._trials) + 1
        name = f"{self._name}-{number:03d}-{os.urandom(4).hex()}"
        trial = Trial(
            name=name,
            job_id=new_job_id(name),
            number=number,
            definition=definition,
            hyperparameters=values,
            created_at=time.time(),
        )
        await self._service.reserve.insist(partial(self._save, trial))
        await self._make_job(trial)

    async def _make_job(self, trial: Trial) -> None:
        """Create a trial's job. A shortage, such as a full disk, is sat out and costs no trial."""
        tags, notices = self._records.tags(self._name), self._tuning.notices
        while not self._service.records.exists(trial.job_id):
            try:
                asked = trial_request(self._spec, self._request, trial, tags, notices)
                await self._service.jobs.create(asked.spec, asked.request, asked.tags, job_id=trial.job_id)
            except Exception as error:
                if not isinstance(error, TrainshedError) and not is_shortage(error):
                    raise
                if is_shortage(error) and self._tuning.outcome is None:
                    await asyncio.sleep(_SHORTAGE_PAUSE_S)
                elif not self._service.records.exists(trial.job_id):
                    failed = _failed(trial, f"Its training job could not be created. {error}")
                    await self._service.reserve.insist(
                        partial(self._save, replace(failed, never_trained=True))
                    )
                    return

    def _save(self, trial: Trial) -> None:
        self._tunings.change(self._name, trial)
        self._trials[trial.number - 1 : trial.number] = [trial]
        self._has_new_results |= trial.status.is_final


def _never_trained(job: Job) -> bool:
    """Return whether a job failed for a reason that its hyperparameters have no part in."""
    if job.ending and job.ending.kind in _NOT_THE_SCRIPTS_DOING:
        return True
    return not any(attempt.running_at for attempt in job.attempts)


def _failed(trial: Trial, reason: str) -> Trial:
    return replace(trial, status=Status.FAILED, ended_at=time.time(), failure_reason=reason)
