"""The jobs that are ready to start: in what order they do, and what each waits for.

Jobs are ordered by fair share: those of the access key that has used least of late go first. A `Claim` is what the
queue knows of one job. A `Group` is one key's queued jobs that need the same, and so wait for the same thing. The
"front" is the oldest few jobs of each group, and the scheduler looks only at those. `fair_share.py` has the rules.
"""

import time
from collections.abc import Mapping, Sequence

from trainshed.model.jobs.job import Job
from trainshed.model.jobs.scheduling.fair_share import (
    TURN_S,
    Claim,
    FairQueue,
    Group,
    attempt_use_s,
    over_limits,
)
from trainshed.model.settings.config import KeyLimit
from trainshed.service.process.live_config import LiveConfig
from trainshed.store.keys import Keys
from trainshed.store.records.usage import KeyUsage


class Queue:
    """Orders the waiting jobs by fair share, and keeps track of what each key's running jobs use."""

    def __init__(self, keys: Keys, usage: KeyUsage, config: LiveConfig) -> None:
        self._keys = keys
        self._usage = usage
        self._config = config
        self._queued = FairQueue()
        self._running: dict[str, tuple[Claim, float]] = {}  # With the time that the attempt started.
        self._reasons: dict[str, str] = {}  # Why each job at the front waits, by its id.
        self._group_reasons: dict[Group, str] = {}  # Why each group's other jobs wait.

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._queued.claims

    def add(self, job: Job, gpus: int) -> None:
        self._queued.add(_claim(job, gpus))

    def discard(self, job_id: str) -> None:
        self._queued.discard(job_id)

    def started(self, job: Job, gpus: int) -> None:
        """Take a job out of the queue, and count its attempt against its key from now on."""
        self._queued.discard(job.id)
        self._running[job.id] = _claim(job, gpus), job.attempts[-1].started_at

    def ended(self, job_id: str) -> None:
        """Stop counting the job as running. This comes after `charge`, which stores what its attempt used."""
        self._running.pop(job_id, None)

    def charge(self, job: Job) -> None:
        """Add an attempt to its key's recent use. Call it in the transaction that ends the attempt."""
        claim, started_at = self._running[job.id]
        if _is_free(claim):
            return
        ended_at = job.attempts[-1].ended_at or started_at
        self._usage.add(claim.key_id, attempt_use_s(claim.gpus, ended_at - started_at), time.time())

    def front(self) -> tuple[list[str], dict[str, str]]:
        """Return the ids of the jobs at the front, in their order, and a dictionary of reasons.

        The dictionary has the id of each of those jobs that its key's limit holds back, and says why.
        """
        front = self._queued.front(self._scores())
        limits = {key_id: self.limit(key_id) for key_id in {claim.key_id for claim in front}}
        running = [claim for claim, _ in self._running.values()]
        return [claim.job_id for claim in front], over_limits(front, running, limits)

    def limit(self, key_id: str) -> KeyLimit:
        """Return the key's limits from config.toml, or those that are set for all keys."""
        limits = self._config.current.key_limits
        if not limits:
            return KeyLimit()
        names = {key.key_id: key.name for key in self._keys.named()}
        for_all_keys = limits.get("*", KeyLimit())
        if key_id not in names:
            return for_all_keys
        return limits.get(names[key_id], for_all_keys)

    def set_reasons(self, front: Sequence[str], reasons: Mapping[str, str]) -> None:
        """Remember why the jobs at the front wait. Those behind them wait for the same."""
        claims = self._queued.claims
        self._reasons = dict(reasons)
        waiting = [job_id for job_id in front if job_id in reasons and job_id in claims]
        self._group_reasons = {claims[job_id].group: reasons[job_id] for job_id in waiting}

    def reason(self, job_id: str) -> str | None:
        """Return what a queued job waits for, once that is known."""
        if job_id not in self:
            return None
        return self._reasons.get(job_id) or self._group_reasons.get(self._queued.claims[job_id].group)

    def position(self, job_id: str) -> int | None:
        """Return the job's place in the queue as it is now, from 1."""
        return self._queued.position(job_id, self._scores()) if job_id in self else None

    def in_order(self) -> list[str]:
        """Return the ids of all queued jobs. Unlike the other methods, this is slow when the queue is long."""
        return [claim.job_id for claim in self._queued.in_order(self._scores())]

    def _scores(self) -> dict[str, float]:
        """Return each key's recent use, with its running attempts. The key with the lowest goes first."""
        now = time.time()
        scores = self._usage.recent(now)
        for claim, started_at in self._running.values():
            if _is_free(claim):
                continue
            # A running job also counts TURN_S for each GPU that it holds, or once if it holds none.
            use_s = attempt_use_s(claim.gpus, now - started_at) + TURN_S * max(claim.gpus, 1)
            scores[claim.key_id] = scores.get(claim.key_id, 0) + use_s
        return scores


def _is_free(claim: Claim) -> bool:
    """Return whether the job costs its key nothing. A replica without GPUs keeps no job from running."""
    return claim.is_replica and not claim.gpus


def _claim(job: Job, gpus: int) -> Claim:
    return Claim(
        created_at=job.created_at,
        job_id=job.id,
        key_id=job.spec.key_id,
        gpus=gpus,
        spot=job.spec.spot,
        is_replica=job.spec.is_replica,
    )
