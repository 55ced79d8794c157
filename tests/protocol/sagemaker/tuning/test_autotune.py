"""Autotune turns example values into ranges."""

import pytest

from support.tuning import start_tuning, trials_of, tuning_request, wait_for_tuning
from trainshed.protocol.sagemaker.tuning.autotune import resolve_autotune

AUTOTUNE = {"Autotune": {"Mode": "Enabled"}}


def hints(values):
    return {"AutoParameters": [{"Name": name, "ValueHint": hint} for name, hint in values.items()]}


def resolved(values):
    request, _ = resolve_autotune(tuning_request(hints(values), "Bayesian") | AUTOTUNE)
    return request


@pytest.mark.parametrize(
    ("name", "hint", "field", "ends"),
    [
        ("max_depth", "5", "IntegerParameterRanges", ("3", "10")),
        ("batch-size", '"1"', "IntegerParameterRanges", ("1", "2")),
        ("gamma", "8", "ContinuousParameterRanges", ("4", "16")),
        ("eta", "0.3", "ContinuousParameterRanges", ("0.03", "1")),
        ("subsample", "1", "ContinuousParameterRanges", ("0.5", "1")),
    ],
)
def test_a_known_hyperparameter_gets_a_range_that_it_may_take(name, hint, field, ends):
    (chosen,) = resolved({name: hint})["HyperParameterTuningJobConfig"]["ParameterRanges"][field]
    assert (chosen["MinValue"], chosen["MaxValue"]) == ends


def test_what_no_rule_fits_keeps_its_value():
    values = {"num_class": "3", "objective": "multi:softmax", "gamma": "0", "lr": "nan", "epochs": "0.5"}
    request = resolved(values)
    assert request["TrainingJobDefinition"]["StaticHyperParameters"].items() >= values.items()
    assert request["HyperParameterTuningJobConfig"]["ParameterRanges"] == {}


def test_the_number_of_trials_may_be_left_out():
    limits = resolved({"lr": "0.1"})["HyperParameterTuningJobConfig"]["ResourceLimits"]
    assert limits["MaxNumberOfTrainingJobs"] == 20


def test_trials_get_tuned_and_kept_values_and_describe_has_the_ranges(shed):
    script = "print('loss=%s' % (hp['lr'] * hp['num_class']))"
    ranges = hints({"lr": "0.01", "num_class": "3"})
    name = start_tuning(shed, script, ranges, "Random", 2, fields=AUTOTUNE)
    described = wait_for_tuning(shed, name)
    assert described["Autotune"] == AUTOTUNE["Autotune"]
    assert described["HyperParameterTuningJobConfig"]["ParameterRanges"]["ContinuousParameterRanges"] == [
        {"Name": "lr", "MinValue": "0.001", "MaxValue": "0.1", "ScalingType": "Logarithmic"}
    ]
    trials = trials_of(shed, name)
    assert len(trials) == 2
    for trial in trials:
        rate = float(trial["TunedHyperParameters"]["lr"])
        assert trial["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] == pytest.approx(3 * rate)
    assert "Autotune leaves num_class at 3" in shed.cli("tunings", name).stdout
