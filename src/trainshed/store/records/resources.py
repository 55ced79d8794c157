"""The tables of resources and of their children, which `service/controllers/` reads and writes.

A resource's record is stored whole, as JSON, with its status and times also as columns for listings. A child is one
numbered thing that a controller has made, such as a tuning job's trial, and it may name a job.
"""

from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from trainshed.model.resources import Kind, Ref, Resource
from trainshed.store.database import Database
from trainshed.store.records.catalog import Creation, insert_row, read_columns

ResourceT = TypeVar("ResourceT", bound=Resource)
T = TypeVar("T")


class ResourceTable(Generic[ResourceT]):
    """The records of one kind of resource, by name."""

    def __init__(self, database: Database, kind: Kind, record_type: type[ResourceT]) -> None:
        self.kind = kind
        self._database = database
        self._decode = msgspec.json.Decoder(record_type).decode

    def insert(self, resource: ResourceT, creation: Creation, attachment: object = None) -> None:
        """Add a resource, with the Create request that made it.

        `attachment` is data that never changes, kept apart so that `save` need not write it again.
        """
        columns = {
            **_changing_columns(resource),
            "created_at": resource.created_at,
            "attachment": msgspec.json.encode(attachment),
        }
        insert_row(self._database, resource.ref, resource.submitter, creation, columns)

    def save(self, resource: ResourceT) -> None:
        columns = _changing_columns(resource)
        assignments = ", ".join(f"{column} = ?" for column in columns)
        self._database.execute(
            f"UPDATE resources SET {assignments} WHERE kind = ? AND name = ?",
            [*columns.values(), self.kind.value, resource.ref.name],
        )

    def load(self, name: str) -> ResourceT:
        """Return the record. Raises NotFound."""
        return self._decode(read_columns(self._database, Ref(self.kind, name), "record")[0])

    def attachment(self, name: str, shape: type[T]) -> T:
        """Return what `insert` stored beside the record."""
        stored = read_columns(self._database, Ref(self.kind, name), "attachment")[0]
        return msgspec.json.decode(stored, type=shape)

    def all(self) -> Iterator[ResourceT]:
        """Yield every record. Do not await while iterating, since the query's cursor is still open."""
        for row in self._database.execute("SELECT record FROM resources WHERE kind = ?", (self.kind.value,)):
            yield self._decode(row[0])

    def mentioning(self, text: str, limit: int) -> list[ResourceT]:
        """Return the newest records that have this text as one of their values."""
        # The text is looked for as JSON, with its quotes, so that a part of a longer value does not match.
        query = "SELECT record FROM resources WHERE kind = ? AND instr(record, ?) ORDER BY created_at DESC LIMIT ?"
        rows = self._database.execute(query, (self.kind.value, msgspec.json.encode(text), limit))
        return [self._decode(row[0]) for row in rows]

    def created_with(self, token: str, key_id: str) -> str | None:
        """Return the name of the resource that this access key made with this idempotency token, if any."""
        query = "SELECT name FROM resources WHERE kind = ? AND token = ? AND key_id = ?"
        return self._database.find_text(query, (self.kind.value, token, key_id))

    def needing_controllers(self) -> list[ResourceT]:
        """Return the resources that still have work to do, whose controllers a starting service must resume."""
        query = "SELECT record FROM resources WHERE kind = ? AND needs_controller"
        return [self._decode(row[0]) for row in self._database.execute(query, (self.kind.value,))]

    def children(self, name: str, shape: type[T]) -> list[T]:
        """Return the records of what its controller has made, in the order of their numbers."""
        query = "SELECT record FROM children WHERE kind = ? AND name = ? ORDER BY number"
        rows = self._database.execute(query, (self.kind.value, name))
        return [msgspec.json.decode(row[0], type=shape) for row in rows]

    def child(self, name: str, number: int, shape: type[T]) -> T | None:
        query = "SELECT record FROM children WHERE kind = ? AND name = ? AND number = ?"
        row = self._database.execute(query, (self.kind.value, name, number)).fetchone()
        return None if row is None else msgspec.json.decode(row[0], type=shape)

    def save_child(self, name: str, number: int, job_id: str | None, child: msgspec.Struct) -> None:
        self._database.execute(
            "INSERT INTO children VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (kind, name, number) DO UPDATE SET job_id = excluded.job_id, record = excluded.record",
            (self.kind.value, name, number, job_id, msgspec.json.encode(child)),
        )

    def delete_child(self, name: str, number: int) -> None:
        query = "DELETE FROM children WHERE kind = ? AND name = ? AND number = ?"
        self._database.execute(query, (self.kind.value, name, number))


def _changing_columns(resource: Resource) -> dict[str, object]:
    return {
        "modified_at": resource.modified_at,
        "status": resource.status.value if resource.status else "",
        "needs_controller": resource.needs_controller,
        "record": msgspec.json.encode(resource),
    }
