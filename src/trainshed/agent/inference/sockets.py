"""The sockets through which the service, and nothing else, reaches a replica. `server.py` chooses among them.

On the service's own machine, that is a Unix socket in the workspace, which the folder's permissions protect. On another
node, it is a TCP port that admits only connections which show a secret. A relay copies bytes both ways between such a
socket and the server.
"""

import hmac
import os
import re
import secrets
import socket
import stat
import sys
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from trainshed.agent.inference.client import Connect
from trainshed.agent.prepare.network import relay
from trainshed.model.inference.servers import SECRET_HEADER, ServerAddress

_HEAD_TIMEOUT_S = 10  # A request's head is its first line and its headers.
# The secret's whole header line in a request's head. The group is its value.
_SECRET_LINE = re.compile(rf"\r\n{SECRET_HEADER}: *([^\r]*)\r\n".encode(), re.IGNORECASE)
_FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class SocketFile:
    """A Unix socket in the workspace. It goes by a short path, since a socket's address holds only about 100 bytes."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._short_path = f"{_short_folder(path.parent)}/{path.name}"
        self._pinned_path: str | None = None

    def listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._short_path)
        listener.listen(socket.SOMAXCONN)
        return listener

    def path(self) -> str:
        """Return the path to connect to. Raises OSError until the socket is there.

        It keeps leading to this very socket, even if the job puts a link to another in its place.
        """
        if sys.platform != "linux":
            return self._short_path
        if self._pinned_path is None:
            # O_PATH gives a descriptor that only refers to the file. Linux shows it as a path under /proc,
            # which leads to that file whatever happens to its name.
            descriptor = os.open(self._short_path, os.O_PATH | os.O_NOFOLLOW)
            if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise ConnectionRefusedError
            self._pinned_path = f"/proc/{os.getpid()}/fd/{descriptor}"
        return self._pinned_path

    def connect(self) -> socket.socket:
        path = self.path()
        return connected(socket.socket(socket.AF_UNIX), path)


def connected(new: socket.socket, address: str | tuple[str, int]) -> socket.socket:
    """Connect a new socket and return it, or close it and raise OSError."""
    try:
        new.connect(address)
    except OSError:
        new.close()
        raise
    return new


def relay_from_socket_file(path: Path, connect: Connect) -> ServerAddress:
    """Listen on a new Unix socket, and carry its connections to a server."""

    def carry(client: socket.socket) -> None:
        with connect() as server:
            relay.join(client, server)

    file = SocketFile(path)
    relay.serve(file.listen(), carry)
    return ServerAddress(socket_path=file.path())


def relay_from_port(service_endpoint: str, connect: Connect) -> ServerAddress:
    """Listen on a port of this node, and carry to a server the connections that show a new secret."""
    secret = secrets.token_hex(32)
    family, host = _address_towards(service_endpoint)
    listener = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
    relay.serve(listener, partial(_admit, secret=secret, connect=connect))
    return ServerAddress(host=host, port=listener.getsockname()[1], secret=secret)


def _admit(client: socket.socket, *, secret: str, connect: Connect) -> None:
    """Carry a connection to the server, if its first request has the secret."""
    client.settimeout(_HEAD_TIMEOUT_S)
    received = relay.receive_head(client)
    if received is None:
        return
    client.settimeout(None)
    shown = _SECRET_LINE.search(received)
    if shown is None or not hmac.compare_digest(shown[1], secret.encode()):
        client.sendall(_FORBIDDEN)
        return
    with connect() as server:
        server.sendall(received)
        relay.join(client, server)


def _address_towards(endpoint: str) -> tuple[socket.AddressFamily, str]:
    """Return the address that this node has on its way to the service. No packet is sent."""
    url = urlsplit(endpoint)
    found = socket.getaddrinfo(url.hostname, url.port or 443, type=socket.SOCK_DGRAM)
    ipv4 = [each for each in found if each[0] == socket.AF_INET]
    family, _, _, _, address = (ipv4 or found)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        # Connecting a UDP socket only makes the kernel choose a route, and so our own address.
        probe.connect(address)
        return family, probe.getsockname()[0]


def _short_folder(folder: Path) -> str:
    """Return a short path of the folder, which the user's other processes can follow while the agent lives."""
    if sys.platform == "linux":
        # The descriptor is never closed, since the path works only while it is open.
        return f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_PATH)}"
    link = Path(tempfile.mkdtemp(prefix="trainshed-"), "link")
    link.symlink_to(folder)
    return str(link)
