"""Fits a step's Arguments to the shapes of its Create request.

A shape is a type in botocore's model. A pipeline's definition is looser than a request: a number may stand where the
request has a text, and the other way round. `fit_arguments` converts such values. It runs when a step starts, and
earlier on Arguments that still hold expressions such as {"Get": "Parameters.Epochs"}, so that a wrong literal is
found before anything runs.
"""

from collections.abc import Callable
from typing import Any

from trainshed.model.pipelines.definition import blaming
from trainshed.model.pipelines.expressions import function_of
from trainshed.model.pipelines.values import PipelineError, ValueType, convert, shown, unknown_name
from trainshed.protocol.sagemaker.common.fields import is_local_instance_type
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.pipelines.step_apis import StepApi
from trainshed.protocol.validation.shapes import Document, Shape, broken_constraints

VALUE_TYPES: dict[str, ValueType] = {
    "string": "String",
    "integer": "Integer",
    "long": "Integer",
    "float": "Float",
    "double": "Float",
    "boolean": "Boolean",
}
# The execution's role stands in for these.
ROLE_FIELDS = ("RoleArn", "ExecutionRoleArn")

# It is given an expression and the shape of its place. It returns what is to stand there, or raises PipelineError.
ExpressionHandler = Callable[[Any, Shape], Any]


def fit_arguments(
    api: StepApi, arguments: Document, on_expression: ExpressionHandler | None = None
) -> Document:
    """Return the Arguments with each value in the type that the request needs. Raises PipelineError.

    Each expression goes to `on_expression`. The field with the name of what the step creates, such as TrainingJobName,
    is left out, since the execution uses it only as the start of the real name.
    """
    shape = SAGEMAKER.shapes[f"@{api.create}"]  # The shape of a request, such as "@CreateTrainingJob".
    unnamed = {field: value for field, value in arguments.items() if field != api.name_field}
    fitter = _Fitter(on_expression)
    return fitter.structure(shape, unnamed, prefix="", supplied=(api.name_field, *ROLE_FIELDS))


class _Fitter:
    """One pass over a step's Arguments."""

    def __init__(self, on_expression: ExpressionHandler | None) -> None:
        self._on_expression = on_expression

    def structure(
        self, shape: Shape, given: Document, prefix: str, supplied: tuple[str, ...] = ()
    ) -> Document:
        """Return a fitted structure. `supplied` are the required members that the execution fills in.

        `prefix` is the structure's path for errors, such as "ResourceConfig.".
        """
        fitted = {}
        for member, value in given.items():
            if member not in shape.members:
                fitted[member] = value  # It may be newer than our model. The operation gives a notice.
                continue
            member_shape = SAGEMAKER.shapes[shape.members[member].shape]
            is_optional = member not in shape.required
            # An empty parameter is the only way in which a definition can leave a field out.
            is_blank = value == "" and is_optional and _refuses_empty_text(member_shape)
            if value is not None and not is_blank:
                fitted[member] = self._value(member_shape, value, prefix + member)
        for member in shape.required:
            if member not in fitted and member not in supplied:
                unknown = [each for each in given if each not in shape.members]
                hint = f"It has {shown(unknown[0])}, which is no field." if unknown else ""
                raise PipelineError(f"{prefix}{member} is missing.", hint)
        return fitted

    def _value(self, shape: Shape, value: Any, path: str) -> Any:
        with blaming(path):  # Puts the path before the message of a PipelineError.
            if self._on_expression and function_of(value):  # The value is an expression.
                return self._on_expression(value, shape)
            if shape.type in VALUE_TYPES:
                return _fit_plain_value(value, shape)
            if shape.type in ("list", "map", "structure"):
                _require_collection(value, shape)
        if shape.member:  # A list.
            item_shape = SAGEMAKER.shapes[shape.member.shape]
            return [self._value(item_shape, item, f"{path}[{index}]") for index, item in enumerate(value)]
        if shape.value:  # A map.
            item_shape = SAGEMAKER.shapes[shape.value.shape]
            present = {key: item for key, item in value.items() if item is not None}
            return {key: self._value(item_shape, item, f"{path}.{key}") for key, item in present.items()}
        if shape.type == "structure":
            return self.structure(shape, value, f"{path}.")
        return value


def _refuses_empty_text(shape: Shape) -> bool:
    return shape.type != "string" or any(broken_constraints(shape, ""))


def _require_collection(value: object, shape: Shape) -> None:
    if not isinstance(value, list if shape.type == "list" else dict):
        raise PipelineError(f"A {shape.type} is needed, and {shown(value)} is none.")


def _fit_plain_value(value: object, shape: Shape) -> object:
    fitted = convert(value, VALUE_TYPES[shape.type])
    if isinstance(fitted, str) and (is_local_instance_type(fitted) or fitted.startswith("file://")):
        return fitted  # These go beyond AWS's model. The operation knows where they may stand.
    if shape.enum and fitted not in shape.enum:
        raise unknown_name("choice", fitted, shape.enum)
    for constraint in broken_constraints(shape, fitted):  # Only the first is reported.
        raise PipelineError(f"{shown(fitted)} is not allowed. {constraint}.")
    return fitted
