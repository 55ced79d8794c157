"""Connects the hosts of a job on one machine to one another, without root.

1. The first host's agent starts a holder process. That makes a user namespace, in which we may set up
   networks, and a network namespace with a bridge, which is a virtual switch. The bridge is named `hub`.
2. Each host's agent finds the holder's pid in a file, and makes its sandbox inside that user namespace.
3. Each agent makes a veth pair, which is a virtual cable. One end goes into the bridge, and the other is the
   sandbox's eth0.
"""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from trainshed.agent.prepare.network.forks import in_fork
from trainshed.guest import linux
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import HostPlan
from trainshed.system.files import write_atomically

_MODULES_HINT = "The kernel needs its modules `bridge` and `veth`: load them with modprobe."
_PATH_WITH_SBIN = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"


class Bridge:
    """The job's bridge. The first host makes it, and it lasts for as long as any host's agent does."""

    def __init__(self, plan: HostPlan, attempt_folder: Path) -> None:
        """Make the bridge on the first host, and on any other wait until it exists.

        The hosts share `attempt_folder`, where the first leaves the pid of the process that
        holds the namespaces. Afterwards, `users` is a file descriptor of the user namespace.
        """
        self._plan = plan
        self._ip = shutil.which("ip", path=_PATH_WITH_SBIN) or ""
        if not self._ip:
            raise AttemptFailed("Several hosts need the program `ip`.", "Install the package iproute2.")
        record = attempt_folder / "bridge.json"
        if plan.host == plan.hosts[0]:
            write_atomically(record, json.dumps(self._start_holder()).encode())
        # If the first host fails instead, the service ends this wait with an order.
        while True:
            with suppress(OSError):
                holder = json.loads(record.read_bytes())
                # Open descriptors keep the namespaces alive, even after the holder has gone.
                self.users = os.open(f"/proc/{holder}/ns/user", os.O_RDONLY)
                self._network = os.open(f"/proc/{holder}/ns/net", os.O_RDONLY)
                return
            time.sleep(0.01)

    def connect(self, init_pid: int) -> None:
        """Give a sandbox its eth0. `init_pid` is its first process, which must have been started inside `users`."""
        plan = self._plan
        port = f"host{plan.hosts.index(plan.host)}"
        address = plan.network.addresses[plan.host]

        def plug_in() -> None:
            host_network = os.open(f"/proc/{init_pid}/ns/net", os.O_RDONLY)
            linux.join(self.users)
            linux.join(self._network)
            self._run(
                f"link add {port} type veth peer name eth0 netns {init_pid}", f"link set {port} master hub up"
            )
            linux.join(host_network)
            self._run(f"address add {address}/16 dev eth0", "link set eth0 up")

        # A fork does the work, since this process could not leave the namespaces again.
        os.waitpid(in_fork(plug_in, keep=[self.users, self._network], hint=_MODULES_HINT), 0)

    def _start_holder(self) -> int:
        """Start a process that keeps the namespaces until this agent ends, and return its pid."""
        lifeline, _held_by_us = os.pipe()  # We never close our end, so a read returns only when we have gone.

        def make() -> None:
            linux.unshare(linux.NEW_USER | linux.NEW_NETWORK)
            self._run("link add hub type bridge", "link set hub up")

        # The fork is the holder. After `make`, it blocks on the lifeline.
        return in_fork(make, keep=[lifeline], hint=_MODULES_HINT, then=lambda: os.read(lifeline, 1))

    def _run(self, *lines: str) -> None:
        """Run these commands of `ip` in the present network namespace. Raises OSError."""
        done = subprocess.run(
            [self._ip, "-batch", "-"], input="\n".join(lines) + "\n", capture_output=True, text=True
        )
        if done.returncode:
            raise OSError(" ".join(done.stderr.split()))
