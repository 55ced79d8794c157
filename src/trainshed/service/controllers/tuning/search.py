"""Chooses the next trial. The choice depends only on the seed and the trials so far, so it has no state.

A trial's hyperparameters are a `Point`: one position from 0 to 1 in each range. Parents are the earlier tuning jobs
whose results a warm start learns from. They are identical if they had the same data and code. A definition is one of
the tuning job's TrainingJobDefinitions, and has its own ranges.
"""

import math
import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain

from trainshed.model.jobs.job import Status
from trainshed.model.tuning.ranges import CategoricalRange
from trainshed.model.tuning.records import Strategy, TuningSpec, TuningTrial, WarmStartParent
from trainshed.service.controllers.tuning.observations import Observation, Point

RANDOM_STARTS = 5  # So many results must be in before they guide the search.
# How many candidates of each sort are drawn, at most, to find one that has not been tried.
_GUIDED_TRIES = 3
_RANDOM_TRIES = 1000


def warm_start_notices(spec: TuningSpec, parents: Sequence[WarmStartParent]) -> Iterator[str]:
    """Yield a notice for each parent whose results cannot all guide the search."""
    if parents and not spec.strategy.learns:
        yield f"A warm start does not guide the {spec.strategy.value.title()} strategy, only Bayesian ones."
        return
    for parent in parents:
        unused = len([trial for trial in parent.trials if _point_of(spec, trial, parent) is None])
        if unused:
            yield (
                f"{unused} of the {len(parent.trials)} results of {parent.spec.name} do not guide the search:"
                " they have values outside the new ranges, or none for one of them."
            )


def suggest(
    spec: TuningSpec, trials: Sequence[TuningTrial], parents: Sequence[WarmStartParent]
) -> tuple[int, dict[str, str]]:
    """Return a definition's index, and values for its ranges. Can take a while: call it in a thread."""
    if spec.strategy is Strategy.GRID:
        return _values(spec, _grid_point(spec, len(trials)))
    known = [_point_of(spec, trial, parent=None) for trial in trials]
    if spec.parents_are_identical:
        known += [_point_of(spec, trial, parent) for parent in parents for trial in parent.trials]
    tried = {_identity(spec, point) for point in known if point}
    # If every candidate has been tried, the ranges seem to hold nothing else, and the last one is tried again.
    for candidate in _candidates(spec, trials, parents):
        if _identity(spec, candidate) not in tried:
            break
    return _values(spec, candidate)


def _candidates(
    spec: TuningSpec, trials: Sequence[TuningTrial], parents: Sequence[WarmStartParent]
) -> Iterator[Point]:
    """Yield points to try: first guided ones, once there are enough results, and then random ones."""
    generator = random.Random(f"{spec.seed}/{len(trials)}")
    if spec.strategy.learns:
        seen = _observations(spec, trials, parents)
        ranks = [each.rank for each in seen if each.rank is not None]
        results_differ = len(set(ranks)) > 1
        if len(ranks) >= RANDOM_STARTS and results_differ:
            # Not at the top, since optuna takes a second to import.
            from trainshed.service.controllers.tuning.bayesian import promising_points

            yield from promising_points(spec, seen, seed=generator.getrandbits(32), count=_GUIDED_TRIES)
    for _ in range(_RANDOM_TRIES):
        index = generator.randrange(len(spec.definitions))
        yield Point(index, tuple(generator.random() for _ in spec.definitions[index].ranges))


def _observations(
    spec: TuningSpec, trials: Sequence[TuningTrial], parents: Sequence[WarmStartParent]
) -> list[Observation]:
    """Return the trials and the parents' trials as ranked points.

    Results on other data or code are on another scale, so each such parent's are ranked by themselves.
    """
    # A group is ranked together. Each of its trials comes with the parent that ran it, or None if it is our own.
    own: list[tuple[TuningTrial, WarmStartParent | None]] = [
        (trial, None) for trial in trials if _is_informative(trial)
    ]
    groups = [own]
    for earlier in parents:
        groups.append([(trial, earlier) for trial in earlier.trials])
    if spec.parents_are_identical:
        groups = [list(chain.from_iterable(groups))]
    observations = []
    for group in groups:
        order = sorted(_sort_key(spec, trial) for trial, _ in group if trial.status.is_final)
        for trial, parent in group:
            rank = None
            if trial.status.is_final:
                key = _sort_key(spec, trial)
                # The rank goes from 0 for the best to 1 for the worst. Equal results share the middle of their places.
                rank = (bisect_left(order, key) + bisect_right(order, key)) / (2 * len(order))
            if point := _point_of(spec, trial, parent):
                observations.append(Observation(point, rank))
    return observations


def _is_informative(trial: TuningTrial) -> bool:
    """Return False for a trial that says nothing about its values: a platform fault, or a stop with no result."""
    if trial.platform_fault:
        return False
    return trial.objective is not None or trial.status is not Status.STOPPED


def _sort_key(spec: TuningSpec, trial: TuningTrial) -> tuple[float, float]:
    """Return a key that sorts full runs first, then those given up late, those given up early, and failures."""
    if trial.objective is None:
        return 0, 0  # All other keys start with a negative number.
    steps = math.inf  # How far the trial got before early stopping or Hyperband gave it up.
    if trial.status is Status.STOPPED and trial.lost_at_step:
        steps = trial.lost_at_step
    return -steps, spec.loss(trial.objective)


def _point_of(spec: TuningSpec, trial: TuningTrial, parent: WarmStartParent | None) -> Point | None:
    """Return where a trial lies in the ranges, or None if it lies outside them."""
    values = {**parent.static, **trial.hyperparameters} if parent else trial.hyperparameters
    positions = []
    for each in spec.definitions[trial.definition].ranges:
        position = each.position_of(values[each.name]) if each.name in values else None
        if position is None:
            return None
        positions.append(position)
    return Point(trial.definition, tuple(positions))


def _grid_point(spec: TuningSpec, number: int) -> Point:
    """Return the point of the grid with this number, from 0. The last range changes fastest."""
    for index, definition in enumerate(spec.definitions):
        sizes = [len(each.values) for each in definition.ranges if isinstance(each, CategoricalRange)]
        if number < math.prod(sizes):
            # The number's digits, in a base that differs from range to range, are the indexes of the values.
            positions: list[float] = []
            for size in reversed(sizes):
                number, digit = divmod(number, size)
                positions.insert(0, (digit + 0.5) / size)  # The middle of that value's share of the range.
            return Point(index, tuple(positions))
        number -= math.prod(sizes)
    raise IndexError("The grid has no more points.")


def _values(spec: TuningSpec, point: Point) -> tuple[int, dict[str, str]]:
    pairs = zip(spec.definitions[point.definition].ranges, point.positions, strict=True)
    return point.definition, {each.name: each.value_at(position) for each, position in pairs}


def _identity(spec: TuningSpec, point: Point) -> tuple[object, ...]:
    """Return a value that is equal for points which give the same hyperparameters.

    Real numbers are rounded, since their last digits do not survive the way to a position and back.
    """
    definition, values = _values(spec, point)
    identity: list[object] = [definition]
    for each in spec.definitions[definition].ranges:
        if isinstance(each, CategoricalRange) or each.whole:
            identity.append(values[each.name])
        else:
            identity.append(f"{float(values[each.name]):.9g}")
    return tuple(identity)
