"""Pickles the call of a remote function, and unpickles what comes back.

A remote function is one that `remote` has wrapped, so that it runs as a job. `call.py` sends the pickles, and
`guest/function.py` loads them in the job.
"""

import dis
import inspect
import io
import marshal
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

import cloudpickle

from trainshed.client.errors import RemoteFunctionError
from trainshed.guest.function import describe_error

# The functions that `remote` has made. In a job, each stands for the function that it wraps.
WRAPPERS: "weakref.WeakSet[Callable[..., Any]]" = weakref.WeakSet()


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the plain function inside one that `remote` has made, and any other as it is."""
    is_wrapper = isinstance(function, types.FunctionType) and function in WRAPPERS
    return vars(function)["wrapped_func"] if is_wrapper else function


def name_of(function: object) -> str:
    function = getattr(function, "func", function)  # Of a partial.
    return str(getattr(function, "__name__", type(function).__name__))


def check_function(function: object) -> None:
    """Raise TypeError unless it is a function whose result can leave a job."""
    if not callable(function):
        raise TypeError(f"A {type(function).__name__} is not a function. Settings go by keyword.")
    lazy_kinds = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(is_kind(function) for is_kind in lazy_kinds):
        raise TypeError(
            f"{name_of(function)}() is a generator or a coroutine, which cannot leave its job. Wrap it in a "
            "function that runs it and returns the values."
        )


def check_arguments(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Raise TypeError if the arguments do not fit the function's signature."""
    try:
        # Not through `__wrapped__`: a decorator may supply some of the arguments.
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name_of(function)}(): {error}") from None


def pickle_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[bytes, set[str]]:
    """Return two pickles in a row, and the modules that the call may import.

    The first pickle is the call. The second holds, by name, the functions and classes of the caller's `__main__`
    that the call uses. The job puts those into its own `__main__`, where plain pickle looks for them, as in
    `torch.save` and multiprocessing.
    """
    try:
        return _dump((function, args, kwargs))
    except Exception as error:
        raise _pickling_error(function, args, kwargs, error) from error


def load(stream: IO[bytes]) -> Any:
    """Unpickle a job's value or exception."""
    return _Unpickler(stream).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that also notes what the job will need.

    `modules` collects the modules that the pickle may import, and `of_main` the functions and classes of
    `__main__` that are in it.
    """

    def __init__(self, output: IO[bytes]) -> None:
        super().__init__(output)
        self.modules: set[str] = set()
        self.of_main: dict[str, object] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType) and value in WRAPPERS:
            # Unpickling calls `next` on this iterator, and so gets the plain function in the wrapper's place.
            return next, (iter([unwrapped(value)]),)
        if isinstance(value, types.CodeType):
            # cloudpickle drops the file's name, without which a traceback has no source.
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif reduced is not NotImplemented:  # cloudpickle sends its code, and not just its name.
            if isinstance(value, types.FunctionType | type) and value.__module__ == "__main__":
                self.of_main[value.__qualname__] = value
            if isinstance(value, types.FunctionType):
                self.modules.update(_imports(value.__code__, value.__globals__.get("__package__") or ""))
        elif callable(value) and isinstance(module := getattr(value, "__module__", None), str):
            self.modules.add(module)
        return reduced


class _Unpickler(pickle.Unpickler):
    """An unpickler that leaves this process's own classes unchanged."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_class_setstate" or not module.startswith("cloudpickle"):
            return found
        # cloudpickle would overwrite the methods of a class from `__main__` with the job's copies, which
        # no longer see this process's globals. `_class_setstate(kind, state)` does that, so a class that is
        # defined here skips it.
        return lambda kind, state: kind if _is_defined_here(kind) else found(kind, state)


def _is_defined_here(kind: type) -> bool:
    return getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind


def _dump(value: object) -> tuple[bytes, set[str]]:
    """Return two pickles in a row, of the value and of `of_main`, and the modules that they may import."""
    output = io.BytesIO()
    pickler = _Pickler(output)
    pickler.dump(value)
    pickler.dump({name: each for name, each in pickler.of_main.items() if name.isidentifier()})
    return output.getvalue(), pickler.modules


def _imports(code: types.CodeType, package: str) -> Iterator[str]:
    """Yield the modules that the `import` statements in some code name. A relative one yields `package`."""
    opcodes = code.co_code[::2]  # Each is followed by a byte for its argument.
    if dis.opmap["IMPORT_NAME"] in opcodes:  # A quick test, which spares most code the disassembly.
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        # Two instructions before an import comes its level, which is above 0 for a relative import.
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                yield package if level.argval else step.argval
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _imports(inner, package)


def _pickling_error(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], error: Exception
) -> RemoteFunctionError:
    """Return an error that names the argument or the variable that cannot be pickled."""
    name = name_of(function)
    why = describe_error(error)
    arguments = [(str(number), value) for number, value in enumerate(args, 1)]
    arguments += [(repr(keyword), value) for keyword, value in kwargs.items()]
    for label, value in arguments:
        if not _can_pickle(value):
            return RemoteFunctionError(
                f"Argument {label} of {name}() cannot be pickled ({why}).",
                "Pass plain data, such as a path, and make the object inside the function.",
            )
    used = _variables_used_by(function)
    culprits = [key for key, value in used.items() if value is not function and not _can_pickle(value)]
    uses = f", as it uses {', '.join(map(repr, culprits))}" if culprits else ""
    return RemoteFunctionError(
        f"The function {name}() cannot be pickled{uses} ({why}).",
        "Make that object inside the function, not in a global variable.",
    )


def _variables_used_by(function: Callable[..., Any]) -> dict[str, Any]:
    """Return, by name, the globals and the enclosing functions' variables that a function's code mentions."""
    if not isinstance(function, types.FunctionType):
        return {}
    used = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    unassigned = types.CellType()  # A closure keeps each variable in a cell, which is empty until it is set.
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != unassigned:
            used[name] = cell.cell_contents
    return used


def _can_pickle(value: object) -> bool:
    try:
        _dump(value)
    except Exception:
        return False
    return True
