"""`trainshed metrics`: exports every point of jobs' metrics, or prints the settings for Prometheus."""

import csv
import functools
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any
from urllib.parse import urlsplit

import click

from trainshed.cli.common import output
from trainshed.client.display.terminal import one_line
from trainshed.client.jobs.job import find_job
from trainshed.client.jobs.metrics import list_series, read_pieces
from trainshed.client.jobs.paths import job_path
from trainshed.client.service.connection import Connection
from trainshed.model.errors import NotFound

_COLUMNS = ("job", "metric", "host", "point", "step", "epoch", "time", "elapsed_s", "value")
_FORMULA_SIGNS = ("=", "+", "-", "@")


@click.command()
@click.argument("names", metavar="JOB...", nargs=-1)
@click.option("--metric", "wanted", multiple=True, metavar="NAME", help="Only this metric. Repeatable.")
@click.option("--resources", is_flag=True, help="Add the use of memory, CPU and GPU.")
@click.option("--scrape-config", is_flag=True, help="Print what Prometheus needs to scrape the service.")
@output.json_flag
def metrics(
    names: tuple[str, ...], wanted: tuple[str, ...], resources: bool, scrape_config: bool, as_json: bool
) -> None:
    """Export every point of jobs' metrics: as CSV that is safe to open in a spreadsheet, or as JSON.

    \b
      trainshed metrics last > curves.csv
      trainshed metrics job-a job-b --metric val_loss --json
    """
    if scrape_config == bool(names):  # Both are given, or neither.
        raise click.UsageError("Name one or more jobs, or give --scrape-config alone.")
    connection = Connection.open()
    if scrape_config:
        _print_scrape_config(connection)
        return
    jobs = {}  # By id, so that a job which is named twice is exported once.
    for name in names:
        _, details = find_job(connection, name)
        jobs[details["id"]] = details
    curves: list[dict[str, Any]] = []
    for job in jobs.values():
        path = job_path(job["address"], "curves")
        job_fields = {"job": job["reference"], "created_at": job["created_at"], "path": path}
        curves += [series | job_fields for series in list_series(connection, path)]
    known = list(dict.fromkeys(curve["name"] for curve in curves))
    require_metrics(wanted, known)
    curves = [curve for curve in curves if _is_exported(curve, wanted, resources)]
    if not curves:
        output.note(
            "There are no metrics. Print lines such as `loss=0.31`, or give the job MetricDefinitions."
        )
    # A curve's points arrive in pieces, and are printed as they come, so they are never all in memory.
    rows = (
        row
        for curve in curves
        for piece in read_pieces(connection, curve["path"], curve)
        for row in _rows(curve | piece)
    )
    if as_json:
        items = (dict(zip(_COLUMNS, row, strict=True)) for row in rows)
        _print_json_list(item | {"value": output.finite_or_none(item["value"])} for item in items)
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_COLUMNS)
    writer.writerows((job, _safe_in_spreadsheets(metric), *rest) for job, metric, *rest in rows)


def require_metrics(wanted: Sequence[str], known: Sequence[str]) -> None:
    """Raise NotFound if the user has asked for a metric that none of the jobs has."""
    for name in wanted:
        if name not in known:
            listed = one_line(", ".join(known)) or "none"
            raise NotFound(f"There is no metric {name!r}.", f"The jobs have: {listed}.")


def _is_exported(curve: dict[str, Any], wanted: tuple[str, ...], resources: bool) -> bool:
    """Return whether the flags select a curve. Without --metric, all of the job's own metrics are selected."""
    if curve["name"] in wanted:
        return True
    return resources if curve["source"] == "resource" else not wanted


def _print_json_list(items: Iterator[dict[str, Any]]) -> None:
    """Print an item on each line, without holding them all."""
    sys.stdout.write("[")
    for number, item in enumerate(items):
        sys.stdout.write(",\n  " if number else "\n  ")
        sys.stdout.write(output.json_text(item))
    sys.stdout.write("\n]\n")


def _rows(curve: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Yield the values of _COLUMNS for each point. A point's `place` is its step or its epoch, if it has one."""
    # The list of places is empty if the log told neither steps nor epochs.
    points = itertools.zip_longest(curve["number"], curve["at"], curve["value"], curve["place"])
    for number, at, value, place in points:
        if place is not None and place % 1 == 0:
            place = int(place)
        yield (
            curve["job"],
            curve["name"],
            curve["host"],
            number,
            place if curve["unit"] == "step" else None,
            place if curve["unit"] == "epoch" else None,
            datetime.fromtimestamp(at, timezone.utc).isoformat(timespec="milliseconds"),
            round(at - curve["created_at"], 3),
            value,
        )


@functools.cache
def _safe_in_spreadsheets(name: str) -> str:
    """Return the name in a form that no spreadsheet runs as a formula. In some locales `;` starts a cell."""
    cells = []
    for cell in one_line(name).split(";"):
        is_formula = cell.lstrip(' "').startswith(_FORMULA_SIGNS)
        cells.append(f"'{cell}" if is_formula else cell)
    return ";".join(cells)


def _print_scrape_config(connection: Connection) -> None:
    url = urlsplit(connection.endpoint)
    token = connection.call_api("GET", "/_trainshed/scrape-token")["token"]
    click.echo(
        "scrape_configs:\n"
        "  - job_name: trainshed\n"
        f"    scheme: {url.scheme}\n"
        "    metrics_path: /_trainshed/metrics\n"
        "    authorization:\n"
        f"      credentials: {json.dumps(token)}\n"
        "    static_configs:\n"
        f"      - targets: [{json.dumps(url.netloc)}]"
    )
