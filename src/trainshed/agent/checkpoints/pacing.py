"""Works out how long `sync.py` waits: for the checkpoint folder to rest, and between two looks at it.

No file is open between two files of one save, so closed files do not prove that a save has ended. The folder must
also have rested, that is, not changed for longer than such a gap. Some jobs never rest so long, so the rest that is
needed halves again and again during the wait.

The pauses grow with what the last look cost, so that syncing takes only a small share of the job's time or of a core.
"""

import random
import time

from trainshed.agent.checkpoints.observer import FolderObservation

FULL_REST_S = 0.5  # The rest that is needed at first.
# Below this, no rest is needed and the job is frozen instead. Files' times are too coarse for a shorter one.
SHORTEST_REST_S = 0.02

# Each of these factors gives the seconds of pause for one second of something.
PAUSE_PER_HELD_UP_S = 20  # Of time in which the job waited for us.
_IDLE_PAUSE_PER_CPU_S = 100  # Of processor time, for a look that found nothing new.
_BUSY_PAUSE_PER_CPU_S = 5  # Of processor time, for a look during a save.
_PAUSE_PER_WAITED_S = 0.05  # Of waiting for the present save to end.

_MAX_IDLE_INTERVALS = 10  # The pause after a look that found nothing new is at most this many intervals.
_MAX_JITTER = 1.3  # A pause during a save is stretched by a random factor up to this.


class RestThreshold:
    """How long the folder must have rested. It shrinks while we wait, except while a file is being saved."""

    def __init__(self, half_life_s: float) -> None:
        self._half_life_s = half_life_s
        self._waited_s = 0.0
        self._looked_at: float | None = None  # Of the last look, unless that found a file being saved.

    def rest_needed_s(self, look: FolderObservation) -> float:
        """Count the time since the last look, and return the rest that is needed now, or 0 for none."""
        now = time.monotonic()
        if self._looked_at and not look.saving:
            self._waited_s += min(now - self._looked_at, FULL_REST_S)
        self._looked_at = None if look.saving else now
        needed_s: float = FULL_REST_S * 0.5 ** (self._waited_s / self._half_life_s)
        return needed_s if needed_s >= SHORTEST_REST_S else 0


def idle_pause_s(*, interval_s: float, look_cpu_s: float) -> float:
    """Return the pause after a look that found nothing new. It is at least the usual interval between looks."""
    pause_s = min(_IDLE_PAUSE_PER_CPU_S * look_cpu_s, _MAX_IDLE_INTERVALS * interval_s)
    return max(interval_s, pause_s)


def busy_pause_s(
    look: FolderObservation,
    *,
    needed_s: float,
    waited_s: float,
    interval_s: float,
    look_cpu_s: float,
    held_up_s: float,
) -> float:
    """Return the pause after a look that found a change, but gave no snapshot.

    `needed_s` is the rest that is needed now, and `waited_s` is how long we have waited for this generation.
    """
    rest_left_s = needed_s - look.rest_s
    useful_s = min(_PAUSE_PER_WAITED_S * waited_s, interval_s) if look.saving else rest_left_s
    shortest_s = max(SHORTEST_REST_S, _BUSY_PAUSE_PER_CPU_S * look_cpu_s, PAUSE_PER_HELD_UP_S * held_up_s)
    # At random, so that a job that saves at fixed intervals is not always met in the middle of a save.
    return max(useful_s, shortest_s) * random.uniform(1, _MAX_JITTER)
