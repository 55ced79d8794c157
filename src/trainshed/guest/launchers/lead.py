"""The command of a host in a distributed job. It runs the real command, and whatever must run beside it.

The master is the job's first host, and the others are workers. A shell server, in shell_server.py, runs on its
host the commands that another host sends it, as sshd would for MPI.

- With no option, it only runs the command. That is how torchrun is started.
- With `--together`, the master waits for the workers' shell servers, runs the command, and then releases the
  workers: it tells their shell servers to end. A worker runs its own command, if any, and stays until then.
- With `--driver`, the command is an SDK's MPI script, which does that waiting and releasing itself. Every
  host gets a shell server.

`--beside=MODULE` also runs a module of this package, such as parameter_server. The host fails if that ends first.

SIGTERM ends this process at once. The agent signals the user's processes itself, and waits for them.
"""

from __future__ import annotations

import argparse
import os
import subprocess
from collections.abc import Sequence

from . import ssh
from .host_group import HostGroup, fail, launcher, wait_for_port

# What to tell the user when one of these programs cannot be started.
_INSTALL_HINTS = {"mpirun": " Install Open MPI: on Debian and Ubuntu, the package openmpi-bin."}


def main(arguments: list[str]) -> int:
    """Run the command that follows `--` in the arguments, and return this host's exit code."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--together", action="store_true", help="The other hosts stay until the master ends.")
    parser.add_argument("--beside", help="A module of this package to keep running.")
    parser.add_argument("--driver", action="store_true", help="The command itself releases the other hosts.")
    split = arguments.index("--")
    options = parser.parse_args(arguments[:split])
    command = arguments[split + 1 :]
    group = HostGroup.read()
    processes = Processes()
    if options.beside:
        processes.start_daemon(options.beside, launcher(options.beside))
    if options.driver:
        server = processes.start(launcher("shell_server"))
        # The server's end counts too, since a worker's script would take up to 30 s to notice its release.
        return processes.wait(processes.start(command), server)
    if not options.together:
        return processes.wait(processes.start(command))
    if group.is_master:
        return run_as_master(group, processes, command)
    return _run_as_worker(processes, command)


def _run_as_worker(processes: Processes, command: Sequence[str]) -> int:
    """Run the command, if any, and then wait for the master's release. Return at once if the command fails."""
    server = processes.start(launcher("shell_server"))
    if command:
        code = processes.wait(processes.start(command))
        if code:
            return code
    return processes.wait(server)


def run_as_master(group: HostGroup, processes: Processes, command: Sequence[str]) -> int:
    """Run the command once all hosts are ready, release them if it succeeds, and return its exit code."""
    for host in group.workers:
        wait_for_port(group.addresses[host], group.shell_port)
    code = processes.wait(processes.start(command))
    if code == 0:  # After a failure, the service stops the workers.
        for host in group.workers:
            ssh.run(group, host, ssh.RELEASE, stdin=None)
    return code


class Processes:
    """The processes that a launcher has started. None is stopped here, since they all go with the job."""

    def __init__(self) -> None:
        # Kept, because `subprocess` collects the exit code of a Popen that is dropped, and `reap` would miss it.
        self._started: list[subprocess.Popen[bytes]] = []
        self._daemons: dict[int, str] = {}  # Names, by pid.
        self._codes: dict[int, int] = {}  # Exit codes, by pid.

    def start(self, argv: Sequence[str]) -> int:
        """Start a process and return its pid. If it cannot start, fail the host."""
        try:
            self._started.append(subprocess.Popen(argv))
        except OSError as error:
            fail(f"{argv[0]} cannot be started: {error.strerror}.{_INSTALL_HINTS.get(argv[0], '')}")
        return self._started[-1].pid

    def start_daemon(self, name: str, argv: Sequence[str]) -> None:
        """Start a process whose end fails the host. `name` is what the failure calls it."""
        self._daemons[self.start(argv)] = name

    def wait(self, *pids: int) -> int:
        """Wait until one of these processes has ended, and return its exit code."""
        while self._codes.keys().isdisjoint(pids):
            self.reap(wait=True)
        return next(self._codes[pid] for pid in pids if pid in self._codes)

    def reap(self, *, wait: bool) -> None:
        """Record the end of one process. If that was a daemon, fail the host.

        Without `wait`, it returns at once if none has ended.
        """
        pid, status = os.waitpid(-1, 0 if wait else os.WNOHANG)
        # As in a shell, a process that a signal killed gets 128 plus the signal's number.
        self._codes[pid] = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if pid in self._daemons:
            fail(f"The job cannot go on: its {self._daemons[pid]} ended with code {self._codes[pid]}.")
