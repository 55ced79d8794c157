"""The order and the page tokens of SageMaker's listings."""

import base64
from typing import TypeVar

import msgspec

from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.shapes import Document

Key = TypeVar("Key")


class Paging:
    """A token holds its page's last key, so it stays good while items come, change and go."""

    def __init__(self, request: Document) -> None:
        self.sort_by: str = request.get("SortBy", "CreationTime")
        # AWS documents Ascending as the default, but lists the newest first when no order is asked for.
        direction = request.get("SortOrder", "Ascending" if "SortBy" in request else "Descending")
        self.descending: bool = direction == "Descending"
        self.size: int = request.get("MaxResults", 10)
        self._token: str = request.get("NextToken") or ""

    def last_key(self, kind: type[Key]) -> Key | None:
        """That of the previous page, or None for the first."""
        if not self._token:
            return None
        try:
            content = base64.urlsafe_b64decode(self._token)
            sort_by, descending, key = msgspec.json.decode(content, type=tuple[str, bool, msgspec.Raw])
            if (sort_by, descending) == (self.sort_by, self.descending):
                return msgspec.json.decode(key, type=kind)
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
        raise InvalidRequest(
            "Invalid pagination token.", "Pass the previous page's token, with the same SortBy and SortOrder."
        )

    def continuation(self, last_key: object | None) -> Document:
        if last_key is None:
            return {}
        token = msgspec.json.encode((self.sort_by, self.descending, last_key))
        return {"NextToken": base64.urlsafe_b64encode(token).decode()}
