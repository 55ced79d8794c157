"""Runs one call of a `trainshed.remote` function as a job's script, and leaves its outcome for the caller.

1. It reads the call, which is the pickled function with its arguments, from hyperparameters or a channel.
2. It calls the function.
3. It writes the outcome, which is the pickled value or exception, into the job's output folder.

A call and an outcome each travel in an envelope: an HMAC, a line of JSON (the header) and a pickle. The HMAC
is a signature with the job's key. Loading a pickle runs code, so neither side loads one that is not signed.
The client imports this module for that format.

Under a launcher such as torchrun, several processes run the call. Each has a number, its rank. Only rank 0's
value is kept.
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
from typing import Any

CALL_CHANNEL = "function_call"  # Carries a call that is too large for the request.
CALL_FILE = "call"
CALL_PIECE = "sagemaker_function_call_"  # With a number: a hyperparameter that carries part of a call.
KEY_FILE = "function.key"  # In /opt/ml/input/config. It holds the key that signs the envelopes.
OUTCOME_FILE = ".function-outcome"  # Under a launcher, other ranks than 0 add "-<rank>", if they fail.
IN_FUNCTION_VARIABLE = "TRAINSHED_IN_FUNCTION"  # Tells the client library that it runs inside a call.
RANKED_VARIABLE = "TRAINSHED_FUNCTION_RANKED"  # Set when a launcher has set RANK.
SPARK_PARAMETER = "sagemaker_function_spark"  # The options for smspark-submit.
# What follows this in the log reaches the caller as an exception.
FAILURE_MARK = "[trainshed] The call failed.\n"
PYTHON = "{}.{}".format(*sys.version_info)

_MAC_BYTES = 32


class Tampered(Exception):
    """An envelope's HMAC does not match."""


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


class _Problem(Exception):
    """A failure that is not the function's own: the call cannot be loaded, or its outcome cannot be pickled.

    `kind` is a fixed word, for which the client has a message.
    """

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(f"{kind.replace('_', ' ')}: {detail}" if detail else kind)
        self.header = {"problem": kind, "detail": detail}


def main() -> int:
    """Run the call, write its outcome, and return the exit code."""
    # Python put this folder first, where this file would hide a function.py of the user's.
    own_folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != own_folder]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    faulthandler.enable()
    key = _read_config(KEY_FILE)
    rank = os.environ["RANK"] if os.environ.get(RANKED_VARIABLE) else "0"
    outcome_name = OUTCOME_FILE if rank == "0" else f"{OUTCOME_FILE}-{rank}"
    outcome_path = os.path.join(os.environ["SM_OUTPUT_DATA_DIR"], outcome_name)
    os.environ[IN_FUNCTION_VARIABLE] = "1"
    pid = os.getpid()

    try:
        header, pickled = _run(key, keeps_value=rank == "0")
    except _Problem as problem:
        header = {**problem.header, "traceback": _report(problem.__cause__ or problem)}
        pickled = b""
    has_failed = bool(header)  # A value's header is empty.
    if has_failed:
        header.update(rank=int(rank), failed_at=time.time())
    # A child that the function forked may come back here too, and writes nothing.
    if os.getpid() == pid and (has_failed or rank == "0"):
        os.makedirs(os.path.dirname(outcome_path), exist_ok=True)
        with open(outcome_path + ".part", "wb") as file:
            file.write(seal(key, "outcome", header, pickled))
        os.replace(outcome_path + ".part", outcome_path)
        _name_lingering_threads()
    return 1 if has_failed else 0


def _name_lingering_threads() -> None:
    """Name in the log each thread that Python will wait for at exit, which would look like a hang."""
    threading = sys.modules.get("threading")
    # The threads of a ThreadPoolExecutor are told to end at exit.
    pool_threads = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    if threading is None:
        return
    for thread in threading.enumerate():
        ends_at_exit = thread.daemon or thread.name == "MainThread" or thread in pool_threads
        if not ends_at_exit:
            remark = f"[trainshed] The function has ended, and the job waits for its thread {thread.name}.\n"
            os.write(2, remark.encode(errors="backslashreplace"))


def _read_config(name: str) -> str:
    with open(os.path.join(os.environ["SM_INPUT_CONFIG_DIR"], name), encoding="utf-8") as file:
        return file.read()


def _read_call() -> bytes:
    """Return the call's envelope, from its channel or else from the hyperparameters that hold its pieces."""
    folder = os.environ.get(f"SM_CHANNEL_{CALL_CHANNEL.upper()}")
    if folder:
        with open(os.path.join(folder, CALL_FILE), "rb") as file:
            return file.read()
    values = json.loads(_read_config("hyperparameters.json"))
    pieces = [values[name] for name in sorted(values) if name.startswith(CALL_PIECE)]
    try:
        return zlib.decompress(base64.b64decode("".join(map(json.loads, pieces))))
    except (ValueError, zlib.error):
        raise _Problem("tampered") from None


def _load_call(key: str) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """Return the call's header and its two pickled values.

    The first value is (function, args, kwargs). The second has, by name, what those use of the caller's `__main__`.
    """
    try:
        header, stream = unseal(key, "call", _read_call())
    except Tampered:
        raise _Problem("tampered") from None
    if header["python"] != PYTHON:
        raise _Problem("other_python", f"Python {PYTHON} at {sys.executable}")
    _borrow("cloudpickle")  # The pickle imports it by name, and must find the lent copy.
    unpickler = pickle.Unpickler(stream)
    try:
        return header, unpickler.load(), unpickler.load()
    except Exception as error:
        raise _Problem("unloadable_call", describe_error(error)) from error


