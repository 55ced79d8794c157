"""Reads the numbers in a package's reports (its ModelMetrics), so that versions can be compared at a glance."""

from collections.abc import Iterator
from itertools import islice

import msgspec

from trainshed.model.inference.packages import FileRole, KeptFile
from trainshed.service.serving.objects import read_object
from trainshed.store.objects.object_store import Objects

_MAX_REPORT_BYTES = 1 << 20
_MAX_METRICS = 50
_MAX_DEPTH = 6


async def read_metrics(objects: Objects, files: list[KeptFile]) -> dict[str, float]:
    """Return the first few numbers in those of the files that are small JSON reports."""
    metrics: dict[str, float] = {}
    for file in files:
        stored = objects.find(file.copy.bucket, file.copy.key)
        if file.original.role is not FileRole.REPORT or stored is None or stored.size > _MAX_REPORT_BYTES:
            continue
        content = b"".join([block async for block in read_object(objects, stored)])
        try:
            # Python's json writes a bare NaN, which JSON lacks, and evaluation scripts often have one.
            report = msgspec.json.decode(content.replace(b": NaN", b": null"))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue  # A report may be of any type, such as CSV or HTML.
        for name, value in islice(_numbers(report, ()), _MAX_METRICS - len(metrics)):
            metrics.setdefault(name, value)
    return metrics


def _numbers(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, float]]:
    """Yield each number with a dotted name. AWS's `{"regression_metrics": {"mse": {"value": 1}}}` gives `mse`."""
    if isinstance(value, dict) and len(path) < _MAX_DEPTH:
        for key, item in value.items():
            yield from _numbers(item, (*path, key))
    elif isinstance(value, int | float) and not isinstance(value, bool) and path:
        if len(path) > 1 and path[-1] == "value":
            path = path[:-1]
        if len(path) > 1 and path[0].endswith("_metrics"):
            path = path[1:]
        yield ".".join(path), float(value)
