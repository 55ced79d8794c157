"""`trainshed rerun`: submits an earlier job's request again, with the changes that the flags ask for.

New code and data are uploaded here, and the service applies the `Changes` to the stored request. A job from AWS is
copied here first. An execution of a pipeline is handed to `pipelines/rerun.py`. `first` is always the earlier job.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from trainshed.cli.common import output
from trainshed.cli.common.aws_flags import aws_flags
from trainshed.cli.common.script_flags import may_restart, setting_flags
from trainshed.cli.pipelines.naming import execution_meant
from trainshed.cli.pipelines.rerun import rerun_execution
from trainshed.cli.submit.following import detach_flag, follow_new_job, json_flag, log_is_in_view
from trainshed.client.display.terminal import plain
from trainshed.client.jobs.job import Job, create_training_job, find_job
from trainshed.client.service.connection import Connection
from trainshed.client.submit.interpreter import chosen_interpreter
from trainshed.client.submit.places import (
    absolute_path,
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
from trainshed.client.submit.upload.script import SOURCE_ARCHIVE, gather_source
from trainshed.client.submit.upload.source import Source
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.toolkit import script_settings
from trainshed.protocol.sagemaker.common.rerun import Changes, renamed, rerun_name
from trainshed.protocol.sagemaker.training.rerun import (
    CODE_CHANNEL,
    channel_uris,
    require_own_code,
    takes_archive,
)
from trainshed.system.home import service_is_elsewhere

if TYPE_CHECKING:
    from trainshed.client.aws.account import Aws


# Where a flag of `train` reads differently here.
_HELP = {
    "source_dir": "Upload this folder in place of all the job's code.",
    "dependencies": "With --source-dir: upload this too. Repeatable.",
    "channels": "Replace or add a channel. Repeatable.",
    "hyperparameters": "Change or add a hyperparameter. Repeatable.",
    "name": "The new job's name. [default: JOB-rerun-XXXXXX]",
}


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
    if both := sorted(hyperparameters.keys() & set(drop_hp)):
        raise click.UsageError(f"{both[0]} is given to both --hp and --drop-hp.")
    if dependencies and not source_dir:
        raise click.UsageError("--dependency needs --source-dir, since all the code is uploaded anew.")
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
    if aws:
        first = aws.describe(job)
        kind = "training"
        first_name = first["TrainingJobName"]
    else:
        first_job, details = find_job(connection, job)
        first = first_job.describe()
        kind = details["kind"]
        first_name = details["name"]
    if kind != "training" and (hyperparameters or drop_hp or source_dir or checkpoint_s3_uri):
        raise click.UsageError(f"A {kind} job takes no --hp, --drop-hp, --source-dir or --checkpoints.")
    name = name or rerun_name(first_name)
    folder = upload_folder(connection, name)
    local_inputs = LocalInputs(connection, folder.child("input"))
    uris = {each: local_inputs.add(each, place) for each, place in channels.items()}
    local_inputs.upload()

    if kind == "training" and not checkpoint_s3_uri:
        had_checkpoints = "CheckpointConfig" in first
        needs_checkpoints = may_restart(settings, options) or settings["checkpoint_local_path"]
        if had_checkpoints and not aws:  # `CopiedJob` places the checkpoints of a job from AWS.
            checkpoint_s3_uri = _moved_checkpoints(connection, first, name)
        elif needs_checkpoints and not had_checkpoints:
            checkpoint_s3_uri = default_checkpoints(connection, name)
    if settings["instance_type"] and "sagemaker_instance_type" in first.get("HyperParameters", {}):
        # Distributed launchers read the instance type from this hyperparameter, so it must change too.
        hyperparameters.setdefault("sagemaker_instance_type", settings["instance_type"])
    # A job from AWS has no interpreter yet. One of ours keeps its own, unless --python names another.
    interpreter = chosen_interpreter(python) if python or aws else None
    if interpreter:
        # `elsewhere` tells the service that the caller, and so this interpreter, is on another machine.
        options |= {"interpreter": interpreter, "elsewhere": service_is_elsewhere()}
    if python:
        options["own_python"] = True  # Use that interpreter whatever the image has.
    if kind == "training" and not source_dir and not aws:
        options["notices"] = edit_notices(connection, first)
    changes = Changes(
        name=name,
        hyperparameters={**hyperparameters, **dict.fromkeys(drop_hp)},  # None removes one.
        channels=uris,
        checkpoints=location_uri(checkpoint_s3_uri) if checkpoint_s3_uri else None,
        tags=tags,
        fields=request_patch(kind, first, settings),
        options=options,
    )
    if source_dir:
        source = _new_source(
            connection,
            first,
            changes,
            _local_folder(source_dir),
            dependencies,
            new_inputs=local_inputs.paths.values(),
            use_gitignore=not no_gitignore,
        )
        changes = msgspec.structs.replace(changes, source=_upload(connection, first, source, folder))

    if aws:
        new, notices = _copy_from_aws(aws, connection, first, changes)
    else:
        new, notices = _repeat(first_job, changes)
    if not log_is_in_view(detach, as_json):
        for notice in notices:
            output.note(plain(notice))
    follow_new_job(new, notices, detach=detach, as_json=as_json, hide_sdk_set_up=True)


def _reword_help(command: click.Command) -> None:
    """Fit the help of the flags of `train` to a rerun, where each default is what the first job had."""
    for flag in command.params:
        if isinstance(flag, click.Option) and flag.help and flag.name != "region":
            without_default = flag.help.partition(" [default: ")[0]
            flag.help = _HELP.get(str(flag.name), without_default)


_reword_help(rerun)


def _moved_checkpoints(connection: Connection, first: dict[str, Any], name: str) -> str | None:
    """Return an empty folder for the checkpoints of the new job, which is called `name`.

    Its URI is the first job's, with the new name in place of the old. If that URI does not have the first job's
    name in it, return None, and the two jobs share it.
    """
    uri = first["CheckpointConfig"]["S3Uri"]
    moved = renamed(uri, first["TrainingJobName"], name)
    if moved == uri:
        return None
    return unused_folder(connection, s3_location(moved))  # Only an S3 URI is ever renamed.


def _local_folder(text: str) -> Path:
    folder = local_path(text)
    if folder is None or not folder.is_dir():
        raise click.BadParameter(f"{text} is not a folder on this machine.", param_hint="--source-dir")
    return folder


def _new_source(
    connection: Connection,
    first: dict[str, Any],
    changes: Changes,
    source_dir: Path,
    dependencies: tuple[str, ...],
    *,
    new_inputs: Iterable[Path],
    use_gitignore: bool,
) -> Source:
    """Return the files of the new code, without the job's own local inputs and results."""
    require_own_code(first)
    script = script_settings(first.get("HyperParameters", {}), first.get("Environment", {}))
    program = script[0] if script else ""  # `script` is the entry point and the URI of its code.
    if script and not (source_dir / program).is_file():
        raise TrainshedError(
            f"The job's script, {program}, is not in {source_dir}.", "Name the folder that holds it."
        )
    inputs = list(new_inputs)
    for channel, uri in channel_uris(first).items():
        if channel not in changes.channels and uri.startswith("file://"):
            inputs.append(Path(uri.removeprefix("file://")))
    results = [
        first["OutputDataConfig"]["S3OutputPath"],
        first.get("CheckpointConfig", {}).get("S3Uri", ""),
        changes.fields.get("OutputDataConfig", {}).get("S3OutputPath", ""),
        changes.checkpoints or "",
    ]
    source = gather_source(
        connection,
        source_dir,
        program,
        alone=False,
        dependencies=[absolute_path(each) for each in dependencies],
        use_gitignore=use_gitignore,
        inputs=inputs,
        results=[uri for uri in results if uri.startswith("file://")],
    )
    for omission in source.omissions():
        output.note(plain(omission))
    return source


