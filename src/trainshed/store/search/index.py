"""Keeps the index with which SageMaker's Search operation finds training jobs and resources.

The index has rows of (document, property, value). A document is one job or resource, and a property is a dotted name in
it, such as HyperParameters.epochs. The index is written lazily, so that it costs jobs almost nothing:

1. Triggers in sql/format-4/search.sql mark a document as stale whenever its job or resource changes.
2. A search first calls `refresh`, which rewrites the stale documents of its kind. So no answer lags behind.
3. `find` then runs the query in a thread, on a connection of its own, so that it holds up no other request.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from trainshed.model.experiments.search import PropertyValue, SearchQuery
from trainshed.model.resources import Kind, Ref
from trainshed.store.database import Database
from trainshed.store.search.matching import Match, Matcher, SortKey
from trainshed.store.soundness import read_only

_SLICE_S = 0.01  # How long a refresh may hold the event loop at a time.
_STALE_PAGE = 200  # How many stale documents are fetched at a time.
_MAX_QUERIES = 2  # How many run at once. Few, since flushes to the disk need the same pool of threads.


class IndexEntry(NamedTuple):
    """What the index is to hold of one job or resource."""

    values: Iterable[PropertyValue]
    job_id: str | None  # The job whose metrics are among the values.


class SearchIndex:
    """Writes the index, and answers queries from it."""

    def __init__(self, database: Database, path: Path) -> None:
        self._database = database
        self._path = path
        self._queries = asyncio.Semaphore(_MAX_QUERIES)

    def mark_stale(self, ref: Ref) -> None:
        """Note a change to a document that did not touch its row in `jobs` or `resources`."""
        query = "UPDATE search_documents SET stale = 1 WHERE name = ? AND kind = ? AND NOT stale"
        self._database.execute(query, (ref.name, ref.kind.value))

    async def refresh(self, kind: Kind, read: Callable[[str], IndexEntry]) -> None:
        """Rewrite each stale document of a kind once. `read` returns the entry for a name."""
        last_id = 0
        while stale := self._stale_documents(kind, last_id):
            ends_at = time.monotonic() + _SLICE_S
            property_ids: dict[str, int] = {}
            with self._database.transaction():
                for document, name in stale:
                    self._write(kind, document, read(name), property_ids)
                    last_id = document
                    if time.monotonic() > ends_at:
                        break
            await asyncio.sleep(0)

    async def find(self, query: SearchQuery, after: SortKey | None, limit: int) -> list[Match]:
        """Return up to `limit` matches, beginning after the key of an earlier one."""
        async with self._queries:
            return await asyncio.to_thread(self._find, query, after, limit)

    def _find(self, query: SearchQuery, after: SortKey | None, limit: int) -> list[Match]:
        with read_only(self._path) as connection:
            connection.execute("BEGIN")  # All of the query's statements see the same moment.
            return Matcher(connection, query).page(after, limit)

    def _stale_documents(self, kind: Kind, after_id: int) -> list[tuple[int, str]]:
        return self._database.execute(
            "SELECT id, name FROM search_documents INDEXED BY stale_search_documents"
            " WHERE kind = ? AND stale AND id > ? ORDER BY id LIMIT ?",
            (kind.value, after_id, _STALE_PAGE),
        ).fetchall()

    def _write(self, kind: Kind, document: int, entry: IndexEntry, property_ids: dict[str, int]) -> None:
        """Replace the values of a document that have changed. `property_ids` saves look-ups between calls."""
        # As in search_values: (document, property, ordinal, element, value). `ordinal` numbers a property's values
        # from 0. `element` is the value's position in the outermost list on the property's path, if there is one.
        rows = set()
        # How many values each property has so far, which is the next ordinal.
        counts: Counter[str] = Counter()
        for name, value, element in entry.values:
            if name not in property_ids:
                property_ids[name] = self._property_id(kind, name)
            rows.add((document, property_ids[name], counts[name], element, value))
            counts[name] += 1
        stored = self._database.execute("SELECT * FROM search_values WHERE document = ?", (document,))
        old_rows = {tuple(row) for row in stored}
        self._database.executemany(
            "DELETE FROM search_values WHERE document = ? AND property = ? AND ordinal = ?",
            [(document, property_id, ordinal) for _, property_id, ordinal, _, _ in old_rows - rows],
        )
        self._database.executemany("INSERT INTO search_values VALUES (?, ?, ?, ?, ?)", list(rows - old_rows))
        self._database.execute(
            "UPDATE search_documents SET stale = 0, job_id = ? WHERE id = ?", (entry.job_id, document)
        )

    def _property_id(self, kind: Kind, name: str) -> int:
        """Return a property's number, which it is given on first use."""
        key = (kind.value, name)
        row = self._database.execute(
            "SELECT id FROM search_properties WHERE kind = ? AND name = ?", key
        ).fetchone()
        if row is not None:
            return int(row[0])
        added = self._database.execute("INSERT INTO search_properties (kind, name) VALUES (?, ?)", key)
        assert added.lastrowid is not None
        return added.lastrowid
