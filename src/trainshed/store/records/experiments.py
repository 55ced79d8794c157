"""The tables that tie experiments, trials, components, jobs and artifacts together.

In SageMaker's words, an experiment groups trials, a trial groups components, and a component records one job or
one run of a script. An artifact stands for data at a URI. The records of all these are in the table of resources,
and when a record is deleted, its rows here go with it. A `Ref` is the kind and the name of such a record.
"""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from trainshed.model.experiments.records import Association
from trainshed.model.resources import Kind, Ref
from trainshed.store.database import Database
from trainshed.store.query_parts import NO_LIMIT, RowId, comes_later, sort_order

_MEMBERSHIP = "parent_kind = ? AND parent_name = ? AND member_kind = ? AND member_name = ?"
_ENDS = "source_kind = ? AND source_name = ? AND destination_kind = ? AND destination_name = ?"


class ExperimentTable:
    """Records the members of each parent, and the component of each job.

    An experiment's members are trials, and a trial's are components. A run is itself a component, whose members are
    the components of the jobs that were started in it.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_member(self, parent: Ref, member: Ref) -> None:
        query = "INSERT OR IGNORE INTO experiment_members VALUES (?, ?, ?, ?)"
        self._database.execute(query, _columns(parent, member))

    def remove_member(self, parent: Ref, member: Ref) -> None:
        self._database.execute(
            f"DELETE FROM experiment_members WHERE {_MEMBERSHIP}", _columns(parent, member)
        )

    def members(self, parent: Ref, limit: int = NO_LIMIT) -> list[str]:
        """Return the names of the members that were added last, the latest first."""
        rows = self._database.execute(
            "SELECT member_name FROM experiment_members WHERE parent_kind = ? AND parent_name = ?"
            " ORDER BY rowid DESC LIMIT ?",
            (*_columns(parent), limit),
        )
        return [name for (name,) in rows]

    def trials_of(self, component: Ref) -> list[str]:
        rows = self._database.execute(
            "SELECT parent_name FROM experiment_members WHERE member_kind = ? AND member_name = ? AND parent_kind = ?",
            (*_columns(component), Kind.TRIAL.value),
        )
        return [name for (name,) in rows]

    def set_job_component(self, job_id: str, component: Ref) -> None:
        self._database.execute("INSERT INTO job_components VALUES (?, ?, ?)", (job_id, *_columns(component)))

    def job_component(self, job_id: str) -> str | None:
        """Return the name of the component that was made for a job, if there is one."""
        return self._database.find_text("SELECT name FROM job_components WHERE job_id = ?", (job_id,))


class AssociationQuery(NamedTuple):
    """Which associations to list. None means any."""

    source: Ref | None = None
    destination: Ref | None = None
    source_type: str | None = None
    destination_type: str | None = None
    type: str | None = None
    created_after: float | None = None
    created_before: float | None = None
    sort_column: str = "created_at"
    descending: bool = False


class AssociationKey(NamedTuple):
    """A place in a listing of associations, after which the next page begins."""

    value: float | str  # In the column that the listing is sorted by.
    row: RowId


class AssociationTable:
    """The associations of SageMaker's lineage, such as that from an input to the component of the job that read it.

    There is at most one from any source to any destination.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, association: Association) -> bool:
        """Store an association, and return False if its two ends have one already."""
        query = "INSERT OR IGNORE INTO associations VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        ends = _columns(association.source, association.destination)
        types = (association.source_type, association.destination_type, association.type)
        return self._database.execute(query, (*ends, *types, association.created_at)).rowcount > 0

    def delete(self, source: Ref, destination: Ref) -> bool:
        """Delete an association, and return False if there was none."""
        query = f"DELETE FROM associations WHERE {_ENDS}"
        return self._database.execute(query, _columns(source, destination)).rowcount > 0

    def find(
        self, query: AssociationQuery, after: AssociationKey | None, limit: int
    ) -> list[tuple[AssociationKey, Association]]:
        """Return up to `limit` associations with their places, beginning after an earlier one's place."""
        # The conditions of the WHERE clause, each with the values of its placeholders. TRUE keeps it from being empty.
        conditions: dict[str, Sequence[object]] = {"TRUE": ()}
        if query.source:
            conditions["source_kind = ? AND source_name = ?"] = _columns(query.source)
        if query.destination:
            conditions["destination_kind = ? AND destination_name = ?"] = _columns(query.destination)
        optional = {
            "source_type = ?": query.source_type,
            "destination_type = ?": query.destination_type,
            "type = ?": query.type,
            # Clients know times only to the millisecond, so "after" begins with the next millisecond.
            "created_at >= ? + 0.001": query.created_after,
            "created_at < ?": query.created_before,
        }
        conditions |= {condition: (value,) for condition, value in optional.items() if value is not None}
        columns = [query.sort_column, "rowid"]
        if after is not None:
            conditions[comes_later(columns, descending=query.descending)] = after
        rows = self._database.execute(
            f"SELECT rowid, * FROM associations WHERE {' AND '.join(conditions)}"
            f" ORDER BY {sort_order(columns, descending=query.descending)} LIMIT {limit}",
            [value for values in conditions.values() for value in values],
        )
        return [(AssociationKey(row[query.sort_column], row["rowid"]), _association(row)) for row in rows]


def _association(row: sqlite3.Row) -> Association:
    return Association(
        source=Ref(Kind(row["source_kind"]), row["source_name"]),
        destination=Ref(Kind(row["destination_kind"]), row["destination_name"]),
        source_type=row["source_type"],
        destination_type=row["destination_type"],
        type=row["type"],
        created_at=row["created_at"],
    )


def _columns(*refs: Ref) -> list[str]:
    """Return the kind and the name of each job or resource, in one list, as values for a statement."""
    return [column for ref in refs for column in (ref.kind.value, ref.name)]
