"""Tuning jobs and their trials."""

import time
from collections import defaultdict
from typing import Any

import msgspec

from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.job import Status
from trainshed.model.resources import Kind
from trainshed.model.tuning.ranges import NumericRange, Range, Scaling
from trainshed.model.tuning.records import Tuning, TuningTrial, best_trial
from trainshed.service.core import Service
from trainshed.store.records.search import Position, Query, search
from trainshed.wire.console import job_list
from trainshed.wire.console.visit import Answer, Visit

_PAGE_TUNINGS = 25


async def listing(visit: Visit) -> Answer:
    service = visit.service
    try:
        after = msgspec.json.decode(visit.text("after") or "null", type=Position | None)
    except msgspec.DecodeError:
        raise TrainshedError("The link's page is not valid.", "Go back to the list of tuning jobs.") from None
    page = search(service.store.database, Query(kind=Kind.TUNING, descending=True), after, _PAGE_TUNINGS)
    tunings = service.tunings
    return {
        "now": time.time(),
        "tuning_jobs": [_summary(tunings.get(ref.name), tunings.trials(ref.name)) for ref in page.refs],
        "next": msgspec.json.encode(page.resume_after).decode() if page.resume_after else None,
    }


async def details(visit: Visit) -> Answer:
    tunings, unfinished = visit.service.tunings, visit.service.ledger.unfinished
    tuning, trials = tunings.get(visit.name), tunings.trials(visit.name)
    by_name: dict[str, list[Range]] = defaultdict(list)
    for definition in tuning.spec.definitions:
        for each in definition.ranges:
            by_name[each.name].append(each)
    return {
        **_summary(tuning, trials),
        "now": time.time(),
        "notices": tuning.notices,
        "outcome": tuning.outcome and tuning.outcome.reason,
        "ranges": [_axis(name, ranges, trials) for name, ranges in by_name.items()],
        "trials": [
            {
                "name": trial.name,
                "status": trial.status,
                "phase": unfinished[trial.job_id].phase if trial.job_id in unfinished else None,
                "stopped_early": trial.lost_at_step is not None and trial.status is Status.STOPPED,
                "cause": _cause(visit.service, trial),
                "values": trial.hyperparameters,
                "objective": trial.objective,
                "created_at": trial.created_at,
                "ended_at": trial.ended_at,
            }
            for trial in trials
        ],
    }


async def stop(visit: Visit) -> Answer:
    await visit.service.tunings.stop(visit.name, visit.key)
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
        "best": best and best.objective,
        "best_trial": best and best.name,
    }


def _cause(service: Service, trial: TuningTrial) -> str | None:
    if trial.failure_reason and service.store.jobs.exists(trial.job_id):
        return str(job_list.summary(service.ledger.get(trial.job_id))["cause"])
    return trial.failure_reason


def _axis(name: str, ranges: list[Range], trials: list[TuningTrial]) -> dict[str, Any]:
    """Several definitions may each have a range of this name."""
    numeric = [each for each in ranges if isinstance(each, NumericRange)]
    if len(numeric) == len(ranges):
        log = all(each.scaling is Scaling.LOG for each in numeric)
        return {"name": name, "log": log, "whole": all(each.whole for each in numeric)}
    listed = [value for each in ranges if not isinstance(each, NumericRange) for value in each.values]
    tried = [trial.hyperparameters[name] for trial in trials if name in trial.hyperparameters]
    return {"name": name, "values": list(dict.fromkeys(listed + tried))}
