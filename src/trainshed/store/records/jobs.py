"""The table of jobs, and the table of how far each running host's spool has been read.

A job's record is stored whole, as JSON. Its status and times are also columns, so that listings can filter by them. In
the queries, a `+` before a column keeps SQLite from choosing that column's index over a better one. And
`kind = coalesce(?, kind)` is an optional filter, which every row passes if the value is None.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from trainshed.model.errors import NotFound
from trainshed.model.jobs.job import Job, PoolStatus, PoolUse, Status, name_of
from trainshed.model.resources import Kind, Ref
from trainshed.store.database import Database
from trainshed.store.records.catalog import Creation, insert_row, read_columns

decode_job = msgspec.json.Decoder(Job).decode
decode_pool_use = msgspec.json.Decoder(PoolUse).decode


class SpoolCursor(NamedTuple):
    """How much of a host's spool has been applied."""

    offset: int
    first_line: int  # Where the attempt begins in the host's log.


class JobTable:
    """The records of jobs of all kinds, by id. Only the ledger saves them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def insert(self, job: Job, creation: Creation) -> None:
        columns = {
            "id": job.id,
            "created_at": job.created_at,
            "modified_at": job.modified_at,
            "status": job.status.value,
            "record": msgspec.json.encode(job),
        }
        insert_row(self._database, job.spec.ref, job.spec.submitter, creation, columns)

    def save(self, job: Job) -> None:
        self._database.execute(
            "UPDATE jobs SET modified_at = ?, status = ?, record = ? WHERE id = ?",
            (job.modified_at, job.status.value, msgspec.json.encode(job), job.id),
        )

    def id_of(self, ref: Ref) -> str:
        """Return the id of the job that has this kind and name now. Raises NotFound."""
        return str(read_columns(self._database, ref, "id")[0])

    def named(self, name: str) -> list[Ref]:
        """Return the jobs of any kind that have this name."""
        rows = self._database.execute("SELECT kind FROM jobs WHERE name = ?", (name,))
        return [Ref(Kind(row[0]), name) for row in rows]

    def load(self, job_id: str) -> Job:
        return decode_job(self._column_by_id("record", job_id))

    def exists(self, job_id: str) -> bool:
        return self._database.has_row("SELECT 1 FROM jobs WHERE id = ?", (job_id,))

    def newest_id(self, key_id: str, kind: Kind | None = None) -> str:
        """Return the id of the job that this key submitted last. Those that controllers made do not count."""
        # Replicas are also left out by their kind, since they lose their row in `children` with their endpoint.
        row = self._database.execute(
            "SELECT id FROM jobs WHERE key_id = ? AND NOT EXISTS (SELECT 1 FROM children WHERE job_id = jobs.id)"
            " AND +kind != ? AND +kind = coalesce(?, kind) ORDER BY created_at DESC LIMIT 1",
            (key_id, Kind.REPLICA.value, kind.value if kind else None),
        ).fetchone()
        if row is None:
            raise NotFound(
                "You have no jobs yet, and `last` is your own newest job.",
                hint="Start one with `trainshed train SCRIPT`, or name one from `trainshed ls`.",
            )
        return str(row[0])

    def unfinished(self) -> list[Job]:
        """Return the jobs that have not ended, oldest first."""
        rows = self._database.execute(
            "SELECT record FROM jobs WHERE status IN (?, ?) ORDER BY created_at",
            (Status.IN_PROGRESS.value, Status.STOPPING.value),
        )
        return [decode_job(row[0]) for row in rows]

    def created_before(self, job: Job, kind: Kind, status: Status | None, *, limit: int) -> Iterator[Job]:
        """Return the jobs of a kind that a job's key created before it, newest first.

        If `status` is given, only the jobs with that status are returned.
        """
        rows = self._database.execute(
            "SELECT record FROM jobs WHERE key_id = ? AND created_at < ? AND +kind = ?"
            " AND +status = coalesce(?, status) ORDER BY created_at DESC LIMIT ?",
            (job.spec.key_id, job.created_at, kind.value, status.value if status else None, limit),
        ).fetchall()
        return (decode_job(row[0]) for row in rows)

    def ids_finished_before(self, moment: float) -> list[str]:
        """Return the ids of the ended jobs that have not changed since that time, oldest first."""
        rows = self._database.execute(
            "SELECT id FROM jobs WHERE status NOT IN (?, ?) AND modified_at < ? ORDER BY created_at",
            (Status.IN_PROGRESS.value, Status.STOPPING.value, moment),
        )
        return [row[0] for row in rows]

    def pool_use(self, job_id: str) -> PoolUse | None:
        """Return the job's WarmPoolStatus as we store it, or None if it has used no warm pool."""
        stored = self._column_by_id("pool_use", job_id)
        return None if stored is None else decode_pool_use(stored)

    def set_pool_use(self, job_id: str, use: PoolUse) -> None:
        self._database.execute(
            "UPDATE jobs SET pool_status = ?, pool_use = ? WHERE id = ?",
            (use.status.value, msgspec.json.encode(use), job_id),
        )

    def pool_uses(self, status: PoolStatus) -> dict[str, PoolUse]:
        """Return the uses of warm pools that have this status, by the id of their job."""
        rows = self._database.execute("SELECT id, pool_use FROM jobs WHERE pool_status = ?", (status.value,))
        return {row[0]: decode_pool_use(row[1]) for row in rows}

    def spool_cursor(self, job_id: str, attempt: int, host: str) -> SpoolCursor | None:
        row = self._database.execute(
            "SELECT offset, first_line FROM spool_cursors WHERE job_id = ? AND attempt = ? AND host = ?",
            (job_id, attempt, host),
        ).fetchone()
        return None if row is None else SpoolCursor(*row)

    def set_spool_cursor(self, job_id: str, attempt: int, host: str, cursor: SpoolCursor) -> None:
        self._database.execute(
            "INSERT OR REPLACE INTO spool_cursors VALUES (?, ?, ?, ?, ?)", (job_id, attempt, host, *cursor)
        )

    def forget_spool_cursors(self, job_id: str) -> None:
        self._database.execute("DELETE FROM spool_cursors WHERE job_id = ?", (job_id,))

    def _column_by_id(self, column: str, job_id: str) -> Any:
        row = self._database.execute(f"SELECT {column} FROM jobs WHERE id = ?", (job_id,)).fetchone()
        if row is None:
            raise NotFound(
                f"The job {name_of(job_id)!r} has been deleted.", "`trainshed ls` lists the others."
            )
        return row[0]
