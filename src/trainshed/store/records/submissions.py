"""What the tables of training jobs and of tuning jobs have alike."""

import json
from collections.abc import Mapping
from typing import Any

from trainshed.model.errors import NotFound
from trainshed.store.database import Database


class Submissions:
    """Rows by name, each with its Create request, that request's token, and tags."""

    _table: str
    _noun: str
    _listing_command: str

    def __init__(self, database: Database) -> None:
        self._database = database

    def request(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self._column("request", name)))

    def token(self, name: str) -> str | None:
        token: str | None = self._column("token", name)
        return token

    def tags(self, name: str) -> dict[str, str]:
        return dict(json.loads(self._column("tags", name)))

    def set_tags(self, name: str, tags: Mapping[str, str]) -> None:
        self._database.execute(f"UPDATE {self._table} SET tags = ? WHERE name = ?", (json.dumps(tags), name))

    def _column(self, column: str, name: str) -> Any:
        row = self._database.execute(f"SELECT {column} FROM {self._table} WHERE name = ?", (name,)).fetchone()
        if row is None:
            raise NotFound(
                f"There is no {self._noun} named {name!r}.", f"`{self._listing_command}` lists them."
            )
        return row[0]
