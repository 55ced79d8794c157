"""Gathers and uploads the code that `trainshed rerun --source-dir` gives a training job in place of its old code.

`described` is always the answer of the Describe call for the first job, which is the one that is run again.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trainshed.cli.common import output
from trainshed.client.display.terminal import plain
from trainshed.client.service.connection import Connection
from trainshed.client.submit.places import absolute_path
from trainshed.client.submit.upload.script import SOURCE_ARCHIVE, gather_source
from trainshed.client.submit.upload.source import Source
from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.toolkit import script_settings
from trainshed.protocol.sagemaker.common.rerun import Changes
from trainshed.protocol.sagemaker.training.rerun import (
    CODE_CHANNEL,
    channel_uris,
    require_own_code,
    takes_archive,
)


def gather_new_source(
    connection: Connection,
    described: dict[str, Any],
    changes: Changes,
    source_dir: Path,
    dependencies: tuple[str, ...],
    *,
    new_inputs: Iterable[Path],
    use_gitignore: bool,
) -> Source:
    """Return the files of the new code, and tell the user of any that are left out.

    The job's local inputs, output and checkpoints are left out if they lie among the code.
    """
    # Code that is in the job's image, or is a pickled function, cannot be replaced.
    require_own_code(described)
    script = _script_name(described)
    if script is not None and not (source_dir / script).is_file():
        raise TrainshedError(
            f"The job's script, {script}, is not in {source_dir}.", "Name the folder that holds it."
        )
    inputs = [*new_inputs, *_kept_local_inputs(described, changes)]
    results = _local_results(described, changes)
    source = gather_source(
        connection,
        source_dir,
        program=script or "",  # Empty if the job names no script.
        alone=False,  # The whole folder goes, and not only the script.
        dependencies=[absolute_path(each) for each in dependencies],
        use_gitignore=use_gitignore,
        inputs=inputs,
        results=results,
    )
    for sentence in source.omissions():
        output.note(plain(sentence))
    return source


def upload_new_source(
    connection: Connection, described: dict[str, Any], source: Source, folder: S3Location
) -> str:
    """Upload the code as the first job had it, which is as files or as one archive, and return its URI."""
    if not takes_archive(described):
        location = folder.child("code")
        source.upload_files(connection, location, "Uploading the source")
        return f"{location}/"
    location = folder.child(f"source/{_archive_name(described)}")
    source.upload(connection, location)
    return str(location)


def _script_name(described: dict[str, Any]) -> str | None:
    """Return the script that the job's hyperparameters or variables name, or None, as for SDK v3's ModelTrainer."""
    settings = script_settings(described.get("HyperParameters", {}), described.get("Environment", {}))
    if settings is None:
        return None
    entry_point, _code_uri = settings
    return entry_point


def _kept_local_inputs(described: dict[str, Any], changes: Changes) -> list[Path]:
    """Return the paths of the first job's local channels that the rerun does not replace."""
    return [
        Path(uri.removeprefix("file://"))
        for channel, uri in channel_uris(described).items()
        if channel not in changes.channels and uri.startswith("file://")
    ]


def _local_results(described: dict[str, Any], changes: Changes) -> list[str]:
    """Return the file:// URIs at which either job keeps its output or its checkpoints."""
    uris = [
        described["OutputDataConfig"]["S3OutputPath"],
        described.get("CheckpointConfig", {}).get("S3Uri", ""),
        changes.fields.get("OutputDataConfig", {}).get("S3OutputPath", ""),
        changes.checkpoints or "",
    ]
    return [uri for uri in uris if uri.startswith("file://")]


def _archive_name(described: dict[str, Any]) -> str:
    """Return the file name under which the job expects the archive of its code."""
    if _script_name(described) is not None:
        return SOURCE_ARCHIVE
    # A ModelTrainer's job unpacks its code by the archive's name, so the new archive keeps the old name.
    return channel_uris(described).get(CODE_CHANNEL, SOURCE_ARCHIVE).rpartition("/")[2]
