"""CloudWatch: the metrics of jobs' MetricDefinitions and of endpoints, in the JSON and the query protocol."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

from aiohttp import web

from trainshed.model.jobs.job import name_of
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.query_form import form_document
from trainshed.protocol.validation.shapes import Document, ServiceModel
from trainshed.service.access import Access
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.store.metrics import Summary
from trainshed.store.store import Store
from trainshed.wire.cloudwatch import invocation_metrics
from trainshed.wire.http import query
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.json_rpc import invalid, json_response, operation_of
from trainshed.wire.http.xml import iso_time

NAMESPACE = Kind.TRAINING.log_group  # Training jobs' metrics and their logs go by the same name.

_MODEL = ServiceModel("cloudwatch")
_DIMENSION = "TrainingJobName"
_XML_NAMESPACE = "http://monitoring.amazonaws.com/doc/2010-08-01/"
_SHORT_PERIODS_S = (1, 5, 10, 20, 30)
_MAX_DATAPOINTS = 1440
_MAX_PAGE_METRICS = 500
_RECENT_S = 3 * 3600  # How far back the filter RecentlyActive of ListMetrics looks.


@dataclass
class MetricsApi:
    """Lists metrics, and gives their statistics."""

    store: Store
    endpoints: Endpoints

    @cached_property
    def operations(self) -> dict[str, tuple[Access, Callable[[Document], Document]]]:
        """Each operation's access class and handler, by its name."""
        return {
            "GetMetricStatistics": (Access.ANY_KEY, self._get_statistics),
            "ListMetrics": (Access.ANY_KEY, self._list_metrics),
        }

    def route(self, call: Call) -> Route:
        """Return the route of a request. Depending on its version, a client sends a form, JSON or CBOR.

        The form is the query protocol, and is answered in XML.
        """
        if "smithy-protocol" in call.request.headers:
            raise AwsError(
                "UnsupportedOperation",
                "trainshed serves CloudWatch in the JSON and query protocols, not in CBOR. Use boto3.",
            )
        if "X-Amz-Target" not in call.request.headers:
            actions = {
                name: (access, partial(self._answer_form, name))
                for name, (access, _) in self.operations.items()
            }
            return query.route(call, actions, service="monitoring", namespace=_XML_NAMESPACE)
        operation = operation_of(call, self.operations, service="monitoring")
        return Route(operation, self.operations[operation][0], partial(self._answer_json, operation))

    async def _answer_json(self, operation: str, call: Call) -> web.Response:
        _, handler = self.operations[operation]
        with _cloudwatch_error_codes():
            return json_response(handler(_MODEL.parse(operation, call.body).request), version="1.0")

    def _answer_form(self, operation: str, call: Call, form: query.Form) -> Mapping[str, object]:
        _, handler = self.operations[operation]
        with _cloudwatch_error_codes():
            request = _MODEL.check(operation, form_document(_MODEL, operation, form)).request
            return _for_xml(handler(request))

    def _get_statistics(self, request: Document) -> Document:
        is_of_endpoint = request["Namespace"] == invocation_metrics.NAMESPACE
        _check_statistics_request(request, is_of_endpoint=is_of_endpoint)
        if is_of_endpoint:
            datapoints = invocation_metrics.datapoints(self.endpoints, request)
        else:
            datapoints = self._job_datapoints(request)
        return {"Label": request["MetricName"], "Datapoints": datapoints}

    def _job_datapoints(self, request: Document) -> list[Document]:
        """Return the datapoints of a training job's metric. A request for any other metric finds none."""
        dimensions = request.get("Dimensions", [])
        if request["Namespace"] != NAMESPACE or [each["Name"] for each in dimensions] != [_DIMENSION]:
            return []
        if request.get("Unit", "None") != "None":  # Jobs' metrics have CloudWatch's unit "None".
            return []
        period_s = request["Period"]
        # The start is rounded down to the minute, or to the period if that is shorter.
        start_at = request["StartTime"] - request["StartTime"] % min(period_s, 60)
        summaries = self.store.metrics.summaries(
            self._job_id(dimensions[0]["Value"]),
            request["MetricName"],
            start_at,
            request["EndTime"],
            period_s,
        )
        return [_datapoint(summary, request["Statistics"]) for summary in summaries]

    def _job_id(self, name: str) -> str:
        """Return the id of the training job of this name. An unknown job gets "", an id that has no metrics."""
        ref = Ref(Kind.TRAINING, name)
        return self.store.jobs.id_of(ref) if self.store.catalog.exists(ref) else ""

    def _list_metrics(self, request: Document) -> Document:
        """Return a page of jobs' metrics. The last page also has all those of endpoints."""
        token = request.get("NextToken") or "0"
        if not re.fullmatch("[0-9]{1,18}", token):
            raise InvalidRequest("The parameter NextToken is invalid.")
        dimensions = request.get("Dimensions", [])
        job_names = {dimension["Value"] for dimension in dimensions if "Value" in dimension}
        namespace = request.get("Namespace", NAMESPACE)
        may_match_jobs = namespace == NAMESPACE and all(each["Name"] == _DIMENSION for each in dimensions)
        active_since = time.time() - _RECENT_S if "RecentlyActive" in request else 0
        of_endpoints = invocation_metrics.listed_metrics(self.endpoints, request, active_since)
        if not may_match_jobs or len(job_names) > 1:  # No metric belongs to two jobs.
            return {"Metrics": of_endpoints}
        found = self.store.metrics.list_series(
            job_id=self._job_id(job_names.pop()) if job_names else None,
            name=request.get("MetricName"),
            active_since=active_since,
            after_id=int(token),
            limit=_MAX_PAGE_METRICS + 1,  # The extra one shows whether there is another page.
        )
        page = found[:_MAX_PAGE_METRICS]
        listing: Document = {
            "Metrics": [
                {
                    "Namespace": NAMESPACE,
                    "MetricName": s.name,
                    "Dimensions": [{"Name": _DIMENSION, "Value": name_of(s.job_id)}],
                }
                for s in page
            ]
        }
        if len(found) > len(page):
            listing["NextToken"] = str(page[-1].id)
        else:
            listing["Metrics"] += of_endpoints
        return listing


