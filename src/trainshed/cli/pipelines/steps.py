"""Prints the steps of a pipeline's execution: once, as a live table on a terminal, or as a line for each change."""

import sys
from collections.abc import Iterator

import click

from trainshed.cli.common import output
from trainshed.cli.main import EXIT_JOB_FAILED
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection
from trainshed.client.submit.executions import execution_updates, find_execution
from trainshed.protocol.execution_summary import ExecutionDetails, ExecutionItem, StepItem, failed_steps

_COLOURS = {"succeeded": "green", "failed": "red", "starting": "cyan", "executing": "cyan"}
_NOT_STARTED = ("waiting", "skipped")
_REDRAW_EVERY_S = 1  # So that the running steps' times move.
_LINES_AROUND_TABLE = 3


def follow_new_execution(connection: Connection, arn: str, *, detach: bool, as_json: bool) -> None:
    """Follow an execution that was just started or, with `detach`, only print its id or its JSON."""
    if not detach:
        follow_to_end(connection, arn, as_json=as_json)
        return
    execution = find_execution(connection, arn)
    print_notices(execution)
    if as_json:
        output.print_json(execution)
    else:
        click.echo(execution["id"])


def follow_to_end(connection: Connection, arn: str, as_json: bool) -> None:
    """Show the steps until the execution ends, and exit with an error code unless it has succeeded."""
    print_notices(find_execution(connection, arn))
    updates = execution_updates(connection, arn, _REDRAW_EVERY_S)
    try:
        if sys.stdout.isatty() and not as_json:
            execution = _draw_live(updates)
            output.print_lines(execution_lines(execution))
        else:
            execution = _print_changes(updates, on_stderr=as_json)
    except (KeyboardInterrupt, BrokenPipeError):
        execution_id = arn.rpartition("/")[2]
        output.note_still_running(
            f"The execution {execution_id}",
            follow=f"pipelines {execution_id} --follow",
            stop=f"pipelines {execution_id} --stop",
        )
        raise
    if as_json:
        output.print_json(execution)
    if execution["status"] != "succeeded":
        click.get_current_context().exit(EXIT_JOB_FAILED)


def print_notices(execution: ExecutionDetails) -> None:
    for notice in execution["notices"]:
        output.note(one_line(notice))


def execution_lines(execution: ExecutionDetails) -> list[str]:
    """Return the execution's status, its parameters, a table of its steps, and the causes of any failures."""
    lines = [_title(execution)]
    if execution["parameters"]:
        settings = (f"{name}={value}" for name, value in execution["parameters"].items())
        lines.append(output.dim(one_line(" ".join(settings))))
    return [*lines, *_step_table(execution["steps"]), *_failure_lines(execution)]


def status_of(subject: ExecutionItem | StepItem) -> str:
    """Return the status of an execution or a step, in its colour."""
    status = subject["status"]
    if status in _NOT_STARTED:
        return output.dim(status.capitalize())
    return click.style(status.capitalize(), fg=_COLOURS.get(status, "yellow"))


def _draw_live(updates: Iterator[ExecutionDetails]) -> ExecutionDetails:
    """Redraw the table at each update, take it off the screen at the end, and return the last update."""
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False, transient=True) as live:
        for execution in updates:
            steps = _steps_in_view(execution["steps"], live.console.height - _LINES_AROUND_TABLE)
            text = "\n".join([_title(execution), *_step_table(steps)])
            live.update(Text.from_ansi(text, no_wrap=True, overflow="ellipsis"), refresh=True)
    return execution


def _steps_in_view(steps: list[StepItem], room: int) -> list[StepItem]:
    """Return at most `room` of the steps, in their own order.

    Those that run are chosen first, then those that ended last, and then those to come.
    """

    def rank(step: StepItem) -> tuple[int, float]:
        if step["status"] in _NOT_STARTED:
            return 2, 0
        if step["ended_at"]:
            return 1, -step["ended_at"]
        return 0, 0

    chosen = {step["name"] for step in sorted(steps, key=rank)[:room]}
    return [step for step in steps if step["name"] in chosen]


def _print_changes(updates: Iterator[ExecutionDetails], on_stderr: bool) -> ExecutionDetails:
    """Print a line for each step whose status has changed, then the ending, and return the last update."""
    printed: dict[str, tuple[str, int]] = {}  # The status and the attempt, by the step's name.
    for turn, execution in enumerate(updates):
        if turn == 0:
            click.echo(
                f"Following {execution['id']}, an execution of {execution['pipeline']}.", err=on_stderr
            )
        for step in execution["steps"]:
            state = (step["status"], step["attempt_count"])
            if step["status"] in ("waiting", "starting") or printed.get(step["name"]) == state:
                continue
            printed[step["name"]] = state
            line = f"{one_line(step['name'])}: {status_of(step)}"
            if step["ended_at"]:
                line += f" after {_step_time(step)}"
            if remark := _remark(step):
                line += f" ({remark})"
            click.echo(line, err=on_stderr)
    click.echo("\n".join([_title(execution), *_failure_lines(execution)]), err=on_stderr)
    return execution


def _title(execution: ExecutionDetails) -> str:
    name = click.style(f"{execution['pipeline']} {execution['id']}", bold=True)
    word = "after" if execution["ended_at"] else "for"
    took = output.elapsed(execution["created_at"], execution["ended_at"])
    return f"{name}: {status_of(execution)} {word} {took}"


def _step_table(steps: list[StepItem]) -> list[str]:
    rows = [
        (
            one_line(step["name"]),
            step["type"],
            status_of(step),
            _step_time(step),
            output.dim(_remark(step)),
        )
        for step in steps
    ]
    return output.table(rows, indent="  ")


def _step_time(step: StepItem) -> str:
    return "" if step["started_at"] is None else output.elapsed(step["started_at"], step["ended_at"])


def _remark(step: StepItem) -> str:
    """Return where the step's result came from, such as its job or the cache."""
    if step["cached_from"]:
        return f"cached from {step['cached_from']}"
    if step["reused_from"]:
        return f"kept from {step['reused_from']}"
    remarks = []
    if step["outcome"] is not None:  # A Condition step's True or False.
        remarks.append(str(step["outcome"]))
    if step["callback"]:
        remarks.append(f"waits for an answer to the token {step['callback']['token']}")
    if step["target"]:
        remarks.append(step["target"]["name"])
    if step["attempt_count"] > 1:
        remarks.append(f"attempt {step['attempt_count']}")
    if step["cache_miss"]:
        remarks.append(f"not cached: {step['cache_miss']}")
    return one_line(", ".join(remarks))


def _failure_lines(execution: ExecutionDetails) -> list[str]:
    lines = [
        one_line(f"The step {step['name']} failed. {step['cause'] or ''}") for step in failed_steps(execution)
    ]
    if execution["status"] == "failed" and any(step["type"] != "Fail" for step in failed_steps(execution)):
        name = execution["id"]
        lines.append(
            output.dim(f"`trainshed why {name}` says more, and `trainshed rerun {name}` goes on from there.")
        )
    return ["", *lines] if lines else []
