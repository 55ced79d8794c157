"""The properties that Search knows: those of botocore's shape for each type of result.

A property is named by its dotted path, such as `Status.PrimaryStatus`. A few have shorter names, as on AWS:
`Tags.KEY`, `Parameters.NAME`, `Metrics.NAME` and `Metrics.NAME.Max`. `property_values` lists what a document
holds under those names, for the index, and `find_property` checks a name that a request uses.

A shape is botocore's description of a type. That of a structure has `members`, that of a list has a `member` for its
items, and that of a map has a `value`. A document is one result, such as a training job as Describe gives it.
"""

import difflib
from collections.abc import Iterator
from typing import Any, NamedTuple

from trainshed.model.experiments.search import PropertyValue, Value, as_number, is_finite_number
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.validation.shapes import Document

STATISTICS = ("Min", "Max", "Avg", "StdDev", "Last", "Count")
_CASELESS_ENDINGS = ("ExperimentName", "TrialName", "TrialComponentName", "RunName", "Arn")
# These repeat other documents, and change when those do.
_NOT_INDEXED = ("SourceDetail", "TrialComponentSummaries")
# The shapes that hold values under names that the user chose.
_TAGS = "TagList"
_PARAMETERS = "TrialComponentParameters"
_METRICS = "TrialComponentMetricSummaries"
_HYPERPARAMETERS = "HyperParameters"
# The field of a training job that `Metrics.NAME` reads.
_FINAL_METRICS = "FinalMetricDataList"


class Property(NamedTuple):
    """A property that a request may ask about."""

    name: str  # As the index has it.
    type: str  # That of its shape in botocore, or "any" where a value may be a number or a text.
    list_name: str | None = None  # The outermost list on its path.

    @property
    def has_children(self) -> bool:
        return self.type in ("structure", "list", "map")

    def indexed(self, text: str) -> str:
        """Return a value of this property as the index has it.

        ARNs, and the names of experiments and their parts, are in lower case there, so that any case matches.
        """
        if self.type == "string" and self.name.endswith(_CASELESS_ENDINGS):
            return text.lower()
        return text


def find_property(shape_name: str, name: str) -> Property:
    """Return the property of a type of result that a dotted name stands for. Raises InvalidRequest."""
    parts = name.split(".")
    if parts[0] in _NOT_INDEXED and parts[0] in SAGEMAKER.shapes[shape_name].members:
        raise InvalidRequest(
            f"trainshed cannot search by {parts[0]}.",
            "Search for the jobs or the trial components themselves.",
        )
    # A training job has no field Metrics. `Metrics.NAME` stands for the final value of that metric.
    if parts[0] == "Metrics" and _FINAL_METRICS in SAGEMAKER.shapes[shape_name].members:
        return Property(name, "double" if len(parts) > 1 else "map")
    # Go down through the shapes, one part of the name at a time, until the end or a name that the user chose.
    list_name = None
    for depth, part in enumerate(parts):
        if shape_name == _METRICS:
            rest = parts[depth:]  # A metric's name, which may have dots, and perhaps a statistic.
            is_statistic = len(rest) > 1 and rest[-1] in STATISTICS
            return Property(name if is_statistic else f"{name}.Last", "double")
        if shape_name in (_TAGS, _PARAMETERS, _HYPERPARAMETERS):
            return Property(name, "any", list_name)
        shape = SAGEMAKER.shapes[shape_name]
        if shape.value:  # A map. Its keys may have dots, so the rest of the name cannot be checked.
            holds_structures = SAGEMAKER.shapes[shape.value.shape].type == "structure"
            return Property(name, "structure" if holds_structures else "any", list_name)
        if shape.member:  # A list. The name goes on in its items.
            list_name = list_name or ".".join(parts[:depth])
            shape = SAGEMAKER.shapes[shape.member.shape]
        if part not in shape.members:
            near = difflib.get_close_matches(part, shape.members, n=1)
            hint = f"Did you mean {'.'.join([*parts[:depth], *near])}?" if near else ""
            raise InvalidRequest(f"Unknown property name: {name}.", hint)
        shape_name = shape.members[part].shape
    return Property(name, SAGEMAKER.shapes[shape_name].type, list_name)


def property_values(shape_name: str, document: Document) -> Iterator[PropertyValue]:
    """Yield all the values of a document that Search can ask about."""
    members = SAGEMAKER.shapes[shape_name].members
    for name, content in document.items():
        if name in members and name not in _NOT_INDEXED:
            yield from _values(members[name].shape, content, name, element=None)
    for metric in document.get(_FINAL_METRICS, ()):
        yield PropertyValue(f"Metrics.{metric['MetricName']}", metric["Value"])


def _values(shape_name: str, content: Any, name: str, element: int | None) -> Iterator[PropertyValue]:
    """Yield the values in one part of a document.

    `name` is the dotted path to that part. `element` is the position in the outermost list on the path, or None
    until the path has passed a list. It tells which values come from the same item of that list.
    """
    shape = SAGEMAKER.shapes[shape_name]
    if content is None:
        return
    if shape_name in (_TAGS, _PARAMETERS, _METRICS, _HYPERPARAMETERS):
        for key, value in _named_values(shape_name, content):
            yield PropertyValue(f"{name}.{key}", value, element or 0)
    elif shape.member:  # A list.
        for position, item in enumerate(content):
            yield from _values(shape.member.shape, item, name, position if element is None else element)
    elif shape.value:  # A map.
        for key, item in content.items():
            if isinstance(item, str):
                # The text keeps its case, even if the user's key ends in a word such as "Arn".
                yield PropertyValue(f"{name}.{key}", item, element or 0)
            else:
                yield from _values(shape.value.shape, item, f"{name}.{key}", element)
    elif shape.members:  # A structure.
        for key, item in content.items():
            if key in shape.members:
                yield from _values(shape.members[key].shape, item, f"{name}.{key}", element)
    elif isinstance(content, bool):
        yield PropertyValue(name, "true" if content else "false", element or 0)
    elif isinstance(content, str):
        yield PropertyValue(name, Property(name, "string").indexed(content), element or 0)
    elif is_finite_number(content):
        yield PropertyValue(name, float(content), element or 0)


def _named_values(shape_name: str, content: Any) -> Iterator[tuple[str, Value]]:
    """Yield the names and values of tags, parameters, metrics' statistics or hyperparameters."""
    if shape_name == _TAGS:
        for tag in content:
            yield tag["Key"], tag["Value"]
    elif shape_name == _PARAMETERS:
        for name, parameter in content.items():
            yield name, parameter.get("NumberValue", parameter.get("StringValue"))
    elif shape_name == _METRICS:
        for metric in content:
            for statistic in STATISTICS:
                if statistic in metric:
                    yield f"{metric['MetricName']}.{statistic}", metric[statistic]
    else:
        for name, text in content.items():
            # A hyperparameter that spells a number is both. The number comes first, so it decides the order.
            if (number := as_number(text)) is not None:
                yield name, number
            yield name, text
