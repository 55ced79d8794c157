"""Stands in for AWS's `worker.Response`, an HTTP answer that an inference script's `output_fn` may return.

The real class is a Flask Response. This one has the commonly used parts of that, and needs no Flask.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any


class Response:
    def __init__(
        self,
        response: str | bytes | Iterable[str | bytes] | None = None,
        accept: str | None = None,  # The real class ignores it too.
        status: int | str = 200,
        headers: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
        mimetype: str | None = None,
        direct_passthrough: bool = False,
    ) -> None:
        self.response: Iterable[Any] = []
        if isinstance(response, (str, bytes, bytearray)):
            self.set_data(response)
        elif response is not None:
            self.response = response
        self.status_code = int(status.split()[0]) if isinstance(status, str) else int(status)
        self.headers = dict(headers or {})
        if mimetype or not self.content_type:
            self.mimetype = mimetype or "application/json"

    def get_data(self, as_text: bool = False) -> Any:
        """Return the whole body. Its parts are joined and kept, since a generator can be read only once."""
        self.set_data(b"".join(part.encode() if isinstance(part, str) else part for part in self.response))
        content = next(iter(self.response))
        return content.decode() if as_text else content

    def set_data(self, value: str | bytes | bytearray) -> None:
        self.response = [value.encode() if isinstance(value, str) else bytes(value)]

    data = property(get_data, set_data)

    @property
    def content_type(self) -> str:
        return next((value for name, value in self.headers.items() if name.lower() == "content-type"), "")

    @content_type.setter
    def content_type(self, content_type: str) -> None:
        self.headers = {name: value for name, value in self.headers.items() if name.lower() != "content-type"}
        self.headers["Content-Type"] = content_type

    @property
    def mimetype(self) -> str:
        return self.content_type.partition(";")[0].strip()

    @mimetype.setter
    def mimetype(self, mimetype: str) -> None:
        is_text = mimetype.startswith("text/") or mimetype.endswith(("/xml", "+xml", "/javascript"))
        self.content_type = f"{mimetype}; charset=utf-8" if is_text else mimetype
