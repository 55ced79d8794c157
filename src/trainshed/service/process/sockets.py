"""Opens the sockets on which the service listens. The keeper holds them, and lends them to each service process."""

import json
import socket

from trainshed.model.errors import TrainshedError
from trainshed.model.settings.listening import HostAndPort, Listening, parse_address
from trainshed.service.process.home_files import load_service_config
from trainshed.system.home import Home, write_private

LOOPBACK = "127.0.0.1"


def open_sockets(home: Home, listening: Listening) -> list[socket.socket]:
    """Return the socket on loopback, and then the one for other machines if that is wanted.

    Running jobs know the last service's ports, so those are used again if they are free. The ports are written to the
    home's address file, where clients read them: `port` for loopback, and `outer_port` for other machines.
    """
    try:
        known = json.loads(home.address.read_bytes())
        ports = {name: int(known[name]) for name in ("port", "outer_port") if name in known}
    except (OSError, ValueError, TypeError):
        ports = {}
    hint = f"Free it, or change `port` in {home.config}."
    configured_port = load_service_config(home).port
    listeners = [_bind(LOOPBACK, named=configured_port, remembered=ports.get("port", 0), hint=hint)]
    if listening.host:
        host, port = parse_address(listening.host, "--host")
        hint = "Give --host an address of this machine, and a free port."
        listeners.append(_bind(host, named=port, remembered=ports.get("outer_port", 0), hint=hint))
    ports["port"] = listeners[0].getsockname()[1]
    if listening.host:
        ports["outer_port"] = listeners[1].getsockname()[1]
    write_private(home.address, {"endpoint": f"http://{LOOPBACK}:{ports['port']}", **ports})
    return listeners


def _bind(host: str, named: int | None, remembered: int, hint: str) -> socket.socket:
    """Listen on the port that the user `named`. Without one, try the `remembered` port, and then any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    candidates = [named] if named else [remembered, 0]
    for port in candidates:
        try:
            return socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            # Python adds " (while attempting to bind on address ...)", and our message names the address itself.
            problem = str(error.strerror).partition(" (while")[0]
    where = f"port {named}" if host == LOOPBACK and named else HostAndPort(host, named)
    raise TrainshedError(f"Cannot listen on {where}: {problem}.", hint)
