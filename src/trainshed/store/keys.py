"""The table of access keys: the owner's, those that the owner has given out, and one for each attempt of a job.

The owner is the person who runs the service. `wire` looks up a request's key here to check its signature, and
`trainshed keys` creates and revokes keys.
"""

import base64
import enum
import re
import secrets
import sqlite3
import time

from msgspec import Struct

from trainshed.model.account import OWNER_KEY_ID, OWNER_NAME
from trainshed.model.errors import AlreadyExists, NotFound, TrainshedError
from trainshed.model.jobs.job import name_of
from trainshed.model.resources import Submitter
from trainshed.store.database import Database

_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9._@-]{0,62}")


class KeyKind(enum.Enum):
    """Who holds a key, which decides the operations that it may call: see `service/access.py`."""

    OWNER = "owner"
    MEMBER = "member"
    READ_ONLY = "read-only"
    JOB = "job"


class Key(Struct, frozen=True):
    """An access key with its secret."""

    access_key_id: str
    secret: str
    kind: KeyKind
    name: str  # For a job's key, the job's id.
    attempt: int | None  # None unless it is a job's key.
    created_at: float
    # The identity that owns what this key creates. Unlike a name, it is never used again. For a person's key
    # it is the `access_key_id`, except that the owner's is OWNER_KEY_ID. A job's key has the `key_id` of the key that
    # submitted the job, and so acts for that person.
    key_id: str

    def __repr__(self) -> str:
        """Leave the secret out, so that it cannot reach a log."""
        return f"Key({self.access_key_id}, {self.kind.value}, {self.name!r}, attempt={self.attempt})"

    @property
    def is_owners(self) -> bool:
        return self.kind is KeyKind.OWNER

    def controls(self, key_id: str) -> bool:
        """Return whether this key may stop, delete or replace what the identity `key_id` has created."""
        return self.is_owners or self.key_id == key_id

    @property
    def holder(self) -> str:
        """The name recorded as a submitter: the key's, or `job:NAME`. No person's key has a colon in its name."""
        return f"job:{name_of(self.name)}" if self.kind is KeyKind.JOB else self.name

    @property
    def submitter(self) -> Submitter:
        return Submitter(self.holder, self.key_id)


class Keys:
    """The table of access keys."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def owner(self) -> Key:
        """Return the key that may do everything. It is made on first use."""
        return self._find_or_make(KeyKind.OWNER, OWNER_NAME, key_id=OWNER_KEY_ID)

    def find(self, access_key_id: str) -> Key | None:
        return next(iter(self._select("access_key_id = ?", access_key_id)), None)

    def named(self) -> list[Key]:
        """Return all keys but the jobs', oldest first."""
        return self._select("kind != ? ORDER BY created_at", KeyKind.JOB.value)

    def create(self, name: str, *, read_only: bool) -> Key:
        if not _NAME.fullmatch(name):
            raise TrainshedError(
                f"{name[:80]!r} cannot name a key.",
                "Use up to 63 letters, digits and ._@-, starting with a letter or a digit.",
            )
        if self._select("kind != ? AND name = ? COLLATE NOCASE", KeyKind.JOB.value, name):
            raise AlreadyExists(f"There is already a key named {name}.", "Revoke it, or choose another name.")
        return self._find_or_make(KeyKind.READ_ONLY if read_only else KeyKind.MEMBER, name)

    def revoke(self, name: str) -> None:
        """Delete a named key.

        The owner's key gets a new secret instead. It keeps its `access_key_id`, which identifies the home on a
        Ray cluster.
        """
        found = self._select("kind != ? AND name = ?", KeyKind.JOB.value, name)
        if not found:
            raise NotFound(f"There is no key named {name[:80]!r}.", "`trainshed keys ls` lists them.")
        if found[0].is_owners:
            self._database.execute(
                "UPDATE access_keys SET secret = ?, created_at = ? WHERE access_key_id = ?",
                (_new_secret(), time.time(), found[0].access_key_id),
            )
        else:
            self._database.execute(
                "DELETE FROM access_keys WHERE access_key_id = ?", (found[0].access_key_id,)
            )

    def issue_for_attempt(self, job_id: str, attempt: int, key_id: str) -> Key:
        """Return the key of a job's attempt. Asking again gives the same key, until it is revoked."""
        return self._find_or_make(KeyKind.JOB, job_id, attempt=attempt, key_id=key_id)

    def revoke_for_job(self, job_id: str) -> None:
        """End the keys of all of the job's attempts."""
        self._database.execute(
            "DELETE FROM access_keys WHERE kind = ? AND name = ?", (KeyKind.JOB.value, job_id)
        )

    def _find_or_make(self, kind: KeyKind, name: str, *, attempt: int | None = None, key_id: str = "") -> Key:
        if found := self._select("kind = ? AND name = ? AND attempt IS ?", kind.value, name, attempt):
            return found[0]
        # The id has the length of AWS's, but a prefix of our own, so that nobody takes it for a leaked AWS key.
        access_key_id = "SHED" + base64.b32encode(secrets.token_bytes(10)).decode()
        key = Key(
            access_key_id=access_key_id,
            secret=_new_secret(),
            kind=kind,
            name=name,
            attempt=attempt,
            created_at=time.time(),
            key_id=key_id or access_key_id,
        )
        self._database.execute(
            "INSERT INTO access_keys (access_key_id, secret, kind, name, attempt, created_at, key_id)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            (key.access_key_id, key.secret, kind.value, name, attempt, key.created_at, key.key_id),
        )
        return key

    def _select(self, condition: str, *parameters: object) -> list[Key]:
        rows = self._database.execute(f"SELECT * FROM access_keys WHERE {condition}", parameters)
        return [_key_of(row) for row in rows]


def _key_of(row: sqlite3.Row) -> Key:
    return Key(
        access_key_id=row["access_key_id"],
        secret=row["secret"],
        kind=KeyKind(row["kind"]),
        name=row["name"],
        attempt=row["attempt"],
        created_at=row["created_at"],
        key_id=row["key_id"],
    )


def _new_secret() -> str:
    return secrets.token_hex(20)
