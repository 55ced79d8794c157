"""What `trainshed rerun` does with an execution: it repeats the steps that did not succeed, with the edited code.

For each step that will run again, we compare its uploaded code with the folder that it came from, upload any edits,
and put the new URI into the step's arguments. The service then starts a new execution, which keeps the other steps'
results. `first` is always the earlier execution.
"""

import json
import math
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from trainshed.cli.common import output
from trainshed.cli.pipelines.steps import follow_new_execution
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection
from trainshed.client.submit.executions import execution_path
from trainshed.client.submit.rerun.edited_source import first_names
from trainshed.client.submit.rerun.edited_steps import Edits, code_uris, find_edits, upload_edits, with_uri
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.protocol.execution_summary import ExecutionDetails, failed_steps

_PARAMETERS_OF_RERUN = ("job", "from_steps", "source_dir", "detach", "as_json")  # Those that apply here.


def rerun_execution(
    connection: Connection,
    first: ExecutionDetails,
    *,
    from_steps: tuple[str, ...],
    source_dir: Path | None,
    detach: bool,
    as_json: bool,
) -> None:
    """Start and follow an execution that keeps what `first` has done, except for `from_steps` and what follows."""
    _refuse_flags_for_jobs()
    repeated = _steps_to_repeat(first, from_steps)
    described = connection.sagemaker(
        "DescribePipelineDefinitionForExecution", {"PipelineExecutionArn": first["arn"]}
    )
    arguments = _arguments_by_step(json.loads(described["PipelineDefinition"])["Steps"])
    # The service repeats each step for which it is given arguments, also if they are the old ones.
    changed = {name: arguments[name] for name in from_steps}
    with tempfile.TemporaryDirectory(prefix="trainshed-") as scratch:
        code = _EditedCode(connection, first, source_dir, Path(scratch))
        for name in repeated:
            edited = code.put_into(name, arguments[name])
            if edited != arguments[name]:
                changed[name] = edited
        for name in arguments:
            if name not in repeated:
                code.note_edits_left_out(name, arguments[name])
    answer = connection.call_api("POST", execution_path(first["arn"], "rerun"), body={"arguments": changed})
    follow_new_execution(connection, answer["arn"], detach=detach, as_json=as_json)


def _refuse_flags_for_jobs() -> None:
    """Raise UsageError if the command line has a flag of `rerun` that only a job takes."""
    context = click.get_current_context()
    for flag in context.command.params:
        is_given = context.get_parameter_source(str(flag.name)) is ParameterSource.COMMANDLINE
        if is_given and flag.name not in _PARAMETERS_OF_RERUN:
            raise click.UsageError(
                f"{flag.opts[-1]} is for jobs. An execution takes --from and --source-dir."
            )


def _steps_to_repeat(first: ExecutionDetails, from_steps: tuple[str, ...]) -> list[str]:
    """Return the names of the steps that may run again. Raises if a rerun could change nothing."""
    names = [step["name"] for step in first["steps"]]
    for name in from_steps:
        if name not in names:
            raise TrainshedError(f"The execution has no step {name!r}.", f"It has: {', '.join(names)}.")
    if not first["ended_at"]:
        raise TrainshedError(f"The execution {first['id']} is still running.", "Wait for it, or stop it.")
    advice = "--from STEP repeats a step that succeeded, and what follows it."
    if not from_steps and first["status"] == "succeeded":
        raise TrainshedError(f"The execution {first['id']} succeeded, so no step needs repeating.", advice)
    failed = failed_steps(first)
    if not from_steps and failed and all(step["type"] == "Fail" for step in failed):
        raise TrainshedError(
            f"The same results would lead to the Fail step {failed[0]['name']} again.", advice
        )
    repeated: list[str] = []
    for step in first["steps"]:
        follows_one = any(name in repeated for name in step["depends_on"])
        if follows_one or step["name"] in from_steps or step["status"] != "succeeded":
            repeated.append(step["name"])
    return repeated


def _arguments_by_step(steps: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return the Arguments of each step of a definition, and of those in the branches of its conditions."""
    found = {}
    for step in steps:
        arguments = step.get("Arguments") or {}
        found[step["Name"]] = arguments
        if step["Type"] == "Condition":
            found |= _arguments_by_step(
                [*(arguments.get("IfSteps") or ()), *(arguments.get("ElseSteps") or ())]
            )
    return found


class _EditedCode:
    """Uploads the edits to each piece of code once, however many steps share it, and tells the user."""

    def __init__(
        self, connection: Connection, first: ExecutionDetails, source_dir: Path | None, scratch: Path
    ) -> None:
        self._connection = connection
        self._first = first
        self._source_dir = source_dir
        self._scratch = scratch
        # Maps each old URI to that of the edited code, or to itself if nothing was edited.
        self._new_uris: dict[str, str] = {}

    def put_into(self, step: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the step's arguments, with the edited code in place of the old."""
        container_arguments = arguments.get("AlgorithmSpecification", {}).get("ContainerArguments", ())
        if "--pipeline_step_name" in container_arguments:  # The SDK passes this to a `@step` function.
            output.note(
                one_line(f"The step {step} is a pickled function. Only its launcher can send edits to it.")
            )
        for uri in dict.fromkeys(code_uris(arguments)):
            if uri not in self._new_uris:
                self._new_uris[uri] = self._upload_if_edited(step, uri)
            arguments = with_uri(arguments, uri, self._new_uris[uri])
        return arguments

    def note_edits_left_out(self, step: str, arguments: dict[str, Any]) -> None:
        """Tell the user if a step that is not repeated has been edited, unless a repeated one shares the code."""
        for uri in set(code_uris(arguments)) - self._new_uris.keys():
            # The search fails if several folders fit the code. That must not stop the rerun, which does not need it.
            with suppress(TrainshedError):
                edits = self._find_edits(uri, since=math.inf)
                if edits and edits.edited:
                    text = f"The step {step} succeeded, so it keeps its results, though {edits.edited[0]} has changed."
                    output.note(one_line(f"{text} --from {step} repeats it."))

    def _find_edits(self, uri: str, since: float) -> Edits | None:
        """Return how the local folder differs from the code at `uri`, or None if no such folder is found.

        A script that the upload lacks counts as an edit if it was written after `since`. With `math.inf`, none does.
        """
        scratch = Path(tempfile.mkdtemp(dir=self._scratch))
        launched_in = self._first["working_folder"]
        root = Path(launched_in) if launched_in and os.path.isdir(launched_in) else Path.cwd()
        return find_edits(self._connection, uri, scratch, source_dir=self._source_dir, root=root, since=since)

    def _upload_if_edited(self, step: str, uri: str) -> str:
        edits = self._find_edits(uri, since=self._first["created_at"])
        output.note(one_line(_notice(step, edits)))
        if edits is None or not edits.edited:
            return uri
        key = f"{self._first['pipeline']}/code/edited-{os.urandom(6).hex()}"
        return upload_edits(self._connection, edits, S3Location(self._connection.default_bucket, key))


def _notice(step: str, edits: Edits | None) -> str:
    if edits is None:
        return f"The step {step} keeps its old code, whose folder was not found. --source-dir names it."
    if not edits.edited:
        return f"The code of the step {step} is unchanged in {edits.folder.resolve()}."
    return f"The step {step} gets your edits in {edits.folder.resolve()}: {first_names(edits.edited)}."
