"""Keeps PyTorch's gloo from aborting a process that has done its work.

A gloo thread frees a collective's tensors after the caller has gone on, and needs the GIL for it. If Python
has begun to finalise by then, the process aborts. `destroy_process_group` does not prevent that while
something else, such as a DistributedDataParallel model, holds the group.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

_THREAD_NAME = b"(pt_gloo_runloop)"
_PAUSE_S = 0.005
_LIMIT_S = 5


def wait_until_idle() -> None:
    """Wait until all of gloo's threads sleep, but only for a few seconds."""
    deadline = time.monotonic() + _LIMIT_S
    quiet_looks = 0
    # Two looks, because one thread can wake another behind a single one.
    while quiet_looks < 2 and time.monotonic() < deadline:
        states = _thread_states()
        if not states:
            return
        quiet_looks = quiet_looks + 1 if states == {b"S"} else 0
        time.sleep(_PAUSE_S)


def _thread_states() -> set[bytes]:
    """Return the states of gloo's threads. Reading gives up the GIL, so one that waited for it shows as running."""
    states = set()
    with suppress(OSError):
        for thread in os.listdir("/proc/self/task"):
            with suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb") as file:
                states.update(file.read().partition(_THREAD_NAME)[2].split()[:1])
    return states
