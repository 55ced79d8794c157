"""The argument and the flags that describe a model, which `deploy` and `transform` share."""

import os
from collections.abc import Callable
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.common.decorators import with_flags
from trainshed.cli.common.script_flags import pairs_option
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection
from trainshed.client.serving.model import ModelChoices, plan_model
from trainshed.client.serving.model_plan import ModelPlan
from trainshed.client.submit.interpreter import chosen_interpreter
from trainshed.client.submit.request import CALLERS_IMAGE


def model_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add JOB_OR_PATH and the model's flags to a command.

    The command uses `instance_type` and `instance_count` itself, and passes the other values to `prepare_model`.
    """
    flags = [
        click.argument("subject", metavar="JOB_OR_PATH"),
        click.option(
            "--handler", metavar="SCRIPT", help="The script with model_fn. [default: found in the job's code]"
        ),
        click.option("--source-dir", metavar="DIR", help="Upload this folder, not the handler alone."),
        click.option("--image", metavar="URI", help="A SageMaker image. [default: the job's, for inference]"),
        click.option("--python", metavar="PATH", help="Serve in this interpreter, whatever the image."),
        pairs_option("--env", "variables", metavar="KEY=VALUE", help="A variable for the model's server."),
        click.option(
            "--instance-type",
            metavar="TYPE",
            default="ml.m5.xlarge",
            show_default=True,
            help="Decides the GPUs.",
        ),
        click.option(
            "--instance-count",
            type=click.IntRange(min=1),
            default=1,
            metavar="N",
            help="The number of replicas. [default: 1]",
        ),
    ]
    return with_flags(command, flags)


def prepare_model(
    connection: Connection,
    *,
    subject: str,
    handler: str | None,
    source_dir: str | None,
    image: str | None,
    python: str | None,
    variables: dict[str, str],
    warm: bool = False,
) -> ModelPlan:
    """Return the model that the values of `model_flags` describe, and say what was worked out."""
    # An absolute path that is not on this machine may be on that of a remote service.
    is_remote_service = connection.home is None
    is_remote_path = (
        is_remote_service and python is not None and os.path.isabs(python) and not os.path.exists(python)
    )
    choices = ModelChoices(
        handler=handler,
        source_dir=source_dir,
        image=image,
        interpreter=python if is_remote_path else chosen_interpreter(python),
        own_python=python is not None,  # Only a named interpreter is used whatever the image.
        variables=variables,
        warm=warm,
    )
    plan = plan_model(connection, subject, choices)
    if plan.package:
        output.note(output.dim(f"Serving the model package {plan.package}."))
        return plan
    model = f"the model of {plan.job_name}" if plan.job_name else str(plan.data)
    handler_words = (
        f"the handler {plan.program}" if plan.program else "the model's or the image's own handler"
    )
    image_words = "" if plan.image == CALLERS_IMAGE else f", as {plan.image.rpartition('/')[2]} would"
    output.note(output.dim(one_line(f"Serving {model} with {handler_words}{image_words}.")))
    return plan
