"""`trainshed rerun`: submits an earlier job's request again, with the changes that the flags ask for.

1. It finds the earlier job, which is always called `first`. An execution of a pipeline is handed to
   `pipelines/rerun.py` instead.
2. It uploads any new data and code, and gathers all that is to differ in a `Changes`.
3. The service applies the changes to the request that it has stored. With --aws, the job is copied from SageMaker.
4. It follows the new job's log.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import msgspec

from trainshed.cli.common import output
from trainshed.cli.common.aws_flags import aws_flags
from trainshed.cli.common.script_flags import may_restart, setting_flags
from trainshed.cli.pipelines.naming import execution_meant
from trainshed.cli.pipelines.rerun import rerun_execution
from trainshed.cli.submit.following import detach_flag, follow_new_job, json_flag, log_is_in_view
from trainshed.cli.submit.rerun_source import gather_new_source, upload_new_source
from trainshed.client.display.terminal import plain
from trainshed.client.jobs.job import Job, create_training_job, find_job
from trainshed.client.service.connection import Connection
from trainshed.client.submit.interpreter import chosen_interpreter
from trainshed.client.submit.places import (
    default_checkpoints,
    local_path,
    location_uri,
    s3_location,
    unused_folder,
    upload_folder,
)
from trainshed.client.submit.request import build_options
from trainshed.client.submit.rerun.edited_source import edit_notices
from trainshed.client.submit.rerun.overrides import request_patch
from trainshed.client.submit.upload.inputs import LocalInputs
from trainshed.protocol.sagemaker.common.rerun import Changes, renamed, rerun_name
from trainshed.system.home import service_is_elsewhere

if TYPE_CHECKING:
    from trainshed.client.aws.account import Aws


# The help of those flags of `train` that mean something else here.
_HELP = {
    "source_dir": "Upload this folder in place of all the job's code.",
    "dependencies": "With --source-dir: upload this too. Repeatable.",
    "channels": "Replace or add a channel. Repeatable.",
    "hyperparameters": "Change or add a hyperparameter. Repeatable.",
    "name": "The new job's name. [default: JOB-rerun-XXXXXX]",
}


class _FirstJob(NamedTuple):
    """The job that is run again."""

    name: str
    kind: str
    described: dict[str, Any]  # The answer of its Describe call.
    ours: Job | None  # None for a job on AWS.


class _Flags(NamedTuple):
    """The flags that say how the new job is to differ from the first."""

    name: str | None
    hyperparameters: dict[str, str]
    drop_hp: tuple[str, ...]
    channels: dict[str, str]
    checkpoint_s3_uri: str | None
    tags: dict[str, str]
    source_dir: str | None
    dependencies: tuple[str, ...]
    no_gitignore: bool
    python: str | None
    settings: dict[str, Any]  # The other flags for fields of SageMaker's request, such as --instance-type.
    options: dict[str, Any]  # The flags for trainshed's own options, such as --warm.


def _with_rerun_help(command: click.Command) -> click.Command:
    """Fit the help of the flags of `train` to a rerun, where each default is what the first job had."""
    for flag in command.params:
        # --region is a flag for --aws, and its default does not come from the first job.
        if isinstance(flag, click.Option) and flag.help and flag.name != "region":
            without_default = flag.help.partition(" [default: ")[0]
            flag.help = _HELP.get(str(flag.name), without_default)
    return command


@_with_rerun_help
@click.command()
@click.argument("job", metavar="JOB|EXECUTION")
@click.option(
    "--from",
    "from_steps",
    multiple=True,
    metavar="STEP",
    help="For an execution: repeat this step too. Repeatable.",
)
@click.option("--drop-hp", multiple=True, metavar="KEY", help="Remove a hyperparameter. Repeatable.")
@setting_flags
@aws_flags
@detach_flag
@json_flag
def rerun(
    job: str,
    from_steps: tuple[str, ...],
    hyperparameters: dict[str, str],
    drop_hp: tuple[str, ...],
    source_dir: str | None,
    dependencies: tuple[str, ...],
    no_gitignore: bool,
    channels: dict[str, str],
    checkpoint_s3_uri: str | None,
    tags: dict[str, str],
    name: str | None,
    python: str | None,
    options: dict[str, Any],
    aws: "Aws | None",
    detach: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run JOB again, with the same request, code and options, and follow its log.

    Takes the flags of `train`. Each changes that setting, and the rest stay as they were. Says which inputs
    and scripts have changed since. Exits as `train` does.

    Of a pipeline's execution, it repeats only the steps that did not succeed, with your edits to their code.

    \b
      trainshed rerun last
      trainshed rerun last --hp batch_size=64 --env DEBUG=1 --source-dir src
      trainshed rerun --aws --profile work my-job     copy its code and data from AWS, and run it here
    """
    flags = _Flags(
        name=name,
        hyperparameters=hyperparameters,
        drop_hp=drop_hp,
        channels=channels,
        checkpoint_s3_uri=checkpoint_s3_uri,
        tags=tags,
        source_dir=source_dir,
        dependencies=dependencies,
        no_gitignore=no_gitignore,
        python=python,
        settings=settings,
        options=options,
    )
    _check_flags_agree(flags)
    connection = Connection.open()
    execution = None if aws else execution_meant(job)
    if execution:
        code_folder = _local_folder(source_dir) if source_dir else None
        rerun_execution(
            connection,
            execution,
            from_steps=from_steps,
            source_dir=code_folder,
            detach=detach,
            as_json=as_json,
        )
        return
    if from_steps:
        raise click.UsageError("--from is for the executions of pipelines.")

    first = _find_first_job(connection, job, aws)
    _check_flags_suit_kind(flags, first.kind)
    changes = _upload_and_gather_changes(connection, first, flags)
    new, notices = _submit(connection, first, changes, aws)
    if not log_is_in_view(detach, as_json):  # The log itself opens with the notices.
        for notice in notices:
            output.note(plain(notice))
    follow_new_job(new, notices, detach=detach, as_json=as_json, hide_sdk_set_up=True)


