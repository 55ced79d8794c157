"""Fetches and prints what has changed since a script last worked, for `trainshed why`."""

from collections.abc import Iterator

import click
import msgspec

from trainshed.client.jobs.job import Job
from trainshed.diagnosis.render import printable
from trainshed.model.diagnosis import Comparison, Explanation

_DIFF_COLOURS = {"+": "green", "-": "red"}


def fetch_explanation(job: Job) -> Explanation:
    """Return the service's explanation of a job."""
    return msgspec.convert(job._call("GET", "why"), Explanation)


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    """Yield a heading, and a line for each change, with any diff below it."""
    since = f"{printable(comparison.since)}, the last that worked"
    if not comparison.changes:
        yield f"No change was found since {since}."
        return
    yield f"Changed since {since}:"
    for change in comparison.changes:
        yield f"  {change.part} {printable(change.text)}"
        for line in change.diff:
            yield "    " + click.style(printable(line.expandtabs()), fg=_DIFF_COLOURS.get(line[:1]))
