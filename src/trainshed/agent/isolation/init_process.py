"""Starts a job's first process and runs commands through it, with a sandbox around it or without.

The first process is the parent of the job's commands, as init is on a machine. Its code is `guest.init`, which lists
the messages between it and the agent. It kills the whole job when its socket to the agent closes, so no job outlives
its agent.

It is made by two forks. The first fork makes the sandbox's namespaces, forks the first process into them, and only
waits for it. Usually it is the agent that forks. For a warm start it is a fork server, which is a process that has
the job's packages imported already.

A layout describes the sandbox to make: its mounts, its network and its devices. `make_layout` builds one.
"""

import errno
import os
import select
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import psutil

from trainshed.agent.isolation.api import (
    Bind,
    Command,
    ExitStatus,
    Link,
    Mask,
    Mount,
    Overlay,
    ResourceTotals,
)
from trainshed.agent.monitor.signalling import inner_pid, send
from trainshed.guest import init, messages
from trainshed.model.jobs.errors import AttemptFailed

Layout = dict[str, Any]
_PATIENCE_S = 300  # Killing a job that holds much memory, or waits for a disk, takes a while.
_STDERR = 2  # The highest descriptor of the standard streams.
_KINDS = {Bind: "bind", Overlay: "overlay", Mask: "mask", Link: "link"}


class InitFailed(OSError):
    """The first process could not do what it was asked, or has gone."""


class InitProcess:
    """The agent's handle on a job's first process. `Isolation`, in api.py, documents the methods that it shares."""

    def __init__(
        self,
        layout: Layout | None,
        held: Sequence[int] = (),
        *,
        fork: socket.socket | None = None,
        users: int | None = None,
    ) -> None:
        """Start the process, and wait until it is ready. Raises InitFailed.

        Without a layout there is no sandbox. The process keeps the descriptors `held` open while it lives. The
        agent passes its doorbell there, so that the service does not count the host as gone before the job is.

        For a warm start, `fork` is a socket to a fork server's child, to use in place of a fork of the agent, and
        `users` is the descriptor of a user namespace to join.
        """
        self._fork_pid: int | None = None  # The agent's own fork, if it made one.
        self._command_pid = 0  # Of the latest command, as seen inside the sandbox.
        # Only a layout with a list of ports, even an empty one, gives the sandbox a private network.
        self.is_sandbox_on_shared_network = layout is not None and layout["ports"] is None
        self._control = fork or self._fork()
        try:
            answer, listeners = self._set_up(layout, held, users)
        except BaseException:
            self.close()
            raise
        self.pid: int = answer["ready"]  # The first process's pid on this machine.
        self.listeners = listeners  # The descriptors of the listening sockets on the layout's ports.
        # The targets of the `Overlay` mounts that could only be mounted read-only.
        self.read_only: list[str] = answer["read_only"]

    def fileno(self) -> int:
        return self._control.fileno()

    def start(self, command: Command, output: int, *, may_be_warm: bool = False) -> str:
        request = {"run": {**msgspec.to_builtins(command), "may_be_warm": may_be_warm}}
        with open(os.devnull, "rb") as nothing:
            standard_streams = [nothing.fileno(), output, output]
            messages.send(self._control, request, standard_streams)
        self._wait_for_answer()
        answer, _ = self._receive()
        if problem := answer.get("not_started"):
            if problem == os.strerror(errno.ENOENT) and "/" not in command.argv[0]:
                hint = "The image is not run here, so its programs are missing. Map it to a container in config.toml."
                raise AttemptFailed(f'exec: "{command.argv[0]}": executable file not found in $PATH.', hint)
            raise AttemptFailed(f'exec: "{command.argv[0]}": {problem}.', "Check the entry point.")
        self._command_pid = answer["started"]
        return str(answer["why_cold"])  # Why the command did not get a warm start, or "".

    def result(self) -> ExitStatus:
        answer, _ = self._receive()
        return ExitStatus(answer["exited"], answer["signal"])

    def command_process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            for child in psutil.Process(self.pid).children():
                if inner_pid(child) == self._command_pid:  # A sandbox numbers its processes in its own way.
                    return child
        return None

    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return psutil.Process(self.pid).children(recursive=True)
        return []

    def signal_command(self, number: int) -> None:
        if command := self.command_process():
            send([command], number)

    def clear(self) -> ResourceTotals:
        messages.send(self._control, {"clear": True})
        answer: dict[str, Any] = {}
        while "cleared" not in answer:  # A command's "exited" may come first.
            self._wait_for_answer()
            answer, _ = self._receive()
        return ResourceTotals(answer["cpu_s"], answer["memory_bytes"])

    def close(self, *, wait: bool = False) -> None:
        """End the process, and the job with it. With `wait`, return only once the mounts are gone."""
        self._control.close()
        if wait and self._fork_pid:
            with suppress(ChildProcessError):
                os.waitpid(self._fork_pid, 0)

    def _fork(self) -> socket.socket:
        """Fork a child that goes on to make the first process, and return the socket to it."""
        ours, theirs = socket.socketpair()
        self._fork_pid = os.fork()
        if self._fork_pid == 0:
            close_descriptors(keep=[theirs.fileno()])
            init.start(theirs)  # In a fork of the agent, this never returns.
        theirs.close()
        return ours

    def _set_up(
        self, layout: Layout | None, held: Sequence[int], user_namespace: int | None
    ) -> tuple[dict[str, Any], list[int]]:
        """Send the fork its layout. Return the first process's answer that it is ready, and its listening sockets."""
        # "joins" says that the last descriptor is that of a user namespace to join.
        joins = user_namespace is not None
        descriptors = [*held] if user_namespace is None else [*held, user_namespace]
        messages.send(self._control, {"layout": layout, "joins": joins}, descriptors)
        answer, listeners = self._receive()
        # A fork server's socket comes with a timeout, which is only for the start.
        self._control.settimeout(None)
        return answer, listeners

    def _wait_for_answer(self) -> None:
        """Wait until a message can be read. If none comes in time, kill the first process and raise InitFailed.

        Meanwhile the process gets SIGCONT every second, in case something has stopped it.
        """
        deadline = time.monotonic() + _PATIENCE_S
        # If the process ends, its socket becomes readable and ends the loop. So no signal goes to a reused pid.
        while not select.select([self._control], [], [], 1)[0]:
            is_overdue = time.monotonic() > deadline
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL if is_overdue else signal.SIGCONT)
            if is_overdue:
                raise InitFailed(
                    errno.ETIMEDOUT, f"The job's first process gave no answer in {_PATIENCE_S} s"
                )

    def _receive(self) -> tuple[dict[str, Any], list[int]]:
        """Return the next message, and the descriptors that came with it. Raises InitFailed."""
        try:
            answer, descriptors = messages.receive(self._control)
        except EOFError:
            raise InitFailed(errno.ESRCH, "The job's first process was killed") from None
        except TimeoutError:
            raise InitFailed(errno.ETIMEDOUT, "The job's first process does not answer") from None
        if "error" in answer:
            raise InitFailed(answer["errno"] or 0, answer["error"])
        return answer, descriptors


