"""The service's end of the connection to an agent on the same machine. A Ray actor uses it too.

It starts the agent, reads its spool, waits for its doorbell, gives it orders, and notices when it has gone or
frozen. The spool is the file to which the agent appends its events and the job's output. The doorbell is a FIFO
to which it then writes a byte. The package's docstring says more.
"""

from __future__ import annotations

import asyncio
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import AgentOrder, AgentStarted
from trainshed.model.jobs.spool import MAX_OUTPUT_BYTES, decode_entries
from trainshed.system.workspace import Workspace

if TYPE_CHECKING:
    from trainshed.agent.control.liveness import LivenessProbe

DESCRIPTORS_PER_CONNECTION = 2
_READ_BYTES = 4 * MAX_OUTPUT_BYTES
_START_TRIES = 4
# While an agent is silent, we look this often at whether its process still runs. The deadlines count looks and not
# seconds, so that time in which the machine was suspended does not count.
_LOOK_S = 2.0
_LOOKS_FOR_A_START = 30
_LOOKS_FOR_A_FROZEN_AGENT = 150
_LOOKS_AFTER_A_KILL = 10


def make_workspace(root: Path) -> Workspace:
    """Make a host's folder with its FIFOs, unless they exist."""
    workspace = Workspace(root)
    root.mkdir(parents=True, exist_ok=True)
    for fifo in (workspace.doorbell, workspace.orders):
        with suppress(FileExistsError):
            os.mkfifo(fifo)
    return workspace


