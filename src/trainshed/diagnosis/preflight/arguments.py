"""Finds the hyperparameters that the script's argparse parser will reject or misread.

A job passes the hyperparameter `lr` as `--lr VALUE`, always with a value. It also puts all of them, as
JSON, in the variable SM_HPS. `parser.py` has read the script's options without running it.

A switch is an option that takes no value. A stray is a value that no option takes, such as the "True" in
`--verbose True` when `--verbose` is a switch.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from trainshed.diagnosis.names import closest, other_spelling, shortened
from trainshed.diagnosis.preflight.facts import Finding, Problem
from trainshed.diagnosis.preflight.parser import Option, Parser

# The actions of options that take no value.
_SWITCHES = ("store_true", "store_false", "store_const", "append_const", "count")
# The values of `type=` that are safe to try on a hyperparameter.
_CONVERSIONS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "str": str,
    "json.loads": json.loads,
}
_MEANT_AS_FALSE = ("false", "0", "0.0", "no", "n", "f", "off", "none")
_LOOKS_LIKE_A_FLAG = re.compile(r"--?[A-Za-z][\w-]*")
_AS_BOOLEAN = "type=lambda text: text.lower() == 'true'"
_MAX_VALUE_LENGTH = 60
_MAX_CHOICES_SHOWN = 10
_MAX_FLAGS_SHOWN = 4


def check_arguments(parser: Parser, arguments: Sequence[tuple[str, str]]) -> Iterator[Finding]:
    """Yield a finding for each argument that the parser rejects or misreads, and for each that is missing.

    `arguments` are the job's flags with their values.
    """
    by_flag: dict[str, list[Option]] = {}
    for each in parser.options:
        for name in each.flags:
            by_flag.setdefault(name, []).append(each)
    given: set[str] = set()
    for flag, value in arguments:
        matches = _matches(parser, by_flag, flag)
        given.update(matches)
        line = parser.line
        if not matches:
            problem = _unknown(parser, flag, [name for name in by_flag if name.startswith("-")])
        elif len(matches) > 1:
            problem = (
                f"argparse rejects {flag} as ambiguous: it could mean {' or '.join(matches[:_MAX_FLAGS_SHOWN])}.",
                "Give the hyperparameter the option's full name.",
            )
        elif len(by_flag[matches[0]]) == 1:
            option = by_flag[matches[0]][0]
            line = option.line
            problem = _bad_value(parser, option, flag, value)
        else:
            continue  # The flag is added twice, as in two branches, and either may hold.
        if problem:
            yield Finding("arguments", *problem, parser.file, line)
    for option in parser.options:
        if option.is_certain and (problem := _not_given(parser, option, given)):
            yield Finding("arguments", *problem, parser.file, option.line)


def _matches(parser: Parser, by_flag: dict[str, list[Option]], flag: str) -> list[str]:
    """Return the flags of the script that `flag` stands for, in full or as an abbreviation."""
    if flag in by_flag:
        return [flag]
    if not (parser.allows_abbreviations and parser.has_all_options):
        return []
    # By line, so that two spellings of one option count once.
    longer = {by_flag[name][0].line: name for name in by_flag if name.startswith(flag)}
    return list(longer.values())


def _unknown(parser: Parser, flag: str, known: list[str]) -> Problem | None:
    """Return the problem with a flag that is not among the script's `known` ones, or None if unsure."""
    # An action such as BooleanOptionalAction adds --no-NAME by itself.
    negatable = any("action" in option.expressions for option in parser.options) and flag.startswith("--no-")
    # argparse splits a flag at "=", and takes one with a space for a positional.
    is_plain_flag = "=" not in flag and " " not in flag
    if not parser.has_all_options or negatable or not is_plain_flag:
        return None
    twin = other_spelling(flag, known)  # As --batch-size is for --batch_size.
    meant = twin or closest(flag, known)
    if flag == "--model_dir":
        fix = "TensorFlow estimators add it. Accept it in the script, or give the estimator model_dir=False."
    elif twin and len(twin.lstrip("-")) == 1:  # A job passes a one-letter name as -x, and never as --x.
        fix = f"The script spells it {twin}, and a job cannot. Give the option a longer name."
    elif meant:
        fix = f"Name the hyperparameter {meant.lstrip('-')}, as the script does."
    else:
        fix = "Add the option to the script, or drop the hyperparameter."
    if not parser.ignores_unknown:
        return f"argparse rejects {flag}: the script has no such option.", fix
    if twin and flag != "--model_dir":
        return f"{flag} is silently ignored: the script's option is {twin}.", fix
    return None


