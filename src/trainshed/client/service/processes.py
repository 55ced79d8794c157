"""Finds and ends the processes of a home's service, without its help: it may be frozen, or its code gone."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from trainshed.model.errors import TrainshedError
from trainshed.system.home import Home, take_lock

END_PATIENCE_S = 15


class ServiceProcesses(NamedTuple):
    """A running service, and the keeper that restarts it."""

    service: psutil.Process
    keeper: psutil.Process | None
    python: str  # The interpreter with which the keeper starts the service.
    in_foreground: bool  # Started by `trainshed serve`, so a systemd unit or a container may end with it.

    @property
    def all(self) -> list[psutil.Process]:
        return [self.keeper, self.service] if self.keeper else [self.service]


def find_processes(home: Home) -> ServiceProcesses | None:
    """Return the home's service and keeper, or None if no service of our user listens on the home's port.

    Call it only while some service holds the home's lock.
    """
    port = json.loads(home.address.read_bytes())["port"]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command = process.cmdline()  # A service's is `PYTHON -m trainshed.wire.server HOME ...`.
            if command[1:3] != ["-m", "trainshed.wire.server"] or process.uids().real != os.getuid():
                continue
            if not _listens(process, port) or not _is_home_or_gone(command[3], home):
                continue
            parent = process.parent()
            keeper = parent if parent and _is_keeper(parent, port) else None
            # A background keeper has its module on its command line. `trainshed serve` is a keeper itself.
            in_foreground = keeper is not None and "trainshed.service.keeper" not in keeper.cmdline()
            return ServiceProcesses(process, keeper, python=command[0], in_foreground=in_foreground)
    return None


def end_service(home: Home, found: ServiceProcesses) -> None:
    """End the service and its keeper, and return once the home is free. Jobs run on."""
    with home.open_lock(home.service_lock) as lock:
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in found.all:
                with suppress(psutil.NoSuchProcess):
                    end(process)
            # A running service holds this lock, so getting it shows that the service has ended.
            if take_lock(lock, shared=True, patience_s=END_PATIENCE_S):
                for process in found.all:  # One may free the lock a moment before it frees the port.
                    wait_for_exit(process.pid, END_PATIENCE_S)
                return
    raise TrainshedError(f"The service (pid {found.service.pid}) does not end.", f"See {home.service_log}.")


def wait_for_exit(pid: int, patience_s: float) -> bool:
    """Return whether a process exits in time. One that only waits for its parent to collect it has exited."""
    deadline = time.monotonic() + patience_s
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
    return True


def _is_home_or_gone(root: str, home: Home) -> bool:
    """Return whether `root`, from a service's command line, is this home, or a place that a home has moved from."""
    other = Home(Path(root))
    return other.root == home.root or not other.service_lock.exists()


def _is_keeper(process: psutil.Process, port: int) -> bool:
    """Return whether a service's parent is its keeper, which shares the listening socket with it."""
    return process.uids().real == os.getuid() and _listens(process, port)


def _listens(process: psutil.Process, port: int) -> bool:
    sockets = process.net_connections("tcp4")
    return any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in sockets)
