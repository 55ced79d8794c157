"""Reads the headers of a request."""

from __future__ import annotations

from collections.abc import Mapping


def parse_accept(accept: str) -> list[str]:
    """Return the types that an Accept header lists."""
    return ["".join(media_type.split(" ")) for media_type in accept.split(",")]


def retrieve_content_type_header(request_property: Mapping[str, str]) -> str | None:
    for name, value in request_property.items():
        if name.lower() in ("content-type", "contenttype"):
            return value
    return None
