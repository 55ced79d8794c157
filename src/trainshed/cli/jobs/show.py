"""`trainshed show`."""

import itertools
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.common.ending import explanation
from trainshed.client.display.terminal import one_line
from trainshed.client.jobs.job import FINAL_STATUSES, find_job, job_path
from trainshed.client.service.connection import Connection
from trainshed.model.account import OWNER_NAME
from trainshed.model.sizes import format_size

BAR_CELLS = 20
CURVE_CELLS = 32
VALUE_CHARACTERS = 200
# Script mode's own hyperparameters, which say nothing that the rest of the page does not.
_PLUMBING = frozenset(
    f"sagemaker_{name}"
    for name in ("program", "submit_directory", "job_name", "region", "container_log_level")
)
_PHASE_COLOURS = {"Training": "green", "Pending": "yellow", "Interrupted": "red", "Stopping": "yellow"}


@click.command()
@click.argument("name", metavar="JOB")
@output.json_flag
def show(name: str, as_json: bool) -> None:
    """Show a job: its settings, timeline, curves, peaks and notices, and why it failed.

    --json gives the DescribeTrainingJob response, with our own facts under `Trainshed`.

    \b
      trainshed show last
      trainshed show my-job --json | jq -r .ModelArtifacts.S3ModelArtifacts
    """
    connection = Connection.open()
    found, job = find_job(connection, name)
    if as_json:
        output.print_json(job)
    else:
        curves = connection.own("GET", job_path(found.name, "curves"), {"points": 16 * CURVE_CELLS})["curves"]
        click.echo("\n".join(draw_job(job, time.time(), curves)))


def draw_job(job: dict[str, Any], now: float, curves: Sequence[dict[str, Any]] = ()) -> Iterator[str]:
    yield f"{click.style(job['TrainingJobName'], bold=True)}  {output.status_of(job)}"
    yield from output.table(((label, one_line(value)) for label, value in _facts(job) if value), indent="  ")
    values = {key: value for key, value in job.get("HyperParameters", {}).items() if _is_users(key)}
    sections = {
        "Hyperparameters": _pairs(values),
        "Timeline": _timeline(job, now),
        "Metrics": _metrics([curve for curve in curves if curve["source"] != "resource"]),
        "Peaks": _peaks(job["Trainshed"].get("usage") or {}),
        "Notices": [line for notice in job["Trainshed"]["notices"] for line in _bullet(notice)],
        "Why it failed" if job["TrainingJobStatus"] == "Failed" else "Why it stopped": [
            f"  {line}".rstrip() for line in explanation(job).splitlines()
        ],
    }
    for title, lines in sections.items():
        if lines:
            yield output.heading(title)
            yield from lines


def _is_users(hyperparameter: str) -> bool:
    return hyperparameter not in _PLUMBING and not hyperparameter.startswith("sagemaker_function")


def _facts(job: dict[str, Any]) -> Iterator[tuple[str, str]]:
    ours, resources = job["Trainshed"], job["ResourceConfig"]
    yield "Waiting", ours.get("waiting_for") or ""
    yield "Position", f"{ours['queue_position']} in the queue" if ours.get("queue_position") else ""
    yield "Created", f"{output.format_time(job['CreationTime'])}, {_how_long(job)}"
    yield "By", "" if ours["submitted_by"] == OWNER_NAME else ours["submitted_by"]
    yield "Script", job.get("HyperParameters", {}).get("sagemaker_program", "").strip('"')
    function = job.get("HyperParameters", {}).get("sagemaker_function", "").strip('"')
    yield "Function", function
    yield "Image", job["AlgorithmSpecification"]["TrainingImage"]
    yield "Python", (ours.get("environment") or {}).get("interpreter", "")
    hosts = [
        f"{group.get('InstanceCount', 1)} x {group.get('InstanceType') or group.get('SelectedInstanceType')}"
        for group in resources.get("InstanceGroups") or [resources]
    ]
    yield "Hosts", ", ".join(hosts + ["spot"] * job["EnableManagedSpotTraining"])
    retries = job.get("RetryStrategy", {}).get("MaximumRetryAttempts")
    yield "Retries", f"up to {retries}" if retries else ""
    for channel in job.get("InputDataConfig", ()):
        yield "Channel", f"{channel['ChannelName']} = {_source(channel['DataSource'])}"
    yield "Checkpoints", job.get("CheckpointConfig", {}).get("S3Uri", "")
    if job["TrainingJobStatus"] == "Completed" and not function:
        yield "Model", job["ModelArtifacts"]["S3ModelArtifacts"]
    yield "Warm pool", job.get("WarmPoolStatus", {}).get("Status", "")


def _source(sources: dict[str, Any]) -> str:
    if system := sources.get("FileSystemDataSource"):
        return f"{system['FileSystemId']}:{system['DirectoryPath']}"
    return str(sources["S3DataSource"]["S3Uri"])


def _how_long(job: dict[str, Any]) -> str:
    duration = output.format_duration(output.elapsed_s(job))
    return f"took {duration}" if job["TrainingJobStatus"] in FINAL_STATUSES else f"{duration} ago"


def _pairs(values: dict[str, str]) -> list[str]:
    return output.table(((one_line(key), _shortened(value)) for key, value in values.items()), indent="  ")


