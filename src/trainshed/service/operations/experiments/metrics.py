"""The two operations of the sagemaker-metrics service, which write and read the metrics of runs.

A run of an experiment is a trial component. A metric has one of two sources here: it is "logged" by a call of
BatchPutMetrics, or "defined" by one of a job's MetricDefinitions, whose regex finds it in the job's output.
"""

import asyncio
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trainshed.model.errors import NotFound
from trainshed.model.resources import Kind, parse_arn
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.shapes import Document, ServiceModel
from trainshed.service.access import Access
from trainshed.service.experiments.logged import LoggedValue, log_values
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.metrics.curves import Curve, Source, read_pieces
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.results.ownership import require_control
from trainshed.store.keys import KeyKind
from trainshed.store.metrics import fits_cloudwatch
from trainshed.store.store import Store

_MODEL = ServiceModel("sagemaker-metrics")
_PERIODS_S = {"OneMinute": 60, "FiveMinute": 300, "OneHour": 3600}
_MAX_POINTS = 10_000  # In the answer to one query.
# What each value of a query's MetricStat computes from the values of one step or period.
_STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {
    "Min": min,
    "Max": max,
    "Avg": statistics.fmean,
    "Count": len,
    "StdDev": lambda values: statistics.stdev(values) if len(values) > 1 else 0.0,
    "Last": lambda values: values[-1],
}


@dataclass
class RunMetricsApi:
    """Writes and reads the metrics of runs."""

    store: Store
    experiments: Experiments
    ledger: Ledger

    def operations(self) -> dict[str, Operation]:
        """Return the table of this service's operations."""
        return {
            "BatchPutMetrics": Operation(self._put_metrics, Access.TRACK),
            "BatchGetMetrics": Operation(self._get_metrics, Access.READ),
        }

    async def _put_metrics(self, call: OperationCall) -> Document:
        """Store the request's valid values, and answer with the index of each of the others."""
        request = _MODEL.parse(call.operation, call.body).request
        try:
            component = self.experiments.components.get(request["TrialComponentName"])
        except NotFound as error:
            raise InvalidRequest(str(error)) from None
        require_control(call.key, component.name, component.submitter, "log metrics to")
        values = []
        errors = []
        for index, datum in enumerate(request["MetricData"]):
            value = datum["Value"]
            is_number = isinstance(value, int | float)  # botocore sends NaN and the infinities as texts.
            if is_number and fits_cloudwatch(value) and datum["Timestamp"] > 0:
                values.append(LoggedValue(datum["MetricName"], datum["Timestamp"], value, datum.get("Step")))
            else:
                errors.append({"Code": "VALIDATION_ERROR", "MetricIndex": index})
        # What a job logs becomes that job's metrics too. The name of a job's key is the job's id.
        job = self.ledger.get(call.key.name) if call.key.kind is KeyKind.JOB else None
        log_values(self.store, component, values, job)
        await self.store.database.durable()
        return {"Errors": errors} if errors else {}

    async def _get_metrics(self, call: OperationCall) -> Document:
        """Answer each of the request's queries. A bad query fails by itself, and the others are still answered."""
        results = []
        for query in _MODEL.parse(call.operation, call.body).request["MetricQueries"]:
            try:
                results.append(await self._answer_query(query))
            except (NotFound, InvalidRequest) as error:
                results.append(
                    {
                        "Status": "ValidationError",
                        "Message": str(error),
                        "XAxisValues": [],
                        "MetricValues": [],
                    }
                )
        return {"MetricQueryResults": results}

    async def _answer_query(self, query: Document) -> Document:
        """Return a statistic of one metric for each step, or for each period of time."""
        by_step = query["XAxisType"] == "IterationNumber"
        period_is_a_step = query["Period"] == "IterationNumber"
        if by_step != period_is_a_step:
            raise InvalidRequest("Period and XAxisType must both be IterationNumber, or neither.")
        groups = await self._grouped_values(query, by_step=by_step)
        shown = sorted(groups)[:_MAX_POINTS]
        statistic = _STATISTICS[query["MetricStat"]]
        return {
            "Status": "Truncated" if len(groups) > len(shown) else "Complete",
            "XAxisValues": shown,
            "MetricValues": await asyncio.to_thread(lambda: [statistic(groups[x]) for x in shown]),
        }

    async def _grouped_values(self, query: Document, *, by_step: bool) -> dict[int, list[float]]:
        """Return the values in the query's range, by their step or by the start of their period."""
        groups: dict[int, list[float]] = defaultdict(list)
        for stored_id, source in self._where_to_look(query["ResourceArn"]):
            async for piece in read_pieces(self.store.metrics, stored_id, source, query["MetricName"]):
                _add_to_groups(groups, piece, query, by_step=by_step)
            if groups:
                break  # The first source that has values in the range answers.
        return groups

    def _where_to_look(self, arn: str) -> list[tuple[str, Source]]:
        """Return the ids and sources under which a component's or a job's metric may be stored, in the order to try."""
        ref = parse_arn(arn)
        if ref is not None and ref.kind.is_job:
            job_id = self.store.jobs.id_of(ref)
            return [(job_id, "logged"), (job_id, "defined")]
        if ref is None or ref.kind is not Kind.TRIAL_COMPONENT:
            raise InvalidRequest(f"{arn} is neither a trial component nor a job.")
        component = self.experiments.components.get(ref.name.lower())
        candidates: list[tuple[str, Source]] = [(component.id, "logged")]
        if component.job_id:
            candidates.append((component.job_id, "defined"))
        return candidates


def _add_to_groups(groups: dict[int, list[float]], piece: Curve, query: Document, *, by_step: bool) -> None:
    """Add each of the piece's values that is in the query's range to the group of its step or its period.

    A piece is a stretch of a metric's points, as parallel lists. `at` has their times, `number` counts them from 1,
    and `place` has their steps, or is empty if they have none.
    """
    steps = piece.place or [number - 1 for number in piece.number]
    x_values = steps if by_step else piece.at
    for x, value in zip(x_values, map(float, piece.value), strict=True):
        is_in_range = query.get("Start", x) <= x <= query.get("End", x)  # Either bound may be missing.
        if is_in_range and fits_cloudwatch(value):  # That leaves out NaN and huge values.
            width = 1 if by_step else _PERIODS_S[query["Period"]]
            group_start = int(x // width * width)  # With OneMinute, the time 125 gives 120.
            groups[group_start].append(value)
