"""The two operations of the sagemaker-metrics service, which write and read the metrics of runs."""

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
from trainshed.service.metrics.curves import Source, read_pieces
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.results.ownership import require_control
from trainshed.store.keys import KeyKind
from trainshed.store.metrics import fits_cloudwatch
from trainshed.store.store import Store

_MODEL = ServiceModel("sagemaker-metrics")
_PERIODS_S = {"OneMinute": 60, "FiveMinute": 300, "OneHour": 3600}
_MAX_POINTS = 10_000  # In the answer to one query.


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
        request = _MODEL.parse(call.operation, call.body).request
        try:
            component = self.experiments.components.get(request["TrialComponentName"])
        except NotFound as error:
            raise InvalidRequest(str(error)) from None
        require_control(call.key, component.name, component.submitter, "log metrics to")
        values = []
        errors = []
        for index, datum in enumerate(request["MetricData"]):
            value = datum["Value"]  # botocore sends NaN and the infinities as texts.
            if isinstance(value, int | float) and fits_cloudwatch(value) and datum["Timestamp"] > 0:
                values.append(LoggedValue(datum["MetricName"], datum["Timestamp"], value, datum.get("Step")))
            else:
                errors.append({"Code": "VALIDATION_ERROR", "MetricIndex": index})
        job = self.ledger.get(call.key.name) if call.key.kind is KeyKind.JOB else None
        log_values(self.store, component, values, job)
        await self.store.database.durable()
        return {"Errors": errors} if errors else {}

    async def _get_metrics(self, call: OperationCall) -> Document:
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
        if by_step != (query["Period"] == "IterationNumber"):
            raise InvalidRequest("Period and XAxisType must both be IterationNumber, or neither.")
        # The values, by their step or the start of their period.
        groups: dict[int, list[float]] = defaultdict(list)
        for owner_id, source in self._owners(query["ResourceArn"]):
            async for piece in read_pieces(self.store.metrics, owner_id, source, query["MetricName"]):
                # A piece has a list for each column. Values that have no steps of their own are counted from 0.
                steps = piece.place or [number - 1 for number in piece.number]
                places = steps if by_step else piece.at
                for place, value in zip(places, map(float, piece.value), strict=True):
                    is_in_range = query.get("Start", place) <= place <= query.get("End", place)
                    if is_in_range and fits_cloudwatch(value):
                        width = 1 if by_step else _PERIODS_S[query["Period"]]
                        groups[int(place // width * width)].append(value)
            if groups:
                break  # The first source that has the metric answers.
        shown = sorted(groups)[:_MAX_POINTS]
        statistic = _STATISTICS[query["MetricStat"]]
        return {
            "Status": "Truncated" if len(groups) > len(shown) else "Complete",
            "XAxisValues": shown,
            "MetricValues": await asyncio.to_thread(lambda: [statistic(groups[place]) for place in shown]),
        }

    def _owners(self, arn: str) -> list[tuple[str, Source]]:
        """Return where a component's or a job's metric may be: the id that it is stored under, and its source."""
        ref = parse_arn(arn)
        if ref is not None and ref.kind.is_job:
            job_id = self.store.jobs.id_of(ref)
            return [(job_id, "logged"), (job_id, "defined")]
        if ref is None or ref.kind is not Kind.TRIAL_COMPONENT:
            raise InvalidRequest(f"{arn} is neither a trial component nor a job.")
        component = self.experiments.components.get(ref.name.lower())
        owners: list[tuple[str, Source]] = [(component.id, "logged")]
        if component.job_id:
            owners.append((component.job_id, "defined"))
        return owners


def _deviation(values: Sequence[float]) -> float:
    return statistics.stdev(values) if len(values) > 1 else 0.0


_STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {
    "Min": min,
    "Max": max,
    "Avg": statistics.fmean,
    "Count": len,
    "StdDev": _deviation,
    "Last": lambda values: values[-1],
}