def _bad_value(parser: Parser, option: Option, flag: str, value: str) -> Problem | None:
    """Return the problem with the value that the job gives an option, or None."""
    action = option.literals.get("action", "store")
    kind = option.expressions.get("type")
    shown = repr(shortened(value, _MAX_VALUE_LENGTH))
    if action in _SWITCHES or option.expressions.get("action") == "argparse.BooleanOptionalAction":
        return _switch(parser, flag, value, shown)
    is_computed = "action" in option.expressions or "nargs" in option.expressions
    if is_computed or action not in ("store", "append"):
        return None
    count = option.literals.get("nargs")
    if _LOOKS_LIKE_A_FLAG.fullmatch(value) and count is None:
        return (
            f"argparse takes {shown} for an option, so {flag} has no value.",
            "Read it from SM_HPS instead.",
        )
    is_list = count in ("+", "*") or isinstance(count, int)
    if (is_list and value.startswith("[")) or (isinstance(count, int) and count > 1):
        return (
            f"{flag} takes several words, and a job passes the one word {shown}.",
            "Take one value and split it in the script, or read the list from SM_HPS.",
        )
    if kind == "bool" and value.lower() in _MEANT_AS_FALSE:
        return f"{flag} {value} is read as True: type=bool makes any text true.", f"Use {_AS_BOOLEAN}."
    if kind == "list":
        return f"{flag} {shown} is split into characters by type=list.", "Use type=ast.literal_eval."
    convert = _CONVERSIONS.get("str" if kind is None else kind)
    if convert is None:
        return None
    try:
        converted = convert(value)
    except (ValueError, RecursionError):
        fix = "Change the value, or the option's type."
        if kind == "json.loads":
            fix = "Lists and dicts arrive in Python's form. Read the value from SM_HPS, which is JSON."
        return f"argparse rejects {flag} {shown}: the option has type={kind}.", fix
    choices = option.literals.get("choices")
    if isinstance(choices, list | tuple) and converted not in choices:
        listed = ", ".join(map(repr, choices[:_MAX_CHOICES_SHOWN]))
        if len(choices) > _MAX_CHOICES_SHOWN:
            listed += ", ..."
        return f"argparse rejects {flag} {shown}: it is not among the choices.", f"Choose from {listed}."
    return None


def _switch(parser: Parser, flag: str, value: str, shown: str) -> Problem | None:
    """Return the problem with giving a value to an option that takes none. `shown` is that value, quoted."""
    fix = f"A job always passes a value. Declare the option with {_AS_BOOLEAN}."
    # A positional may take the stray value.
    takes_strays = not parser.has_all_options or any(_is_positional(option) for option in parser.options)
    if not parser.ignores_unknown and not takes_strays:
        return f"argparse rejects {flag} {shown}: the option is a switch, and takes no value.", fix
    if value.lower() in _MEANT_AS_FALSE:
        return f"{flag} {value} turns the switch on: a switch does not read its value.", fix
    return None


def _not_given(parser: Parser, option: Option, given: set[str]) -> Problem | None:
    """Return the problem if the script needs this option, and it is not among the flags `given`."""
    name = max(option.flags, key=len)
    if not _is_positional(option):
        # Without all the options, it is not known which one a shortened name stands for.
        if option.literals.get("required") and given.isdisjoint(option.flags) and parser.has_all_options:
            return f"argparse requires {name}, and the job does not pass it.", "Add that hyperparameter."
        return None
    # The value after a switch or an unknown flag is left over, and argparse gives it to a positional.
    switches = (each for each in parser.options if "action" in each.literals or "action" in each.expressions)
    may_get_strays = parser.ignores_unknown or any(given.intersection(each.flags) for each in switches)
    may_be_optional = "nargs" in option.literals or "nargs" in option.expressions  # As with nargs="?".
    if may_be_optional or may_get_strays or not parser.has_all_options:
        return None
    return f"argparse requires the positional {name}, and a job passes only options.", f"Make it --{name}."


def _is_positional(option: Option) -> bool:
    return not option.flags[0].startswith("-")
