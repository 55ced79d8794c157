"""Lists jobs or resources a page at a time, for the List operations and `trainshed ls`.

A page starts after the sort key of the previous page's last row, and not at an offset. So a late page costs what the
first does, and rows that come or go meanwhile shift nothing. SageMaker's Search operation is in `store/search/`.
"""

import enum
from collections import Counter

from trainshed.model.record import Record
from trainshed.model.resources import Kind, Ref
from trainshed.store.database import Database
from trainshed.store.query_parts import comes_later, sort_order
from trainshed.store.records.catalog import table_of


class SortBy(enum.Enum):
    """The order of a listing."""

    NAME = "name"
    CREATION = "creation"
    STATUS = "status"


class Query(Record, frozen=True, kw_only=True):
    """What to list. None means any. Times are compared in whole milliseconds, and a bound itself is not included."""

    kind: Kind | None = None  # None lists the jobs of all kinds but replicas.
    name_contains: str | None = None
    name_prefix: str | None = None
    name_lacks: str | None = None  # A text that must not be in the name.
    name_words: tuple[str, ...] = ()  # All must be in the name, in any case.
    without_children: bool = False  # Leave out the jobs that controllers made.
    status: str | None = None  # The value of a status, such as "in_progress".
    pool_status: str | None = None  # The status of a job's warm pool.
    created_after: float | None = None
    created_before: float | None = None
    modified_after: float | None = None
    modified_before: float | None = None
    sort_by: SortBy = SortBy.CREATION
    descending: bool = False


class Position(Record, frozen=True, array_like=True):
    """The sort values of a page's last row, after which the next page starts. That row may since have gone."""

    status: str
    created_at: float
    name: str
    kind: str


class ListPage(Record, frozen=True):
    """One page of matches."""

    refs: list[Ref]
    resume_after: Position | None  # None on the last page.


def list_page(database: Database, query: Query, after: Position | None, limit: int) -> ListPage:
    """Return up to `limit` matches, beginning after a position that an earlier page gave."""
    table = _table(query)
    columns = _sort_columns(query)
    conditions, values = _filters(query, columns, is_resuming=after is not None)
    if after is not None:
        conditions.append(comes_later(columns, descending=query.descending))
        values += [getattr(after, column) for column in columns]
    order = sort_order(columns, descending=query.descending)
    sql = f"SELECT kind, name FROM {table} WHERE {' AND '.join(conditions)} ORDER BY {order} LIMIT ?"
    # One more row than asked for tells whether there is another page.
    refs = [Ref(Kind(kind), name) for kind, name in database.execute(sql, (*values, limit + 1))]
    if len(refs) <= limit:
        return ListPage(refs, None)
    last = refs[limit - 1]
    sql = f"SELECT status, created_at, name, kind FROM {table} WHERE kind = ? AND name = ?"
    row = database.execute(sql, (last.kind.value, last.name)).fetchone()
    return ListPage(refs[:limit], Position(*row))


def count_by_status(database: Database, query: Query) -> Counter[str]:
    conditions, values = _filters(query, ["status"], is_resuming=False)
    sql = f"SELECT status, count(*) FROM {_table(query)} WHERE {' AND '.join(conditions)} GROUP BY status"
    return Counter({row[0]: row[1] for row in database.execute(sql, values)})


def _table(query: Query) -> str:
    return table_of(query.kind) if query.kind else "jobs"


def _sort_columns(query: Query) -> list[str]:
    """Return the columns to sort by. Together they are unique among the rows that the query can match."""
    if query.sort_by is SortBy.NAME:
        columns = ["name"]
    elif query.sort_by is SortBy.STATUS and query.status is None:
        columns = ["status", "created_at", "name"]
    else:
        columns = ["created_at", "name"]
    if query.kind is None:
        columns.append("kind")
    return columns


def _filters(query: Query, sort_columns: list[str], *, is_resuming: bool) -> tuple[list[str], list[object]]:
    """Return the query's conditions in SQL, and their values.

    A `+` before a column keeps SQLite from choosing its index or its starting point by that condition. It is
    put where the sort order's index, or the previous page's position, is the quicker way.
    """
    lower_bound = "+created_at"
    upper_bound = "+created_at"
    if sort_columns[0] == "created_at":
        # The index may use both bounds on the first page. A later page starts at the previous page's position, so
        # only the bound at which the order ends is left to the index.
        if not is_resuming:
            lower_bound = upper_bound = "created_at"
        elif query.descending:
            lower_bound = "created_at"
        else:
            upper_bound = "created_at"
    status = "+status" if query.sort_by is SortBy.NAME else "status"
    filters: list[tuple[str, object]] = [
        ("kind = ?", query.kind.value if query.kind else None),
        ("instr(name, ?)", query.name_contains),
        ("name >= ?", query.name_prefix),
        ("name < ? || char(0x10FFFF)", query.name_prefix),  # That is the last character of Unicode.
        ("NOT instr(name, ?)", query.name_lacks),
        (f"{status} = ?", query.status),
        ("pool_status = ?", query.pool_status),
        # Clients see times rounded down to the millisecond, so "after" begins at the next millisecond.
        (f"{lower_bound} >= ? + 0.001", query.created_after),
        (f"{upper_bound} < ?", query.created_before),
        ("modified_at >= ? + 0.001", query.modified_after),
        ("modified_at < ?", query.modified_before),
    ]
    filters += [("instr(lower(name), ?)", word.lower()) for word in query.name_words]
    # TRUE keeps the WHERE clause valid if the query has no filter.
    conditions = ["TRUE"] + [condition for condition, value in filters if value is not None]
    if query.kind is None:
        conditions.append(f"+kind != '{Kind.REPLICA.value}'")
    if query.without_children:
        conditions.append("NOT EXISTS (SELECT 1 FROM children WHERE job_id = jobs.id)")
    return conditions, [value for _, value in filters if value is not None]
