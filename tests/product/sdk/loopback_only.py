"""In a new network namespace: run a command, end its service, and count the packets that had nowhere to go.

The count covers every process, jobs included, and also the calls whose failure an SDK would hide.
"""

import fcntl
import socket
import struct
import subprocess
import sys
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def counters():
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    for names, values in zip(lines[::2], lines[1::2], strict=True):
        yield from ((names[0][:-1] + name, value) for name, value in zip(names[1:], values[1:], strict=True))
    if Path("/proc/net/snmp6").exists():
        yield from map(str.split, Path("/proc/net/snmp6").read_text().splitlines())


trainshed, *command = sys.argv[1:]
with socket.socket() as handle:
    fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
try:
    code = subprocess.run(command, timeout=280).returncode
finally:
    subprocess.run([trainshed, "shutdown", "--stop-jobs"])
# The last two are name look-ups, where the resolver's address is a loopback one.
stray = ("IpOutNoRoutes", "Ip6OutNoRoutes", "UdpNoPorts", "Udp6NoPorts")
print("Stray packets:", sum(int(value) for name, value in counters() if name in stray))
sys.exit(code)
