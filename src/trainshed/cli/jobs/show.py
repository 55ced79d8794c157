"""`trainshed show`: prints one page about a job, from its details and its metrics' curves."""

import itertools
import math
import shutil
import sys
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.common.ending import explanation
from trainshed.client.display.terminal import one_line
from trainshed.client.jobs.job import find_job, saved_model
from trainshed.client.service.connection import Connection
from trainshed.model.account import OWNER_NAME
from trainshed.model.data.sizes import format_size
from trainshed.protocol.job_summary import JobDetails, aws_spelling

# Widths on the terminal. A cell is the space of one character.
BAR_CELLS = 20
CURVE_CELLS = 32
VALUE_CHARACTERS = 200
# The SDKs add these to start a script. The rest of the page shows the same facts.
_TOOLKIT_HYPERPARAMETERS = frozenset(
    f"sagemaker_{name}"
    for name in ("program", "submit_directory", "job_name", "region", "container_log_level")
)
_PHASE_COLOURS = {"pending": "yellow", "interrupted": "red", "stopping": "yellow"}
_DAY_S = 86400
_MIN_CORES_SHOWN = 0.05  # Less would be printed as 0.0.
_POINTS_PER_CELL = 16  # The service thins each curve to about this many points for each cell.


@click.command()
@click.argument("name", metavar="JOB")
@output.json_flag
def show(name: str, as_json: bool) -> None:
    """Show a job: its settings, timeline, curves, peaks and notices, and why it failed.

    --json gives the response of DescribeTrainingJob, or of the Describe for the job's kind, with our own
    facts under `Trainshed`.

    \b
      trainshed show last
      trainshed show my-job --json | jq -r .ModelArtifacts.S3ModelArtifacts
    """
    job, details = find_job(Connection.open(), name)
    if as_json:
        output.print_json(job.describe())
    else:
        answer = job._call("GET", "curves", {"points": _POINTS_PER_CELL * CURVE_CELLS})
        output.print_lines(_page(details, saved_model(job, details), answer["curves"]))


def _page(job: JobDetails, model: str | None, curves: Sequence[dict[str, Any]]) -> Iterator[str]:
    yield f"{click.style(job['reference'], bold=True)}  {output.status_of(job)}"
    yield from output.fact_lines((label, value) for label, value in _facts(job, model) if value)
    values = {key: value for key, value in job["hyperparameters"].items() if _is_set_by_user(key)}
    sections = {
        "Hyperparameters": _pairs(values),
        "Timeline": _timeline(job),
        "Metrics": _metrics([curve for curve in curves if curve["source"] != "resource"]),
        "Peaks": _peaks(job["usage"] or {}),
        "Notices": [f"  - {_wrapped(one_line(notice), column=4)}" for notice in job["notices"]],
        "Why it failed" if job["status"] == "failed" else "Why it stopped": [
            f"  {line}".rstrip() for line in explanation(job).splitlines()
        ],
    }
    for title, lines in sections.items():
        if lines:
            yield output.heading(title)
            yield from lines


def _is_set_by_user(hyperparameter: str) -> bool:
    is_of_remote_call = hyperparameter.startswith("sagemaker_function")
    return hyperparameter not in _TOOLKIT_HYPERPARAMETERS and not is_of_remote_call


