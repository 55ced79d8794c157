"""Reads a job's metrics from the service, a piece at a time.

A series is the values of one metric over time. `curves_path` is the job's route /_trainshed/jobs/NAME/curves. It sends
a series as lines of JSON, each with a piece, and then a line `null`.

NaN and the infinities arrive as text, which float() reads.
"""

import json
from collections.abc import Iterator
from typing import Any

from trainshed.client.service.connection import Connection, ServiceDown
from trainshed.protocol.http.client import NETWORK_ERRORS


def list_series(connection: Connection, curves_path: str) -> list[dict[str, Any]]:
    """Return the `name`, `source` and latest `value` of each of a job's series."""
    listed = connection.call_api("GET", curves_path, {"latest": 1})["series"]
    return [series | {"value": float(series["value"])} for series in listed]


def read_pieces(connection: Connection, curves_path: str, series: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield all of one series, host by host. Each piece has some of one host's points."""
    query = {"name": series["name"], "source": series["source"]}
    try:
        with connection.open_response("trainshed", "GET", curves_path, query=query) as answer:
            while (line := answer.readline()).endswith(b"\n"):
                piece = json.loads(line)
                if piece is None:  # The line `null` shows that nothing is missing.
                    answer.read()  # A connection can be used again only after its response is read to the end.
                    return
                yield piece | {"value": [float(value) for value in piece["value"]]}
    except NETWORK_ERRORS:
        pass  # It is reported below, like an answer that ends too soon.
    raise ServiceDown(f"The service broke off while it sent the metric {series['name']}.", "Try again.")