@contextmanager
def _cloudwatch_error_codes() -> Iterator[None]:
    """Turn an InvalidRequest from the `with` block into an error that has CloudWatch's code for it."""
    try:
        yield
    except InvalidRequest as error:
        is_missing = "Member must not be null" in error.message
        raise invalid(error, "MissingParameter" if is_missing else "InvalidParameterValue") from None


def _check_statistics_request(request: Document, *, is_of_endpoint: bool) -> None:
    if "ExtendedStatistics" in request and not is_of_endpoint:
        raise InvalidRequest(
            "trainshed does not serve ExtendedStatistics (percentiles) for jobs.", "Use Statistics."
        )
    if "Statistics" not in request and "ExtendedStatistics" not in request:
        raise AwsError(
            "InvalidParameterCombination", "At least one of the parameters must be specified: Statistics."
        )
    period_s = request["Period"]
    start_at = request["StartTime"]
    end_at = request["EndTime"]
    if period_s % 60 and period_s not in _SHORT_PERIODS_S:
        raise InvalidRequest("The parameter Period must be 1, 5, 10, 20, 30 or a multiple of 60.")
    if start_at >= end_at:
        raise InvalidRequest("The parameter StartTime must be less than parameter EndTime.")
    if (count := math.ceil((end_at - start_at) / period_s)) > _MAX_DATAPOINTS:
        raise AwsError(
            "InvalidParameterCombination",
            f"You have requested up to {count:,} datapoints, which exceeds the limit of {_MAX_DATAPOINTS:,}."
            " You may reduce the datapoints requested by increasing Period, or decreasing the time range.",
        )


def _datapoint(summary: Summary, statistics: list[str]) -> Document:
    figures = {
        "SampleCount": float(summary.count),
        "Average": summary.total / summary.count,
        "Sum": summary.total,
        "Minimum": summary.minimum,
        "Maximum": summary.maximum,
    }
    return {"Timestamp": summary.started_at, **{name: figures[name] for name in statistics}, "Unit": "None"}


def _for_xml(document: Document) -> Document:
    """Return an answer as the query protocol has it, with lists of members and times as text."""
    converted = dict(document)
    for name, value in document.items():
        if isinstance(value, list):
            converted[name] = {"member": [_for_xml(item) for item in value]}
        elif name == "ExtendedStatistics":
            converted[name] = {"entry": [{"key": key, "value": figure} for key, figure in value.items()]}
        elif name == "Timestamp":
            converted[name] = iso_time(value)
    return converted
