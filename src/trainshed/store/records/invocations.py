"""The tables of endpoints' traffic figures and of their queued invocations, which `service/serving/` writes.

An endpoint's rows are deleted with it.

An invocation is one request to an endpoint, and a variant is one of the endpoint's models. A `Tally` has one
variant's counts and latencies. A minute is given by its start, in seconds since 1970.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from trainshed.model.inference.endpoints.queued import QueuedInvocation
from trainshed.model.inference.endpoints.traffic import Tally
from trainshed.store.database import Database

_ALL_TIME = 0  # The "minute" of the row that holds a variant's sum since the endpoint was created.
_RETENTION_S = 15 * 86400
# Both tables refer to the endpoint's row in `resources`, whose key is a kind and a name.
_OF_ENDPOINT = "kind = 'endpoint' AND name = ?"


class TrafficMinute(NamedTuple):
    """One variant's figures for one minute."""

    started_at: int
    variant: str
    tally: Tally


class TrafficTable:
    """Each variant's figures by the minute, for 15 days, and their sum since the endpoint was created."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, endpoint: str, minute: TrafficMinute) -> None:
        """Add figures to those of their minute and to the sum."""
        with self._database.transaction():
            for started_at in (minute.started_at, _ALL_TIME):
                # Start from the figures that this variant already has for that minute, if any.
                tally = Tally()
                for stored in self._between(endpoint, started_at, started_at + 1):
                    if stored.variant == minute.variant:
                        tally = stored.tally
                tally.merge(minute.tally)
                self._database.execute(
                    "INSERT OR REPLACE INTO traffic (name, minute, variant, tally) VALUES (?, ?, ?, ?)",
                    (endpoint, started_at, minute.variant, msgspec.json.encode(tally)),
                )
            self._database.execute(
                f"DELETE FROM traffic WHERE {_OF_ENDPOINT} AND minute > ? AND minute < ?",
                (endpoint, _ALL_TIME, minute.started_at - _RETENTION_S),
            )

    def minutes(self, endpoint: str, start_at: float, end_at: float) -> list[TrafficMinute]:
        """Return the minutes with traffic that begin in a span, oldest first."""
        return list(self._between(endpoint, max(start_at, _ALL_TIME + 1), end_at))

    def totals(self, endpoint: str) -> dict[str, Tally]:
        """Return the sums, by variant."""
        return {row.variant: row.tally for row in self._between(endpoint, _ALL_TIME, _ALL_TIME + 1)}

    def _between(self, endpoint: str, start_at: float, end_at: float) -> Iterator[TrafficMinute]:
        query = (
            f"SELECT minute, variant, tally FROM traffic WHERE {_OF_ENDPOINT} AND minute >= ? AND minute < ?"
            " ORDER BY minute, variant"
        )
        for minute, variant, tally in self._database.execute(query, (endpoint, start_at, end_at)):
            yield TrafficMinute(minute, variant, msgspec.json.decode(tally, type=Tally))


class InvocationQueue:
    """Each endpoint's asynchronous invocations, in the order of their ids."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, endpoint: str, invocation: QueuedInvocation) -> None:
        self._database.execute(
            "INSERT INTO queued_invocations (name, record) VALUES (?, ?)",
            (endpoint, msgspec.json.encode(invocation)),
        )

    def next_after(self, endpoint: str, last_id: int) -> tuple[int, QueuedInvocation] | None:
        """Return the id and the record of the first invocation after `last_id`, if there is one."""
        query = (
            f"SELECT id, record FROM queued_invocations WHERE {_OF_ENDPOINT} AND id > ? ORDER BY id LIMIT 1"
        )
        row = self._database.execute(query, (endpoint, last_id)).fetchone()
        if row is None:
            return None
        return row["id"], msgspec.json.decode(row["record"], type=QueuedInvocation)

    def count(self, endpoint: str) -> int:
        query = f"SELECT count(*) FROM queued_invocations WHERE {_OF_ENDPOINT}"
        return int(self._database.execute(query, (endpoint,)).fetchone()[0])

    def remove(self, invocation_id: int) -> None:
        self._database.execute("DELETE FROM queued_invocations WHERE id = ?", (invocation_id,))
