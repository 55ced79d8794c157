"""When a trial is given up, and when a tuning job has done enough.

A step is one printed value of the objective, and a loss is that value with the sign that makes
lower better. At certain steps a trial leaves a mark, with which later trials are compared:

- Hyperband compares at steps that triple, which are called rungs. The mark is the loss, and the best third go on.
- Early stopping gives up a trial that is behind the median of the completed ones. The mark is the mean loss so far.

`service/controllers/tuning/trial_state.py` reads a trial's new values from the store, and passes them to `advance`.
That keeps the step count, the marks and the place where reading stopped in `trial.curve`. When a trial loses a
comparison, `advance` sets its `lost_at_step`, and `reason_to_stop` then says why it should be stopped.
"""

import functools
import statistics
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from trainshed.model.jobs.job import MetricPoint, Status
from trainshed.model.tuning.records import (
    ObjectiveProgress,
    Strategy,
    TuningOutcome,
    TuningSpec,
    TuningTrial,
    best_trial,
)

HALVING_RATE = 3  # Of so many trials, Hyperband lets one go on to the next rung.
MIN_TRIALS_FOR_MEDIAN = 3
MIN_IMPROVEMENT = 0.01  # As a share of the best result so far.
MAX_FALSE_STARTS = 5  # So many trials in a row that never got to train end the tuning job.
_MAX_STEPS = 2**31
# A search has converged after this many results without an improvement, or more if it has many ranges.
_MIN_RESULTS_TO_CONVERGE = 10
_RESULTS_PER_DIMENSION = 5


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
    if is_hyperband:
        compared_at = _rungs(spec.min_steps, spec.max_steps or _MAX_STEPS)
        loses = _loses_rung
    else:
        compared_at = _median_steps()
        loses = _loses_to_median
    lost_at = trial.lost_at_step
    steps = trial.curve.steps
    total_loss = trial.curve.total
    marks = list(trial.curve.marks)
    for point in points:
        loss = spec.loss(point.value)
        steps += 1
        total_loss += loss
        mark_index = len(marks)  # Of the next mark, which is due at the step `compared_at[mark_index]`.
        if mark_index < len(compared_at) and steps == compared_at[mark_index]:
            can_lose = lost_at is None and trial.status is Status.IN_PROGRESS
            if can_lose and not _is_last_step(steps, trials):
                peers = _peers_with_mark(trial, mark_index, trials)
                if loses(loss, mark_index, peers):
                    lost_at = steps
            marks.append(loss if is_hyperband else total_loss / steps)

    last_at, read_at_last = _read_position(trial.curve, points)
    progress = ObjectiveProgress(
        steps=steps, total=total_loss, marks=tuple(marks), last_at=last_at, read_at_last=read_at_last
    )
    return replace(trial, curve=progress, lost_at_step=lost_at)


def _read_position(before: ObjectiveProgress, points: Sequence[MetricPoint]) -> tuple[float, int]:
    """Return the time of the last of the new `points`, and how many values with that time have been read in all.

    Several values can share a time. The next read from the store starts at that time, and skips that many.
    """
    last_at = points[-1].at
    read_at_last = len([point for point in points if point.at == last_at])
    if last_at == before.last_at:
        read_at_last += before.read_at_last
    return last_at, read_at_last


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


def count_not_improving(spec: TuningSpec, trials: Sequence[TuningTrial]) -> int:
    """Return how many results have come in since the last one that was better by MIN_IMPROVEMENT."""
    results = sorted((t.ended_at or 0, spec.loss(t.objective)) for t in trials if t.objective is not None)
    best = None
    count = 0
    for _, loss in results:
        if best is None or (loss < best and best - loss >= MIN_IMPROVEMENT * abs(best)):
            best = loss
            count = 0
        else:
            count += 1
    return count


def has_converged(spec: TuningSpec, trials: Sequence[TuningTrial]) -> bool:
    """Return whether so many results have brought no improvement that the search counts as finished."""
    dimensions = sum(len(definition.ranges) for definition in spec.definitions)
    return count_not_improving(spec, trials) >= max(
        _MIN_RESULTS_TO_CONVERGE, _RESULTS_PER_DIMENSION * dimensions
    )