def _run(key: str, *, keeps_value: bool) -> tuple[dict[str, Any], bytes]:
    """Return the outcome's header, which is empty for a value, and its pickle.

    Without `keeps_value`, None is pickled in place of the function's value.
    """
    header, (function, args, kwargs), callers_main = _load_call(key)
    # For each uploaded file or folder, by its path here: its path on the caller's machine.
    origins = {os.path.abspath(name): path for name, path in header["origins"].items()}
    # Plain pickle, as in `torch.save` and multiprocessing, finds a script's classes and functions by name.
    sys.modules["__main__"] = types.ModuleType("__main__")
    vars(sys.modules["__main__"]).update(callers_main, __file__=__file__)
    try:
        value = function(*args, **kwargs)
    except SystemExit as error:
        raise _Problem("exit", repr(error.code)) from error
    except BaseException as error:
        if error.__traceback__:
            error.__traceback__ = error.__traceback__.tb_next  # Without this frame.
        pickled = _pickle_exception(error, origins)
        return {"raised": describe_error(error), "traceback": _report(error)}, pickled
    try:
        return {}, _borrow("cloudpickle").dumps(value if keeps_value else None)
    except Exception as error:
        raise _Problem("unpicklable_result", f"{type(value).__name__}: {describe_error(error)}") from error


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


def _format(error: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception(type(error), error, error.__traceback__))


def _report(error: BaseException) -> str:
    """Put the traceback in the log, for `trainshed why`, and return it."""
    import contextlib

    text = _format(error)
    with contextlib.suppress(OSError, ValueError, AttributeError):  # The function may have closed them.
        sys.stdout.flush()
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as log:
        log.write((FAILURE_MARK + text).encode(errors="backslashreplace"))
    return text


def _pickle_exception(error: BaseException, origins: dict[str, str]) -> bytes:
    """Pickle the exception with its chain and tracebacks.

    `origins` has the caller's path for each uploaded file or folder, so that its traceback has source.

    If the first try fails, the exception that led to this one is replaced by its text, for a second try.
    Raises _Problem if that fails too, or if there is no such exception.
    """
    cloudpickle = _borrow("cloudpickle")
    tblib = _borrow("tblib")

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined,misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, BaseException):
                return _reduce_exception(value)
            if not isinstance(value, types.TracebackType):
                return super().reducer_override(value)
            # As a list: a nested chain of a RecursionError's depth could not be pickled.
            steps = []
            step = tblib.Traceback(value)
            while step:
                code = step.tb_frame.f_code
                for uploaded, origin in origins.items():
                    if f"{code.co_filename}/".startswith(f"{uploaded}/"):
                        code.co_filename = origin + code.co_filename[len(uploaded) :]
                        break
                steps.append(step)
                step = vars(step).pop("tb_next", None)  # Unlinks this step, and moves to the next.
            return _rebuild_traceback, (steps,)

    def dumps() -> bytes:
        output = io.BytesIO()
        Pickler(output).dump(error)
        return output.getvalue()

    earlier = error.__cause__ or error.__context__
    try:
        try:
            return dumps()
        except Exception:
            if earlier is None:
                raise
        # The fault may lie further down the chain, which can travel as text.
        stand_in = RuntimeError(f"This exception could not be pickled:\n{_format(earlier).rstrip()}")
        error.__context__ = stand_in
        if error.__cause__:
            error.__cause__ = stand_in
        return dumps()
    except Exception as failure:
        raise _Problem("unpicklable_exception", describe_error(failure)) from error


def _reduce_exception(error: BaseException) -> tuple[Any, ...]:
    """Return how to pickle the exception. Pickle's own way drops the chain, and calls `__init__` wrongly."""
    kind = type(error)
    reduced: Any = error.__reduce__()
    make, arguments, *rest = reduced
    own_state = rest[0] if rest else None
    names = ["__cause__", "__context__", "__suppress_context__", "__traceback__", "__notes__"]
    # An `__init__` written in Python may take other arguments than those that the built-in `__reduce__` gives.
    has_python_init = isinstance(kind.__init__, types.FunctionType)
    has_python_reduce = isinstance(kind.__reduce__, types.FunctionType)
    if has_python_init and not has_python_reduce:
        make = _exception_without_init
        arguments = (kind, arguments)
        names += [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    attributes = {name: getattr(error, name) for name in names if hasattr(error, name)}
    # Pickle's order: a maker, its arguments, the state, list items, dict items, and what sets the state.
    return make, arguments, (own_state, attributes), None, None, _restore_exception


# The next three run in the caller, as it loads the pickle. This module is `__main__` in a job, so cloudpickle
# puts their code into the pickle.


def _exception_without_init(kind: Any, arguments: tuple[Any, ...]) -> Any:
    """Make an exception of the class `kind` with only its built-in base's `__init__`."""
    error = kind.__new__(kind, *arguments)
    inits = (base.__init__ for base in kind.__mro__ if issubclass(base, BaseException))
    built_in_init = next(init for init in inits if not isinstance(init, types.FunctionType))
    built_in_init(error, *arguments)
    return error


def _restore_exception(error: BaseException, state: tuple[Any, dict[str, Any]]) -> None:
    own_state, attributes = state
    if own_state:
        error.__setstate__(own_state)
    for name, value in attributes.items():
        object.__setattr__(error, name, value)


def _rebuild_traceback(steps: list[Any]) -> Any:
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
    _callers_main = _load_call(_read_config(KEY_FILE))[-1]
    globals().update(_callers_main)
