"""Finds a home's service, and starts it on demand.

A home has two locks. A running service holds the service lock. A command holds the start lock while it looks
for the service and starts one, so that commands which race start only one. What is started is the keeper, a
process that runs the service and restarts it if it dies.
"""

import http.client
import json
import os
import sys
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from trainshed.model.errors import TrainshedError
from trainshed.protocol.http.client import ServiceDown
from trainshed.system.home import Home, take_lock
from trainshed.system.origin import PACKAGE, read_origin, stamp

START_PATIENCE_S = 100
# Longer than the keeper takes to replace a service that was stopped by a signal.
ANSWER_PATIENCE_S = 30
_PAUSE_S = 0.02

_homes_in_use: set[Path] = set()  # Those whose service this process has reached.


def ensure_service(home: Home, start: bool = True) -> str:
    """Return the endpoint of the home's service, once it answers and runs current code."""
    if sys.platform == "win32":
        raise TrainshedError("Jobs do not run on Windows itself.", hint="Install trainshed under WSL 2.")
    deadline = time.monotonic() + ANSWER_PATIENCE_S
    while True:
        endpoint = _find_or_start(home, start)
        if _answers(endpoint):
            _homes_in_use.add(home.root)
            return endpoint
        # The service may be shutting down. Then a later round finds it gone, and may start another.
        if time.monotonic() > deadline:
            raise _silence(home, endpoint)
        time.sleep(_PAUSE_S)


def is_running(home: Home) -> bool:
    """Return whether a service holds the home. Hold the start lock, or the answer may be out of date."""
    with home.open_lock(home.service_lock) as lock:
        return not take_lock(lock, shared=True)


def refuse_another_machine(home: Home) -> None:
    """Raise if the running service is on another machine, which shares the home through the network."""
    origin = read_origin(home)
    if origin and origin.is_another_machine:
        raise TrainshedError(
            f"The service of {home.root} runs on {origin.host_name}, and a home serves one machine at a time.",
            "Set TRAINSHED_HOME to a folder for this machine. To use that service from here, run it with"
            " `trainshed serve --host`, and set TRAINSHED_URL and TRAINSHED_KEY.",
        )


def _find_or_start(home: Home, start: bool) -> str:
    """Return the endpoint of the home's service, after starting or replacing it if need be."""
    down = ServiceDown(f"No service is running for {home.root}.", hint="Any command that needs it starts it.")
    if not home.root.exists() and not start:
        raise down
    is_first_use = home.root not in _homes_in_use
    if not is_first_use and not home.database.exists():
        raise TrainshedError(
            f"{home.database} is gone: the home was moved or removed while this program used it.",
            "Set TRAINSHED_HOME to where the home is now, and start the program again.",
        )
    with home.open_lock(home.start_lock) as starting:
        if not take_lock(starting, patience_s=START_PATIENCE_S):
            raise _slow_start(home)
        if is_running(home):
            refuse_another_machine(home)
            # A service that runs outdated code is replaced, but only at this process's first use of the home.
            # A difference that shows later means that this process is itself the old code.
            if is_first_use and not _runs_our_code(home):
                from trainshed.client.service.replacement import retire_outdated

                if retire_outdated(home):
                    _start_keeper(home, starting.fileno())
        elif start:
            _start_keeper(home, starting.fileno())
        else:
            raise down
        return str(json.loads(home.address.read_bytes())["endpoint"])


def _runs_our_code(home: Home) -> bool:
    """Return whether the service was started for this home, from our install's files as they are now."""
    origin = read_origin(home)
    if origin is None:
        return False
    # The service has recorded these three as it started. A stamp changes whenever a file of the package does.
    return (origin.home, origin.package, origin.stamp) == (str(home.root), str(PACKAGE), stamp(PACKAGE))


def _answers(endpoint: str) -> bool:
    connection = http.client.HTTPConnection(urlsplit(endpoint).netloc, timeout=ANSWER_PATIENCE_S)
    try:
        with closing(connection):
            connection.request("GET", "/_trainshed/health")
            connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        return False
    return True


def _start_keeper(home: Home, start_lock: int) -> None:
    """Start the keeper, and return once the service is ready. `start_lock` is that lock's descriptor."""
    import subprocess

    try:
        # The keeper shares the start lock, so that the lock stays held even if we are killed meanwhile.
        # It forks into the background, and lets go of our pipes once it has printed "ready". So `run` returns then.
        keeper = subprocess.run(
            [sys.executable, "-m", "trainshed.service.keeper", str(home.root), str(start_lock)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            pass_fds=[start_lock],
            start_new_session=True,
            cwd=os.sep,
            text=True,
            timeout=START_PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        raise _slow_start(home) from None
    if keeper.stdout.strip() != "ready":
        problem = keeper.stderr.strip() or f"See {home.service_log}."
        raise TrainshedError(f"The service did not start. {problem}")


def _slow_start(home: Home) -> TrainshedError:
    return TrainshedError(
        f"The service of {home.root} is not ready after {START_PATIENCE_S} s.",
        f"It may be upgrading or restoring a large home, so try again. {home.service_log} may say more.",
    )


def _silence(home: Home, endpoint: str) -> TrainshedError:
    """Return the error for a service that holds the home and does not answer."""
    from trainshed.client.service.processes import find_processes

    problem = f"The service of {home.root} has not answered at {endpoint} for {ANSWER_PATIENCE_S} s."
    if found := find_processes(home):
        pids = " ".join(str(process.pid) for process in found.all)
        return TrainshedError(problem, f"Try again. If it stays so, run `kill -9 {pids}`. Jobs run on.")
    return TrainshedError(
        problem,
        "It may run on another machine or in a container. Set TRAINSHED_HOME to a folder for this one.",
    )


if __name__ == "__main__":
    # A program whose service has gone down runs this, by the command from `Connection.start_command`. That
    # program has used the home before, so this does not count as a first use.
    _homes_in_use.add(Path(sys.argv[1]))
    try:
        ensure_service(Home(Path(sys.argv[1])))
    except TrainshedError as error:
        sys.exit(f"trainshed: {error}")
