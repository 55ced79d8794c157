"""The service's end of the nursery, the process that forks an agent for each host.

The nursery may instead hand a host to an idle agent, one that has just finished with another host.
"""

import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import msgspec

from trainshed.guest import messages
from trainshed.model.plans.plan import HostPlan
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace

_END_PATIENCE_S = 5

_log = logging.getLogger(__name__)


class Nursery:
    """Starts the nursery process, asks it for agents, and replaces it when none come."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def start(self) -> None:
        """Start the process. Call this before any other method."""
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)  # A nursery that does not read must not stall the service.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "trainshed.agent.nursery", str(self._home.root), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def starter(self, workspace: Workspace, plan: Callable[[], HostPlan]) -> Callable[[], int]:
        """Return a function that asks for the host's agent, and gives the pid of the nursery that it asked.

        The host's `LocalConnection` calls the function again when no agent came. The nursery is replaced first
        if it has ended, or if it has already been asked twice for this host.
        """
        asked: list[subprocess.Popen[bytes]] = []  # For each call so far, the nursery process that it asked.

        def start_agent() -> int:
            # One miss is ordinary: an idle agent may leave just as it is handed a host.
            if self._process.poll() is not None or asked.count(self._process) > 1:
                self._replace()
            workspace.plan.write_bytes(msgspec.json.encode(plan()))
            self._send(workspace)
            asked.append(self._process)
            return self._process.pid

        return start_agent

    def close(self) -> None:
        """Close our socket, which tells the nursery to end, and wait until it has.

        A nursery that is still starting writes to the home, and our caller may be about to move the home.
        """
        self._socket.close()
        try:
            self._process.wait(_END_PATIENCE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _send(self, workspace: Workspace) -> None:
        """Send the nursery the path of the host's folder, and a descriptor for writing to the host's doorbell."""
        # The doorbell is a FIFO, and the host counts as alive while some descriptor is open for writing to it.
        # Opening it here makes the host alive before its agent exists, as a descriptor in transit counts too.
        doorbell = os.open(workspace.doorbell, os.O_WRONLY | os.O_NONBLOCK)
        try:
            with suppress(ConnectionError):  # `LocalConnection` notices that no agent came, and tries again.
                messages.send(self._socket, {"workspace": str(workspace.root)}, [doorbell])
        finally:
            os.close(doorbell)

    def _replace(self) -> None:
        _log.warning("The nursery (pid %d) starts no agents, and is replaced.", self._process.pid)
        self._process.kill()
        self._socket.close()
        self.start()
