"""Stands in for a service on another machine, at that machine's own address, inside a private network."""

import fcntl
import os
import socket
import struct
from ipaddress import IPv4Address, IPv6Address

from trainshed.agent.network.forks import in_fork
from trainshed.guest import linux

_SET_ADDRESS = 0x8916  # SIOCSIFADDR
_SET_NETMASK = 0x891C  # SIOCSIFNETMASK
_HINT = "Give `trainshed serve` a name as --advertise."


def listen_as(address: IPv4Address | IPv6Address, port: int, init_pid: int) -> socket.socket:
    """Give the address to the loopback of this pid's sandbox, and return a listener in there."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    ours, theirs = socket.socketpair()

    def listen() -> None:
        for namespace in [os.open(f"/proc/{init_pid}/ns/{name}", os.O_RDONLY) for name in ("user", "net")]:
            linux.join(namespace)
        listener = socket.create_server(("", port), family=family, backlog=512)
        if family == socket.AF_INET6:
            request = struct.pack("16sIi", address.packed, 128, socket.if_nametoindex("lo"))
            fcntl.ioctl(listener, _SET_ADDRESS, request)
        else:
            for call, value in ((_SET_ADDRESS, address.packed), (_SET_NETMASK, b"\xff" * 4)):
                fcntl.ioctl(listener, call, struct.pack("16sH2x4s16x", b"lo:1", family, value))
        socket.send_fds(theirs, [b"."], [listener.fileno()])

    with ours, theirs:
        os.waitpid(in_fork(listen, keep=[theirs.fileno()], hint=_HINT), 0)
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
