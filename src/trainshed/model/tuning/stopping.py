"""Decides when a running trial is stopped early. A trial is one training job of a tuning job.

A step is one printed value of the objective, and a loss is that value with the sign that makes lower better. At
certain steps a trial records a number, its mark, with which later trials are compared at the same step:

- Hyperband compares at steps that triple, which are called rungs. The mark is the loss, and the best third go on.
- Early stopping gives up a trial that is behind the median of the completed ones. The mark is the mean loss so far.

`service/controllers/tuning/trial_state.py` reads a trial's new values from the store, and passes them to `advance`.
That keeps the step count, the marks and the place where reading stopped in `trial.curve`. When a trial loses a
comparison, `advance` sets its `lost_at_step`, and `reason_to_stop` then says why it should be stopped.
"""

import functools
import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from trainshed.model.jobs.job import MetricPoint, Status
from trainshed.model.tuning.records import ObjectiveProgress, Strategy, TuningSpec, TuningTrial

HALVING_RATE = 3  # Of so many trials, Hyperband lets one go on to the next rung.
MIN_TRIALS_FOR_MEDIAN = 3
_MAX_STEPS = 2**31  # Stands for no limit.


def watches_curves(spec: TuningSpec) -> bool:
    """Return whether trials are judged while they run."""
    return spec.early_stopping or spec.strategy is Strategy.HYPERBAND


def advance(
    spec: TuningSpec, trial: TuningTrial, points: Sequence[MetricPoint], trials: Sequence[TuningTrial]
) -> TuningTrial:
    """Return the trial with the objective's new values counted, and judged at each step where trials are compared.

    `points` are the new values, of which there is at least one. `trials` are all the trials of the tuning job.
    """
    is_hyperband = spec.strategy is Strategy.HYPERBAND
    compared_at = _rungs(spec.min_steps, spec.max_steps or _MAX_STEPS) if is_hyperband else _median_steps()
    lost_at = trial.lost_at_step
    steps = trial.curve.steps
    total_loss = trial.curve.total
    marks = list(trial.curve.marks)
    for point in points:
        loss = spec.loss(point.value)
        steps += 1
        total_loss += loss
        next_mark = len(marks)  # An index into both `marks` and `compared_at`.
        if next_mark < len(compared_at) and steps == compared_at[next_mark]:
            if lost_at is None and _loses(spec, trial, trials, step=steps, loss=loss, index=next_mark):
                lost_at = steps
            marks.append(loss if is_hyperband else total_loss / steps)

    last_at, read_at_last = _read_position(trial.curve, points)
    progress = ObjectiveProgress(
        steps=steps, total=total_loss, marks=tuple(marks), last_at=last_at, read_at_last=read_at_last
    )
    return replace(trial, curve=progress, lost_at_step=lost_at)


def count_anew(trial: TuningTrial, attempt_started_at: float) -> TuningTrial:
    """Return the trial with its steps counted from 0 again, if its job has begun an attempt since its last value.

    A new attempt may repeat any number of steps. The marks are kept, so the trial is next compared at the first
    step for which it has none.
    """
    if trial.curve.last_at >= attempt_started_at:
        return trial
    return replace(trial, curve=ObjectiveProgress(marks=trial.curve.marks, last_at=attempt_started_at))


def reason_to_stop(spec: TuningSpec, trial: TuningTrial) -> str | None:
    """Return why a running trial should be stopped, or None."""
    metric = spec.definitions[trial.definition].metric
    if trial.lost_at_step is not None:
        bar = "the median of earlier trials" if spec.early_stopping else "the best third of the trials"
        return f"Stopped early by the tuning job: at step {trial.lost_at_step}, {metric} was behind {bar}."
    # A trial is stopped past the limit and not at it, so that a script that ends there gets to save its model.
    if spec.max_steps is not None and trial.curve.steps > spec.max_steps:
        return f"Stopped by the tuning job: it went past MaxResource, {spec.max_steps} values of {metric}."
    return None


def _rungs(first: int, limit: int) -> list[int]:
    """Return the steps at which Hyperband compares trials."""
    rungs = []
    step = first
    while step < limit:
        rungs.append(step)
        step *= HALVING_RATE
    return rungs


@functools.cache
def _median_steps() -> list[int]:
    """Return the steps at which early stopping compares trials.

    They are each of the first 20, and then a tenth apart, which keeps the record of a long curve small.
    """
    steps = [1]
    while steps[-1] < _MAX_STEPS:
        steps.append(steps[-1] + max(1, steps[-1] // 10))
    return steps


def _loses(
    spec: TuningSpec, trial: TuningTrial, trials: Sequence[TuningTrial], *, step: int, loss: float, index: int
) -> bool:
    """Return whether a trial with this loss at this step is to be given up. `index` is that of the step's mark."""
    if trial.status is not Status.IN_PROGRESS or _is_last_step(step, trials):
        return False
    # The peers are the other trials that have come this far.
    peers = [other for other in trials if other.name != trial.name and len(other.curve.marks) > index]
    if spec.strategy is Strategy.HYPERBAND:
        return _loses_rung(loss, index, peers)
    return _loses_to_median(loss, index, peers)


def _is_last_step(step: int, trials: Sequence[TuningTrial]) -> bool:
    """Return whether a trial at this step has run as long as the longest completed one.

    It is then probably about to end, so stopping it would save no time, and might keep it from saving its model.
    """
    lengths = [trial.curve.steps for trial in trials if trial.status is Status.COMPLETED]
    longest = max(lengths, default=0)
    return longest > 0 and step >= longest


def _loses_rung(loss: float, index: int, peers: Sequence[TuningTrial]) -> bool:
    """Return whether the loss is outside the best third of those that reached this rung."""
    rivals = [peer.curve.marks[index] for peer in peers if peer.status is not Status.FAILED]
    better = [rival for rival in rivals if rival < loss]
    going_on = max(1, (len(rivals) + 1) // HALVING_RATE)  # How many go on, of the rivals and this trial.
    return len(better) >= going_on


def _loses_to_median(loss: float, index: int, peers: Sequence[TuningTrial]) -> bool:
    """Return whether the loss is worse than the median of the completed trials' means at this step."""
    means = [peer.curve.marks[index] for peer in peers if peer.status is Status.COMPLETED]
    return len(means) >= MIN_TRIALS_FOR_MEDIAN and loss > statistics.median(means)


def _read_position(before: ObjectiveProgress, points: Sequence[MetricPoint]) -> tuple[float, int]:
    """Return the time of the last of the new `points`, and how many values with that time have been read in all.

    Several values can share a time. The next read from the store starts at that time, and skips that many.
    """
    last_at = points[-1].at
    read_at_last = len([point for point in points if point.at == last_at])
    if last_at == before.last_at:
        read_at_last += before.read_at_last
    return last_at, read_at_last
