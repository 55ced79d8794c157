"""Chooses between a container and a Python of this machine for a host, and has the host prepared in it."""

import subprocess
from contextlib import suppress
from pathlib import Path

from trainshed.agent.environments.choose import choose_environment
from trainshed.agent.inputs.staging import Staging
from trainshed.agent.isolation.engine import error_tail
from trainshed.agent.prepare.containerised import cached_engine, prepare_container
from trainshed.agent.prepare.launch import HostContext, Launch
from trainshed.agent.prepare.native import NativeSetup
from trainshed.model.images.names import NO_IMAGE, parse_image
from trainshed.model.images.registries import ecr_login_command, is_published_by_aws
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import EnvironmentChosen
from trainshed.model.plans.plan import Environment
from trainshed.model.settings.config import find_mapping


def prepare(context: HostContext, staging: Staging) -> Launch:
    """Choose the environment, and get the host ready in it. Raises AttemptFailed."""
    plan = context.plan
    reporter = context.reporter
    environment = _choose(context)
    reporter.emit(EnvironmentChosen(environment))
    heading = [f"Attempt {plan.attempt}."] if plan.attempt > 1 else []
    notices = plan.notices if plan.attempt == 1 else ()
    # An interpreter's differences from the image are known only once the job's requirements are installed.
    differences = environment.differences if environment.container else ()
    reporter.say("\n".join([*heading, environment.description, *differences, *notices]))
    if environment.container:
        return prepare_container(context, staging, environment.container)
    return NativeSetup(context, staging, environment).prepare()


def _choose(context: HostContext) -> Environment:
    """Return a container if one applies, and else an interpreter.

    If there is no interpreter either, and the job's program is in its image and not in an upload, the image is pulled.
    """
    plan = context.plan
    request = plan.environment
    if container := _choose_container(context):
        return container
    try:
        return choose_environment(
            request,
            cache=context.home.cache,
            variables=plan.passed_variables,
            say=context.reporter.say,
            gpus=plan.gpus,
        )
    except AttemptFailed as error:
        if request.brings_code:
            raise
        return _pull_image(context, request.image, no_interpreter=error)


def _choose_container(context: HostContext) -> Environment | None:
    """Return the image that the config maps the job to, or the job's own if an engine has it, or None."""
    request = context.plan.environment
    config = context.plan.config
    if request.chosen:  # A retry keeps what an earlier attempt chose.
        image = request.chosen.container
        return _with_image(context, image, request.chosen) if image else None
    if mapping := find_mapping(request.mappings, request.image):
        image = mapping.container
        return _with_image(context, image, _environment(image, "as config.toml says")) if image else None
    # A Python environment stands in for AWS's own images, even if an engine has them.
    is_stock = parse_image(request.image).framework or "sagemaker-base-python" in request.image
    if request.image == NO_IMAGE or (is_stock and is_published_by_aws(request.image)):
        return None
    with suppress(AttemptFailed):
        if cached_engine(config.container_engine).has_image(request.image):
            return _environment(request.image, "which this machine has")
    return None


def _pull_image(context: HostContext, image: str, *, no_interpreter: AttemptFailed) -> Environment:
    """Pull the image of a job that brings no code. If that fails, the error also says why no interpreter fits."""
    try:
        return _with_image(context, image, _environment(image, "pulled for the job"))
    except AttemptFailed as error:
        raise AttemptFailed(f"{no_interpreter.message} {error}", f"Or: {no_interpreter.hint}") from None


def _with_image(context: HostContext, image: str, environment: Environment) -> Environment:
    """Return `environment` once the engine has the image, which is pulled if that is allowed."""
    engine = cached_engine(context.plan.config.container_engine)
    if engine.has_image(image):
        return environment
    hint = "Build it on this machine, or log in to its registry."
    if login := ecr_login_command(image, Path(engine.program).name):
        hint = f"Build it on this machine, or log in to its registry, outside `trainshed run`: `{login}`."
    if image.startswith("localhost/") or not context.plan.config.pull_images:
        raise AttemptFailed(f"{Path(engine.program).name} has no image {image}, and it is not pulled.", hint)
    context.reporter.say(f"Pulling the image {image}. This may be a large download.")
    pulled = subprocess.run(
        [engine.program, "pull", "--", image], stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if pulled.returncode:
        raise AttemptFailed(f"The image {image} cannot be pulled: {error_tail(pulled)}", hint)
    return environment


def _environment(image: str, why: str) -> Environment:
    return Environment(
        interpreter="", container=image, description=f"A container of the image {image}, {why}."
    )
