"""Finds the mistakes that show once an execution's parameters are known, before its first step runs.

A step's arguments may hold expressions, such as `{"Get": "Parameters.Epochs"}`, whose values are filled in
later. A shape is the description of a field in botocore's model of the API, with its type and limits.

Each step's request is filled in as far as it can be, and checked against its shapes. If only locations that earlier
steps will give are missing, the job's own parser reads it too, with stand-ins for those. So an option that is not
served is refused now, and not when the last step gets its turn.
"""

from contextlib import suppress
from typing import Any

import msgspec

from trainshed.model.pipelines.definition import Definition, Step, blaming
from trainshed.model.pipelines.expressions import JSON_GET, Scope, evaluate, expressions_in, function_of
from trainshed.model.pipelines.records import Execution, StepType
from trainshed.model.pipelines.values import PipelineError
from trainshed.model.pipelines.variables import scope_of
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.pipelines.arguments import fit_arguments
from trainshed.protocol.sagemaker.pipelines.step_apis import STEP_APIS
from trainshed.protocol.sagemaker.processing import create as processing
from trainshed.protocol.sagemaker.training import create as training
from trainshed.protocol.sagemaker.transform import create as transform
from trainshed.protocol.validation.shapes import Shape

_PARSERS = {
    StepType.PROCESSING: processing.parse_create_request,
    StepType.TRAINING: training.parse_create_request,
    StepType.TRANSFORM: transform.parse_create_request,
}


def check_steps(
    definition: Definition, execution: Execution, steps_to_run: set[str], options_header: str | None
) -> None:
    """Raise PipelineError if one of the steps is sure to be refused when it starts.

    A step in or after a branch is not checked, since a Condition step may be there to skip the step
    whenever the parameters do not suit it. Nor is a step that calls no API, such as the Condition step itself.

    `options_header` is the X-Trainshed-Options header, which holds what AWS's requests have no field for.
    """
    graph = definition.graph
    certain = steps_to_run - graph.with_descendants(graph.branches)
    for step in definition.steps.values():
        if step.name in certain and step.type in STEP_APIS:
            with blaming(f"Step {step.name!r}"):
                _check_step(step, execution, options_header)


class _StandIns:
    """Makes up values for S3 URIs and models' names that earlier steps will give, since any valid one parses alike."""

    def __init__(self) -> None:
        self.is_complete = True  # False once an expression has been left as it is.
        self._count = 0

    def replace(self, expression: Any, place: Shape) -> Any:
        """Return a made-up value for an expression in a field of the shape `place`, or else the expression."""
        self._count += 1
        if place is SAGEMAKER.shapes["S3Uri"]:
            return f"s3://earlier-step/{self._count}/"
        if place is SAGEMAKER.shapes["ModelName"]:
            return "earlier-step"
        self.is_complete = False
        return expression


def _check_step(step: Step, execution: Execution, options_header: str | None) -> None:
    api = STEP_APIS[step.type]
    stand_ins = _StandIns()
    # No step has run yet, so the scope has no steps' properties and no job's name.
    arguments = _with_known_values(step.arguments, scope_of(execution, properties={}, job_name=None))
    # This checks the values against their shapes, and gives each expression that is left to `stand_ins`.
    request = fit_arguments(api, arguments, stand_ins.replace)
    if step.type in _PARSERS and stand_ins.is_complete:
        body = msgspec.json.encode({"RoleArn": execution.role_arn, **request, api.name_field: "step"})
        try:
            _PARSERS[step.type](
                body, options_header=options_header, region=execution.region, submitter=execution.submitter
            )
        except InvalidRequest as error:
            raise PipelineError(error.message, error.hint) from None


def _with_known_values(value: Any, scope: Scope) -> Any:
    """Return the value with each expression evaluated that needs no file and no other step."""
    if function_of(value):  # The value is an expression. One with Std:JsonGet in it reads a file.
        if not any(JSON_GET in expression for expression in expressions_in(value)):
            with suppress(PipelineError):  # It is raised if the expression needs another step's result.
                return evaluate(value, scope)
        return value
    if isinstance(value, dict):
        return {key: _with_known_values(item, scope) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_known_values(item, scope) for item in value]
    return value
