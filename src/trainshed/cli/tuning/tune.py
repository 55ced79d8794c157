"""`trainshed tune`: turns its flags into a request for a tuning job, submits that, and follows it."""

import inspect
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.common.script_flags import WholeSeconds, prepare_submission, script_flags
from trainshed.cli.tuning.ranges import parse_ranges
from trainshed.cli.tuning.tunings import follow_to_end, notice_lines, resolve_tuning
from trainshed.client.service.connection import Connection
from trainshed.client.submit.tuning import (
    NAME_LIMIT,
    describe_tuning,
    submit_tuning,
    unique_tuning_name,
    usual_regex,
)

DEFAULT_TRIALS = 20
MIN_TIME_LIMIT_S = 120
_COUNT = click.IntRange(min=1)


@click.command()
@click.option(
    "--range",
    "ranges",
    multiple=True,
    required=True,
    metavar="KEY=RANGE",
    help="A hyperparameter to tune: a,b,c or LOW..HIGH, which may end in :linear, :log or :reverse-log. "
    "If LOW and HIGH are integers, so are the values. Repeatable.",
)
@click.option(
    "--minimize", metavar="METRIC", help="The metric to minimize, printed as METRIC=0.3 or named by --metric."
)
@click.option("--maximize", metavar="METRIC", help="The metric to maximize, in place of --minimize.")
@click.option(
    "--strategy",
    type=click.Choice(["bayesian", "random", "grid", "hyperband"], case_sensitive=False),
    default="bayesian",
    show_default=True,
    help="How trials are chosen.",
)
@click.option(
    "--trials",
    type=_COUNT,
    metavar="N",
    help=f"The number of trials. [default: {DEFAULT_TRIALS}, or the whole grid]",
)
@click.option(
    "--parallel", type=_COUNT, default=2, show_default=True, metavar="N", help="How many trials run at once."
)
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Makes the search repeatable.")
@click.option("--early-stopping", is_flag=True, help="Stop trials that fall behind the median.")
@click.option(
    "--min-steps",
    type=_COUNT,
    metavar="N",
    help="Hyperband: how many values a trial prints before it may be stopped.",
)
@click.option(
    "--max-steps",
    type=_COUNT,
    metavar="N",
    help="Hyperband: how many values a full trial prints. [default: epochs]",
)
@click.option("--target", type=float, metavar="VALUE", help="End when a trial reaches this value.")
@click.option(
    "--patience",
    type=click.IntRange(min=3),
    metavar="N",
    help="End after N trials in a row that gain under 1%.",
)
@click.option("--until-converged", is_flag=True, help="End when the search has converged.")
@click.option("--time-limit", type=WholeSeconds(), help="End after this long: 30m, 12h. At least 2m.")
@click.option(
    "--warm-start",
    "parents",
    multiple=True,
    metavar="TUNING",
    help="Learn from this earlier tuning job. Repeatable.",
)
@click.option("--transfer", is_flag=True, help="With --warm-start: the data or the code has changed since.")
@script_flags
@click.option("-d", "--detach", is_flag=True, help="Print the tuning job's name, and return at once.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print the tuning job as JSON; progress goes to stderr."
)
def tune(parents: Sequence[str], transfer: bool, detach: bool, as_json: bool, **flags: Any) -> None:
    """Run SCRIPT with different hyperparameters, and find the best.

    Each trial is a training job, and takes the flags of `trainshed train`. After Ctrl-C, the search
    keeps running. Exits with 0 if the tuning job completed, and 1 if it failed or was stopped.

    \b
      trainshed tune train.py --range lr=1e-4..0.1 --range layers=1..4 --minimize loss
      trainshed tune train.py --range opt=sgd,adam --range batch=32,64 --maximize acc --strategy grid
      trainshed tune train.py --range lr=1e-4..0.1 --hp epochs=27 --minimize loss --strategy hyperband
    """
    # The parameters of `_config` name the flags of the search. The flags that remain describe each trial.
    config = _config(**{name: flags.pop(name) for name in inspect.signature(_config).parameters})
    if transfer and not parents:
        raise click.UsageError("--transfer needs --warm-start.")
    if len(flags["name"] or "") > NAME_LIMIT:
        raise click.BadParameter(
            f"A tuning job's name has at most {NAME_LIMIT} characters.", param_hint="--name"
        )
    connection = Connection.open()
    parents = [resolve_tuning(connection, parent) for parent in parents]
    warm_start = {
        "ParentHyperParameterTuningJobs": [{"HyperParameterTuningJobName": parent} for parent in parents],
        "WarmStartType": "TransferLearning" if transfer else "IdenticalDataAndAlgorithm",
    }
    objective = config["HyperParameterTuningJobObjective"]["MetricName"]
    # Unless --metric gives the objective a regex, it is read from lines such as `loss=0.3`.
    flags["metrics"] = {objective: usual_regex(objective), **flags["metrics"]}
    if flags["name"] is None:
        flags["name"] = unique_tuning_name(Path(flags["script"]).stem)
    name = flags["name"]
    submission = prepare_submission(**flags)
    submit_tuning(connection, submission, config, warm_start if parents else None)
    if not detach:
        follow_to_end(connection, name, as_json)
        return
    tuning = describe_tuning(connection, name)
    if as_json:
        output.print_json(tuning)
    else:
        click.echo(name)
    output.note(
        "\n".join([*notice_lines(tuning), f"Submitted. Follow it with `trainshed tunings -f {name}`."])
    )


