"""Tells a service that has stopped answering from one that is only slow.

The service's event loop sends a heartbeat down a pipe. The keeper, which is the process that started the service,
looks for it once a second.

At each look that finds no heartbeat, `ProcessMonitor` says what the service is doing, and `Silence` counts that
look and says when the service should be replaced.
"""

import enum
import os
from collections import Counter
from contextlib import suppress

import psutil

# Gives the service the pipe's descriptor. It is a variable and not a command-line argument, since the keeper of
# an earlier release may start the service of a later one.
HEARTBEAT_VARIABLE = "TRAINSHED_HEARTBEAT_FD"
BEAT_INTERVAL_S = 1.0


class Activity(enum.Enum):
    """What a process is doing. The values are words for the log."""

    STOPPED = "stopped by a signal"
    IDLE = "waiting"
    WORKING = "working"


# How many looks without a heartbeat may find the service in each state. Looks are counted, and not
# seconds, so that the time for which the whole machine stood still is not held against the service.
_SERVING_LIMITS = {Activity.STOPPED: 5, Activity.IDLE: 60, Activity.WORKING: 600}
# A service that is still starting sends no heartbeat, and its database migration may take any time.
_STARTING_LIMITS = {Activity.STOPPED: 5}


class Silence:
    """What the service was seen doing since its last heartbeat."""

    def __init__(self, *, starting: bool) -> None:
        self._limits = _STARTING_LIMITS if starting else _SERVING_LIMITS
        self._looks: Counter[Activity] = Counter()

    def end(self) -> None:
        """Start counting afresh, since the service has been heard from."""
        self._looks.clear()

    def is_too_long_after(self, activity: Activity) -> bool:
        """Count one more look, and return whether the service should be replaced."""
        self._looks[activity] += 1
        return activity in self._limits and self._looks[activity] >= self._limits[activity]


class ProcessMonitor:
    """Tells a process's activity from its state and its processor time."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._cpu_s = 0.0

    def look(self) -> Activity:
        """Return what the process has been doing since the last look."""
        status = self._process.status()
        times = self._process.cpu_times()
        cpu_s_before = self._cpu_s
        self._cpu_s = times.user + times.system
        if status == psutil.STATUS_STOPPED:
            return Activity.STOPPED
        if status == psutil.STATUS_SLEEPING and self._cpu_s == cpu_s_before:
            return Activity.IDLE
        return Activity.WORKING  # Also while it waits for a disk or a core, or is under a debugger.


def take_heartbeat_pipe() -> int | None:
    """Return the pipe that the keeper gave the service, and hide it from the service's children."""
    number = os.environ.pop(HEARTBEAT_VARIABLE, None)
    if number is None:
        return None
    os.set_inheritable(int(number), False)
    os.set_blocking(int(number), False)
    return int(number)


def beat(pipe: int) -> None:
    """Send the keeper one heartbeat, without ever blocking."""
    with suppress(BlockingIOError, BrokenPipeError):  # The keeper is frozen or gone.
        os.write(pipe, b".")
