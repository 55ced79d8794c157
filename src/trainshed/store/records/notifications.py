"""The notifications that `service/jobs/notifications.py` has yet to deliver, so that a restart loses none."""

from typing import NamedTuple

from trainshed.store.database import Database


class Notification(NamedTuple):
    """A message that one target has yet to be sent."""

    id: int
    target: str  # "webhook" or "command". Its column is named `channel`.
    message: str  # JSON.


class NotificationTable:
    """Keeps each notification from its job's ending until its delivery."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, target: str, message: str) -> None:
        self._database.execute(
            "INSERT INTO notifications (channel, message) VALUES (?, ?)", (target, message)
        )

    def after(self, last_id: int) -> list[Notification]:
        """Return those that were added after the one with this id, oldest first."""
        query = "SELECT id, channel, message FROM notifications WHERE id > ? ORDER BY id"
        return [Notification(*row) for row in self._database.execute(query, (last_id,))]

    def delete(self, notification_id: int) -> None:
        self._database.execute("DELETE FROM notifications WHERE id = ?", (notification_id,))
