"""Expressions, conditions, durations and retry policies."""

import pytest

from support.pipelines import compare, get, join
from trainshed.model.pipelines.conditions import holds
from trainshed.model.pipelines.definition import duration_s
from trainshed.model.pipelines.expressions import Scope, evaluate
from trainshed.model.pipelines.retries import SERVICE_FAULT, RetryPolicy, pause_before_retry_s
from trainshed.model.pipelines.values import PipelineError

TRAINED = {"FinalMetricDataList": [{"MetricName": "val:f.1", "Value": 0.5}], "HyperParameters": {"a": "1"}}
SCOPE = Scope(
    {"Parameters": {"On": True, "Count": 2}, "Steps": {"train": TRAINED, "v1.2": TRAINED}},
    files={"s3://b/2.json": {"a": [{"b c": 7}]}},
)


def json_get(path):
    return {"Std:JsonGet": {"S3Uri": join("s3://b/", get("Parameters.Count"), ".json"), "Path": path}}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ({"n": [get("Parameters.Count")]}, {"n": [2]}),
        (join(get("Parameters.On"), 1.5, on="/"), "true/1.5"),
        (get("Steps.train.FinalMetricDataList['val:f.1'].Value"), 0.5),
        (get("Steps.train.FinalMetricDataList[0].Value"), 0.5),
        (get("Steps.v1.2.HyperParameters['a']"), "1"),
        (json_get("a[0]['b c']"), 7),
        (json_get("$.a[0]"), {"b c": 7}),
    ],
)
def test_values(expression, value):
    assert evaluate(expression, SCOPE) == value


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (get("Steps.train.FinalMetricDataList['val:f1'].Value"), "Did you mean 'val:f.1'"),
        (json_get("a[1]"), "no item 1 in a list of 1"),
    ],
)
def test_missing_values(expression, message):
    with pytest.raises(PipelineError, match=message):
        evaluate(expression, SCOPE)


@pytest.mark.parametrize(
    ("condition", "outcome"),
    [
        (compare("10", "GreaterThan", 9), True),
        (compare(1, "LessThanOrEqualTo", 1.0), True),
        (compare(float("nan"), "GreaterThanOrEqualTo", 0), False),
        (compare(True, "Equals", "True"), True),
        (compare(True, "Equals", 1), False),
        (compare("1.10", "Equals", "1.1"), False),
        ({"Type": "In", "QueryValue": "b", "Values": ["a", "b"]}, True),
        ({"Type": "Not", "Condition": compare(1, "Equals", 1)}, False),
        ({"Type": "Or", "Conditions": [compare(1, "Equals", 2), compare(1, "LessThan", 2)]}, True),
    ],
)
def test_conditions(condition, outcome):
    assert holds(condition) is outcome


def test_durations():
    texts = ["PT1H", "30d", "T16m", "p1m", "P1DT1M"]
    assert [duration_s(text) for text in texts] == [3600, 30 * 86400, 960, 30 * 86400, 86460]


def test_retries_back_off_until_their_number_or_their_time_is_used_up():
    def pauses(policy, elapsed_s=0):
        return [
            pause_before_retry_s([policy], SERVICE_FAULT, retries=n, elapsed_s=elapsed_s) for n in range(4)
        ]

    assert pauses(RetryPolicy(SERVICE_FAULT, 3, 2, max_attempts=2)) == [3, 6, None, None]
    assert pauses(RetryPolicy(SERVICE_FAULT, 3, 2, expire_after_min=1), elapsed_s=40) == [3, 6, 12, None]
    assert pauses(RetryPolicy("Step.THROTTLING")) == [None] * 4
