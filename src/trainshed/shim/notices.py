"""Tells the user of a setting that the SDK drops: on standard error now, and in the job's notices.

A setting is dropped when the user gives it to an SDK and the SDK leaves it out of its request. A patch wraps
the SDK's call that creates a job in `collecting`, and calls `report` for each such setting. When the request is
sent, `collected` gives the notices to go with it.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

MAX_NOTICE_CHARACTERS = 400


class _Thread(threading.local):
    notices: list[str] | None = None  # None outside a `collecting` block.


_thread = _Thread()
_reported: set[str] = set()  # All that this process has reported, so that a wait need not print them again.


def print_notice(message: str) -> None:
    """Print a line of ours on standard error."""
    print(f"trainshed: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def collecting() -> Iterator[None]:
    """Give the jobs that are created in this block the notices that were reported in it."""
    outer = _thread.notices
    _thread.notices = []
    try:
        yield
    finally:
        _thread.notices = outer


def collected() -> list[str]:
    """Return what has been reported in this thread's current `collecting` block."""
    return list(_thread.notices or ())


def was_reported(notice: str) -> bool:
    return notice in _reported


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
