"""How much of the machine each access key's jobs have used of late. The queue puts those who used less first."""

from trainshed.model.jobs.scheduling.fair_share import decayed
from trainshed.store.database import Database


class KeyUsage:
    """The table of each key's use, which fades with time."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def recent(self, now: float) -> dict[str, float]:
        """Return the use of each key's ended attempts, by the key's id."""
        rows = self._database.execute("SELECT key_id, use_s, at FROM key_usage")
        return {key_id: decayed(use_s, now - at) for key_id, use_s, at in rows}

    def add(self, key_id: str, use_s: float, now: float) -> None:
        """Add an ended attempt's use to what is left of the key's earlier use."""
        total_s = self.recent(now).get(key_id, 0) + use_s
        self._database.execute("INSERT OR REPLACE INTO key_usage VALUES (?, ?, ?)", (key_id, total_s, now))