def make_layout(
    root: Path,
    mounts: Sequence[Mount | Mask | Link],
    *,
    host_name: str = "algo-1",
    ports: Sequence[int] | None = None,
    lasting: bool = False,
    own_processes: bool = True,
    hidden_devices: Sequence[str] = (),
) -> Layout:
    """Describe a sandbox for `guest.sandbox`.

    With `ports`, the sandbox gets a private network, and a listening socket on each of those ports. With
    `lasting`, what was written to its overlay mounts is flushed to the disk at the end.

    `root` is a new folder for the sandbox's own files. `own_processes` gives it a pid namespace,
    and `hidden_devices` are left out of its /dev.
    """
    root.mkdir(parents=True)
    entries = []
    for mount in mounts:
        fields = msgspec.structs.asdict(mount) | {"kind": _KINDS[type(mount)], "lasting": lasting}
        entries.append(msgspec.to_builtins(fields, enc_hook=os.fspath))
    return {
        "root": str(root),
        "host_name": host_name,
        "ports": ports,
        "own_processes": own_processes,
        "hidden_devices": hidden_devices,
        "mounts": entries,
    }


def close_descriptors(keep: Sequence[int]) -> None:
    """Close all descriptors but the standard streams and `keep`.

    Python's objects for them are not told, so the caller must never use or close those again.
    """
    highest_open = max(map(int, os.listdir("/dev/fd")))
    spared = [_STDERR, *sorted(keep), highest_open + 1]
    for low, high in pairwise(spared):  # Close all that lie between each two of these.
        if high > low + 1:
            os.closerange(low + 1, high)
