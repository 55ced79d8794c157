"""The loop that every controller runs: observe its jobs, act, and wait for a change.

A controller's children are the records of the jobs that it makes, such as a tuning job's trials or an endpoint's
replicas. All that it knows is in the store, so after a crash the next service just starts a new controller. It saves
a child's record, with the id of the child's job, before it creates that job. So no job is made twice or forgotten.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Generic

from trainshed.model.errors import TrainshedError
from trainshed.protocol.sagemaker.common.job_request import JobRequest
from trainshed.service.controllers.resources import Resources
from trainshed.service.jobs.actions import Jobs
from trainshed.service.process.disk_reserve import DiskReserve, is_shortage
from trainshed.store.records.catalog import Creation
from trainshed.store.records.resources import ResourceT
from trainshed.store.store import Store

_log = logging.getLogger(__name__)
_MAX_WAIT_S = 30
_SHORTAGE_PAUSE_S = 1


class Controller(ABC, Generic[ResourceT]):
    """Drives one resource for as long as its record says `needs_controller`."""

    def __init__(
        self, name: str, resources: Resources[ResourceT], store: Store, jobs: Jobs, reserve: DiskReserve
    ) -> None:
        self.name = name
        self.resources = resources
        self.store = store
        self.jobs = jobs
        self.reserve = reserve

    @abstractmethod
    async def resume(self) -> None:
        """Create the jobs of the children that the last service recorded and did not get to create."""

    @abstractmethod
    def observe(self) -> ResourceT:
        """Save what has become of the children's jobs and what follows from that. Return the new record.

        It is repeated after a failed write.
        """

    @abstractmethod
    async def act(self, resource: ResourceT) -> bool:
        """Take the next step, such as starting a child. Return whether one was due.

        If none is due, it must await nothing. A change during that wait would be missed.
        """

    @abstractmethod
    def running_job_ids(self) -> list[str]:
        """Return the jobs whose changes wake the controller."""

    @abstractmethod
    def record_failure(self, reason: str) -> None:
        """Save that the controller itself failed, so that `observe` winds the resource down."""

    def seconds_to_next_timer(self, resource: ResourceT) -> float:
        """Return how soon the controller must look again even if nothing changes."""
        return _MAX_WAIT_S

    async def run(self) -> None:
        """Drive the resource to its end. If the controller itself fails, record that and wind the resource down."""
        try:
            await self.resume()
            await self._loop()
        except Exception as error:
            _log.exception("The controller of %s failed.", self.name)
            reason = str(error) if isinstance(error, TrainshedError) else f"The service failed: {error!r}."
            await self.reserve.retry_write(partial(self.record_failure, reason))
            await self._loop()

    async def create_job(
        self, job_id: str, make_request: Callable[[], JobRequest], gives_up: Callable[[], bool]
    ) -> str:
        """Create a child's job unless it exists. Return why that cannot be done, or an empty text.

        A shortage, such as a full disk, is waited out until `gives_up` is true.
        """
        while not self.store.jobs.exists(job_id):
            try:
                asked = make_request()
                await self.jobs.create(asked.spec, Creation(asked.request, asked.tags), job_id=job_id)
            except Exception as error:
                is_expected = isinstance(error, TrainshedError) or is_shortage(error)
                if not is_expected:
                    raise
                should_retry = is_shortage(error) and not gives_up()
                if should_retry:
                    await asyncio.sleep(_SHORTAGE_PAUSE_S)
                    continue
                # The error does not matter if it came after the job was stored.
                if not self.store.jobs.exists(job_id):
                    return str(error)
        return ""

    async def _loop(self) -> None:
        while True:
            resource = await self.reserve.retry_write(self.observe)
            if not resource.needs_controller:
                return
            # When `act` returns False, no other task has run since `observe`, so the wait misses no change.
            if not await self.act(resource):
                timeout_s = min(self.seconds_to_next_timer(resource), _MAX_WAIT_S)
                await self.resources.next_change(self.name, timeout_s, self.running_job_ids())
