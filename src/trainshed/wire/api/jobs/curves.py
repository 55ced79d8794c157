"""The routes for a job's metrics.

A curve is the values of one metric on one host. A metric has a name and a source: `defined` by the request, found in
the log (`automatic`), `logged` by the script, or `resource` for the job's use of the machine.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter

import msgspec
from aiohttp import web

from trainshed.service.jobs.actions import Jobs
from trainshed.service.metrics.curves import JsonNumber, classify, for_json, read_curves, read_pieces
from trainshed.store.metrics import Metrics
from trainshed.wire.api.parameters import Answer, Count, named_job, read_query
from trainshed.wire.http.call import Call


class _CurvesQuery(msgspec.Struct):
    points: Count = 0  # About so many in each curve. 0 means all.


@dataclass
class CurveRoutes:
    """Sends a job's metrics."""

    jobs: Jobs
    metrics: Metrics

    async def curves(self, call: Call) -> Answer:
        """Answer with all curves, unless the query asks for less.

        With `latest`, the answer has only each metric's latest value. With `name` and `source`, it is that one metric.
        """
        job_id = named_job(self.jobs, call).id
        query = call.request.query
        if "latest" in query:
            return self._give_latest(job_id)
        if "name" in query:
            return await self._stream_pieces(call, job_id, query.get("source", ""), query["name"])
        max_points = read_query(call, _CurvesQuery).points
        found = await read_curves(self.metrics, job_id, max_points=max_points)
        return web.Response(body=msgspec.json.encode({"curves": found}), content_type="application/json")

    def _give_latest(self, job_id: str) -> web.Response:
        """Answer with each metric's latest value."""
        series = []
        for point in self.metrics.latest(job_id):
            # The store also has series of steps and of epochs, for which `classify` returns None.
            if source_and_name := classify(point.name):
                source, name = source_and_name
                series.append({"source": source, "name": name, "value": for_json(point.value)})
        return web.Response(body=msgspec.json.encode({"series": series}), content_type="application/json")

    async def _stream_pieces(self, call: Call, job_id: str, source: str, name: str) -> web.StreamResponse:
        """Send one metric in pieces, so that neither side holds all of it.

        Each piece is a line of JSON with a part of one curve. A last line `null` shows that the answer is whole.
        """
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(call.request)
        async for piece in read_pieces(self.metrics, job_id, source, name):
            await response.write(msgspec.json.encode(piece) + b"\n")
        await response.write(b"null\n")
        return response

    async def points(self, call: Call) -> Answer:
        """Return each metric's (time, value) pairs from all hosts, in order of time. Resource use is left out."""
        curves_by_name: dict[str, list[Iterator[tuple[float, JsonNumber]]]] = defaultdict(list)
        for curve in await read_curves(self.metrics, named_job(self.jobs, call).id):
            if curve.source != "resource":
                curves_by_name[curve.name].append(zip(curve.at, curve.value, strict=True))
        by_time = itemgetter(0)
        merged = {name: list(heapq.merge(*curves, key=by_time)) for name, curves in curves_by_name.items()}
        return {"metrics": merged}
