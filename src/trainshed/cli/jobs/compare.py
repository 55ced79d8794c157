"""`trainshed compare`: a table of jobs, with their metrics and the hyperparameters that differ."""

import json
import math
from collections.abc import Sequence
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.jobs.ls import DEFAULT_LIMIT
from trainshed.cli.jobs.metrics import require_metrics
from trainshed.client.display.terminal import one_line
from trainshed.client.jobs.job import find_job
from trainshed.client.jobs.listing import list_jobs
from trainshed.client.jobs.metrics import list_series
from trainshed.client.service.connection import Connection
from trainshed.model.plans.hyperparameters import json_or_text
from trainshed.protocol.job_summary import aws_spelling

METRICS_SHOWN = 6
HYPERPARAMETERS_SHOWN = 6
CELL_WIDTH = 30
Row = dict[str, Any]  # One job, as `--json` prints it.


@click.command()
@click.argument("names", metavar="[JOB]...", nargs=-1)
@click.option("--minimize", metavar="METRIC", help="Rank the jobs by this metric, lowest first.")
@click.option("--maximize", metavar="METRIC", help="Rank the jobs by this metric, highest first.")
@click.option("--metric", "wanted", multiple=True, metavar="NAME", help="Show this metric. Repeatable.")
@output.json_flag
def compare(
    names: Sequence[str], minimize: str | None, maximize: str | None, wanted: Sequence[str], as_json: bool
) -> None:
    """Show jobs side by side: their metrics' last values, and the hyperparameters that differ.

    Without JOB, it takes the 20 newest.

    \b
      trainshed compare --minimize eval_loss
      trainshed compare job-a job-b --metric loss --metric accuracy
      trainshed ls resnet -q | xargs trainshed compare --maximize accuracy
    """
    if minimize and maximize:
        raise click.UsageError("Give either --minimize or --maximize.")
    connection = Connection.open()
    if not names:
        names = [job["address"] for job in list_jobs(connection, {}, DEFAULT_LIMIT)]
    rows_by_job = {}  # So that a job which is named twice has one row.
    for name in names:
        row = _row(connection, name)
        rows_by_job[row["job"]] = row
    rows = list(rows_by_job.values())
    objective = minimize or maximize
    # The objective is the first metric shown. `dict.fromkeys` drops repeats and keeps the order.
    asked = list(dict.fromkeys([objective, *wanted] if objective else wanted))
    known = list(dict.fromkeys(name for row in rows for name in row["metrics"]))
    require_metrics(asked, known)
    if objective:
        rows.sort(key=lambda row: _rank(row["metrics"].get(objective), higher_is_better=bool(maximize)))
    if as_json:
        for row in rows:
            row["metrics"] = {name: output.finite_or_none(value) for name, value in row["metrics"].items()}
        output.print_json(rows)
    elif rows:
        _print_table(rows, asked or known[:METRICS_SHOWN])
        if not asked and len(known) > METRICS_SHOWN:
            output.note(f"--metric shows the others: {one_line(', '.join(known[METRICS_SHOWN:]))}.")
    else:
        output.note("No jobs yet.")


def _row(connection: Connection, name: str) -> Row:
    """Return a job's row, without its use of resources (such as memory) or the SDK's own hyperparameters."""
    job, details = find_job(connection, name)
    series = list_series(connection, job._path("curves"))
    given = details["hyperparameters"]
    return {
        "job": details["reference"],
        "status": aws_spelling(details["status"]),
        "metrics": {each["name"]: each["value"] for each in series if each["source"] != "resource"},
        "hyperparameters": {k: json_or_text(v) for k, v in given.items() if not k.startswith("sagemaker_")},
    }


def _rank(value: float | None, *, higher_is_better: bool) -> float:
    """Return a key to sort by, on which a job with no finite value comes last."""
    if value is None or not math.isfinite(value):
        return math.inf
    return -value if higher_is_better else value


def _print_table(rows: Sequence[Row], metrics: Sequence[str]) -> None:
    names = dict.fromkeys(name for row in rows for name in row["hyperparameters"])
    differing = [name for name in names if len({_hyperparameter(row, name) for row in rows}) > 1]
    shown = differing[:HYPERPARAMETERS_SHOWN]
    titles = [_cell(title) for title in ("NAME", "STATUS", *metrics, *shown)]
    lines = []
    for row in rows:
        values = [_metric(row, name) for name in metrics] + [_cell(_hyperparameter(row, n)) for n in shown]
        lines.append([row["job"], output.styled_status(row["status"]), *values])
    output.print_lines(output.table_with_titles(titles, lines))
    if len(differing) > len(shown):
        output.note(f"These differ too, as --json shows: {one_line(', '.join(differing[len(shown) :]))}.")


def _metric(row: Row, name: str) -> str:
    if name not in row["metrics"]:
        return "-"
    return f"{row['metrics'][name]:g}"


def _hyperparameter(row: Row, name: str) -> str:
    value = row["hyperparameters"].get(name, "-")
    return value if isinstance(value, str) else json.dumps(value)


def _cell(text: str) -> str:
    """Return text that fits a cell. A long one keeps its end, where paths differ."""
    text = one_line(text)
    return text if len(text) <= CELL_WIDTH else f"...{text[3 - CELL_WIDTH :]}"
