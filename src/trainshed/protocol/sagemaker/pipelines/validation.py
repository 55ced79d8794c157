"""Finds the mistakes in a pipeline's definition that can be seen before anything runs.

Creating or updating a pipeline calls `validate_definition`. It refuses only what could never work: anything that
depends on a value not yet known is left to start_check.py, or to the step.

An expression, such as `{"Get": "Parameters.Epochs"}`, stands for a value that is known only when the pipeline runs.
Its type can often be known now. A shape is a type in botocore's model of the SageMaker API, and types here have the
shapes' names, such as `string` and `structure`. The checks are that each expression names something that exists, and
that its type suits the place where it stands. `blaming(place)` puts the place before the message of any error.
"""

from contextlib import suppress
from typing import Any

from trainshed.model.pipelines.conditions import check_conditions
from trainshed.model.pipelines.definition import Definition, Step, blaming, duration_s, parse_definition
from trainshed.model.pipelines.expressions import (
    GET,
    JOIN,
    Path,
    Reference,
    check_form,
    expressions_in,
    function_of,
    parse_get,
)
from trainshed.model.pipelines.records import StepType
from trainshed.model.pipelines.values import PipelineError, ValueType, convert, unknown_name
from trainshed.model.pipelines.variables import VARIABLE_NAMES
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.pipelines.arguments import VALUE_TYPES, fit_arguments
from trainshed.protocol.sagemaker.pipelines.step_apis import STEP_APIS
from trainshed.protocol.validation.shapes import NUMBER_TYPES, Shape

_ROOTS = ("Parameters", "Steps", *VARIABLE_NAMES)  # The words with which a Get may start.
_MAX_REFERENCE_SHOWN = 200  # An error quotes at most so many characters of a Get.
# The type of shape for each type that a parameter or a step's output can be declared with.
_SHAPE_TYPES: dict[ValueType, str] = {
    "String": "string",
    "Integer": "integer",
    "Float": "float",
    "Boolean": "boolean",
}
_COLLECTIONS = ("structure", "map", "list")


def validate_definition(text: str) -> Definition:
    """Return the definition. Raises PipelineError, which names the step and the nearest valid name."""
    definition = parse_definition(text)
    checker = _Checker(definition)
    with blaming("PipelineExperimentConfig"):
        for expression in expressions_in(definition.experiment_config):
            check_form(expression)  # `parse_definition` does this only for the steps' expressions.
            checker.type_of(expression)
    for step in definition.steps.values():
        with blaming(f"Step {step.name!r}"):
            checker.check_step(step)
    return definition


class _Checker:
    """Checks the steps and the expressions of one definition."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def check_step(self, step: Step) -> None:
        """Raise PipelineError for the first mistake in the step."""
        for expression in step.expressions:
            self.type_of(expression)  # This raises for an unknown name.
        if step.type in STEP_APIS:  # The step calls a Create operation, and its Arguments are the request.
            fit_arguments(STEP_APIS[step.type], step.arguments, on_expression=self._check_fit)
        if step.type is StepType.CONDITION:
            check_conditions(step.arguments["Conditions"], stand_in=self._stand_in)
        if step.type is StepType.LAMBDA and not step.function_arn:
            raise PipelineError("A Lambda step needs a FunctionArn.")
        for file in step.property_files:
            _require_output(step, file.output_name)
        expiry = step.cache_config.expire_after
        if step.cache_config.enabled and expiry and not function_of(expiry):
            duration_s(expiry)  # This raises if it is not a duration.

    def type_of(self, expression: dict[str, Any]) -> str | None:
        """Return the type of an expression's result, or None if that is not known. Raises for an unknown name."""
        if JOIN in expression:
            return "string"
        if GET not in expression:  # A Std:JsonGet, whose result is whatever a file holds.
            return None
        reference = parse_get(expression[GET], self._definition.steps)
        with blaming(expression[GET][:_MAX_REFERENCE_SHOWN]):
            return self._type_of_reference(reference)

    def _type_of_reference(self, reference: Reference) -> str | None:
        """Return the type of what a Get names. `Steps.train.X` has the root Steps, the name train and the path X."""
        root, name, path = reference
        steps = self._definition.steps
        parameters = self._definition.parameters
        if root == "Steps":
            if name not in steps:
                raise unknown_name("step", name, steps)
            return _type_of_property(steps[name], path)
        if root == "Parameters":
            if name not in parameters:
                raise unknown_name("parameter", name, parameters)
            return _SHAPE_TYPES[parameters[name].type]
        if root not in VARIABLE_NAMES:
            raise unknown_name("kind of value named", root, _ROOTS)
        if name not in VARIABLE_NAMES[root]:
            raise unknown_name("variable", name, VARIABLE_NAMES[root])
        return "string"

    def _check_fit(self, expression: dict[str, Any], place: Shape) -> dict[str, Any]:
        """Return the expression as it is. Raises if no value of its type could fill a field of the shape `place`."""
        given = self.type_of(expression)
        if given is None:
            return expression
        name = expression.get(GET, "a Std:Join")
        if not _may_convert(given, place.type):
            raise PipelineError(f"The type {place.type} is needed, and {name} has the type {given}.")
        # Types alone cannot tell whether a text converts: "5" is a number and "many" is not. So if the expression
        # names a parameter, as `Parameters.Epochs` does, that parameter's default is tried.
        parameter_name = name.removeprefix("Parameters.")
        parameter = self._definition.parameters.get(parameter_name)
        if parameter and parameter.default_value and place.type in VALUE_TYPES:
            with blaming(f"The type {place.type} is needed, and {name} has the type {given}"):
                convert(parameter.default_value, VALUE_TYPES[place.type])
        return expression

    def _stand_in(self, expression: dict[str, Any]) -> object:
        """Return a value that compares as the expression's result will, or None if that is not known.

        A condition is tried with such values, which shows whether its two sides can be compared at all.
        """
        given = self.type_of(expression)
        if given in NUMBER_TYPES:
            return 0
        if given in _COLLECTIONS:
            return {expression[GET]: f"a {given}"}  # It cannot be ordered, and the error shows this text.
        return None


