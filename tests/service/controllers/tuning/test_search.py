"""The choice of trials and the rules that stop them, on known functions."""

import statistics
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from trainshed.model.jobs.job import MetricPoint, Status
from trainshed.model.tuning import completion
from trainshed.model.tuning import stopping as rules
from trainshed.model.tuning.ranges import CategoricalRange, NumericRange, Scaling
from trainshed.model.tuning.records import Strategy, TrialDefinition, TuningSpec, TuningTrial, WarmStartParent
from trainshed.service.controllers.tuning.search import suggest

X, Y = (NumericRange(name=name, low=0, high=1) for name in "xy")


def spec_of(strategy, *ranges, **fields):
    definitions = (TrialDefinition(metric="loss", ranges=ranges),)
    defaults = {
        "maximize": False,
        "seed": 1,
        "max_trials": 100,
        "max_parallel": 1,
        "definitions": definitions,
    }
    return TuningSpec(name="t", region="r", strategy=strategy, **defaults | fields)


def trial(number, objective=None, status=Status.COMPLETED, **fields):
    fields = {"hyperparameters": {}, "created_at": 0, "ended_at": number, **fields}
    return TuningTrial(name=f"t-{number}", number=number, status=status, objective=objective, **fields)


def run(spec, function, count, parents=()):
    """The trials of a search. A function that returns None has failed."""
    trials = []
    for number in range(1, count + 1):
        index, values = suggest(spec, trials, parents)
        result = function(**values)
        status = Status.FAILED if result is None else Status.COMPLETED
        trials.append(trial(number, result, status, hyperparameters=values, definition=index))
    return trials


def bowl(x, y):
    return (float(x) - 0.8) ** 2 + (float(y) - 0.2) ** 2


def median_of(trials):
    return statistics.median(each.objective for each in trials)


@given(
    ends=st.tuples(st.floats(1e-9, 0.999), st.floats(1e-9, 0.999)),
    scaling=st.sampled_from(Scaling),
    position=st.floats(0, 1),
)
def test_real_values_stay_in_range_and_map_back(ends, scaling, position):
    each = NumericRange(name="x", low=min(ends), high=max(ends), scaling=scaling)
    value = each.value_at(position)
    assert each.low <= float(value) <= each.high
    assert float(each.value_at(each.position_of(value))) == pytest.approx(float(value))


@given(
    ends=st.tuples(st.integers(1, 10**9), st.integers(1, 10**9)),
    scaling=st.sampled_from([Scaling.LINEAR, Scaling.LOG]),
    position=st.floats(0, 1),
)
def test_whole_values_stay_in_range_and_map_back(ends, scaling, position):
    each = NumericRange(name="x", low=min(ends), high=max(ends), whole=True, scaling=scaling)
    value = each.value_at(position)
    assert each.low <= int(value) <= each.high
    assert each.value_at(each.position_of(value)) == value


@pytest.mark.parametrize(
    ("scaling", "low", "high", "middle"),
    [(Scaling.LINEAR, 0, 1, 0.5), (Scaling.LOG, 1e-4, 1, 0.01), (Scaling.REVERSE_LOG, 0.9, 0.999, 0.99)],
)
def test_the_middle_of_each_scale(scaling, low, high, middle):
    value = NumericRange(name="x", low=low, high=high, scaling=scaling).value_at(0.5)
    assert float(value) == pytest.approx(middle)


def test_whole_numbers_get_equal_shares():
    each = NumericRange(name="x", low=-1, high=1, whole=True)
    assert Counter(each.value_at((n + 0.5) / 30) for n in range(30)) == {"-1": 10, "0": 10, "1": 10}


