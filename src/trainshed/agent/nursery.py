"""The nursery: the process that starts an agent for each host on the service's machine.

The service starts it once, as `python -m trainshed.agent.nursery HOME SOCKET`. It has the agent's code
imported, so an agent is only a fork away. For each host:

1. The service sends the path of the host's workspace (its folder under `jobs/`), with the descriptor of its
   doorbell (the FIFO by which an agent wakes the service: see `agent.control`).
2. The nursery passes both to an idle agent, or else forks a new one.
3. An agent whose host ended quickly and well sends the nursery a byte to say that it is idle. It waits a
   moment for another host, and ends if none comes.
"""

import gc
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainshed.agent.environments.choose import choose_environment
from trainshed.agent.environments.entries import forget_holds
from trainshed.agent.environments.pip_settings import read_pip_settings
from trainshed.agent.host import run_host
from trainshed.agent.isolation.init_process import close_descriptors
from trainshed.agent.isolation.probe import sandbox_problem
from trainshed.agent.prepare.guest_copy import guest_copy_entry
from trainshed.guest import messages
from trainshed.model.errors import TrainshedError
from trainshed.model.images.names import NO_IMAGE
from trainshed.model.plans.plan import EnvironmentRequest
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace

# A new fork has to copy each page of memory that it touches. An agent that takes the next short job is spared
# that, which saves about 15% of all the processor time of an empty job. The numbers below limit this reuse.
_SHORT_HOST_S = 5  # An agent whose host ran for longer takes no other.
_IDLE_S = 0.5  # How long an idle agent waits for another host.
_MAX_HOSTS = 200  # The most that one agent runs, one after another.


def serve(home: Home, service: socket.socket) -> None:
    """Answer the service's requests until the service closes its socket."""
    _fill_caches(home)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Ended agents then need not be waited for.
    gc.freeze()  # The collector then leaves these objects alone, so forks go on sharing their memory.
    agents: list[socket.socket] = []
    while True:
        try:
            request, (doorbell,) = messages.receive(service)
        except EOFError:
            return
        if not _hand_to_idle(agents, request, doorbell):
            ours, theirs = socket.socketpair()
            if not os.fork():
                for connection in (service, ours, *agents):
                    connection.close()
                _become_agent(home, theirs, request, doorbell)
            theirs.close()
            agents.append(ours)
        os.close(doorbell)


def _fill_caches(home: Home) -> None:
    """Fill the caches that every agent would otherwise fill for itself, by making the calls that fill them."""
    sandbox_problem(home)
    guest_copy_entry(home.cache)
    "localhost".encode("idna")  # A first connection imports this codec.
    with suppress(TrainshedError, OSError):  # A job that meets the same trouble reports it.
        request = EnvironmentRequest(image=NO_IMAGE, brings_code=True)
        choose_environment(request, cache=home.cache, variables={}, say=print)
        read_pip_settings({}, sys.prefix)


def _hand_to_idle(agents: list[socket.socket], request: dict[str, Any], doorbell: int) -> bool:
    """Give the host to an idle agent, which has sent a byte, and return whether there was one.

    If that agent exits at this very moment, the service sees that no agent took the host, and asks again.
    """
    for agent in list(agents):
        try:
            if agent.recv(1, socket.MSG_DONTWAIT):
                messages.send(agent, request, [doorbell])
                return True
        except BlockingIOError:
            continue  # It is still busy.
        except ConnectionError:
            pass
        # The socket is closed or broken, so this agent has ended.
        agents.remove(agent)
        agent.close()
    return False


def _become_agent(home: Home, nursery: socket.socket, request: dict[str, Any], doorbell: int) -> None:
    """Run the host in this fork, and then any that the nursery hands over soon enough. It never returns."""
    try:
        os.setsid()  # A session of its own, so that no signal for the nursery reaches the host.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for _ in range(_MAX_HOSTS):
            started_at = time.monotonic()
            is_reusable = run_host(home, Workspace(Path(request["workspace"])), doorbell)
            took_long = time.monotonic() - started_at > _SHORT_HOST_S
            has_threads_left = threading.active_count() > 1
            if not is_reusable or took_long or has_threads_left:
                return
            _release_host(nursery)
            try:
                nursery.send(b".")
                if not select.select([nursery], [], [], _IDLE_S)[0]:
                    return  # No other host came in time.
                request, (doorbell,) = messages.receive(nursery)
            except (EOFError, ConnectionError):
                return  # The nursery has ended.
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _release_host(nursery: socket.socket) -> None:
    """Let go of the last host's locks, descriptors and children, as an exit would."""
    gc.collect()  # First, so that no object later closes a descriptor whose number is in new use.
    forget_holds()  # The locks that keep cached environments from being removed.
    close_descriptors(keep=[nursery.fileno()])
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


if __name__ == "__main__":
    serve(Home(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))