def _may_convert(given: str, needed: str) -> bool:
    """Return whether some value of the `given` type can stand where the `needed` type is."""
    types = {given, needed}
    if given == needed or types == {"structure", "map"}:  # In JSON, both of those are objects.
        return True
    if given in _COLLECTIONS or needed in _COLLECTIONS:
        return False
    is_boolean_and_number = "boolean" in types and (given in NUMBER_TYPES or needed in NUMBER_TYPES)
    return not is_boolean_and_number


def _type_of_property(step: Step, path: Path) -> str | None:
    """Return the type of one of a step's properties. Raises PipelineError if the step cannot have it."""
    if not path:
        return "structure"
    if step.type is StepType.CONDITION:
        _require_property(path[0], ["Outcome"])
        return None
    if step.type in (StepType.LAMBDA, StepType.CALLBACK):
        return _type_of_output_parameter(step, path)
    if step.type not in STEP_APIS:
        raise PipelineError(f"A {step.type.value} step has no properties.")
    if path[0] == "PropertyFiles":
        _require_property_file(step, ".".join(map(str, path[1:])))
        return "string"
    return _type_of_response_field(step, path)


def _type_of_output_parameter(step: Step, path: Path) -> str:
    """Return the type of a Lambda or Callback step's property, such as `OutputParameters['score']`."""
    _require_property(path[0], ["OutputParameters"])
    if len(path) == 1:
        return "map"
    outputs = {each.output_name: each.output_type for each in step.output_parameters}
    if path[1] not in outputs:
        raise unknown_name("output", path[1], outputs)
    return _SHAPE_TYPES[outputs[str(path[1])]]


def _require_property_file(step: Step, name: str) -> None:
    names = [file.property_file_name for file in step.property_files]
    if name not in names:
        raise unknown_name("property file", name, names)


def _type_of_response_field(step: Step, path: Path) -> str:
    """Return the type of a property that is a field of a response, such as DescribeTrainingJob's."""
    # An output can be chosen by its name, as in `ProcessingOutputConfig.Outputs['train'].S3Output.S3Uri`.
    if path[:2] == ("ProcessingOutputConfig", "Outputs") and len(path) > 2 and isinstance(path[2], str):
        _require_output(step, path[2])
    members = {}
    for shape_name in STEP_APIS[step.type].property_shapes:
        members.update(SAGEMAKER.shapes[shape_name].members)
    return _shape_at(Shape("structure", members), path).type


def _shape_at(shape: Shape, path: Path) -> Shape:
    """Return the shape that a path of members, keys and indexes leads to. Raises PipelineError if there is none."""
    for part in path:
        if shape.type == "structure":
            _require_property(part, list(shape.members))
            inner = shape.members[str(part)]
        elif item := shape.member or shape.value:  # The shape of a list's items, or of a map's values.
            inner = item
        else:
            raise PipelineError(f"A {shape.type} has no part {part!r}.")
        shape = SAGEMAKER.shapes[inner.shape]
    return shape


def _require_property(name: str | int, known: list[str]) -> None:
    if name not in known:
        raise unknown_name("property", name, known)


def _require_output(step: Step, name: str) -> None:
    """Raise unless a processing step has this output. Outputs that expressions give are not known yet."""
    config = step.arguments.get("ProcessingOutputConfig") or {}
    if function_of(config):
        return
    # An expression in the place of the list or of an item raises one of these.
    with suppress(TypeError, KeyError, AttributeError):
        names = [output["OutputName"] for output in config.get("Outputs") or []]
        if all(isinstance(each, str) for each in names) and name not in names:
            raise unknown_name("output", name, names)
