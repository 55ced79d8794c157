"""`trainshed env`: prints the shell commands that point AWS clients at the service, or back at AWS.

The user's own value of each variable that we replace is kept in a saved variable, whose name starts with
SAVED_PREFIX. For a user who has set AWS_ACCESS_KEY_ID, the output includes:

    export TRAINSHED_SAVED_AWS_ACCESS_KEY_ID="$AWS_ACCESS_KEY_ID";
    export AWS_ACCESS_KEY_ID=THE_SERVICES_KEY;

`--unset` copies the value back, and then unsets the saved variable. Both copies go by name, so that the user's own
AWS keys are not printed.

The shell may have run `env` before. `os.environ` then holds our values, and `original_variables` gives the user's.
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
        # Calls that are passed through to AWS need the user's own keys, which are among the saved values.
        _print_json(settings, with_saved=bool(pass_through))
    else:
        _print_commands(settings, fish=(shell or _calling_shell()) == "fish", restoring=unset)


def _service_variables(options: dict[str, Any], pass_through: tuple[str, ...]) -> Settings:
    """Return all that points a shell at the service, including what an earlier `env` has already set."""
    wanted = client_variables(options, pass_through)  # The whole environment, as for `trainshed run`.
    # List what differs from the user's own variables, such as AWS_ENDPOINT_URL, even if `env` has set it before.
    settings = variable_changes(wanted, present=original_variables(os.environ))
    # Undo what an earlier `env` set and is no longer wanted, such as AWS_EC2_METADATA_DISABLED if calls pass through.
    settings |= variable_changes(wanted, present=os.environ)
    # List each variable that we replace, even if our value is the same as the user's, as it is for AWS_REGION.
    for name, value in wanted.items():
        is_replaced = SAVED_PREFIX + name in wanted
        if is_replaced:
            settings[name] = value
    return settings


def _print_json(settings: Settings, *, with_saved: bool) -> None:
    """Print one object. The saved values include the user's AWS keys, so they are left out unless `with_saved`."""
    left_out = [] if with_saved else _saved_names(settings)
    shown = {name: value or "" for name, value in settings.items() if name not in left_out}
    output.print_json(shown)


def _print_commands(settings: Settings, *, fish: bool, restoring: bool) -> None:
    """Print the shell's commands, in an order that copies each of the user's values before it is lost."""
    _print_saves(settings, fish=fish)
    _print_changes(settings, fish=fish, restoring=restoring)
    _print_removal_of_saved(settings, fish=fish)


def _print_saves(settings: Settings, *, fish: bool) -> None:
    """Print the commands that copy the user's values into the saved variables."""
    for saved_name in _saved_names(settings):
        # After an earlier `env`, the user's variable holds our value, which must not be copied over the saved one.
        is_saved_already = os.environ.get(saved_name) == settings[saved_name]
        if not is_saved_already:
            click.echo(_copying(source=saved_name.removeprefix(SAVED_PREFIX), target=saved_name, fish=fish))


def _print_changes(settings: Settings, *, fish: bool, restoring: bool) -> None:
    """Print the commands that unset, restore or set each variable other than the saved ones."""
    for name, value in settings.items():
        if name.startswith(SAVED_PREFIX):
            continue
        saved_name = SAVED_PREFIX + name
        if value is None:
            click.echo(_unsetting(name, fish=fish))
        elif restoring and os.environ.get(saved_name) == value:  # A copy keeps the value out of the output.
            click.echo(_copying(source=saved_name, target=name, fish=fish))
        else:
            # It is printed as bytes, since a value need not be valid UTF-8.
            click.echo(os.fsencode(_assignment(name, _quoted(value, fish=fish), fish=fish)))


def _print_removal_of_saved(settings: Settings, *, fish: bool) -> None:
    """Print the commands that unset the saved variables that are no longer needed."""
    for name, value in settings.items():
        if name.startswith(SAVED_PREFIX) and value is None:
            click.echo(_unsetting(name, fish=fish))


def _saved_names(settings: Settings) -> list[str]:
    """Return the names of the saved variables that are to hold a value."""
    return [name for name, value in settings.items() if name.startswith(SAVED_PREFIX) and value is not None]


def _copying(*, source: str, target: str, fish: bool) -> str:
    """Return the command that gives one variable the value of another, without spelling the value out."""
    return _assignment(target, f'"${source}"', fish=fish)


def _unsetting(name: str, *, fish: bool) -> str:
    return f"set -e {name};" if fish else f"unset {name};"


def _assignment(name: str, word: str, *, fish: bool) -> str:
    """Return the command that exports a variable. `word` is its value, already quoted for the shell."""
    return f"set -gx {name} {word};" if fish else f"export {name}={word};"


def _quoted(value: str, *, fish: bool) -> str:
    if not fish:
        return shlex.quote(value)
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"


def _calling_shell() -> str:
    """Return the name of the parent process, which is taken to be the user's shell."""
    import psutil  # Imported late, so that --json and --shell do not wait for it.

    try:
        return psutil.Process(os.getppid()).name()
    except psutil.Error:
        return "sh"
