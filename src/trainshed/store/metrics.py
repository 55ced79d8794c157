"""Stores the metrics of jobs, and of experiments' runs, whose ids stand in for a job's.

A series is one named metric of one job. Its row in `metric_series` has its last value and its running statistics. Its
values are in `metric_batches`, where one row packs all that a host reported at one time, so that a flood of values
costs few rows.

A series' name says where it comes from:

    loss                          one of the job's MetricDefinitions, which makes it a "defined" series
    trainshed:logged:loss         a metric that an experiment's run has logged
    trainshed:logged-step:loss    the step of each of those values
    trainshed:gpu_percent         any other name with this prefix is something that trainshed records unasked

A value "fits" if CloudWatch can hold it, which rules out NaN, the infinities and huge numbers. Every value is
kept, since charts and exports must show that a metric diverged. AWS's APIs know only those that fit, so `final`,
`series` and `summaries` leave the others out. The column `ends_finite` says whether a series' last value fits.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice

from trainshed.model.jobs.job import MetricPoint
from trainshed.model.record import Record
from trainshed.store.database import Database

# CloudWatch's own bound. It leaves out NaN and the infinities, and keeps every sum finite.
MAX_MAGNITUDE = 2.0**360
# Starts the names of the series that no MetricDefinition asked for. AWS's APIs never show those.
OURS = "trainshed:"
# These start the names of the series that a run logs, and of the series of their steps.
LOGGED = f"{OURS}logged:"
LOGGED_STEPS = f"{OURS}logged-step:"

_DEFINED = f"name NOT GLOB '{OURS}*'"  # Is true of the series that come from a MetricDefinition.
# One of the pages from `Metrics.pages` ends when it reaches either of these.
_PAGE_BATCHES = 2000
_PAGE_POINTS = 50_000
_OUTLINE_BATCHES = 200  # `Metrics.outline` reads a series whole only if it has fewer batches.
_VALUE_BYTES = 8  # Values are packed as little-endian doubles.
# Merges a batch's statistics into those of its series, by Chan's formula for the variance. `squares` is the sum of the
# squared distances from the mean. A plain sum of squares would lose a small spread around a large mean.
_MERGE_STATISTICS = """
    UPDATE metric_series SET
        count = count + :count,
        mean = mean + (:mean - mean) * :count / (count + :count),
        squares = squares + :squares + (:mean - mean) * (:mean - mean) * count * :count / (count + :count),
        minimum = min(coalesce(minimum, :minimum), :minimum),
        maximum = max(coalesce(maximum, :maximum), :maximum)
    WHERE job_id = :job_id AND name = :name
"""
# Selects a series' batches in a span of time. Its parameters are the job's id, the name, the start and the end.
_IN_RANGE = (
    "FROM metric_batches WHERE series_id = (SELECT id FROM metric_series WHERE job_id = ? AND name = ?)"
    " AND at >= ? AND at < ?"
)


class Summary(Record, frozen=True):
    """One period of a series."""

    started_at: float
    count: int
    total: float
    minimum: float
    maximum: float


class Statistics(Record, frozen=True):
    """All of a series' values that CloudWatch can hold, summed up."""

    count: int
    mean: float
    deviation: float  # The sample's standard deviation, and 0 for a single value.
    minimum: float
    maximum: float
    last_at: float
    last: float | None  # None if the series ends in a value that cannot be held.


class Series(Record, frozen=True):
    """The name of one job's metric."""

    id: int
    job_id: str
    name: str


class MetricBatch(Record, frozen=True):
    """What one host reported at one time."""

    at: float
    host: str
    values: tuple[float, ...]


