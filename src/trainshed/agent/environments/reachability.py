"""Finds out whether a package index or a download site can be reached, so that no installer waits long offline."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from trainshed.agent.environments.entries import digest
from trainshed.agent.environments.pip_settings import PipSettings, without_indexes
from trainshed.system.files import write_atomically

_CONNECT_TIMEOUT_S = 4
_REMEMBER_REACH_S = 60


def without_unreachable_indexes(settings: PipSettings, cache: Path) -> PipSettings:
    """Drop the indexes on the network when none of them answers, so that installers give up at once."""
    remote = [url for url in settings.indexes if url.startswith("http")]
    if not remote or any(is_reachable(url, settings, cache) for url in remote):
        return settings
    return replace(without_indexes(settings, remote), offline=True)


def is_reachable(url: str, settings: PipSettings, cache: Path) -> bool:
    """Return whether the URL's host, or the proxy for it, takes a connection.

    The answer is kept for a minute in a file of the cache, where the agents of other jobs find it.
    """
    try:
        parts = urlsplit(_proxy_for(url, settings) or url)
        address = (parts.hostname or "", str(parts.port or (443 if parts.scheme == "https" else 80)))
    except ValueError:
        return True  # The installer explains a malformed address better.
    stored = cache / "probes" / f"reach-{digest(address)}"
    with contextlib.suppress(OSError):
        age_s = time.time() - stored.stat().st_mtime  # Negative if the clock was set back.
        if 0 <= age_s < _REMEMBER_REACH_S:
            return stored.read_bytes() == b"yes"
    # In a process of its own, because nothing else puts a time limit on a name look-up.
    connect = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])))"
    try:
        # With -IS, Python ignores the PYTHON variables and loads nothing from site-packages.
        argv = [sys.executable, "-IS", "-c", connect, *address]
        reached = subprocess.run(argv, capture_output=True, timeout=_CONNECT_TIMEOUT_S).returncode == 0
    except subprocess.TimeoutExpired:
        reached = False
    write_atomically(stored, b"yes" if reached else b"no")
    return reached


def _proxy_for(url: str, settings: PipSettings) -> str | None:
    """Return the URL of the proxy that pip would use for `url`, or None."""
    lowered = {name.lower(): value for name, value in settings.variables.items()}
    parts = urlsplit(url)
    proxy = settings.values.get("proxy")
    if not proxy:
        proxy = lowered.get(f"{parts.scheme}_proxy") or lowered.get("all_proxy")
        host_and_port = parts.netloc.rpartition("@")[2]  # Without any "user:password@".
        if not proxy or _bypasses_proxy(host_and_port, lowered.get("no_proxy", "")):
            return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _bypasses_proxy(host_and_port: str, no_proxy: str) -> bool:
    # Slow to import, and only a machine with a proxy needs it.
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    return bool(proxy_bypass_environment(host_and_port, {"no": no_proxy}))
