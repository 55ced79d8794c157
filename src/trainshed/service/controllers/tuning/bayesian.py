"""Asks optuna which hyperparameters to try next. Only this module imports optuna.

Its sampler, the tree-structured Parzen estimator (TPE), favours values that are common among the good trials and
rare among the bad. optuna's record of trials, the study, is built anew at each call.

optuna never sees real values. A `Point` gives each hyperparameter as a position from 0 to 1 in its range, and a trial's
result is its rank, from 0 for the best to 1 for the worst. A tuning job may have several training job definitions, each
with its own ranges, so the choice of a definition is one more parameter.
"""

import warnings
from collections.abc import Iterator, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState

from trainshed.model.tuning.ranges import CategoricalRange, Range
from trainshed.model.tuning.records import TuningSpec
from trainshed.service.controllers.tuning.observations import Observation, Point

_DEFINITION = "definition"

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


def promising_points(
    spec: TuningSpec, seen: Sequence[Observation], *, seed: int, count: int
) -> Iterator[Point]:
    """Yield `count` points that are likely to do well, given the trials that were `seen`."""
    definition_choice = {_DEFINITION: CategoricalDistribution(range(len(spec.definitions)))}
    # Each definition's ranges, under names such as "0/lr".
    spaces = [
        {f"{index}/{each.name}": _distribution(each) for each in definition.ranges}
        for index, definition in enumerate(spec.definitions)
    ]
    # `constant_liar` counts running trials as bad ones, which keeps parallel trials apart.
    sampler = optuna.samplers.TPESampler(
        seed=seed,
        n_startup_trials=1,  # optuna picks at random until this many trials have ended.
        n_ei_candidates=100,  # Each point is the best of this many draws.
        multivariate=True,  # Hyperparameters are modelled together, and not one by one.
        group=len(spaces) > 1,  # Each definition's ranges are modelled apart from the others'.
        constant_liar=True,
    )
    study = optuna.create_study(sampler=sampler)
    for point, rank in seen:
        space = spaces[point.definition]
        values = dict(zip(space, point.positions, strict=True))
        study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING if rank is None else TrialState.COMPLETE,
                value=rank,
                params={_DEFINITION: point.definition, **values},
                distributions={**definition_choice, **space},
            )
        )
    for _ in range(count):
        trial = study.ask(dict(definition_choice))
        index = trial.params[_DEFINITION]
        positions = [_ask(trial, name, distribution) for name, distribution in spaces[index].items()]
        yield Point(index, tuple(positions))


def _distribution(each: Range) -> BaseDistribution:
    """Return the positions that optuna may choose for a range: those of its categories, or any from 0 to 1."""
    if isinstance(each, CategoricalRange):
        return CategoricalDistribution([each.position_of(value) for value in each.values])
    return FloatDistribution(0, 1)


def _ask(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> float:
    """Return the position that optuna chooses for one hyperparameter."""
    if isinstance(distribution, CategoricalDistribution):
        # `or 0` is for mypy only: optuna's choices may be None, but ours never are.
        return float(trial.suggest_categorical(name, distribution.choices) or 0)
    return trial.suggest_float(name, 0, 1)
