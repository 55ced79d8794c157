"""The hosts of one attempt, in their placement group: found again, or started on one network."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import msgspec

from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.job import Attempt
from trainshed.model.plans.plan import PORTS_PER_JOB, HostPlan, Network
from trainshed.service.placement.ray.connection import ActorConnection, lost
from trainshed.system.threads import in_thread

if TYPE_CHECKING:
    from trainshed.service.placement.ray.client import RayClient

# Above Ray's workers, and below the ports that Linux and Kubernetes hand out.
_PORT_BLOCKS = range(20000, 29000, 2 * PORTS_PER_JOB)
_PORT_TRIES = 50
_GROUP_CHECK_S = 2
_GONE = "Its actor is gone: the node died, or the cluster was restarted."


class AttemptHosts:
    def __init__(self, client: RayClient, group: str, attempt: Attempt, patience_s: float) -> None:
        self._client, self._group, self._attempt, self._patience_s = client, group, attempt, patience_s
        self._links: dict[str, ActorConnection] = {}
        self._facts: dict[str, dict[str, Any]] = {}
        self._failures: dict[str, AttemptFailed] = {}
        self._network: Network | None = None
        self._gathering = asyncio.Lock()
        self._is_gathered = False

    async def attach(self, host: str, plan: Callable[[Network], HostPlan]) -> ActorConnection:
        async with self._gathering:
            if not self._is_gathered:
                self._is_gathered = True
                await self._gather()
        facts = self._facts.get(host)
        if facts and facts["network"] is not None:
            return self._links[host]
        if facts is None or self._network is None:
            raise self._failures.get(host) or next(iter(self._failures.values()), lost(_GONE))
        if facts["version"] != version("trainshed"):
            raise AttemptFailed(
                f"The Ray node {facts['address']} has trainshed {facts['version']},"
                f" and the service has {version('trainshed')}.",
                "Install the same version on both.",
            )
        network = self._network
        if network.addresses:
            network = msgspec.structs.replace(network, interface=facts["interface"])
        await self._links[host].call("start", msgspec.json.encode(plan(network)))
        return self._links[host]

    async def finish(self, keep_files: bool) -> None:
        calls = (link.call("finish", keep_files) for link in self._links.values())
        await asyncio.gather(*calls, return_exceptions=True)  # A node's next job tidies what is left.

    async def _gather(self) -> None:
        hosts = self._attempt.hosts
        for host in hosts:
            if actor := await in_thread(self._client.find_actor, self._group, host):
                self._links[host] = ActorConnection(actor, self._patience_s)
        await self._describe()
        if started := [facts["network"] for facts in self._facts.values() if facts["network"] is not None]:
            self._network = msgspec.convert(started[0], Network)
            return
        has_run = any(host.agent_pid or host.ending for host in hosts.values())
        if has_run or self._failures or not await in_thread(self._client.is_whole, self._group):
            return
        for index, host in enumerate(hosts):
            if host not in self._links:
                actor = await in_thread(self._client.create_actor, self._group, host, index)
                self._links[host] = ActorConnection(actor, self._patience_s)
        await self._describe()
        if len(hosts) == 1:
            self._network = Network()  # As on one machine, where it may get a network of its own.
        elif not self._failures:
            try:
                addresses = {host: self._facts[host]["address"] for host in hosts}
                self._network = Network(addresses=addresses, first_port=await self._reserve_ports())
            except AttemptFailed as error:
                self._failures = dict.fromkeys(hosts, error)

    async def _describe(self) -> None:
        await asyncio.gather(*map(self._describe_host, self._links.keys() - self._facts.keys()))

    async def _describe_host(self, host: str) -> None:
        """An actor whose node dies before it has started would wait for the next one, however long."""
        answer = asyncio.ensure_future(self._links[host].call("describe"))
        try:
            while not (await asyncio.wait([answer], timeout=_GROUP_CHECK_S))[0]:
                is_new = self._attempt.hosts[host].agent_pid is None
                if is_new and not await in_thread(self._client.is_whole, self._group):
                    raise lost("A node of the job died before it had started.")
            self._facts[host] = answer.result()
            self._links[host].node = self._facts[host]["address"]
        except AttemptFailed as error:
            self._failures[host] = error
        finally:
            answer.cancel()

    async def _reserve_ports(self) -> int:
        for first in random.sample(_PORT_BLOCKS, _PORT_TRIES):
            if all(await asyncio.gather(*(it.call("reserve_ports", first) for it in self._links.values()))):
                return first
        raise AttemptFailed(
            f"The job's nodes have no {PORTS_PER_JOB} free ports in common"
            f" between {_PORT_BLOCKS.start} and {_PORT_BLOCKS.stop}.",
            kind=EndingKind.AGENT_ERROR,
        )