def _check_flags_agree(flags: _Flags) -> None:
    if both := sorted(flags.hyperparameters.keys() & set(flags.drop_hp)):
        raise click.UsageError(f"{both[0]} is given to both --hp and --drop-hp.")
    if flags.dependencies and not flags.source_dir:
        raise click.UsageError("--dependency needs --source-dir, since all the code is uploaded anew.")


def _local_folder(text: str) -> Path:
    folder = local_path(text)
    if folder is None or not folder.is_dir():
        raise click.BadParameter(f"{text} is not a folder on this machine.", param_hint="--source-dir")
    return folder


def _find_first_job(connection: Connection, text: str, aws: "Aws | None") -> _FirstJob:
    if aws:
        described = aws.describe(text)
        return _FirstJob(described["TrainingJobName"], "training", described, ours=None)
    job, details = find_job(connection, text)
    return _FirstJob(details["name"], details["kind"], job.describe(), ours=job)


def _check_flags_suit_kind(flags: _Flags, kind: str) -> None:
    has_training_flag = flags.hyperparameters or flags.drop_hp or flags.source_dir or flags.checkpoint_s3_uri
    if has_training_flag and kind != "training":
        raise click.UsageError(f"A {kind} job takes no --hp, --drop-hp, --source-dir or --checkpoints.")


def _upload_and_gather_changes(connection: Connection, first: _FirstJob, flags: _Flags) -> Changes:
    """Upload the new local data and code, and return all that is to differ from the first job."""
    name = flags.name or rerun_name(first.name)
    s3_folder = upload_folder(connection, name)
    local_inputs = LocalInputs(connection, s3_folder.child("input"))
    channel_uris = {channel: local_inputs.add(channel, place) for channel, place in flags.channels.items()}
    local_inputs.upload()

    checkpoints = flags.checkpoint_s3_uri or _choose_checkpoints(connection, first, flags, name)
    options = _changed_options(connection, first, flags)
    changes = Changes(
        name=name,
        hyperparameters=_changed_hyperparameters(first, flags),
        channels=channel_uris,
        checkpoints=location_uri(checkpoints) if checkpoints else None,
        tags=flags.tags,
        fields=request_patch(first.kind, first.described, flags.settings),
        options=options,
    )
    if not flags.source_dir:
        return changes

    # The code comes last, since the new job's inputs and results must be left out of it.
    source = gather_new_source(
        connection,
        first.described,
        changes,
        _local_folder(flags.source_dir),
        flags.dependencies,
        new_inputs=local_inputs.paths.values(),
        use_gitignore=not flags.no_gitignore,
    )
    source_uri = upload_new_source(connection, first.described, source, s3_folder)
    return msgspec.structs.replace(changes, source=source_uri)


