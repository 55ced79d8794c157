"""`trainshed shell` and `trainshed stacks`."""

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
from trainshed.client.jobs.job import job_path
from trainshed.client.jobs.log_reader import LogPrinter, read_logs
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.guest import channel
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.shell import SHELL_READY, STACKS_END, shell_command

_STACKS_PATIENCE_S = 30


@click.command()
@click.argument("name", metavar="JOB")
def stacks(name: str) -> None:
    """Print the stack of every thread of a running job's Python processes.

    The job goes on, and the stacks stay in its log.
    """
    connection = Connection.open()
    asked = connection.own("POST", job_path(name, "stacks"))
    path, deadline = job_path(asked["name"], "log"), time.monotonic() + _STACKS_PATIENCE_S
    with LogPrinter(sys.stdout, label_hosts=len(asked["lines"]) > 1) as printer:
        for host, line in asked["lines"].items():
            for _, text in read_logs(connection, path, [host], line, follow=True, deadline=deadline):
                before, end, _ = text.partition(STACKS_END)
                printer.write(host, before + end + "\n" * bool(end))
                if end:
                    break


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
    connection, query = Connection.open(), {"host": host} if host else {}
    if connection.home is None:
        raise TrainshedError(
            "A shell opens only on the service's own machine.", "Log in there, and run this."
        )
    way = connection.own("POST", job_path(name, "shell"), query)
    if "made" not in way:
        sys.exit(_enter(way, command))
    with _rebuilt(connection, way["made"], host or "algo-1"):
        sys.exit(_enter(connection.own("POST", job_path(way["made"], "shell"), query), command))


@contextmanager
def _rebuilt(connection: Connection, name: str, host: str) -> Iterator[None]:
    output.note(f"Setting the job up again, as {name}.")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # So that the job is removed.
    try:
        with LogPrinter(sys.stderr) as printer:
            for _, text in read_logs(connection, job_path(name, "log"), [host], 0, follow=True):
                before, ready, _ = text.partition(SHELL_READY)
                printer.write(host, before)
                if ready:
                    break
            else:
                reason = connection.own("GET", job_path(name)).get("FailureReason", "It was stopped.")
                raise TrainshedError(f"The job cannot be set up again. {reason}")
        yield
    finally:
        request = {"TrainingJobName": name}
        with suppress(ServiceError):  # It may have ended with the shell.
            connection.sagemaker("StopTrainingJob", request)
        with suppress(TrainshedError):
            connection.own("GET", "/_trainshed/wait", {"job": name, "timeout_s": 20})
            connection.sagemaker("DeleteTrainingJob", request)


def _enter(way: dict[str, Any], command: tuple[str, ...]) -> int:
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if "container" in way:
        flags = ["--interactive", *["--tty"] * interactive]
        return subprocess.call([way["engine"], "exec", *flags, way["container"], *shell_command(command)])
    request = {"shell": shell_command(command), "variables": {"TERM": os.environ.get("TERM", "dumb")}}
    with socket.socket(socket.AF_UNIX) as init:
        # A socket's address holds 108 bytes, and its folder's path may be longer.
        folder, file = os.path.split(way["socket"])
        init.connect(f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{file}")
        # A terminal of its own gives the shell job control.
        ours, theirs = os.openpty() if interactive else (None, None)
        channel.send(init, request, [0, 1, 2] if theirs is None else [theirs] * 3)
        try:
            if problem := channel.receive(init)[0].get("not_started"):
                raise TrainshedError(f"The shell did not start: {problem}.")
            if ours is not None:
                _relay_terminal(ours, init)
            return int(channel.receive(init)[0]["exited"])
        except EOFError:
            raise TrainshedError("The job has ended, and the shell with it.") from None


def _relay_terminal(terminal: int, init: socket.socket) -> None:
    def resize(*_: object) -> None:
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))

    resize()
    signal.signal(signal.SIGWINCH, resize)
    settings = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        while (ready := select.select([0, terminal, init.fileno()], [], [])[0]) != [init.fileno()]:
            for source, sink in ((0, terminal), (terminal, 1)):
                if source in ready:
                    if not (data := os.read(source, 4096)):
                        return
                    os.write(sink, data)
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)
