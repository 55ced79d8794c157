"""The tables that only pipelines have: definitions, cached results and callback tokens.

Pipelines and executions themselves are rows of the shared table `resources`. The queries that find executions in that
table are here too. sql/format-4/pipelines.sql describes the columns.
"""

import math
import time
from typing import NamedTuple

import msgspec

from trainshed.model.pipelines.records import CacheEntry, CallbackAnswer
from trainshed.model.resources import EXECUTION_SEPARATOR, Kind, Ref
from trainshed.store.database import Database
from trainshed.store.query_parts import comes_later, sort_order

# An execution's name is PIPELINE/execution/ID. `_IS_EXECUTION` and `_PIPELINE_OF_ROW` are written exactly as in the
# index executions_by_pipeline, or SQLite would not use that index.
_IS_EXECUTION = f"kind = '{Kind.EXECUTION.value}'"
_PIPELINE_OF_ROW = "substr(name, 1, instr(name, '/') - 1)"

# Finds a step's rows in `step_cache`. The three values are the fields of a `CachedStep`.
_IS_STEP = f"kind = '{Kind.PIPELINE.value}' AND name = ? AND key_id = ? AND step = ?"


class ExecutionPosition(NamedTuple):
    """An execution's place in a listing."""

    created_at: float
    name: str


class ExecutionQuery(NamedTuple):
    """Which of a pipeline's executions to list, and in what order. The two bounds of time are not included."""

    pipeline: str
    by_name: bool = False  # Otherwise they are sorted by time.
    descending: bool = True
    created_after: float = -math.inf
    created_before: float = math.inf
    version: int | None = None


class CachedStep(NamedTuple):
    """A step whose results are cached.

    Each access key has a cache of its own, so that one user cannot plant results for another.
    """

    pipeline: str
    key_id: str
    step: str


class Callback(NamedTuple):
    """The attempt of a Callback step that a token belongs to. An outside program answers with that token."""

    execution: str
    number: int  # The step run's number among the execution's children.
    answer: CallbackAnswer | None  # None until somebody has reported the step's success or failure.


class PipelineTables:
    """Stores definitions, cached results and callback tokens. A row goes when its pipeline or execution does."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_definition(self, owner: Ref, version: int, text: str) -> None:
        """Store the JSON of a definition. `owner` is the pipeline or the execution that it belongs to."""
        row = (owner.kind.value, owner.name, version, text)
        self._database.execute("INSERT INTO pipeline_definitions VALUES (?, ?, ?, ?)", row)

    def definition(self, owner: Ref, version: int) -> str | None:
        query = "SELECT definition FROM pipeline_definitions WHERE kind = ? AND name = ? AND version = ?"
        return self._database.find_text(query, (owner.kind.value, owner.name, version))

    def executions(
        self, query: ExecutionQuery, after: ExecutionPosition | None, limit: int
    ) -> list[ExecutionPosition]:
        """Return up to `limit` executions, beginning after a position that an earlier page gave."""
        columns = ["name"] if query.by_name else ["created_at", "name"]
        # Clients know times only in whole milliseconds, so "after" starts at the next millisecond, 0.001 s later.
        conditions = [_IS_EXECUTION, f"{_PIPELINE_OF_ROW} = ?", "created_at >= ? + 0.001", "created_at < ?"]
        values: list[object] = [query.pipeline, query.created_after, query.created_before]
        if query.version is not None:
            conditions.append("json_extract(CAST(record AS TEXT), '$.version') = ?")
            values.append(query.version)
        if after is not None:
            conditions.append(comes_later(columns, descending=query.descending))
            values += [getattr(after, column) for column in columns]
        order = sort_order(columns, descending=query.descending)
        sql = (
            "SELECT created_at, name FROM resources INDEXED BY executions_by_pipeline"
            f" WHERE {' AND '.join(conditions)} ORDER BY {order} LIMIT ?"
        )
        return [ExecutionPosition(*row) for row in self._database.execute(sql, (*values, limit))]

    def execution_with_id(self, execution_id: str) -> str | None:
        """Return the name of the execution that has this id, in whichever pipeline."""
        # It looks up PIPELINE/execution/ID for each of the few pipelines. CROSS JOIN makes SQLite work in that order.
        query = (
            "SELECT execution.name FROM resources AS pipeline CROSS JOIN resources AS execution"
            " WHERE pipeline.kind = ? AND execution.kind = ? AND execution.name = pipeline.name || ?"
        )
        values = (Kind.PIPELINE.value, Kind.EXECUTION.value, EXECUTION_SEPARATOR + execution_id)
        return self._database.find_text(query, values)

    def newest_execution_of_key(self, key_id: str) -> str | None:
        return self._database.find_text(
            f"SELECT name FROM resources WHERE {_IS_EXECUTION} AND key_id = ? ORDER BY created_at DESC LIMIT 1",
            (key_id,),
        )

    def delete_executions(self, pipeline: str) -> None:
        query = f"DELETE FROM resources WHERE {_IS_EXECUTION} AND {_PIPELINE_OF_ROW} = ?"
        self._database.execute(query, (pipeline,))

    def save_result(self, step: CachedStep, digest: str, entry: CacheEntry) -> None:
        """Cache a step's result. `digest` is the hash of all that the result depends on."""
        row = (Kind.PIPELINE.value, *step, digest, time.time(), msgspec.json.encode(entry))
        self._database.execute("INSERT OR REPLACE INTO step_cache VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def result(self, step: CachedStep, digest: str) -> CacheEntry | None:
        return self._entry(f"{_IS_STEP} AND digest = ?", (*step, digest))

    def newest_result(self, step: CachedStep) -> CacheEntry | None:
        return self._entry(f"{_IS_STEP} ORDER BY saved_at DESC", step)

    def add_callback(self, token: str, execution: str, number: int) -> None:
        """Record a token, unless it is there already."""
        row = (token, Kind.EXECUTION.value, execution, number)
        self._database.execute("INSERT OR IGNORE INTO callbacks VALUES (?, ?, ?, ?, NULL)", row)

    def callback(self, token: str) -> Callback | None:
        query = "SELECT name, number, answer FROM callbacks WHERE token = ?"
        row = self._database.execute(query, (token,)).fetchone()
        if row is None:
            return None
        execution, number, stored = row
        answer = None if stored is None else msgspec.json.decode(stored, type=CallbackAnswer)
        return Callback(execution, number, answer)

    def save_answer(self, token: str, answer: CallbackAnswer) -> None:
        query = "UPDATE callbacks SET answer = ? WHERE token = ?"
        self._database.execute(query, (msgspec.json.encode(answer), token))

    def _entry(self, condition: str, values: tuple[str, ...]) -> CacheEntry | None:
        """Return the first cached result that meets a condition, which may end with an ORDER BY."""
        query = f"SELECT entry FROM step_cache WHERE {condition} LIMIT 1"
        row = self._database.execute(query, values).fetchone()
        return None if row is None else msgspec.json.decode(row[0], type=CacheEntry)
