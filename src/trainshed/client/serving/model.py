"""Makes a CreateModel request from a training job, a model package or a model's files, for `trainshed deploy`.

`plan_model` works out the model's data, image and handler, and `ModelPlan.create` uploads and creates it.

The handler is the script that has model_fn. It is the one given with --handler, or else it is looked for in the job's
uploaded code or in the model's own `code/` folder. A package brings its own.

The model server must also know the model's framework. If the image's name does not say which that is, it is guessed
from what the handler and the training script import.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trainshed.client.jobs.job import find_job
from trainshed.client.jobs.paths import job_path
from trainshed.client.service.connection import Connection, ServiceDown, ServiceError
from trainshed.client.serving.handler import (
    DEFAULT_HANDLER,
    Code,
    find_handler,
    framework_of,
    inference_image,
    read_code,
)
from trainshed.client.serving.packages import package_to_deploy
from trainshed.client.submit.places import local_path
from trainshed.client.submit.request import CALLERS_IMAGE, DEFAULT_ROLE, build_options, role_arn, tag_list
from trainshed.client.submit.upload.inputs import upload_channel
from trainshed.client.submit.upload.script import (
    SOURCE_ARCHIVE,
    forgotten_neighbours,
    gather_source,
    locate_script,
)
from trainshed.client.submit.upload.source import Source
from trainshed.model.data.locations import LocalLocation, S3Location, parse_location
from trainshed.model.errors import NotFound, TrainshedError, WrongState
from trainshed.model.images.names import parse_image
from trainshed.model.plans.toolkit import script_settings
from trainshed.protocol.job_summary import JobDetails, aws_spelling
from trainshed.protocol.package_summary import PackageDetails

_ARCHIVE_ENDINGS = (".tar.gz", ".tgz")


class ModelChoices(NamedTuple):
    """The flags that the user gave for a model."""

    handler: str | None
    source_dir: str | None
    image: str | None
    interpreter: str | None  # The path of the user's own Python.
    own_python: bool  # Serve with `interpreter`, even if the image has an environment.
    variables: Mapping[str, str]
    warm: bool = False  # Keep the imports loaded between deployments, for --reload.


class LocalHandler(NamedTuple):
    """A handler on this machine."""

    folder: Path
    program: str  # Relative to the folder.
    alone: bool  # Nothing else of the folder goes with it.

    @property
    def path(self) -> Path:
        return self.folder / self.program


@dataclass
class ModelPlan:
    """All that is needed to create a model. Each `create` uploads the local handler as it is at that time."""

    connection: Connection
    data: str | Path  # A URI, or a path that is still to be uploaded.
    job_name: str | None = None
    package: str | None = None  # The name of the model package whose ARN `data` is.
    image: str = CALLERS_IMAGE
    program: str | None = None  # The handler's path in its folder. None leaves the choice to the image.
    local_handler: LocalHandler | None = None  # A handler to upload. It takes the place of `job_code`.
    job_code: str | None = None  # The URI of code that is already uploaded and has the handler.
    # The local handler that `job_code` was packed from, for --reload.
    job_code_origin: LocalHandler | None = None
    data_folders: list[Path] = field(default_factory=list)  # Local data, left out of the handler's upload.
    variables: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # The keywords for `build_options`.
    # The texts of the scripts from which `create` guesses the framework, together with any local handler. So an empty
    # list means a guess from that handler alone. None means that no guess is needed.
    scripts_for_framework: list[bytes] | None = None

    def create(self, name: str, uploads: S3Location, tags: Mapping[str, str]) -> list[str]:
        """Upload what is local into a folder, create the model, and return notices for the user."""
        variables = {}
        notices = []
        if self.program:
            variables["SAGEMAKER_PROGRAM"] = self.program
        if self.local_handler:
            source = self.source()
            notices = source.omissions()
            if self.local_handler.alone:
                notices += forgotten_neighbours(self.local_handler.path)
            archive = uploads.child(SOURCE_ARCHIVE)
            source.upload(self.connection, archive)
            variables["SAGEMAKER_SUBMIT_DIRECTORY"] = str(archive)
        elif self.job_code:
            variables["SAGEMAKER_SUBMIT_DIRECTORY"] = self.job_code
        if self.scripts_for_framework is not None:
            handler = [self.local_handler.path.read_bytes()] if self.local_handler else []
            variables["TRAINSHED_SERVER_FRAMEWORK"] = framework_of([*handler, *self.scripts_for_framework])
        if isinstance(self.data, Path):
            self.data = _upload_model(self.connection, self.data, uploads)
        container: dict[str, Any]
        if self.package:
            container = {"ModelPackageName": self.data, "Environment": self.variables}
        else:
            container = {
                "Image": self.image,
                "Environment": variables | self.variables,
                **_data_fields(self.data),
            }
        request = {
            "ModelName": name,
            "ExecutionRoleArn": role_arn(DEFAULT_ROLE),
            "PrimaryContainer": container,
            "Tags": tag_list(tags),
        }
        self.connection.sagemaker("CreateModel", request, build_options(self.connection, **self.options))
        return notices

    def source(self) -> Source:
        """Return the files of the local handler."""
        handler = self.local_handler
        assert handler is not None
        return gather_source(
            self.connection, handler.folder, handler.program, alone=handler.alone, inputs=self.data_folders
        )


def plan_model(connection: Connection, subject: str, choices: ModelChoices) -> ModelPlan:
    """Return the model of a job, a package, an S3 URI or a local path. Nothing is uploaded or created yet."""
    if choices.source_dir and not choices.handler:
        raise TrainshedError("--source-dir needs --handler.", "Name the script in it that has model_fn.")
    job = _job_named(connection, subject)
    if job:
        plan = _plan_for_job(connection, job, choices)
    elif subject.startswith(("s3://", "file://")) or os.path.exists(subject):
        plan = _plan_for_files(connection, subject, choices)
    elif package := package_to_deploy(connection, subject):
        plan = _plan_for_package(connection, package, choices)
    else:
        raise NotFound(
            f"There is no job and no file named {subject!r}, and no registered model.",
            "Give a training job, GROUP/VERSION, a model.tar.gz, a folder or an s3:// URI.",
        )
    if choices.handler:
        folder, program = locate_script(choices.handler, choices.source_dir)
        if isinstance(folder, S3Location):
            plan.job_code = str(folder)
        else:
            plan.local_handler = LocalHandler(folder, program, alone=not choices.source_dir)
        plan.program = program
    if choices.own_python:
        plan.options.update(interpreter=choices.interpreter, own_python=True)
    plan.options["warm"] = choices.warm
    plan.variables.update(choices.variables)
    return plan


def _job_named(connection: Connection, subject: str) -> JobDetails | None:
    """Return the job that `subject` names, or None.

    A job comes before a path of the same name, since `trainshed get` makes a folder that is named after the
    job.
    """
    if subject.startswith(("s3://", "file://")):
        return None
    try:
        return find_job(connection, "training/last" if subject == "last" else subject)[1]
    except ServiceDown:
        raise
    except TrainshedError as error:
        # A refusal other than NotFound, as of a name that several jobs have, does not mean that there is no job.
        is_refused = isinstance(error, ServiceError) and error.code != "NotFound"
        if is_refused or subject == "last":
            raise
    return None


def _plan_for_package(connection: Connection, package: PackageDetails, choices: ModelChoices) -> ModelPlan:
    if choices.handler or choices.image or choices.warm:
        raise TrainshedError(
            f"The model package {package['name']} is served with its own image and handler.",
            "Leave out --handler, --image and --reload, or deploy the job that made it.",
        )
    plan = ModelPlan(connection, package["arn"], package=package["name"])
    plan.options["interpreter"] = choices.interpreter
    return plan


def _plan_for_job(connection: Connection, job: JobDetails, choices: ModelChoices) -> ModelPlan:
    plan = ModelPlan(connection, _model_uri(connection, job), job_name=job["name"])
    plan.data_folders = [path for each in job["inputs"] if (path := local_path(each["source"]))]
    plan.image = choices.image or inference_image(job["image"])
    _find_handler_and_framework(plan, job, choices)
    plan.options["interpreter"] = choices.interpreter
    # The interpreter that has saved a model can load it. One that trainshed built is the image's anyway.
    trained_with = (job["environment"] or {}).get("interpreter")
    if trained_with and not choices.image and _is_users_interpreter(connection, trained_with):
        plan.options.update(interpreter=trained_with, own_python=True)
    return plan


def _find_handler_and_framework(plan: ModelPlan, job: JobDetails, choices: ModelChoices) -> None:
    """Fill in the plan from the job's uploaded code: the handler, and the scripts that show the framework.

    The handler is sought only if the user gave none, and the framework only if the image does not settle it.
    """
    described = plan.connection.call_api("GET", job_path(job["address"]))
    settings = script_settings(described.get("HyperParameters", {}), described.get("Environment", {}))
    training_script, code_uri = settings or ("", None)  # A job that ran no script has neither.
    framework = parse_image(plan.image).framework
    environment = job["environment"] or {}
    is_own_container = bool(environment.get("container")) and not choices.image
    must_guess_framework = not _names_framework(plan.image) and not is_own_container

    code = Code(scripts={})
    needs_code = must_guess_framework or not choices.handler
    if needs_code and code_uri and code_uri.startswith(("s3://", "file://")):
        code = read_code(plan.connection, parse_location(code_uri))
    if must_guess_framework:
        plan.scripts_for_framework = [code.scripts.get(training_script, b"")]
        framework = framework_of(plan.scripts_for_framework)
    if not choices.handler and (program := find_handler(code.scripts, training_script, framework)):
        plan.program = program
        plan.job_code = code_uri
        if plan.scripts_for_framework is not None:
            plan.scripts_for_framework.append(code.scripts[program])
        if code.origin:
            plan.job_code_origin = LocalHandler(code.origin, program, alone=code.file_count == 1)


def _names_framework(image: str) -> bool:
    """Return whether an image's name says which framework serves the model."""
    return parse_image(image).framework not in (None, "python")


