"""Turns one call of a remote function into a training job.

The function and its arguments are pickled, and `seal` signs those bytes. The signed bytes are the call's envelope.
A small envelope travels in the job's hyperparameters, and a large one in a channel. The user's own modules go in the
source archive. Inside the job, guest/function.py opens the envelope and makes the call.
"""

import base64
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trainshed.client.errors import RemoteFunctionError
from trainshed.client.function import pickling, workspace
from trainshed.client.function.local_modules import local_module_files
from trainshed.client.function.outcome import (
    KEY_PARAMETER,
    MPIRUN_PARAMETER,
    PYTHON_PARAMETER,
    TORCHRUN_PARAMETER,
    job_key,
)
from trainshed.client.function.printing import print_once
from trainshed.client.function.settings import (
    AUTO_CAPTURE,
    RemoteSettings,
    check_settings,
    launchers,
    names_conda_file,
    notices,
)
from trainshed.client.function.spark import read_spark_config, spark_request
from trainshed.client.jobs.job import Job, create_training_job
from trainshed.client.service.connection import Connection
from trainshed.client.submit.places import s3_location
from trainshed.client.submit.request import build_options, build_request, s3_channel, unique_name
from trainshed.client.submit.upload.script import SOURCE_ARCHIVE
from trainshed.guest.function import CALL_CHANNEL, CALL_FILE, CALL_PIECE, PYTHON, seal
from trainshed.system.home import service_is_elsewhere

# An envelope is sent in up to MAX_PIECES hyperparameters if it fits, since that is quicker than an upload.
PIECE_CHARACTERS = 2400
MAX_PIECES = 4
# If an envelope is over this many times too large for the pieces, no time is spent on compressing it.
_BEST_COMPRESSION = 4


class FunctionCall:
    """A call that is ready to submit. It is pickled at once, so later changes to its arguments do not count."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        settings: RemoteSettings,
    ) -> None:
        function = pickling.unwrapped(function)
        pickling.check_function(function)
        pickling.check_arguments(function, args, kwargs)
        self._job_settings = check_settings(settings)
        _refuse_unserved(settings)
        self._launcher_values = _launcher_values(settings)
        self._spark = (
            read_spark_config(settings.spark_config) if "spark_config" in launchers(settings) else None
        )
        pickled, modules = pickling.pickle_call(function, args, kwargs)

        self._connection = connection = Connection.open()
        self._function_name = pickling.name_of(function)
        self.job_name = unique_name(settings.job_name_prefix or self._function_name)
        self._source, left_out = workspace.gather(settings, local_module_files(modules), connection.home)
        script = [f"bash {workspace.SETUP_SCRIPT}"] if settings.pre_execution_script else []
        key = job_key(connection, self.job_name)
        self._options = build_options(
            connection,
            function=True,
            function_key=key,
            setup_commands=list(settings.pre_execution_commands or script),
            conda_environment=_conda_environment(settings, connection),
            notices=[*notices(settings), *left_out],
        )
        # The origins are the modules' paths on this machine, which the job puts into tracebacks.
        header = {"python": PYTHON, "origins": workspace.origins(self._source)}
        self._envelope = seal(key, "call", header, pickled)

    def submit(self) -> Job:
        """Upload what the call needs, and create its job."""
        connection = self._connection
        name = self.job_name
        for notice in self._options.get("notices", ()):
            print_once(notice)
        root = s3_location(self._job_settings.output_path or f"s3://{connection.default_bucket}")
        values = {
            "sagemaker_function": self._function_name[:200],
            PYTHON_PARAMETER: PYTHON,
            # The signing key is derived from this name. A rerun has a new name, but keeps this value.
            KEY_PARAMETER: name,
            **self._launcher_values,
        }
        channels: list[dict[str, Any]] = []
        if self._spark:
            spark_values, channels = spark_request(self._spark, connection, root.child(f"{name}/spark"))
            values |= spark_values
        if pieces := _pieces(self._envelope):
            values |= {f"{CALL_PIECE}{number}": piece for number, piece in enumerate(pieces)}
        else:
            stored = root.child(f"{name}/input/{CALL_FILE}")
            connection.put_object(stored, self._envelope)
            channels.append(s3_channel(CALL_CHANNEL, str(stored)))
        if self._source.entries:
            archive = root.child(f"{name}/source/{SOURCE_ARCHIVE}")
            self._source.upload(connection, archive)
            values["sagemaker_submit_directory"] = str(archive)
        values |= {"sagemaker_job_name": name, "sagemaker_region": connection.region}
        hyperparameters = {key: json.dumps(value) for key, value in values.items()}
        request = build_request(
            connection, name, self._job_settings, hyperparameters=hyperparameters, channels=channels
        )
        return create_training_job(connection, request, self._options)


def _pieces(envelope: bytes) -> list[str]:
    """Return the call as values for hyperparameters, or none if it is too large for them."""
    room = PIECE_CHARACTERS * MAX_PIECES
    if len(envelope) > _BEST_COMPRESSION * room:
        return []
    text = base64.b64encode(zlib.compress(envelope)).decode()
    if len(text) > room:
        return []
    return [text[start : start + PIECE_CHARACTERS] for start in range(0, len(text), PIECE_CHARACTERS)]


def _launcher_values(settings: RemoteSettings) -> dict[str, Any]:
    """Return the hyperparameters that ask for torchrun or mpirun, if the settings name either launcher."""
    if not (settings.use_torchrun or settings.use_mpirun):
        return {}
    values: dict[str, Any] = {MPIRUN_PARAMETER if settings.use_mpirun else TORCHRUN_PARAMETER: True}
    if settings.nproc_per_node:
        values["sagemaker_mpi_num_of_processes_per_host"] = settings.nproc_per_node
    return values


def _refuse_unserved(settings: RemoteSettings) -> None:
    """Raise if the settings need a service on this machine, and ours is on another."""
    needs_this_machine = settings.dependencies == AUTO_CAPTURE or names_conda_file(settings)
    if needs_this_machine and service_is_elsewhere():
        raise RemoteFunctionError(
            f"dependencies={settings.dependencies!r} needs the service to be on this machine.",
            "With TRAINSHED_URL, give a requirements .txt file, or name an environment in job_conda_env.",
        )


def _conda_environment(settings: RemoteSettings, connection: Connection) -> str | None:
    """Return the name or the folder of the job's conda environment, if any. A .yml file is built first."""
    if not names_conda_file(settings) or connection.home is None:
        return settings.job_conda_env  # type: ignore[no-any-return]
    from trainshed.client.function.conda import build_conda_environment

    file = workspace.existing_file(settings.dependencies, "dependencies")
    return str(build_conda_environment(file, connection.home.cache))
