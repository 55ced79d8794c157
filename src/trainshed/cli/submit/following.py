"""Follows a job that a command has just submitted: prints its log and its ending, and sets the exit code."""

import sys
from collections.abc import Iterator, Sequence

import click

from trainshed.cli.common import output
from trainshed.cli.common.ending import ending_line, explanation
from trainshed.cli.jobs.debug import BreakpointWatch
from trainshed.cli.main import EXIT_JOB_FAILED
from trainshed.client.display.terminal import one_line, plain, streams_are_joined
from trainshed.client.jobs.job import Job, print_logs, reporting_waits
from trainshed.protocol.job_summary import JobDetails

LINES_IN_VIEW = 30  # So many of the log's last lines count as still on the screen, and are not repeated.

detach_flag = click.option("-d", "--detach", is_flag=True, help="Print the job's name, and return at once.")
json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print the job as JSON; its log goes to stderr."
)


def log_is_in_view(detach: bool, as_json: bool) -> bool:
    """Return whether the user will see the job's log. The log opens with the notices, so they need no printing.

    With --json the log goes to stderr. Otherwise it goes to stdout, which the user may have sent elsewhere.
    """
    return not detach and (as_json or streams_are_joined())


def follow_new_job(
    job: Job, notices: Sequence[str], *, detach: bool, as_json: bool, hide_sdk_set_up: bool = False
) -> None:
    """Follow a job that was just submitted, and exit with an error unless it completes.

    `notices` are those that the caller has printed already. `hide_sdk_set_up` leaves out the lines with which
    SDK v3's ModelTrainer opens a log.
    """
    if detach:
        if as_json:
            output.print_json(job.describe())
        else:
            click.echo(job.name)
        output.note(f"Submitted. Follow it with `trainshed logs -f {job.name}`.")
        return
    ended = _follow(job, as_json, hide_sdk_set_up)
    # What the user has just seen, which the summary does not repeat.
    printed = plain(job.logs(tail=LINES_IN_VIEW)) if log_is_in_view(detach, as_json) else "\n".join(notices)
    output.note("\n".join(_summary(ended, printed)))
    if ended["status"] == "completed" and _has_results(job):
        output.note(output.dim(f"Fetch its results with `trainshed get {ended['reference']}`."))
    if as_json:
        output.print_json(job.describe())
    if ended["status"] != "completed":
        click.get_current_context().exit(EXIT_JOB_FAILED)


def _follow(job: Job, as_json: bool, hide_sdk_set_up: bool) -> JobDetails:
    try:
        output.note(output.dim(f"Started {job.name}"))
        with reporting_waits(job):
            breakpoints = BreakpointWatch(job)
            print_logs(
                job,
                sys.stderr if as_json else sys.stdout,
                follow=True,
                after_print=breakpoints.read,
                hide_sdk_set_up=hide_sdk_set_up,
            )
        return job._details()
    except (KeyboardInterrupt, BrokenPipeError):
        output.note_still_running(f"Job {job.name}", follow=f"logs -f {job.name}", stop=f"stop {job.name}")
        raise


def _summary(job: JobDetails, printed: str) -> Iterator[str]:
    """Yield the closing lines, without what has been printed already."""
    yield ""
    for notice in job["notices"]:
        if notice not in printed:
            yield output.notice_line(notice)
    yield ending_line(job)
    if (why := explanation(job)) and not all(line in printed for line in why.splitlines()):
        yield why
    for metric, value in job["final_metrics"].items():
        yield f"  {one_line(metric)} = {value:g}"


def _has_results(job: Job) -> bool:
    return bool(job._call("GET", "results")["files"])
