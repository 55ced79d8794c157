"""Warm pools, by AWS's rules: a job with KeepAlivePeriodInSeconds leaves one for the next job that matches it.

On AWS a pool is a set of instances. Here it holds no slot and no GPU, but only a cache folder and a fork
server, which is a process that has a job's imports loaded already.

A pool has no record of its own. Each job that uses it has a `PoolUse`, which is IN_USE while the job runs and
AVAILABLE after it. That becomes REUSED when the next job takes the pool, or TERMINATED when its time runs out.
"""

import asyncio
import os
import time

from msgspec.structs import replace

from trainshed.model.errors import WrongState
from trainshed.model.jobs.ending import PLATFORM_FAULTS
from trainshed.model.jobs.job import Job, PoolStatus, PoolUse
from trainshed.store.store import Store
from trainshed.system.files import remove_tree
from trainshed.system.home import Home

MAX_POOL_AGE_S = 28 * 86400


class WarmPools:
    """Hands warm pools from job to job, and ends those that have run out."""

    def __init__(self, home: Home, store: Store) -> None:
        self._folder = home.pools
        self._database = store.database
        self._jobs = store.jobs

    def use_of(self, job_id: str) -> PoolUse | None:
        """Return the job's part in a warm pool as it stands now, if it has one."""
        use = self._jobs.pool_use(job_id)
        if use is None:
            return None
        return _expired(use, time.time()) or use

    def live(self) -> dict[str, PoolUse]:
        """Return the pools that are in use or available, by the id of the job that has the pool, or had it last."""
        uses = self._jobs.pool_uses(PoolStatus.IN_USE) | self._jobs.pool_uses(PoolStatus.AVAILABLE)
        return {job_id: use for job_id, use in uses.items() if not _expired(use, time.time())}

    def claim(self, job: Job) -> None:
        """Give a starting job a matching pool that is free, or a new one if it asks for one.

        A pool is claimed only at a job's first attempt, and never for a spot job. Of several that match, the job
        takes the one that became free last.
        """
        spec = job.spec
        if len(job.attempts) > 1 or spec.spot:
            return
        now = time.time()
        pool = os.urandom(8).hex() if spec.keep_alive_s else None
        started_at = now
        free = self._jobs.pool_uses(PoolStatus.AVAILABLE)
        for job_id, use in sorted(free.items(), key=lambda item: item[1].available_at or 0, reverse=True):
            earlier = self._jobs.load(job_id).spec
            # A pool's cache folder holds whatever its jobs left there, so only jobs of one access key share it.
            is_match = earlier.pool_match == spec.pool_match and earlier.running_key_id == spec.running_key_id
            if is_match and not _expired(use, now):
                reused = replace(use, status=PoolStatus.REUSED, released_at=now, reused_by=job.name)
                self._jobs.set_pool_use(job_id, reused)
                pool = use.pool
                started_at = use.pool_started_at
                break
        if pool:
            use = PoolUse(
                pool=pool,
                status=PoolStatus.IN_USE,
                keep_alive_s=spec.keep_alive_s,
                pool_started_at=started_at,
            )
            self._jobs.set_pool_use(job.id, use)

    def release(self, job: Job) -> None:
        """Make an ended job's pool available, or end it if it is not to be kept alive or its host was at fault."""
        if use := self._jobs.pool_use(job.id):
            now = time.time()
            if use.keep_alive_s and job.ending and job.ending.kind not in PLATFORM_FAULTS:
                use = replace(use, status=PoolStatus.AVAILABLE, available_at=now)
            else:
                use = replace(use, status=PoolStatus.TERMINATED, released_at=now)
            self._jobs.set_pool_use(job.id, use)

    async def set_keep_alive(self, job: Job, seconds: int) -> None:
        """Change how long the job's pool is kept. Raises WrongState if it has no live pool."""
        use = self.use_of(job.id)
        if use is None or use.status not in (PoolStatus.AVAILABLE, PoolStatus.IN_USE):
            raise WrongState(f"The job {job.name} has no warm pool that is available or in use.")
        use = replace(use, keep_alive_s=seconds)
        if _expired(use, time.time()):
            use = replace(use, status=PoolStatus.TERMINATED, released_at=time.time())
        self._jobs.set_pool_use(job.id, use)
        await self._database.durable()

    async def tidy(self) -> None:
        """Record the pools that have run out, and remove their folders."""
        for job_id, use in self._jobs.pool_uses(PoolStatus.AVAILABLE).items():
            if ended := _expired(use, time.time()):
                self._jobs.set_pool_use(job_id, ended)
        live = {use.pool for use in self.live().values()}
        # List them before the first await, after which a job may start a pool that is not in `live`.
        unused = [folder for folder in self._folder.iterdir() if folder.name not in live]
        for folder in unused:
            await asyncio.to_thread(remove_tree, folder)


def _expired(use: PoolUse, now: float) -> PoolUse | None:
    """Return the use as terminated if its pool has run out by now, and otherwise None."""
    if use.status is not PoolStatus.AVAILABLE or use.available_at is None:
        return None
    ends_at = min(use.available_at + use.keep_alive_s, use.pool_started_at + MAX_POOL_AGE_S)
    return replace(use, status=PoolStatus.TERMINATED, released_at=ends_at) if ends_at <= now else None