def _facts(job: JobDetails, model: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield the labels and values at the top of the page. One without a value is not shown."""
    if job["kind"] != "training":
        yield "Kind", job["kind"]
    yield "Waiting", job["waiting_for"]
    if job["queue_position"]:
        yield "Position", f"{job['queue_position']} in the queue"
    yield "Created", f"{output.format_time(job['created_at'])}, {_how_long(job)}"
    if job["submitted_by"] != OWNER_NAME:
        yield "By", job["submitted_by"]
    if job["parent"]:
        yield "Part of", f"{job['parent']['kind']}/{job['parent']['name']}"
    yield "Function" if job["is_function"] else "Script", job["program"]
    yield "Image", job["image"]
    if job["environment"]:
        yield "Python", job["environment"]["interpreter"]
    hosts = [f"{group['count']} x {group['instance_type']}" for group in job["instance_groups"]]
    if job["spot"]:
        hosts.append("spot")
    yield "Hosts", ", ".join(hosts)
    if job["max_retries"]:
        yield "Retries", f"up to {job['max_retries']}"
    for channel in job["inputs"]:
        remark = f" (on {channel['file_system']})" if channel["file_system"] else ""
        yield "Channel", f"{channel['name']} = {channel['source']}{remark}"
    for each in job["outputs"]:
        yield "Output", f"{each['name']} = {each['location']}"
    yield "Checkpoints", job["checkpoints"]
    if not job["is_function"]:
        yield "Model", model
    if job["warm_pool"]:
        yield "Warm pool", aws_spelling(job["warm_pool"])


def _how_long(job: JobDetails) -> str:
    duration = output.elapsed(job["created_at"], job["ended_at"])
    return f"took {duration}" if job["ended_at"] else f"{duration} ago"


def _pairs(values: dict[str, str]) -> list[str]:
    return output.table(((one_line(key), _shortened(value)) for key, value in values.items()), indent="  ")


def _shortened(value: str) -> str:
    text = one_line(value)
    return text if len(text) <= VALUE_CHARACTERS else f"{text[: VALUE_CHARACTERS - 3]}..."


def _metrics(curves: list[dict[str, Any]]) -> list[str]:
    """Return a row for each curve, with its latest value, its shape and its range."""
    has_several_hosts = len({curve["host"] for curve in curves}) > 1
    rows = []
    for curve in curves:
        host = curve["host"] if has_several_hosts else ""
        shape = span = ""
        if curve["count"] > 1:
            shape = click.style(_sparkline(curve), fg="cyan")
            span = _span(curve)
        latest = f"{float(curve['value'][-1]):g}"
        rows.append((_shortened(curve["name"]), output.dim(host), latest, shape, output.dim(span)))
    return output.table(rows, indent="  ")


def _span(curve: dict[str, Any]) -> str:
    """Return the range of a curve's finite values, the number of its points, and how many are not finite."""
    finite = [value for value in map(float, curve["value"]) if math.isfinite(value)]
    parts = [f"{min(finite):.4g} to {max(finite):.4g}"] if finite else []
    parts.append(output.count(curve["count"], "point"))
    if curve["not_finite"]:
        parts.append(f"{curve['not_finite']:,} NaN or infinite")
    return ", ".join(parts)


def _cell_means(curve: dict[str, Any], cells: int) -> tuple[dict[int, float], set[int]]:
    """Cut the curve into equal stretches. Return each one's mean, and those with a value that is not finite.

    The service thins a long curve. A point that is left has its `number` in the full curve, from 1, and the
    `mean` of all points since the one before it. So after number 10, number 14 stands for 4 points.
    """
    totals: dict[int, float] = defaultdict(float)
    counts: Counter[int] = Counter()
    not_finite = set()
    point_means = curve["mean"] or curve["value"]  # A curve that was not thinned has no `mean`.
    previous_number = 0
    for number, value, mean in zip(curve["number"], curve["value"], point_means, strict=True):
        cell = (number - 1) * cells // curve["count"]
        points = number - previous_number
        if math.isfinite(float(value)):
            totals[cell] += float(mean) * points
            counts[cell] += points
        else:
            not_finite.add(cell)
        previous_number = number
    # Rounded, since the means of equal values may differ in their last digits.
    return {cell: float(f"{totals[cell] / counts[cell]:.12g}") for cell in counts}, not_finite


def _sparkline(curve: dict[str, Any]) -> str:
    """Return a bar for the mean of each stretch of the curve, or `!` where a value is not finite."""
    cells = min(curve["count"], CURVE_CELLS)
    means, not_finite = _cell_means(curve, cells)
    levels = "▁▂▃▄▅▆▇█" if _has_unicode() else "_.-=*#"
    low = min(means.values(), default=0)
    height = max(means.values(), default=0) - low
    bars = []
    for cell in range(cells):
        if cell in not_finite or not math.isfinite(height):
            bars.append("!")
        else:
            share = (means[cell] - low) / height if height else 0
            bars.append(levels[round(share * (len(levels) - 1))])
    return "".join(bars)


def _has_unicode() -> bool:
    return "utf" in (sys.stdout.encoding or "").lower()


def _timeline(job: JobDetails) -> list[str]:
    """Return a row for each phase, with a bar on the scale of the whole job, under its attempt's heading."""
    steps = job["timeline"]
    attempts = {attempt["number"]: attempt for attempt in job["attempts"]}
    start = steps[0]["started_at"]
    end = job["ended_at"] or job["now"]
    clock = "%H:%M:%S" if end - start < _DAY_S else "%m-%d %H:%M:%S"
    colours = {**_PHASE_COLOURS, job["activity"]: "green"}  # The phase in which its program runs.
    rows = []
    for step, following in itertools.zip_longest(steps, steps[1:]):
        duration = bar = ""
        if following or not job["ended_at"]:  # An ended job's last step is only a moment.
            until = following["started_at"] if following else end
            duration = output.format_duration(until - step["started_at"]).rjust(7)
            colour = colours.get(step["phase"], "blue")
            bar = _bar(colour, step["started_at"] - start, until - start, end - start)
        started = output.dim(time.strftime(clock, time.localtime(step["started_at"])))
        rows.append((started, aws_spelling(step["phase"]), duration, bar))
    drawn = output.table(rows, indent="    ")
    message_column = max(len(click.unstyle(line)) for line in drawn) + 2
    lines = []
    current = None
    for step, line in zip(steps, drawn, strict=True):
        number = step.get("attempt")
        if number != current and number in attempts:
            lines.append(f"  {_attempt_heading(attempts[number])}")
            current = number
        message = _wrapped(one_line(step["message"]), message_column)
        padding = " " * (message_column - len(click.unstyle(line)))
        lines.append(f"{line}{padding}{message}".rstrip())
    return lines


def _attempt_heading(attempt: dict[str, Any]) -> str:
    gpus = ", ".join(str(gpu["index"]) for gpu in attempt.get("gpus", ()))
    title = f"Attempt {attempt['number']}{f' on GPU {gpus}' if gpus else ''}"
    if not (ending := attempt.get("ending")):
        return f"{title}: running"
    code = f" (exit code {ending['exit_code']})" if ending.get("exit_code") else ""
    return f"{title}: {ending['kind'].replace('_', ' ')}{code}"


def _bar(colour: str, from_s: float, to_s: float, total_s: float) -> str:
    """Return a bar that stands for the whole job, with the part from `from_s` to `to_s` filled."""
    scale = BAR_CELLS / max(total_s, 1e-6)
    first = min(BAR_CELLS - 1, max(0, round(from_s * scale)))
    cells = max(1, min(BAR_CELLS, round(to_s * scale)) - first)
    full, empty = "█·" if _has_unicode() else "#."
    filled = click.style(full * cells, fg=colour)
    return output.dim(empty * first) + filled + output.dim(empty * (BAR_CELLS - first - cells))


def _wrapped(text: str, column: int) -> str:
    """Return the text, wrapped within its column if stdout is a terminal."""
    room = shutil.get_terminal_size().columns - column
    if not sys.stdout.isatty() or room < 20:
        return text
    return f"\n{' ' * column}".join(textwrap.wrap(text, room, break_on_hyphens=False))


def _peaks(usage: dict[str, Any]) -> list[str]:
    """Return a row for each resource that the job has used."""
    rows = []
    if memory_bytes := usage.get("memory_bytes"):
        rows.append(("Memory", format_size(memory_bytes)))
    if cpu_s := usage.get("cpu_s"):
        cores = f"{usage['cpu_cores']:.1f} cores; " if usage.get("cpu_cores", 0) >= _MIN_CORES_SHOWN else ""
        rows.append(("CPU", f"{cores}{output.format_duration(cpu_s)} in all"))
    if disk_bytes := usage.get("disk_bytes"):
        rows.append(("Disk", format_size(disk_bytes)))
    if gpu_bytes := usage.get("gpu_memory_bytes"):
        rows.append(("GPU", f"{format_size(gpu_bytes)}; {usage.get('gpu_percent', 0)}% busy"))
    return output.table(rows, indent="  ")
