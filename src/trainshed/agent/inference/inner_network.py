"""Reaches into the private network of a sandbox or a container, which no port leads into."""

import os
import socket
import threading
from functools import partial
from urllib.parse import urlsplit

from trainshed.agent.inference.sockets import connected
from trainshed.agent.network import relay
from trainshed.agent.network.forks import in_fork
from trainshed.agent.network.private import PROXY_PORT
from trainshed.guest import linux
from trainshed.model.plans.plan import HostPlan

_LOOPBACK = "127.0.0.1"
_HINT = "`trainshed doctor` tries the sandbox and the container engine."


class InnerNetwork:
    """Makes sockets on the loopback of a process's network. A fork that has joined it hands them over."""

    def __init__(self, pid: int) -> None:
        self._lock = threading.Lock()
        self._helper, theirs = socket.socketpair()

        def join() -> None:
            namespaces = []
            for name in ("user", "net"):
                if not os.path.samefile(f"/proc/{pid}/ns/{name}", f"/proc/self/ns/{name}"):
                    namespaces.append(os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY))
            for namespace in namespaces:
                linux.join(namespace)

        def hand_over_sockets() -> None:
            while theirs.recv(1):
                with socket.socket() as new:
                    socket.send_fds(theirs, [b"."], [new.fileno()])

        with theirs:
            in_fork(join, keep=[theirs.fileno()], hint=_HINT, then=hand_over_sockets)

    def connect(self, port: int) -> socket.socket:
        new = self._new_socket()
        new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connected(new, (_LOOPBACK, port))

    def open_ways_out(self, plan: HostPlan) -> None:
        """Serve the service's port and a proxy in the network."""
        service = urlsplit(plan.service.endpoint)
        if service.hostname == _LOOPBACK and service.port:
            relay.serve(self._listen(service.port), partial(relay.forward, address=(_LOOPBACK, service.port)))
        relay.serve(self._listen(PROXY_PORT), partial(relay.proxy, variables=plan.passed_variables))

    def _listen(self, port: int) -> socket.socket:
        listener = self._new_socket()
        listener.bind((_LOOPBACK, port))
        listener.listen(socket.SOMAXCONN)
        return listener

    def _new_socket(self) -> socket.socket:
        with self._lock:
            self._helper.send(b".")
            descriptors = socket.recv_fds(self._helper, 1, 1)[1]
        if not descriptors:
            raise ConnectionAbortedError("The process that reaches the server's network has ended")
        return socket.socket(fileno=descriptors[0])


def proxy_variables() -> dict[str, str]:
    """Return the variables that lead a container's programs to the proxy of `open_ways_out`."""
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    exempt = f"localhost,{_LOOPBACK}"
    return dict.fromkeys(names, f"http://{_LOOPBACK}:{PROXY_PORT}") | {"no_proxy": exempt, "NO_PROXY": exempt}
