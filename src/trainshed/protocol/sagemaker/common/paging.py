"""The order and the page tokens of SageMaker's listings."""

import base64
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.shapes import Document

KeyT = TypeVar("KeyT", bound=tuple[Any, ...])
T = TypeVar("T")


class Paging:
    """The page that a List request asks for.

    A NextToken holds the sort key of its page's last item, so it stays good while items come, change and go.
    A page's continuation is the part of the response that has the token, or is empty on the last page.
    """

    def __init__(self, request: Document) -> None:
        self.sort_by: str = request.get("SortBy", "CreationTime")
        # AWS documents Ascending as the default, but lists the newest first when no order is asked for.
        direction = request.get("SortOrder", "Ascending" if "SortBy" in request else "Descending")
        self.descending: bool = direction == "Descending"
        self.size: int = request.get("MaxResults", 10)
        self._token: str = request.get("NextToken") or ""

    def last_key(self, key_type: type[T]) -> T | None:
        """Return the last key of the previous page, decoded as `key_type`, or None on the first page."""
        if not self._token:
            return None
        try:
            content = base64.urlsafe_b64decode(self._token)
            sort_by, descending, key = msgspec.json.decode(content, type=tuple[str, bool, msgspec.Raw])
            if (sort_by, descending) == (self.sort_by, self.descending):
                return msgspec.json.decode(key, type=key_type)
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
        raise InvalidRequest(
            "Invalid pagination token.", "Pass the previous page's token, with the same SortBy and SortOrder."
        )

    def continuation(self, last_key: object | None) -> Document:
        """Return the member of the response that leads to the next page, if there is one."""
        if last_key is None:
            return {}
        token = msgspec.json.encode((self.sort_by, self.descending, last_key))
        return {"NextToken": base64.urlsafe_b64encode(token).decode()}

    def page_of(self, items: Mapping[KeyT, T], key_type: type[KeyT]) -> tuple[list[T], Document]:
        """Return the page and its continuation, for items that are all in memory under their sort keys."""
        keys = sorted(items, reverse=self.descending)
        last = self.last_key(key_type)
        if last and self.descending:
            keys = [key for key in keys if key < last]
        elif last:
            keys = [key for key in keys if key > last]
        page = [items[key] for key in keys[: self.size]]
        has_more = len(keys) > self.size
        return page, self.continuation(keys[self.size - 1] if has_more else None)
