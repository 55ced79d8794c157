"""The hosts of a distributed job as its launchers know them, and a few helpers that all launchers use.

The agent puts a `HostGroup` into an environment variable, and each launcher in the job reads it back.

A launcher is a module of this package that runs inside the job, and starts or connects the user's processes on
its hosts.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import time
from contextlib import suppress
from typing import NamedTuple, NoReturn

VARIABLE = "TRAINSHED_CLUSTER_SECRET"  # The SDKs print all variables, but mask those with SECRET in the name.


class HostGroup(NamedTuple):
    """The hosts that a launcher spans, and how they reach and trust one another."""

    addresses: dict[str, str]  # By host, the master first.
    host: str  # The one that this process runs on.
    master_port: int  # Where the framework's own master listens.
    shell_port: int  # Where each host's shell_server.py listens, which runs other hosts' commands.
    secret: str  # Signs the commands that hosts send one another.

    @classmethod
    def read(cls) -> HostGroup:
        return cls(*json.loads(os.environ[VARIABLE]))

    def listen(self, port: int) -> socket.socket:
        """Return a listening socket on this host's address."""
        listener = socket.socket()
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((self.addresses[self.host], port))
        listener.listen()
        return listener

    def variables(self) -> dict[str, str]:
        """Return the environment variables from which `read` gets this group back."""
        return {VARIABLE: json.dumps(self)}

    @property
    def master(self) -> str:
        return next(iter(self.addresses))

    @property
    def is_master(self) -> bool:
        return self.host == self.master

    @property
    def workers(self) -> list[str]:
        return list(self.addresses)[1:]


def launcher(name: str, *arguments: str) -> list[str]:
    """Return the command line that runs the module `name` of this package, through run_launcher.py."""
    # -E ignores the job's PYTHON* variables. sys.argv[0] is run_launcher.py, which started this process too.
    return [sys.executable, "-E", sys.argv[0], name, *arguments]


def say(text: str) -> None:
    print(f"[trainshed] {text}", file=sys.stderr, flush=True)


def fail(reason: str) -> NoReturn:
    """End this host, with `reason` as the job's FailureReason."""
    with suppress(OSError), open(os.environ.get("SM_OUTPUT_DIR", "/opt/ml/output") + "/failure", "w") as file:
        file.write(reason)
    raise SystemExit(reason)


def wait_for_port(address: str, port: int) -> None:
    """Wait until the port takes connections. If its host fails instead, the service stops this one."""
    while True:
        try:
            socket.create_connection((address, port), timeout=5).close()
            return
        except OSError:
            time.sleep(0.05)
