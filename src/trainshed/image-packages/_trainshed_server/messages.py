"""A request to the model server and its response, with helpers for writing to the server's log.

The code for each image's framework, in `frameworks/`, takes a Request and returns a Response.
"""

from __future__ import annotations

import json
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

JSON = "application/json"
CSV = "text/csv"
TEXT = "text/plain; charset=utf-8"


class Request:
    """A request, with its whole body.

    `send_part(content, content_type)` sends a part of the answer at once, which makes the answer a stream.
    """

    def __init__(
        self,
        method: str,
        path: str,
        headers: Iterable[tuple[str, str]],
        body: bytes,
        send_part: Callable[[bytes, str], None],
    ) -> None:
        self.method = method
        self.path = path
        self.headers = dict(headers)
        self.body = body
        self.send_part = send_part
        self._lower_case_headers = {name.lower(): value for name, value in self.headers.items()}

    def header(self, name: str) -> str:
        """Return a header's value, or an empty string."""
        return self._lower_case_headers.get(name.lower(), "")

    def accept(self, default: str) -> str:
        """Return the type that the client asks for, or the default if it takes any."""
        accept = self.header("Accept")
        return default if accept in ("", "*/*") else accept


@dataclass
class Response:
    """An answer. If its body is an iterable and not bytes, it is streamed part by part."""

    body: bytes | Iterable[bytes] = b""
    content_type: str = ""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


def json_response(document: object, status: int = 200) -> Response:
    return Response(json.dumps(document).encode(), JSON, status)


def text_response(text: str, status: int) -> Response:
    return Response(text.encode(errors="replace"), TEXT, status)


def as_bytes(content: str | bytes | bytearray) -> bytes:
    if isinstance(content, str):
        return content.encode()
    if isinstance(content, (bytes, bytearray)):
        return bytes(content)
    raise TypeError(
        f"An answer must be a str or bytes, and this one is of the type {type(content).__name__}."
    )


def describe(error: BaseException) -> str:
    """Return an exception's type and message, such as `ValueError: too few columns`."""
    return "".join(traceback.format_exception_only(type(error), error)).strip()


def log_failure(request: Request) -> None:
    """Log the exception that is being handled, in one write, so that workers' lines do not mix."""
    content_type = request.header("Content-Type") or "none"
    accept = request.header("Accept") or "none"
    facts = f"Content-Type: {content_type}, Accept: {accept}, {len(request.body)} bytes"
    sys.stderr.write(f"A request failed ({facts}).\n{traceback.format_exc()}")


def log(sentence: str) -> None:
    sys.stderr.write(f"{sentence}\n")
