"""The one HTTP endpoint, which serves every API.

An AWS signature names the service that it is for, such as `s3`, and that decides where a request goes:

1. `handle` reads the signature's fields. They are called the claim, since nothing is checked yet.
2. `_dispatch` finds the key that the claim names, and checks the signature with it.
3. That AWS service's API, from `apis.py`, finds the route, and `rights.authorize` checks the key against that.
4. The route's handler answers. `handle` turns any exception into an error in the caller's protocol.

Only the health check, the console and Prometheus's scrapes need no signature.
"""

import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from trainshed.protocol.signatures import verify as sigv4
from trainshed.protocol.signatures.verify import Message, SignatureError, SignatureFields
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.results.ownership import ObjectGuard
from trainshed.store.keys import Key
from trainshed.store.store import Store
from trainshed.wire.apis import Apis
from trainshed.wire.http import auth, body, errors, rights
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.connections import LimitedSite, http_log, track_requests
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3 import routes as s3
from trainshed.wire.s3.output_encryption import with_output_encryption

_KEEP_ALIVE_S = 3630  # How long an idle connection stays open: just over an hour, as in aiohttp's default.
_MAX_LINE_BYTES = 32 << 10
_READ_BUFFER_BYTES = 256 << 10
_SHUTDOWN_GRACE_S = 1.0


@dataclass
class Dispatcher:
    """Checks each request, and passes it to its handler."""

    store: Store
    config: LiveConfig
    ledger: Ledger
    apis: Apis

    async def scrape(self, request: web.Request) -> web.StreamResponse:
        """Answer a request for Prometheus metrics, which has either a signature or a scraper's token."""
        is_signed = request.headers.get("Authorization", "").startswith("AWS4")
        if is_signed:
            return await self.handle(request)
        return self.apis.handlers.prometheus.answer_scraper(request)

    async def console(self, request: web.Request) -> web.StreamResponse:
        """Answer a request for the console. Browsers cannot sign, so it makes its own checks."""
        from trainshed.wire.console.routes import HEADERS

        try:
            response = await self.apis.console.handle(request)
        except Exception as error:
            request_id = str(uuid.uuid4())
            dialect = errors.Dialect.OWN
            if request.writer.output_size:  # Part of the answer has been sent.
                return _cut_off(request, error, request_id)
            response = errors.error_response(
                errors.as_aws_error(error, dialect, request_id), dialect, request, request_id
            )
        if not response.prepared:
            response.headers.update(HEADERS)
        return response

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Answer a signed request, and spell any error as the caller's protocol does."""
        if (
            request.raw_path == "/"
            and request.headers.get("Accept", "").startswith("text/html")
            and "Authorization" not in request.headers
        ):
            return await self.console(request)  # Somebody has opened the endpoint in a browser.
        request_id = str(uuid.uuid4())
        claim = None
        try:
            message = auth.message_of(request)
            claim = sigv4.read_claim(message)
            response = await self._dispatch(request, message, claim, request_id)
        except Exception as error:
            if request.writer.output_size:  # Part of the answer has been sent.
                return _cut_off(request, error, request_id)
            dialect = errors.dialect_of(request, claim.service if claim else None)
            if isinstance(error, SignatureError):
                failure = auth.refusal(error, dialect)
            else:
                failure = errors.as_aws_error(error, dialect, request_id)
            response = errors.error_response(failure, dialect, request, request_id)
        if not response.prepared:
            is_s3 = claim is not None and claim.service == "s3"
            response.headers["x-amz-request-id" if is_s3 else "x-amzn-RequestId"] = request_id
            if body.waits_for_continue(request) and not request.content.is_eof():
                # We are answering without having asked for the body, so the client will never send it. On an
                # open connection, its next request would be mistaken for that body.
                response.force_close()
        return response

    async def _dispatch(
        self, request: web.Request, message: Message, claim: SignatureFields | None, request_id: str
    ) -> web.StreamResponse:
        """Check the caller's key and rights, and run the handler of the request's route."""
        if claim is not None and claim.service != "s3" and claim.service not in self.apis.route_finders:
            # This comes before the key is looked at, since such a call often carries the user's own AWS key.
            raise AwsError(
                "UnsupportedService",
                f"trainshed does not serve the AWS service {claim.service}. To let its calls through to AWS,"
                f" start the program with `trainshed run --pass-through {claim.service}`.",
            )
        claim, key = auth.identify(claim, self.store.keys)
        if claim.service == "s3":
            return await self._answer_s3(request, message, claim, key, request_id)
        if claim.service == "sagemaker" and message.url_path.startswith("/endpoints/"):
            from trainshed.wire.sagemaker import runtime_api

            # This request invokes an endpoint. Its body counts towards a limit on the memory of all invocations.
            with runtime_api.room_for_body(request):
                content = await auth.read_verified(request, message, claim, key, runtime_api.MAX_BODY_BYTES)
                return await self._run_route(
                    self.apis.runtime.route, request, content, claim, key, request_id
                )
        content = await auth.read_verified(request, message, claim, key, auth.MAX_BODY_BYTES)
        find_route = self.apis.route_finders[claim.service]
        return await self._run_route(find_route, request, content, claim, key, request_id)

    async def _run_route(
        self,
        find_route: Callable[[Call], Route],
        request: web.Request,
        content: bytes,
        claim: SignatureFields,
        key: Key,
        request_id: str,
    ) -> web.StreamResponse:
        """Find the route of a request whose signature is checked, and run its handler if the key has the right."""
        config = self.config.current
        region = claim.region or config.region
        call = Call(request=request, body=content, key=key, region=region, request_id=request_id)
        route = find_route(call)
        rights.authorize(
            key, f"{claim.service}:{route.operation}", route.access, job_key_allows=config.job_key_allows
        )
        return await route.handler(call)

    async def _answer_s3(
        self,
        request: web.Request,
        message: Message,
        claim: SignatureFields,
        key: Key,
        request_id: str,
    ) -> web.StreamResponse:
        """Answer an S3 request. Its body is checked while it is stored, and its method decides its access class."""
        config = self.config.current
        payload_sha256 = auth.verify_streamed(message, claim, key)
        access = s3.access_of(request.method)
        rights.authorize(key, f"s3:{request.method}", access, job_key_allows=config.job_key_allows)
        # A job's upload to a linked bucket may need the encryption headers that SageMaker would send.
        message = await with_output_encryption(self.store.objects, self.ledger, key, message)
        return await s3.handle(
            self.store.objects,
            request,
            message,
            guard=ObjectGuard(self.store.results, key),
            chunk_signatures=sigv4.ChunkSignatures(claim, key.secret),
            payload_sha256=payload_sha256,
            default_region=config.region,
            request_id=request_id,
        )


