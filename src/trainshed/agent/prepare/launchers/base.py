"""What all launchers share: the `Launcher` that each returns, the hosts and ports, and commands for the job.

A launcher starts the script of a distributed job in the way that its framework needs, as torchrun and mpirun do.
"""

import hmac
import socket
from collections.abc import Sequence
from enum import Enum

from trainshed.agent.isolation.api import Mount
from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.guest.launchers.host_group import HostGroup
from trainshed.model.plans.plan import HostPlan
from trainshed.model.record import Record


class Launcher(Record, frozen=True, kw_only=True):
    """The command that a host runs in place of the plain script, with what that command needs."""

    argv: tuple[str, ...]
    # The command to show the user, without our own wrappers. Empty on a host that waits for the master's commands.
    shown: tuple[str, ...]
    variables: dict[str, str] = {}
    mounts: tuple[Mount, ...] = ()
    search_first: tuple[str, ...] = ()  # Folders for the front of the job's PATH.
    uses_fixed_ports: bool = False  # It uses fixed ports, so two such jobs would clash on one network.
    notices: tuple[str, ...] = ()


class Port(Enum):
    """The ports that launchers use. The values are for hosts that have a network to themselves."""

    MASTER = 7777  # Where the framework's own master listens.
    SHELL = 7778  # Where each host takes commands from the other hosts.
    TF_WORKER = 2222
    TF_PARAMETER_SERVER = 2223
    TF_MIRRORED = 8890
    RABIT = 9099  # For XGBoost's hosts. XGBoost also takes the next port, so this stays last.

    def of(self, plan: HostPlan) -> int:
        """Return the number that this port has for the job. A lone host may get another free one at each call."""
        if plan.network.first_port:  # On Ray nodes, the job has a block of ports reserved.
            return plan.network.first_port + list(Port).index(self)
        if plan.network.addresses:  # The job has several hosts, and a network to itself.
            return self.value
        with socket.socket() as probe:  # A lone host shares the machine's network with other jobs.
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])


def host_group_of(plan: HostPlan, hosts: Sequence[str]) -> HostGroup:
    """Return what a launcher that spans these hosts must know of them."""
    return HostGroup(
        addresses={host: plan.network.addresses.get(host, "127.0.0.1") for host in hosts},
        host=plan.host,
        master_port=Port.MASTER.of(plan),
        shell_port=Port.SHELL.of(plan),
        # Each host derives the same secret, which signs the commands that they send one another.
        secret=hmac.new(plan.service.secret.encode(), b"launchers", "sha256").hexdigest(),
    )


def name_of(plan: HostPlan, group: HostGroup, host: str) -> str:
    """Return the host's name, as on AWS, where that is sure to resolve, and otherwise its address."""
    # On a bridged network, the hosts are on one machine, each in a private network of our making.
    return host if plan.network.bridged else group.addresses[host]


def without_separator(argv: tuple[str, ...]) -> tuple[str, ...]:
    """Return `python SCRIPT` for `python -- SCRIPT`, and any other command as it is."""
    if argv[1:2] == ("--",):
        return (argv[0], *argv[2:])
    return argv


def guest_command(guest_copy: GuestCopy, name: str, *arguments: str) -> tuple[str, ...]:
    """Return the command that runs a module of `guest.launchers` in the job. -E ignores the user's PYTHONPATH."""
    return ("python", "-E", str(guest_copy.guest / "run_launcher.py"), name, *arguments)