def _shortened(value: str) -> str:
    text = one_line(value)
    return text if len(text) <= VALUE_CHARACTERS else f"{text[: VALUE_CHARACTERS - 3]}..."


def _metrics(curves: list[dict[str, Any]]) -> list[str]:
    """The latest value, then the curve and its range."""
    name_hosts = len({curve["host"] for curve in curves}) > 1
    rows = []
    for curve in curves:
        values, drawn = curve["value"], curve["count"] > 1
        span = f"{min(values):.4g} to {max(values):.4g}, {output.count(curve['count'], 'point')}"
        rows.append(
            (
                _shortened(curve["name"]),
                output.dim(curve["host"] * name_hosts),
                f"{values[-1]:g}",
                click.style(_sparkline(values), fg="cyan") if drawn else "",
                output.dim(span * drawn),
            )
        )
    return output.table(rows, indent="  ")


def _sparkline(values: list[float]) -> str:
    cells = min(len(values), CURVE_CELLS)
    edges = [len(values) * cell // cells for cell in range(cells + 1)]
    means = [sum(values[start:end]) / (end - start) for start, end in itertools.pairwise(edges)]
    levels = "▁▂▃▄▅▆▇█" if _has_unicode() else "_.-=*#"
    low, span = min(means), max(means) - min(means) if min(values) < max(values) else 0
    return "".join(levels[round((mean - low) / span * (len(levels) - 1)) if span else 0] for mean in means)


def _has_unicode() -> bool:
    return "utf" in (sys.stdout.encoding or "").lower()


def _timeline(job: dict[str, Any], now: float) -> list[str]:
    """A row for each phase, with a bar on the scale of the whole job, under its attempt's heading."""
    steps = job["Trainshed"]["timeline"]
    attempts = {attempt["number"]: attempt for attempt in job["Trainshed"]["attempts"]}
    start, end = steps[0]["started_at"], job.get("TrainingEndTime", now)
    clock = "%H:%M:%S" if end - start < 86400 else "%m-%d %H:%M:%S"
    rows = []
    for step, following in itertools.zip_longest(steps, steps[1:]):
        phase = step["phase"].title().replace("_", "")
        is_last_word = following is None and job["TrainingJobStatus"] in FINAL_STATUSES
        until = following["started_at"] if following else end
        rows.append(
            (
                output.dim(time.strftime(clock, time.localtime(step["started_at"]))),
                phase,
                "" if is_last_word else output.format_duration(until - step["started_at"]).rjust(7),
                "" if is_last_word else _bar(phase, step["started_at"] - start, until - start, end - start),
            )
        )
    drawn = output.table(rows, indent="    ")
    used = max(len(click.unstyle(line)) for line in drawn)
    lines, current = [], None
    for step, line in zip(steps, drawn, strict=True):
        if (number := step.get("attempt")) != current and number in attempts:
            lines.append(f"  {_attempt_heading(attempts[number])}")
            current = number
        message = _fitted(one_line(step["message"]), used + 2)
        lines.append(f"{line}{' ' * (used + 2 - len(click.unstyle(line)))}{message}".rstrip())
    return lines


def _attempt_heading(attempt: dict[str, Any]) -> str:
    gpus = ", ".join(str(gpu["index"]) for gpu in attempt.get("gpus", ()))
    title = f"Attempt {attempt['number']}{f' on GPU {gpus}' if gpus else ''}"
    if not (ending := attempt.get("ending")):
        return f"{title}: running"
    code = f" (exit code {ending['exit_code']})" if ending.get("exit_code") else ""
    return f"{title}: {ending['kind'].replace('_', ' ')}{code}"


def _bar(phase: str, from_s: float, to_s: float, total_s: float) -> str:
    scale = BAR_CELLS / max(total_s, 1e-6)
    first = min(BAR_CELLS - 1, max(0, round(from_s * scale)))
    cells = max(1, min(BAR_CELLS, round(to_s * scale)) - first)
    full, empty = "█·" if _has_unicode() else "#."
    filled = click.style(full * cells, fg=_PHASE_COLOURS.get(phase, "blue"))
    return output.dim(empty * first) + filled + output.dim(empty * (BAR_CELLS - first - cells))


def _fitted(text: str, column: int) -> str:
    """On a terminal, wrap the text within its column."""
    room = shutil.get_terminal_size().columns - column
    if not sys.stdout.isatty() or room < 20:
        return text
    return f"\n{' ' * column}".join(textwrap.wrap(text, room, break_on_hyphens=False))


def _bullet(text: str) -> list[str]:
    return [f"  - {_fitted(one_line(text), 4)}"]


def _peaks(usage: dict[str, Any]) -> list[str]:
    rows = []
    if memory_bytes := usage.get("memory_bytes"):
        rows.append(("Memory", format_size(memory_bytes)))
    if cpu_s := usage.get("cpu_s"):
        cores = f"{usage['cpu_cores']:.1f} cores; " if usage.get("cpu_cores", 0) >= 0.05 else ""
        rows.append(("CPU", f"{cores}{output.format_duration(cpu_s)} in all"))
    if disk_bytes := usage.get("disk_bytes"):
        rows.append(("Disk", format_size(disk_bytes)))
    if gpu_bytes := usage.get("gpu_memory_bytes"):
        rows.append(("GPU", f"{format_size(gpu_bytes)}; {usage.get('gpu_percent', 0)}% busy"))
    return output.table(rows, indent="  ")
