"""Reads a job's stored series as curves, for charts and exports.

A chart cannot take a million points, so a long curve is thinned. What is kept are logged points, each with its own
step and time. A smoothed line must not be computed from those alone, which are the extremes, so each also carries
the mean of all values since the point before it.
"""

import asyncio
import json
import math
import operator
from array import array
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from trainshed.model.jobs.job import MetricPoint
from trainshed.service.metrics.automatic import AUTOMATIC, UNITS, unit_series
from trainshed.store.metrics import LOGGED, LOGGED_STEPS, OURS, MetricBatch, Metrics

# Where a metric comes from: a MetricDefinition, the job's output without one, a call by which the job logged it,
# or the samples of the job's resource use.
Source = Literal["defined", "automatic", "logged", "resource"]
# JSON has no NaN or infinity. They are sent as "NaN", "Infinity" and "-Infinity", which Python's float() and
# JavaScript's Number() both read.
JsonNumber = float | str
_PIECE_POINTS = 5000  # The most points in one curve that `read_pieces` yields.


class Curve(Struct, kw_only=True):
    """One host's points of one metric. The lists run side by side."""

    name: str
    source: Source
    host: str
    count: int  # Before any thinning.
    unit: str | None  # What `place` counts, if the output told: "step" or "epoch".
    rising: bool  # Whether every place lies beyond the one before, so that they can be an axis.
    place: list[float]  # The step or epoch of each point. Empty without a `unit`.
    number: list[int]  # The position of each point in the whole series, from 1.
    at: list[float]  # The time of each point.
    value: list[JsonNumber]
    # For each point, the mean of the finite values since the point before it. Empty if no point was left out.
    mean: list[JsonNumber] = []
    not_finite: int = 0  # How many values are NaN or infinite, before any thinning. Pieces do not count them.


class ShownMetric(NamedTuple):
    """What a stored series is to the user."""

    source: Source
    name: str


class _HostSeries(NamedTuple):
    """One host's points of a stored series. The arrays run side by side."""

    times: "array[float]"
    values: "array[float]"


def for_json(value: float) -> JsonNumber:
    """Return the value, or its name if it is not finite."""
    return value if math.isfinite(value) else json.dumps(value)


def classify(series_name: str) -> ShownMetric | None:
    """Return a stored series' source and the name to show, or None for a series of steps or epochs.

    `loss` is defined, `trainshed:auto:loss` is automatic, and `trainshed:logged:loss` is logged. All are shown as
    `loss`. `trainshed:NAME` is a resource's use, and `trainshed:step:loss` has the steps of another series.
    """
    if not series_name.startswith(OURS):
        return ShownMetric("defined", series_name)
    if series_name.startswith(AUTOMATIC):
        return ShownMetric("automatic", series_name.removeprefix(AUTOMATIC))
    if series_name.startswith(LOGGED):
        return ShownMetric("logged", series_name.removeprefix(LOGGED))
    name = series_name.removeprefix(OURS)
    if ":" in name:
        return None
    return ShownMetric("resource", name)


def latest_metrics(metrics: Metrics, job_id: str) -> dict[str, MetricPoint]:
    """Return the last point of each of the job's metrics, by the name to show. Resource use is left out."""
    latest = {}
    for point in metrics.latest(job_id):
        shown = classify(point.name)
        if shown and shown.source != "resource":
            latest[shown.name] = point
    return latest


async def read_curves(metrics: Metrics, job_id: str, *, max_points: int = 0) -> list[Curve]:
    """Return a curve for each host of each of the job's metrics.

    A curve of over `max_points` points is thinned to about that many. 0 keeps all.
    """
    stored = [point.name for point in metrics.latest(job_id)]
    curves = []
    for series_name in stored:
        shown = classify(series_name)
        if shown is None:
            continue
        source, name = shown
        unit, place_series = _place_series(source, name, stored)
        by_host = await _read(metrics, job_id, series_name)
        places_by_host = await _read(metrics, job_id, place_series) if unit else {}
        for host in sorted(by_host, key=_host_order):
            times, values = by_host[host]
            # A running job may have added to the places since the values were read.
            places = places_by_host[host].values[: len(values)] if host in places_by_host else array("d")
            has_places = len(places) == len(values)
            kept = _extremes(values, max_points)
            curves.append(
                Curve(
                    name=name,
                    source=source,
                    host=host,
                    count=len(values),
                    unit=unit if has_places else None,
                    rising=has_places and all(map(operator.lt, places, places[1:])),
                    place=[places[index] for index in kept] if has_places else [],
                    number=[index + 1 for index in kept],
                    at=[times[index] for index in kept],
                    value=[for_json(values[index]) for index in kept],
                    mean=_means(values, kept) if len(kept) < len(values) else [],
                    not_finite=len(values) - len(_finite(values)),
                )
            )
    return curves


