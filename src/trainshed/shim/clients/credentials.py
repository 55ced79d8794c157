"""The service's key, in the form that botocore signs with."""

from __future__ import annotations

from botocore.credentials import Credentials

from .. import settings


class ServiceCredentials(Credentials):  # type: ignore[misc]
    """Credentials that look up the service's key for each request.

    The key cannot be fixed when a client is made. The SDKs make clients on import, and a warm job is forked from a
    process that has imported them. So it inherits those clients, though each job has a key of its own.
    """

    # botocore reads these. Its own `__init__`, which would set them, is not called.
    token = account_id = None
    method = "explicit"

    def __init__(self) -> None:
        self._first = settings.current()

    @property
    def access_key(self) -> str:
        return self._settings().access_key_id

    @property
    def secret_key(self) -> str:
        return self._settings().secret

    def _settings(self) -> settings.ShimSettings:
        """Return the current settings, or the first ones if the process has since connected to another service.

        A client's endpoint is fixed, so it must go on signing with a key of the service that it was made for.
        """
        now = settings.current()
        return now if now.endpoint == self._first.endpoint else self._first
