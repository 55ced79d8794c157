"""Creates, changes and deletes the resources of one kind, and wakes whoever waits for a change."""

import time
from collections.abc import Iterable
from typing import Any, Generic

from msgspec.structs import replace

from trainshed.model.errors import WrongState
from trainshed.model.resources import Kind, Ref
from trainshed.service.process.waiters import Waiters
from trainshed.store.records.catalog import Creation
from trainshed.store.records.resources import ResourceT, ResourceTable
from trainshed.store.store import Store


class Resources(Generic[ResourceT]):
    """The one writer of a kind's records, as the ledger is for jobs."""

    def __init__(self, store: Store, waiters: Waiters, kind: Kind, record_type: type[ResourceT]) -> None:
        self.table = ResourceTable(store.database, kind, record_type)
        self._kind = kind
        self._store = store
        self._waiters = waiters

    def get(self, name: str) -> ResourceT:
        """Return the record. Raises NotFound."""
        return self.table.load(name)

    def add(self, resource: ResourceT, creation: Creation, attachment: object = None) -> None:
        """Record a new resource. Call `Catalog.require_free_name` first.

        `creation` has the facts of the Create request. `attachment` is data that never changes, which is
        stored beside the record.
        """
        self.table.insert(resource, creation, attachment)

    def update(self, name: str, **fields: Any) -> ResourceT:
        """Save a new revision with these fields changed, and return it. It joins the caller's transaction."""
        before = self.get(name)
        after = replace(before, modified_at=time.time(), revision=before.revision + 1, **fields)
        self.table.save(after)
        self._waiters.wake(after.ref)
        return after

    async def delete(self, name: str) -> None:
        """Forget a resource and the records of its children. The jobs that it made stay.

        Raises WrongState if the resource still has jobs to make or to watch.
        """
        resource = self.get(name)
        if resource.needs_controller:
            raise WrongState(f"The {self._kind.noun} {name} has not ended.", "Stop it first.")
        self._store.catalog.delete(resource.ref)
        self._waiters.wake(resource.ref)
        await self._store.database.durable()

    async def next_change(self, name: str, timeout_s: float, job_ids: Iterable[str] = ()) -> None:
        """Return when the resource has a new revision, one of the jobs has changed, or the time is up."""
        await self._waiters.next_change([Ref(self._kind, name), *job_ids], timeout_s)
