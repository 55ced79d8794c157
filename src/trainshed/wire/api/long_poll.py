"""Holds a request until there is news for it, so that clients need not ask again and again."""

import asyncio
import time
from collections.abc import Awaitable, Callable

MAX_WAIT_S = 55  # The longest that a request is held.


async def wait_for_news(
    has_news: Callable[[], bool], next_change: Callable[[float], Awaitable[None]], timeout_s: float
) -> None:
    """Return once `has_news()` is true, or the time is up.

    `next_change(seconds)` must return when something has changed, or else after so many seconds.
    """
    deadline = time.monotonic() + min(timeout_s, MAX_WAIT_S)
    while not has_news():
        left_s = deadline - time.monotonic()
        if left_s <= 0:
            return
        await next_change(left_s)
        # The end often follows a change at once. Letting it happen first saves the client a request.
        await asyncio.sleep(0)
