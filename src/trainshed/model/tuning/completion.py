"""Decides when a tuning job has done enough or should give up, and with which outcome it ends.

`service/controllers/tuning/controller.py` asks these questions. A trial is one training job of the tuning job, and
its result is its final value of the objective. `spec.loss` gives a result the sign that makes lower better.

A tuning job has one or more training job definitions. Each trial is made from one, and holds that one's index.
"""

from collections.abc import Sequence
from itertools import islice

from trainshed.model.jobs.job import Status
from trainshed.model.tuning.records import TuningOutcome, TuningSpec, TuningTrial, best_trial

MIN_IMPROVEMENT = 0.01  # As a share of the best result so far.
# A false start is a trial that failed before it could train. So many in a row end the tuning job.
MAX_FALSE_STARTS = 5
# A search has converged after the greater of these numbers of results without an improvement.
_MIN_RESULTS_TO_CONVERGE = 10
_RESULTS_PER_HYPERPARAMETER = 5  # For each hyperparameter that is tuned.


def count_not_improving(spec: TuningSpec, trials: Sequence[TuningTrial]) -> int:
    """Return how many results have come in since the last one that was better by MIN_IMPROVEMENT."""
    # Pairs of a trial's end and its loss, so that they sort by time.
    oldest_first = sorted(
        (trial.ended_at or 0, spec.loss(trial.objective)) for trial in trials if trial.objective is not None
    )
    best = None
    count = 0
    for _ended_at, loss in oldest_first:
        if best is None or _improves(loss, best):
            best = loss
            count = 0
        else:
            count += 1
    return count


def has_converged(spec: TuningSpec, trials: Sequence[TuningTrial]) -> bool:
    """Return whether so many results have brought no improvement that the search counts as finished."""
    hyperparameters = sum(len(definition.ranges) for definition in spec.definitions)
    needed = max(_MIN_RESULTS_TO_CONVERGE, _RESULTS_PER_HYPERPARAMETER * hyperparameters)
    return count_not_improving(spec, trials) >= needed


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
    if not all(_keeps_failing_to_start(index, trials) for index in range(len(spec.definitions))):
        return None
    last = next(trial for trial in reversed(trials) if trial.never_trained)
    return (
        f"{MAX_FALSE_STARTS} training jobs in a row could not train, so the other"
        f" {spec.max_trials - len(trials)} were not started. The last, {last.name}: {last.failure_reason}"
    )


def final_outcome(spec: TuningSpec, decided: TuningOutcome, trials: Sequence[TuningTrial]) -> TuningOutcome:
    """Return the outcome that the controller has `decided` on. Completed becomes Failed if no trial has a result."""
    if decided.status is not Status.COMPLETED or best_trial(spec, trials):
        return decided
    cause = _why_no_result(spec, decided, trials)
    return TuningOutcome(Status.FAILED, f"No training job gave a value for the objective. {cause}")


def _improves(loss: float, best: float) -> bool:
    """Return whether a loss is lower than the best by MIN_IMPROVEMENT. If the best is 0, any lower one is."""
    return loss < best and best - loss >= MIN_IMPROVEMENT * abs(best)


def _keeps_failing_to_start(definition_index: int, trials: Sequence[TuningTrial]) -> bool:
    """Return whether a definition's latest MAX_FALSE_STARTS trials were all false starts."""
    newest_first = (trial for trial in reversed(trials) if trial.definition == definition_index)
    latest = list(islice(newest_first, MAX_FALSE_STARTS))
    return len(latest) == MAX_FALSE_STARTS and all(trial.never_trained for trial in latest)


def _why_no_result(spec: TuningSpec, decided: TuningOutcome, trials: Sequence[TuningTrial]) -> str:
    """Return the likeliest reason why no trial has a result."""
    for trial in trials:
        if trial.metric_notice:  # The objective's regex matched, and the notice says what was wrong.
            return f"The regex matched in {trial.name}, but gave no final number. {trial.metric_notice}"
    for trial in trials:
        if trial.status is Status.COMPLETED:
            metric = spec.definitions[trial.definition].metric
            return f"{trial.name} completed, but no line of its log matched the regex of metric {metric!r}."
    failed = [trial for trial in trials if trial.status is Status.FAILED]
    if failed:
        first = failed[0]
        return f"{len(failed)} of {len(trials)} failed. The first, {first.name}: {first.failure_reason}"
    return f"All were stopped before they printed one. {decided.reason}"
