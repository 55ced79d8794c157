"""How commands print: tables, times, statuses and JSON.

Text from a job may hold a terminal's control codes. Most functions here print what they are given, so callers first
pass such text through `one_line`, `plain` or `plain_rows`.
"""

import json
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

import click

from trainshed.client.display.terminal import one_line, plain
from trainshed.protocol.job_summary import JobSummary, aws_spelling

_STATUS_COLOURS = {"Completed": "green", "Failed": "red", "InProgress": "cyan", "InService": "green"}

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def finite_or_none(value: float) -> float | None:
    """Return the value for `--json`, where null stands for NaN and the infinities."""
    return value if math.isfinite(value) else None


def print_lines(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))


def print_json(value: Any) -> None:
    click.echo(json_text(value, indent=2))


def json_text(value: Any, *, indent: int | None = None) -> str:
    """Return JSON that is safe for a terminal. DEL is the one control character that `json` leaves unescaped."""
    return json.dumps(value, indent=indent).replace("\x7f", "\\u007f")


def note(text: str) -> None:
    """Print a remark on stderr, apart from what a pipe reads."""
    click.echo(text, err=True)


def note_still_running(subject: str, *, follow: str, stop: str) -> None:
    """Say that the subject outlives the interrupted command. `follow` and `stop` are arguments for `trainshed`."""
    note(f"\n{subject} goes on running.\n  Follow it:  trainshed {follow}\n  Stop it:    trainshed {stop}")


def notice_line(text: str) -> str:
    """Return one of the service's notices under its label."""
    return f"{click.style('Notice:', fg='yellow')} {plain(text)}"


def heading(text: str) -> str:
    return "\n" + click.style(text, bold=True)


def dim(text: str) -> str:
    return click.style(text, dim=True) if text else ""


def table(rows: Iterable[Sequence[str]], *, indent: str = "") -> list[str]:
    """Return the rows as aligned lines. Cells may be styled, and a column with no text is left out."""
    measured = [[(cell, len(click.unstyle(cell))) for cell in row] for row in rows]
    widths = [max(length for _, length in column) for column in zip(*measured, strict=True)]
    lines = []
    for row in measured:
        cells = [
            cell + " " * (width - length) for (cell, length), width in zip(row, widths, strict=True) if width
        ]
        lines.append(indent + "  ".join(cells).rstrip())
    return lines


def table_with_titles(titles: Sequence[str], rows: Iterable[Sequence[str]], *, indent: str = "") -> list[str]:
    """Return a table under a row of dim titles."""
    return table([[dim(title) for title in titles], *rows], indent=indent)


def fact_lines(facts: Iterable[tuple[str, str]]) -> list[str]:
    """Return an indented line for each label and its text."""
    return table(((label, one_line(text)) for label, text in facts), indent="  ")


def section(title: str, rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a heading and an indented table, or nothing if there are no rows."""
    return [heading(title), *table(rows, indent="  ")] if rows else []


def plain_rows(rows: Iterable[Sequence[str]]) -> list[list[str]]:
    """Return rows whose cells are safe to print. They lose any style."""
    return [[one_line(cell) for cell in row] for row in rows]


def styled_status(status: str, phase: str | None = None) -> str:
    """Return a status in its colour, with the phase where that says more. Both are in AWS's spelling."""
    text = status if phase in (None, status) else f"{status} ({phase})"
    return click.style(one_line(text), fg=_STATUS_COLOURS.get(status, "yellow"))


def status_of(job: JobSummary) -> str:
    return styled_status(aws_spelling(job["status"]), aws_spelling(job["phase"]))


def elapsed(started_at: float, ended_at: float | None) -> str:
    """Return how long something took, or has taken so far."""
    return format_duration((ended_at or time.time()) - started_at)


def format_duration(seconds: float) -> str:
    """Return a duration in its two largest units, such as "2 h 5 min". Below a minute it has one unit."""
    seconds = max(0.0, seconds)
    # The bounds lie just below 1 and 60, so that rounding cannot give "1000 ms" or "60.0 s".
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest_s = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest_s} s"


def format_time(epoch_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch_s))


def count(number: int, noun: str) -> str:
    """Return words such as "1 file" or "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def replica_counts(ready: int, desired: int) -> str:
    """Return how many replicas are ready, of those that should be."""
    if desired == 0:  # A serverless endpoint, which starts a replica only for requests.
        return "awake" if ready else "asleep"
    return f"{ready} of {desired} ready"
