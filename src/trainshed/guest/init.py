"""A job's first process. It starts the job's commands on request, and ends them all when its agent goes.

The agent's side is `agent.isolation.init_process`. The two exchange `messages` in this order:

1. The agent sends a layout, which describes the sandbox, or null for no sandbox. We build it, and answer
   `ready` or `error`.
2. For each command, the agent sends `run` with the command's three standard streams. We answer `started` or
   `not_started`, and send `exited` when it ends.
3. The agent sends `clear`. We kill all that is left of the job, and answer `cleared` with what it used.

In a sandbox we also listen on `SOCKET_PATH`, for `shell` from `trainshed shell` and for `run` from
startup.py.

A command starts cold, in a new program, or warm, in a fork of this process. A warm start needs this process
to come from a fork server, which is a long-lived Python that has the job's packages imported. A warm command's
fork returns from every function here, up to `warm.fork_server.main`, which runs it.
"""

from __future__ import annotations

import os
import resource
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import launch, linux, messages, sandbox

if TYPE_CHECKING:
    from .warm.preload import Preloaded

SOCKET_PATH = "/run/trainshed/init"  # For commands from inside the job, and for `trainshed shell`.


def start(control: socket.socket, preloaded: Preloaded | None = None) -> dict[str, Any]:
    """Turn this new fork into a job's first process.

    `control` is the socket to the agent, and `preloaded` is what the fork server has imported,
    if we are its fork. It returns only in a later fork, with a command to pass to
    `launch.run_warm`.
    """
    try:
        os.setsid()
        request, held = messages.receive(control)  # `held` are file descriptors that we must keep open.
        layout = request["layout"]
        if layout:
            # `joins` says to use an existing user namespace, whose descriptor comes last, and not to make one.
            sandbox.unshare(layout, held[-1] if request["joins"] else None)
        # A pid namespace hides all other processes. Only the children of its maker are in it, and the first
        # has pid 1 there. So the child goes on, and this process just waits.
        child = os.fork()
        if child:
            for descriptor in (control.detach(), *held):
                os.close(descriptor)
            os.waitpid(child, 0)
            os._exit(0)
        # The agent needs our pid outside the namespace, which the machine's /proc still shows.
        pid = int(os.readlink("/proc/self")) if layout else os.getpid()
        # The agent is told which overlay mounts are read-only, and gets a listening socket for each port in the layout.
        read_only, listeners = sandbox.enter(layout) if layout else ([], [])
        init = _Init(control, held, preloaded, sandboxed=bool(layout))
        messages.send(control, {"ready": pid, "read_only": read_only}, listeners)
        for listener in listeners:
            os.close(listener)
        return init.serve()
    except BaseException as error:
        with suppress(OSError):
            messages.send(control, {"error": str(error) or repr(error), "errno": getattr(error, "errno", 0)})
        os._exit(1)


