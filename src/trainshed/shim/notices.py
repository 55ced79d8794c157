"""Prints notices: those that the service has for a resource, and ours about a setting that the SDK drops.

A setting is dropped when the user gives it to an SDK and the SDK leaves it out of its request. A patch wraps
the SDK's call that creates a job in `collecting`, and calls `report` for each such setting, which prints it at once.
When the request is sent, `collected` gives the notices to go with it, so that the job has them too.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator

MAX_NOTICE_CHARACTERS = 400


class _Thread(threading.local):
    """What each thread keeps for itself."""

    notices: list[str] | None = None  # None outside a `collecting` block.


_thread = _Thread()
_reported: set[str] = set()  # All that this process has reported, so that a wait need not print them again.
_printed: set[tuple[str, str]] = set()  # The service's notices that were printed, as (resource, notice).


def print_notice(message: str) -> None:
    """Print a line of ours on standard error."""
    print(f"trainshed: {message}", file=sys.stderr, flush=True)


def print_new_notices(resource: str, notices: Iterable[str]) -> None:
    """Print those of a resource's notices, from the service, that this process has not printed yet."""
    for notice in notices:
        if (resource, notice) not in _printed and notice not in _reported:
            _printed.add((resource, notice))
            print_notice(printable(notice))


def printable(text: str) -> str:
    """Return the text with a space for each character that could steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


@contextlib.contextmanager
def collecting() -> Iterator[None]:
    """Collect the notices that this thread reports in the block, for the jobs that it creates there."""
    outer = _thread.notices
    _thread.notices = []
    try:
        yield
    finally:
        _thread.notices = outer


def collected() -> list[str]:
    """Return what has been reported in this thread's current `collecting` block."""
    return list(_thread.notices or ())


def report(notice: str) -> None:
    """Print a notice, and keep it for the job that is about to be created."""
    notice = notice[:MAX_NOTICE_CHARACTERS]
    print_notice(notice)
    _reported.add(notice)
    if _thread.notices is not None:
        _thread.notices.append(notice)


def report_dropped(setting: str, advice: str) -> None:
    """Report a setting that stays lost: AWS's API has no place for it, or we would have to guess."""
    report(f"The SDK drops {setting}, here as on AWS. {advice}")


def report_restored(setting: str) -> None:
    """Report a setting that the SDK dropped and a patch has put back."""
    report(f"The SDK drops {setting}. trainshed has put that back, but on AWS you would be without it.")
