"""The routes for tuning jobs and their trials."""

import time
from collections import defaultdict
from typing import Any

import msgspec

from trainshed.model.jobs.job import Status
from trainshed.model.resources import Kind, Ref
from trainshed.model.tuning.ranges import NumericRange, Range, Scaling
from trainshed.model.tuning.records import Tuning, TuningTrial, best_trial
from trainshed.protocol.sagemaker.common.job_details import cause_of, phase_word
from trainshed.protocol.sagemaker.tuning.describe import tuning_details
from trainshed.service.core import Service
from trainshed.service.operations.table import APIS
from trainshed.store.keys import KeyKind
from trainshed.store.records.listing import Query, search
from trainshed.wire.api.parameters import Answer, Integer, Seconds, position_text, read_position, read_query
from trainshed.wire.http.call import MAX_WAIT_S, Call

_PAGE_TUNINGS = 25


class _DescribeQuery(msgspec.Struct):
    name: str
    revision: Integer | None = None
    wait_s: Seconds = 0


async def describe(call: Call) -> Answer:
    """Return Describe, with our own facts under `Trainshed`.

    It first waits up to `wait_s` for the tuning job to end, or for its count of changes to differ from `revision`.
    """
    tunings, asked = call.service.tunings, read_query(call, _DescribeQuery)
    deadline = time.monotonic() + min(asked.wait_s, MAX_WAIT_S)
    while True:
        tuning = tunings.get(asked.name)
        left_s = deadline - time.monotonic()
        if tuning.status.is_final or asked.revision not in (None, tuning.revision) or left_s <= 0:
            facts = tuning_details(tuning, tunings.trials(asked.name))
            return {**APIS[Kind.TUNING].describe(call.service, asked.name), "Trainshed": facts}
        await tunings.next_change(asked.name, left_s)


async def list_tunings(call: Call) -> Answer:
    """Return a page of tuning jobs, newest first."""
    service = call.service
    after = read_position(call.request.query.get("after"))
    page = search(service.store.database, Query(kind=Kind.TUNING, descending=True), after, _PAGE_TUNINGS)
    tunings = service.tunings
    return {
        "now": time.time(),
        "tuning_jobs": [_summary(tunings.get(ref.name), tunings.trials(ref.name)) for ref in page.refs],
        "next": position_text(page.resume_after),
    }


async def details(call: Call) -> Answer:
    """Return a tuning job with its ranges and trials. Unlike Describe, it shows no environment variables."""
    tunings = call.service.tunings
    tuning, trials = tunings.get(call.name), tunings.trials(call.name)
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
                "reference": call.service.jobs.reference(Ref(Kind.TRAINING, trial.name)),
                "status": trial.status,
                "phase": _phase(call.service, trial),
                "stopped_early": trial.lost_at_step is not None and trial.status is Status.STOPPED,
                "cause": _cause(call.service, trial),
                "values": trial.hyperparameters,
                "objective": trial.objective,
                "created_at": trial.created_at,
                "ended_at": trial.ended_at,
            }
            for trial in trials
        ],
    }


async def stop(call: Call) -> Answer:
    await call.service.tunings.stop(call.name, call.key)
    return {}


def _summary(tuning: Tuning, trials: list[TuningTrial]) -> dict[str, Any]:
    spec, best = tuning.spec, best_trial(tuning.spec, trials)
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


def _phase(service: Service, trial: TuningTrial) -> str | None:
    job = service.ledger.unfinished.get(trial.job_id)
    return phase_word(job, job.phase) if job else None


def _cause(service: Service, trial: TuningTrial) -> str | None:
    if trial.failure_reason and service.store.jobs.exists(trial.job_id):
        return cause_of(service.ledger.get(trial.job_id))
    return trial.failure_reason


def _axis(name: str, ranges: list[Range], trials: list[TuningTrial]) -> dict[str, Any]:
    """Return how to chart one hyperparameter. `ranges` has its range in each training job definition."""
    numeric = [each for each in ranges if isinstance(each, NumericRange)]
    if len(numeric) == len(ranges):
        log = all(each.scaling is Scaling.LOG for each in numeric)
        return {"name": name, "log": log, "whole": all(each.whole for each in numeric)}
    listed = [value for each in ranges if not isinstance(each, NumericRange) for value in each.values]
    tried = [trial.hyperparameters[name] for trial in trials if name in trial.hyperparameters]
    return {"name": name, "values": list(dict.fromkeys(listed + tried))}
