"""`trainshed doctor`: prints the results of the checks of the machine and of the home."""

import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from trainshed.cli.common import output
from trainshed.cli.doctor.machine_checks import CheckResult, examine
from trainshed.client.display.terminal import one_line, plain
from trainshed.system.home import Home, service_is_elsewhere

_COLOURS = {"ok": "green", "limited": "yellow", "fault": "red"}
_STATUS_WIDTH = 8


@click.command()
@click.option("--repair", is_flag=True, help="First repair the home's files. No data is removed.")
@click.option(
    "--backup",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="With --repair, copy lost and damaged files back from this backup.",
)
@output.json_flag
@click.pass_context
def doctor(ctx: click.Context, repair: bool, backup: Path | None, as_json: bool) -> None:
    """Check that this machine can run jobs and that the home's files are whole, and say how to fix each problem.

    `limited` marks what only some jobs need. Exits with 1 if there is a `fault`.
    """
    if backup and not repair:
        raise click.UsageError("--backup needs --repair.")
    if repair:
        _repair(backup)
    results = []
    for result in _examine_all(in_full=as_json):
        results.append(result)
        if not as_json:
            _print_result(result)
    if as_json:
        output.print_json([result._asdict() for result in results])
    ctx.exit(1 if any(result.status == "fault" for result in results) else 0)


def _print_result(result: CheckResult) -> None:
    """Print a check's status, name and detail in columns, and any fix below its name."""
    status = click.style(result.status.ljust(_STATUS_WIDTH), fg=_COLOURS[result.status])
    click.echo(f"{status} {result.name:<11} {one_line(result.detail)}")
    if result.cure:
        click.echo(textwrap.indent(plain(f"Fix: {result.cure}"), " " * (_STATUS_WIDTH + 1)))


def _examine_all(*, in_full: bool) -> Iterator[CheckResult]:
    """Yield the results for the machine and for a local home. `in_full` lists every damaged file, however many."""
    yield from examine()
    if sys.platform != "win32" and not service_is_elsewhere():
        from trainshed.cli.doctor.home_checks import examine_home

        yield from examine_home(Home.locate(), in_full=in_full)


def _repair(backup: Path | None) -> None:
    from trainshed.upkeep.access import local_home
    from trainshed.upkeep.check import repair

    for done in repair(local_home(), backup):
        output.note(one_line(done))
