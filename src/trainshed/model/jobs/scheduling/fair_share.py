"""The order of the queue, which shares the machine fairly among access keys, and so among people.

A queued job's score is its key's recent use in GPU-seconds, plus an hour for each GPU that the key holds now and for
each of its jobs further ahead in the queue. The lowest score goes first, and then the oldest job. So keys with equal
use take turns. Spot jobs come after all the others.

The queue may be long, so it is kept as sorted groups of jobs that wait for the same thing. Only `in_order` looks at
every queued job.
"""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from trainshed.model.settings.config import KeyLimit

HALF_LIFE_S = 86400  # Use that is this old counts half.
TURN_S = 3600  # The hour that each held GPU, and each job further ahead, adds to its key's score.
# The scheduler looks at this many jobs of each group. That bounds the search for one that fits.
LOOKAHEAD = 25

Group = tuple[str, bool, int, bool]  # See `Claim.group`.


class Claim(NamedTuple):
    """What a job takes from its key's share. Claims sort oldest first."""

    created_at: float
    job_id: str
    key_id: str
    gpus: int
    spot: bool
    is_replica: bool = False

    @property
    def group(self) -> Group:
        """Equal for queued jobs that wait for the same thing."""
        return self.key_id, self.spot, self.gpus, self.is_replica


def decayed(use_s: float, age_s: float) -> float:
    """Return how much a use that was `age_s` ago counts now."""
    return use_s * math.pow(0.5, max(age_s, 0) / HALF_LIFE_S)


def attempt_use_s(gpus: int, duration_s: float) -> float:
    """Return how much an attempt that has run until now counts. A job without GPUs counts as one GPU."""
    # This is the integral of `decayed` over the attempt's duration.
    mean_life_s = HALF_LIFE_S / math.log(2)
    return max(gpus, 1) * (mean_life_s - decayed(mean_life_s, duration_s))


class FairQueue:
    """The jobs that are ready to start.

    The methods' argument `scores` gives each key's score, by `key_id`, from its recent use and its running jobs.
    This class adds the hours for its queued jobs.
    """

    def __init__(self) -> None:
        self.claims: dict[str, Claim] = {}  # By the job's id.
        self._groups: dict[
            Group, list[Claim]
        ] = {}  # The same claims. Each list is sorted, and none is empty.

    def add(self, claim: Claim) -> None:
        self.claims[claim.job_id] = claim
        insort(self._groups.setdefault(claim.group, []), claim)

    def discard(self, job_id: str) -> None:
        if claim := self.claims.pop(job_id, None):
            group = self._groups[claim.group]
            del group[bisect_left(group, claim)]
            if not group:
                del self._groups[claim.group]

    def front(self, scores: Mapping[str, float]) -> list[Claim]:
        """Return the first LOOKAHEAD jobs of each group, in the queue's order."""
        return self._ordered(
            [claim for group in self._groups.values() for claim in group[:LOOKAHEAD]], scores
        )

    def in_order(self, scores: Mapping[str, float]) -> list[Claim]:
        """Return all the jobs, in the queue's order."""
        return self._ordered(self.claims.values(), scores)

    def position(self, job_id: str, scores: Mapping[str, float]) -> int:
        """Return the job's place in the queue, from 1."""
        own = self._sort_key(self.claims[job_id], scores)
        # Each group is in order already, so a bisection counts those of its jobs that come first.
        return 1 + sum(
            bisect_left(group, own, key=lambda claim: self._sort_key(claim, scores))
            for group in self._groups.values()
        )

    def _ordered(self, claims: Iterable[Claim], scores: Mapping[str, float]) -> list[Claim]:
        return sorted(claims, key=lambda claim: self._sort_key(claim, scores))

    def _sort_key(self, claim: Claim, scores: Mapping[str, float]) -> tuple[bool, float, Claim]:
        """Return a sort value that puts on-demand jobs first, then the lowest score, and then the oldest."""
        own_jobs_ahead = sum(
            bisect_left(group, claim)
            for (key_id, spot, _, _), group in self._groups.items()
            if (key_id, spot) == (claim.key_id, claim.spot)
        )
        return claim.spot, scores.get(claim.key_id, 0) + TURN_S * own_jobs_ahead, claim


def over_limits(
    queue: Sequence[Claim], running: Iterable[Claim], limits: Mapping[str, KeyLimit]
) -> dict[str, str]:
    """Return the queued jobs that their keys' limits hold back, each with the reason.

    A replica counts against its key's GPUs, but not against its jobs, since it never ends.
    """
    # What each key has taken: first by its running jobs, and then also by those that are ahead in the queue.
    jobs: Counter[str] = Counter()
    gpus: Counter[str] = Counter()
    for claim in running:
        if not claim.is_replica:
            jobs[claim.key_id] += 1
        gpus[claim.key_id] += claim.gpus
    held_back = {}
    for claim in queue:
        limit = limits.get(claim.key_id, KeyLimit())
        # Counted even if it is held back, so that the key's smaller jobs cannot keep a large one waiting.
        gpus[claim.key_id] += claim.gpus
        if limit.gpus is not None and claim.gpus and gpus[claim.key_id] > limit.gpus:
            held_back[claim.job_id] = (
                f"Waiting for its key's other jobs: the key's limit of GPUs is {limit.gpus}"
            )
        elif claim.is_replica:
            continue  # The limit of jobs does not apply.
        elif limit.jobs is not None and jobs[claim.key_id] >= limit.jobs:
            held_back[claim.job_id] = (
                f"Waiting for its key's other jobs: the key's limit of jobs is {limit.jobs}"
            )
        else:
            jobs[claim.key_id] += 1
    return held_back
