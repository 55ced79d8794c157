"""A model that is about to be created: `ModelPlan.create` uploads what is local, and calls CreateModel.

`model.py` works the plan out from the user's flags. The handler is the script that has model_fn. The model server
learns from environment variables where that script is, and which framework the model is for.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.client.service.connection import Connection
from trainshed.client.serving.handler import framework_of
from trainshed.client.submit.request import CALLERS_IMAGE, DEFAULT_ROLE, build_options, role_arn, tag_list
from trainshed.client.submit.upload.inputs import upload_channel
from trainshed.client.submit.upload.script import SOURCE_ARCHIVE, forgotten_neighbours, gather_source
from trainshed.client.submit.upload.source import Source
from trainshed.model.data.locations import S3Location

ARCHIVE_ENDINGS = (".tar.gz", ".tgz")


class LocalHandler(NamedTuple):
    """A handler on this machine."""

    folder: Path
    program: str  # Relative to the folder.
    alone: bool  # Whether only the script is uploaded, and not the rest of its folder.

    @property
    def path(self) -> Path:
        return self.folder / self.program


@dataclass
class ModelPlan:
    """All that is needed to create a model. Each `create` uploads the local handler as it is at that time."""

    connection: Connection

    # The model's data.
    data: str | Path  # The model's URI, a model package's ARN, or a local path that is still to be uploaded.
    job_name: str | None = None  # The job that made the model.
    package: str | None = None  # The model package's name, if `data` is its ARN.

    # The code that serves it.
    image: str = CALLERS_IMAGE  # The default stands for the interpreter of the program that deploys.
    program: str | None = None  # The handler's path in its folder. None leaves the choice to the image.
    local_handler: LocalHandler | None = None  # A handler to upload. It takes the place of `job_code`.
    job_code: str | None = None  # The URI of code that is already uploaded and has the handler.
    # The local handler that `job_code` was packed from. `deploy --reload` makes it the `local_handler`, to watch it.
    job_code_origin: LocalHandler | None = None
    data_folders: list[Path] = field(default_factory=list)  # Local data, left out of the handler's upload.

    # Settings.
    variables: dict[str, str] = field(default_factory=dict)  # The user's, which win over `_server_variables`.
    options: dict[str, Any] = field(default_factory=dict)  # The keywords for `build_options`.
    # Whether `create` guesses the framework, from the imports of any local handler and of `scripts_for_framework`.
    guesses_framework: bool = False
    scripts_for_framework: list[bytes] = field(default_factory=list)

    def create(self, name: str, uploads: S3Location, tags: Mapping[str, str]) -> list[str]:
        """Upload what is local into the folder `uploads`, create the model, and return notices for the user."""
        notices = []
        code_uri = self.job_code
        if self.local_handler:
            archive = uploads.child(SOURCE_ARCHIVE)
            notices = self._upload_handler(self.local_handler, archive)
            code_uri = str(archive)
        server_variables = self._server_variables(code_uri)
        if isinstance(self.data, Path):
            # The URI replaces the path, so a later `create` does not upload it again.
            self.data = _upload_model(self.connection, self.data, uploads)
        request = {
            "ModelName": name,
            "ExecutionRoleArn": role_arn(DEFAULT_ROLE),
            "PrimaryContainer": self._container(self.data, server_variables),
            "Tags": tag_list(tags),
        }
        self.connection.sagemaker("CreateModel", request, build_options(self.connection, **self.options))
        return notices

    def source(self) -> Source:
        """Return the files of the local handler, which `create` uploads and `deploy --reload` watches."""
        handler = self.local_handler
        assert handler is not None
        return gather_source(
            self.connection, handler.folder, handler.program, alone=handler.alone, inputs=self.data_folders
        )

    def _upload_handler(self, handler: LocalHandler, archive: S3Location) -> list[str]:
        """Upload the local handler's files as an archive, and return notices about those that were left out."""
        source = self.source()
        notices = source.omissions()
        if handler.alone:  # It may need files that lie beside it, such as requirements.txt.
            notices += forgotten_neighbours(handler.path)
        source.upload(self.connection, archive)
        return notices

    def _server_variables(self, code_uri: str | None) -> dict[str, str]:
        """Return the variables that tell the model server the handler, the code that has it, and the framework."""
        variables = {}
        if self.program:
            variables["SAGEMAKER_PROGRAM"] = self.program
        if code_uri:
            variables["SAGEMAKER_SUBMIT_DIRECTORY"] = code_uri
        if self.guesses_framework:
            handler_scripts = [self.local_handler.path.read_bytes()] if self.local_handler else []
            scripts = [*handler_scripts, *self.scripts_for_framework]
            variables["TRAINSHED_SERVER_FRAMEWORK"] = framework_of(scripts)
        return variables

    def _container(self, data: str, server_variables: dict[str, str]) -> dict[str, Any]:
        """Return the request's PrimaryContainer. A model package brings its own image and handler."""
        if self.package:
            return {"ModelPackageName": data, "Environment": self.variables}
        return {"Image": self.image, "Environment": server_variables | self.variables, **_data_fields(data)}


def _upload_model(connection: Connection, path: Path, uploads: S3Location) -> str:
    """Store a copy, so that every replica loads the same model whatever becomes of the file. Return its URI."""
    if path.name.endswith(ARCHIVE_ENDINGS) and path.is_file():
        archive = uploads.child("model.tar.gz")
        connection.put_object(archive, path)
        return str(archive)
    upload_channel(connection, "model", path, uploads.child("model"))
    return f"{uploads.child('model')}/"


def _data_fields(uri: str) -> dict[str, Any]:
    """Return the container's fields that name the model's data: an archive, a prefix or one object."""
    if uri.endswith(ARCHIVE_ENDINGS):
        return {"ModelDataUrl": uri}
    data_type = "S3Prefix" if uri.endswith("/") else "S3Object"
    return {
        "ModelDataSource": {
            "S3DataSource": {"S3Uri": uri, "S3DataType": data_type, "CompressionType": "None"}
        }
    }
