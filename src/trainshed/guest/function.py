"""Runs one call of a `trainshed.remote` function as a job's script, and leaves its outcome for the caller.

1. It reads the call, which is the pickled function with its arguments, from hyperparameters or a channel.
2. It calls the function.
3. It writes the outcome, which is the pickled value or exception, into the job's output folder.

A call and an outcome each travel in an envelope: an HMAC, a line of JSON (the header) and pickled data. The HMAC
is a signature with the job's key. Loading a pickle runs code, so neither side loads one that is not signed.
The caller's side, `client/function/`, imports this module for that format.

Under a launcher such as torchrun, several processes run the call. Each has a number, its rank. Only rank 0's
value is kept, but every rank reports its failure.

The agent copies this file alone into a folder for the job to run, so it imports no other file of ours. Its parts
are the envelope, the running of the call, and the pickling of an exception. Modules that only a failure needs are
imported where they are used, to keep the start quick.
"""

from __future__ import annotations

import base64
import faulthandler
import hmac
import io
import json
import os
import pickle
import sys
import time
import types
import zlib
from typing import Any, NamedTuple

# How a call arrives. A small one is cut into hyperparameters, each named by this prefix and a number.
CALL_PIECE = "sagemaker_function_call_"
# One that is too large for the request is the file CALL_FILE in the channel CALL_CHANNEL.
CALL_CHANNEL = "function_call"
CALL_FILE = "call"
KEY_FILE = "function.key"  # In /opt/ml/input/config. It holds the key that signs the envelopes.
# A hyperparameter with the options for smspark-submit. The agent reads it.
SPARK_PARAMETER = "sagemaker_function_spark"

# How an outcome leaves. Rank 0 writes this file. Another rank writes ".function-outcome-<rank>", and only if it fails.
OUTCOME_FILE = ".function-outcome"
# This line precedes a failure's traceback in the log. The client stops showing the log there, and raises the exception.
FAILURE_MARK = "[trainshed] The call failed.\n"

IN_FUNCTION_VARIABLE = "TRAINSHED_IN_FUNCTION"  # Tells the client library that it runs inside a call.
RANKED_VARIABLE = "TRAINSHED_FUNCTION_RANKED"  # Set by the agent if a launcher gives each process its RANK.
PYTHON = "{}.{}".format(*sys.version_info)  # Such as "3.11". A pickled function needs the same on both sides.

_MAC_BYTES = 32  # The length of an HMAC with SHA-256.
_STDERR = 2  # The descriptor reaches the log even if the function has replaced `sys.stderr`.


class Tampered(Exception):
    """An envelope's HMAC does not match."""


class _Problem(Exception):
    """A failure that leaves no exception of the function's for the caller to raise.

    The call cannot be loaded, the function calls `sys.exit`, or its outcome cannot be pickled. `kind` is a fixed word,
    for which `client/function/outcome.py` has a message.
    """

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(f"{kind.replace('_', ' ')}: {detail}" if detail else kind)
        self.header = {"problem": kind, "detail": detail}