def _is_users_interpreter(connection: Connection, interpreter: str) -> bool:
    """Return whether an interpreter exists here, and is not one that trainshed built."""
    if connection.home is None or connection.runs_jobs_elsewhere:
        return False
    return os.path.exists(interpreter) and not Path(interpreter).is_relative_to(connection.home.cache)


def _model_uri(connection: Connection, job: JobDetails) -> str:
    """Return the archive or the prefix that holds the job's own model. Raise if there is none."""
    name = job["reference"]
    if job["model"] is None:
        raise TrainshedError(f"{name} is a {job['kind']} job, which saves no model.", "Name a training job.")
    if job["status"] not in ("completed", "stopped"):
        command = "why" if job["status"] == "failed" else "wait"
        raise WrongState(
            f"The job {name} is {aws_spelling(job['status'])}, so it has no model to serve.",
            f"Try `trainshed {command} {name}`.",
        )
    results = connection.call_api("GET", job_path(job["address"], "results"))
    files = [file for file in results["files"] if file["folder"] == "model"]
    if not files:
        raise NotFound(f"The job {name} saved no model.", "A script saves it under SM_MODEL_DIR.")
    for file in files:
        if file["change"]:
            raise WrongState(
                f"{file['location']} has been {file['change']} since the job {name} wrote it.",
                "To serve what is there now, give its URI.",
            )
    # Only the files of an uncompressed model have a path inside the model's folder.
    is_archive = not files[0]["path"]
    return str(files[0]["location"]) if is_archive else f"{results['location']}/model/"


