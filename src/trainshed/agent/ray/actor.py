"""The Ray actor that runs one host on a node. It starts the usual agent, and passes its spool and orders on.

The service calls `describe` and `reserve_ports`, then `start`, then `wait` and `read` until the agent is
gone, and last `finish`. The methods match those of `control.connection.LocalConnection`, which does the work
here.

A newer service may adopt a running actor, so its methods and the names of their parameters must not change.
They take and give plain values, and each is safe to repeat.
"""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import msgspec
import ray

from trainshed.agent.control.connection import LocalConnection, make_workspace
from trainshed.agent.ray import folders, node
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import AgentOrder
from trainshed.model.plans.plan import HostPlan
from trainshed.system.files import remove_tree

_LONGEST_WAIT_S = 30


class HostActor:
    """Runs one host of one attempt on this node."""

    def __init__(self, attempt: str, host: str) -> None:
        self._attempt = attempt
        self._host = host
        self._node: str = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        # While this socket is open, the block of ports from `reserve_ports` is ours.
        self._ports: socket.socket | None = None
        # `start` sets the plan, and with it `_home`, `_workspace` and `_connection`.
        self._plan: HostPlan | None = None
        self._agent: subprocess.Popen[bytes] | None = None
        self._has_ended = False
        self._starting = asyncio.Lock()
        self._news = asyncio.Condition()  # Notified when the spool has grown or the agent has ended.

    async def describe(self) -> dict[str, Any]:
        """Return the node's facts, and the host's network once it has started."""
        address, interface = node.find_interface(self._node)
        return {
            "version": version("trainshed"),
            "address": address,
            "interface": interface,
            "network": msgspec.to_builtins(self._plan.network) if self._plan else None,
        }

    async def reserve_ports(self, first: int) -> bool:
        """Hold the block of ports from `first` on, and return whether it was free."""
        if self._ports:
            self._ports.close()
        self._ports = node.reserve_ports(first)
        return self._ports is not None

    async def start(self, encoded_plan: bytes) -> None:
        """Start the agent, unless that has been done."""
        gpu_ids = [str(each) for each in ray.get_gpu_ids()]
        async with self._starting:
            if self._plan is None:
                plan = msgspec.json.decode(encoded_plan, type=HostPlan)
                plan = await asyncio.to_thread(node.complete_plan, plan, self._node, gpu_ids)
                self._home = folders.node_home()
                folders.claim_folder(self._home.jobs / self._attempt)
                self._workspace = make_workspace(self._home.jobs / self._attempt / self._host)
                self._workspace.plan.write_bytes(msgspec.json.encode(plan))
                self._connection = LocalConnection(self._workspace, self._start_agent)
                self._plan = plan
                # These run in the background. The attribute keeps them from being garbage collected.
                self._tasks = asyncio.gather(
                    self._listen(), asyncio.to_thread(folders.tidy, self._home, plan.config.retention_days)
                )

    async def read(self, offset: int) -> bytes:
        """Return a piece of the spool from `offset` on."""
        return await self._connection.read(offset)

    async def wait(self, seen_bytes: int) -> bool:
        """Wait until the spool is longer than `seen_bytes`, and return False once the agent is gone.

        It also returns after a while with no news, since the service that called may have died.
        """

        def has_news() -> bool:
            spool = self._workspace.spool
            return self._has_ended or (spool.exists() and spool.stat().st_size > seen_bytes)

        async def next_news() -> None:
            async with self._news:
                await self._news.wait_for(has_news)

        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(next_news(), _LONGEST_WAIT_S)
        return not self._has_ended

    async def order(self, order: bytes) -> None:
        """Pass one of the service's one-byte orders on to the agent."""
        self._connection.order(AgentOrder(order))

    async def trim(self, offset: int) -> None:
        """Give back the disk space of the spool before `offset`."""
        self._connection.trim(offset)

    async def finish(self, keep_files: bool) -> None:
        """Kill the agent if it still runs, and remove the attempt's folder on this node, or mark it as kept."""
        if self._plan is None:
            return
        if self._agent:
            self._agent.kill()
        async with self._news:
            await self._news.wait_for(lambda: self._has_ended)
        if keep_files:
            (self._workspace.root.parent / folders.KEPT).touch()
        else:
            await asyncio.to_thread(remove_tree, self._workspace.root.parent)

    async def _listen(self) -> None:
        """Wake those who wait for news, until the agent is gone. The connection's first `wait` starts the agent."""
        while not self._has_ended:
            try:
                self._has_ended = not await self._connection.wait()
            except (OSError, AttemptFailed):  # No agent can be started, or it froze.
                self._has_ended = True
            async with self._news:
                self._news.notify_all()

    def _start_agent(self) -> int:
        """Start an agent that dies with this actor, and return its pid.

        The agent gets the reading end of a pipe, its lifeline. We never close the writing end, so the kernel
        closes it when the actor dies, and that tells the agent.
        """
        lifeline, _held_by_us = os.pipe()
        shared = (os.open(self._workspace.doorbell, os.O_WRONLY | os.O_NONBLOCK), lifeline)
        arguments = map(str, (self._workspace.root, *shared))
        try:
            with self._home.service_log.open("ab") as log:
                self._agent = subprocess.Popen(
                    [sys.executable, "-m", "trainshed.agent.tethered", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=shared,
                    cwd=os.sep,
                    start_new_session=True,
                )
        finally:
            for descriptor in shared:
                os.close(descriptor)
        return self._agent.pid
