"""A job's metrics, for the CLI and the Python API."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import msgspec
from aiohttp import web

from trainshed.service.metrics.curves import classify, read_curves, read_pieces
from trainshed.wire.http.call import Call


async def give_curves(call: Call, job_id: str, max_points: int) -> web.StreamResponse:
    """Answer with all curves. The query `latest` asks for a list of them, and `name` with `source` for one."""
    query = call.request.query
    if "latest" in query:
        return _give_latest(call, job_id)
    if "name" in query:
        return await _stream_pieces(call, job_id, query.get("source", ""), query["name"])
    curves = await read_curves(call.service.store.metrics, job_id, max_points=max_points)
    return web.Response(body=msgspec.json.encode({"curves": curves}), content_type="application/json")


def _give_latest(call: Call, job_id: str) -> web.Response:
    diverged = call.service.store.metrics.diverged(job_id)
    series = [
        {"source": kind[0], "name": kind[1], "value": None if point.name in diverged else point.value}
        for point in call.service.store.metrics.latest(job_id)
        if (kind := classify(point.name))
    ]
    return web.Response(body=msgspec.json.encode({"series": series}), content_type="application/json")


async def _stream_pieces(call: Call, job_id: str, source: str, name: str) -> web.StreamResponse:
    """Send one line of JSON for each piece, and then a null, so that neither side holds a whole series."""
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(call.request)
    async for piece in read_pieces(call.service.store.metrics, job_id, source, name):
        await response.write(msgspec.json.encode(piece) + b"\n")
    await response.write(b"null\n")
    return response


async def give_points(call: Call, job_id: str) -> dict[str, Any]:
    """Each metric's times and values, those of all hosts together."""
    runs: dict[str, list[Iterator[tuple[float, float]]]] = defaultdict(list)
    for curve in await read_curves(call.service.store.metrics, job_id):
        if curve.source != "resource":
            runs[curve.name].append(zip(curve.at, curve.value, strict=True))
    return {"metrics": {name: list(heapq.merge(*each, key=itemgetter(0))) for name, each in runs.items()}}
