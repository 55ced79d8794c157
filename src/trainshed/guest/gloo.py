"""Keeps gloo, PyTorch's library for communication between CPUs, from aborting a process that has done its work.

After an operation such as `all_reduce`, one of gloo's threads frees the tensors, and needs the GIL for it. If
Python has begun to shut down by then, the process aborts. `destroy_process_group` does not prevent that while
something else, such as a DistributedDataParallel model, holds the group. So startup.py calls
`wait_until_idle` at exit.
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
    # One look is not enough: a thread may wake another that we have just seen asleep.
    while quiet_looks < 2 and time.monotonic() < deadline:
        states = _thread_states()
        if not states:
            return
        quiet_looks = quiet_looks + 1 if states == {b"S"} else 0
        time.sleep(_PAUSE_S)


def _thread_states() -> set[bytes]:
    """Return the letters that /proc gives for the states of gloo's threads. "S" means asleep.

    Reading a file releases the GIL, so a thread that was waiting for it shows as running.
    """
    states = set()
    with suppress(OSError):
        for thread in os.listdir("/proc/self/task"):
            with suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb") as file:
                # The file begins like "1234 (pt_gloo_runloop) S 1200". For other threads, `after_name` is empty.
                _, _, after_name = file.read().partition(_THREAD_NAME)
                states.update(after_name.split()[:1])
    return states
