"""Signs browsers in to the console.

1. `trainshed console` sends a signed request, gets a short-lived ticket, and opens a link that has it.
2. The browser trades the ticket, once, for a session's secret, which it keeps in a cookie.
3. With that cookie, it has the rights of the key that asked for the ticket.
"""

import hashlib
import secrets
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from trainshed.store.keys import Key, Keys
from trainshed.system.home import write_private
from trainshed.wire.http.call import Call

TICKET_S = 300
SESSION_S = 30 * 86400
_MAX_SESSIONS = 200


class _Grant(msgspec.Struct, frozen=True):
    """What a ticket or a session stands for."""

    access_key_id: str  # The browser acts for this key, and for no longer than it lasts.
    secret_digest: str  # Of the key's secret. The grant ends if that secret changes.
    host: str  # The Host header with which the key's holder reached the service.
    expires_at: float


class Sessions:
    """The tickets and sessions, by the hashes of their secrets. Only the sessions outlive the service."""

    def __init__(self, keys: Keys, path: Path) -> None:
        """`path` is the file that holds the sessions."""
        self._keys = keys
        self._path = path
        self._tickets: dict[str, _Grant] = {}

    async def give_ticket(self, call: Call) -> dict[str, Any]:
        """Answer `trainshed console` with a ticket for its key."""
        return {"ticket": self.issue_ticket(call.key, call.request.host), "valid_s": TICKET_S}

    def issue_ticket(self, key: Key, host: str) -> str:
        """Return a new ticket for the key, whose holder reached the service with the Host header `host`."""
        ticket = secrets.token_urlsafe(24)
        grant = _Grant(key.access_key_id, _digest(key.secret), host.lower(), time.time() + TICKET_S)
        self._tickets = {**_unexpired(self._tickets), _digest(ticket): grant}
        return ticket

    def open(self, ticket: str) -> str | None:
        """Return the new session's secret, if the ticket is good."""
        grant = self._tickets.pop(_digest(ticket), None)
        if grant is None or grant.expires_at < time.time():
            return None
        secret = secrets.token_urlsafe(32)
        session = msgspec.structs.replace(grant, expires_at=time.time() + SESSION_S)
        self._save({**self._sessions, _digest(secret): session})
        return secret

    def close(self, secret: str) -> None:
        """End the session that has this secret."""
        self._save({digest: each for digest, each in self._sessions.items() if digest != _digest(secret)})

    def key_of(self, secret: str) -> Key | None:
        """Return the key that a session acts for, or None if the session or that key has ended."""
        grant = self._sessions.get(_digest(secret))
        if grant is None or grant.expires_at < time.time():
            return None
        key = self._keys.find(grant.access_key_id)
        return key if key and _digest(key.secret) == grant.secret_digest else None

    def vouches_for(self, host: str) -> bool:
        """Return whether a key's holder has reached the service by this name, as through a proxy.

        The console answers only to such names and to loopback ones, which guards against DNS rebinding.
        """
        return any(grant.host == host for grant in _unexpired(self._tickets | self._sessions).values())

    @cached_property
    def _sessions(self) -> dict[str, _Grant]:
        """The sessions, oldest first. They are read from the file at first use, and `_save` then replaces them."""
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=dict[str, _Grant])
        except (OSError, msgspec.DecodeError):
            return {}

    def _save(self, sessions: dict[str, _Grant]) -> None:
        """Keep the newest of these sessions that have not expired, in memory and in the file."""
        oldest_first = list(_unexpired(sessions).items())
        self._sessions = dict(oldest_first[-_MAX_SESSIONS:])
        write_private(self._path, msgspec.to_builtins(self._sessions))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _unexpired(grants: dict[str, _Grant]) -> dict[str, _Grant]:
    now = time.time()
    return {digest: grant for digest, grant in grants.items() if grant.expires_at > now}
