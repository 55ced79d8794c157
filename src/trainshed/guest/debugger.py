"""Lets pdb talk to `trainshed debug` in a job, which has no terminal.

startup.py calls `patch` when the job imports pdb. A thread that then stops at a breakpoint listens on a Unix
socket in the job's folder, and says so in the log. `trainshed debug` connects to that socket, and is pdb's
input and output until the user continues. If nobody connects in time, the thread goes on.
"""

from __future__ import annotations

import functools
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType, ModuleType
from typing import Any, TextIO

from .agent_variables import BREAKPOINT_WAIT, JOB_FOLDER, JOB_NAME

PAUSED = "trainshed: Paused in the debugger"  # Opens the line that says so in the log.
SOCKET_PREFIX = "pdb-"
_terminals: dict[tuple[int, int], _Terminal] = {}  # By process and thread.


def patch(pdb: ModuleType) -> None:
    """Patch pdb for `breakpoint()`, `pdb.set_trace()` and `pdb.post_mortem()`, which all stop in this one method."""
    original = pdb.Pdb.interaction

    @functools.wraps(original)
    def interaction(debugger: Any, frame: FrameType | None, traceback: Any) -> None:
        # A debugger that was given streams of its own, such as a remote one, keeps them.
        # pdb clears `use_rawinput` for those.
        is_taken_over = isinstance(debugger.stdin, _Terminal)  # At an earlier stop.
        is_ours = is_taken_over or (debugger.use_rawinput and _has_no_input())
        if not is_ours or BREAKPOINT_WAIT not in os.environ:
            original(debugger, frame, traceback)
            return
        terminal = _terminals.setdefault((os.getpid(), threading.get_ident()), _Terminal())
        terminal.place = f"at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else "after an exception"
        debugger.stdin = debugger.stdout = terminal
        debugger.use_rawinput = False
        original(debugger, frame, traceback)
        if debugger.quitting or debugger.stoplineno == -1:  # -1 is how pdb notes `continue`.
            terminal.close()

    pdb.Pdb.interaction = interaction


@contextmanager
def short_path(folder: str, name: str) -> Iterator[str]:
    """Yield a short path for a socket in the folder, through a temporary link.

    A Unix socket's path may have only about 100 bytes, and that of a job's folder is often longer.
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        os.symlink(folder, f"{temporary}/job")
        yield f"{temporary}/job/{name}"


def _has_no_input() -> bool:
    """Return whether nobody can type into this process's standard input.

    That is so if the input is /dev/null, and under mpirun, which gives rank 0 an empty pipe. In `trainshed shell`,
    the input is the user's own terminal or pipe.
    """
    return "OMPI_COMM_WORLD_RANK" in os.environ or os.path.samestat(os.fstat(0), os.stat(os.devnull))


class _Terminal:
    """pdb's input and output. It waits for somebody to attach when pdb first reads."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.place = ""  # Where the thread has stopped, as words for the log.
        self._connection: socket.socket | None = None
        self._lines: TextIO | None = None  # Reads the connection. Both are None while nobody is attached.
        self._shown = ""  # What pdb has printed since the last command. Whoever attaches next gets it.
        self._gave_up = False  # Once set, this thread waits at no later breakpoint.

    def write(self, text: str) -> int:
        self._shown += text
        self._send(text)
        return len(text)

    def flush(self) -> None:
        pass

    def isatty(self) -> bool:
        return False

    def readline(self) -> str:
        """Return the user's next command, or `continue` if nobody attaches."""
        line = ""
        while not line and not self._gave_up:
            if self._lines is None:
                self._wait()
                continue
            with suppress(OSError):
                line = self._lines.readline()
            if not line:
                self.close()
        self._shown = ""
        return line or "continue\n"

    def close(self) -> None:
        if self._connection and self._lines:
            self._lines.close()
            self._connection.close()
        self._connection = self._lines = None

    def _send(self, text: str) -> None:
        if self._connection:
            with suppress(OSError):  # The user has left, which `readline` will notice.
                self._connection.sendall(text.encode(errors="backslashreplace"))

    def _wait(self) -> None:
        """Wait for `trainshed debug` to connect, and give up when the time is over."""
        wait_s = float(os.environ[BREAKPOINT_WAIT])
        if wait_s <= 0:
            self._give_up(f"Nobody can attach a debugger to this job {self.place}.")
            return
        folder = os.environ[JOB_FOLDER]
        name = f"{SOCKET_PREFIX}{os.getpid()}-{threading.get_ident()}"
        with socket.socket(socket.AF_UNIX) as listener:
            with short_path(folder, name) as path:
                listener.bind(path)
            try:
                listener.listen()
                listener.settimeout(wait_s)
                job = os.environ.get(JOB_NAME, "JOB")
                _say(
                    f"{PAUSED} {self.place}. Attach with `trainshed debug {job}`."
                    f" If nobody does, the job goes on in {wait_s:g} s."
                )
                self._connection = listener.accept()[0]
            except socket.timeout:
                self._give_up("Nobody attached.")
                return
            finally:
                os.unlink(f"{folder}/{name}")
        self._connection.settimeout(None)  # The script may have set a default.
        self._lines = self._connection.makefile(encoding="utf-8", errors="replace")
        self._send(self._shown)

    def _give_up(self, why: str) -> None:
        self._gave_up = True
        _say(f"trainshed: {why} The job goes on, past later breakpoints too. On AWS it would fail here.")


def _say(text: str) -> None:
    """Write a line to the job's log. It does not use `sys.stderr`, which the script may have redirected."""
    sys.stdout.flush()
    os.write(2, f"{text}\n".encode(errors="backslashreplace"))
