"""Tells which signal ended a job, and its name."""

from trainshed.model.diagnosis import Facts

# These are Linux's numbers, since the job ran there. The `signal` module has those of the system that reads the log.
SIGKILL = 9
_SIGNALS = {
    1: "SIGHUP",
    2: "SIGINT",
    4: "SIGILL",
    6: "SIGABRT",
    7: "SIGBUS",
    8: "SIGFPE",
    SIGKILL: "SIGKILL",
    11: "SIGSEGV",
    13: "SIGPIPE",
    15: "SIGTERM",
}
_SHELL_SIGNAL_BASE = 128  # A shell exits with this plus the number of the signal that ended its command.


def signal_of(facts: Facts) -> int | None:
    """Return the signal that ended the job, also when a shell reported it as an exit code."""
    if facts.signal:
        return facts.signal
    code = facts.exit_code or 0
    if code < 0:  # Python's subprocess reports a signal as its negative.
        return -code
    if code - _SHELL_SIGNAL_BASE in _SIGNALS:
        return code - _SHELL_SIGNAL_BASE
    return None


def signal_name(number: int) -> str:
    return _SIGNALS.get(number, f"signal {number}")
