"""Replaces a service that runs outdated code, as after an upgrade of trainshed.

1. `is_outdated` compares our install with the service's `Origin`, its record of the code that it started with.
2. `_rehearse` checks in a new process that our code could start on this home.
3. The old service is ended, and the caller starts ours. Under `trainshed serve`, the old keeper starts it.

"Our" install is the one that this command runs from, and "theirs" is the running service's. Jobs run on meanwhile.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from packaging.version import Version

from trainshed.client.service.processes import ServiceProcesses, end_service, find_processes
from trainshed.system.home import Home, write_private
from trainshed.system.origin import PACKAGE, Origin, own_version, package_files, read_origin, stamp

_PATIENCE_S = 60


def retire_outdated(home: Home) -> bool:
    """End the running service if ours should take its place. Return whether the caller must start ours.

    The caller holds the start lock, so other commands wait meanwhile.
    """
    origin = read_origin(home)
    if origin and not is_outdated(origin, home):
        return False
    found = find_processes(home)
    if found is None:
        return False
    if found.in_foreground and not _is_our_install(found, origin):
        return False  # It runs under `trainshed serve`, whose user has chosen that install.
    if problem := _rehearse(home):
        print(
            f"trainshed: The service goes on with older code, as this cannot start: {problem}",
            file=sys.stderr,
        )
        return False
    if found.in_foreground:
        _restart_under_its_keeper(home, found, origin)
        return False
    # A service with no jobs removes its saved `serve` flags as it ends, so they are put back for the next one.
    flags = json.loads(home.serving.read_bytes()) if home.serving.exists() else None
    end_service(home, found)
    if flags and not home.serving.exists():
        write_private(home.serving, flags)
    return True


def is_outdated(origin: Origin, home: Home) -> bool:
    """Return whether the service's files have changed under it, or our install is the later one.

    Of two installs only one is the later, so they never replace each other in turn.
    """
    theirs = Path(origin.package)
    if origin.home != str(home.root):  # The home has been moved since the service started.
        return True
    if stamp(theirs) != origin.stamp:  # A stamp is a digest of the files' names, sizes and times.
        return True
    our_version = Version(own_version())
    their_version = Version(origin.version)
    if our_version != their_version:
        return theirs != PACKAGE and our_version > their_version
    # With equal versions, ours is the later one if its files are newer and really differ.
    return _changed_at(PACKAGE) > _changed_at(theirs) and _content(PACKAGE) != _content(theirs)


def _is_our_install(found: ServiceProcesses, origin: Origin | None) -> bool:
    if origin:
        return origin.package == str(PACKAGE)
    # A service from an early version recorded no origin, so the interpreters' folders are compared.
    return Path(found.python).parent == Path(sys.executable).parent


def _restart_under_its_keeper(home: Home, found: ServiceProcesses, origin: Origin | None) -> None:
    """Kill the service, and wait until the keeper has started the next from the files as they are now."""
    assert found.keeper
    deadline = time.monotonic() + _PATIENCE_S
    with suppress(psutil.NoSuchProcess):
        found.service.kill()
        while read_origin(home) == origin and time.monotonic() < deadline:
            if found.keeper.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.02)


def _changed_at(package: Path) -> int:
    return max(status.st_mtime_ns for _, status in package_files(package))


def _content(package: Path) -> dict[str, bytes]:
    return {name: (package / name).read_bytes() for name, _ in package_files(package)}


def _rehearse(home: Home) -> str:
    """Return why our service could not start, or "" if it could."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", "trainshed.wire.rehearsal", str(home.root)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=os.sep,
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0:
        return ""
    return done.stderr.strip().rpartition("\n")[2] or f"It ended with code {done.returncode}."
