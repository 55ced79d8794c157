"""The flags for what a job can ask for beyond AWS's API, and the types of their values.

`run` and `env` have them, as do the commands that submit a training job. They are sent in a request's header.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import click

from trainshed.cli.common.decorators import with_flags

_FLAG_ORDER = "trainshed.flag_order"  # The key in click's `ctx.meta` under which `_OrderKeeper` writes.
# A fault is a mishap that we cause on purpose, so that the user can rehearse it. For each flag's parameter, this
# has the kind of fault and the field that says when it fires.
_FAULTS = {
    "interrupt_after": ("interrupt", "after_s"),
    "interrupt_at_log": ("interrupt", "at_log"),
    "lose_host_after": ("lose-host", "after_s"),
    "lose_host_at_log": ("lose-host", "at_log"),
}
# The parameters that become fields of `Options` under the same name.
_OPTIONS = (
    "strict",
    "check",
    "warm",
    "split_arguments",
    "retry_exit_codes",
    "retry_log_patterns",
    "own_python",
)
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_DURATION_S = 1e9

pass_through_flag = click.option(
    "--pass-through",
    multiple=True,
    metavar="SERVICE",
    help="Let calls to this AWS service, such as secretsmanager, go to AWS with your own keys. Repeatable.",
)


class Duration(click.ParamType):  # type: ignore[type-arg]
    """Seconds, or a number with a unit: 90, 1.5, 30m, 12h, 7d."""

    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        unit_s = _UNIT_S.get(text[-1:])
        try:
            seconds = float(text[:-1]) * unit_s if unit_s else float(text)
        except ValueError:
            seconds = math.nan  # This fails the check below, as any comparison with NaN is false.
        if not 0 <= seconds <= _MAX_DURATION_S:
            self.fail(f"{value!r} is not a length of time. Write seconds, or 30m, 12h or 7d.", param, ctx)
        return seconds


class Regex(click.ParamType):  # type: ignore[type-arg]
    """A regular expression, which is checked and kept as text."""

    name = "regex"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            re.compile(value)
        except (re.error, RecursionError, OverflowError) as error:
            self.fail(f"{value!r} is not a regular expression: {error}.", param, ctx)
        return str(value)


def option_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add all of these flags to a command, which gets their values in one argument, `options`.

    That is a dictionary of the fields of a job's `Options` that the user has set, such as {"warm": True}.
    """

    @functools.wraps(command)
    def with_options(*args: Any, **values: Any) -> Any:
        given = {name: values.pop(name) for name in _OPTIONS}
        given["faults"] = _faults_in_order({name: list(values.pop(name)) for name in _FAULTS})
        options = {}
        for name, value in given.items():
            if value:
                options[name] = list(value) if isinstance(value, tuple) else value
        if options:
            from trainshed.client.service.connection import options_header

            options_header(options)  # Refuses what no request could carry, before a launcher starts.
        return command(*args, options=options, **values)

    repeated = functools.partial(click.option, multiple=True)
    flags = [
        click.option(
            "--own-python", is_flag=True, help="Use your own Python in place of the image's environment."
        ),
        click.option(
            "--strict",
            is_flag=True,
            help="Be as strict as AWS: use the image's environment, and its rules for signals.",
        ),
        click.option(
            "--check",
            is_flag=True,
            help="Fail a job before it starts if `trainshed check` would find a problem.",
        ),
        click.option("--warm", is_flag=True, help="Keep heavy imports loaded from one job to the next."),
        click.option(
            "--split-arguments",
            is_flag=True,
            help="Pass the script's arguments through a shell, as training toolkits up to 5.1.0 did.",
        ),
        repeated(
            "--retry-on-exit-code",
            "retry_exit_codes",
            type=click.IntRange(1, 255),
            metavar="N",
            help="Use a retry when the script exits with this code. Repeatable.",
        ),
        repeated(
            "--retry-on-log",
            "retry_log_patterns",
            type=Regex(),
            help="Use a retry when the script fails and its log matches. Repeatable.",
        ),
        repeated(
            "--interrupt-after",
            cls=_OrderKeeper,  # It notes the order of all four flags for faults.
            type=Duration(),
            help="Rehearse a spot interruption this long after the script starts. This flag and the next "
            "three are repeatable: the faults fire once each, in the order given, one per attempt.",
        ),
        repeated(
            "--interrupt-at-log", type=Regex(), help="Rehearse an interruption when a log line matches."
        ),
        repeated("--lose-host-after", type=Duration(), help="Rehearse a lost host after this long."),
        repeated("--lose-host-at-log", type=Regex(), help="Rehearse a lost host when a log line matches."),
    ]
    return with_flags(with_options, flags)


class _OrderKeeper(click.Option):
    """Notes the order of the command's flags, which click parses and then forgets.

    One flag of this class is enough, since it wraps the parser of the whole command.
    """

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        super().add_to_parser(parser, ctx)
        parse = parser.parse_args

        def parse_and_note(args: list[str]) -> Any:
            values, rest, order = parse(args)
            ctx.meta[_FLAG_ORDER] = [parameter.name for parameter in order]
            return values, rest, order

        parser.parse_args = parse_and_note


def _faults_in_order(values: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Return the faults in the order of their flags on the command line. `values` has each flag's values."""
    order = click.get_current_context().meta[_FLAG_ORDER]
    faults = []
    for name in order:
        if name in _FAULTS:
            kind, trigger = _FAULTS[name]
            faults.append({"kind": kind, trigger: values[name].pop(0)})
    return faults
