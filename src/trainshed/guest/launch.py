"""Turns a fork into a job's command. Cold and warm starts differ only in the last step."""

from __future__ import annotations

import atexit
import builtins
import ctypes
import fcntl
import gc
import importlib.machinery
import io
import os
import signal
import sys
import termios
import types
from contextlib import suppress
from typing import Any

from . import linux

# When memory runs out, the kernel takes the process with the highest score. The service may have inherited
# almost this much, as in a Kubernetes pod, so only the highest adjustment puts a job before it.
JOB_OOM_SCORE_ADJ = 1000
_FILE_BASE = io.IOBase.__base__


def begin(command: dict[str, Any], streams: list[int], failure: int, *, warm: bool) -> None:
    """Become the command, or for a warm start return, ready for `run_warm`. Errors go to `failure`."""
    try:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for stream in set(streams) - {0, 1, 2}:
            os.close(stream)
        if os.isatty(0):
            with suppress(OSError):
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write(str(JOB_OOM_SCORE_ADJ))
        os.chdir(command["cwd"])
        if warm:
            os.close(failure)
            return
        reset_ignored_signals()
        os.execvpe(command["argv"][0], command["argv"], command["variables"])
    except BaseException as error:
        os.write(failure, (getattr(error, "strerror", None) or repr(error)).encode())
        os._exit(127)


def reset_ignored_signals() -> None:
    """They would stay ignored across exec, and we do not know who started the service."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def python_target(argv: list[str]) -> tuple[str, bool, list[str]] | None:
    """The script or module of a plain Python command, whether it is a module, and its arguments."""
    words = argv[2:] if argv[1:2] == ["--"] else argv[1:]
    if argv[1:2] == ["-m"] and len(words) > 1:
        return words[1], True, words[2:]
    if words and words[0].endswith(".py") and not words[0].startswith("-"):
        return words[0], False, words[1:]
    return None


def first_path_entry(command: dict[str, Any]) -> str:
    target = python_target(command["argv"])
    assert target is not None
    if target[1]:
        return str(command["cwd"])
    return os.path.dirname(os.path.realpath(os.path.join(command["cwd"], target[0])))


def compile_script(path: str) -> types.CodeType:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


def run_warm(command: dict[str, Any], compiled: dict[str, types.CodeType]) -> None:
    """Do what a new interpreter would do with the command. The caller then lets this one end."""
    target = python_target(command["argv"])
    assert target is not None
    name, is_module, arguments = target
    sys.argv = ["-m" if is_module else name, *arguments]
    if sys.version_info >= (3, 10):
        sys.orig_argv = list(command["argv"])
    sys.path.insert(0, first_path_entry(command))
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if "__mp_main__" in sys.modules:  # multiprocessing's name for it, in what spawned workers send back.
        sys.modules["__mp_main__"] = main
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):  # Later ones make it only when it is asked for.
        main.__annotations__ = {}
    try:
        if is_module:
            importlib.import_module("runpy")._run_module_as_main(name)
        else:
            path = os.path.abspath(name) if sys.version_info >= (3, 9) else name
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(compiled.get(path) or compile_script(path), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)


def exit_lightly(ending: SystemExit, inherited: set[str]) -> None:
    """End as Python would, but leave the inherited modules standing: taking them down copies all of their pages.

    Returns, for an ordinary exit, if the job has left anything that only such an exit would finish.
    """
    if not isinstance(ending.code, int):
        return
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    if len(sys._current_frames()) > 1 or any(
        isinstance(getattr(sys.modules[name], "__loader__", None), importlib.machinery.ExtensionFileLoader)
        for name in sys.modules.keys() - inherited
    ):
        return
    # The frozen objects are not listed, so these are the job's.
    things: list[Any] = gc.get_objects()
    kinds = set(map(type, things))
    if any(map(_needs_finishing, kinds)) or any(
        thing.gi_frame for thing in things if type(thing) is types.GeneratorType
    ):
        return
    # Held here, no file loses its lower layer first.
    files = [thing for thing in things if _FILE_BASE in type(thing).__mro__]
    streams = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__]
    _each(streams, "flush")
    del things
    ending.__traceback__ = None
    for name in sys.modules.keys() - inherited:
        del sys.modules[name]
    gc.collect()
    _each(files, "flush")
    # gzip's have a trailer to write.
    _each([file for file in files if type(file).__module__ != "_io"], "close")
    _each([*files, *streams], "flush")
    linux.flush_c_streams()
    os._exit(ending.code)


def _needs_finishing(kind: type) -> bool:
    """An inherited module may hold on to an object with a finaliser, and a C library has its own exit."""
    return any(
        isinstance(vars(base).get("__del__"), types.FunctionType) or base is ctypes.CDLL
        for base in kind.__mro__
    )


def _each(files: list[Any], action: str) -> None:
    for file in files:
        with suppress(Exception):
            getattr(file, action)()
