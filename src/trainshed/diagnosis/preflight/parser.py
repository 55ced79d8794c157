"""Reads a script's argparse parser from its syntax."""

import ast
from collections.abc import Sequence
from typing import Any

import msgspec

from trainshed.diagnosis.preflight.code import Code, Module, text_of
from trainshed.diagnosis.preflight.flow import CertainStep

_PARSES = ("parse_args", "parse_known_args")
_GROUPS = ("add_argument_group", "add_mutually_exclusive_group")
_HARMLESS = ("set_defaults", "get_default", "print_help", "print_usage", "format_help", "error", "exit")
_PLAIN_SETTINGS = {
    "prog",
    "usage",
    "description",
    "epilog",
    "formatter_class",
    "argument_default",
    "add_help",
    "allow_abbrev",
    "parents",
}
_MAX_HAND_OVERS = 3  # A parser that is passed on more often than this counts as escaped.


class Option(msgspec.Struct, frozen=True):
    """One call of `add_argument`."""

    flags: tuple[str, ...]  # A positional's name has no dash.
    line: int
    certain: bool  # It is added whatever happens.
    settings: dict[str, Any]  # The keywords whose values are literals.
    names: dict[str, str]  # The others: a dotted name, or empty for any other expression.


class Parser(msgspec.Struct, frozen=True):
    """What is known of the script's ArgumentParser."""

    file: str
    line: int  # Where it parses.
    options: list[Option]
    has_all_options: bool  # No option can be added where we do not see it.
    ignores_unknown: bool  # It is called with `parse_known_args`.
    allows_abbreviations: bool


def read_parser(code: Code, steps: Sequence[CertainStep]) -> Parser | None:
    """Return the script's parser, if one plain ArgumentParser is sure to read the command line as given."""
    parses = [
        (module, node) for module, node in steps if isinstance(node, ast.Call) and _method(node) in _PARSES
    ]
    if len(parses) != 1 or any(map(_changes_argv, code.modules)):
        return None
    module, parse = parses[0]
    calls = [node for node in module.nodes if isinstance(node, ast.Call)]
    made = [call for call in calls if module.dotted(call.func) == "argparse.ArgumentParser"]
    if len(made) != 1 or not _reads_command_line(parse):
        return None
    settings, names = _keywords(module, made[0])
    if not {*settings, *names} <= _PLAIN_SETTINGS or "allow_abbrev" in names:
        return None
    uses = _Uses(module, made[0])
    if parse not in uses.calls:
        return None
    certain = {step.node for step in steps}
    added = [call for call in uses.calls if _method(call) == "add_argument"]
    options = [option for call in added if (option := _option(module, call, call in certain))]
    elsewhere = any(b"add_argument" in other.source for other in code.modules if other is not module)
    return Parser(
        file=module.path,
        line=parse.lineno,
        options=options,
        has_all_options=len(options) == len(added) and not (uses.escapes or elsewhere or "parents" in names),
        ignores_unknown=_method(parse) == "parse_known_args",
        allows_abbreviations=bool(settings.get("allow_abbrev", True)),
    )


class _Uses:
    """Follows the parser and its groups through names and the functions that return them."""

    def __init__(self, module: Module, made: ast.Call) -> None:
        """Follow the parser that the call `made` creates.

        `calls` then has the known methods that are called on it, and `escapes` says whether it
        is used in any other way.
        """
        self._made = made
        self._names: set[str] = set()  # The variables that hold it, or one of its groups.
        self._makers: set[str] = set()  # The functions that return it.
        returns = [
            (node, name)
            for name, function in module.functions.items()
            for node in function.body
            if isinstance(node, ast.Return)
        ]
        assignments = [
            (node.value, target.id)
            for node in module.nodes
            if isinstance(node, ast.Assign) and len(node.targets) == 1
            if isinstance(target := node.targets[0], ast.Name)
        ]
        for _ in range(_MAX_HAND_OVERS):
            self._names |= {name for value, name in assignments if self._is_parser(value)}
            self._makers |= {name for node, name in returns if self._is_parser(node.value)}
        known = ("add_argument", *_PARSES, *_GROUPS, *_HARMLESS)
        self.calls = [
            node
            for node in module.nodes
            if isinstance(node, ast.Call) and _method(node) in known and self._is_parser(_receiver(node))
        ]
        followed = {
            *map(_receiver, self.calls),
            *(value for value, name in assignments if name in self._names),
            *(node.value for node, name in returns if name in self._makers),
        }
        self.escapes = any(self._is_parser(node) and node not in followed for node in module.nodes)

    def _is_parser(self, node: ast.AST | None) -> bool:
        if isinstance(node, ast.Name):
            return node.id in self._names and isinstance(node.ctx, ast.Load)
        if not isinstance(node, ast.Call):
            return False
        if _method(node) in _GROUPS:
            return self._is_parser(_receiver(node))
        return node is self._made or getattr(node.func, "id", None) in self._makers


def _method(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ""


def _receiver(call: ast.Call) -> ast.expr | None:
    return call.func.value if isinstance(call.func, ast.Attribute) else None


def _reads_command_line(parse: ast.Call) -> bool:
    given = [*parse.args, *(keyword.value for keyword in parse.keywords)]
    return len(given) < 2 and all(ast.unparse(node) in ("None", "sys.argv[1:]") for node in given)


def _changes_argv(module: Module) -> bool:
    if b"argv" not in module.source:
        return False
    for node in module.nodes:
        stored = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        target = node.value if isinstance(node, ast.Subscript) else node
        if stored and module.dotted(target) == "sys.argv":
            return True
        if isinstance(node, ast.Call) and module.dotted(node.func).startswith("sys.argv."):
            return True
    return False


def _option(module: Module, call: ast.Call, certain: bool) -> Option | None:
    """Return the option that a call of `add_argument` adds, or None if its flags or keywords are
    not written out.
    """
    flags = tuple(text_of(node) or "" for node in call.args)
    if not flags or not all(flags) or any(keyword.arg is None for keyword in call.keywords):
        return None
    return Option(flags, call.lineno, certain, *_keywords(module, call))


def _keywords(module: Module, call: ast.Call) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a call's keywords in two groups: literals with their values, and the rest with dotted names."""
    settings = {}
    names = {}
    for keyword in call.keywords:
        try:
            settings[keyword.arg or "**"] = ast.literal_eval(keyword.value)
        except (ValueError, TypeError):
            names[keyword.arg or "**"] = module.dotted(keyword.value)
    return settings, names
