"""Endpoints' invocation metrics, under CloudWatch's names and in its periods.

The service keeps a `Tally` of each variant's invocations for each minute. `metrics.py` calls `datapoints` and
`listed_metrics` to answer from those.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from trainshed.model.inference.endpoints.traffic import Durations, Tally
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.endpoints.actions import Endpoints

NAMESPACE = "AWS/SageMaker"

_DIMENSIONS = ("EndpointName", "VariantName")
_MINUTE_S = 60
_NO_UNIT = "None"  # CloudWatch's unit for the metrics that count invocations.
_PERCENTILE = re.compile(r"p(100|\d{1,2}(?:\.\d+)?)")


class _Metric(NamedTuple):
    unit: str
    samples: Callable[[Tally], Durations]


def _ones(count: int, tally: Tally) -> Durations:
    """Return the statistics of one sample for each invocation: 1 for `count` of them, and 0 for the others.

    So the Average of a metric of errors is the error rate. `Durations` only holds the figures, which are not times.
    """
    return Durations(
        count=tally.invocations,
        total=count,
        minimum=1 if count == tally.invocations else 0,
        maximum=1 if count else 0,
    )


_METRICS = {
    "Invocations": _Metric(_NO_UNIT, lambda tally: _ones(tally.invocations, tally)),
    "Invocation4XXErrors": _Metric(_NO_UNIT, lambda tally: _ones(tally.errors_4xx, tally)),
    "Invocation5XXErrors": _Metric(_NO_UNIT, lambda tally: _ones(tally.errors_5xx, tally)),
    "InvocationModelErrors": _Metric(_NO_UNIT, lambda tally: _ones(tally.model_errors, tally)),
    "ModelLatency": _Metric("Microseconds", lambda tally: tally.model_latency),
    "OverheadLatency": _Metric("Microseconds", lambda tally: tally.overhead_latency),
}


def datapoints(endpoints: Endpoints, request: Document) -> list[Document]:
    """Return the datapoints for a GetMetricStatistics request, whose times and period have been checked."""
    metric = _METRICS.get(request["MetricName"])
    dimensions = {each["Name"]: each["Value"] for each in request.get("Dimensions", [])}
    names_one_variant = tuple(sorted(dimensions)) == _DIMENSIONS
    if metric is None or not names_one_variant:
        return []
    if request.get("Unit", metric.unit) != metric.unit:
        return []
    if "ExtendedStatistics" in request and metric.unit == _NO_UNIT:
        raise InvalidRequest("trainshed has percentiles only of latencies.", "Use Statistics.")
    period_s = max(request["Period"], _MINUTE_S)
    start_at = request["StartTime"] - request["StartTime"] % _MINUTE_S
    periods: dict[float, Tally] = {}
    for minute in endpoints.traffic.minutes(dimensions["EndpointName"], start_at, request["EndTime"]):
        if minute.variant == dimensions["VariantName"]:
            period_start = minute.started_at - (minute.started_at - start_at) % period_s
            periods.setdefault(period_start, Tally()).merge(minute.tally)
    return [
        {"Timestamp": started_at, **_statistics(samples, request), "Unit": metric.unit}
        for started_at, tally in periods.items()
        if (samples := metric.samples(tally)).count
    ]


def listed_metrics(endpoints: Endpoints, request: Document, active_since: float) -> list[Document]:
    """Return the metrics that match a ListMetrics request.

    Only the variants with traffic since the time `active_since` count. With 0, any traffic does.
    """
    if request.get("Namespace", NAMESPACE) != NAMESPACE:
        return []
    names = [name for name in _METRICS if request.get("MetricName", name) == name]
    filters = request.get("Dimensions", [])
    traffic = endpoints.traffic
    listed = []
    for endpoint in endpoints.routers:  # Its keys are the names of all endpoints.
        variants = list(traffic.totals(endpoint))
        if active_since:
            variants = sorted(
                {each.variant for each in traffic.minutes(endpoint, active_since, float("inf"))}
            )
        for variant in variants:
            values = dict(zip(_DIMENSIONS, (endpoint, variant), strict=True))
            if all(_matches(each, values) for each in filters):
                dimensions = [{"Name": name, "Value": value} for name, value in values.items()]
                listed += [
                    {"Namespace": NAMESPACE, "MetricName": name, "Dimensions": dimensions} for name in names
                ]
    return listed


def _matches(dimension_filter: Document, values: dict[str, str]) -> bool:
    value = values.get(dimension_filter["Name"])
    return value is not None and dimension_filter.get("Value", value) == value


def _statistics(samples: Durations, request: Document) -> Document:
    figures = {
        "SampleCount": samples.count,
        "Average": samples.total / samples.count,
        "Sum": samples.total,
        "Minimum": samples.minimum,
        "Maximum": samples.maximum,
    }
    statistics: Document = {name: float(figures[name]) for name in request.get("Statistics", [])}
    if "ExtendedStatistics" in request:
        statistics["ExtendedStatistics"] = {
            name: samples.percentile(_percent(name)) for name in request["ExtendedStatistics"]
        }
    return statistics


def _percent(statistic: str) -> float:
    match = _PERCENTILE.fullmatch(statistic)
    if match is None:
        raise InvalidRequest(
            f"trainshed does not serve the statistic {statistic}.", "Ask for one such as p99."
        )
    return float(match[1])
