"""Serves the console's assets, and lets a signed-in browser call our own routes with its key's rights.

The console is our web interface. Its assets are the pages, scripts and styles under PATH, and its API is
under PATH + api/. A browser signs in by posting a ticket, which is the one-time secret in the link from
`trainshed console`. `wire/http/sessions.py` has the steps.
"""

import asyncio
import hashlib
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from aiohttp import web

from trainshed.model.errors import NotFound
from trainshed.protocol.signatures.verify import SignatureError
from trainshed.service.process.live_config import LiveConfig
from trainshed.store.keys import Key
from trainshed.wire.api.routes import OwnApi, path_parts
from trainshed.wire.http import auth, body
from trainshed.wire.http.call import Call
from trainshed.wire.http.errors import AwsError, Dialect
from trainshed.wire.http.rights import authorize
from trainshed.wire.http.sessions import SESSION_S, Sessions

PATH = "/_trainshed/console/"
# `wire/app.py` adds these to the answers. They keep other sites and injected scripts out of the pages.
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

# It is short because anybody may try to sign in, and slow attempts could otherwise hold every connection.
_TICKET_TIMEOUT_S = 2
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_MAX_TICKET_BYTES = 200
_MAX_BODY_BYTES = 32 << 20  # Large enough for a log that a user pastes.


@dataclass
class Console:
    """Answers a browser's requests."""

    config: LiveConfig
    sessions: Sessions
    api: OwnApi

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Answer with an asset or from the API, or redirect to PATH a request that is not under it."""
        host = request.headers.get("Host", "").lower()
        # In DNS rebinding, another site points its own name at this machine, so that its pages count as ours. So the
        # Host must be a loopback name, or one by which a key's holder has reached the service.
        is_known_host = _LOOPBACK.fullmatch(host) or self.sessions.vouches_for(host)
        if not is_known_host:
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
        response = await self._answer(request, cookie_name=_cookie_name(host))
        if not response.prepared:
            response.headers["Cache-Control"] = "no-store"
        return response

    async def _answer(self, request: web.Request, *, cookie_name: str) -> web.StreamResponse:
        """Sign the browser in or out, or else pass its call on with the key of its session."""
        route = f"{request.method} {request.path.removeprefix(f'{PATH}api/')}"
        if route == "POST session":
            return await self._sign_in(request, cookie_name)
        secret = request.cookies.get(cookie_name, "")
        if (key := self.sessions.key_of(secret)) is None:
            raise AwsError("SignedOut", "This browser is not signed in. Run `trainshed console`.", 401)
        if route == "DELETE session":
            self.sessions.close(secret)
            response = web.json_response({})
            response.del_cookie(cookie_name, path=PATH)
            return response
        if route == "GET session":
            return web.json_response({})
        return await self._call_api(request, key)

    async def _call_api(self, request: web.Request, key: Key) -> web.StreamResponse:
        route = self.api.find_route(request.method, path_parts(request, f"{PATH}api/"), for_browser=True)
        if route is None:
            raise NotFound(f"The console has no route {request.path}.", "Reload the page.")
        config = self.config.current
        try:
            authorize(key, f"trainshed:{route.operation}", route.access, job_key_allows=config.job_key_allows)
        except SignatureError as error:
            raise auth.refusal(error, Dialect.OWN) from None
        content = await body.collect(
            body.stream(request), limit_bytes=_MAX_BODY_BYTES, declared_bytes=request.content_length
        )
        call = Call(request=request, body=content, key=key, region=config.region)
        return await route.handler(call)

    async def _sign_in(self, request: web.Request, cookie_name: str) -> web.Response:
        """Exchange the ticket in the body for a session, and set a cookie with the session's secret."""
        reading = body.collect(
            body.stream(request), limit_bytes=_MAX_TICKET_BYTES, declared_bytes=request.content_length
        )
        try:
            ticket = await asyncio.wait_for(reading, _TICKET_TIMEOUT_S)
        except asyncio.TimeoutError:
            raise AwsError(
                "RequestTimeout", f"The ticket did not arrive within {_TICKET_TIMEOUT_S} seconds."
            ) from None
        secret = self.sessions.open(ticket.decode(errors="replace"))
        if secret is None:
            raise AwsError("SignedOut", "This link has been used, or is too old.", 401)
        response = web.json_response({})
        secure = request.headers["Origin"].startswith("https:")
        response.set_cookie(
            cookie_name, secret, max_age=SESSION_S, path=PATH, httponly=True, samesite="Strict", secure=secure
        )
        return response


def _check_origin(request: web.Request, host: str) -> None:
    """Raise unless one of our own pages sent the request. SameSite is not enough, since it ignores ports."""
    origin = request.headers.get("Origin")
    # Browsers leave Origin out of a GET to the same origin, and send it with every request that changes data.
    is_get_without_origin = origin is None and request.method == "GET"
    is_ours = is_get_without_origin or origin in (f"http://{host}", f"https://{host}")
    # "none" means that the user made the request, as by typing the address.
    is_from_elsewhere = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
    if is_from_elsewhere or not is_ours:
        raise AwsError("Forbidden", "The console takes requests from its own pages only.", 403)


def _cookie_name(host: str) -> str:
    """Return a name for this host and port. Cookies ignore ports, and each home has a service of its own."""
    return f"trainshed-{hashlib.sha256(host.encode(errors='replace')).hexdigest()[:8]}"


def _asset(request: web.Request, name: str) -> web.Response:
    """Answer with a page, a script or a style. They hold no data, so they need no session."""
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
    """Return each asset and its ETag. All are read at once, so that an upgrade cannot mix two releases."""
    folder = Path(__file__).with_name("assets")
    contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    return {name: (data, f'"{hashlib.sha256(data).hexdigest()[:16]}"') for name, data in contents.items()}