async def read_pieces(metrics: Metrics, job_id: str, wanted_source: str, name: str) -> AsyncIterator[Curve]:
    """Yield all points of one metric, host by host, in curves of a bounded length."""
    stored = [point.name for point in metrics.latest(job_id)]
    for series_name in stored:
        shown = classify(series_name)
        if shown and shown.source == wanted_source and shown.name == name:
            break
    else:
        return  # The job has no such metric.
    source = shown.source
    unit, place_series = _place_series(source, name, stored)
    # Counted first, so that what a running job adds meanwhile is left out of both series alike.
    counts = await _count(metrics, job_id, series_name)
    place_counts = await _count(metrics, job_id, place_series) if unit else Counter()
    for host in sorted(counts, key=_host_order):
        count = counts[host]
        has_places = place_counts[host] >= count
        points = _points_of(host, metrics.pages(job_id, series_name))
        places = _points_of(host, metrics.pages(job_id, place_series) if has_places else ())
        for start in range(0, count, _PIECE_POINTS):
            piece = list(islice(points, min(_PIECE_POINTS, count - start)))
            yield Curve(
                name=name,
                source=source,
                host=host,
                count=count,
                unit=unit if has_places else None,
                rising=False,  # One piece cannot tell.
                place=[place for _, place in islice(places, len(piece))],
                number=list(range(start + 1, start + len(piece) + 1)),
                at=[at for at, _ in piece],
                value=[for_json(value) for _, value in piece],
            )
            await asyncio.sleep(0)


def _place_series(source: Source, name: str, stored: Sequence[str]) -> tuple[str | None, str]:
    """Return "step" or "epoch" if such a series is stored beside the metric, or else None, and that series' name."""
    # Metrics from different sources may have one name, and must not get each other's steps.
    possible = {}
    if source == "automatic":
        possible = {unit: unit_series(unit, name) for unit in UNITS}
    elif source == "logged":
        possible = {"step": LOGGED_STEPS + name}
    for unit, series_name in possible.items():
        if series_name in stored:
            return unit, series_name
    return None, ""


def _host_order(host: str) -> tuple[int, str]:
    return len(host), host  # algo-10 comes after algo-9.


async def _count(metrics: Metrics, job_id: str, series_name: str) -> Counter[str]:
    """Return the number of each host's points."""
    counts: Counter[str] = Counter()
    for page in metrics.pages(job_id, series_name):
        for batch in page:
            counts[batch.host] += len(batch.values)
        await asyncio.sleep(0)
    return counts


def _points_of(host: str, pages: Iterable[list[MetricBatch]]) -> Iterator[tuple[float, float]]:
    """Yield the time and the value of each of one host's points."""
    for batch in chain.from_iterable(pages):
        if batch.host == host:
            yield from ((batch.at, value) for value in batch.values)


async def _read(metrics: Metrics, job_id: str, series_name: str) -> dict[str, _HostSeries]:
    """Return the times and the values of a series, by host."""
    by_host: dict[str, _HostSeries] = defaultdict(lambda: _HostSeries(array("d"), array("d")))
    for page in metrics.pages(job_id, series_name):
        for batch in page:
            times, values = by_host[batch.host]
            times.extend([batch.at] * len(batch.values))
            values.extend(batch.values)
        await asyncio.sleep(0)  # A week's series must not keep other requests waiting.
    return by_host


def _extremes(values: "array[float]", max_points: int) -> Sequence[int]:
    """Return the indexes of the points to keep.

    The values are cut into stretches of equal length. Kept are the two ends and, of each stretch, the lowest, the
    highest and the first that is not finite.
    """
    if max_points <= 0 or len(values) <= max_points:
        return range(len(values))
    stretches = max((max_points - 2) // 2, 1)  # Two points are for the ends, and two for each stretch.
    kept = {0, len(values) - 1}
    for number in range(stretches):
        start = len(values) * number // stretches
        stretch = values[start : len(values) * (number + 1) // stretches]
        finite = _finite(stretch)
        if finite:
            kept |= {start + stretch.index(min(finite)), start + stretch.index(max(finite))}
        if len(finite) < len(stretch):
            kept.add(next(index for index, value in enumerate(stretch, start) if not math.isfinite(value)))
    return sorted(kept)


def _means(values: "array[float]", kept: Sequence[int]) -> list[JsonNumber]:
    """Return, for each kept point, the mean of the finite values since the one before, or NaN if there are none."""
    means = []
    for start, end in pairwise([0, *(index + 1 for index in kept)]):
        finite = _finite(values[start:end])
        means.append(for_json(sum(finite) / len(finite) if finite else math.nan))
    return means


def _finite(values: "array[float]") -> "array[float]":
    # A sum is finite only if every value is, and is much quicker than a look at each.
    return values if math.isfinite(sum(values)) else array("d", filter(math.isfinite, values))
