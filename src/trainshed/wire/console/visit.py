"""One request of a signed-in browser, as the console's views see it."""

from typing import Any
from urllib.parse import quote

from aiohttp import web
from msgspec import Struct

from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.job import Job
from trainshed.service.core import Service
from trainshed.store.keys import Key

Answer = dict[str, Any] | web.StreamResponse


class Visit(Struct, frozen=True):
    request: web.Request
    service: Service
    key: Key
    name: str  # Of the job or tuning job in the path, if there is one.

    @property
    def job(self) -> Job:
        return self.service.jobs.find(self.name, self.key)

    def text(self, parameter: str) -> str:
        return self.request.query.get(parameter, "")

    def number(self, parameter: str, default: int = 0) -> int:
        text = self.text(parameter) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 16):
            raise TrainshedError(f"The parameter {parameter} is {text[:40]!r}.", "Give a whole number.")
        return int(text)

    async def start_download(self, file_name: str, size_bytes: int | None = None) -> web.StreamResponse:
        """Whatever a job wrote, the browser must save it and never show it."""
        quoted = quote(file_name, safe="", errors="replace")
        response = web.StreamResponse(
            headers={
                "Content-Type": "application/octet-stream",
                "Content-Disposition": f"attachment; filename*=UTF-8''{quoted}",
                "Content-Security-Policy": "default-src 'none'; sandbox",
                "Cross-Origin-Resource-Policy": "same-origin",
                "X-Content-Type-Options": "nosniff",
                "Cache-Control": "no-store",
            }
        )
        response.content_length = size_bytes
        await response.prepare(self.request)
        return response
