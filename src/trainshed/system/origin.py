"""Which machine and which installed code a service runs on.

The service records this in its home. Commands compare it with their own, to notice that the home is in use on another
machine, or that trainshed has been upgraded since the service started. A model's origin, in `service/registry/`, is
another thing.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trainshed.system.home import Home

PACKAGE = Path(__file__).resolve().parents[1]
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Origin(NamedTuple):
    """The machine and the installed code of a service.

    One version of trainshed reads the origin that another wrote, so a field may be added but never changed.
    """

    home: str
    host_name: str
    boot_id: str  # Linux's random id for one run of the machine, from its start. "" on other systems.
    package: str  # The folder of the installed code.
    stamp: str  # What `stamp` gave for that folder when the service started.
    version: str

    @property
    def is_another_machine(self) -> bool:
        # A laptop changes its name with the network, and any machine changes its boot id with a restart.
        # So either one alone may differ on the same machine.
        if self.host_name == os.uname().nodename:
            return False
        is_same_boot = bool(self.boot_id) and self.boot_id == _boot_id()
        return not is_same_boot


@cache
def own_version() -> str:
    """Return the version that was installed at the first call, which a service makes as it starts."""
    from importlib.metadata import version

    return version("trainshed")


def own_origin(home: Home) -> Origin:
    """Return the origin of this process, as the service of `home`."""
    return Origin(
        home=str(home.root),
        host_name=os.uname().nodename,
        boot_id=_boot_id(),
        package=str(PACKAGE),
        stamp=stamp(PACKAGE),
        version=own_version(),
    )


def read_origin(home: Home) -> Origin | None:
    """Return the origin of the home's latest service, or None. A service of storage format 1 wrote none."""
    try:
        fields = json.loads(home.origin.read_bytes())
        return Origin(*(fields[name] for name in Origin._fields))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def stamp(package: Path) -> str:
    """Return a text that changes whenever a file of the package does. No file is read."""
    facts = [(name, status.st_size, status.st_mtime_ns) for name, status in package_files(package)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def package_files(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yield each file's relative name and status, in order. A package that is gone has none."""
    try:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name == "__pycache__" or entry.name.startswith("."):
                continue
            if entry.is_dir():
                yield from package_files(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, entry.stat()
    except FileNotFoundError:
        return


def _boot_id() -> str:
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else ""
