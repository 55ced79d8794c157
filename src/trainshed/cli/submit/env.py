"""`trainshed env`."""

import json
import os
import shlex
from typing import Any

import click

from trainshed.cli.common.job_flags import pass_through_flag, rehearsal_flags
from trainshed.client.connect import client_variables
from trainshed.client.variables import changes
from trainshed.shim.settings import SAVED_PREFIX, original_variables


@click.command()
@rehearsal_flags
@pass_through_flag
@click.option(
    "--shell",
    type=click.Choice(["bash", "zsh", "sh", "fish"]),
    help="The shell to write for. [default: the calling shell]",
)
@click.option("--json", "as_json", is_flag=True, help="Print one object. An empty value means unset.")
@click.option("--unset", is_flag=True, help="Print the commands that restore your own settings.")
def env(
    options: dict[str, Any], pass_through: tuple[str, ...], shell: str | None, as_json: bool, unset: bool
) -> None:
    """Print the variables that do for a whole shell what `run` does for one command.

    \b
      eval "$(trainshed env)"            bash, zsh
      trainshed env | source             fish
      eval "$(trainshed env --unset)"    back to AWS

    The output holds the service's key.
    """
    own = original_variables(os.environ)
    if unset:
        settings = changes(own)
    else:
        wanted = client_variables(options, pass_through)
        # Also what an earlier `env` has set already, so that the output is whole.
        settings = {name: wanted.get(name) for name in {**changes(wanted, own), **changes(wanted)}}
        settings.update({name: value for name, value in wanted.items() if SAVED_PREFIX + name in wanted})
    saved = {
        name: value for name, value in settings.items() if name.startswith(SAVED_PREFIX) and value is not None
    }
    rest = {name: value for name, value in settings.items() if name not in saved}
    if as_json:
        # The user's own keys are printed only where they will be needed.
        shown = settings if pass_through else rest
        click.echo(json.dumps({name: value or "" for name, value in shown.items()}, indent=2))
        return
    fish = (shell or _calling_shell()) == "fish"
    # Values that move from one variable to another are named, not printed: they include the user's keys.
    for name in saved:
        source = name.removeprefix(SAVED_PREFIX)
        if os.environ.get(name) != saved[name]:
            click.echo(_assignment(name, f'"${source}"', fish))
    for name, value in sorted(rest.items(), key=lambda item: item[0].startswith(SAVED_PREFIX)):
        if value is None:
            click.echo(f"set -e {name};" if fish else f"unset {name};")
        elif unset and os.environ.get(SAVED_PREFIX + name) == value:
            click.echo(_assignment(name, f'"${SAVED_PREFIX}{name}"', fish))
        else:
            click.echo(os.fsencode(_assignment(name, _quoted(value, fish), fish)))


def _assignment(name: str, word: str, fish: bool) -> str:
    return f"set -gx {name} {word};" if fish else f"export {name}={word};"


def _quoted(value: str, fish: bool) -> str:
    if not fish:
        return shlex.quote(value)
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"


def _calling_shell() -> str:
    import psutil

    try:
        return psutil.Process(os.getppid()).name()
    except psutil.Error:
        return "sh"