def _config(
    ranges: Sequence[str],
    minimize: str | None,
    maximize: str | None,
    strategy: str,
    trials: int | None,
    parallel: int,
    seed: int | None,
    early_stopping: bool,
    min_steps: int | None,
    max_steps: int | None,
    target: float | None,
    patience: int | None,
    until_converged: bool,
    time_limit: int | None,
) -> dict[str, Any]:
    """Return the HyperParameterTuningJobConfig. The service reads a None in it as a field that is left out."""
    if bool(minimize) == bool(maximize):
        raise click.UsageError("Name the objective with either --minimize METRIC or --maximize METRIC.")
    if (min_steps or max_steps) and strategy != "hyperband":
        raise click.UsageError("--min-steps and --max-steps need --strategy hyperband.")
    if target is not None and not math.isfinite(target):
        raise click.BadParameter(f"{target} is not a value to reach.", param_hint="--target")
    if time_limit is not None and time_limit < MIN_TIME_LIMIT_S:
        raise click.BadParameter("Give at least 2m, as on AWS.", param_hint="--time-limit")
    if trials is None and strategy != "grid":
        trials = DEFAULT_TRIALS
    steps = {"HyperbandStrategyConfig": {"MinResource": min_steps, "MaxResource": max_steps}}
    not_improving = {"MaxNumberOfTrainingJobsNotImproving": patience}
    return {
        "Strategy": strategy.title(),
        "StrategyConfig": steps if min_steps or max_steps else None,
        "HyperParameterTuningJobObjective": {
            "Type": "Maximize" if maximize else "Minimize",
            "MetricName": maximize or minimize,
        },
        "ParameterRanges": parse_ranges(ranges, grid=strategy == "grid"),
        "ResourceLimits": {
            "MaxNumberOfTrainingJobs": trials,
            "MaxParallelTrainingJobs": parallel,
            "MaxRuntimeInSeconds": time_limit,
        },
        "TrainingJobEarlyStoppingType": "Auto" if early_stopping else "Off",
        "TuningJobCompletionCriteria": {
            "TargetObjectiveMetricValue": target,
            "BestObjectiveNotImproving": not_improving if patience else None,
            "ConvergenceDetected": {"CompleteOnConvergence": "Enabled"} if until_converged else None,
        },
        "RandomSeed": seed,
    }
