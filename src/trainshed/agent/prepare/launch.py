"""What preparing a host starts from, and what it ends with."""

from typing import NamedTuple

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.isolation.api import Command, Enclosure
from trainshed.agent.prepare.program import Program
from trainshed.agent.warm.servers import ForkServer
from trainshed.model.plans.plan import HostPlan
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace


class Site(NamedTuple):
    plan: HostPlan
    home: Home
    workspace: Workspace
    reporter: Reporter
    doorbell: int  # Whatever outlives the agent holds this, so that the service waits for it too.


class Launch(NamedTuple):
    program: Program
    command: Command
    box: Enclosure
    fork_server: ForkServer | None = None
