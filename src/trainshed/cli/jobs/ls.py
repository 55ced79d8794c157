"""`trainshed ls`: lists jobs."""

import click

from trainshed.cli.common import output
from trainshed.client.jobs.listing import list_jobs
from trainshed.client.service.connection import Connection
from trainshed.model.account import OWNER_NAME
from trainshed.protocol.job_summary import JobSummary, aws_spelling

DEFAULT_LIMIT = 20
_STATUSES = {
    aws_spelling(word): word for word in ("in_progress", "completed", "failed", "stopping", "stopped")
}


@click.command()
@click.argument("text", required=False)
@click.option(
    "--status",
    type=click.Choice(list(_STATUSES), case_sensitive=False),
    metavar="STATUS",
    help="Only jobs that are InProgress, Completed, Failed, Stopping or Stopped.",
)
@click.option("--kind", metavar="KIND", help="Only jobs of this kind, such as training.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"At most N jobs. [default: {DEFAULT_LIMIT}; all with --json or --quiet]",
)
@click.option("-a", "--all", "every", is_flag=True, help="List every job.")
@click.option("-q", "--quiet", is_flag=True, help="Print names only.")
@output.json_flag
def ls(
    text: str | None,
    status: str | None,
    kind: str | None,
    limit: int | None,
    every: bool,
    quiet: bool,
    as_json: bool,
) -> None:
    """List jobs, newest first. With TEXT, those whose name contains it.

    \b
      trainshed ls
      trainshed ls resnet --status failed
      trainshed ls --status inprogress -q | xargs trainshed stop
    """
    if limit is None and not (every or quiet or as_json):
        limit = DEFAULT_LIMIT
    asked = {"contains": text, "status": _STATUSES[status] if status else None, "kind": kind}
    filters = {name: value for name, value in asked.items() if value}
    connection = Connection.open()
    if as_json:
        output.print_json(list_jobs(connection, {**filters, "view": "aws"}, limit))
        return
    # One more than is shown, to learn whether there are older ones.
    jobs = list_jobs(connection, filters, None if limit is None else limit + 1)
    shown = jobs[:limit]
    if quiet:
        click.echo("".join(f"{job['reference']}\n" for job in shown), nl=False)
    elif shown:
        output.print_lines(_table(shown))
        if len(jobs) > len(shown) and not every:
            output.note("There are older jobs: --all lists them.")
    elif filters:
        output.note("No job matches.")
    else:
        output.note("No jobs yet. Start one with `trainshed run launch.py` or `trainshed train train.py`.")


def _table(jobs: list[JobSummary]) -> list[str]:
    """Return the lines of the listing. It has the columns KIND and BY only where they say something."""
    titles = ["NAME", "KIND", "STATUS", "CREATED", "TIME", "BY"]
    if all(job["kind"] == "training" for job in jobs):
        titles.remove("KIND")
    if all(job["submitted_by"] == OWNER_NAME for job in jobs):
        titles.remove("BY")
    rows = []
    for job in jobs:
        cells = {
            "NAME": job["reference"],
            "KIND": job["kind"],
            "STATUS": output.status_of(job),
            "CREATED": output.format_time(job["created_at"]),
            "TIME": output.elapsed(job["created_at"], job["ended_at"]),
            "BY": job["submitted_by"],
        }
        rows.append([cells[title] for title in titles])
    return output.table_with_titles(titles, rows)
