"""The routes that list endpoints, describe one, and send it the console's requests."""

import re
import time
from dataclasses import dataclass

from msgspec import Struct

from trainshed.model.errors import TrainshedError
from trainshed.model.inference.endpoints.records import Endpoint
from trainshed.service.commands.endpoint_summaries import EndpointSummaries, find_endpoint
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.serving.errors import InvocationError
from trainshed.service.serving.proxy import Invocation, invoke
from trainshed.wire.api.parameters import Answer, read_body
from trainshed.wire.http.call import Call

_MAX_SHOWN_BYTES = 100_000
# Any short text of printable ASCII.
_MEDIA_TYPE = re.compile(r"[ -~]{1,200}")
# The content types that the console may send. A model's handler may unpickle others, such as NumPy's, which runs
# code from the request. A signed-in browser is not allowed to run new code.
_TEXT_TYPE = re.compile(r"text/[\w.+-]+|application/(json|jsonlines|x-text)")


class _TextRequest(Struct):
    """What the console asks to send to an endpoint. An optional field that is empty has not been chosen."""

    body: str
    content_type: str
    accept: str = ""
    variant: str = ""
    target_model: str = ""


@dataclass
class EndpointRoutes:
    """Lists, describes and tries endpoints."""

    config: LiveConfig
    endpoints: Endpoints
    endpoint_summaries: EndpointSummaries

    async def list_endpoints(self, call: Call) -> Answer:
        """Return every endpoint, newest first."""
        endpoints = reversed(self.endpoints.all())
        return {
            "now": time.time(),
            "endpoints": [self.endpoint_summaries.summarize(each) for each in endpoints],
        }

    async def details(self, call: Call) -> Answer:
        return self.endpoint_summaries.details(self._named_endpoint(call), call.key)

    async def send_text(self, call: Call) -> Answer:
        """Invoke the endpoint with a text, and return the start of its answer as text, or else its error."""
        endpoint = self._named_endpoint(call)
        asked = read_body(call, _TextRequest)
        if not _TEXT_TYPE.fullmatch(asked.content_type):
            raise TrainshedError(
                "The console sends only text/* and JSON.", "`trainshed invoke` sends any content type."
            )
        if endpoint.shown.asynchronous:  # `shown` is its live deployment, or else the one that was tried.
            raise TrainshedError("The endpoint is asynchronous.", "Call InvokeEndpointAsync.")
        headers = {"Content-Type": asked.content_type}
        if asked.accept:
            if not _MEDIA_TYPE.fullmatch(asked.accept):
                raise TrainshedError("Accept is not a content type.", "Write it as application/json.")
            headers["Accept"] = asked.accept
        body = asked.body.encode()
        invocation = Invocation(
            body=lambda: body,  # It is called again if the request goes on to another replica.
            size_bytes=len(body),
            headers=headers,
            timeout_s=self.config.current.invocation_timeout_s,
            target_variant=asked.variant or None,
            target_model=asked.target_model or None,
        )
        started_at = time.monotonic()
        try:
            async with invoke(
                self.endpoints.routers[endpoint.name], self.endpoints.traffic, invocation
            ) as answer:
                content = await answer.read()
        except InvocationError as error:
            return {"error": error.code, "text": error.message}
        return {
            "error": None,
            "text": content[:_MAX_SHOWN_BYTES].decode(errors="replace"),
            "is_cut": len(content) > _MAX_SHOWN_BYTES,
            "size_bytes": len(content),
            "content_type": answer.response.headers.get("Content-Type"),
            "variant": answer.variant.name,
            "took_s": time.monotonic() - started_at,
        }

    def _named_endpoint(self, call: Call) -> Endpoint:
        return find_endpoint(self.endpoints, call.name, call.key)
