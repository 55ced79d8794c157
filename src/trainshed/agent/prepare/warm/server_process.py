"""Starts the process of a new fork server, which keeps packages imported for warm jobs. `servers.py` decides when.

1. The agent forks twice, and the first fork ends. So the second is no child of the agent, and outlives it.
2. That fork enters a sandbox of its own.
3. It then executes the Python of the job's environment, which runs `guest/warm/fork_server.py`.
"""

import json
import os
import socket
import sys
from pathlib import Path
from typing import NamedTuple, NoReturn

from trainshed.agent.environments.entries import held_descriptors
from trainshed.agent.isolation.init_process import Layout, close_descriptors
from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.guest import launch, linux, sandbox
from trainshed.guest.warm.variables import without_identity

_IDLE_BEFORE_FIRST_JOB_S = 5  # How long a new server waits for its first request.
# What a new server runs with `python -c`. It takes the working folder off the import path, makes an empty package
# whose modules are those of the guest's folder, and calls `main` of the fork server there. That package is not named
# `trainshed`, since a job may import its own installation under that name.
_BOOT = """
import sys
del sys.path[0]
package = sys.modules["_trainshed_guest"] = type(sys)("_trainshed_guest")
package.__path__ = [{guest!r}]
__import__("_trainshed_guest.warm.fork_server").warm.fork_server.main()
"""


class ServerSandbox(NamedTuple):
    """A server's own sandbox. It cannot share that of the job that starts it, since it outlives that job."""

    layout: Layout  # The sandbox's root folder and mounts.
    variables: dict[str, str]  # The environment variables.


class NewServer(NamedTuple):
    """All that a server is started with."""

    python: str  # The interpreter.
    sandbox: ServerSandbox
    guest_copy: GuestCopy  # The paths of our own code that runs inside jobs.
    folder: Path  # The server's folder, which holds its socket.
    pools_folder: Path  # The home's folder of warm pools.
    packages: list[str]  # The packages that it may import.
    learns: bool  # Whether it imports what its jobs have imported.


def start_server(server: NewServer, listener: socket.socket) -> None:
    """Start a server that accepts connections on `listener`. This does not wait until it is ready."""
    child_pid = os.fork()
    if child_pid == 0:
        _fork_server_and_exit(server, listener)
    os.waitpid(child_pid, 0)


def _fork_server_and_exit(server: NewServer, listener: socket.socket) -> NoReturn:
    """Fork again, and turn that fork into the server. Whatever fails, neither fork returns to the agent's code."""
    try:
        os.setsid()  # In a session of its own, the server gets no signal that is sent to the agent's group.
        if os.fork() == 0:
            # `held_descriptors` are the agent's locks on entries of the cache, such as the job's environment.
            # The server keeps them open, so that those entries are not removed while it runs.
            close_descriptors(keep=[listener.fileno(), *held_descriptors()])
            opened = _enter_sandbox(server, listener)
            _run_interpreter(server, opened)
    except BaseException as error:
        print(f"A fork server did not start: {error!r}", file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def _enter_sandbox(server: NewServer, listener: socket.socket) -> dict[str, int]:
    """Move this process into the server's sandbox. Return the descriptors through which it still reaches outside."""
    # A mount namespace is a private view of the file system, and two are made. The first shows the whole
    # machine. Each job's fork goes back to it through `host_mounts`, to build the job's sandbox from there.
    linux.unshare(linux.NEW_USER | linux.NEW_MOUNTS)  # NEW_USER lets an ordinary user make mounts.
    opened = {
        "listener": listener.fileno(),
        "host_mounts": os.open("/proc/self/ns/mnt", os.O_RDONLY),
        "folder": os.open(server.folder, os.O_RDONLY),
        "pools_folder": os.open(server.pools_folder, os.O_RDONLY),
    }
    linux.unshare(linux.NEW_MOUNTS)  # The second becomes the server's sandbox.
    sandbox.change_root(server.sandbox.layout, own_processes=False)  # It keeps the machine's /proc.
    return opened


def _run_interpreter(server: NewServer, opened: dict[str, int]) -> NoReturn:
    """Replace this process with the server's interpreter, which inherits the `opened` descriptors and the locks."""
    descriptors = [*opened.values(), *held_descriptors()]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    launch.reset_ignored_signals()
    guest_copy = server.guest_copy
    boot = _BOOT.format(guest=str(guest_copy.guest))
    settings = {  # `guest/warm/fork_server.py` explains each.
        **opened,
        "descriptors": descriptors,
        "boot": boot,
        "idle_s": _IDLE_BEFORE_FIRST_JOB_S,
        "packages": server.packages,
        "learns": server.learns,
        "own_folders": [str(guest_copy.lent), str(guest_copy.root)],  # `lent` has cloudpickle and tblib.
        "own_scripts": [str(guest_copy.function_runner)],
    }
    argv = [server.python, "-c", boot, json.dumps(settings)]
    # Many jobs share the server, so it gets no variable that describes one job, such as TRAINING_JOB_NAME.
    os.execve(server.python, argv, without_identity(server.sandbox.variables))