class _Call(NamedTuple):
    """A call, as it comes out of its envelope."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The functions and classes of the caller's script (its `__main__`) that the call uses, by name.
    callers_main: dict[str, Any]
    origins: dict[str, str]  # For each uploaded file or folder, its path on the caller's machine.


class _Outcome(NamedTuple):
    """What the caller gets back."""

    failure: dict[str, Any]  # The envelope's header. It says what went wrong, and is empty if nothing did.
    pickled: bytes  # The value or the exception. It is empty after a `_Problem`.


def seal(key: str, purpose: str, header: dict[str, Any], pickled: bytes) -> bytes:
    """Return an envelope. `purpose` is signed too, so that a call cannot be passed off as an outcome."""
    line = json.dumps(header).encode() + b"\n"
    mac = hmac.new(key.encode(), purpose.encode() + line, "sha256")
    mac.update(pickled)
    return b"".join((mac.digest(), line, pickled))


def unseal(key: str, purpose: str, envelope: bytes) -> tuple[dict[str, Any], io.BytesIO]:
    """Return the header and a stream at the pickle. Nothing is parsed before the HMAC is checked."""
    mac = hmac.new(key.encode(), purpose.encode(), "sha256")
    mac.update(memoryview(envelope)[_MAC_BYTES:])
    if not hmac.compare_digest(mac.digest(), envelope[:_MAC_BYTES]):
        raise Tampered
    stream = io.BytesIO(envelope)
    stream.seek(_MAC_BYTES)
    return json.loads(stream.readline()), stream


def describe_error(error: BaseException) -> str:
    """Return the exception's type and message, as a traceback's last line has them."""
    import traceback

    return "".join(traceback.format_exception_only(type(error), error)).strip()


def main() -> int:
    """Run the call, write its outcome, and return the exit code."""
    _prepare_process()
    key = _read_config(KEY_FILE)
    rank = os.environ["RANK"] if os.environ.get(RANKED_VARIABLE) else "0"
    outcome_name = OUTCOME_FILE if rank == "0" else f"{OUTCOME_FILE}-{rank}"
    outcome_path = os.path.join(os.environ["SM_OUTPUT_DATA_DIR"], outcome_name)
    os.environ[IN_FUNCTION_VARIABLE] = "1"
    first_pid = os.getpid()

    try:
        outcome = _run(key, keeps_value=rank == "0")
    except _Problem as problem:
        failure = {**problem.header, "traceback": _log_traceback(problem.__cause__ or problem)}
        outcome = _Outcome(failure, pickled=b"")
    if outcome.failure:
        # If several ranks fail, the caller goes by the time to choose which failure to raise.
        outcome.failure.update(rank=int(rank), failed_at=time.time())

    # A child that the function forked may come back here too, and writes nothing.
    is_first_process = os.getpid() == first_pid
    caller_wants_outcome = bool(outcome.failure) or rank == "0"
    if is_first_process and caller_wants_outcome:
        _write_outcome(outcome_path, key, outcome)
        _name_lingering_threads()
    return 1 if outcome.failure else 0


def _prepare_process() -> None:
    """Clean the import path, and have each printed line and any crash reach the log at once."""
    # Python put this folder first, where this file would hide a function.py of the user's.
    own_folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != own_folder]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    faulthandler.enable()


def _read_config(name: str) -> str:
    with open(os.path.join(os.environ["SM_INPUT_CONFIG_DIR"], name), encoding="utf-8") as file:
        return file.read()


def _run(key: str, *, keeps_value: bool) -> _Outcome:
    """Load the call and make it. Without `keeps_value`, None is pickled in place of the function's value."""
    call = _load_call(key)
    # The paths are made absolute now, since the function may change the working folder.
    origins = {os.path.abspath(name): path for name, path in call.origins.items()}
    _replace_main_module(call.callers_main)
    try:
        value = call.function(*call.args, **call.kwargs)
    except SystemExit as error:
        raise _Problem("exit", repr(error.code)) from error
    except BaseException as error:
        if error.__traceback__:
            # Drop this frame, so that the traceback starts in the user's function.
            error.__traceback__ = error.__traceback__.tb_next
        pickled = _pickle_exception(error, origins)
        failure = {"raised": describe_error(error), "traceback": _log_traceback(error)}
        return _Outcome(failure, pickled)
    try:
        return _Outcome(failure={}, pickled=_borrow("cloudpickle").dumps(value if keeps_value else None))
    except Exception as error:
        raise _Problem("unpicklable_result", f"{type(value).__name__}: {describe_error(error)}") from error


def _load_call(key: str) -> _Call:
    """Check the call's signature and its version of Python, and unpickle it."""
    try:
        header, stream = unseal(key, "call", _read_call())
    except Tampered:
        raise _Problem("tampered") from None
    if header["python"] != PYTHON:
        raise _Problem("other_python", f"Python {PYTHON} at {sys.executable}")
    _borrow("cloudpickle")  # The pickle imports it by name, and must find the agent's copy.
    unpickler = pickle.Unpickler(stream)  # The stream holds two pickles, one after the other.
    try:
        function, args, kwargs = unpickler.load()
        callers_main = unpickler.load()
    except Exception as error:
        raise _Problem("unloadable_call", describe_error(error)) from error
    return _Call(function, args, kwargs, callers_main, header["origins"])


def _read_call() -> bytes:
    """Return the call's envelope, from its channel or else from the hyperparameters that hold its pieces."""
    folder = os.environ.get(f"SM_CHANNEL_{CALL_CHANNEL.upper()}")
    if folder:
        with open(os.path.join(folder, CALL_FILE), "rb") as file:
            return file.read()
    values = json.loads(_read_config("hyperparameters.json"))
    pieces = [values[name] for name in sorted(values) if name.startswith(CALL_PIECE)]
    try:
        # Each piece is a JSON string. Joined, they are the envelope, compressed and then in base64.
        encoded = "".join(json.loads(piece) for piece in pieces)
        return zlib.decompress(base64.b64decode(encoded))
    except (ValueError, zlib.error):
        raise _Problem("tampered") from None


