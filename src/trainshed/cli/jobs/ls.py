"""`trainshed ls`."""

from typing import Any

import click

from trainshed.cli.common import output
from trainshed.client.service.connection import Connection
from trainshed.model.account import OWNER_NAME

PAGE_SIZE = 100
DEFAULT_LIMIT = 20


@click.command()
@click.argument("text", required=False)
@click.option(
    "--status",
    type=click.Choice(["InProgress", "Completed", "Failed", "Stopping", "Stopped"], case_sensitive=False),
    metavar="STATUS",
    help="Only jobs that are InProgress, Completed, Failed, Stopping or Stopped.",
)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"At most N jobs. [default: {DEFAULT_LIMIT}; all with --json or --quiet]",
)
@click.option("-a", "--all", "every", is_flag=True, help="Every job.")
@click.option("-q", "--quiet", is_flag=True, help="Print names only.")
@output.json_flag
def ls(
    text: str | None, status: str | None, limit: int | None, every: bool, quiet: bool, as_json: bool
) -> None:
    """List jobs, newest first. With TEXT, those whose name contains it.

    \b
      trainshed ls
      trainshed ls resnet --status failed
      trainshed ls --status inprogress -q | xargs trainshed stop
    """
    if limit is None and not (every or quiet or as_json):
        limit = DEFAULT_LIMIT
    filters = {name: value for name, value in (("NameContains", text), ("StatusEquals", status)) if value}
    jobs = list_jobs(Connection.open(), filters, None if limit is None else limit + 1)
    shown = jobs[:limit]
    if as_json:
        output.print_json(shown)
    elif quiet:
        click.echo("".join(f"{job['TrainingJobName']}\n" for job in shown), nl=False)
    elif shown:
        rows = [
            [output.dim(title) for title in ("NAME", "STATUS", "CREATED", "TIME", "BY")],
            *map(_row, shown),
        ]
        is_shared = any("Trainshed" in job for job in shown)
        click.echo("\n".join(output.table(row if is_shared else row[:-1] for row in rows)))
        if len(jobs) > len(shown):
            output.note("There are older jobs: --all lists them.")
    elif filters:
        output.note("No job matches.")
    else:
        output.note("No jobs yet. Start one with `trainshed run launch.py` or `trainshed train train.py`.")


def list_jobs(connection: Connection, filters: dict[str, str], limit: int | None) -> list[dict[str, Any]]:
    """Return the summaries of the newest jobs: at least `limit` of them, if there are so many."""
    request = {"SortBy": "CreationTime", "SortOrder": "Descending", **filters}
    # AWS applies a status filter after cutting the page, so a small page would mean many calls.
    page_size = PAGE_SIZE if filters else min(limit or PAGE_SIZE, PAGE_SIZE)
    jobs: list[dict[str, Any]] = []
    while limit is None or len(jobs) < limit:
        page = connection.sagemaker("ListTrainingJobs", {**request, "MaxResults": page_size})
        jobs += page["TrainingJobSummaries"]
        if "NextToken" not in page:
            break
        request["NextToken"] = page["NextToken"]
    return jobs


def _row(job: dict[str, Any]) -> list[str]:
    return [
        job["TrainingJobName"],
        output.status_of(job),
        output.format_time(job["CreationTime"]),
        output.format_duration(output.elapsed_s(job)),
        job.get("Trainshed", {}).get("submitted_by", OWNER_NAME),
    ]