async def serve(dispatcher: Dispatcher, sock: socket.socket) -> web.BaseRunner:
    """Start answering on a bound socket. `await runner.cleanup()` stops it."""
    app = web.Application(middlewares=[track_requests])
    app.router.add_get("/_trainshed/health", _health)
    app.router.add_get("/_trainshed/metrics", dispatcher.scrape)
    app.router.add_route(
        "*", "/_trainshed/console{path:(/.*)?}", dispatcher.console, expect_handler=_defer_continue
    )
    # An object's key may hold a line break, which a plain `.*` would not match.
    app.router.add_route("*", "/{path:(?s:.*)}", dispatcher.handle, expect_handler=_defer_continue)
    runner = web.AppRunner(
        app,
        logger=http_log,
        access_log=None,
        # An object that is sent with Content-Encoding: gzip is stored as it came.
        auto_decompress=False,
        keepalive_timeout=_KEEP_ALIVE_S,
        max_line_size=_MAX_LINE_BYTES,
        max_field_size=_MAX_LINE_BYTES,
        read_bufsize=_READ_BUFFER_BYTES,
        shutdown_timeout=_SHUTDOWN_GRACE_S,
    )
    await runner.setup()
    await LimitedSite(runner, sock).start()
    return runner


async def _health(_request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _defer_continue(_request: web.Request) -> None:
    """Do nothing when a client sends `Expect: 100-continue`, which asks for leave to send its body.

    `body.stream` gives that leave later, when the body is read. So a client that is refused never sends its body.
    """


def _cut_off(request: web.Request, error: Exception, request_id: str) -> web.StreamResponse:
    """Break the connection, which alone can tell the client of a failure once part of the answer has gone out."""
    if not isinstance(error, ConnectionError):
        errors.as_aws_error(error, errors.Dialect.S3, request_id)  # Only to log it.
    if request.transport is not None:
        request.transport.abort()
    return web.Response(status=500)
