"""Plans a model from a training job, a model package or a model's files, for `trainshed deploy` and `transform`.

`plan_model` works out the model's data, image and handler. It returns a `ModelPlan`, which can create the model.

The handler is the script that has model_fn. It is the one given with --handler, or else it is looked for in the job's
uploaded code or in the model's own `code/` folder. A package brings its own.

The model server must also know the model's framework. If the image's name does not say which that is, it is guessed
from what the handler and the training script import.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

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
from trainshed.client.serving.model_plan import ARCHIVE_ENDINGS, LocalHandler, ModelPlan
from trainshed.client.serving.packages import package_to_deploy
from trainshed.client.submit.places import local_path
from trainshed.client.submit.request import CALLERS_IMAGE
from trainshed.client.submit.upload.script import locate_script
from trainshed.model.data.locations import LocalLocation, S3Location, parse_location
from trainshed.model.errors import NotFound, TrainshedError, WrongState
from trainshed.model.images.names import parse_image
from trainshed.model.plans.toolkit import script_settings
from trainshed.protocol.job_summary import JobDetails, aws_spelling
from trainshed.protocol.package_summary import PackageDetails


class ModelChoices(NamedTuple):
    """The flags that the user gave for a model."""

    handler: str | None
    source_dir: str | None
    image: str | None
    interpreter: str | None  # The path of the user's own Python.
    own_python: bool  # Serve with `interpreter`, even if the image has an environment.
    variables: Mapping[str, str]
    warm: bool = False  # Keep the imports loaded between deployments, for --reload.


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
        _use_given_handler(plan, choices.handler, choices.source_dir)
    # The options are trainshed's own settings for the model, which go with the CreateModel call.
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
        _, details = find_job(connection, "training/last" if subject == "last" else subject)
        return details
    except ServiceDown:
        raise
    except TrainshedError as error:
        # A refusal other than NotFound, as of a name that several jobs have, does not mean that there is no job.
        is_refused = isinstance(error, ServiceError) and error.code != "NotFound"
        if is_refused or subject == "last":
            raise
    return None


def _plan_for_job(connection: Connection, job: JobDetails, choices: ModelChoices) -> ModelPlan:
    """Return the plan for the model that a training job has saved."""
    plan = ModelPlan(connection, _model_uri(connection, job), job_name=job["name"])
    # The job's local inputs may lie beside a handler, and must not be uploaded with it.
    plan.data_folders = [path for each in job["inputs"] if (path := local_path(each["source"]))]
    plan.image = choices.image or inference_image(job["image"])
    _find_handler_and_framework(plan, job, choices)
    plan.options["interpreter"] = choices.interpreter
    # The interpreter that saved a model can load it, so the user's own is used again. One that trainshed built for
    # the image needs no mention, as the image leads to it anyway.
    trained_with = (job["environment"] or {}).get("interpreter")
    if trained_with and not choices.image and _is_users_interpreter(connection, trained_with):
        plan.options.update(interpreter=trained_with, own_python=True)
    return plan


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
        if file["change"]:  # A word for what has since happened to the file, if anything has.
            raise WrongState(
                f"{file['location']} has been {file['change']} since the job {name} wrote it.",
                "To serve what is there now, give its URI.",
            )
    # Only the files of an uncompressed model have a path inside the model's folder.
    is_archive = not files[0]["path"]
    return str(files[0]["location"]) if is_archive else f"{results['location']}/model/"


def _find_handler_and_framework(plan: ModelPlan, job: JobDetails, choices: ModelChoices) -> None:
    """Fill in the plan from the job's uploaded code: the handler, and the scripts that show the framework.

    The handler is sought only if the user gave none, and the framework only if the image does not settle it.
    """
    described = plan.connection.call_api("GET", job_path(job["address"]))
    settings = script_settings(described.get("HyperParameters", {}), described.get("Environment", {}))
    training_script, code_uri = settings or ("", None)  # A job that ran no script has neither.
    framework = parse_image(plan.image).framework
    plan.guesses_framework = not _names_framework(plan.image) and not _keeps_jobs_container(job, choices)

    code = Code(scripts={})
    needs_code = plan.guesses_framework or not choices.handler
    if needs_code and code_uri and code_uri.startswith(("s3://", "file://")):
        code = read_code(plan.connection, parse_location(code_uri))
    if plan.guesses_framework:
        plan.scripts_for_framework = [code.scripts.get(training_script, b"")]
        framework = framework_of(plan.scripts_for_framework)
    if choices.handler:
        return
    if program := find_handler(code.scripts, training_script, framework):
        _use_jobs_handler(plan, program, code, code_uri)


def _names_framework(image: str) -> bool:
    """Return whether an image's name says which framework serves the model."""
    return parse_image(image).framework not in (None, "python")  # "python" is SageMaker's bare Python image.


