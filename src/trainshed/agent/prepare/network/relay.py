"""Carries connections out of a private network: to the service as they are, and elsewhere as an HTTP proxy.

The agent is outside a job's private network. It accepts connections on sockets within that network, and makes the
onward connections itself. `private.py` sets that up for a job, and `agent/inference/` uses the same functions for a
model's server. "Upstream" is a further proxy that this machine itself must go through.
"""

import base64
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

PROXY_PORT = 3128  # Where `proxy` listens inside a private network.
_BLOCK_BYTES = 256 << 10
_MAX_HEAD_BYTES = 64 << 10
_CONNECT_TIMEOUT_S = 30


def serve(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    """Pass each connection to `handle` in a thread of its own, until the agent ends."""

    def answer(client: socket.socket) -> None:
        with client, suppress(OSError):
            handle(client)

    def accept() -> None:
        while True:
            with suppress(OSError):
                threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def forward(client: socket.socket, address: tuple[str, int]) -> None:
    """Carry the client's connection to the address."""
    with _connect(address) as server:
        join(client, server)


def receive_head(client: socket.socket) -> bytes | None:
    """Return an HTTP request's head, which is its first line and its headers, and whatever came with it.

    Return None if the head is too long, or if the client leaves before its end.
    """
    received = b""
    while b"\r\n\r\n" not in received:
        if len(received) > _MAX_HEAD_BYTES:
            return None
        more = client.recv(_MAX_HEAD_BYTES)
        if not more:
            return None
        received += more
    return received


def proxy_variables(direct_hosts: Iterable[str] = ()) -> dict[str, str]:
    """Return the variables that lead a job's programs to our proxy, except for loopback and `direct_hosts`."""
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    exempt = ",".join(dict.fromkeys(["localhost", "127.0.0.1", *direct_hosts]))
    return dict.fromkeys(names, f"http://127.0.0.1:{PROXY_PORT}") | {"no_proxy": exempt, "NO_PROXY": exempt}


def proxy(client: socket.socket, variables: Mapping[str, str]) -> None:
    """Serve one request as an HTTP proxy. `variables` may name a proxy that this machine itself must go through.

    For HTTPS, a client sends CONNECT and gets a tunnel, which carries its bytes as they are. For HTTP, it
    sends the request itself with a full URL, and that is passed on.
    """
    received = receive_head(client)
    if received is None:
        return
    head, _, body = received.partition(b"\r\n\r\n")
    first, *headers = head.decode("latin-1").split("\r\n")
    try:
        method, target, version = first.split(" ")
        is_tunnel = method == "CONNECT"
        url = urlsplit(f"https://{target}" if is_tunnel else target)
        upstream = _upstream(url, variables)
        next_hop = upstream or url
        default_port = 443 if next_hop.scheme == "https" else 80
        server = _connect((next_hop.hostname or "", next_hop.port or default_port))
    except (OSError, ValueError) as error:
        text = f"trainshed's proxy cannot serve {first[:200]!r}: {error}\n".encode()
        client.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: %d\r\n\r\n%b" % (len(text), text))
        return
    with server:
        if is_tunnel and not upstream:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            server.sendall(body)
        else:  # Pass the request on, to its server or to the upstream proxy.
            headers = [line for line in headers if not line.lower().startswith(("connection:", "proxy-"))]
            if not is_tunnel:
                headers.append("Connection: close")  # The next request could be for another server.
            if upstream and upstream.username:
                login = f"{unquote(upstream.username)}:{unquote(upstream.password or '')}"
                headers.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
            if not upstream:  # A server expects only the path, where a proxy expects the full URL.
                first = f"{method} {url._replace(scheme='', netloc='').geturl() or '/'} {version}"
            server.sendall("\r\n".join([first, *headers, "", ""]).encode("latin-1") + body)
        join(client, server)


def _upstream(url: SplitResult, variables: Mapping[str, str]) -> SplitResult | None:
    """Return the proxy that this machine must go through for the URL, if any."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    lowered = {name.lower(): value for name, value in variables.items()}
    named = lowered.get(f"{url.scheme}_proxy") or lowered.get("all_proxy")
    host_and_port = url.netloc.rpartition("@")[2]
    if not named or proxy_bypass_environment(host_and_port, {"no": lowered.get("no_proxy", "")}):
        return None
    upstream = urlsplit(named if "//" in named else f"http://{named}")
    if upstream.scheme != "http":
        raise ValueError(f"it passes on only to an http:// proxy, and yours is {upstream.scheme}://")
    return upstream


def _connect(address: tuple[str, int]) -> socket.socket:
    server = socket.create_connection(address, _CONNECT_TIMEOUT_S)
    server.settimeout(None)
    return server


def join(one: socket.socket, other: socket.socket) -> None:
    """Copy each connection's bytes to the other, until both have ended."""

    def copy(source: socket.socket, sink: socket.socket) -> None:
        try:
            if sink.family != socket.AF_UNIX:
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while block := source.recv(_BLOCK_BYTES):
                sink.sendall(block)
            sink.shutdown(socket.SHUT_WR)  # Pass the end on. The other direction stays open.
        except OSError:
            # Shutting both down also ends the copy in the other direction.
            for end in (source, sink):
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    back = threading.Thread(target=copy, args=(other, one), daemon=True)
    back.start()
    copy(one, other)
    back.join()
