"""`trainshed env`: prints the shell commands that point AWS clients at the service, or back at AWS.

The user's own value of each variable that we replace is saved under its name with SAVED_PREFIX before it, from
where `--unset` restores it. So there are three sets of variables: the user's own, as they were before any `env`;
those that the shell has now; and those that are wanted.
"""

import os
import shlex
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.common.job_flags import option_flags, pass_through_flag
from trainshed.client.connect import client_variables
from trainshed.client.variables import variable_changes
from trainshed.shim.settings import SAVED_PREFIX, original_variables

Settings = dict[str, str | None]  # The new value of each variable. None means that it is to be unset.


@click.command()
@option_flags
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
    if unset:
        settings = variable_changes(wanted=original_variables(os.environ), present=os.environ)
    else:
        settings = _service_variables(options, pass_through)
    if as_json:
        _print_json(settings, with_saved=bool(pass_through))
    else:
        _print_commands(settings, fish=(shell or _calling_shell()) == "fish", restoring=unset)


def _service_variables(options: dict[str, Any], pass_through: tuple[str, ...]) -> Settings:
    """Return all that points a shell at the service, including what an earlier `env` has already set."""
    wanted = client_variables(options, pass_through)
    changes_from_own = variable_changes(wanted, present=original_variables(os.environ))
    changes_from_now = variable_changes(wanted, present=os.environ)
    settings = changes_from_own | changes_from_now
    # A variable that we replace is listed even if the user's own value happens to be the same.
    settings.update({name: value for name, value in wanted.items() if SAVED_PREFIX + name in wanted})
    return settings


def _saved_names(settings: Settings) -> list[str]:
    """Return the variables in which the user's own values are to be kept. Those values include their AWS keys."""
    return [name for name, value in settings.items() if name.startswith(SAVED_PREFIX) and value is not None]


def _print_json(settings: Settings, *, with_saved: bool) -> None:
    """Print one object. The saved values are secret, and only --pass-through needs them."""
    left_out = [] if with_saved else _saved_names(settings)
    shown = {name: value or "" for name, value in settings.items() if name not in left_out}
    output.print_json(shown)


def _print_commands(settings: Settings, *, fish: bool, restoring: bool) -> None:
    """Print the shell's commands: first those that save the user's values, and then the others.

    A value is saved and restored by its variable's name, as in `export B="$A";`, so that the user's own AWS
    keys are never printed.
    """
    saved = _saved_names(settings)
    for name in saved:
        # If an earlier `env` has saved the value, the user's variable now holds ours, and must not be copied.
        if os.environ.get(name) != settings[name]:
            click.echo(_assignment(name, f'"${name.removeprefix(SAVED_PREFIX)}"', fish))
    others = [name for name in settings if name not in saved]
    # The saved variables are unset last, after their values have been copied back.
    for name in sorted(others, key=lambda name: name.startswith(SAVED_PREFIX)):
        value = settings[name]
        if value is None:
            click.echo(f"set -e {name};" if fish else f"unset {name};")
        elif restoring and os.environ.get(SAVED_PREFIX + name) == value:
            click.echo(_assignment(name, f'"${SAVED_PREFIX}{name}"', fish))
        else:
            # It is printed as bytes, since a value need not be valid UTF-8.
            click.echo(os.fsencode(_assignment(name, _quoted(value, fish), fish)))


def _assignment(name: str, word: str, fish: bool) -> str:
    """Return the command that exports a variable. `word` is its value, already quoted for the shell."""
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
