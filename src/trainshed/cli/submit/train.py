"""`trainshed train`: submits a script as a training job and follows it, or shows what would run."""

import os
import shlex
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.common.script_flags import prepare_submission, script_flags
from trainshed.cli.main import EXIT_INTERRUPTED
from trainshed.cli.submit.following import detach_flag, follow_new_job, json_flag, log_is_in_view
from trainshed.client.display.terminal import one_line
from trainshed.client.submit.training import Submission
from trainshed.model.data.sizes import format_size

FILES_SHOWN = 30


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
        # The log opens with the notices, so they are not printed here if the user will see the log.
        job = submission.submit(quiet=log_is_in_view(detach, as_json))
    except KeyboardInterrupt:
        output.note(
            f"\nInterrupted. If `trainshed ls` does not list {submission.name}, it was not submitted."
        )
        ctx.exit(EXIT_INTERRUPTED)
    follow_new_job(job, submission.notices, detach=detach, as_json=as_json)


def _dry_run(submission: Submission, as_json: bool) -> None:
    """Print what the service would run, and which files would be uploaded."""
    plan = submission.plan()
    source = submission.source
    files = [name for name, path in source.entries.items() if not os.path.isdir(path)] if source else []
    if as_json:
        left_out = [entry._asdict() for entry in source.left_out] if source else []
        output.print_json({"request": submission.request, **plan, "source": files, "left_out": left_out})
        return
    first_host = plan["plans"][0]  # There is one for each host.
    channels = [
        (f"Channel {channel['ChannelName']}", channel["DataSource"]["S3DataSource"]["S3Uri"])
        for channel in submission.request.get("InputDataConfig", ())
    ]
    # The real command has `--` before the script's name. It is not shown, since nobody would type it.
    rows = [
        ("Job", submission.name),
        ("Hosts", f"{len(plan['plans'])} x {first_host['instance_type']}"),
        ("Image", first_host["environment"]["image"]),
        ("Your Python", first_host["environment"].get("caller_interpreter") or "not named"),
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
    output.print_lines([*lines, "", "Dry run: nothing was uploaded or started."])
