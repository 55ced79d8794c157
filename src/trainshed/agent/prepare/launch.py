"""What preparing a host starts from, and what it ends with.

`agent/host.py` makes the `HostContext`. From that, `native.py` or `containerised.py` makes a `Launch`.
"""

from typing import NamedTuple

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.isolation.api import Command, Isolation
from trainshed.agent.prepare.program import Program
from trainshed.agent.prepare.warm.servers import ForkServer
from trainshed.model.plans.plan import HostPlan
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace


class HostContext(NamedTuple):
    """What every part of one host's agent works with."""

    plan: HostPlan
    home: Home
    workspace: Workspace
    reporter: Reporter
    # The descriptor of the doorbell, a FIFO to the service. The service takes the host for gone once no process has it
    # open for writing, so a process that may outlive the agent keeps it open too.
    doorbell: int


class Launch(NamedTuple):
    """A host that is ready: its command, and the isolation to start it in."""

    program: Program  # What is to run, with what must be installed and mounted for it.
    command: Command  # The process to start for that, with all of its variables.
    isolation: Isolation  # What holds the host's processes: a sandbox, a plain process tree or a container.
    fork_server: ForkServer | None = None  # For a warm start: the process that has the imports loaded.

    def start(self, output: int) -> str:
        """Start the command, which writes to the descriptor `output`. Return why a warm start failed, or ""."""
        may_be_warm = self.fork_server is not None and self.program.may_be_warm
        why_cold = self.isolation.start(self.command, output, may_be_warm=may_be_warm)
        return why_cold if may_be_warm else ""
