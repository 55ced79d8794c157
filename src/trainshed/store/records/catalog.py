"""What is stored of every job and resource alike: its name, its submitter, its Create request, and its tags.

The tables `jobs` and `resources` share these columns. So operations such as Delete and AddTags use `Catalog` for any
kind, and `jobs.py` and `resources.py` build on the functions here.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from trainshed.model.errors import AlreadyExists, NotFound
from trainshed.model.resources import Kind, Ref, Submitter
from trainshed.store.database import Database
from trainshed.store.query_parts import placeholders


class Creation(NamedTuple):
    """The Create request that made a job or a resource."""

    request: Mapping[str, Any]  # As it was sent, for Describe to echo.
    tags: Mapping[str, str]
    token: str | None = None  # A client's retries of the request share it.


def table_of(kind: Kind) -> str:
    """Return the name of the table that has this kind's rows."""
    return "jobs" if kind.is_job else "resources"


def insert_row(
    database: Database, ref: Ref, submitter: Submitter, creation: Creation, columns: Mapping[str, object]
) -> None:
    """Add a job or a resource. `columns` are those that its own table fills."""
    row = {
        "kind": ref.kind.value,
        "name": ref.name,
        "submitted_by": submitter.name,
        "key_id": submitter.key_id,
        "request": json.dumps(creation.request),
        "tags": json.dumps(creation.tags),
        "token": creation.token,
        **columns,
    }
    database.execute(
        f"INSERT INTO {table_of(ref.kind)} ({', '.join(row)}) VALUES ({placeholders(row)})",
        list(row.values()),
    )


def read_columns(database: Database, ref: Ref, columns: str) -> Any:
    """Return some columns of a job's or a resource's row. Raises NotFound."""
    query = f"SELECT {columns} FROM {table_of(ref.kind)} WHERE kind = ? AND name = ?"
    row = database.execute(query, (ref.kind.value, ref.name)).fetchone()
    if row is None:
        raise NotFound(
            f"There is no {ref.kind.noun} named {ref.name!r}.", f"`{ref.kind.list_command}` lists them."
        )
    return row


class Catalog:
    """Looks jobs and resources up by kind and name. A method that needs the row raises NotFound without it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def exists(self, ref: Ref) -> bool:
        query = f"SELECT 1 FROM {table_of(ref.kind)} WHERE kind = ? AND name = ?"
        return self._database.has_row(query, (ref.kind.value, ref.name))

    def was_created_with(self, ref: Ref, token: str | None) -> bool:
        """Return whether a Create request with this token made the job or resource. If so, this one is a retry."""
        if token is None or not self.exists(ref):
            return False
        return bool(read_columns(self._database, ref, "token")[0] == token)

    def require_free_name(self, ref: Ref) -> None:
        """Raise AlreadyExists if a job or a resource of this kind has the name."""
        if self.exists(ref):
            raise AlreadyExists(f"A {ref.kind.noun} named {ref.name} already exists.", "Choose another name.")

    def submitter(self, ref: Ref) -> Submitter:
        return Submitter(*read_columns(self._database, ref, "submitted_by, key_id"))

    def request(self, ref: Ref) -> dict[str, Any]:
        """Return the Create request, as it was sent."""
        return dict(json.loads(read_columns(self._database, ref, "request")[0]))

    def tags(self, ref: Ref) -> dict[str, str]:
        return dict(json.loads(read_columns(self._database, ref, "tags")[0]))

    def set_tags(self, ref: Ref, tags: Mapping[str, str]) -> None:
        query = f"UPDATE {table_of(ref.kind)} SET tags = ? WHERE kind = ? AND name = ?"
        self._database.execute(query, (json.dumps(tags), ref.kind.value, ref.name))

    def delete(self, ref: Ref) -> None:
        """Delete the row, and the rows of other tables that refer to it."""
        query = f"DELETE FROM {table_of(ref.kind)} WHERE kind = ? AND name = ?"
        self._database.execute(query, (ref.kind.value, ref.name))

    def parent_of(self, job_id: str) -> Ref | None:
        """Return the resource whose controller made this job."""
        row = self._database.execute("SELECT kind, name FROM children WHERE job_id = ?", (job_id,)).fetchone()
        if row is None:
            return None
        return Ref(Kind(row["kind"]), row["name"])
