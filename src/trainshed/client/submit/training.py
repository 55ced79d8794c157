"""Submits a script as a training job, for `trainshed train` and `Estimator`.

Making a `Submission` builds the request and chooses the files. Then `plan` is a dry run, and `submit` uploads
the files and creates the job.
"""

import contextlib
import copy
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.client.display.terminal import plain
from trainshed.client.jobs.job import Job, create_training_job
from trainshed.client.service.connection import Connection, ServiceError, options_header
from trainshed.client.submit.places import s3_location, upload_folder
from trainshed.client.submit.request import (
    JobSettings,
    build_options,
    build_request,
    s3_channel,
    script_hyperparameters,
)
from trainshed.client.submit.upload.inputs import LocalInputs
from trainshed.client.submit.upload.script import SOURCE_ARCHIVE, forgotten_neighbours, gather_source
from trainshed.client.submit.upload.source import Source
from trainshed.model.data.locations import S3Location
from trainshed.model.data.sizes import format_size
from trainshed.model.errors import AlreadyExists, TrainshedError

LARGE_SOURCE_BYTES = 100_000_000
_SLOW_UPLOAD_BYTES = 10_000_000


class Script(NamedTuple):
    """A program, and what is uploaded with it."""

    folder: Path | S3Location  # In S3, an archive of the folder.
    program: str  # Relative to the folder.
    alone: bool  # Upload the program and nothing else of its folder.
    dependencies: tuple[Path, ...]
    use_gitignore: bool
    code_location: str | None


class Submission:
    """A script's job before it is sent. `request` is the CreateTrainingJob request.

    `name_is_unique` says that we made the name up, so that no other job can have it. A name that the user chose
    may be taken, so it is checked before the uploads, and those go to a new folder with a random name.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        name: str,
        name_is_unique: bool,
        script: Script,
        settings: JobSettings,
        hyperparameters: Mapping[str, Any],
        inputs: Mapping[str, Any],
        options: Mapping[str, Any],
        notices: Sequence[str],
    ) -> None:
        self.name = name
        self.notices = list(notices)
        self.script = script
        self.source: Source | None = None
        self._connection = connection
        self._name_is_unique = name_is_unique
        self._options = options
        uploads = (
            S3Location(connection.default_bucket, name) if name_is_unique else upload_folder(connection, name)
        )
        self.local_inputs = LocalInputs(connection, uploads.child("input"))
        channels = [self._channel(channel, value) for channel, value in inputs.items()]

        if isinstance(script.folder, S3Location):
            self.archive = script.folder
            if script.dependencies:
                self.notices.append("dependencies had no effect, because source_dir is in S3.")
        else:
            root = s3_location(script.code_location or f"s3://{connection.default_bucket}")
            self.archive = root.child(f"{uploads.key}/source/{SOURCE_ARCHIVE}")
            self.source = self._gather(script, script.folder, settings)
        source_uri = str(self.archive)
        if settings.enable_network_isolation:
            # The job cannot download its code, so the code comes as a channel, as with the SDK.
            channels.append(s3_channel("code", source_uri))
            source_uri = f"/opt/ml/input/data/code/{source_uri.rpartition('/')[2]}"
        values = script_hyperparameters(
            connection, name, program=script.program, source_uri=source_uri, values=hyperparameters
        )
        self.request = build_request(connection, name, settings, hyperparameters=values, channels=channels)

    def plan(self) -> dict[str, Any]:
        """Have the service validate the request and say what it would run. Uploads nothing."""
        self._refuse_taken_name()
        return self._connection.plan_job("training", self.request, self.all_options())

    def upload(self, *, quiet: bool = False) -> dict[str, Any]:
        """Upload the code and any data that the service cannot see. Return the options to send with the request.

        The notices go to stderr first. `quiet` leaves them out, unless the uploads will take long.
        """
        options_header(self.all_options())  # Refuses options that cannot be sent.
        if not self._name_is_unique or self._has_long_uploads():
            self.plan()  # A mistake should not have to wait for the uploads.
        if not quiet or self._has_long_uploads():
            for notice in self.notices:
                print(plain(notice), file=sys.stderr)
        if self.source:
            self.source.upload(self._connection, self.archive)
        self.local_inputs.upload()
        return self.all_options()

    def submit(self, *, quiet: bool = False) -> Job:
        """Upload, and create the job. Its log opens with the notices."""
        options = self.upload(quiet=quiet)
        try:
            return create_training_job(self._connection, self.request, options)
        except ServiceError as refusal:
            surely_made_no_job = refusal.code in ("ValidationException", "ResourceInUse")
            if self.source and surely_made_no_job:  # Nothing will use the code that we uploaded.
                with contextlib.suppress(TrainshedError):
                    self._connection.delete_object(self.archive)
            raise

    def all_options(self) -> dict[str, Any]:
        """Return what is sent beside the request: trainshed's own options for the job, with the notices."""
        return build_options(self._connection, **self._options, notices=self.notices)

    def _has_long_uploads(self) -> bool:
        has_large_source = self.source is not None and self.source.size_bytes > _SLOW_UPLOAD_BYTES
        return has_large_source or self.local_inputs.need_upload

    def _refuse_taken_name(self) -> None:
        if self._name_is_unique:
            return
        try:
            self._connection.sagemaker("DescribeTrainingJob", {"TrainingJobName": self.name})
        except ServiceError:
            return
        raise AlreadyExists(
            f"There is already a job named {self.name}.",
            f"Choose another name, or delete that job with `trainshed rm {self.name}`.",
        )

    def _channel(self, name: str, value: Any) -> dict[str, Any]:
        """Return the item of InputDataConfig for a path, a URI or a TrainingInput, and note a local one."""
        if isinstance(value, str | os.PathLike):
            channel = s3_channel(name, os.fspath(value))
        elif isinstance(getattr(value, "config", None), dict):
            channel = {**copy.deepcopy(value.config), "ChannelName": name}
        else:
            raise TypeError(
                f"Channel {name!r} must be a path, an S3 URI or a TrainingInput, not {type(value).__name__}."
            )
        sources = channel["DataSource"]
        if "FileDataSource" in sources:  # The SDK's local-mode input.
            channel |= s3_channel(name, sources["FileDataSource"]["FileUri"])
        if source := channel["DataSource"].get("S3DataSource"):
            source["S3Uri"] = self.local_inputs.add(name, source["S3Uri"])
        return channel

    def _gather(self, script: Script, folder: Path, settings: JobSettings) -> Source:
        """Return the files to upload, and add notices about those that are left out."""
        program = folder / script.program
        if not program.is_file():
            raise TrainshedError(f"The script {program} no longer exists.")
        source = gather_source(
            self._connection,
            folder,
            script.program,
            alone=script.alone,
            dependencies=script.dependencies,
            use_gitignore=script.use_gitignore,
            inputs=self.local_inputs.paths.values(),
            results=[uri for uri in (settings.output_path, settings.checkpoint_s3_uri) if uri],
        )
        source.check_size()
        if script.alone:
            self.notices += forgotten_neighbours(program, script.dependencies)
        self.notices += source.omissions()
        if source.size_bytes > LARGE_SOURCE_BYTES:
            self.notices.append(
                f"The source upload holds {format_size(source.size_bytes)}. Data is better passed as a "
                "channel, which is not copied; .gitignore leaves files out."
            )
        return source
