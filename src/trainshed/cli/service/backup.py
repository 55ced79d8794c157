"""`trainshed backup` and `trainshed restore`. The work is done in `upkeep`."""

from pathlib import Path

import click

from trainshed.cli.common import output
from trainshed.client.display.terminal import one_line
from trainshed.model.data.sizes import format_size
from trainshed.upkeep.access import local_home
from trainshed.upkeep.backup import back_up
from trainshed.upkeep.restore import restore as restore_home

_MAX_LINES = 20
_folder_argument = click.argument(
    "folder", metavar="DIR", type=click.Path(file_okay=False, resolve_path=True, path_type=Path)
)


@click.command()
@_folder_argument
@output.json_flag
@click.pass_context
def backup(ctx: click.Context, folder: Path, as_json: bool) -> None:
    """Copy the home to DIR, while jobs run. A later backup to the same DIR copies only what is new.

    The earlier backup stays usable until the new one is whole. Exits with 1 if the backup was made, but
    lacks files that the home has lost too.
    """
    home = local_home()
    outcome = back_up(home, folder)
    if as_json:
        output.print_json(outcome._asdict())
    else:
        click.echo(
            f"Backed up {home.root} to {folder}: {output.count(outcome.files, 'file')},"
            f" of which {format_size(outcome.copied_bytes)} had to be copied, besides the database."
        )
        _warn(outcome.problems)
    ctx.exit(1 if outcome.problems else 0)


@click.command()
@_folder_argument
@output.json_flag
@click.pass_context
def restore(ctx: click.Context, folder: Path, as_json: bool) -> None:
    """Fill an empty home from the backup in DIR. The home may be at another path, or on another machine.

    Jobs that were running count as lost hosts. Exits with 1 if the home was filled, but the backup lacks files.
    """
    home = local_home()
    outcome = restore_home(home, folder)
    if as_json:
        output.print_json(outcome._asdict())
    else:
        click.echo(f"Restored {home.root} to its state at {output.format_time(outcome.taken_at)}.")
        if outcome.lost:
            click.echo(f"Were running, and count as lost hosts: {', '.join(outcome.lost)}.")
        if outcome.queued:
            click.echo(
                f"Were queued, and run once a command starts the service: {', '.join(outcome.queued)}."
            )
        _warn(outcome.problems)
    ctx.exit(1 if outcome.problems else 0)


def _warn(problems: list[str]) -> None:
    """Print the first of the problems, each of which is about one file, and then their number."""
    for problem in problems[:_MAX_LINES]:
        output.note(f"Not whole: {one_line(problem)}.")
    if problems:
        output.note(f"That is {output.count(len(problems), 'file')} in all. Run `trainshed doctor`.")
