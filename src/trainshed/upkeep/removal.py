"""Removes a home for `trainshed purge`, including folders that jobs have left without permissions."""

import os
import time
from contextlib import suppress
from pathlib import Path

from trainshed.client.service.processes import end_service, find_processes
from trainshed.client.startup import START_PATIENCE_S, is_running, refuse_another_machine
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.events import AgentOrder
from trainshed.system.files import remove_tree
from trainshed.system.home import Home, take_lock
from trainshed.system.workspace import Workspace

_AGENT_TIMEOUT_S = 15


def is_home(home: Home) -> bool:
    """Return whether trainshed has ever used this folder."""
    return home.service_lock.exists() or home.credentials.exists()


def remove_home(home: Home) -> list[Path]:
    """End the service and the jobs of this machine, and remove trainshed's files. Return what is left."""
    with home.open_lock(home.start_lock) as starting:
        if not take_lock(starting, patience_s=START_PATIENCE_S):
            raise TrainshedError(f"A service is starting in {home.root}.", "Try again.")
        if is_running(home):
            refuse_another_machine(home)
            found = find_processes(home)
            if found is None:
                raise TrainshedError(
                    f"The service of {home.root} is not a process of yours on this machine.",
                    "Shut it down first.",
                )
            end_service(home, found)
        _end_agents(home)
        # The lock files are removed last. Until then they keep other commands waiting, and let `is_home` recognise
        # the folder if this removal is interrupted.
        for entry in sorted(home.root.iterdir(), key=lambda entry: entry.suffix == ".lock"):
            if _is_ours(home, entry):
                remove_tree(entry)
    with suppress(OSError):
        home.root.rmdir()
    return sorted(home.root.iterdir()) if home.root.exists() else []


def _is_ours(home: Home, entry: Path) -> bool:
    """Return whether trainshed made this entry. TRAINSHED_HOME may name a folder with other things in it."""
    for path in vars(home).values():  # Every attribute of a Home is a path. Half-written files end in .new.
        if entry in (path, path.with_suffix(".new")):
            return True
    # The database and the service's log have companions with longer names, such as state.db-wal.
    return entry.name.startswith((home.database.name, home.service_log.name))


def _end_agents(home: Home) -> None:
    """Tell each agent to die with its job, and wait until none listens for orders."""
    deadline = time.monotonic() + _AGENT_TIMEOUT_S
    for workspace in map(Workspace, home.jobs.glob("*/*")):
        # Once the agent is gone, its FIFO has no reader and does not open, which ends the loop.
        with suppress(OSError):
            while time.monotonic() < deadline:
                orders = os.open(workspace.orders, os.O_WRONLY | os.O_NONBLOCK)
                with open(orders, "wb", buffering=0) as pipe:
                    pipe.write(AgentOrder.VANISH.value)
                time.sleep(0.05)
