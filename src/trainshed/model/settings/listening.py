"""How a service is reached from other machines, and where it runs jobs."""

import ipaddress
import re
from typing import NamedTuple

from trainshed.model.errors import TrainshedError
from trainshed.model.record import Record

_MAX_PORT = 65535
_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:]+)\]"  # An IPv6 address in brackets, such as `[::1]`...
    # ...or an IPv4 address, or a name within DNS's 253 characters.
    r"|(?P<name>[a-zA-Z0-9][a-zA-Z0-9.-]{0,252}))"
    r"(?::(?P<port>[0-9]{1,5}))?"
)


class HostAndPort(NamedTuple):
    """A name or an IP address, with a port if one was given."""

    host: str
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_wildcard(self) -> bool:
        """Whether it stands for all of a machine's addresses, as 0.0.0.0 does."""
        return self.ip is not None and self.ip.is_unspecified


class Listening(Record, frozen=True, omit_defaults=True, kw_only=True, forbid_unknown_fields=True):
    """The flags of `trainshed serve`, and the table [serve] in config.toml."""

    ray: str | None = None  # The Ray cluster that runs the jobs: HOST:PORT, or auto. None is this machine.
    host: str | None = None  # Where to listen for other machines. None serves only this one.
    advertise: str | None = None  # The address by which other machines call, if that is not `host`.
    tls_certificate: str | None = None  # The path of a PEM file. Without it, trainshed makes a certificate.
    tls_key: str | None = None
    tls_ca: str | None = None  # The certificate's authority, unless the other machines trust it already.
    plain_http: bool = False  # Serve `host` without TLS.

    def check(self) -> None:
        """Raise if the flags are malformed, or contradict one another."""
        if self.ray is not None and self.ray.startswith("ray://"):
            raise TrainshedError(
                "--ray does not take a Ray Client address.",
                "Run the service on a node of the cluster, and give the head's HOST:6379.",
            )
        ray_is_address = self.ray not in (None, "auto")
        if ray_is_address and not parse_address(str(self.ray), "--ray").port:
            raise TrainshedError(f"--ray is {self.ray!r}, which has no port.", "Write HOST:6379, or auto.")
        tls_files = self.tls_certificate or self.tls_key or self.tls_ca
        if self.host is None:
            if self.advertise or tls_files or self.plain_http:
                raise TrainshedError("--advertise, --plain-http and the TLS flags need --host.", "Add it.")
            return
        parse_address(self.host, "--host")  # Raises if it is malformed.
        advertised = self.advertised(listening_port=None)
        if advertised.is_wildcard:
            raise TrainshedError(
                f"Other machines cannot call {advertised}.",
                "Give --advertise the name or address by which they reach this one.",
            )
        if tls_files and self.plain_http:
            raise TrainshedError("--plain-http and the TLS flags exclude each other.", "Drop one.")
        if tls_files and not (self.tls_certificate and self.tls_key):
            raise TrainshedError(
                "Your own certificate needs both --tls-certificate and --tls-key.",
                "Give both, or no TLS flag for a certificate that trainshed makes.",
            )

    def advertised(self, listening_port: int | None) -> HostAndPort:
        """Return the address by which other machines call the service."""
        if self.advertise is None:
            return HostAndPort(parse_address(str(self.host), "--host").host, listening_port)
        named = parse_address(self.advertise, "--advertise")
        return HostAndPort(named.host, named.port or listening_port)

    def advertised_url(self, listening_port: int) -> str:
        return f"{'http' if self.plain_http else 'https'}://{self.advertised(listening_port)}"


def parse_address(text: str, flag: str) -> HostAndPort:
    """Return HOST or HOST:PORT as its parts. `flag` names the text in an error."""
    if found := _ADDRESS.fullmatch(text):
        port = int(found["port"]) if found["port"] else None
        address = HostAndPort(found["ipv6"] or found["name"], port)
        has_valid_host = found["name"] or address.ip  # The regex alone lets malformed IPv6 addresses through.
        if has_valid_host and (port is None or 0 < port <= _MAX_PORT):
            return address
    raise TrainshedError(f"{flag} is {text!r}.", "Write HOST or HOST:PORT, with an IPv6 address in brackets.")
