"""Reads a form of AWS's query protocol as the document that the JSON protocol would have sent.

Older clients call CloudWatch this way. A form is flat: `Dimensions.member.1.Name=x` stands for
`{"Dimensions": [{"Name": "x"}]}`, and every value is a text.
"""

from collections.abc import Mapping
from datetime import datetime, timezone

from trainshed.protocol.errors import MalformedRequest
from trainshed.protocol.validation.shapes import ServiceModel, Shape


def form_document(model: ServiceModel, operation: str, form: Mapping[str, str]) -> object:
    """Return the form as a document, which is still to be checked against the model."""
    # A shape is a type in botocore's model. That of an operation's request is named `@OPERATION`.
    return _read(model.shapes, f"@{operation}", form, path="") or {}


def _read(shapes: Mapping[str, Shape], name: str, form: Mapping[str, str], path: str) -> object:
    """Return the value of the shape `name` that the form has at a dotted path, or None if it has none."""
    shape = shapes[name]
    if shape.type == "structure":
        prefix = f"{path}." if path else ""
        fields = {
            field: _read(shapes, ref.shape, form, prefix + field) for field, ref in shape.members.items()
        }
        return {field: value for field, value in fields.items() if value is not None} or None
    if shape.member is not None:
        # The shape is a list, whose items are at PATH.member.1, PATH.member.2 and so on.
        items: list[object] = []
        while True:
            item = _read(shapes, shape.member.shape, form, f"{path}.member.{len(items) + 1}")
            if item is None:
                return items or None
            items.append(item)
    if path not in form:
        return None
    try:
        return _scalar(shape.type, form[path])
    except (ValueError, KeyError, OverflowError):
        raise MalformedRequest(f"{path} is not a valid {shape.type}: {form[path][:100]!r}.") from None


def _scalar(kind: str, text: str) -> object:
    if kind == "timestamp":
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    if kind == "boolean":
        return {"true": True, "false": False}[text]
    if kind in ("integer", "long"):
        return int(text)
    if kind in ("float", "double"):
        return float(text)
    return text
