"""`trainshed pipelines`: lists and shows pipelines, and starts, follows or stops their executions."""

import os
from collections.abc import Sequence
from typing import Any, cast
from urllib.parse import quote

import click

from trainshed.cli.common import output
from trainshed.cli.common.script_flags import pairs_option
from trainshed.cli.pipelines.naming import without_kind
from trainshed.cli.pipelines.steps import (
    execution_lines,
    follow_new_execution,
    follow_to_end,
    print_notices,
    status_of,
)
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection
from trainshed.client.submit.executions import execution_path, find_execution, start_execution, wait_for_end
from trainshed.client.submit.interpreter import chosen_interpreter
from trainshed.client.submit.request import build_options
from trainshed.protocol.execution_summary import (
    ExecutionDetails,
    ExecutionItem,
    PipelineDetails,
    PipelineItem,
)


@click.command()
@click.argument("name", metavar="[PIPELINE|EXECUTION]", required=False)
@click.option("--start", is_flag=True, help="Start an execution of the pipeline, and follow it.")
@pairs_option("-p", "--parameter", "parameters", metavar="KEY=VALUE", help="With --start: set a parameter.")
@click.option(
    "--python", metavar="PATH", help="With --start: run each job in this interpreter, whatever its image."
)
@click.option(
    "-d", "--detach", is_flag=True, help="With --start: print the execution's id, and return at once."
)
@click.option("-f", "--follow", is_flag=True, help="Show the steps as they run, until the execution ends.")
@click.option("--stop", is_flag=True, help="Stop the execution and its jobs.")
@output.json_flag
def pipelines(
    name: str | None,
    start: bool,
    parameters: dict[str, str],
    python: str | None,
    detach: bool,
    follow: bool,
    stop: bool,
    as_json: bool,
) -> None:
    """List pipelines, or show, start, follow or stop one. An EXECUTION is an id, an ARN or `last`.

    With --follow and --stop, a pipeline stands for its newest execution. --start and --follow exit with 1 unless
    the execution succeeds.

    \b
      trainshed pipelines
      trainshed pipelines digits                       its parameters and executions
      trainshed pipelines digits --start -p Trees=50
      trainshed pipelines last                         the steps of the newest execution
    """
    actions = [flag for flag in (start, follow, stop) if flag]
    if len(actions) > 1 or (actions and name is None):
        raise click.UsageError(
            "Name a pipeline or an execution, and give one of --start, --follow and --stop."
        )
    if (parameters or python or detach) and not start:
        raise click.UsageError("--parameter, --python and --detach need --start.")
    connection = Connection.open()
    if name is None:
        _list(connection, as_json)
        return
    name = without_kind(name)
    if start:
        arn = start_execution(connection, name, parameters, _job_options(connection, name, python))
        follow_new_execution(connection, arn, detach=detach, as_json=as_json)
    elif follow:
        follow_to_end(connection, find_execution(connection, name)["arn"], as_json)
    elif stop:
        arn = find_execution(connection, name)["arn"]
        connection.call_api("POST", execution_path(arn, "stop"))
        _show_execution(wait_for_end(connection, arn), as_json)
    elif pipeline := _find_pipeline(connection, name):
        _show_pipeline(pipeline, as_json)
    else:
        _show_execution(find_execution(connection, name), as_json)


def _job_options(connection: Connection, name: str, python: str | None) -> dict[str, Any]:
    """Return the options for the steps' jobs.

    Without `python`, the jobs keep the last execution's interpreter, since another one would miss the step cache.
    The option `own_python` makes a job run in the interpreter whatever its image.
    """
    pipeline = _find_pipeline(connection, name)
    if pipeline and not python:
        last_interpreter = pipeline["interpreter"]
        if last_interpreter and os.path.exists(last_interpreter):
            return build_options(connection, interpreter=last_interpreter, own_python=pipeline["own_python"])
    return build_options(connection, interpreter=chosen_interpreter(python), own_python=bool(python))


def _find_pipeline(connection: Connection, name: str) -> PipelineDetails | None:
    found = connection.get_if_found(f"/_trainshed/pipelines/{quote(name, safe='')}/details")
    return cast("PipelineDetails | None", found)


def _list(connection: Connection, as_json: bool) -> None:
    page = connection.call_api("GET", "/_trainshed/pipelines")
    found: list[PipelineItem] = page["pipelines"]
    while page["next"]:
        page = connection.call_api("GET", "/_trainshed/pipelines", {"after": page["next"]})
        found += page["pipelines"]
    if as_json:
        output.print_json(found)
        return
    if not found:
        output.note("There are no pipelines. Call `pipeline.upsert()` in a launcher under `trainshed run`.")
        return
    rows: list[Sequence[str]] = [("NAME", "VERSION", "LATEST", "STATUS", "STARTED", "TIME")]
    for each in found:
        latest = _execution_cells(each["latest"]) if each["latest"] else ("-", "", "", "")
        rows.append((each["name"], str(each["version"]), *latest))
    output.print_lines(output.table(rows))


def _show_pipeline(pipeline: PipelineDetails, as_json: bool) -> None:
    if as_json:
        output.print_json(pipeline)
        return
    lines = [f"{click.style(pipeline['name'], bold=True)}, version {pipeline['version']}"]
    parameters = [
        (
            one_line(each["name"]),
            each["type"],
            "required" if each["default"] is None else one_line(str(each["default"])),
        )
        for each in pipeline["parameters"]
    ]
    lines += output.section("Parameters", parameters)
    if pipeline["executions"]:
        lines += output.section("Executions", [_execution_cells(each) for each in pipeline["executions"]])
    else:
        lines.append(output.dim(f"\n`trainshed pipelines {pipeline['name']} --start` runs it."))
    output.print_lines(lines)


def _show_execution(execution: ExecutionDetails, as_json: bool) -> None:
    if as_json:
        output.print_json(execution)
    else:
        output.print_lines(execution_lines(execution))
        print_notices(execution)


def _execution_cells(execution: ExecutionItem) -> tuple[str, str, str, str]:
    started = execution["created_at"]
    return (
        execution["id"],
        status_of(execution),
        output.format_time(started),
        output.elapsed(started, execution["ended_at"]),
    )
