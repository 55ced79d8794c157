"""`trainshed shell` and `trainshed stacks`, which look inside a job.

For a shell, the service tells us the job's container, or the socket of its sandbox's first process ("init"), which
starts the shell on our terminal. For a finished job, the service first makes a copy that sets up and then only waits.
"""

import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.client.jobs.job import Job, find_job
from trainshed.client.jobs.log_reader import LogPrinter
from trainshed.client.service.connection import Connection, local_service
from trainshed.guest import messages
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.shell import SHELL_READY, STACKS_END, shell_command

_STACKS_TIMEOUT_S = 30
_REMOVAL_TIMEOUT_S = 20
_EXIT_BY_SIGNAL = 128  # A shell adds the signal's number to this.
_STDIN, _STDOUT, _STDERR = 0, 1, 2  # File descriptors.
_WINDOW_SIZE_BYTES = 8  # Of the kernel's record of a terminal's rows and columns.


@click.command()
@click.argument("name", metavar="JOB")
def stacks(name: str) -> None:
    """Print the stack of every thread of a running job's Python processes.

    The job goes on, and the stacks stay in its log.
    """
    job, _ = find_job(Connection.open(), name)
    # The job prints its stacks into its log. The answer has the line of each host's log from which to read.
    asked = job._call("POST", "stacks")
    deadline = time.monotonic() + _STACKS_TIMEOUT_S
    with LogPrinter(sys.stdout, label_hosts=len(asked["lines"]) > 1) as printer:
        for host, line in asked["lines"].items():
            for _, text in job._read_logs([host], line, follow=True, deadline=deadline):
                before, end, _ = text.partition(STACKS_END)
                if end:
                    printer.write(host, f"{before}{end}\n")
                    break
                printer.write(host, before)


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--host", metavar="algo-N", help="The host to enter. [default: the first]")
@click.argument("name", metavar="JOB")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def shell(name: str, command: tuple[str, ...], host: str | None) -> None:
    """Open a shell inside a job, or run COMMAND there, with the job's files and variables.

    For a finished job, its code, data, packages and checkpoints are set up again. Nothing that you
    change there is uploaded.

    \b
      trainshed shell last
      trainshed shell my-job -- ls /opt/ml/input/data
    """
    connection = local_service("A shell opens")
    job, details = find_job(connection, name)
    query = {"host": host or details["hosts"][0]}
    target = job._call("POST", "shell", query)
    if "made" not in target:  # The job is running, so the service has made no copy.
        sys.exit(_enter(target, command))
    copy = Job(target["made"], connection, target["address"])
    with _ready_then_removed(copy, query["host"]):
        sys.exit(_enter(copy._call("POST", "shell", query), command))


@contextmanager
def _ready_then_removed(job: Job, host: str) -> Iterator[None]:
    """Wait until the copy of a finished job is set up, and delete it when the block ends."""
    output.note(f"Setting the job up again, as {job.name}.")
    # By default these signals would end the process at once, and the copy would stay.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(_EXIT_BY_SIGNAL + received))
    try:
        with LogPrinter(sys.stderr) as printer:
            for _, text in job._read_logs([host], 0, follow=True):
                before, ready, _ = text.partition(SHELL_READY)
                printer.write(host, before)
                if ready:
                    break
            else:
                reason = job._details()["failure_reason"] or "It was stopped."
                raise TrainshedError(f"The job cannot be set up again. {reason}")
        yield
    finally:
        with suppress(TrainshedError, TimeoutError):
            job.stop()
            job.wait(_REMOVAL_TIMEOUT_S, check=False)
            job._call("DELETE")


def _enter(target: dict[str, Any], command: tuple[str, ...]) -> int:
    """Run a command, or a shell, in the job's container or sandbox. Return its exit code.

    `target` is the service's answer. It has either `engine` and `container`, or the path of init's `socket`.
    """
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if "container" in target:
        flags = ["--interactive", "--tty"] if interactive else ["--interactive"]
        return subprocess.call(
            [target["engine"], "exec", *flags, target["container"], *shell_command(command)]
        )
    request = {"shell": shell_command(command), "variables": {"TERM": os.environ.get("TERM", "dumb")}}
    with socket.socket(socket.AF_UNIX) as init:
        # A socket's address holds 108 bytes, and its folder's path may be longer. So we open the folder, and
        # use the short name that Linux gives to an open descriptor.
        folder, file = os.path.split(target["socket"])
        init.connect(f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{file}")
        # The shell needs a terminal of its own for Ctrl-C and Ctrl-Z. It gets one end of a new one, and we the other.
        ours, theirs = os.openpty() if interactive else (None, None)
        standard_streams = [_STDIN, _STDOUT, _STDERR] if theirs is None else [theirs] * 3
        messages.send(init, request, standard_streams)
        try:
            if problem := messages.receive(init)[0].get("not_started"):
                raise TrainshedError(f"The shell did not start: {problem}.")
            if ours is not None:
                _relay_terminal(ours, init)
            return int(messages.receive(init)[0]["exited"])
        except EOFError:
            raise TrainshedError("The job has ended, and the shell with it.") from None


def _relay_terminal(terminal: int, init: socket.socket) -> None:
    """Copy bytes between the user's terminal and the shell's, until `init` has news of the shell's exit."""

    def resize(*_: object) -> None:
        """Give the shell's terminal the size of the user's."""
        size = fcntl.ioctl(_STDIN, termios.TIOCGWINSZ, bytes(_WINDOW_SIZE_BYTES))
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, size)

    resize()
    signal.signal(signal.SIGWINCH, resize)  # It comes when the user's window changes its size.
    settings = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSANOW)  # Each key, even Ctrl-C, now reaches the shell as it is typed.
    try:
        while True:
            ready, _, _ = select.select([_STDIN, terminal, init.fileno()], [], [])
            if ready == [init.fileno()]:  # The shell has exited, and all of its output has been copied.
                return
            for source, sink in ((_STDIN, terminal), (terminal, _STDOUT)):
                if source in ready:
                    data = os.read(source, 4096)
                    if not data:
                        return
                    os.write(sink, data)
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, settings)
