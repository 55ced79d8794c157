"""`trainshed build`: builds images' environments in the home's cache, without the service."""

import os

import click

from trainshed.agent.environments.choose import choose_environment
from trainshed.cli.common import output
from trainshed.client.display.terminal import one_line
from trainshed.model.errors import TrainshedError
from trainshed.model.images.names import parse_image
from trainshed.model.plans.plan import Environment, EnvironmentRequest
from trainshed.model.plans.variables import passed_variables
from trainshed.model.settings.config import find_mapping
from trainshed.service.process.home_files import load_config
from trainshed.system.home import Home, service_is_elsewhere


@click.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
def build(images: tuple[str, ...]) -> None:
    """Build the environments of images now, so that no job has to wait for them or needs the network.

    \b
      trainshed build sagemaker-scikit-learn:1.2-1 pytorch-training:2.6-gpu-py312

    The registry may be left out, unless the pattern of a mapping needs it.
    """
    if service_is_elsewhere():
        raise TrainshedError(
            "TRAINSHED_URL names a service elsewhere, and environments are built where jobs run.",
            "Run this command on that machine.",
        )
    home = Home.locate()
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for image in images:
        environment = _build(image, home)
        for line in (f"{image}: {environment.description}", *environment.differences):
            click.echo(one_line(line))


def _build(image: str, home: Home) -> Environment:
    config = load_config(home)
    if not (parse_image(image).is_known or find_mapping(config.images, image)):
        raise TrainshedError(
            f"The content of the image {image!r} is not known.",
            "Name one of AWS's with its tag, such as pytorch-training:2.6-cpu-py312, or map it in config.toml.",
        )
    # Ask as a job would that brings its own script to the image.
    request = EnvironmentRequest(image=image, mappings=config.images, brings_code=True)
    variables = passed_variables(os.environ, config.pass_environment)
    try:
        return choose_environment(request, cache=home.cache, variables=variables, say=output.note)
    except OSError as error:
        raise TrainshedError(
            f"The environment cannot be written to {home.cache}: {error.strerror}.",
            "`trainshed gc` frees the space of unused environments.",
        ) from None
