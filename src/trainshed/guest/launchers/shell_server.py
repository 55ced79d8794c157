"""Runs the shell commands that our `ssh` sends from the job's other hosts.

lead.py starts this server, since mpirun starts its workers through `ssh`. A host that only waits for the master
(the host that leads the job), such as a Spark worker (spark.py), runs it too, to learn when the job is done.

Each connection brings one command, and gets a thread. The command `RELEASE`, which the master sends when the
job is done, ends this server. ssh.py describes the protocol.
"""

from __future__ import annotations

import hmac
import json
import os
import socket
import subprocess
import threading
from contextlib import suppress
from typing import IO, Any

from .host_group import HostGroup
from .ssh import BLOCK_BYTES, CHALLENGE_BYTES, EXIT_FRAME, EXIT_STREAM, OUTPUT_HEAD, RELEASE, proof

_MAX_REQUEST_BYTES = 1 << 20
_REQUEST_TIMEOUT_S = 60
_STDOUT_STREAM = 1
_STDERR_STREAM = 2
# Anyone who can reach the port can send anything. Such a client is dropped, with no traceback in the job's log.
_CLIENT_FAULTS = (
    OSError,  # It has left, or is too slow.
    ValueError,  # Its request is not JSON, or not two items.
    TypeError,  # Its request is not a pair of strings, or its proof is not ASCII.
    RecursionError,  # Its JSON is nested too deeply.
)


def main(arguments: list[str]) -> int:
    group = HostGroup.read()
    listener = group.listen(group.shell_port)
    while True:
        threading.Thread(target=_answer, args=(group, listener.accept()[0]), daemon=True).start()


def _answer(group: HostGroup, client: socket.socket) -> None:
    """Send the client random bytes, and run its command if it has signed them with the job's secret."""
    challenge = os.urandom(CHALLENGE_BYTES)
    with client, suppress(*_CLIENT_FAULTS):
        client.settimeout(_REQUEST_TIMEOUT_S)
        client.sendall(challenge)
        incoming = client.makefile("rb")
        command, clients_proof = json.loads(incoming.readline(_MAX_REQUEST_BYTES))
        if not hmac.compare_digest(clients_proof, proof(group, challenge, command)):
            return
        client.settimeout(None)
        code = 0 if command == RELEASE else _run(command, client, incoming)
        client.sendall(EXIT_FRAME.pack(EXIT_STREAM, code))
        if command == RELEASE:
            incoming.read()  # Closing with unread input could lose the reply.
            os._exit(0)


def _run(command: str, client: socket.socket, incoming: Any) -> int:
    """Run a shell command with `incoming` as its input, send its output to the client, and return its exit code."""
    pipe = subprocess.PIPE
    sending = threading.Lock()  # Two threads share the socket, and their blocks must not mix.
    process = subprocess.Popen(command, shell=True, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe)

    def feed(stdin: IO[bytes]) -> None:
        with suppress(OSError, ValueError), stdin:
            for block in iter(lambda: incoming.read1(BLOCK_BYTES), b""):
                stdin.write(block)

    def relay(stream: int, output: IO[bytes]) -> None:
        with suppress(OSError), output:
            for block in iter(lambda: output.read(BLOCK_BYTES), b""):
                with sending:
                    client.sendall(OUTPUT_HEAD.pack(stream, len(block)) + block)

    threading.Thread(target=feed, args=(process.stdin,), daemon=True).start()
    relays = [
        threading.Thread(target=relay, args=(_STDOUT_STREAM, process.stdout)),
        threading.Thread(target=relay, args=(_STDERR_STREAM, process.stderr)),
    ]
    for thread in relays:
        thread.start()
    for thread in relays:
        thread.join()
    code = process.wait()
    return code if code >= 0 else 128 - code  # Python gives signal N as -N, and a shell as 128 + N.
