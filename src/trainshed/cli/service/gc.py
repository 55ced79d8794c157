"""`trainshed gc`: asks the service to remove old jobs and caches, and prints what was freed."""

import math

import click

from trainshed.cli.common import output
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection
from trainshed.model.data.sizes import format_size

REMOVALS_SHOWN = 40
KEPT_SHOWN = 10


@click.command()
@click.option("-n", "--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@click.option(
    "--retention-days",
    type=click.FloatRange(0, 1e6),
    metavar="DAYS",
    help="Keep what is newer than this. [default: retention_days in config.toml, or 30]",
)
@click.option("--models", is_flag=True, help="Also remove the models and outputs of those old jobs.")
@output.json_flag
def gc(dry_run: bool, retention_days: float | None, models: bool, as_json: bool) -> None:
    """Free the disk space that old jobs and unused caches hold.

    Models go only with --models. Your own objects, and whatever a live job uses, always stay.

    \b
      trainshed gc --dry-run
      trainshed gc --retention-days 7
    """
    if math.isnan(retention_days or 0):  # click's FloatRange lets "nan" through.
        raise click.BadParameter("nan is not a number of days.", param_hint="'--retention-days'")
    request = {"dry_run": dry_run, "retention_days": retention_days, "models": models}
    answer = Connection.open().call_api("POST", "/_trainshed/gc", body=request)
    if as_json:
        output.print_json(answer)
        return
    removed = sorted(answer["removed"], key=lambda entry: -entry["bytes"])
    rows = [(format_size(entry["bytes"]).rjust(8), one_line(entry["what"])) for entry in removed]
    lines = output.table(rows[:REMOVALS_SHOWN])
    if len(rows) > REMOVALS_SHOWN:
        lines.append(f"and {len(rows) - REMOVALS_SHOWN:,} smaller ones, which --json lists")
    total = format_size(sum(entry["bytes"] for entry in removed))
    lines.append(f"{'Would free' if dry_run else 'Freed'} {total}." if removed else "Nothing to remove.")
    # Each entry of "kept" describes something that was left in place, such as a job whose model an endpoint serves.
    lines += [f"Kept: {one_line(text)}" for text in answer["kept"][:KEPT_SHOWN]]
    if len(answer["kept"]) > KEPT_SHOWN:
        lines.append(f"Kept: {len(answer['kept']) - KEPT_SHOWN:,} more, which --json lists")
    output.print_lines(lines)
