"""Applies a CreateTrialComponent or UpdateTrialComponent request to a component's record."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from trainshed.model.experiments.records import ComponentFile, TrialComponent
from trainshed.model.experiments.search import is_finite_number
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.validation.shapes import Document

T = TypeVar("T")
# The members of a request that are copied as they are, each with the record's field that takes it.
_PLAIN_FIELDS = {"DisplayName": "display_name", "StartTime": "started_at", "EndTime": "ended_at"}


def component_changes(component: TrialComponent, request: Document) -> dict[str, Any]:
    """Return the fields of the record that a request changes, with their new values. Raises InvalidRequest.

    Parameters and artifacts are merged by name, since a job and the script that submits it may both update a component.
    """
    changes = {field: request[member] for member, field in _PLAIN_FIELDS.items() if member in request}
    if "Status" in request:
        changes["primary_status"] = request["Status"].get("PrimaryStatus")
        changes["status_message"] = request["Status"].get("Message")
    changes["parameters"] = _merged(component.parameters, request, "Parameters", _parameter)
    changes["inputs"] = _merged(component.inputs, request, "InputArtifacts", _file)
    changes["outputs"] = _merged(component.outputs, request, "OutputArtifacts", _file)
    return changes


def _merged(
    existing: Mapping[str, T], request: Document, member: str, read: Callable[[str, Document], T]
) -> dict[str, T]:
    """Return `existing` with the request's changes. Raises InvalidRequest if that is more entries than AWS allows.

    If `member` is "Parameters", the entries of `Parameters` are added, and those in `ParametersToRemove` are removed.
    """
    merged = dict(existing)
    for name, entry in request.get(member, {}).items():
        merged[name] = read(name, entry)
    for name in request.get(f"{member}ToRemove", ()):
        merged.pop(name, None)
    # The limit comes from botocore's model, where we file an operation's request under "@" and its name.
    shape_name = SAGEMAKER.shapes["@UpdateTrialComponent"].members[member].shape
    limit = SAGEMAKER.shapes[shape_name].max
    if limit is not None and len(merged) > limit:
        raise InvalidRequest(
            f"A trial component can have {limit:.0f} {member}, and this would make {len(merged)}."
        )
    return merged


def _parameter(name: str, entry: Document) -> float | str:
    number = entry.get("NumberValue")
    text = entry.get("StringValue")
    if is_finite_number(number) and text is None:
        return float(number)
    if isinstance(text, str) and number is None:
        return text
    raise InvalidRequest(f"The parameter {name!r} needs either a StringValue or a finite NumberValue.")


def _file(_name: str, entry: Document) -> ComponentFile:
    """Return an artifact's record. It takes a name only because `_merged` passes one."""
    return ComponentFile(entry["Value"], entry.get("MediaType"))
