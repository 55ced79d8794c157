"""`trainshed debug`, and the prompt that `trainshed train` gives when its job stops at a breakpoint.

A thread that has reached `breakpoint()` waits with pdb on a Unix socket in its host's folder (see `guest/debugger.py`).
We ask the service for those folders, connect to each socket, and relay it to the terminal.
"""

import codecs
import os
import select
import socket
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import TextIO

import click

from trainshed.cli.common import output
from trainshed.client.display.terminal import plain
from trainshed.client.jobs.job import Job, find_job
from trainshed.client.service.connection import local_service
from trainshed.guest.debugger import PAUSED, SOCKET_PREFIX, short_path
from trainshed.model.errors import TrainshedError

_STDIN = 0


@click.command()
@click.option("--host", metavar="algo-N", help="Attach only on this host.")
@click.argument("name", metavar="JOB")
def debug(name: str, host: str | None) -> None:
    """Open pdb's prompt in a job that has stopped at `breakpoint()`.

    `continue` lets the job go on, and `quit` fails it. Ctrl-C or Ctrl-D leaves it paused. What the script
    itself prints goes to the job's log.
    """
    job, _ = find_job(local_service("A debugger attaches"), name)
    if not _attach_to_each(job, host, sys.stdout):
        raise TrainshedError(
            f"The job {name} is not waiting at a breakpoint.",
            "Its log says when it is. `trainshed stacks` shows where it is now.",
        )


class BreakpointWatch:
    """Gives the terminal pdb's prompt whenever the job's log says that it has paused. Pass the log to `read`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._paused = threading.Event()
        is_local = job._connection.home is not None  # Only then can the sockets be reached.
        if is_local and _can_prompt():
            # A thread, so that the log goes on printing while the user steps through the script.
            threading.Thread(target=self._serve, daemon=True).start()

    def read(self, text: str) -> None:
        if PAUSED in text:
            self._paused.set()

    def _serve(self) -> None:
        while self._paused.wait():
            self._paused.clear()
            with suppress(TrainshedError):  # The job has ended meanwhile, which the log's reader reports.
                _attach_to_each(self._job, host=None, stream=sys.stderr)


def _can_prompt() -> bool:
    """Return whether we may read the terminal. A background process that did would be stopped."""
    try:
        return sys.stderr.isatty() and os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:
        return False


def _attach_to_each(job: Job, host: str | None, stream: TextIO) -> bool:
    """Give the terminal the prompt of each paused thread in turn, until input ends. Return whether one was paused."""
    query = {"host": host} if host else {}
    folders = job._call("GET", "breakpoints", query)["folders"]
    found = False
    for each_host, folder in folders.items():
        for debugger in _connections(folder):
            found = True
            if len(folders) > 1:
                output.note(f"On {each_host}:")
            has_more_input = _relay(debugger, stream)
            if not has_more_input:
                return found
    return found


def _connections(folder: str) -> Iterator[socket.socket]:
    """Yield a connection to each paused thread's socket in a host's folder."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    for name in sorted(name for name in names if name.startswith(SOCKET_PREFIX)):
        with socket.socket(socket.AF_UNIX) as debugger:
            try:
                if not stat.S_ISSOCK(os.lstat(f"{folder}/{name}").st_mode):
                    continue  # A link could lead to some other program's socket.
                with short_path(folder, name) as path:  # A socket's path may have only about 100 bytes.
                    debugger.connect(path)
            except OSError:
                continue  # Somebody else has attached first, or the paused process has died.
            yield debugger


def _relay(debugger: socket.socket, stream: TextIO) -> bool:
    """Pass lines both ways until pdb closes the connection. Return whether the user may have more to type."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    sources = [debugger.fileno(), _STDIN]
    with suppress(ConnectionError):
        while True:
            if debugger.fileno() in select.select(sources, [], [])[0]:
                data = debugger.recv(65536)
                if not data:
                    break
                stream.write(plain(decoder.decode(data)))
                stream.flush()
            elif typed := os.read(_STDIN, 65536):
                debugger.sendall(typed)
            else:
                sources.remove(_STDIN)
                debugger.shutdown(socket.SHUT_WR)  # pdb's answers to the last lines are still to come.
    return _STDIN in sources
