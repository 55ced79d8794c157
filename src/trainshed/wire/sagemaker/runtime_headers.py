"""The headers of SageMaker's runtime API: which are refused, which reach the container, and which go back.

That API has its parameters in headers, since the body is the model's input. `runtime_api.py` serves it.
"""

from collections.abc import Mapping

from trainshed.service.serving.errors import InvalidInvocation
from trainshed.service.serving.proxy import CUSTOM_ATTRIBUTES, OpenAnswer
from trainshed.wire.http.call import Call

MAX_HEADER_LENGTH = 1024

PREFIX = "X-Amzn-SageMaker-"
INFERENCE_ID = f"{PREFIX}Inference-Id"
TARGET_MODEL = f"{PREFIX}Target-Model"
_VARIANT = "x-Amzn-Invoked-Production-Variant"  # Tells the client which variant of the endpoint answered.
# The headers that ask for a feature which trainshed lacks, each with that feature's name.
_UNSERVED_HEADERS = {
    f"{PREFIX}Inference-Component": "inference components",
    f"{PREFIX}Session-Id": "stateful sessions",
    f"{PREFIX}Enable-Explanations": "explanations",
}

# Each table below has the request's headers that reach the container, each with the name that it has there.
_PASSED_BY_ALL = {
    CUSTOM_ATTRIBUTES: CUSTOM_ATTRIBUTES,
    INFERENCE_ID: INFERENCE_ID,
    TARGET_MODEL: TARGET_MODEL,
    f"{PREFIX}Prefix-Aware-Id": f"{PREFIX}Prefix-Aware-Id",
}
# InvokeEndpoint, InvokeEndpointWithResponseStream and InvokeEndpointAsync spell Content-Type and Accept differently.
PASSED_BY_INVOKE = {**_PASSED_BY_ALL, "Content-Type": "Content-Type", "Accept": "Accept"}
PASSED_BY_STREAM = {**_PASSED_BY_ALL, "Content-Type": "Content-Type", f"{PREFIX}Accept": "Accept"}
PASSED_BY_ASYNC = {**_PASSED_BY_ALL, f"{PREFIX}Content-Type": "Content-Type", f"{PREFIX}Accept": "Accept"}


def refuse_unserved_features(call: Call) -> None:
    """Raise InvalidInvocation if a header asks for a feature that trainshed lacks."""
    for header, feature in _UNSERVED_HEADERS.items():
        if header in call.request.headers:
            raise InvalidInvocation(f"trainshed does not serve {feature}.", "Leave that parameter out.")


def request_header(call: Call, name: str) -> str | None:
    """Return a header of the request, or None. Raises InvalidInvocation if it is too long or not ASCII."""
    value = call.request.headers.get(name)
    if value is not None and (len(value) > MAX_HEADER_LENGTH or not value.isascii()):
        raise InvalidInvocation(
            f"The header {name} must be ASCII, and {MAX_HEADER_LENGTH} characters at most."
        )
    return value


def passed_headers(call: Call, passed: Mapping[str, str]) -> dict[str, str]:
    """Return the headers for the container. `passed` is one of the `PASSED_BY_` tables."""
    headers = {}
    for name, name_in_container in passed.items():
        value = request_header(call, name)
        if value is not None:
            headers[name_in_container] = value
    return headers


def answer_headers(call: Call, answer: OpenAnswer, *, content_type_header: str) -> dict[str, str]:
    """Return the headers for the client, who gets the container's Content-Type as `content_type_header`."""
    headers = {_VARIANT: answer.variant.name, "x-amzn-RequestId": call.request_id}
    from_container = answer.response.headers
    if "Content-Type" in from_container:
        headers[content_type_header] = from_container["Content-Type"]
    if CUSTOM_ATTRIBUTES in from_container:
        headers[CUSTOM_ATTRIBUTES] = from_container[CUSTOM_ATTRIBUTES]
    return headers
