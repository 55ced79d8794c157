"""Runs calls that may hang for long, such as those to Ray or to a dead mount, off the event loop.

Each call gets a daemon thread of its own. In a pool, a hung call would hold up other work, and the service's shutdown.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Return the result of a call that runs in a new daemon thread."""
    return await asyncio.wrap_future(start_thread(function, *arguments))


def start_thread(function: Callable[..., T], *arguments: object) -> Future[T]:
    """Start a call in a new daemon thread, and return the future of its result."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():  # False if the caller has cancelled already.
            try:
                outcome.set_result(function(*arguments))
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
