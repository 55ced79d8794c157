"""Finds or creates the Ray actors of one attempt's hosts, and gives them their addresses and ports.

Each host has one actor, a process on a Ray node that starts the host's agent there. The actors run in the attempt's
group, a Ray placement group that reserves room on a node for each host. They outlive the service, so that the next
service can find them. `placement.py` keeps one `AttemptHosts` for each group.
"""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec

from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.job import Attempt
from trainshed.model.plans.plan import PORTS_PER_JOB, HostPlan, Network
from trainshed.service.placement.ray.connection import ActorConnection, host_lost
from trainshed.system.threads import in_thread

if TYPE_CHECKING:
    from trainshed.service.placement.ray.client import RayClient

# The first port of each block that a job may get. They lie above the ports of Ray's workers, and below those that Linux
# and Kubernetes hand out. Blocks have gaps, since an actor reserves a block by listening on the port just after it.
_PORT_BLOCKS = range(20000, 29000, 2 * PORTS_PER_JOB)
_PORT_TRIES = 50
_GROUP_CHECK_S = 2
_GONE = "Its actor is gone: the node died, or the cluster was restarted."


class _Facts(TypedDict):
    """What an actor tells of itself."""

    address: str  # Its node's.
    interface: str  # The network interface that has this address.
    version: str  # Of trainshed on that node.
    network: dict[str, Any] | None  # The `Network` with which its agent was started, or None until then.


class AttemptHosts:
    """The actors of one attempt. They are set up together, since their hosts must agree on addresses and ports."""

    def __init__(self, client: RayClient, group: str, attempt: Attempt, patience_s: float) -> None:
        """`group` is the placement group's name. `patience_s` is how long an actor may be out of reach."""
        self._client = client
        self._group = group
        self._attempt = attempt
        self._patience_s = patience_s
        self._connections: dict[str, ActorConnection] = {}  # By host.
        self._facts: dict[str, _Facts] = {}  # By host, for the actors that have answered.
        self._failures: dict[str, AttemptFailed] = {}  # By host.
        self._network: Network | None = None  # It stays None if the set-up fails.
        self._setting_up = asyncio.Lock()
        self._is_set_up = False

    async def attach(self, host: str, plan: Callable[[Network], HostPlan]) -> ActorConnection:
        """Return the connection to a host, and start its agent if that has never run. Raises AttemptFailed.

        The first call sets up the actors of all hosts. `plan` makes the host's plan, once the network is known.
        """
        async with self._setting_up:
            if not self._is_set_up:
                self._is_set_up = True
                await self._find_or_create_actors()
        facts = self._facts.get(host)
        if facts and facts["network"] is not None:
            return self._connections[host]  # Its agent has been started before.
        if facts is None or self._network is None:  # Its actor never answered, or the set-up failed.
            raise self._failure_of(host)
        _require_same_version(facts)
        network = self._network
        if network.addresses:
            # The job has several hosts, which reach one another through their nodes' interfaces.
            network = msgspec.structs.replace(network, interface=facts["interface"])
        await self._connections[host].call("start", encoded_plan=msgspec.json.encode(plan(network)))
        return self._connections[host]

    async def finish(self, keep_files: bool) -> None:
        """Tell every actor that the attempt is over. Each removes its node's files, unless `keep_files`."""
        calls = (
            connection.call("finish", keep_files=keep_files) for connection in self._connections.values()
        )
        await asyncio.gather(*calls, return_exceptions=True)  # A node's next job tidies what is left.

    def _failure_of(self, host: str) -> AttemptFailed:
        """Return why a host cannot start: its own failure, or else another host's, or else that its actor is gone."""
        if host in self._failures:
            return self._failures[host]
        return next(iter(self._failures.values()), host_lost(_GONE))

    async def _find_or_create_actors(self) -> None:
        """Set up the hosts' actors and their network, or leave `_network` None if the attempt cannot go on.

        1. Look for actors that an earlier service made.
        2. If one of them has started its agent, the network has been chosen already, and is taken from that actor.
        3. Otherwise create the missing actors, unless a host has run or failed, or the group has lost a node.
        """
        hosts = self._attempt.hosts
        for host in hosts:
            if actor := await in_thread(self._client.find_actor, self._group, host):
                self._connections[host] = ActorConnection(actor, self._patience_s)
        await self._gather_facts()
        networks = [facts["network"] for facts in self._facts.values() if facts["network"] is not None]
        if networks:
            self._network = msgspec.convert(networks[0], Network)
            return
        has_run = any(host.agent_pid or host.ending for host in hosts.values())
        if has_run or self._failures:
            return  # The attempt cannot go on, and `attach` raises.
        if await in_thread(self._client.is_ready, self._group):
            await self._create_actors()

    async def _create_actors(self) -> None:
        """Create the actors that are missing, and choose the hosts' network."""
        hosts = self._attempt.hosts
        for index, host in enumerate(hosts):
            if host not in self._connections:
                actor = await in_thread(self._client.create_actor, self._group, host, index)
                self._connections[host] = ActorConnection(actor, self._patience_s)
        await self._gather_facts()
        if len(hosts) == 1:
            self._network = Network()  # A lone host needs no addresses and no reserved ports.
        elif not self._failures:
            try:
                addresses = {host: self._facts[host]["address"] for host in hosts}
                self._network = Network(addresses=addresses, first_port=await self._reserve_ports())
            except AttemptFailed as error:
                self._failures = dict.fromkeys(hosts, error)

    async def _gather_facts(self) -> None:
        """Ask all actors whose facts are not known yet."""
        await asyncio.gather(*map(self._ask_for_facts, self._connections.keys() - self._facts.keys()))

    async def _ask_for_facts(self, host: str) -> None:
        """Ask a host's actor for its facts, and record them or its failure."""
        answer = asyncio.ensure_future(self._connections[host].call("describe"))
        try:
            await self._wait_for_answer(host, answer)
            self._facts[host] = answer.result()
            self._connections[host].node = self._facts[host]["address"]
        except AttemptFailed as error:
            self._failures[host] = error
        finally:
            answer.cancel()

    async def _wait_for_answer(self, host: str, answer: asyncio.Future[Any]) -> None:
        """Wait for an actor's answer. Raises AttemptFailed if the group loses a node before the host has started.

        An actor whose node dies that early would wait for another node for ever.
        """
        while True:
            done, _ = await asyncio.wait([answer], timeout=_GROUP_CHECK_S)
            if done:
                return
            has_started = self._attempt.hosts[host].agent_pid is not None
            if not has_started and not await in_thread(self._client.is_ready, self._group):
                raise host_lost("A node of the job died before it had started.")

    async def _reserve_ports(self) -> int:
        """Return the first of a block of ports that is now reserved on every node.

        An actor holds one block at a time, so each try frees what the last one reserved.
        """
        for first in random.sample(_PORT_BLOCKS, _PORT_TRIES):
            calls = [
                connection.call("reserve_ports", first=first) for connection in self._connections.values()
            ]
            if all(await asyncio.gather(*calls)):
                return first
        raise AttemptFailed(
            f"The job's nodes have no {PORTS_PER_JOB} free ports in common"
            f" between {_PORT_BLOCKS.start} and {_PORT_BLOCKS.stop}.",
            kind=EndingKind.AGENT_ERROR,
        )


def _require_same_version(facts: _Facts) -> None:
    if facts["version"] != version("trainshed"):
        raise AttemptFailed(
            f"The Ray node {facts['address']} has trainshed {facts['version']},"
            f" and the service has {version('trainshed')}.",
            "Install the same version on both.",
        )
