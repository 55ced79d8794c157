"""How commands print: tables, times, statuses and JSON. Text from outside is cleaned on its way in."""

import json
import time
from collections.abc import Iterable, Sequence
from typing import Any

import click

from trainshed.client.display.terminal import one_line

_STATUS_COLOURS = {"Completed": "green", "Failed": "red", "InProgress": "cyan"}

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2).replace("\x7f", "\\u007f"))


def note(text: str) -> None:
    """A word to the person, kept apart from what a pipe reads."""
    click.echo(text, err=True)


def heading(text: str) -> str:
    return "\n" + click.style(text, bold=True)


def dim(text: str) -> str:
    return click.style(text, dim=True) if text else ""


def table(rows: Iterable[Sequence[str]], *, indent: str = "") -> list[str]:
    """Cells may be styled. The last column takes what room it needs."""
    cells = [[(cell, len(click.unstyle(cell))) for cell in row] for row in rows]
    widths = [max(width for _, width in column) for column in zip(*cells, strict=True)]
    return [
        indent
        + "  ".join(c + " " * (w - used) for (c, used), w in zip(row, widths, strict=True) if w).rstrip()
        for row in cells
    ]


def status_of(job: dict[str, Any]) -> str:
    """The status of a description or a summary, with the secondary status where that says more."""
    status, secondary = job["TrainingJobStatus"], job.get("SecondaryStatus")
    text = status if secondary in (None, status) else f"{status} ({secondary})"
    return click.style(one_line(text), fg=_STATUS_COLOURS.get(status, "yellow"))


def elapsed_s(job: dict[str, Any]) -> float:
    return float(job.get("TrainingEndTime", time.time()) - job["CreationTime"])


def format_duration(seconds: float) -> str:
    seconds = max(0.0, seconds)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest_s = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return (
        f"{days} d {hours} h"
        if days
        else f"{hours} h {minutes} min"
        if hours
        else f"{minutes} min {rest_s} s"
    )


def format_time(epoch_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch_s))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
