"""Sets up a host's private network, and its ways out of it.

- The job's other hosts are reached through bridge.py.
- For the service, the agent listens on the service's port inside the sandbox, and carries each connection
  out.
- The outside is reached through slirp4netns, a program that carries a namespace's traffic without root. Where
  that cannot be used, the agent listens inside the sandbox as an HTTP proxy.

A job with network isolation gets only the first of these.
"""

import os
import select
import shutil
import socket
import subprocess
from functools import partial
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from urllib.parse import urlsplit

from trainshed.agent.isolation.api import Bind, Mount
from trainshed.agent.isolation.init_process import InitProcess
from trainshed.agent.prepare.network import relay
from trainshed.agent.prepare.network.alias import listen_as
from trainshed.agent.prepare.network.bridge import Bridge
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import HostPlan
from trainshed.model.settings.listening import HostAndPort
from trainshed.system.workspace import Workspace

_SLIRP_RESOLVER = "10.0.2.3"  # Where slirp4netns answers DNS queries.
_SLIRP_PATIENCE_S = 20


class PrivateNetwork:
    """A host's own network. Give `mounts`, `variables`, `ports` and `users` to the sandbox, then call `open`.

    `ports` are those to listen on inside the sandbox. `users` is the descriptor of the user namespace that
    bridged hosts share, if there is a bridge.
    """

    def __init__(self, plan: HostPlan, workspace: Workspace) -> None:
        self._plan = plan
        self._bridge = Bridge(plan, workspace.root.parent) if plan.network.bridged else None
        self.users = self._bridge.users if self._bridge else None
        self.mounts: list[Mount] = []
        self.variables: dict[str, str] = {}
        self.ports: list[int] = []
        self._slirp: str | None = None  # The path of slirp4netns, if it is used.
        # The service's address, if that is not 127.0.0.1. The sandbox then gets it as one of its own.
        self._alias: IPv4Address | IPv6Address | None = None
        if plan.network_isolation:
            return
        service = urlsplit(plan.service.endpoint)
        service_host = str(service.hostname)
        service_port = service.port or 443
        self._service = (service_host, service_port)
        # The job calls the service by its usual URL, so that URL must lead to our listener in the sandbox.
        # On a Ray node, it has another machine's address, or a name. A name is pointed at 127.0.0.1.
        if (address := HostAndPort(service_host, service_port).ip) is None:
            hosts = workspace.scratch / "hosts"  # The sandbox's /etc/hosts.
            hosts.write_bytes(f"127.0.0.1 {service.hostname}\n".encode() + hosts.read_bytes())
        if address is None or str(address) == "127.0.0.1":
            self.ports.append(service_port)
        else:
            self._alias = address
        # A proxy of the user's may be on this machine's loopback. From a sandbox, only our own proxy reaches it.
        has_proxy = any(
            value and name.lower().endswith("_proxy") and name.lower() != "no_proxy"
            for name, value in plan.passed_variables.items()
        )
        if plan.config.outbound == "auto" and not has_proxy and os.access("/dev/net/tun", os.R_OK | os.W_OK):
            self._slirp = shutil.which("slirp4netns")
        if self._slirp:
            resolver = workspace.scratch / "resolv.conf"
            resolver.write_text(f"nameserver {_SLIRP_RESOLVER}\n")
            self.mounts.append(Bind(resolver, Path("/etc/resolv.conf").resolve()))
        else:
            self.ports.append(relay.PROXY_PORT)
            direct_hosts = [service_host, *plan.hosts, *plan.network.addresses.values()]
            self.variables = relay.proxy_variables(direct_hosts)

    def open(self, init_process: InitProcess) -> None:
        """Connect the sandbox to the other hosts, to the service and to the outside."""
        if self._bridge:
            self._bridge.connect(init_process.pid)
        if self._slirp:
            _start_slirp(self._slirp, init_process.pid)
        listeners = [socket.socket(fileno=descriptor) for descriptor in init_process.listeners]
        if self._alias:
            _, service_port = self._service
            listeners.insert(0, listen_as(self._alias, service_port, init_process.pid))
        # The first listener is for the service, and a second is for the proxy.
        if listeners:
            relay.serve(listeners[0], partial(relay.forward, address=self._service))
        if len(listeners) > 1:
            relay.serve(listeners[1], partial(relay.proxy, variables=self._plan.passed_variables))


def _start_slirp(program: str, init_pid: int) -> None:
    """Start slirp4netns for the sandbox of this pid, and wait until it is ready. Raises AttemptFailed."""
    ready, ready_writer = os.pipe()
    lifeline, _held_by_us = os.pipe()  # slirp4netns ends when our end closes, as this agent ends.
    flags = ["--configure", "--mtu=65520", f"--ready-fd={ready_writer}", f"--exit-fd={lifeline}"]
    slirp = subprocess.Popen(
        [program, *flags, str(init_pid), "tap0"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[ready_writer, lifeline],
    )
    for descriptor in (ready_writer, lifeline):
        os.close(descriptor)
    if not (select.select([ready], [], [], _SLIRP_PATIENCE_S)[0] and os.read(ready, 1)):
        slirp.kill()
        raise AttemptFailed(
            "slirp4netns did not start.", 'Set outbound = "proxy" in config.toml to do without it.'
        )
