"""In a new network namespace: run a command, end its service, and count the packets that had nowhere to go.

The count covers every process, jobs included, and also the calls whose failure an SDK would hide.
"""

import fcntl
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# The last two are name look-ups, where the resolver's address is a loopback one.
STRAY_COUNTERS = ("IpOutNoRoutes", "Ip6OutNoRoutes", "UdpNoPorts", "Udp6NoPorts")


def stray_packets(pid):
    """Return the count so far, for the network namespace of a process."""
    folder = Path(f"/proc/{pid}/net")
    counters = {}
    lines = [line.split() for line in (folder / "snmp").read_text().splitlines()]
    for (protocol, *names), (_, *values) in zip(lines[::2], lines[1::2], strict=True):
        for name, value in zip(names, values, strict=True):
            counters[protocol.removesuffix(":") + name] = value
    if (folder / "snmp6").exists():
        counters.update(line.split() for line in (folder / "snmp6").read_text().splitlines())
    return sum(int(value) for name, value in counters.items() if name in STRAY_COUNTERS)


def main(trainshed, *command):
    # A test that gives up sends SIGTERM. As an exception, it ends the command and the service too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # A shell's background job ignores SIGINT, and the checks of Ctrl-C must not inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    try:
        code = subprocess.run(command).returncode
    finally:
        subprocess.run([trainshed, "shutdown", "--stop-jobs"])
    print("Stray packets:", stray_packets("self"))
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