def _upload(connection: Connection, first: dict[str, Any], source: Source, folder: S3Location) -> str:
    """Upload the code in the form that the first job had it, and return its URI."""
    if not takes_archive(first):
        location = folder.child("code")
        source.upload_files(connection, location, "Uploading the source")
        return f"{location}/"
    archive = SOURCE_ARCHIVE
    if not script_settings(first.get("HyperParameters", {}), first.get("Environment", {})):
        # ModelTrainer names no script in those settings. Its driver unpacks the archive by name, so keep that.
        archive = channel_uris(first).get(CODE_CHANNEL, archive).rpartition("/")[2]
    location = folder.child(f"source/{archive}")
    source.upload(connection, location)
    return str(location)


def _repeat(first: Job, changes: Changes) -> tuple[Job, list[str]]:
    """Have the service repeat one of its jobs. Return the new job and its notices."""
    # The service makes one job for each value of this header, even if the request has to be sent again.
    once = {"amz-sdk-invocation-id": os.urandom(16).hex()}
    answer = first._call("POST", "rerun", body=msgspec.to_builtins(changes), headers=once)
    return find_job(first._connection, answer["address"])[0], answer["notices"]


def _copy_from_aws(
    aws: "Aws", connection: Connection, first: dict[str, Any], changes: Changes
) -> tuple[Job, list[str]]:
    """Copy a job's code and data from AWS, and submit it here. Return the new job and its notices."""
    from trainshed.client.aws.copied_job import CopiedJob

    copied = CopiedJob(aws, connection, first, changes)
    options = build_options(connection, **changes.options, notices=copied.notices)
    # A request that cannot run here should not have to wait for its data.
    connection.plan_job("training", copied.request, options)
    copied.copy_inputs()
    return create_training_job(connection, copied.request, options), copied.notices