def _choose_checkpoints(connection: Connection, first: _FirstJob, flags: _Flags, name: str) -> str | None:
    """Return where the new job, called `name`, keeps its checkpoints, or None to leave that as it was."""
    if first.kind != "training":
        return None
    if "CheckpointConfig" in first.described:
        if not first.ours:
            return None  # For a job from AWS, the place is chosen later, in `_copy_from_aws`.
        return _moved_checkpoints(connection, first.described, name)
    # The first job kept none, but new flags may call for them, as those for spot instances or retries do.
    needs_checkpoints = may_restart(flags.settings, flags.options) or flags.settings["checkpoint_local_path"]
    return default_checkpoints(connection, name) if needs_checkpoints else None


def _moved_checkpoints(connection: Connection, described: dict[str, Any], name: str) -> str | None:
    """Return an empty folder for the checkpoints of the new job, which is called `name`.

    Its URI is the first job's, with the new name in place of the old. If that URI does not have the first job's
    name in it, return None, and the two jobs share it.
    """
    uri = described["CheckpointConfig"]["S3Uri"]
    moved = renamed(uri, described["TrainingJobName"], name)
    if moved == uri:
        return None
    return unused_folder(connection, s3_location(moved))  # Only an S3 URI is ever renamed.


def _changed_options(connection: Connection, first: _FirstJob, flags: _Flags) -> dict[str, Any]:
    """Return those of trainshed's own options that change for the new job."""
    options = flags.options | _interpreter_options(first, flags.python)
    if first.ours and first.kind == "training" and not flags.source_dir:
        # The old code runs again, so tell the user of any edits that the new job will not have.
        options["notices"] = edit_notices(connection, first.described)
    return options


def _interpreter_options(first: _FirstJob, python: str | None) -> dict[str, Any]:
    """Return the options that give the new job an interpreter. `python` is the value of --python."""
    if first.ours and not python:
        return {}  # It keeps the first job's.
    options: dict[str, Any] = {}
    if interpreter := chosen_interpreter(python):
        # `elsewhere` tells the service that the caller, and so this interpreter, is on another machine.
        options |= {"interpreter": interpreter, "elsewhere": service_is_elsewhere()}
    if python:
        options["own_python"] = True  # Run in that interpreter, in place of the image's environment.
    return options


def _changed_hyperparameters(first: _FirstJob, flags: _Flags) -> dict[str, str | None]:
    """Return the new value of each hyperparameter that changes, and None for each that is removed."""
    changed: dict[str, str | None] = dict(flags.hyperparameters)
    instance_type = flags.settings["instance_type"]
    if instance_type and "sagemaker_instance_type" in first.described.get("HyperParameters", {}):
        # Distributed launchers read the instance type from this hyperparameter, so it must change too.
        changed.setdefault("sagemaker_instance_type", instance_type)
    return changed | dict.fromkeys(flags.drop_hp)


def _submit(
    connection: Connection, first: _FirstJob, changes: Changes, aws: "Aws | None"
) -> tuple[Job, list[str]]:
    """Start the new job, and return it with its notices."""
    if aws:
        return _copy_from_aws(aws, connection, first.described, changes)
    assert first.ours is not None
    return _repeat(first.ours, changes)


def _repeat(job: Job, changes: Changes) -> tuple[Job, list[str]]:
    """Have the service repeat one of its jobs. Return the new job and its notices."""
    # The service makes one job for each value of this header, even if the request has to be sent again.
    once = {"amz-sdk-invocation-id": os.urandom(16).hex()}
    # `_call` sends a request to this job's routes. It is private only to keep it out of the Python API.
    answer = job._call("POST", "rerun", body=msgspec.to_builtins(changes), headers=once)
    new, _ = find_job(job._connection, answer["address"])
    return new, answer["notices"]


def _copy_from_aws(
    aws: "Aws", connection: Connection, described: dict[str, Any], changes: Changes
) -> tuple[Job, list[str]]:
    """Copy a job's code and data from AWS, and submit it here. Return the new job and its notices."""
    from trainshed.client.aws.copied_job import CopiedJob

    copied = CopiedJob(aws, connection, described, changes)
    options = build_options(connection, **changes.options, notices=copied.notices)
    # A request that cannot run here should not have to wait for its data.
    connection.plan_job("training", copied.request, options)
    copied.copy_inputs()
    return create_training_job(connection, copied.request, options), copied.notices
