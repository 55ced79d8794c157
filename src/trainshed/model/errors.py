"""The root of every error that is meant for a person."""

import errno


class TrainshedError(Exception):
    """An error whose `message` says what happened, and whose `hint` says what to do next."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message


class NotFound(TrainshedError):
    """The thing that was named does not exist."""


class AlreadyExists(TrainshedError):
    """The name is taken."""


class WrongState(TrainshedError):
    """The request is valid, but not for the state that the job is in."""


class NotAllowed(TrainshedError):
    """The caller's key has no right to this."""


def is_disk_full(error: BaseException) -> bool:
    """Return whether the system or SQLite failed for want of disk space or quota."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return "database or disk is full" in str(error)  # SQLite's words.
