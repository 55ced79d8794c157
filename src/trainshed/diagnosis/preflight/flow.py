"""Finds the imports, calls and look-ups that a script reaches whatever its input. Only these are checked.

It walks the syntax tree from the entry point, and follows imports and plain calls within the
upload. It enters no branch, loop or `try` with handlers, and stops where the script may have
ended.

A look-up is a subscript, such as `os.environ["X"]`. "The upload" is the code that was sent with the job,
and the entry point is its main script.
"""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from trainshed.diagnosis.preflight.code import Code, Import, Module, text_of

_MAX_DEPTH = 40  # Of imports and calls within one another.
_EXITS = ("sys.exit", "os._exit", "exit", "quit", "SystemExit")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class CertainStep(NamedTuple):
    """An import, call or look-up that the script is sure to reach."""

    module: Module
    node: ast.Import | ast.ImportFrom | ast.Call | ast.Subscript


def certain_steps(code: Code) -> list[CertainStep]:
    """Return the steps in the order in which they run."""
    walk = _Walk(code)
    if code.entry:
        walk.enter(code.entry, code.entry.tree)
    return walk.steps


class _Walk:
    """One pass through the code, which collects its certain steps. Each module and function is entered once."""

    def __init__(self, code: Code) -> None:
        self.steps: list[CertainStep] = []
        self._code = code
        self._entered: set[ast.AST] = set()
        self._depth = 0
        self._may_have_ended = False  # Once an exit with success may have run, no later step is certain.

    def enter(self, module: Module, scope: ast.Module | ast.FunctionDef) -> None:
        """Walk the body of a module or function, unless that has been done or lies too deep."""
        if scope not in self._entered and self._depth < _MAX_DEPTH:
            self._entered.add(scope)
            self._depth += 1
            self._block(module, scope.body)
            self._depth -= 1

    def _block(self, module: Module, statements: Sequence[ast.stmt]) -> bool:
        """Note the steps of some statements, and return whether what follows them is reached too."""
        # `all` stops at the first statement after which the next may not be reached.
        return all(not self._may_have_ended and self._statement(module, each) for each in statements)

    def _statement(self, module: Module, node: ast.stmt) -> bool:
        """Note a statement's steps, and return whether the next statement is reached too."""
        if isinstance(node, Import):
            self._import(module, node)
        elif isinstance(node, ast.ClassDef):
            self._block(module, node.body)
        elif isinstance(node, ast.If) and _is_main_test(node.test):
            return self._block(module, node.body if module is self._code.entry else node.orelse)
        elif isinstance(node, ast.With) and all(_lets_errors_pass(module, item) for item in node.items):
            for item in node.items:
                self._expression(module, item.context_expr)
            return self._block(module, node.body)
        elif isinstance(node, ast.Try) and not node.handlers:
            return self._block(module, node.body)
        elif isinstance(node, _DEFINITIONS):
            return True
        elif hasattr(node, "body") or isinstance(node, ast.Match):
            # Any other statement that has a block of its own. `match` keeps its blocks in `cases`, not in `body`.
            return self._uncertain_statement(module, node)
        else:
            self._expression(module, node)
            return not _ends_the_block(module, node)
        return True

    def _uncertain_statement(self, module: Module, node: ast.stmt) -> bool:
        """Pass over a branch, loop, `try` or `with`, and return whether the next statement is reached too."""
        # Only a condition, or what a loop goes over, is sure to be evaluated.
        if isinstance(node, ast.If | ast.While):
            self._expression(module, node.test)
        elif isinstance(node, ast.For | ast.AsyncFor):
            self._expression(module, node.iter)
        if any(_exits_with_success(module, inner) for inner in ast.walk(node)):
            self._may_have_ended = True
        is_scripts_top_level = self._depth == 1  # No `return` can leave it.
        return is_scripts_top_level or not _holds(node, ast.Return)

    def _import(self, module: Module, node: Import) -> None:
        module.note_import(node)  # Later calls are resolved through the names that it binds.
        self.steps.append(CertainStep(module, node))
        for path in self._code.imported(node, module):
            if imported := self._code.load(path, must_parse=True):
                self.enter(imported, imported.tree)

    def _expression(self, module: Module, top: ast.AST) -> None:
        """Note the calls and look-ups in the parts of an expression that are always evaluated."""
        found = []
        pending = [top]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Call | ast.Subscript):
                found.append(node)
            if isinstance(node, ast.IfExp | ast.Assert):
                pending.append(node.test)
            elif isinstance(node, ast.BoolOp):
                pending.append(node.values[0])
            elif not isinstance(node, (ast.Lambda, ast.Constant, ast.Name, *_COMPREHENSIONS)):
                pending += ast.iter_child_nodes(node)
        for node in reversed(found):  # Arguments before their call.
            self.steps.append(CertainStep(module, node))
            if isinstance(node, ast.Call):
                self._call(module, node)

    def _call(self, module: Module, node: ast.Call) -> None:
        """Follow a call into a plain function of the upload."""
        owner, dot, name = module.dotted(node.func).rpartition(".")
        if dot:
            path = self._code.locate(owner, module) if owner.strip(".") else None
            found = self._code.load(path) if path and path.endswith(".py") else None
            if found is None:
                return
            module = found
        function = module.functions.get(name)
        if function is None or function in self._entered or function.decorator_list:
            return
        # Calling a generator runs none of its body. Searching the source first saves most walks of the tree.
        is_generator = b"yield" in module.source and _holds(function, ast.Yield, ast.YieldFrom)
        if not is_generator:
            self.enter(module, function)


def _ends_the_block(module: Module, node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        name = module.dotted(node.value.func)
        return name in _EXITS or name.startswith("os.exec")
    return isinstance(node, ast.Return | ast.Raise)


def _exits_with_success(module: Module, node: ast.AST) -> bool:
    """Return whether `node` exits with success. After any other exit the job has failed anyway."""
    if not isinstance(node, ast.Call) or module.dotted(node.func) not in _EXITS:
        return False
    # Success is no argument, or a false constant such as 0 or None.
    return all(isinstance(code, ast.Constant) and not code.value for code in node.args)


def _is_main_test(test: ast.expr) -> bool:
    """Return whether a condition is `__name__ == "__main__"`, either way round."""
    if not isinstance(test, ast.Compare) or [type(each) for each in test.ops] != [ast.Eq]:
        return False
    sides = (test.left, test.comparators[0])
    return {text_of(side) or getattr(side, "id", None) for side in sides} == {"__name__", "__main__"}


def _lets_errors_pass(module: Module, item: ast.withitem) -> bool:
    """Return whether a context manager is one of those known not to swallow exceptions."""
    manager = item.context_expr
    name = module.dotted(manager.func) if isinstance(manager, ast.Call) else ""
    return name in ("open", "torch.no_grad", "mlflow.start_run", "tempfile.TemporaryDirectory")


def _holds(node: ast.AST, *kinds: type[ast.AST]) -> bool:
    """Return whether a node of one of these types lies anywhere within `node`."""
    return any(isinstance(inner, kinds) for inner in ast.walk(node))
