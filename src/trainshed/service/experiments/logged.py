"""Stores the metrics that runs log, in the same tables and series as those that are read from jobs' logs.

A run is the SDK's `Run` in an experiment, and its record is a trial component. A value from `log_metric(NAME, ...)`
goes into the series `LOGGED` + NAME, and its step into the series `LOGGED_STEPS` + NAME.
"""

from collections.abc import Sequence
from typing import NamedTuple

from trainshed.model.experiments.records import TrialComponent
from trainshed.model.jobs.job import Job, MetricPoint
from trainshed.store.metrics import LOGGED, LOGGED_STEPS, OURS, Metrics, Statistics
from trainshed.store.store import Store

RUN_HOST = "run"  # The store needs a host's name with all values, and a run has no host.


class LoggedValue(NamedTuple):
    """One call of `log_metric`."""

    name: str
    at: float
    value: float
    step: int | None


def log_values(
    store: Store, component: TrialComponent, values: Sequence[LoggedValue], job: Job | None
) -> None:
    """Add values to a component's metrics. If a job logged them, they become the job's metrics too."""
    points = []
    for each in values:
        points.append(MetricPoint(LOGGED + each.name, each.at, each.value))
        if each.step is not None:
            points.append(MetricPoint(LOGGED_STEPS + each.name, each.at, each.step))
    with store.database.transaction():
        store.metrics.add(component.id, RUN_HOST, points)
        store.search.mark_stale(component.ref)
        if job is not None:
            # All of a job's hosts sign with one access key, so the sender is not known. The first host stands for it.
            store.metrics.add(job.id, job.spec.hosts[0], points)


def component_statistics(metrics: Metrics, component: TrialComponent) -> dict[str, Statistics]:
    """Return the metrics that were logged to a component, and those of its job's MetricDefinitions, by name."""
    found = {}
    if component.job_id:
        for name, statistics in metrics.statistics(component.job_id).items():
            if not name.startswith(OURS):  # Only the series of MetricDefinitions lack this prefix.
                found[name] = statistics
    for name, statistics in metrics.statistics(component.id).items():
        if name.startswith(LOGGED):
            found[name.removeprefix(LOGGED)] = statistics
    return found
