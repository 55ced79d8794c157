"""Works out a trial's record from its training job's record and metrics.

A trial is one training job of a tuning job. Its objective is the final value of the metric that is being tuned.
"""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from trainshed.model.jobs.ending import PLATFORM_FAULTS, EndingKind
from trainshed.model.jobs.job import Job, Status
from trainshed.model.tuning import stopping
from trainshed.model.tuning.records import TuningSpec, TuningTrial
from trainshed.store.metrics import Metrics

_POINTS_PER_READ = 10_000
_NOT_CAUSED_BY_THE_SCRIPT = (EndingKind.SETUP_FAILED, EndingKind.INSTALL_FAILED, EndingKind.DISK_FULL)


def updated_trial(
    spec: TuningSpec, trial: TuningTrial, job: Job, metrics: Metrics, trials: Sequence[TuningTrial]
) -> TuningTrial:
    """Return the trial as its job stands now. Early stopping compares it with the other `trials`."""
    metric = spec.definitions[trial.definition].metric
    started_at = job.attempts[0].started_at if job.attempts else None
    trial = replace(trial, status=job.status, started_at=started_at, ended_at=job.ended_at)
    if len(job.attempts) > 1:  # A new attempt may repeat steps, so their count starts again.
        trial = stopping.count_anew(trial, job.attempts[-1].started_at)
    if stopping.watches_curves(spec):
        trial = _with_new_values(spec, trial, job, metrics, trials)
    if job.status is Status.FAILED:
        return replace(
            trial,
            failure_reason=job.failure_reason,
            platform_fault=job.ending is not None and job.ending.kind in PLATFORM_FAULTS,
            never_trained=_never_trained(job),
        )
    if not job.status.is_final:
        return trial
    for point in metrics.final(job.id):
        if point.name == metric:
            return replace(trial, objective=point.value)
    # The metric has no final value. The job's notices about that metric may say why.
    notices = [notice for notice in job.notices if notice.startswith(f"Metric {metric!r} ")]
    return replace(trial, metric_notice=" ".join(notices) or None)


def _with_new_values(
    spec: TuningSpec, trial: TuningTrial, job: Job, metrics: Metrics, trials: Sequence[TuningTrial]
) -> TuningTrial:
    """Return the trial with its curve, which early stopping judges, advanced by the metric's unread values."""
    metric = spec.definitions[trial.definition].metric
    # Each read starts at the time of the last value that was read. Several values may share that time, so those of
    # them that were read already are skipped.
    while True:
        already_read = trial.curve.read_at_last
        points = metrics.series(
            job.id, metric, start_at=trial.curve.last_at, limit=already_read + _POINTS_PER_READ
        )
        if len(points) <= already_read:
            return trial
        trial = stopping.advance(spec, trial, points[already_read:], trials)


def failed_trial(trial: TuningTrial, reason: str) -> TuningTrial:
    """Return the trial as failed, for a reason that no job's record holds."""
    return replace(trial, status=Status.FAILED, ended_at=time.time(), failure_reason=reason)


def _never_trained(job: Job) -> bool:
    """Return whether a job failed for a reason that its hyperparameters have no part in."""
    if job.ending and job.ending.kind in _NOT_CAUSED_BY_THE_SCRIPT:
        return True
    return not any(attempt.running_at for attempt in job.attempts)
