"""Pages through the jobs table by key, so that a late page costs what the first one does."""

import enum
from collections import Counter

from trainshed.model.jobs.job import PoolStatus, Status
from trainshed.model.record import Record
from trainshed.store.database import Database


class Order(enum.Enum):
    NAME = "name"
    CREATION = "creation"
    STATUS = "status"


class JobQuery(Record, frozen=True, kw_only=True):
    """None means any. Times are compared in whole milliseconds, and their bounds are not included."""

    name_contains: str | None = None
    name_words: tuple[str, ...] = ()  # All must be in the name, in any case.
    without_trials: bool = False
    status: Status | None = None
    pool_status: PoolStatus | None = None
    created_after: float | None = None
    created_before: float | None = None
    modified_after: float | None = None
    modified_before: float | None = None
    order: Order = Order.CREATION
    descending: bool = False


class Position(Record, frozen=True, array_like=True):
    """A place in any of the orders. It stays valid when its job changes or goes."""

    status: str
    created_at: float
    name: str


class JobPage(Record, frozen=True):
    names: list[str]
    resume_after: Position | None  # None on the last page.


_KEYS = {
    Order.NAME: ("name",),
    Order.CREATION: ("created_at", "name"),
    Order.STATUS: ("status", "created_at", "name"),
}


def search_jobs(database: Database, query: JobQuery, after: Position | None, limit: int) -> JobPage:
    keys = _KEYS[Order.CREATION if query.order is Order.STATUS and query.status else query.order]
    conditions, values = _filters(query, keys, resuming=after is not None)
    if after is not None:
        marks = ", ".join("?" for _ in keys)
        conditions.append(f"({', '.join(keys)}) {'<' if query.descending else '>'} ({marks})")
        values += [getattr(after, key) for key in keys]
    order = ", ".join(f"{key} {'DESC' if query.descending else 'ASC'}" for key in keys)
    sql = f"SELECT name FROM jobs WHERE {' AND '.join(conditions) or 1} ORDER BY {order} LIMIT ?"
    names = [row[0] for row in database.execute(sql, (*values, limit + 1))]
    if len(names) <= limit:
        return JobPage(names, None)
    last = database.execute("SELECT status, created_at, name FROM jobs WHERE name = ?", (names[limit - 1],))
    return JobPage(names[:limit], Position(*last.fetchone()))


def count_by_status(database: Database, query: JobQuery | None = None) -> Counter[Status]:
    conditions, values = _filters(query or JobQuery(), _KEYS[Order.STATUS], resuming=False)
    sql = f"SELECT status, count(*) FROM jobs WHERE {' AND '.join(conditions) or 1} GROUP BY status"
    return Counter({Status(status): count for status, count in database.execute(sql, values)})


def _filters(query: JobQuery, keys: tuple[str, ...], *, resuming: bool) -> tuple[list[str], list[object]]:
    """A `+` keeps SQLite from picking an index or a start by that column, where that would be slower."""
    created = "created_at" if keys[0] == "created_at" else "+created_at"
    lower, upper = created, created
    if resuming:
        lower, upper = (created, "+created_at") if query.descending else ("+created_at", created)
    candidates: dict[str, object] = {
        "instr(name, ?)": query.name_contains,
        f"{'+' if query.order is Order.NAME else ''}status = ?": query.status and query.status.value,
        "pool_status = ?": query.pool_status and query.pool_status.value,
        f"{lower} >= ? + 0.001": query.created_after,
        f"{upper} < ?": query.created_before,
        "modified_at >= ? + 0.001": query.modified_after,
        "modified_at < ?": query.modified_before,
    }
    given = {condition: value for condition, value in candidates.items() if value is not None}
    words = [word.lower() for word in query.name_words]
    conditions = [*given, *["instr(lower(name), ?)"] * len(words)]
    if query.without_trials:
        conditions.append("NOT EXISTS (SELECT 1 FROM trials WHERE job_id = jobs.id)")
    return conditions, [*given.values(), *words]
