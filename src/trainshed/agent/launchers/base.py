"""What all launchers share: their hosts, their ports, and their way into the guest."""

import hmac
import socket
from collections.abc import Sequence
from enum import Enum

from trainshed.agent.isolation.api import Mount
from trainshed.agent.prepare.guest_copy import Kit
from trainshed.guest.launchers.cluster import Cluster
from trainshed.model.plans.plan import HostPlan
from trainshed.model.record import Record


class Launcher(Record, frozen=True, kw_only=True):
    """What a launcher makes of a host's program."""

    argv: tuple[str, ...]
    shown: tuple[str, ...]  # The command without our own wrappers. Empty on a host that only serves.
    variables: dict[str, str] = {}
    mounts: tuple[Mount, ...] = ()
    search_first: tuple[str, ...] = ()
    fixes_ports: bool = False
    notices: tuple[str, ...] = ()


class Port(Enum):
    """The well-known ones, for hosts that have a network to themselves."""

    MASTER = 7777
    SHELL = 7778
    TF_WORKER = 2222
    TF_PARAMETER_SERVER = 2223
    TF_MIRRORED = 8890
    RABIT = 9099  # XGBoost also takes the next one, so this stays last.

    def of(self, plan: HostPlan) -> int:
        if plan.network.first_port:
            return plan.network.first_port + list(Port).index(self)
        if plan.network.addresses:
            return self.value
        with socket.socket() as probe:  # A lone host shares the machine's network with other jobs.
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])


def cluster_of(plan: HostPlan, hosts: Sequence[str]) -> Cluster:
    return Cluster(
        addresses={host: plan.network.addresses.get(host, "127.0.0.1") for host in hosts},
        host=plan.host,
        master_port=Port.MASTER.of(plan),
        shell_port=Port.SHELL.of(plan),
        secret=hmac.new(plan.service.secret.encode(), b"launchers", "sha256").hexdigest(),
    )


def name_of(plan: HostPlan, cluster: Cluster, host: str) -> str:
    """As on AWS where it is sure to resolve, which it is not for a plain process."""
    return host if plan.network.bridged else cluster.addresses[host]


def guest_command(kit: Kit, name: str, *arguments: str) -> tuple[str, ...]:
    return ("python", "-E", str(kit.guest / "run_launcher.py"), name, *arguments)
