"""The program of an agent on a Ray node. It dies with the Ray actor that started it (ray/actor.py).

Its arguments are the host's folder and two file descriptors:

- The doorbell is the FIFO by which the agent signals new events.
- The lifeline is a pipe that nobody writes to. The actor holds its other end, which the kernel closes when the
  actor dies.
"""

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
    """Have the kernel kill this process when the pipe's other end is closed.

    With O_ASYNC, the kernel signals a pipe's owner when the pipe becomes readable, as it does when its writer closes.
    Linux's parent-death signal would not do: it comes when the thread that started us ends, even if its
    process lives.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:  # The actor has died already.
        os._exit(1)


if __name__ == "__main__":
    workspace = Workspace(Path(sys.argv[1]))
    doorbell, lifeline = map(int, sys.argv[2:])
    for descriptor in (doorbell, lifeline):
        os.set_inheritable(descriptor, False)  # The programs that the agent starts must not keep them open.
    _tie_to(lifeline)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray blocks SIGINT, which the job would inherit.
    run_host(Home(workspace.home), workspace, doorbell)
    sys.stderr.flush()
    os._exit(0)  # Without waiting for downloads that were abandoned.