class LocalConnection:
    """Starts an agent if the host has had none, reads its spool and gives it orders.

    The agent holds the doorbell open while it lives. So when a read from the doorbell gives the end of the
    file, the agent has gone, or none has started yet.
    """

    def __init__(self, workspace: Workspace, start_agent: Callable[[], int]) -> None:
        """Open the workspace's FIFOs. No agent is started before `wait`.

        `start_agent` asks for an agent. It returns the pid of the process that it asked, which starts agents.
        """
        self._workspace = workspace
        self._start_agent = start_agent
        self._starts_left = _START_TRIES
        self._starter_pid: int | None = None  # What `start_agent` last returned.
        self._starter: LivenessProbe | None = None  # Watches that process until the agent has come.
        self._agent: LivenessProbe | None = None
        self._looks_since_start = 0
        self._looks_since_kill: int | None = None  # None until `kill` is called.
        self._was_frozen = False  # We killed the agent because it had stopped running.
        self.is_closed = False
        self._doorbell = os.open(workspace.doorbell, os.O_RDONLY | os.O_NONBLOCK)
        try:
            # Open for reading too, so that an order waits for an agent that is still starting.
            self._orders = os.open(workspace.orders, os.O_RDWR | os.O_NONBLOCK)
        except OSError:
            os.close(self._doorbell)
            raise

    async def read(self, offset: int) -> bytes:
        """Return a piece of the spool from `offset` on."""
        return self._read(offset, _READ_BYTES)

    async def wait(self) -> bool:
        """Wait for news in the spool, and return False once the agent has gone.

        Raises AttemptFailed when the agent froze, or never came.
        """
        while True:
            try:
                rings = os.read(self._doorbell, 65536)
            except BlockingIOError:  # Somebody holds the doorbell open, and has not rung.
                if await self._wait_for_ring(_LOOK_S):
                    continue
                is_worth_waiting = await self._look_at_silent_agent()
                if is_worth_waiting:
                    continue
                break
            if rings:
                return True
            # Nobody holds it open. An agent makes its spool before anything else, so with one it has come and gone.
            if self._workspace.spool.exists():
                break
            if not await self._start():
                break
        self._raise_if_lost()
        return False

    def trim(self, offset: int) -> None:
        """Give back the disk space of the spool before `offset`."""
        # The first page stays, since it names the agent's process.
        with (
            suppress(OSError, ValueError, AttributeError),
            self._workspace.spool.open("r+b") as spool,
            mmap.mmap(spool.fileno(), offset - offset % mmap.PAGESIZE) as consumed,
        ):
            # This frees the disk blocks, where the file system can. The file keeps its size and its offsets.
            consumed.madvise(mmap.MADV_REMOVE, mmap.PAGESIZE)

    def order(self, order: AgentOrder) -> None:
        with suppress(BlockingIOError):
            os.write(self._orders, order.value)

    def kill(self) -> None:
        self._starts_left = 0
        self._looks_since_kill = 0
        self.order(AgentOrder.VANISH)  # For one that is still starting.
        if agent := self._find_agent():
            agent.kill()

    def published_file(self, name: str) -> Path:
        return self._workspace.outbox / name

    def close(self) -> None:
        self.is_closed = True
        os.close(self._doorbell)
        os.close(self._orders)

    def _read(self, offset: int, max_bytes: int) -> bytes:
        try:
            with self._workspace.spool.open("rb", buffering=0) as spool:
                unread = os.fstat(spool.fileno()).st_size - offset
                return os.pread(spool.fileno(), min(max(unread, 0), max_bytes), offset)
        except FileNotFoundError:
            return b""

    async def _start(self) -> bool:
        """Ask for an agent, and return False if that has been tried too often."""
        if not self._starts_left:
            return False
        self._starts_left -= 1
        self._looks_since_start = 0
        try:
            self._starter_pid = self._start_agent()
        except BlockingIOError:  # Too many others are waiting for an agent, so this try does not count.
            self._starts_left += 1
        else:
            self._starter = None
            return True
        await asyncio.sleep(_LOOK_S)
        return True

    async def _look_at_silent_agent(self) -> bool:
        """Take one look, and deal with an agent that has missed a deadline. Return whether to go on waiting."""
        if self._looks_since_kill is not None:
            # A process that hangs in a driver or on a dead mount does not even die.
            self._looks_since_kill += 1
            return self._looks_since_kill < _LOOKS_AFTER_A_KILL
        if not self._workspace.spool.exists():
            self._look_at_starter()
            if self._looks_since_start < _LOOKS_FOR_A_START:
                return True
            # A second agent does no harm: only the first to make the spool runs.
            return await self._start()
        if agent := self._find_agent():
            agent.look()
            if agent.still_looks >= _LOOKS_FOR_A_FROZEN_AGENT:  # So many in a row found that it had not run.
                self._was_frozen = True
                self.kill()
        return True

    def _look_at_starter(self) -> None:
        """Count a look, and resume the process that starts agents if a signal has stopped it."""
        from trainshed.agent.control.liveness import LivenessProbe

        self._looks_since_start += 1
        if self._starter is None and self._starter_pid:
            self._starter = LivenessProbe.of(self._starter_pid, "process that starts agents")
        if self._starter:
            self._starter.look()

    def _find_agent(self) -> LivenessProbe | None:
        """Return a probe for the agent, whose pid is at the start of the spool, or None if it is not running."""
        from trainshed.agent.control.liveness import LivenessProbe

        if self._agent is None:
            for entry, _, _ in decode_entries(self._read(0, mmap.PAGESIZE)):
                if isinstance(entry.event, AgentStarted):
                    name = f"agent in {self._workspace.root}"
                    self._agent = LivenessProbe.of(entry.event.pid, name, holding=self._workspace.spool)
        return self._agent

    def _raise_if_lost(self) -> None:
        """Raise AttemptFailed if the agent that has gone was frozen, or if none ever came."""
        if self._was_frozen:
            frozen_s = _LOOKS_FOR_A_FROZEN_AGENT * _LOOK_S
            message = f"The host was lost: its agent did not run for {frozen_s:g} s, and was killed."
            raise AttemptFailed(message, kind=EndingKind.HOST_LOST)
        if not self._workspace.spool.exists():
            message = "The host was lost: no agent could be started for it. The service's log may say why."
            raise AttemptFailed(message, kind=EndingKind.HOST_LOST)

    async def _wait_for_ring(self, timeout_s: float) -> bool:
        """Wait for the doorbell, and return False if the time ran out first."""
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[bool] = loop.create_future()

        def settle(rang: bool) -> None:
            if not outcome.done():
                outcome.set_result(rang)

        loop.add_reader(self._doorbell, settle, True)
        timer = loop.call_later(timeout_s, settle, False)
        try:
            return await outcome
        finally:
            loop.remove_reader(self._doorbell)
            timer.cancel()
