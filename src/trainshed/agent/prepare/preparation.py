"""All that happens on a host before the job's command starts."""

from trainshed.agent.environments.choose import choose_environment
from trainshed.agent.inputs.staging import Staging
from trainshed.agent.prepare.containerised import choose_container, prepare_container, pull_image
from trainshed.agent.prepare.launch import Launch, Site
from trainshed.agent.prepare.native import NativeSetup
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import EnvironmentChosen
from trainshed.model.plans.plan import Environment


def prepare(site: Site, staging: Staging) -> Launch:
    plan, reporter = site.plan, site.reporter
    environment = _choose(site)
    reporter.emit(EnvironmentChosen(environment))
    attempt = [f"Attempt {plan.attempt}."] * (plan.attempt > 1)
    notices = plan.notices if plan.attempt == 1 else ()
    # An interpreter's differences from the image are known only once the job's requirements are installed.
    differences = environment.differences if environment.container else ()
    reporter.say("\n".join([*attempt, environment.description, *differences, *notices]))
    if environment.container:
        return prepare_container(site, staging, environment.container)
    return NativeSetup(site, staging, environment).prepare()


def _choose(site: Site) -> Environment:
    plan, request = site.plan, site.plan.environment
    if container := choose_container(site):
        return container
    try:
        return choose_environment(
            request,
            cache=site.home.cache,
            variables=plan.passed_variables,
            say=site.reporter.say,
            gpus=plan.gpus,
        )
    except AttemptFailed as error:
        if request.brings_code:
            raise
        return pull_image(site, request.image, otherwise=error)