def _borrow(name: str) -> Any:
    """Import the copy of a library that the agent provides, so that both ends of a pickle have one version.

    If the job's own copy is loaded already, it is dropped from `sys.modules` first.
    """
    lent = os.environ["TRAINSHED_LENT_MODULES"]  # The folder with the agent's copies.
    present: Any = sys.modules.get(name)
    is_other_copy_loaded = hasattr(present, "__file__") and not str(present.__file__).startswith(lent)
    if is_other_copy_loaded:
        for loaded in [module for module in sys.modules if module.partition(".")[0] == name]:
            del sys.modules[loaded]
    sys.path.insert(0, lent)
    try:
        return __import__(name)
    finally:
        sys.path.remove(lent)


def _replace_main_module(callers_main: dict[str, Any]) -> None:
    """Put a module with the caller's functions and classes in the place of `__main__`.

    Plain pickle, as in `torch.save` and multiprocessing, looks there for whatever a script has defined.
    """
    module = types.ModuleType("__main__")
    # A process that multiprocessing spawns starts by running `__main__.__file__`. The end of this file serves it.
    vars(module).update(callers_main, __file__=__file__)
    sys.modules["__main__"] = module


def _log_traceback(error: BaseException) -> str:
    """Put the traceback in the log, for `trainshed why`, and return it."""
    import contextlib

    text = _traceback_text(error)
    with contextlib.suppress(OSError, ValueError, AttributeError):  # The function may have closed stdout.
        sys.stdout.flush()
    with contextlib.suppress(OSError), open(_STDERR, "wb", closefd=False) as log:
        log.write((FAILURE_MARK + text).encode(errors="backslashreplace"))
    return text


def _traceback_text(error: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception(type(error), error, error.__traceback__))


def _write_outcome(path: str, key: str, outcome: _Outcome) -> None:
    """Write the outcome's envelope, so that it is there whole or not at all."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path + ".part", "wb") as file:
        file.write(seal(key, "outcome", outcome.failure, outcome.pickled))
    os.replace(path + ".part", path)


def _name_lingering_threads() -> None:
    """Name in the log each thread that Python will wait for at exit, which would look like a hang."""
    threading = sys.modules.get("threading")
    # The threads of a ThreadPoolExecutor are told to end at exit. Only this private table lists them.
    pool_threads = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    if threading is None:
        return
    for thread in threading.enumerate():
        ends_at_exit = thread.daemon or thread.name == "MainThread" or thread in pool_threads
        if not ends_at_exit:
            remark = f"[trainshed] The function has ended, and the job waits for its thread {thread.name}.\n"
            os.write(_STDERR, remark.encode(errors="backslashreplace"))


# The rest of the functions carry an exception to the caller. Plain pickle would drop its traceback and its chain,
# which is the exceptions that led to it. To "reduce" a value is to tell pickle which call makes it again.


def _pickle_exception(error: BaseException, origins: dict[str, str]) -> bytes:
    """Pickle the exception with its chain and tracebacks, or raise _Problem.

    `origins` maps the job's paths to the caller's, for the tracebacks.
    """
    pickler_class = _exception_pickler_class(origins)

    def dumps() -> bytes:
        output = io.BytesIO()
        pickler_class(output).dump(error)
        return output.getvalue()

    earlier = error.__cause__ or error.__context__
    try:
        return dumps()
    except Exception as failure:
        if earlier is None:
            raise _Problem("unpicklable_exception", describe_error(failure)) from error
    # What cannot be pickled may be an earlier exception of the chain, so try again without those.
    try:
        _replace_chain_with_text(error, earlier)
        return dumps()
    except Exception as failure:
        raise _Problem("unpicklable_exception", describe_error(failure)) from error


def _exception_pickler_class(origins: dict[str, str]) -> Any:
    """Return a subclass of cloudpickle's Pickler that keeps exceptions and tracebacks whole."""
    cloudpickle = _borrow("cloudpickle")
    tblib = _borrow("tblib")  # It copies a traceback into objects that can be pickled.

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined,misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, BaseException):
                return _reduce_exception(value)
            if isinstance(value, types.TracebackType):
                return _reduce_traceback(tblib.Traceback(value), origins)
            return super().reducer_override(value)

    return Pickler


