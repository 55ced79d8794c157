"""JSON messages, with open files attached, over a Unix stream socket.

The agent, the nursery, fork servers and a job's first process talk in these. A file travels as SCM_RIGHTS
data: the kernel gives the receiver a descriptor of its own for the same open file, pipe or socket.
"""

from __future__ import annotations

import array
import json
import os
import socket
from typing import Any, Sequence

MAX_DESCRIPTORS = 8
_SIZE_BYTES = 4  # Each message starts with its length.


def send(connection: socket.socket, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
    """Send a message, and copies of the descriptors with it."""
    content = json.dumps(message).encode()
    data = len(content).to_bytes(_SIZE_BYTES, "big") + content
    attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
    sent = connection.sendmsg([data], attached)
    if sent < len(data):
        connection.sendall(data[sent:])


def receive(connection: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Return the next message and its descriptors. Raises EOFError when the other side has gone."""
    descriptors = array.array("i")
    try:
        start, attached, _, _ = connection.recvmsg(
            _SIZE_BYTES, socket.CMSG_SPACE(MAX_DESCRIPTORS * descriptors.itemsize)
        )
        for _, _, data in attached:
            descriptors.frombytes(data)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        size = int.from_bytes(start + _read(connection, _SIZE_BYTES - len(start)), "big")
        return json.loads(_read(connection, size)), list(descriptors)
    except ConnectionError:
        raise EOFError from None


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        piece = connection.recv(size - len(data))
        if not piece:
            raise EOFError
        data += piece
    return data
