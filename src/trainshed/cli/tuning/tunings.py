"""`trainshed tunings`, and how a tuning job is shown.

A `tuning` here is the response of DescribeHyperParameterTuningJob. Our own facts, such as its trials (the training
jobs that it has started), are under the key `Trainshed`.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.main import EXIT_JOB_FAILED
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection
from trainshed.client.submit.tuning import describe_tuning, list_tunings, tuning_updates
from trainshed.model.errors import NotFound
from trainshed.model.plans.hyperparameters import unquote_hyperparameter

BEST_SHOWN = 5
_OBJECTIVE = "FinalHyperParameterTuningJobObjectiveMetric"
_NAME = "HyperParameterTuningJobName"


@click.command()
@click.argument("name", required=False, metavar="[TUNING]")
@click.option("-f", "--follow", is_flag=True, help="Print each trial as it ends, until the tuning job does.")
@click.option("--stop", is_flag=True, help="Stop it and its running trials.")
@click.option("--rm", "delete", is_flag=True, help="Delete it. Its training jobs stay.")
@output.json_flag
def tunings(name: str | None, follow: bool, stop: bool, delete: bool, as_json: bool) -> None:
    """List tuning jobs, newest first, or show the trials of one, best first. TUNING may be `last`."""
    actions = [flag for flag in (follow, stop, delete) if flag]
    if len(actions) > 1 or (actions and name is None):
        raise click.UsageError("Name a tuning job, and give at most one of --follow, --stop and --rm.")
    connection = Connection.open()
    if name is None:
        _list(list(list_tunings(connection)), as_json)
        return
    name = resolve_tuning(connection, name)
    if follow:
        follow_to_end(connection, name, as_json)
    elif delete:
        connection.sagemaker("DeleteHyperParameterTuningJob", {_NAME: name})
        if as_json:
            output.print_json({"deleted": name})
        else:
            output.note(f"Deleted {name}.")
    elif stop:
        connection.sagemaker("StopHyperParameterTuningJob", {_NAME: name})
        *_, ended = tuning_updates(connection, name)  # The last update is the ending.
        _show(ended, as_json)
    else:
        _show(describe_tuning(connection, name), as_json)


def _show(tuning: dict[str, Any], as_json: bool) -> None:
    if as_json:
        output.print_json(tuning)
    else:
        output.print_lines(
            [*_settings_lines(tuning), *notice_lines(tuning), *_result_lines(tuning, limit=None)]
        )


def follow_to_end(connection: Connection, name: str, as_json: bool) -> None:
    """Print each trial as it ends, and then the best. Exit with an error code unless the tuning job completes."""
    shown: set[int] = set()
    try:
        for index, tuning in enumerate(tuning_updates(connection, name)):
            if index == 0:
                output.note("\n".join([*_settings_lines(tuning), *notice_lines(tuning), ""]))
            for trial in tuning["Trainshed"]["trials"]:
                if "TrainingEndTime" in trial and trial["number"] not in shown:
                    shown.add(trial["number"])
                    click.echo(_progress_line(tuning, trial), err=as_json)
    except (KeyboardInterrupt, BrokenPipeError):
        output.note_still_running(
            f"Tuning job {name}", follow=f"tunings -f {name}", stop=f"tunings --stop {name}"
        )
        raise
    click.echo("\n".join(_result_lines(tuning, limit=BEST_SHOWN)), err=as_json)
    if as_json:
        output.print_json(tuning)
    if tuning["HyperParameterTuningJobStatus"] != "Completed":
        click.get_current_context().exit(EXIT_JOB_FAILED)


def notice_lines(tuning: dict[str, Any]) -> list[str]:
    return [output.notice_line(text) for text in tuning["Trainshed"]["notices"]]


def resolve_tuning(connection: Connection, name: str) -> str:
    """Return the name of the tuning job that a name, an ARN or `last` means."""
    if name != "last":
        return name.rpartition("hyper-parameter-tuning-job/")[2]
    names = [tuning[_NAME] for tuning in list_tunings(connection)]
    if not names:
        raise NotFound("There are no tuning jobs yet.", "Start one with `trainshed tune SCRIPT --range ...`.")
    if "last" in names:  # A tuning job may really have that name.
        return "last"
    return str(names[0])


def _list(summaries: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        output.print_json(summaries)
    elif not summaries:
        output.note("There are no tuning jobs yet. Start one with `trainshed tune SCRIPT --range ...`.")
    else:
        rows = [
            (
                each[_NAME],
                _status(each),
                each["Strategy"],
                _progress(each),
                output.format_time(each["CreationTime"]),
                _took(each),
            )
            for each in summaries
        ]
        titles = ("NAME", "STATUS", "STRATEGY", "TRIALS", "CREATED", "TIME")
        output.print_lines(output.table_with_titles(titles, rows))


def _settings_lines(tuning: dict[str, Any]) -> Iterator[str]:
    """Yield the strategy and the limits, and then a line for each range."""
    config = tuning["HyperParameterTuningJobConfig"]
    limits = config["ResourceLimits"]
    yield (
        f"{tuning[_NAME]}: {config['Strategy']}, {output.count(limits['MaxNumberOfTrainingJobs'], 'trial')},"
        f" {limits['MaxParallelTrainingJobs']} at a time, seed {tuning['Trainshed']['seed']}"
    )
    rows = []
    for kind, ranges in config.get("ParameterRanges", {}).items():
        for each in ranges:
            if "Values" in each:
                text = ", ".join(map(unquote_hyperparameter, each["Values"]))
            else:
                whole = ", whole numbers" if kind.startswith("Integer") else ""
                text = f"{each['MinValue']} to {each['MaxValue']}{whole}"
            rows.append((one_line(each["Name"]), one_line(text)))
    yield from output.table(rows, indent="  ")


def _progress_line(tuning: dict[str, Any], trial: dict[str, Any]) -> str:
    """Return the line for a trial that has just ended: its number, result, hyperparameters and any remark."""
    total = str(tuning["HyperParameterTuningJobConfig"]["ResourceLimits"]["MaxNumberOfTrainingJobs"])
    result = f"{one_line(trial[_OBJECTIVE]['MetricName'])}={_value(trial):<10}" if _OBJECTIVE in trial else ""
    values = " ".join(
        f"{one_line(key)}={_short(text)}" for key, text in trial["TunedHyperParameters"].items()
    )
    remark = "" if trial["TrainingJobStatus"] == "Completed" and result else _trial_status(trial)
    if tuning.get("BestTrainingJob", {}).get("TrainingJobName") == trial["TrainingJobName"]:
        best = click.style("best so far", fg="green")
        remark = f"{remark}, {best}" if remark else best
    if "FailureReason" in trial:
        # Of a reason with a line such as `ErrorMessage "ValueError: bad"`, only the quoted part is shown.
        message = re.search(r'ErrorMessage "(.+?)"?$', trial["FailureReason"], re.MULTILINE)
        remark += f": {one_line(message[1] if message else trial['FailureReason'])[:120]}"
    cells = [f"{trial['number']:>{len(total)}}/{total}", result, values, remark]
    return "  ".join(cell for cell in cells if cell)


def _result_lines(tuning: dict[str, Any], limit: int | None) -> Iterator[str]:
    """Yield the status and a table of the `limit` best trials, or with None of all trials."""
    trials = tuning["Trainshed"]["trials"]
    best = tuning.get("BestTrainingJob")
    ending = one_line(tuning["Trainshed"]["ending"] or "")
    yield f"\n{_status(tuning)} after {_took(tuning)}. {ending}".rstrip()
    maximize = best is not None and best[_OBJECTIVE]["Type"] == "Maximize"
    scored = [trial for trial in trials if _OBJECTIVE in trial]
    scored.sort(key=lambda trial: trial[_OBJECTIVE]["Value"], reverse=maximize)
    unscored = [trial for trial in trials if _OBJECTIVE not in trial]
    listed = scored[:limit] if limit else [*scored, *unscored]
    names = list(dict.fromkeys(name for trial in listed for name in trial["TunedHyperParameters"]))
    titles = ("JOB", "STATUS", best[_OBJECTIVE]["MetricName"] if best else "", *names)
    rows = []
    for trial in listed:
        tuned = [_short(trial["TunedHyperParameters"].get(name, "")) for name in names]
        rows.append((trial["TrainingJobName"], _trial_status(trial), _value(trial), *tuned))
    if rows:
        yield from output.table_with_titles([one_line(title) for title in titles], rows, indent="  ")
    if failed := [trial["TrainingJobName"] for trial in trials if trial["TrainingJobStatus"] == "Failed"]:
        yield f"{output.count(len(failed), 'trial')} failed. `trainshed why {failed[0]}` explains the first."
    # After a warm start, the best of all may be a trial of an earlier tuning job.
    overall = tuning.get("OverallBestTrainingJob", best)
    if overall and overall != best:
        yield f"An earlier trial is still the best, with {_value(overall)}: {overall['TrainingJobName']}."
    if overall:
        yield output.dim(f"Fetch the best model with `trainshed get {overall['TrainingJobName']}`.")


def _status(tuning: dict[str, Any]) -> str:
    return output.styled_status(tuning["HyperParameterTuningJobStatus"])


def _trial_status(trial: dict[str, Any]) -> str:
    status = output.styled_status(trial["TrainingJobStatus"])
    if trial["TrainingJobStatus"] == "Stopped" and trial["lost_at_step"]:  # Stopped early, as it was behind.
        return f"{status} at step {trial['lost_at_step']}"
    if trial["TrainingJobStatus"] == "Completed" and _OBJECTIVE not in trial:
        return f"{status}, no value"
    return status


def _progress(summary: dict[str, Any]) -> str:
    counters = summary["TrainingJobStatusCounters"]
    ended = sum(counters.values()) - counters["InProgress"]
    return f"{ended}/{summary['ResourceLimits']['MaxNumberOfTrainingJobs']}"


def _took(tuning: dict[str, Any]) -> str:
    return output.elapsed(tuning["CreationTime"], tuning.get("HyperParameterTuningEndTime"))


def _value(trial: dict[str, Any]) -> str:
    return f"{trial[_OBJECTIVE]['Value']:.6g}" if _OBJECTIVE in trial else ""


def _short(text: str) -> str:
    """Return a value for display. A float that the tuner chose has up to 17 digits, so it is rounded."""
    with contextlib.suppress(ValueError):
        if len(text) > 10 and "." in text:
            return f"{float(text):.4g}"
    return one_line(unquote_hyperparameter(text))
