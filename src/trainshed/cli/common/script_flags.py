"""The flags that describe a script's job, which `train`, `check`, `tune` and `rerun` share."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from trainshed.cli.common.decorators import with_flags
from trainshed.cli.common.job_flags import Duration, option_flags
from trainshed.client.estimator import Estimator
from trainshed.client.submit.interpreter import chosen_interpreter
from trainshed.client.submit.training import Submission
from trainshed.model.plans.hyperparameters import json_or_text

Command = TypeVar("Command", bound=Callable[..., Any])


class WholeSeconds(Duration):
    """A Duration, rounded up to whole seconds."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return math.ceil(super().convert(value, param, ctx))


def _pairs(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    """Return KEY=VALUE words as a dict. A later value wins, but a repeated channel, input or output is an error."""
    pairs: dict[str, str] = {}
    for text in given:
        key, equals, value = text.partition("=")
        if not key or not equals:
            raise click.BadParameter(f"{text!r} is not {param.metavar}.")
        if key in pairs and param.name in ("channels", "inputs", "outputs"):
            raise click.BadParameter(f"The {param.name.removesuffix('s')} {key!r} is given twice.")
        pairs[key] = value
    return pairs


def pairs_option(*names: str, metavar: str, help: str) -> Callable[[Command], Command]:
    """Return a repeatable flag whose KEY=VALUE words arrive as one dict."""
    return click.option(*names, multiple=True, callback=_pairs, metavar=metavar, help=f"{help} Repeatable.")


# The flags that `trainshed process` has too.
source_dir_flag = click.option(
    "--source-dir", metavar="DIR", help="Upload this folder, not the script alone."
)
no_gitignore_flag = click.option(
    "--no-gitignore", is_flag=True, help="Also upload what .gitignore leaves out."
)
env_flag = pairs_option(
    "--env", "environment", metavar="KEY=VALUE", help="An environment variable for the job."
)
tag_flag = pairs_option("--tag", "tags", metavar="KEY=VALUE", help="A tag for the job.")
name_flag = click.option(
    "--name", metavar="NAME", help="The job's name. [default: the script's name and the time]"
)
python_flag = click.option(
    "--python",
    metavar="PATH",
    help="Run in this interpreter, whatever the image. [default: the active one]",
)
image_flag = click.option(
    "--image", "image_uri", metavar="URI", help="Choose the environment by a SageMaker image."
)
instance_type_flag = click.option(
    "--instance-type", metavar="TYPE", help="Decides the job's GPUs. [default: ml.m5.xlarge]"
)
instance_count_flag = click.option(
    "--instance-count",
    type=click.IntRange(min=1),
    metavar="N",
    help="The number of hosts. [default: 1]",
)
network_isolation_flag = click.option(
    "--network-isolation", "enable_network_isolation", is_flag=True, help="Give the job no network."
)


def script_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add SCRIPT and the flags, whose values go to `prepare_submission`."""
    return click.argument("script")(setting_flags(command))


def setting_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags that describe a job, for a new one or for a rerun."""
    flags: list[Callable[..., Any]] = [
        source_dir_flag,
        click.option(
            "--dependency",
            "dependencies",
            multiple=True,
            metavar="PATH",
            help="Upload this file or folder too. Repeatable.",
        ),
        no_gitignore_flag,
        pairs_option(
            "--channel", "channels", metavar="NAME=PATH_OR_URI", help="Input data, found at $SM_CHANNEL_NAME."
        ),
        pairs_option(
            "--hp",
            "hyperparameters",
            metavar="KEY=VALUE",
            help="A hyperparameter, passed as --KEY VALUE. VALUE is JSON, or else text.",
        ),
        env_flag,
        pairs_option(
            "--metric",
            "metrics",
            metavar="NAME=REGEX",
            help="Record a metric: the regex's first group in each log line.",
        ),
        tag_flag,
        name_flag,
        python_flag,
        image_flag,
        instance_type_flag,
        instance_count_flag,
        click.option(
            "--volume-size",
            type=click.IntRange(min=1),
            metavar="GB",
            help="Get a notice if the job uses more disk than this.",
        ),
        click.option(
            "--input-mode",
            type=click.Choice(["File", "FastFile", "Pipe"]),
            help="How channels reach the job. [default: File]",
        ),
        click.option(
            "--output-path", metavar="PATH_OR_URI", help="Where the model goes. [default: the default bucket]"
        ),
        click.option(
            "--no-compression",
            "disable_output_compression",
            is_flag=True,
            help="Store the results as files, not as archives.",
        ),
        click.option(
            "--checkpoints",
            "checkpoint_s3_uri",
            metavar="PATH_OR_URI",
            help="Keep /opt/ml/checkpoints here, and restore it before each attempt. Set for you with "
            "--spot, retries or a rehearsed fault.",
        ),
        click.option(
            "--checkpoint-local-path",
            metavar="PATH",
            help="The job's checkpoint folder, if not /opt/ml/checkpoints.",
        ),
        click.option(
            "--spot", "use_spot_instances", is_flag=True, help="Use idle capacity; give way to other jobs."
        ),
        click.option(
            "--max-retries",
            "max_retry_attempts",
            type=click.IntRange(0, 30),
            metavar="N",
            help="Retries after a platform fault, such as a lost host. [default: 0]",
        ),
        click.option(
            "--max-run",
            type=WholeSeconds(),
            help="Stop after running this long: 90, 30m, 7d. [default: never]",
        ),
        click.option(
            "--max-wait",
            type=WholeSeconds(),
            help="Stop after this long, queueing included. For --spot or retries.",
        ),
        click.option(
            "--keep-alive",
            "keep_alive_period_in_seconds",
            type=WholeSeconds(),
            help="Keep a warm pool this long.",
        ),
        network_isolation_flag,
        click.option("--role", metavar="ARN", help="The role, which is stored and has no effect."),
        option_flags,
    ]
    return with_flags(command, flags)


def prepare_submission(
    script: str,
    channels: dict[str, str],
    hyperparameters: dict[str, str],
    metrics: dict[str, str],
    name: str | None,
    python: str | None,
    no_gitignore: bool,
    **settings: Any,
) -> Submission:
    """Return the job that the values of `script_flags` describe. Nothing is sent yet.

    `settings` has the remaining flags, named as Estimator's arguments. Among them, `options` is the dict of
    trainshed's own options from `option_flags`, such as {"warm": True}.
    """
    if may_restart(settings, settings["options"]):
        settings["checkpoint_local_path"] = settings["checkpoint_local_path"] or "/opt/ml/checkpoints"
    # Only an interpreter that the user names with --python is used whatever the image.
    settings["options"].setdefault("own_python", python is not None)
    estimator = Estimator(
        script,
        hyperparameters={key: json_or_text(value) for key, value in hyperparameters.items()},
        metric_definitions=[{"Name": metric, "Regex": regex} for metric, regex in metrics.items()],
        interpreter=chosen_interpreter(python),
        use_gitignore=not no_gitignore,
        **settings,
    )
    estimator._options["client"] = "command"  # A diagnosis then words its fix as flags, not as Python.
    return estimator.prepare(channels, name)


def may_restart(settings: Mapping[str, Any], options: Mapping[str, Any]) -> bool:
    """Return whether the flags allow a second attempt, for which the job needs a place for checkpoints."""
    # "faults" are the failures that the user has asked to rehearse, such as a lost host.
    return bool(settings["use_spot_instances"] or settings["max_retry_attempts"] or options.get("faults"))