def _plan_for_files(connection: Connection, subject: str, choices: ModelChoices) -> ModelPlan:
    """Return the plan for an archive, a folder or an S3 URI that no job or package describes."""
    path = local_path(subject)
    if path and not path.exists():
        raise NotFound(f"There is no file {path}.", "Give a model.tar.gz, a folder or an s3:// URI.")
    plan = ModelPlan(connection, path or subject, image=choices.image or CALLERS_IMAGE)
    plan.data_folders = [path] if path else []
    plan.options.update(interpreter=choices.interpreter, own_python=not choices.image)
    if choices.image and not choices.handler:
        return plan  # The image must know how to load the model.
    if choices.image and _names_framework(choices.image):
        return plan  # There is no framework to guess.
    plan.scripts_for_framework = []  # The framework is guessed from the handler alone.
    if not choices.handler:
        scripts = {}
        if subject.endswith(_ARCHIVE_ENDINGS) or (path and path.is_dir()):
            location = LocalLocation(str(path)) if path else parse_location(subject)
            scripts = read_code(connection, location, under="code/").scripts
        if DEFAULT_HANDLER not in scripts:
            raise TrainshedError(
                f"{subject} has no code/{DEFAULT_HANDLER}, so nothing says how to load it.",
                "Name a script that has model_fn with --handler, or an image that knows the format with --image.",
            )
        plan.program = DEFAULT_HANDLER
        plan.scripts_for_framework.append(scripts[DEFAULT_HANDLER])
    return plan


def _upload_model(connection: Connection, path: Path, uploads: S3Location) -> str:
    """Store a copy, so that every replica loads the same model whatever becomes of the file. Return its URI."""
    if path.name.endswith(_ARCHIVE_ENDINGS) and path.is_file():
        archive = uploads.child("model.tar.gz")
        connection.put_object(archive, path)
        return str(archive)
    upload_channel(connection, "model", path, uploads.child("model"))
    return f"{uploads.child('model')}/"


def _data_fields(uri: str) -> dict[str, Any]:
    """Return the container's fields that name the model's data: an archive, a prefix or one object."""
    if uri.endswith(_ARCHIVE_ENDINGS):
        return {"ModelDataUrl": uri}
    data_type = "S3Prefix" if uri.endswith("/") else "S3Object"
    return {
        "ModelDataSource": {
            "S3DataSource": {"S3Uri": uri, "S3DataType": data_type, "CompressionType": "None"}
        }
    }
