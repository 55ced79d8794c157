"""Submits a script as a training job, for `trainshed train` and `Estimator`.

Making a `Submission` builds the request and chooses the files. Then `plan` is a dry run, and `submit` uploads
the files and creates the job. The functions at the end also serve processing jobs and models.
"""

import contextlib
import copy
import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.client.display.terminal import plain
from trainshed.client.jobs.job import Job, create_training_job
from trainshed.client.service.connection import Connection, ServiceError, options_header
from trainshed.client.submit.folder_walk import BROKEN_LINK
from trainshed.client.submit.request import (
    JobSettings,
    build_options,
    build_request,
    local_path,
    s3_channel,
    script_hyperparameters,
)
from trainshed.client.submit.source import NAMES_SHOWN, Source
from trainshed.model.data.locations import S3Location, parse_location
from trainshed.model.data.sizes import format_size
from trainshed.model.errors import AlreadyExists, TrainshedError
from trainshed.model.plans.imports import imported_modules

LARGE_SOURCE_BYTES = 100_000_000
_SLOW_UPLOAD_BYTES = 10_000_000
_MAX_SCRIPT_BYTES = 1 << 20  # Only so much of a script is searched for imports.


class Script(NamedTuple):
    """A program, and what is uploaded with it."""

    folder: Path | S3Location  # In S3, an archive of the folder.
    program: str  # Relative to the folder.
    alone: bool  # Upload the program and nothing else of its folder.
    dependencies: tuple[Path, ...]
    use_gitignore: bool
    code_location: str | None


class Submission:
    """A script's job before it is sent. `request` is the CreateTrainingJob request."""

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
        # A name that the user chose may be another job's too, whose files must not be replaced.
        self._folder = name if name_is_unique else f"{name}/{os.urandom(4).hex()}"
        self.local_inputs: dict[str, Path] = {}
        channels = [self._channel(channel, value) for channel, value in inputs.items()]

        if isinstance(script.folder, S3Location):
            self.archive = script.folder
            if script.dependencies:
                self.notices.append("dependencies had no effect, because source_dir is in S3.")
        else:
            root = _s3_location(script.code_location or f"s3://{connection.default_bucket}")
            self.archive = root.child(f"{self._folder}/source/sourcedir.tar.gz")
            self.source = self._gather(script, script.folder, settings)
        source_uri = str(self.archive)
        if settings.enable_network_isolation:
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
        if self._connection.runs_jobs_elsewhere:
            for channel, path in self.local_inputs.items():
                upload_channel(self._connection, channel, path, self._input_location(channel))
        return self.all_options()

    def submit(self, *, quiet: bool = False) -> Job:
        """Upload, and create the job. Its log opens with the notices."""
        options = self.upload(quiet=quiet)
        try:
            return create_training_job(self._connection, self.request, options)
        except ServiceError as refusal:
            if self.source and refusal.code in ("ValidationException", "ResourceInUse"):
                with contextlib.suppress(TrainshedError):
                    self._connection.delete_object(self.archive)
            raise

    def all_options(self) -> dict[str, Any]:
        return build_options(self._connection, **self._options, notices=self.notices)

    def _has_long_uploads(self) -> bool:
        uploads_inputs = self._connection.runs_jobs_elsewhere and bool(self.local_inputs)
        return uploads_inputs or bool(self.source and self.source.size_bytes > _SLOW_UPLOAD_BYTES)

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
        source = channel["DataSource"].get("S3DataSource")
        if source and (path := local_input(name, source["S3Uri"])):
            self.local_inputs[name] = path
            uploaded = f"{self._input_location(name)}/"
            source["S3Uri"] = uploaded if self._connection.runs_jobs_elsewhere else f"file://{path}"
        return channel

    def _input_location(self, channel: str) -> S3Location:
        return S3Location(self._connection.default_bucket, f"{self._folder}/input/{channel}")

    def _gather(self, script: Script, folder: Path, settings: JobSettings) -> Source:
        """Return the files to upload, and add notices about those that are left out."""
        program = folder / script.program
        if not program.is_file():
            raise TrainshedError(f"The script {program} no longer exists.")
        source = Source(folder)
        results = [uri for uri in (settings.output_path, settings.checkpoint_s3_uri) if uri]
        excluded = folders_to_leave_out(self._connection, program, self.local_inputs.values(), results)
        if script.alone:
            self.notices += forgotten_neighbours(program, script.dependencies)
        else:
            source.add_folder(folder, use_gitignore=script.use_gitignore, excluded=excluded)
        for path in script.dependencies:
            source.add_dependency(path, use_gitignore=script.use_gitignore, excluded=excluded)
        source.add_file(script.program, program)
        source.check_size()
        self.notices += source.omissions()
        if source.size_bytes > LARGE_SOURCE_BYTES:
            self.notices.append(
                f"The source upload holds {format_size(source.size_bytes)}. Data is better passed as a "
                "channel, which is not copied; .gitignore leaves files out."
            )
        return source


