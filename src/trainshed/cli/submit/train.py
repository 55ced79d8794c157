"""`trainshed train`."""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.common.ending import ending_line, explanation
from trainshed.cli.common.script_flags import prepare_submission, script_flags
from trainshed.cli.jobs.debug import BreakpointWatch
from trainshed.cli.main import EXIT_INTERRUPTED, EXIT_JOB_FAILED
from trainshed.client.display.terminal import one_line, plain, streams_are_joined
from trainshed.client.jobs.job import Job, print_logs, reporting_waits
from trainshed.client.submit.submission import Submission
from trainshed.model.sizes import format_size
from trainshed.protocol.job_summary import JobDetails

FILES_SHOWN = 30
LINES_IN_VIEW = 30

detach_flag = click.option("-d", "--detach", is_flag=True, help="Print the job's name, and return at once.")
json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print the job as JSON; its log goes to stderr."
)


@click.command()
@script_flags
@detach_flag
@click.option("--dry-run", is_flag=True, help="Show what would run. Uploads and starts nothing.")
@json_flag
@click.pass_context
def train(ctx: click.Context, /, detach: bool, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Run SCRIPT as a SageMaker training job, and follow its log.

    Large local folders are mounted, not copied. After Ctrl-C, the job keeps running. Exits with 0 if the
    job completed, and 1 if it failed or was stopped.

    \b
      trainshed train train.py --channel train=./data --hp epochs=3
      trainshed train train.py --source-dir src --metric 'loss=loss: ([0-9.]+)' --detach
      trainshed train train.py --spot --interrupt-at-log 'saved step 100'
    """
    submission = prepare_submission(**flags)
    if dry_run:
        _dry_run(submission, as_json)
        return
    try:
        job = submission.submit(quiet=log_is_in_view(detach, as_json))
    except KeyboardInterrupt:
        output.note(
            f"\nInterrupted. If `trainshed ls` does not list {submission.name}, it was not submitted."
        )
        ctx.exit(EXIT_INTERRUPTED)
    follow_new_job(job, submission.notices, detach=detach, as_json=as_json)


def log_is_in_view(detach: bool, as_json: bool) -> bool:
    """Return whether the user will see the job's log. It opens with the notices, so we need not print them."""
    return not detach and (as_json or streams_are_joined())


def follow_new_job(job: Job, notices: Sequence[str], *, detach: bool, as_json: bool) -> None:
    """Follow a job that was just submitted, and exit as it ended. The `notices` have been printed."""
    if detach:
        if as_json:
            output.print_json(job.describe())
        else:
            click.echo(job.name)
        output.note(f"Submitted. Follow it with `trainshed logs -f {job.name}`.")
        return
    ended = _follow(job, as_json)
    printed = plain(job.logs(tail=LINES_IN_VIEW)) if log_is_in_view(detach, as_json) else "\n".join(notices)
    output.note("\n".join(_summary(ended, printed)))
    if ended["status"] == "completed" and _has_results(job):
        output.note(output.dim(f"Fetch its results with `trainshed get {ended['reference']}`."))
    if as_json:
        output.print_json(job.describe())
    if ended["status"] != "completed":
        click.get_current_context().exit(EXIT_JOB_FAILED)


def _follow(job: Job, as_json: bool) -> JobDetails:
    try:
        output.note(output.dim(f"Started {job.name}"))
        with reporting_waits(job):
            breakpoints = BreakpointWatch(job)
            print_logs(job, sys.stderr if as_json else sys.stdout, follow=True, after_print=breakpoints.read)
        return job._details()
    except (KeyboardInterrupt, BrokenPipeError):
        output.note(
            f"\nJob {job.name} goes on running.\n"
            f"  Follow it:  trainshed logs -f {job.name}\n"
            f"  Stop it:    trainshed stop {job.name}"
        )
        raise


def _summary(job: JobDetails, printed: str) -> Iterator[str]:
    """Yield the closing lines, without what has been printed already."""
    yield ""
    for notice in job["notices"]:
        if notice not in printed:
            yield f"{click.style('Notice:', fg='yellow')} {plain(notice)}"
    yield ending_line(job)
    if (why := explanation(job)) and not all(line in printed for line in why.splitlines()):
        yield why
    for metric, value in job["final_metrics"].items():
        yield f"  {one_line(metric)} = {value:g}"


def _has_results(job: Job) -> bool:
    return bool(job._connection.own("GET", job._path("results"))["files"])


def _dry_run(submission: Submission, as_json: bool) -> None:
    plan = submission.plan()
    source = submission.source
    files = [name for name, path in source.entries.items() if not os.path.isdir(path)] if source else []
    if as_json:
        left_out = [entry._asdict() for entry in source.left_out] if source else []
        output.print_json({"request": submission.request, **plan, "source": files, "left_out": left_out})
        return
    first = plan["plans"][0]
    channels = [
        (f"Channel {channel['ChannelName']}", channel["DataSource"]["S3DataSource"]["S3Uri"])
        for channel in submission.request.get("InputDataConfig", ())
    ]
    rows = [
        ("Job", submission.name),
        ("Hosts", f"{len(plan['plans'])} x {first['instance_type']}"),
        ("Image", first["environment"]["image"]),
        ("Your Python", first["environment"].get("caller_interpreter") or "not named"),
        ("Command", shlex.join(plan["command"]).replace("python -- ", "python ", 1)),
        *channels,
        ("Output", submission.request["OutputDataConfig"]["S3OutputPath"]),
    ]
    lines = output.table((label, one_line(value)) for label, value in rows)
    if source:
        lines.append(
            output.heading(f"Source ({output.count(len(files), 'file')}, {format_size(source.size_bytes)})")
        )
        lines += [f"  {one_line(name)}" for name in files[:FILES_SHOWN]]
        if len(files) > FILES_SHOWN:
            lines.append(f"  and {len(files) - FILES_SHOWN:,} more")
    lines.append(output.heading("Variables"))
    lines += [f"  {one_line(key)}={one_line(value)}" for key, value in sorted(plan["variables"].items())]
    if notices := list(dict.fromkeys([*submission.notices, *plan["notices"]])):
        lines += [output.heading("Notices"), *(f"  {one_line(notice)}" for notice in notices)]
    click.echo("\n".join([*lines, "", "Dry run: nothing was uploaded or started."]))