class Metrics:
    """The tables of metric series and their values."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, job_id: str, host: str, points: Iterable[MetricPoint]) -> None:
        """Store points, as part of the caller's transaction."""
        batches: dict[tuple[str, float], list[float]] = defaultdict(list)
        for point in points:
            batches[point.name, point.at].append(point.value)
        if not batches:
            return
        with self._database.transaction():
            for (name, at), values in batches.items():
                self._set_last_value(job_id, name, at, values[-1])
                self._add_batch(job_id, name, host, at, values)

    def statistics(self, job_id: str) -> dict[str, Statistics]:
        """Return the statistics of each series that was defined or logged, by its name."""
        # `count` stays 0 for the other series, and for those with no value that fits.
        rows = self._database.execute(
            "SELECT * FROM metric_series WHERE job_id = ? AND count > 0 ORDER BY id", (job_id,)
        )
        return {
            row["name"]: Statistics(
                count=row["count"],
                mean=row["mean"],
                deviation=math.sqrt(row["squares"] / max(row["count"] - 1, 1)),
                minimum=row["minimum"],
                maximum=row["maximum"],
                last_at=row["last_at"],
                last=row["last_value"] if row["ends_finite"] else None,
            )
            for row in rows
        }

    def final(self, job_id: str) -> list[MetricPoint]:
        """Return the last value of each metric that the job defined, unless that value does not fit."""
        query = (
            "SELECT name, last_at, last_value FROM metric_series"
            f" WHERE job_id = ? AND ends_finite AND {_DEFINED} ORDER BY id"
        )
        return [MetricPoint(*row) for row in self._database.execute(query, (job_id,))]

    def latest(self, job_id: str) -> list[MetricPoint]:
        """Return each series' latest value, which may be NaN, in the order in which the series first appeared."""
        query = (
            "SELECT name, last_at, last_value, ends_finite FROM metric_series WHERE job_id = ? ORDER BY id"
        )
        points = []
        for name, at, value, ends_finite in self._database.execute(query, (job_id,)):
            # SQLite has no NaN, so `_set_last_value` stores it as 0 with `ends_finite` off. Any other value with
            # `ends_finite` off is stored as it is, and does not fit.
            is_nan = not ends_finite and fits_cloudwatch(value)
            points.append(MetricPoint(name, at, math.nan if is_nan else value))
        return points

    def latest_host(self, job_id: str, name: str) -> str:
        """Return the host that reported the latest value of a series, which must exist."""
        query = f"SELECT host {_IN_RANGE} ORDER BY at DESC, rowid DESC LIMIT 1"
        return str(self._database.execute(query, (job_id, name, 0, math.inf)).fetchone()[0])

    def series(
        self, job_id: str, name: str, *, start_at: float = 0, end_at: float = math.inf, limit: int = 100_000
    ) -> list[MetricPoint]:
        """Return the first `limit` points from `start_at` up to, and not including, `end_at`."""
        points: list[MetricPoint] = []
        query = f"SELECT at, samples {_IN_RANGE} ORDER BY at, rowid"
        for at, samples in self._database.execute(query, (job_id, name, start_at, end_at)):
            values = islice(filter(fits_cloudwatch, _unpack(samples)), limit - len(points))
            points += [MetricPoint(name, at, value) for value in values]
            if len(points) >= limit:
                break
        return points

    def pages(self, job_id: str, name: str) -> Iterator[list[MetricBatch]]:
        """Yield a whole series in order. No cursor stays open between pages, so the caller may await."""
        query = (
            f"SELECT at, rowid, host, samples {_IN_RANGE} AND (at, rowid) > (?, ?) ORDER BY at, rowid LIMIT ?"
        )
        # The time and the rowid of the last batch that was read.
        last_at = 0.0
        last_rowid = 0
        while True:
            page: list[MetricBatch] = []
            point_count = 0
            in_range = (job_id, name, last_at, math.inf)
            parameters = (*in_range, last_at, last_rowid, _PAGE_BATCHES)
            with closing(self._database.execute(query, parameters)) as rows:
                for at, rowid, host, samples in rows:
                    last_at = at
                    last_rowid = rowid
                    page.append(MetricBatch(at, host, _unpack(samples)))
                    point_count += len(page[-1].values)
                    if point_count >= _PAGE_POINTS:
                        break
            if not page:
                return
            yield page

    def outline(self, job_id: str, host: str, last: MetricPoint, count: int) -> list[float]:
        """Return about `count` values from all over one host's part of a series, for a small chart.

        `last` is the series' latest point, with which the values end. The cost does not grow with the series.
        """
        rows = self._host_batches(job_id, last.name, host, start_at=0, limit=_OUTLINE_BATCHES)
        if len(rows) == _OUTLINE_BATCHES:
            # The series is long, so take one batch from each of `count` evenly spaced moments.
            first_at, _ = rows[0]
            rows = []
            for n in range(count):
                moment = first_at + (last.at - first_at) * n / count
                rows += self._host_batches(job_id, last.name, host, start_at=moment, limit=1)
        packed = b"".join(samples for _, samples in rows)
        return [*_spaced_values(packed, count), last.value]

    def summaries(
        self, job_id: str, name: str, start_at: float, end_at: float, period_s: int
    ) -> list[Summary]:
        """Return a summary of each period that has a value. Periods are counted from `start_at`.

        This answers CloudWatch's API, so only a defined series has any.
        """
        if name.startswith(OURS):
            return []
        rows = self._database.execute(
            "SELECT CAST((at - ?) / ? AS INTEGER) AS period, sum(count), total(total), min(minimum),"
            f" max(maximum) {_IN_RANGE} AND count > 0 GROUP BY period ORDER BY period",
            (start_at, period_s, job_id, name, start_at, end_at),
        )
        return [Summary(start_at + period * period_s, *figures) for period, *figures in rows]

    def list_series(
        self, *, job_id: str | None, name: str | None, active_since: float, after_id: int, limit: int
    ) -> list[Series]:
        """Return the defined series that have had a value since `active_since`, by their ids."""
        filters = {"job_id": job_id, "name": name}
        wanted = {column: value for column, value in filters.items() if value is not None}
        conditions = ["id > ?", "last_at >= ?", _DEFINED, *(f"{column} = ?" for column in wanted)]
        rows = self._database.execute(
            f"SELECT id, job_id, name FROM metric_series WHERE {' AND '.join(conditions)} ORDER BY id LIMIT ?",
            (after_id, active_since, *wanted.values(), limit),
        )
        return [Series(*row) for row in rows]

    def delete(self, job_id: str) -> None:
        """Delete a job's series. The database deletes their batches with them."""
        self._database.execute("DELETE FROM metric_series WHERE job_id = ?", (job_id,))

    def _set_last_value(self, job_id: str, name: str, at: float, value: float) -> None:
        """Create the series, or update its last value unless it has a later one. NaN is stored as 0."""
        self._database.execute(
            "INSERT INTO metric_series (job_id, name, last_at, last_value, ends_finite)"
            " VALUES (?, ?, ?, ?, ?) ON CONFLICT (job_id, name) DO UPDATE"
            " SET last_at = excluded.last_at, last_value = excluded.last_value,"
            " ends_finite = excluded.ends_finite WHERE excluded.last_at >= last_at",
            (job_id, name, at, 0 if math.isnan(value) else value, fits_cloudwatch(value)),
        )

    def _add_batch(self, job_id: str, name: str, host: str, at: float, values: list[float]) -> None:
        """Store all the values, with the count, total, minimum and maximum of those that CloudWatch can hold."""
        fitting = [value for value in values if fits_cloudwatch(value)]
        summary = (len(fitting), math.fsum(fitting), min(fitting, default=0), max(fitting, default=0))
        samples = struct.pack(f"<{len(values)}d", *values)
        self._database.execute(
            "INSERT INTO metric_batches (series_id, at, host, count, total, minimum, maximum, samples)"
            " SELECT id, ?, ?, ?, ?, ?, ?, ? FROM metric_series WHERE job_id = ? AND name = ?",
            (at, host, *summary, samples, job_id, name),
        )
        # Statistics are kept for experiments, which show them only for the defined and the logged series.
        is_defined = not name.startswith(OURS)
        if fitting and (is_defined or name.startswith(LOGGED)):
            self._merge_statistics(job_id, name, fitting)

    def _merge_statistics(self, job_id: str, name: str, values: list[float]) -> None:
        mean = math.fsum(values) / len(values)
        batch = {
            "count": len(values),
            "mean": mean,
            "squares": math.fsum((value - mean) ** 2 for value in values),
            "minimum": min(values),
            "maximum": max(values),
        }
        self._database.execute(_MERGE_STATISTICS, {"job_id": job_id, "name": name, **batch})

    def _host_batches(
        self, job_id: str, name: str, host: str, *, start_at: float, limit: int
    ) -> list[tuple[float, bytes]]:
        """Return the time and the packed values of a host's first `limit` batches from `start_at` on."""
        query = f"SELECT at, samples {_IN_RANGE} AND host = ? ORDER BY at, rowid LIMIT ?"
        return self._database.execute(query, (job_id, name, start_at, math.inf, host, limit)).fetchall()


def fits_cloudwatch(value: float) -> bool:
    """Return whether CloudWatch can hold the value. It cannot hold NaN or the infinities."""
    return abs(value) <= MAX_MAGNITUDE


def _unpack(samples: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(samples) // _VALUE_BYTES}d", samples)


def _spaced_values(packed: bytes, count: int) -> list[float]:
    """Return up to `count` evenly spaced values, and unpack no others. The final value is never among them."""
    total = len(packed) // _VALUE_BYTES
    step = max(math.ceil(total / count), 1)
    return [struct.unpack_from("<d", packed, _VALUE_BYTES * index)[0] for index in range(0, total - 1, step)]
