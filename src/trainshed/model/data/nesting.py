"""Measures how deeply the arrays and objects of decoded JSON are nested.

Users' JSON is measured before any recursive code walks it, so nothing here is recursive.
"""

from collections.abc import Iterator
from typing import Any

Container = dict[str, Any] | list[Any]


def nesting_depth(value: object) -> int:
    """Return 0 for a plain value, 1 for `[5]`, 2 for `[{"a": 5}]`, and so on."""
    return sum(1 for _ in containers_by_level(value))


def containers_by_level(value: object) -> Iterator[list[Container]]:
    """Yield the arrays and objects at each depth, starting with the outermost."""
    level = [value]
    while containers := [each for each in level if isinstance(each, dict | list)]:
        yield containers
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
