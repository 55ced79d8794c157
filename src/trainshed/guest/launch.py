"""Turns a fork of the job's first process (init.py) into one of the job's commands.

`begin` gives the fork the command's streams and folder. A cold start then ends in exec, which replaces the
process with the program. In a warm start, `run_warm` runs the script in this interpreter instead, which has
the job's packages imported already.
"""

from __future__ import annotations

import builtins
import fcntl
import importlib.machinery
import os
import signal
import sys
import termios
import types
from contextlib import suppress
from typing import Any, NamedTuple

# When memory runs out, the kernel kills the process with the highest "OOM score". A job adds this to its score,
# so that it is killed before the service. It is the most that Linux allows, because in a Kubernetes pod the
# service may have inherited almost as much.
JOB_OOM_SCORE_ADJ = 1000
_CANNOT_START = 127  # The exit code that shells give for a command that is not found.
_INTERRUPTED = 128 + signal.SIGINT  # The exit code that shells give for a command that Ctrl-C ended.


class PythonTarget(NamedTuple):
    """The script or module that a Python command runs, with its arguments."""

    name: str  # Of a script, or of a module.
    is_module: bool
    arguments: list[str]


def begin(command: dict[str, Any], streams: list[int], failure_pipe: int, *, warm: bool) -> None:
    """Turn this fork into the command, or for a warm start return, ready for `run_warm`.

    `command` has the keys `argv`, `cwd` and `variables`. `streams` are the descriptors that become stdin,
    stdout and stderr. If the command cannot start, the reason is written to `failure_pipe`.
    """
    try:
        os.setsid()  # Makes a process group, so that the command and its children can be killed together.
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for stream in set(streams) - {0, 1, 2}:
            os.close(stream)
        if os.isatty(0):  # Make it the command's controlling terminal, so that Ctrl-C works in a shell.
            with suppress(OSError):
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write(str(JOB_OOM_SCORE_ADJ))
        os.chdir(command["cwd"])
        if warm:
            os.close(failure_pipe)
            return
        reset_ignored_signals()
        os.execvpe(command["argv"][0], command["argv"], command["variables"])
    except BaseException as error:
        os.write(failure_pipe, (getattr(error, "strerror", None) or repr(error)).encode())
        os._exit(_CANNOT_START)


def reset_ignored_signals() -> None:
    """Give each ignored signal its default action again.

    An ignored signal stays ignored across exec, so a job would inherit that from Python, or from `nohup`.
    """
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def python_target(argv: list[str]) -> PythonTarget | None:
    """Return what a plain Python command runs, or None for any other command.

    The plain forms are `python train.py ARGS`, `python -- train.py ARGS` and `python -m train ARGS`.
    """
    words = argv[2:] if argv[1:2] == ["--"] else argv[1:]
    if argv[1:2] == ["-m"] and len(words) > 1:
        return PythonTarget(words[1], is_module=True, arguments=words[2:])
    if words and words[0].endswith(".py") and not words[0].startswith("-"):
        return PythonTarget(words[0], is_module=False, arguments=words[1:])
    return None


def first_path_entry(command: dict[str, Any]) -> str:
    """Return the folder that Python would put first on `sys.path` for the command."""
    target = python_target(command["argv"])
    assert target is not None
    if target.is_module:
        return str(command["cwd"])
    return os.path.dirname(os.path.realpath(os.path.join(command["cwd"], target.name)))


def compile_script(path: str) -> types.CodeType:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


def run_warm(command: dict[str, Any], compiled: dict[str, types.CodeType]) -> None:
    """Run the command's script or module as `__main__`, as a new interpreter would.

    `compiled` has the scripts that are compiled already, by path. The caller then lets this interpreter end.
    """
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
            # Python makes a script's `__file__` absolute only from 3.9 on.
            path = os.path.abspath(name) if sys.version_info >= (3, 9) else name
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(compiled.get(path) or compile_script(path), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        # Leave out this file's frames, so that the traceback is the one that a cold start prints.
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1)
