"""AWS's query protocol, as IAM and STS speak it: a request is a form that names an `Action`, and the answer is XML."""

from collections.abc import Callable, Mapping
from urllib.parse import parse_qsl

from aiohttp import web

from trainshed.service.access import Access
from trainshed.wire.http.call import Call, Route
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.xml import xml_response

Form = Mapping[str, str]
Action = Callable[[Call, Form], Mapping[str, object]]  # A handler, which returns the members of the result.

_MAX_FIELDS = 10_000


def route(call: Call, actions: Mapping[str, tuple[Access, Action]], *, service: str, namespace: str) -> Route:
    """Return the route of the action that the form names. Refuses one that is not served.

    `actions` has the access class and the handler of each action, by name. `service`, such as "iam", is for the
    message of a refusal, and `namespace` is the XML namespace of the answers.
    """
    form = read_form(call)
    name = form.get("Action", "")
    if name not in actions:
        raise AwsError(
            "InvalidAction",
            f"trainshed does not serve {service}:{name}, only {', '.join(actions)}. To let {service} calls"
            f" through to AWS, start the program with `trainshed run --pass-through {service}`.",
        )
    access, action = actions[name]

    async def answer(call: Call) -> web.Response:
        content = {f"{name}Result": action(call, form), "ResponseMetadata": {"RequestId": call.request_id}}
        return xml_response(f"{name}Response", content, namespace=namespace)

    return Route(name, access, answer)


def read_form(call: Call) -> dict[str, str]:
    """Return the fields of the query string and of the body."""
    try:
        fields = parse_qsl(
            call.body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS
        )
    except ValueError:
        raise AwsError(
            "MalformedQueryString", f"The body must be a UTF-8 form of at most {_MAX_FIELDS} fields."
        ) from None
    return {**call.request.query, **dict(fields)}


def members(form: Form, name: str) -> list[str]:
    """Return the items of a list of plain values, which a form spells `NAME.member.1`, `NAME.member.2` and so on."""
    items: list[str] = []
    while (item := form.get(f"{name}.member.{len(items) + 1}")) is not None:
        items.append(item)
    return items
