"""Lets the agent use the private network of a sandbox or a container, to which no port of this machine leads.

`agent/inference/server.py` needs this for a model server that listens on a TCP port in there. Linux calls such a
network a namespace, and a socket stays in the one in which it was made, whichever process holds it later. So a fork of
the agent joins that namespace, and for each byte that the agent sends it, makes a socket and passes it back. The agent
then connects or listens with that socket.
"""

import socket
import threading
from functools import partial
from urllib.parse import urlsplit

from trainshed.agent.inference.sockets import connected
from trainshed.agent.prepare.network import relay
from trainshed.agent.prepare.network.forks import in_fork, join_network_of
from trainshed.model.plans.plan import HostPlan

_LOOPBACK = "127.0.0.1"
_HINT = "`trainshed doctor` tries the sandbox and the container engine."


class InnerNetwork:
    """Makes sockets on the loopback of the network in which the process `pid` runs."""

    def __init__(self, pid: int) -> None:
        self._lock = threading.Lock()
        self._to_fork, to_agent = socket.socketpair()

        def hand_over_sockets() -> None:
            while to_agent.recv(1):
                with socket.socket() as new:
                    socket.send_fds(to_agent, [b"."], [new.fileno()])

        # The fork joins the network and then hands over sockets. The agent closes its own copy of the fork's socket.
        with to_agent:
            in_fork(
                partial(join_network_of, pid), keep=[to_agent.fileno()], hint=_HINT, then=hand_over_sockets
            )

    def connect(self, port: int) -> socket.socket:
        new = self._new_socket()
        new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connected(new, (_LOOPBACK, port))

    def open_ways_out(self, plan: HostPlan) -> None:
        """Let programs in the network reach the service at its usual port, and other hosts through an HTTP proxy."""
        service = urlsplit(plan.service.endpoint)
        if service.hostname == _LOOPBACK and service.port:
            relay.serve(self._listen(service.port), partial(relay.forward, address=(_LOOPBACK, service.port)))
        relay.serve(self._listen(relay.PROXY_PORT), partial(relay.proxy, variables=plan.passed_variables))

    def _listen(self, port: int) -> socket.socket:
        listener = self._new_socket()
        listener.bind((_LOOPBACK, port))
        listener.listen(socket.SOMAXCONN)
        return listener

    def _new_socket(self) -> socket.socket:
        with self._lock:
            self._to_fork.send(b".")
            _, descriptors, _, _ = socket.recv_fds(self._to_fork, bufsize=1, maxfds=1)
        if not descriptors:
            raise ConnectionAbortedError("The process that reaches the server's network has ended")
        return socket.socket(fileno=descriptors[0])