def _keeps_jobs_container(job: JobDetails, choices: ModelChoices) -> bool:
    """Return whether the job ran in a real container and no other image is given. That brings its own model server."""
    environment = job["environment"] or {}
    return bool(environment.get("container")) and not choices.image


def _use_jobs_handler(plan: ModelPlan, program: str, code: Code, code_uri: str | None) -> None:
    """Put into the plan the handler that was found at the path `program` in the job's uploaded code."""
    plan.program = program
    plan.job_code = code_uri
    if plan.guesses_framework:
        plan.scripts_for_framework.append(code.scripts[program])
    if code.origin:  # The local folder that the code was packed from, which --reload needs.
        was_uploaded_alone = code.file_count == 1
        plan.job_code_origin = LocalHandler(code.origin, program, alone=was_uploaded_alone)


def _is_users_interpreter(connection: Connection, interpreter: str) -> bool:
    """Return whether an interpreter exists here, and is not one that trainshed built."""
    if connection.home is None or connection.runs_jobs_elsewhere:
        return False
    return os.path.exists(interpreter) and not Path(interpreter).is_relative_to(connection.home.cache)


def _plan_for_files(connection: Connection, subject: str, choices: ModelChoices) -> ModelPlan:
    """Return the plan for an archive, a folder or an S3 URI that no job or package describes."""
    path = local_path(subject)
    if path and not path.exists():
        raise NotFound(f"There is no file {path}.", "Give a model.tar.gz, a folder or an s3:// URI.")
    # Without --image, the model is served with the user's own Python, for which CALLERS_IMAGE stands.
    plan = ModelPlan(connection, path or subject, image=choices.image or CALLERS_IMAGE)
    plan.data_folders = [path] if path else []
    plan.options.update(interpreter=choices.interpreter, own_python=not choices.image)
    if choices.handler:
        plan.guesses_framework = not (choices.image and _names_framework(choices.image))
    elif not choices.image:  # An image that is given without a handler must know how to load the model.
        plan.scripts_for_framework = [_read_models_own_handler(connection, subject, path)]
        plan.guesses_framework = True
        plan.program = DEFAULT_HANDLER
    return plan


def _read_models_own_handler(connection: Connection, subject: str, path: Path | None) -> bytes:
    """Return the text of the handler in the model's `code/` folder, or raise. `path` is None for a model in S3."""
    scripts = {}
    if subject.endswith(ARCHIVE_ENDINGS) or (path and path.is_dir()):
        location = LocalLocation(str(path)) if path else parse_location(subject)
        scripts = read_code(connection, location, under="code/").scripts
    if DEFAULT_HANDLER not in scripts:
        raise TrainshedError(
            f"{subject} has no code/{DEFAULT_HANDLER}, so nothing says how to load it.",
            "Name a script that has model_fn with --handler, or an image that knows the format with --image.",
        )
    return scripts[DEFAULT_HANDLER]


def _plan_for_package(connection: Connection, package: PackageDetails, choices: ModelChoices) -> ModelPlan:
    """Return the plan for a registered model. Raise if a flag would replace the package's image or handler."""
    if choices.handler or choices.image or choices.warm:
        raise TrainshedError(
            f"The model package {package['name']} is served with its own image and handler.",
            "Leave out --handler, --image and --reload, or deploy the job that made it.",
        )
    plan = ModelPlan(connection, package["arn"], package=package["name"])
    plan.options["interpreter"] = choices.interpreter
    return plan


def _use_given_handler(plan: ModelPlan, handler: str, source_dir: str | None) -> None:
    """Put the script that --handler names into the plan. Its folder is on this machine, or is in S3 already."""
    folder, program = locate_script(handler, source_dir)
    if isinstance(folder, S3Location):
        plan.job_code = str(folder)  # Like a job's code, it needs no upload.
    else:
        plan.local_handler = LocalHandler(folder, program, alone=not source_dir)
    plan.program = program