@pytest.mark.parametrize("strategy", [Strategy.RANDOM, Strategy.BAYESIAN])
def test_a_seed_repeats_the_search(strategy):
    first, again, other = (run(spec_of(strategy, X, Y, seed=seed), bowl, 8) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("strategy", [Strategy.RANDOM, Strategy.BAYESIAN])
def test_no_point_is_repeated_until_all_are_tried(strategy):
    ranges = (
        NumericRange(name="x", low=1, high=4, whole=True),
        CategoricalRange(name="y", values=("0", "1", "2")),
    )
    points = [tuple(each.hyperparameters.values()) for each in run(spec_of(strategy, *ranges), bowl, 13)]
    assert len(set(points[:12])) == len(set(points)) == 12


@pytest.mark.parametrize("sign", [1, -1])
def test_bayesian_search_closes_in(sign):
    guided, blind = (
        run(spec_of(strategy, X, Y, maximize=sign < 0), lambda x, y: sign * bowl(x, y), 30)[15:]
        for strategy in (Strategy.BAYESIAN, Strategy.RANDOM)
    )
    assert sign * median_of(guided) < sign * median_of(blind) / 3


def test_bayesian_search_keeps_away_from_failures():
    trials = run(spec_of(Strategy.BAYESIAN, X), lambda x: None if float(x) > 0.3 else 1.0, 30)
    assert sum(each.status is Status.FAILED for each in trials[10:]) < 7  # By chance, 14 would.


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_bayesian_search_favours_the_better_definition():
    definitions = tuple(TrialDefinition(name=each.name, metric="loss", ranges=(each,)) for each in (X, Y))
    spec = spec_of(Strategy.BAYESIAN, definitions=definitions)
    trials = run(spec, lambda x=None, y=None: float(y) if y else 5 + float(x), 30)
    assert sum(each.definition for each in trials[10:]) > 14


def test_parallel_trials_get_different_values():
    spec = spec_of(Strategy.BAYESIAN, X, Y)
    trials = run(spec, bowl, 8)
    for number in range(9, 13):
        trials.append(trial(number, status=Status.IN_PROGRESS, hyperparameters=suggest(spec, trials, [])[1]))
    assert len({each.hyperparameters["x"] for each in trials}) == 12


@pytest.mark.parametrize(("identical", "offset"), [(True, 0), (False, 100), (False, -100)])
def test_a_warm_start_begins_where_its_parent_was_good(identical, offset):
    earlier = spec_of(Strategy.RANDOM, X, Y)
    parent = WarmStartParent(
        spec=earlier, static={}, trials=run(earlier, lambda x, y: bowl(x, y) + offset, 40)
    )
    spec = spec_of(Strategy.BAYESIAN, X, Y, parents_are_identical=identical)
    assert median_of(run(spec, bowl, 5, [parent])) < median_of(run(spec, bowl, 5)) / 3


def with_curves(spec, *curves):
    """Trials that run one after another, each until it is given up."""
    trials = []
    for number, curve in enumerate(curves, 1):
        current = trial(number, status=Status.IN_PROGRESS)
        for step, value in enumerate(curve):
            current = rules.advance(spec, current, [MetricPoint("loss", step, value)], trials)
            if stopped := rules.reason_to_stop(spec, current):
                break
        trials.append(replace(current, status=Status.STOPPED if stopped else Status.COMPLETED))
    return trials


def test_hyperband_compares_only_at_its_rungs():
    spec = spec_of(Strategy.HYPERBAND, X, min_steps=2, max_steps=18)
    curves = [[5] * 18, [6] * 18, [9, 4, 9, 9, 9, 4] + [9] * 12, [3] * 5 + [4.5] * 13, [1] * 30]
    trials = with_curves(spec, *curves)
    assert [each.lost_at_step for each in trials] == [None, 2, None, 6, None]
    assert [each.curve.steps for each in trials] == [18, 2, 18, 6, 19]


def test_a_trial_that_failed_later_beats_nobody_at_a_rung():
    spec = spec_of(Strategy.HYPERBAND, X, max_steps=9)
    crashed = replace(with_curves(spec, [0, 0])[0], status=Status.FAILED)
    judged = rules.advance(spec, trial(2, status=Status.IN_PROGRESS), [MetricPoint("loss", 0, 1)], [crashed])
    assert judged.lost_at_step is None


def test_the_median_rule_uses_running_means_and_spares_a_last_step():
    spec = spec_of(Strategy.RANDOM, X, early_stopping=True, maximize=True)
    trials = with_curves(spec, *[[1, 3, 5, 7]] * 3, [1, 2, 2.9, 9], [1, 2, 3, 0])
    assert [each.lost_at_step for each in trials] == [None, None, None, 3, None]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(1, 7))
def test_a_curve_is_the_same_however_it_arrives(gaps, size):
    spec = spec_of(Strategy.RANDOM, X, early_stopping=True)
    points = [MetricPoint("loss", sum(gaps[: n + 1]), gap) for n, gap in enumerate(gaps)]
    pieces = whole = trial(1, status=Status.IN_PROGRESS)
    while fresh := [p for p in points if p.at >= pieces.curve.last_at][pieces.curve.read_at_last :][:size]:
        pieces = rules.advance(spec, pieces, fresh, [])
    assert pieces == rules.advance(spec, whole, points, [])


def test_gains_under_one_percent_count_as_none_and_lead_to_convergence():
    spec = spec_of(Strategy.RANDOM, X, ends_on_convergence=True)
    trials = [trial(n, value) for n, value in enumerate([2, 1, *(1 - n / 2000 for n in range(10))])]
    assert completion.count_not_improving(spec, trials) == 10
    assert completion.reason_to_complete(spec, trials) == "The search has converged."
    assert completion.reason_to_complete(spec, trials[:-1]) is None
    assert completion.reason_to_complete(replace(spec, ends_on_convergence=False), trials) is None
