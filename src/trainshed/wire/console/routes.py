"""The console's door: checks Host, Origin and the cookie, then serves an asset or a view."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

import msgspec
from aiohttp import web

from trainshed.model.errors import NotFound
from trainshed.service.core import Service
from trainshed.store.keys import KeyKind
from trainshed.wire.console import artifacts, job_list, job_page, log_view, paste, tuning_pages
from trainshed.wire.console.sessions import SESSION_S, SESSIONS
from trainshed.wire.console.visit import Answer, Visit
from trainshed.wire.http import body
from trainshed.wire.http.errors import AwsError

PATH = "/_trainshed/console/"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

# Signing in needs no key, and a connection in use cannot be dropped to make room for another.
_TICKET_TIMEOUT_S = 2
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_VIEWS: dict[str, Callable[[Visit], Awaitable[Answer]]] = {
    "GET jobs": job_list.listing,
    "GET jobs/NAME": job_page.details,
    "GET jobs/NAME/curves": job_page.curves,
    "POST jobs/NAME/stop": job_page.stop,
    "POST jobs/NAME/rerun": job_page.repeat,
    "GET jobs/NAME/log": log_view.lines,
    "GET jobs/NAME/search": log_view.search,
    "GET jobs/NAME/log-file": log_view.download,
    "GET jobs/NAME/artifacts": artifacts.listing,
    "GET jobs/NAME/artifact": artifacts.download,
    "GET tuning": tuning_pages.listing,
    "GET tuning/NAME": tuning_pages.details,
    "POST tuning/NAME/stop": tuning_pages.stop,
    "POST diagnose": paste.diagnosis,
}


async def handle(service: Service, request: web.Request) -> web.StreamResponse:
    host = request.headers.get("Host", "").lower()
    # A web page can point its own name at this machine, and would then share our origin.
    if not _LOOPBACK.fullmatch(host) and not request.app[SESSIONS].vouches_for(host):
        raise AwsError(
            "Forbidden",
            f"The console does not answer to {host!r}. Use the link from `trainshed console`.",
            403,
        )
    if not request.path.startswith(PATH):
        return web.Response(status=302, headers={"Location": PATH})
    path = request.path.removeprefix(PATH)
    if not path.startswith("api/"):
        return _asset(request, path or "index.html")
    _check_origin(request, host)
    response = await _answer(service, request, path.split("/")[1:], cookie=_cookie_name(host))
    if isinstance(response, dict):
        response = web.Response(body=msgspec.json.encode(response), content_type="application/json")
    if not response.prepared:
        response.headers["Cache-Control"] = "no-store"
    return response


def _check_origin(request: web.Request, host: str) -> None:
    """SameSite is not enough: to a browser, every port of this machine is the same site."""
    origin = request.headers.get("Origin")
    is_ours = request.method == "GET" if origin is None else origin in (f"http://{host}", f"https://{host}")
    if not is_ours or request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
        raise AwsError("Forbidden", "The console takes requests from its own pages only.", 403)


def _cookie_name(host: str) -> str:
    """Cookies know no ports, and each home has a service of its own."""
    return f"trainshed-{hashlib.sha256(host.encode(errors='replace')).hexdigest()[:8]}"


async def _answer(service: Service, request: web.Request, parts: list[str], *, cookie: str) -> Answer:
    name = "".join(parts[1:2])
    route = f"{request.method} {'/'.join([parts[0], *['NAME'] * (len(parts) > 1), *parts[2:]])}"
    if route == "POST session":
        return await _sign_in(request, cookie)
    sessions, secret = request.app[SESSIONS], request.cookies.get(cookie, "")
    if (key := sessions.key_of(secret)) is None:
        raise AwsError("SignedOut", "This browser is not signed in. Run `trainshed console`.", 401)
    if route == "DELETE session":
        sessions.close(secret)
        response = web.json_response({})
        response.del_cookie(cookie, path=PATH)
        return response
    if route == "GET session":
        return {}
    if route not in _VIEWS:
        raise NotFound(f"The console has no route {request.path}.", "Reload the page.")
    if key.kind is KeyKind.READ_ONLY and route.startswith("POST") and route != "POST diagnose":
        raise AwsError("AccessDenied", f"This browser signed in with the read-only key {key.name}.", 403)
    return await _VIEWS[route](Visit(request, service, key, name))


async def _sign_in(request: web.Request, cookie: str) -> web.Response:
    reading = body.collect(body.stream(request), limit_bytes=200, declared_bytes=request.content_length)
    try:
        ticket = await asyncio.wait_for(reading, _TICKET_TIMEOUT_S)
    except asyncio.TimeoutError:
        raise AwsError(
            "RequestTimeout", f"The ticket did not arrive within {_TICKET_TIMEOUT_S} seconds."
        ) from None
    secret = request.app[SESSIONS].open(ticket.decode(errors="replace"))
    if secret is None:
        raise AwsError("SignedOut", "This link has been used, or is too old.", 401)
    response = web.json_response({})
    secure = request.headers["Origin"].startswith("https:")
    response.set_cookie(
        cookie, secret, max_age=SESSION_S, path=PATH, httponly=True, samesite="Strict", secure=secure
    )
    return response


def _asset(request: web.Request, name: str) -> web.Response:
    """They hold no data, so they need no session."""
    if name not in _assets() or request.method not in ("GET", "HEAD"):
        raise NotFound(f"The console has no page {request.path}.", f"It starts at {PATH}.")
    content, etag = _assets()[name]
    headers = {"ETag": etag, "Cache-Control": "no-cache"}
    if request.headers.get("If-None-Match") == etag:
        return web.Response(status=304, headers=headers)
    content_type = _TYPES.get(Path(name).suffix, "text/plain")
    return web.Response(body=content, headers=headers, content_type=content_type, charset="utf-8")


@cache
def _assets() -> dict[str, tuple[bytes, str]]:
    """Read together, so that an upgrade beneath a running service does not mix two releases."""
    folder = Path(__file__).with_name("assets")
    contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    return {name: (data, f'"{hashlib.sha256(data).hexdigest()[:16]}"') for name, data in contents.items()}
