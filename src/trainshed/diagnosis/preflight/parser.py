"""Reads a script's argparse parser from its syntax tree, for `arguments.py` to try the hyperparameters on.

It takes only the plain case: one ArgumentParser, in one module, that is sure to parse the command line.
The `steps` are the imports, calls and subscripts that the script is sure to reach (see `flow.py`).
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from trainshed.diagnosis.preflight.code import Code, Module, text_of
from trainshed.diagnosis.preflight.flow import CertainStep

_PARSES = ("parse_args", "parse_known_args")
_GROUPS = ("add_argument_group", "add_mutually_exclusive_group")
_HARMLESS = ("set_defaults", "get_default", "print_help", "print_usage", "format_help", "error", "exit")
_KNOWN_METHODS = ("add_argument", *_PARSES, *_GROUPS, *_HARMLESS)
# The keywords of ArgumentParser whose effects are known. Any other, such as prefix_chars, ends the check.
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
_MAX_HAND_OVERS = 3  # A parser is followed through so many assignments and returns in a row.


class Option(msgspec.Struct, frozen=True):
    """One call of `add_argument`."""

    flags: tuple[str, ...]  # A positional's name has no dash.
    line: int
    is_certain: bool  # It is added whatever happens.
    literals: dict[str, Any]  # The keywords whose values are literals, as in default=3.
    expressions: dict[str, str]  # The others: a dotted name, as in type=json.loads, or else "".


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
    creations = [call for call in calls if module.dotted(call.func) == "argparse.ArgumentParser"]
    if len(creations) != 1 or not _reads_command_line(parse):
        return None
    literals, expressions = _keywords(module, creations[0])
    unknown_settings = {*literals, *expressions} - _PLAIN_SETTINGS
    if unknown_settings or "allow_abbrev" in expressions:
        return None
    uses = _Uses(module, creations[0])
    if parse not in uses.calls:
        return None
    certain = {step.node for step in steps}
    added = [call for call in uses.calls if _method(call) == "add_argument"]
    options = [option for call in added if (option := _option(module, call, is_certain=call in certain))]
    adds_elsewhere = any(b"add_argument" in other.source for other in code.modules if other is not module)
    may_have_more = uses.escapes or adds_elsewhere or "parents" in expressions
    return Parser(
        file=module.path,
        line=parse.lineno,
        options=options,
        has_all_options=len(options) == len(added) and not may_have_more,
        ignores_unknown=_method(parse) == "parse_known_args",
        allows_abbreviations=bool(literals.get("allow_abbrev", True)),
    )


class _Uses:
    """The places in a module that use one parser, or one of its groups of options."""

    def __init__(self, module: Module, creation: ast.Call) -> None:
        """Follow the parser that the call `creation` creates, through variables and functions that return it."""
        self._creation = creation
        self._variables: set[str] = set()  # Those that hold the parser, or one of its groups.
        self._functions: set[str] = set()  # Those that return it.
        assignments = list(_assignments(module))
        returns = list(_returns(module))
        for _ in range(_MAX_HAND_OVERS):
            self._variables |= {name for name, value in assignments if self._is_parser(value)}
            self._functions |= {name for name, value in returns if self._is_parser(value)}
        # The calls of its known methods.
        self.calls = [
            node
            for node in module.nodes
            if isinstance(node, ast.Call)
            and _method(node) in _KNOWN_METHODS
            and self._is_parser(_receiver(node))
        ]
        # The uses whose effect is known: calling such a method, and assigning or returning the parser.
        followed = {_receiver(call) for call in self.calls}
        followed |= {value for name, value in assignments if name in self._variables}
        followed |= {value for name, value in returns if name in self._functions}
        # Whether it is also used in another way, such as being passed to a function that may add options.
        self.escapes = any(self._is_parser(node) and node not in followed for node in module.nodes)

    def _is_parser(self, node: ast.AST | None) -> bool:
        """Return whether an expression gives the parser, or one of its groups."""
        if isinstance(node, ast.Name):
            return node.id in self._variables and isinstance(node.ctx, ast.Load)
        if not isinstance(node, ast.Call):
            return False
        if _method(node) in _GROUPS:
            return self._is_parser(_receiver(node))
        return node is self._creation or (isinstance(node.func, ast.Name) and node.func.id in self._functions)


def _assignments(module: Module) -> Iterator[tuple[str, ast.expr]]:
    """Yield the name and the value of each `name = value`."""
    for node in module.nodes:
        if isinstance(node, ast.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ast.Name):
            yield node.targets[0].id, node.value


def _returns(module: Module) -> Iterator[tuple[str, ast.expr | None]]:
    """Yield a function's name and the value, for each `return` that is in no branch."""
    for name, function in module.functions.items():
        for node in function.body:
            if isinstance(node, ast.Return):
                yield name, node.value


def _method(call: ast.Call) -> str:
    """Return "b" for the call `a.b()`, and "" for one that is not of a method."""
    return call.func.attr if isinstance(call.func, ast.Attribute) else ""


def _receiver(call: ast.Call) -> ast.expr | None:
    """Return the `a` of the call `a.b()`."""
    return call.func.value if isinstance(call.func, ast.Attribute) else None


def _reads_command_line(parse: ast.Call) -> bool:
    """Return whether a call of `parse_args` reads the real command line, and no list of the script's own."""
    given = [*parse.args, *(keyword.value for keyword in parse.keywords)]
    # A second argument is a namespace, which may bring values of its own.
    return len(given) < 2 and all(ast.unparse(node) in ("None", "sys.argv[1:]") for node in given)


def _changes_argv(module: Module) -> bool:
    """Return whether the module assigns to `sys.argv`, deletes from it or calls one of its methods."""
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


def _option(module: Module, call: ast.Call, *, is_certain: bool) -> Option | None:
    """Return the option that a call of `add_argument` adds, or None if its flags are computed or it has `**`."""
    flags = tuple(text_of(node) or "" for node in call.args)
    if not flags or not all(flags) or any(keyword.arg is None for keyword in call.keywords):
        return None
    literals, expressions = _keywords(module, call)
    return Option(flags, line=call.lineno, is_certain=is_certain, literals=literals, expressions=expressions)


def _keywords(module: Module, call: ast.Call) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a call's keywords in two groups: literals with their values, and the rest with dotted names."""
    literals = {}
    expressions = {}
    for keyword in call.keywords:
        try:
            literals[keyword.arg or "**"] = ast.literal_eval(keyword.value)
        except (ValueError, TypeError):
            expressions[keyword.arg or "**"] = module.dotted(keyword.value)
    return literals, expressions
