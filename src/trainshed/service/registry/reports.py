"""Reads the numbers in a model package's reports, so that versions can be compared at a glance.

A report is a file that the package's ModelMetrics name. A `KeptFile` is the registry's own copy of a package's file.
"""

import json
import math
from collections.abc import Iterator
from itertools import islice

from trainshed.model.inference.packages import FileRole, KeptFile
from trainshed.store.objects.contents import read_whole_object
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
        content = await read_whole_object(objects, stored)
        try:
            # Unlike msgspec, json reads the NaN and Infinity that evaluation scripts write with it.
            # Whole numbers are read as floats too, so that `_numbers` has one type to look for.
            report = json.loads(content, parse_int=float)
        except (ValueError, RecursionError):
            continue  # A report may be of any type, such as CSV or HTML.
        for name, value in islice(_numbers(report, path=()), _MAX_METRICS - len(metrics)):
            metrics.setdefault(name, value)
    return metrics


def _numbers(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, float]]:
    """Yield each finite number with a dotted name. `path` holds the keys that lead to `value`.

    AWS's usual `{"regression_metrics": {"mse": {"value": 1}}}` gives the name `mse`.
    """
    if isinstance(value, dict) and len(path) < _MAX_DEPTH:
        for key, item in value.items():
            yield from _numbers(item, (*path, key))
    elif isinstance(value, float) and math.isfinite(value) and path:
        if len(path) > 1 and path[-1] == "value":
            path = path[:-1]
        if len(path) > 1 and path[0].endswith("_metrics"):
            path = path[1:]
        # A JSON key may hold a lone surrogate, which UTF-8 cannot encode, so that is replaced.
        yield ".".join(path).encode(errors="replace").decode(), value
