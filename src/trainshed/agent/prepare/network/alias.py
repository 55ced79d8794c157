"""Lets a job in a private network reach a service that it knows by another machine's IP address.

Such a job has only a loopback interface of its own. That interface gets the address as a second one, an alias.
The agent listens there, and carries each connection to the real service. `private.py` calls `listen_as`.

The agent could not leave the job's network once it had entered it. So a fork enters it, opens the listener, and
passes the listener's file descriptor back.
"""

import fcntl
import os
import socket
import struct
from ipaddress import IPv4Address, IPv6Address

from trainshed.agent.prepare.network.forks import in_fork, join_network_of

# Linux's numbers for the ioctl calls that configure a network interface.
_SET_ADDRESS = 0x8916  # SIOCSIFADDR
_SET_NETMASK = 0x891C  # SIOCSIFNETMASK
_HINT = "Give `trainshed serve` a name as --advertise."


def listen_as(address: IPv4Address | IPv6Address, port: int, init_pid: int) -> socket.socket:
    """Give the address to the loopback of the sandbox whose first process is `init_pid`. Return a listener there."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    ours, theirs = socket.socketpair()

    def listen() -> None:
        """In a fork: enter the sandbox's network, add the address, and send the listener back."""
        join_network_of(init_pid)
        listener = socket.create_server(("", port), family=family, backlog=512)
        if family == socket.AF_INET6:
            # A struct in6_ifreq: the address, the length of its prefix, and the interface.
            request = struct.pack("16sIi", address.packed, 128, socket.if_nametoindex("lo"))
            fcntl.ioctl(listener, _SET_ADDRESS, request)
        else:
            # A struct ifreq. The name lo:1 adds the address to the interface, and keeps 127.0.0.1.
            only_this_address = b"\xff" * 4  # The netmask 255.255.255.255.
            for call, value in ((_SET_ADDRESS, address.packed), (_SET_NETMASK, only_this_address)):
                fcntl.ioctl(listener, call, struct.pack("16sH2x4s16x", b"lo:1", family, value))
        socket.send_fds(theirs, [b"."], [listener.fileno()])

    with ours, theirs:
        os.waitpid(in_fork(listen, keep=[theirs.fileno()], hint=_HINT), 0)
        _, descriptors, _, _ = socket.recv_fds(ours, bufsize=1, maxfds=1)
        return socket.socket(fileno=descriptors[0])
