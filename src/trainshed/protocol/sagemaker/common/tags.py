"""Converts between AWS's lists of tags and our dictionaries of them."""

from collections.abc import Iterable, Mapping

from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.validation.shapes import Document


def read_tags(request: Document) -> dict[str, str]:
    """Return the tags of a Create request. Raises InvalidRequest where AWS would."""
    return merge_tags({}, request.get("Tags", ()))


def merge_tags(existing: Mapping[str, str], listed: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Return the existing tags with the listed ones added. Raises InvalidRequest where AWS would."""
    added: dict[str, str] = {}
    for tag in listed:
        key = tag["Key"]
        if key in added:
            raise InvalidRequest(f"The tag key {key!r} is given twice.", hint="Tag keys must be unique.")
        if key.lower().startswith("aws:"):
            raise InvalidRequest(f"The tag key {key!r} starts with aws:, which AWS keeps for itself.")
        added[key] = tag["Value"]
    merged = {**existing, **added}
    limit = SAGEMAKER.shapes["TagList"].max
    if limit is not None and len(merged) > limit:
        raise InvalidRequest(
            f"A job or a resource can have {limit:.0f} tags, and this would make {len(merged)}.",
            hint="Delete some first.",
        )
    return merged


def list_tags(tags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def without_tags(request: Document) -> Document:
    """Return a copy of a Create request for Describe to echo. Only ListTags gives the tags."""
    return {name: value for name, value in request.items() if name != "Tags"}
