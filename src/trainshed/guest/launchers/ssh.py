"""Stands in for `ssh` between a job's hosts, since no real sshd works with a sandbox's single user.

The other end is shell_server.py. One connection runs one command:

1. The server sends a challenge, which is some random bytes.
2. We send a line of JSON with the command and a proof: an HMAC of challenge and command under the job's
   secret.
3. We send our standard input, while the server sends frames. A frame is a stream's number (1 or 2), a length
   and that many bytes of output.
4. The server sends the exit frame, which is `EXIT_STREAM` and the command's exit code.
"""

from __future__ import annotations

import getopt
import hmac
import json
import os
import shutil
import socket
import struct
import sys
import threading
from contextlib import suppress

from .host_group import HostGroup

# The first host sends this command to tell another that the work is done, and that it may end. The SDKs' MPI scripts
# use this very command, so our launchers do too.
RELEASE = "touch /tmp/done.algo-1"
CHALLENGE_BYTES = 32
OUTPUT_HEAD = struct.Struct("!BI")  # One byte for the stream, and four for the length of the output.
# One byte for `EXIT_STREAM`, and four for the exit code. It is as long as a head, so one read fetches either.
EXIT_FRAME = struct.Struct("!BI")
EXIT_STREAM = 0
BLOCK_BYTES = 64 << 10
_FAILED = 255  # The exit code of ssh's own failures.
# OpenSSH's options, in getopt's notation. They are parsed only to be skipped.
_SSH_OPTIONS = "1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:p:Q:R:S:W:w:"


def main(arguments: list[str]) -> int:
    """Run an `ssh` command line on one of the job's hosts, or hand it to the real ssh. Return the exit code."""
    group = HostGroup.read()
    # Go on below this block if an option is unknown (GetoptError), if there is no destination (ValueError), or if
    # the destination is not one of the job's hosts (KeyError).
    with suppress(getopt.GetoptError, ValueError, KeyError):
        destination, *words = _without_options(arguments)
        hosts = {}  # By name and by address.
        for name, address in group.addresses.items():
            hosts[name] = hosts[address] = name
        host = hosts[destination.rpartition("@")[2]]  # Such as `algo-2` or `root@algo-2`.
        words = _without_options(words)  # Options may follow the destination too.
        return run(group, host, " ".join(words) or "exec /bin/sh", stdin=0)
    # The command is for the real ssh, as when git clones. Look for that on PATH, leaving out the folder of this
    # stand-in, which TRAINSHED_STAND_IN names.
    others = [folder for folder in os.get_exec_path() if folder != os.environ["TRAINSHED_STAND_IN"]]
    real = shutil.which("ssh", path=":".join(others))
    if real:
        os.execv(real, ["ssh", *arguments])
    print(f"ssh: in this job, only {', '.join(group.addresses)} can be reached.", file=sys.stderr)
    return _FAILED


def proof(group: HostGroup, challenge: bytes, command: str) -> str:
    """Return the HMAC that shows that the command comes from one of the job's hosts."""
    return hmac.new(group.secret.encode(), challenge + os.fsencode(command), "sha256").hexdigest()


def run(group: HostGroup, host: str, command: str, *, stdin: int | None) -> int:
    """Run a shell command on another host, and return its exit code.

    `stdin` is the descriptor to read the command's input from, or None for no input.
    """
    try:
        address = (group.addresses[host], group.shell_port)
        with socket.create_connection(address) as server, server.makefile("rb") as replies:
            request = [command, proof(group, replies.read(CHALLENGE_BYTES), command)]
            server.sendall(json.dumps(request).encode() + b"\n")
            threading.Thread(target=_send_input, args=(stdin, server), daemon=True).start()
            while True:
                head = replies.read(OUTPUT_HEAD.size)
                if len(head) < OUTPUT_HEAD.size:
                    break
                if head[0] == EXIT_STREAM:
                    _, exit_code = EXIT_FRAME.unpack(head)
                    return int(exit_code)
                stream, size = OUTPUT_HEAD.unpack(head)
                output = (sys.stdout if stream == 1 else sys.stderr).buffer
                output.write(replies.read(size))
                output.flush()
        problem = "Connection closed by peer"
    except OSError as error:
        problem = error.strerror or str(error)
    print(f"ssh: {host}: {problem}", file=sys.stderr)
    return _FAILED


def _without_options(arguments: list[str]) -> list[str]:
    """Return the arguments that follow the leading options."""
    _, rest = getopt.getopt(arguments, _SSH_OPTIONS)
    return rest


def _send_input(stdin: int | None, server: socket.socket) -> None:
    if stdin is not None:
        with suppress(OSError):
            for block in iter(lambda: os.read(stdin, BLOCK_BYTES), b""):
                server.sendall(block)
    with suppress(OSError):
        server.shutdown(socket.SHUT_WR)
