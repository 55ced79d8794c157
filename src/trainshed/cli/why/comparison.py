"""Prints what has changed since a script last worked, for `trainshed why`."""

from collections.abc import Iterator

import click

from trainshed.diagnosis.render import printable
from trainshed.model.diagnosis import Comparison

_DIFF_COLOURS = {"+": "green", "-": "red"}


def comparison_lines(comparison: Comparison | None) -> Iterator[str]:
    """Yield a heading, and a line for each change, with any diff below it. Without a comparison, there is no line."""
    if comparison is None:
        return
    since = f"{printable(comparison.since)}, the last that worked"
    if not comparison.changes:
        yield f"No change was found since {since}."
        return
    yield f"Changed since {since}:"
    for change in comparison.changes:
        yield f"  {change.part} {printable(change.text)}"
        for line in change.diff:
            yield "    " + click.style(printable(line.expandtabs()), fg=_DIFF_COLOURS.get(line[:1]))
