"""Works out how long `sync.py` waits, as it watches a job's checkpoint folder for a state that is safe to copy.

`sync.py` looks at the folder again and again. Each look is a `FolderObservation`. Its `saving` has the files that are
open as part of a save, and its `rest_s` says how long the folder has rested, that is, gone without a change.

This file answers two questions:

- How long must the folder have rested? A save may write several files, with gaps in which none is open. So only a
  rest that is longer than such a gap shows that the save has ended. `RestThreshold` gives that length.
- How long is the pause before the next look? It grows with what the last look cost, so that syncing takes only a small
  share of the job's time or of a core. `idle_pause_s` and `busy_pause_s` give it.
"""

import random
import time

from trainshed.agent.checkpoints.observer import FolderObservation

FULL_REST_S = 0.5  # The rest that is needed at first.
# Files' times are too coarse to show a shorter rest. Where less would be needed, `sync.py` waits for no rest, and
# freezes the job with SIGSTOP for a moment instead.
SHORTEST_REST_S = 0.02

# The seconds of pause for each second that the job was held up, which is when it had to wait for our copying.
PAUSE_PER_HELD_UP_S = 20
# The seconds of pause for each second of processor time that a look took, if it found nothing new and otherwise.
_IDLE_PAUSE_PER_CPU_S = 100
_BUSY_PAUSE_PER_CPU_S = 5
# The seconds of pause for each second that we have waited so far, so that a long save is looked at less often.
_PAUSE_PER_WAITED_S = 0.05

_MAX_IDLE_INTERVALS = 10  # The pause after a look that found nothing new is at most this many intervals.
_MAX_JITTER = 1.3  # A pause during a save is stretched by a random factor up to this.


class RestThreshold:
    """How long the folder must have rested. Each wait for a state to copy has a new one.

    Some jobs never rest for `FULL_REST_S`, so the rest that is needed halves with each `half_life_s` of waiting.
    Time in which a file is being saved does not count as waiting.
    """

    def __init__(self, half_life_s: float) -> None:
        self._half_life_s = half_life_s
        self._waited_s = 0.0
        self._looked_at: float | None = None  # The time of the last look, or None if a file was being saved.

    def rest_needed_s(self, look: FolderObservation) -> float:
        """Count the time since the last look, and return the rest that is needed now, or 0 for none."""
        now = time.monotonic()
        if self._looked_at and not look.saving:  # Neither this look nor the last found a file being saved.
            # The limit keeps one long pause between looks from using up the whole threshold.
            self._waited_s += min(now - self._looked_at, FULL_REST_S)
        self._looked_at = None if look.saving else now
        halvings = self._waited_s / self._half_life_s
        needed_s: float = FULL_REST_S * 0.5**halvings
        return needed_s if needed_s >= SHORTEST_REST_S else 0


def idle_pause_s(*, interval_s: float, look_cpu_s: float) -> float:
    """Return the pause after a look that found nothing new, and took `look_cpu_s` of processor time.

    It is at least `interval_s`, the usual time between looks.
    """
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
    """Return the pause after a look that found a change which could not be copied yet.

    - `needed_s` is the rest that is needed now.
    - `waited_s` is how long we have waited for a state to copy.
    - `interval_s` and `look_cpu_s` are as for `idle_pause_s`.
    - `held_up_s` is how long the job was held up by a try at copying that has just failed.
    """
    while_saving_s = min(_PAUSE_PER_WAITED_S * waited_s, interval_s)
    until_rested_s = needed_s - look.rest_s
    wanted_s = while_saving_s if look.saving else until_rested_s
    shortest_s = max(SHORTEST_REST_S, _BUSY_PAUSE_PER_CPU_S * look_cpu_s, PAUSE_PER_HELD_UP_S * held_up_s)
    # The pause varies at random, so that a job that saves at fixed intervals is not always met in the middle of a save.
    return max(wanted_s, shortest_s) * random.uniform(1, _MAX_JITTER)