def _replace_chain_with_text(error: BaseException, earlier: BaseException) -> None:
    """Replace `earlier`, which led to the error, with a RuntimeError whose message is its traceback."""
    stand_in = RuntimeError(f"This exception could not be pickled:\n{_traceback_text(earlier).rstrip()}")
    error.__context__ = stand_in
    if error.__cause__:
        error.__cause__ = stand_in


def _reduce_exception(error: BaseException) -> tuple[Any, ...]:
    """Return how to pickle the exception, with its chain, traceback and notes."""
    kind = type(error)
    # `__reduce__` gives what to call, its arguments, and perhaps a state, which is usually the exception's `__dict__`.
    reduced: Any = error.__reduce__()
    make, arguments, *rest = reduced
    own_state = rest[0] if rest else None
    names = ["__cause__", "__context__", "__suppress_context__", "__traceback__", "__notes__"]
    # By default, pickle makes an exception again with `kind(*error.args)`. That fails for a class such as one whose
    # `__init__(self, path, line)` passes a single message to its base. So an `__init__` written in Python is skipped,
    # and the slots that it would set are carried too. A class with a `__reduce__` of its own needs no such help.
    has_python_init = isinstance(kind.__init__, types.FunctionType)
    has_python_reduce = isinstance(kind.__reduce__, types.FunctionType)
    if has_python_init and not has_python_reduce:
        make = _exception_without_init
        arguments = (kind, arguments)
        names += [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    attributes = {name: getattr(error, name) for name in names if hasattr(error, name)}
    # Pickle's order: a maker, its arguments, the state, list items, dict items, and what sets the state.
    return make, arguments, (own_state, attributes), None, None, _restore_exception


def _reduce_traceback(first_step: Any, origins: dict[str, str]) -> tuple[Any, ...]:
    """Return how to pickle tblib's copy of a traceback, in which each step has one frame and links to the next.

    The steps go as a flat list, since pickle recurses along links, and a RecursionError's are too many for that.
    """
    steps = []
    step = first_step
    while step:
        code = step.tb_frame.f_code
        code.co_filename = _callers_path(code.co_filename, origins)
        steps.append(step)
        step = vars(step).pop("tb_next", None)  # Unlinks this step, and moves to the next.
    return _rebuild_traceback, (steps,)


def _callers_path(path: str, origins: dict[str, str]) -> str:
    """Return where an uploaded file is on the caller's machine, so that a traceback shows its source there."""
    for uploaded, origin in origins.items():
        if f"{path}/".startswith(f"{uploaded}/"):
            return origin + path[len(uploaded) :]
    return path


# The next three run in the caller, as it loads the pickle. In a job their `__module__` is "__main__", and
# cloudpickle puts the code of such functions into the pickle.


def _exception_without_init(kind: Any, arguments: tuple[Any, ...]) -> Any:
    """Make an exception of the class `kind` with only its built-in base's `__init__`."""
    error = kind.__new__(kind, *arguments)
    inits = (base.__init__ for base in kind.__mro__ if issubclass(base, BaseException))
    built_in_init = next(init for init in inits if not isinstance(init, types.FunctionType))
    built_in_init(error, *arguments)
    return error


def _restore_exception(error: BaseException, state: tuple[Any, dict[str, Any]]) -> None:
    """Give the exception the state that `_reduce_exception` took from it."""
    own_state, attributes = state
    if own_state:
        error.__setstate__(own_state)
    for name, value in attributes.items():
        object.__setattr__(error, name, value)


def _rebuild_traceback(steps: list[Any]) -> Any:
    """Return a real traceback from the steps of `_reduce_traceback`, linking them from the last to the first."""
    chain = None
    for step in reversed(steps):
        step.tb_next = None
        link = step.as_traceback()
        link.tb_next = chain
        chain = link
    return chain


if __name__ == "__main__":
    sys.exit(main())
elif __name__ == "__mp_main__":  # In a process that multiprocessing has spawned for the function.
    # That process takes this module for the script, and looks up the caller's classes and functions in it.
    _callers_main = _load_call(_read_config(KEY_FILE)).callers_main
    globals().update(_callers_main)
