"""An agent that dies with the process that started it, which holds the other end of its lifeline."""

import fcntl
import os
import select
import signal
import sys
from pathlib import Path

from trainshed.agent.host import run_host
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace


def _tie_to(lifeline: int) -> None:
    """Have the kernel kill this process when the pipe ends. A parent-death signal follows only a thread."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        os._exit(1)


if __name__ == "__main__":
    workspace = Workspace(Path(sys.argv[1]))
    doorbell, lifeline = map(int, sys.argv[2:])
    for descriptor in (doorbell, lifeline):
        os.set_inheritable(descriptor, False)
    _tie_to(lifeline)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray blocks SIGINT, which the job would inherit.
    run_host(Home(workspace.home), workspace, doorbell)
    sys.stderr.flush()
    os._exit(0)  # Without waiting for downloads that were abandoned.
