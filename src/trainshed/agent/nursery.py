"""Gives each host that the service starts an agent: a fork with all imports done, or one that has just finished."""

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
from trainshed.agent.isolation.box import close_descriptors
from trainshed.agent.isolation.probe import sandbox_problem
from trainshed.agent.prepare.guest_copy import kit_entry
from trainshed.guest import channel
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.plan import EnvironmentRequest
from trainshed.system.home import Home
from trainshed.system.workspace import Workspace

# A new fork spends more on page faults than on a short job, so in a run of such jobs an agent takes the next.
_SHORT_HOST_S = 5
_IDLE_S = 0.5
_MAX_HOSTS = 200


def serve(home: Home, service: socket.socket) -> None:
    _rehearse(home)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    agents: list[socket.socket] = []
    while True:
        try:
            request, (doorbell,) = channel.receive(service)
        except EOFError:
            return
        if not _hand_to_idle(agents, request, doorbell):
            ours, theirs = socket.socketpair()
            if not os.fork():
                for connection in (service, ours, *agents):
                    connection.close()
                _be_agent(home, theirs, request, doorbell)
            theirs.close()
            agents.append(ours)
        os.close(doorbell)


def _rehearse(home: Home) -> None:
    """Fill the caches that every agent would otherwise fill for itself: answers, regexes and decoders."""
    sandbox_problem(home)
    kit_entry(home.cache)
    "localhost".encode("idna")  # A first connection imports this codec.
    with suppress(TrainshedError, OSError):  # A job that meets the same trouble reports it.
        request = EnvironmentRequest(image="trainshed", brings_code=True)
        choose_environment(request, cache=home.cache, variables={}, say=print)
        read_pip_settings({}, sys.prefix)


def _hand_to_idle(agents: list[socket.socket], request: dict[str, Any], doorbell: int) -> bool:
    """An idle agent has sent a byte. If it leaves just now, the service sees that none came, and asks again."""
    for agent in list(agents):
        try:
            if agent.recv(1, socket.MSG_DONTWAIT):
                channel.send(agent, request, [doorbell])
                return True
        except BlockingIOError:
            continue
        except ConnectionError:
            pass
        agents.remove(agent)
        agent.close()
    return False


def _be_agent(home: Home, nursery: socket.socket, request: dict[str, Any], doorbell: int) -> None:
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for _ in range(_MAX_HOSTS):
            started_at = time.monotonic()
            was_plain = run_host(home, Workspace(Path(request["workspace"])), doorbell)
            if not was_plain or time.monotonic() - started_at > _SHORT_HOST_S or threading.active_count() > 1:
                return
            _shed_the_host(nursery)
            with suppress(EOFError, ConnectionError):
                nursery.send(b".")
                if select.select([nursery], [], [], _IDLE_S)[0]:
                    request, (doorbell,) = channel.receive(nursery)
                    continue
            return
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _shed_the_host(nursery: socket.socket) -> None:
    """Let go of all that an exit would."""
    gc.collect()  # First, so that no object later closes a descriptor whose number is in new use.
    forget_holds()
    close_descriptors(keep=[nursery.fileno()])
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


if __name__ == "__main__":
    serve(Home(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))
