"""Starts an answer that a browser saves as a file."""

from urllib.parse import quote

from aiohttp import web


async def start_download(
    request: web.Request, file_name: str, size_bytes: int | None = None
) -> web.StreamResponse:
    """Send the headers, and return the response to write to.

    The headers keep a browser from showing or running the content, which a job may have written.
    """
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
    await response.prepare(request)
    return response