def folders_to_leave_out(
    connection: Connection, program: Path, inputs: Iterable[Path], results: Iterable[str]
) -> dict[Path, str]:
    """Return the folders that are not code, should they lie in the source folder, each with what it is."""
    reasons = {path: "a channel" for path in inputs if path.is_dir()}
    for location in results:
        if path := local_path(location):
            reasons[path] = "where the job's results go"
    if connection.home:
        reasons[connection.home.root] = "trainshed's home"
    real = {path.resolve(): reason for path, reason in reasons.items()}
    return {path: reason for path, reason in real.items() if not program.resolve().is_relative_to(path)}


def local_input(channel: str, location: str) -> Path | None:
    """Return the path that a channel names, or None for data in S3."""
    path = local_path(location)
    if path and not path.exists():
        raise TrainshedError(
            f"Channel {channel!r} names {path}, which does not exist.",
            "Give a local folder or file, or s3://BUCKET/PREFIX.",
        )
    return path


def upload_channel(connection: Connection, channel: str, path: Path, location: S3Location) -> None:
    """Upload a local channel's files, for a service that cannot see them."""
    data = Source()
    if path.is_dir():
        data.add_folder(path, use_gitignore=False)
    else:
        data.add_file(path.name, path)
    for entry in data.left_out:
        if entry.reason == BROKEN_LINK:
            raise TrainshedError(
                f"Channel {channel!r} holds {path / entry.name}, which is a link to nothing.",
                "Fix the link or remove it, so that the job does not train on a part of its data.",
            )
        print(plain(f"Left out of channel {channel} ({entry.reason}): {entry.name}"), file=sys.stderr)
    data.upload_files(connection, location, f"Uploading channel {channel}")


def locate_script(entry_point: str, source_dir: str | None) -> tuple[Path | S3Location, str]:
    """Return the source folder, and the program's name in it. `entry_point` may also be relative to here."""
    if entry_point.lower().endswith(".ipynb"):
        raise TrainshedError(
            f"{entry_point} is a notebook, and a training job runs a script.",
            f"Make one with `jupyter nbconvert --to script {shlex.quote(entry_point)}`. If the notebook"
            f" submits jobs itself, run `trainshed run jupyter execute {shlex.quote(entry_point)}`.",
        )
    if source_dir and source_dir.startswith("s3://"):
        return _s3_location(source_dir), entry_point
    path = Path(os.path.abspath(os.path.expanduser(entry_point)))
    if not source_dir:
        if not path.is_file():
            problem = "is a folder" if path.is_dir() else "does not exist"
            raise TrainshedError(f"The script {path} {problem}.", "Name a .py or .sh file.")
        return path.parent, path.name
    folder = local_path(source_dir)
    if folder is None or not folder.is_dir():
        raise TrainshedError(f"The source folder {folder} is not a folder.", "Name the script's folder.")
    for candidate in (Path(os.path.abspath(folder / entry_point)), path):
        # Compare the paths as they are written, and then with the links among their folders followed.
        real = candidate.parent.resolve() / candidate.name
        for file, root in ((candidate, folder), (real, folder.resolve())):
            if file.is_file() and file.is_relative_to(root):
                return folder, file.relative_to(root).as_posix()
    raise TrainshedError(
        f"The script {entry_point} is not in the source folder {folder}.",
        "Give its path relative to that folder, or choose a folder that contains it.",
    )


def _s3_location(uri: str) -> S3Location:
    location = parse_location(uri)
    if not isinstance(location, S3Location):
        raise TrainshedError(f"{uri!r} is not in S3.", "Write s3://BUCKET/KEY.")
    return location


def forgotten_neighbours(program: Path, dependencies: Sequence[Path]) -> list[str]:
    """Return a notice of the files that a script needs, and that stay behind since it is uploaded alone."""
    with program.open("rb") as file:
        modules = imported_modules(file.read(_MAX_SCRIPT_BYTES))
    patterns = ["requirements.txt"]
    for module in modules:
        patterns += [f"{module}.py", f"{module}/*.py"]
    sent = {program.name, *(path.name for path in dependencies)}
    found = [pattern.partition("/")[0] for pattern in patterns if any(program.parent.glob(pattern))]
    missing = [name for name in found if name not in sent][:NAMES_SHOWN]
    if not missing:
        return []
    return [
        f"Only {program.name} is uploaded, not {', '.join(missing)} beside it. Name the folder with "
        "--source-dir (source_dir in Python) to upload all of it."
    ]
