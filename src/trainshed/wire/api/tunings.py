"""The routes of our own API for tuning jobs and their trials. `routes.py` gives each its path."""

import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from trainshed.model.jobs.job import Status
from trainshed.model.resources import Kind, Ref
from trainshed.model.tuning.ranges import NumericRange, Range, Scaling
from trainshed.model.tuning.records import Tuning, TuningTrial, best_trial
from trainshed.protocol.sagemaker.common.job_details import cause_of, phase_word
from trainshed.protocol.sagemaker.tuning.describe import tuning_details
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.operations.table import OperationTable
from trainshed.store.keys import KeyKind
from trainshed.store.records.listing import Query, list_page
from trainshed.store.store import Store
from trainshed.wire.api.long_poll import wait_for_news
from trainshed.wire.api.parameters import Answer, Integer, Seconds, position_text, read_position, read_query
from trainshed.wire.http.call import Call

_PAGE_TUNINGS = 25


class _DescribeQuery(msgspec.Struct):
    name: str
    revision: Integer | None = None
    wait_s: Seconds = 0


@dataclass
class TuningRoutes:
    """Lists, describes and stops tuning jobs."""

    store: Store
    ledger: Ledger
    jobs: Jobs
    tunings: Tunings
    operations: OperationTable

    async def describe(self, call: Call) -> Answer:
        """Return Describe, with our own facts under `Trainshed`.

        It first waits up to `wait_s` for the tuning job to end, or for its count of changes to differ from `revision`.
        """
        asked = read_query(call, _DescribeQuery)

        def has_news() -> bool:
            tuning = self.tunings.get(asked.name)
            has_changed = asked.revision is not None and asked.revision != tuning.revision
            return tuning.status.is_final or has_changed

        await wait_for_news(has_news, partial(self.tunings.next_change, asked.name), asked.wait_s)
        facts = tuning_details(self.tunings.get(asked.name), self.tunings.trials(asked.name))
        return {**self.operations.apis[Kind.TUNING].describe(asked.name), "Trainshed": facts}

    async def list_tunings(self, call: Call) -> Answer:
        """Return a page of tuning jobs, newest first."""
        after = read_position(call.request.query.get("after"))
        page = list_page(self.store.database, Query(kind=Kind.TUNING, descending=True), after, _PAGE_TUNINGS)
        return {
            "now": time.time(),
            "tuning_jobs": [
                _summary(self.tunings.get(ref.name), self.tunings.trials(ref.name)) for ref in page.refs
            ],
            "next": position_text(page.resume_after),
        }

    async def details(self, call: Call) -> Answer:
        """Return a tuning job with its ranges and trials. Unlike Describe, it shows no environment variables."""
        tuning = self.tunings.get(call.name)
        trials = self.tunings.trials(call.name)
        by_name: dict[str, list[Range]] = defaultdict(list)
        for definition in tuning.spec.definitions:
            for each in definition.ranges:
                by_name[each.name].append(each)
        return {
            **_summary(tuning, trials),
            "now": time.time(),
            "is_read_only": call.key.kind is KeyKind.READ_ONLY,
            "notices": tuning.notices,
            "outcome": tuning.outcome.reason if tuning.outcome else None,
            "ranges": [_axis(name, ranges, trials) for name, ranges in by_name.items()],
            "trials": [
                {
                    "name": trial.name,
                    # The text by which commands find the job: its name, or training/NAME if that is ambiguous.
                    "reference": self.jobs.reference(Ref(Kind.TRAINING, trial.name)),
                    "status": trial.status,
                    "phase": self._phase(trial),
                    # `lost_at_step` is set when early stopping or Hyperband gives up on a trial.
                    "stopped_early": trial.lost_at_step is not None and trial.status is Status.STOPPED,
                    "cause": self._cause(trial),
                    "values": trial.hyperparameters,
                    "objective": trial.objective,
                    "created_at": trial.created_at,
                    "ended_at": trial.ended_at,
                }
                for trial in trials
            ],
        }

    async def stop(self, call: Call) -> Answer:
        await self.tunings.stop(call.name, call.key)
        return {}

    def _phase(self, trial: TuningTrial) -> str | None:
        job = self.ledger.unfinished.get(trial.job_id)
        return phase_word(job, job.phase) if job else None

    def _cause(self, trial: TuningTrial) -> str | None:
        """Return why the trial failed. While its job exists, the job's diagnosis may say it better."""
        if trial.failure_reason and self.store.jobs.exists(trial.job_id):
            return cause_of(self.ledger.get(trial.job_id))
        return trial.failure_reason


def _summary(tuning: Tuning, trials: list[TuningTrial]) -> dict[str, Any]:
    spec = tuning.spec
    best = best_trial(tuning.spec, trials)
    return {
        "name": tuning.name,
        "status": tuning.status,
        "strategy": spec.strategy,
        "objective": " or ".join(dict.fromkeys(definition.metric for definition in spec.definitions)),
        "maximize": spec.maximize,
        "created_at": tuning.created_at,
        "ended_at": tuning.ended_at,
        "trial_count": len(trials),
        "max_trials": spec.max_trials,
        "best": best.objective if best else None,
        "best_trial": best.name if best else None,
    }


def _axis(name: str, ranges: list[Range], trials: list[TuningTrial]) -> dict[str, Any]:
    """Return how to chart one hyperparameter. `ranges` has its range in each training job definition.

    If all are numeric, the answer says whether the axis is logarithmic and has only whole numbers. Otherwise it lists
    the values to show.
    """
    numeric = [each for each in ranges if isinstance(each, NumericRange)]
    if len(numeric) == len(ranges):
        log = all(each.scaling is Scaling.LOG for each in numeric)
        return {"name": name, "log": log, "whole": all(each.whole for each in numeric)}
    listed = [value for each in ranges if not isinstance(each, NumericRange) for value in each.values]
    tried = [trial.hyperparameters[name] for trial in trials if name in trial.hyperparameters]
    return {"name": name, "values": list(dict.fromkeys(listed + tried))}