class _Init:
    """The loop that starts commands, reports how they end, and kills what is left of the job."""

    def __init__(
        self, control: socket.socket, held: list[int], preloaded: Preloaded | None, *, sandboxed: bool
    ) -> None:
        """Prepare to serve. `held` are descriptors from the agent, kept open for as long as we live."""
        self._control = control
        self._held = held
        self._preloaded = preloaded
        self._sandboxed = sandboxed
        self._sockets = {control.fileno(): control}
        self._clients: dict[int, socket.socket] = {}  # By the pid of the command that each one awaits.
        self._groups: list[int] = []  # The process group of each command that was started.
        # The agent's latest command, whose variables and folder a shell copies.
        self._command: dict[str, Any] = {"variables": {}, "cwd": "/"}
        # A child's end wakes `select` through this pipe. Python writes to it only if the signal has a handler.
        self._wakeup, self._wakeup_writer = os.pipe()
        os.set_blocking(self._wakeup_writer, False)
        signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self._listener = socket.socket(socket.AF_UNIX)
        if sandboxed:
            os.makedirs(os.path.dirname(SOCKET_PATH), exist_ok=True)
            self._listener.bind(SOCKET_PATH)
            self._listener.listen()
            self._sockets[self._listener.fileno()] = self._listener
        if sys.platform == "linux":
            linux.adopt_orphans()

    def serve(self) -> dict[str, Any]:
        """Answer requests. It returns only in a fork, with the command to run warm there."""
        while True:
            for ready in select.select([self._wakeup, *self._sockets], [], [])[0]:
                if ready == self._wakeup:
                    os.read(self._wakeup, 4096)
                    self._reap()
                elif ready == self._listener.fileno():
                    connection = self._listener.accept()[0]
                    self._sockets[connection.fileno()] = connection
                else:
                    warm_command = self._answer(self._sockets[ready])
                    if warm_command:
                        return warm_command

    def _answer(self, client: socket.socket) -> dict[str, Any] | None:
        """Carry out one request. Return a command in the fork that is to run it warm, and otherwise None."""
        try:
            request, streams = messages.receive(client)
        except (EOFError, ValueError):
            self._forget(client)
            return None
        if "run" in request:
            if client is self._control:
                self._command = request["run"]
            return self._run(client, request["run"], streams)
        if "shell" in request:
            variables = {**self._command["variables"], **request["variables"]}
            return self._run(
                client,
                {"argv": request["shell"], "cwd": self._command["cwd"], "variables": variables},
                streams,
            )
        self._clear()  # The only other request.
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        # macOS counts the peak in bytes, and Linux in KiB.
        peak_bytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        _reply(client, {"cleared": True, "cpu_s": used.ru_utime + used.ru_stime, "memory_bytes": peak_bytes})
        return None

    def _run(
        self, client: socket.socket, command: dict[str, Any], streams: list[int]
    ) -> dict[str, Any] | None:
        """Fork for the command, and tell the client whether it started. Return None, except in a warm fork.

        `streams` are the descriptors that become the command's stdin, stdout and stderr.
        """
        why_cold = "No imports are kept warm."  # It becomes empty if the command can start warm.
        if self._preloaded and command.get("may_be_warm"):
            why_cold = self._preloaded.why_unusable(command, after_other_commands=bool(self._groups))
        if why_cold and command.get("only_warm"):
            _reply(client, {"not_started": why_cold})
        else:
            # The child writes here why it cannot start. If it starts, the pipe closes with nothing in it.
            failure_reader, failure_writer = os.pipe()
            pid = os.fork()
            if not pid:
                os.close(failure_reader)
                self._stop_serving()
                # For a cold command, this replaces the process and does not return.
                launch.begin(command, streams, failure_writer, warm=not why_cold)
                return command
            os.close(failure_writer)
            with open(failure_reader, "rb") as reader:
                problem = reader.read().decode(errors="replace")
            self._groups.append(pid)
            if problem:
                _reply(client, {"not_started": problem})
            else:
                self._clients[pid] = client
                _reply(client, {"started": pid, "why_cold": why_cold})
        for stream in streams:
            os.close(stream)
        return None

    def _stop_serving(self) -> None:
        """Close our sockets and pipes and reset our signal handling, in the fork that becomes a command."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for connection in (self._listener, *self._sockets.values()):
            connection.close()
        for descriptor in (self._wakeup, self._wakeup_writer, *self._held):
            os.close(descriptor)

    def _reap(self) -> None:
        """Collect the children that have ended, and send each exit code to the client that awaits it."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                client = self._clients.pop(pid, None)
                if client:
                    by_signal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
                    code = 128 + by_signal if by_signal else os.WEXITSTATUS(status)  # As a shell gives it.
                    _reply(client, {"exited": code, "signal": by_signal})

    def _forget(self, client: socket.socket) -> None:
        """Kill the commands of a client that has gone. If it was the agent, end the whole job."""
        if client is self._control:
            self._clear()
            os._exit(0)
        for pid in [pid for pid, each in self._clients.items() if each is client]:
            del self._clients[pid]
            _kill(-pid)
        del self._sockets[client.fileno()]
        client.close()

    def _clear(self) -> None:
        """Kill every process of the job, and return once none is left."""
        while True:
            # To `kill`, -1 means every other process that we can see. In a pid namespace, those are the job's.
            targets = [-1] if os.getpid() == 1 and self._sandboxed else self._plain_targets()
            for target in targets:
                _kill(target)
            self._groups = []
            try:
                os.waitpid(-1, 0)
            except ChildProcessError:
                self._clients.clear()
                return

    def _plain_targets(self) -> list[int]:
        """Return what to kill where there is no pid namespace: each command's process group, and our children.

        A process may have left its group. It becomes our child once its parent is dead; see
        `linux.adopt_orphans`.
        """
        targets = [-group for group in self._groups]
        if sys.platform != "linux":
            return targets
        # In `stat`, the parent's pid is the second field after the program's name in brackets.
        for name in os.listdir("/proc"):
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
                if name.isdigit() and int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    targets.append(int(name))
        return targets


def _kill(target: int) -> None:
    """Kill a process, or with a negative number a process group, if it is still there."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(target, signal.SIGKILL)


def _reply(client: socket.socket, message: dict[str, Any]) -> None:
    with suppress(OSError):  # The client has gone, which `serve` will notice.
        messages.send(client, message)
