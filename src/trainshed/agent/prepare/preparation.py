"""Chooses between a container and a Python of this machine for a host, and has the host prepared in it."""

from trainshed.agent.environments.choose import choose_environment
from trainshed.agent.inputs.staging import Staging
from trainshed.agent.prepare.containerised import choose_container, prepare_container, pull_image
from trainshed.agent.prepare.launch import HostContext, Launch
from trainshed.agent.prepare.native import NativeSetup
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import EnvironmentChosen
from trainshed.model.plans.plan import Environment


def prepare(context: HostContext, staging: Staging) -> Launch:
    """Choose the environment, and get the host ready in it. Raises AttemptFailed."""
    plan = context.plan
    reporter = context.reporter
    environment = _choose(context)
    reporter.emit(EnvironmentChosen(environment))
    attempt = [f"Attempt {plan.attempt}."] if plan.attempt > 1 else []
    notices = plan.notices if plan.attempt == 1 else ()
    # An interpreter's differences from the image are known only once the job's requirements are installed.
    differences = environment.differences if environment.container else ()
    reporter.say("\n".join([*attempt, environment.description, *differences, *notices]))
    if environment.container:
        return prepare_container(context, staging, environment.container)
    return NativeSetup(context, staging, environment).prepare()


def _choose(context: HostContext) -> Environment:
    """Return a container if one applies, and else an interpreter.

    If there is no interpreter either, and the job's program is in its image and not in an upload, the image is pulled.
    """
    plan = context.plan
    request = context.plan.environment
    if container := choose_container(context):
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
        return pull_image(context, request.image, otherwise=error)
