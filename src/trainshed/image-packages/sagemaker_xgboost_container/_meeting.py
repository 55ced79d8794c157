"""Lets hosts exchange a value each before XGBoost's own communication is up. `distributed.py` uses it.

One host, the master, listens. Each other host connects and sends its value as a line of JSON. Once the master has them
all, it sends all the values to every host.
"""

from __future__ import annotations

import json
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from _trainshed_stand_ins import job_description

_RETRY_S = 0.05


def address_of(host: str) -> str:
    """Return the IP address of a host such as "algo-1": the one that the agent wrote down, or else by look-up."""
    return str(job_description()["addresses"].get(host) or socket.gethostbyname(host))


def gather(
    hosts: Sequence[str], current_host: str, master_host: str, port: int, value: Any
) -> dict[str, Any]:
    """Return every host's value, by host. It waits as long as the slowest takes to load its data."""
    address = (address_of(master_host), port)
    if current_host != master_host:
        with _connect(address) as connection:
            _send(connection, {current_host: value})
            return _receive(connection)
    values = {current_host: value}
    with socket.socket() as listener, ExitStack() as stack:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(len(hosts))
        connections = [stack.enter_context(listener.accept()[0]) for _ in range(len(hosts) - 1)]
        # Closed before any host is answered, or that host's next `gather` could connect to this listener.
        listener.close()
        for connection in connections:
            values.update(_receive(connection))
        for connection in connections:
            _send(connection, values)
    return values


def _connect(address: tuple[str, int]) -> socket.socket:
    while True:
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:  # If the master has failed, the job ends, and this loop with it.
            time.sleep(_RETRY_S)


def _send(connection: socket.socket, values: dict[str, Any]) -> None:
    connection.sendall(json.dumps(values).encode() + b"\n")


def _receive(connection: socket.socket) -> dict[str, Any]:
    with connection.makefile("rb") as stream:
        line = stream.readline()
    if not line:
        raise ConnectionError("Another host of the job ended before XGBoost's training began.")
    return dict(json.loads(line))
