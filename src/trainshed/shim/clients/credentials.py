"""The service's key, in the form that botocore signs with."""

from __future__ import annotations

from botocore.credentials import Credentials

from .. import settings


class ServiceCredentials(Credentials):  # type: ignore[misc]
    """Credentials that look up the service's key for each request.

    The key cannot be fixed when a client is made. The SDKs make clients on import, and a warm job is forked from a
    process that has imported them. So it inherits those clients, though each job has a key of its own.
    """

    token = account_id = None
    method = "explicit"

    def __init__(self) -> None:
        # A client's endpoint is fixed. If the process later connects to another service, these settings still apply.
        self._first = settings.current()

    @property
    def access_key(self) -> str:
        return self._settings().access_key_id

    @property
    def secret_key(self) -> str:
        return self._settings().secret

    def _settings(self) -> settings.ShimSettings:
        now = settings.current()
        return now if now.endpoint == self._first.endpoint else self._first