def reason_to_complete(spec: TuningSpec, trials: Sequence[TuningTrial]) -> str | None:
    """Return why the tuning job has done enough, or None."""
    best = best_trial(spec, trials)
    reached = None if best is None else best.objective
    if spec.target is not None and reached is not None and spec.loss(reached) <= spec.loss(spec.target):
        return f"The objective reached its target of {spec.target:g}."
    if spec.max_not_improving and count_not_improving(spec, trials) >= spec.max_not_improving:
        return f"{spec.max_not_improving} trials in a row did not improve the objective by 1%."
    if spec.ends_on_convergence and has_converged(spec, trials):
        return "The search has converged."
    if len(trials) >= spec.max_trials and all(trial.status.is_final for trial in trials):
        return "All trials have run."
    return None


def reason_to_give_up(spec: TuningSpec, trials: Sequence[TuningTrial]) -> str | None:
    """Return why more trials would be wasted, or None.

    They would be if, for each of the training job definitions, the latest MAX_FALSE_STARTS trials could not even train.
    """
    for definition in range(len(spec.definitions)):
        newest_first = (trial for trial in reversed(trials) if trial.definition == definition)
        latest = list(islice(newest_first, MAX_FALSE_STARTS))
        if len(latest) < MAX_FALSE_STARTS or not all(trial.never_trained for trial in latest):
            return None
    last = next(trial for trial in reversed(trials) if trial.never_trained)
    return (
        f"{MAX_FALSE_STARTS} training jobs in a row could not train, so the other"
        f" {spec.max_trials - len(trials)} were not started. The last, {last.name}: {last.failure_reason}"
    )


def final_outcome(spec: TuningSpec, decided: TuningOutcome, trials: Sequence[TuningTrial]) -> TuningOutcome:
    """Return the decided outcome, or a failure if the tuning job would complete without a single result."""
    if decided.status is not Status.COMPLETED or best_trial(spec, trials):
        return decided
    failed = [trial for trial in trials if trial.status is Status.FAILED]
    if matched := next((trial for trial in trials if trial.metric_notice), None):
        cause = f"The regex matched in {matched.name}, but gave no final number. {matched.metric_notice}"
    elif silent := next((trial for trial in trials if trial.status is Status.COMPLETED), None):
        metric = spec.definitions[silent.definition].metric
        cause = f"{silent.name} completed, but no line of its log matched the regex of metric {metric!r}."
    elif failed:
        cause = (
            f"{len(failed)} of {len(trials)} failed. The first, {failed[0].name}: {failed[0].failure_reason}"
        )
    else:
        cause = f"All were stopped before they printed one. {decided.reason}"
    return TuningOutcome(Status.FAILED, f"No training job gave a value for the objective. {cause}")


def _peers_with_mark(trial: TuningTrial, index: int, trials: Sequence[TuningTrial]) -> list[TuningTrial]:
    """Return the other trials that have come far enough to leave the mark with this index."""
    return [other for other in trials if other.name != trial.name and len(other.curve.marks) > index]


def _loses_rung(loss: float, index: int, peers: Sequence[TuningTrial]) -> bool:
    """Return whether the loss is outside the best third of those that reached this rung.

    `index` is the rung's place in each peer's marks.
    """
    rivals = [peer.curve.marks[index] for peer in peers if peer.status is not Status.FAILED]
    better = [rival for rival in rivals if rival < loss]
    going_on = max(1, (len(rivals) + 1) // HALVING_RATE)  # How many go on, of the rivals and this trial.
    return len(better) >= going_on


def _loses_to_median(loss: float, index: int, peers: Sequence[TuningTrial]) -> bool:
    """Return whether the loss is worse than the median of the completed trials' means at this step."""
    means = [peer.curve.marks[index] for peer in peers if peer.status is Status.COMPLETED]
    return len(means) >= MIN_TRIALS_FOR_MEDIAN and loss > statistics.median(means)


def _is_last_step(step: int, trials: Sequence[TuningTrial]) -> bool:
    """Return whether a trial at this step has run as long as the longest completed one.

    It is then probably about to end, so stopping it would save no time, and might keep it from saving its model.
    """
    lengths = [trial.curve.steps for trial in trials if trial.status is Status.COMPLETED]
    longest = max(lengths, default=0)
    return longest > 0 and step >= longest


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
