"""Reads a pipeline's JSON definition into its parameters, its steps and their graph.

This checks the definition's own structure. protocol/sagemaker/pipelines/validation.py then checks what the
steps' arguments say, which takes SageMaker's service model.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import msgspec

from trainshed.model.data.nesting import nesting_depth
from trainshed.model.pipelines.expressions import GET, check_form, expressions_in, parse_get
from trainshed.model.pipelines.graph import Branch, Graph
from trainshed.model.pipelines.records import ParameterValue, StepType
from trainshed.model.pipelines.retries import EXCEPTION_TYPES, RetryPolicy
from trainshed.model.pipelines.values import PipelineError, ValueType, convert, shown, unknown_name
from trainshed.model.record import Record

T = TypeVar("T")

MAX_DEPTH = 100
MAX_STEPS = 5000
MAX_NAME_LENGTH = 256

# The fields that hold a Condition step's branches, each with the outcome for which it runs.
_BRANCH_FIELDS = {"IfSteps": True, "ElseSteps": False}
# The Arguments of most steps are a SageMaker request, which is checked as one. Those of a Condition or a Fail step
# are not, so their fields are listed here.
_OWN_ARGUMENTS = {StepType.CONDITION: ("Conditions", *_BRANCH_FIELDS), StepType.FAIL: ("ErrorMessage",)}
_AMOUNT = r"(\d{1,12}(?:\.\d+)?)"
# An ISO 8601 duration, such as `P30D` or `PT1H30M`. AWS does not insist on the P. An M before the T is months, and
# after it minutes. The seven groups are in the order of _DURATION_UNITS_S.
_DURATION = re.compile(
    rf"P?(?:{_AMOUNT}Y)?(?:{_AMOUNT}M)?(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?T?(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?",
    re.IGNORECASE,
)
_DAY_S = 86400
_DURATION_UNITS_S = (365 * _DAY_S, 30 * _DAY_S, 7 * _DAY_S, _DAY_S, 3600, 60, 1)


class Parameter(Record, frozen=True, rename="pascal"):
    """One of a definition's Parameters."""

    name: str
    type: ValueType
    default_value: ParameterValue | None = None
    enum_values: tuple[ParameterValue, ...] = ()

    def value_of(self, given: object) -> ParameterValue:
        """Return a given value as the parameter's type. Raises PipelineError if it is not allowed."""
        with blaming(f"Parameter {self.name!r}"):
            value = convert(given, self.type)
            if self.enum_values and value not in [convert(each, self.type) for each in self.enum_values]:
                raise unknown_name("allowed value", value, map(str, self.enum_values))
        return value


class PropertyFile(Record, frozen=True, rename="pascal"):
    """A JSON file in one of a processing step's outputs, which later steps may read."""

    property_file_name: str
    output_name: str
    file_path: str


class OutputParameter(Record, frozen=True, rename="pascal"):
    """A value that a Lambda or a Callback step gives to later steps."""

    output_name: str
    output_type: ValueType = "String"


class CacheConfig(Record, frozen=True, rename="pascal"):
    """Whether a step may take an earlier result, and how old that may be. Either may be an expression."""

    enabled: Any = False
    expire_after: Any = None


class Step(Record, frozen=True, kw_only=True, rename="pascal"):
    """One step, with the fields of a definition."""

    name: str
    type: StepType
    arguments: dict[str, Any] = {}  # Those of a Condition step are without its branches.
    depends_on: tuple[str, ...] = ()  # As written. The graph has the other edges too.
    display_name: str | None = None
    description: str | None = None
    cache_config: CacheConfig = CacheConfig()
    retry_policies: tuple[RetryPolicy, ...] = ()
    property_files: tuple[PropertyFile, ...] = ()
    output_parameters: tuple[OutputParameter, ...] = ()
    function_arn: Any = None  # Of a Lambda step. It may be an expression.
    sqs_queue_url: Any = None  # Of a Callback step. It may be an expression.

    @property
    def expressions(self) -> list[dict[str, Any]]:
        """Every expression in the step, each after those that are inside it."""
        cache = self.cache_config
        holders = [self.arguments, self.function_arn, self.sqs_queue_url, cache.enabled, cache.expire_after]
        return list(expressions_in(holders))


class Definition(NamedTuple):
    """A definition whose structure is sound."""

    parameters: dict[str, Parameter]
    steps: dict[str, Step]  # Those in branches too.
    graph: Graph
    experiment_config: dict[str, Any]  # ExperimentName and TrialName, or nothing.
    has_mlflow_config: bool
    unknown_fields: tuple[str, ...]  # A notice for each field of a step that means nothing here.

    def parameter_values(self, given: Mapping[str, object]) -> dict[str, ParameterValue]:
        """Return the value of every parameter, from those given and the defaults. Raises PipelineError."""
        for name in given:
            if name not in self.parameters:
                raise unknown_name("parameter", name, self.parameters)
        values = {}
        for name, parameter in self.parameters.items():
            if name in given:
                values[name] = parameter.value_of(given[name])
            elif parameter.default_value is not None:
                values[name] = convert(parameter.default_value, parameter.type)
            else:
                raise PipelineError(f"The parameter {name!r} has no default.", "Give it a value.")
        return values


class _TopLevel(Record, frozen=True, rename="pascal"):
    """The outermost object of a definition."""

    steps: list[dict[str, Any]]
    parameters: tuple[Parameter, ...] = ()
    pipeline_experiment_config: dict[str, Any] = {}
    mlflow_config: Any = None


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put the place, such as a step, before the message of a PipelineError from the block."""
    try:
        yield
    except PipelineError as error:
        raise PipelineError(f"{place}: {error.message}", error.hint) from None


# Cached, because an execution's summary needs the definition, and is built again each time that a client polls.
@functools.lru_cache(maxsize=4)
def parse_definition(text: str) -> Definition:
    """Return the definition, which callers share and must not change. Raises PipelineError if it is unsound."""
    top = _read(_decode(text), _TopLevel)
    parameters: dict[str, Parameter] = {}
    for parameter in top.parameters:
        if parameter.name in parameters:
            raise PipelineError(f"Two parameters are named {parameter.name!r}.")
        if parameter.default_value is not None:
            with blaming(f"The default of parameter {parameter.name!r}"):
                convert(parameter.default_value, parameter.type)
        parameters[parameter.name] = parameter

    steps: dict[str, Step] = {}
    branches: dict[str, Branch] = {}
    unknown_fields: list[str] = []
    for document, branch in _step_documents(top.steps, branch=None):
        step = _read_step(document)
        unknown_fields += _unknown_field_notices(step, document)
        if step.name in steps:
            raise PipelineError(f"Two steps are named {step.name!r}.", "Give each its own name.")
        if len(steps) == MAX_STEPS:
            raise PipelineError(f"The definition has more than {MAX_STEPS:,} steps.")
        steps[step.name] = step
        if branch:
            branches[step.name] = branch
    depends_on = {name: _dependencies(step, branches.get(name), steps) for name, step in steps.items()}
    graph = Graph(depends_on, branches)
    return Definition(
        parameters=parameters,
        steps=steps,
        graph=graph,
        experiment_config=top.pipeline_experiment_config,
        has_mlflow_config=bool(top.mlflow_config),
        unknown_fields=tuple(unknown_fields),
    )


def with_arguments(text: str, arguments: Mapping[str, dict[str, Any]]) -> str:
    """Return a definition's text with new Arguments for some steps. A Condition step keeps its branches."""
    top = _decode(text)
    documents = {document["Name"]: document for document, _ in _step_documents(top["Steps"], branch=None)}
    for name, replacement in arguments.items():
        if name not in documents:
            raise unknown_name("step", name, documents)
        before = documents[name].get("Arguments") or {}
        branches = {field: before[field] for field in _BRANCH_FIELDS if field in before}
        documents[name]["Arguments"] = replacement | branches
    return msgspec.json.encode(top).decode()


def duration_s(text: object) -> float:
    """Return the seconds in a duration such as PT1H, P30D or 30d. Raises PipelineError."""
    match = _DURATION.fullmatch(str(text))
    if match is None or not any(match.groups()):
        raise PipelineError(f"{shown(text)} is not a duration.", "Write one such as PT1H or P30D.")
    amounts = zip(match.groups(), _DURATION_UNITS_S, strict=True)
    return sum(float(amount) * unit_s for amount, unit_s in amounts if amount)


def _decode(text: str) -> Any:
    too_deep = PipelineError(f"The definition is nested more than {MAX_DEPTH} deep.")
    try:
        # The AWS CLI passes on the byte order mark of a file that was saved on Windows.
        document = msgspec.json.decode(text.removeprefix("\ufeff"))
    except msgspec.DecodeError as error:
        raise PipelineError(f"The definition is not valid JSON: {error}.") from None
    except RecursionError:
        raise too_deep from None
    if nesting_depth(document) > MAX_DEPTH:
        raise too_deep
    return document


def _read(document: object, shape: type[T]) -> T:
    """Return a part of the definition as a record. A null counts as a field that is left out."""
    try:
        return msgspec.convert(_without_nulls(document), shape, strict=False)
    except msgspec.ValidationError as error:
        raise PipelineError(f"The definition is malformed: {error}.") from None


def _without_nulls(value: object) -> object:
    """Return a copy with no field that is null.

    It does not look inside Steps, since each step is read later by itself, or inside Arguments, which stay as written.
    """
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if isinstance(value, dict):
        present = {field: item for field, item in value.items() if item is not None}
        return {
            field: item if field in ("Steps", "Arguments") else _without_nulls(item)
            for field, item in present.items()
        }
    return value


def _step_documents(
    documents: object, branch: Branch | None
) -> Iterator[tuple[dict[str, Any], Branch | None]]:
    """Yield each step as it is written, with the branch that it is in."""
    if not isinstance(documents, list) or not all(isinstance(each, dict) for each in documents):
        raise PipelineError(f"{shown(documents)} is not a list of steps.")
    for document in documents:
        yield document, branch
        arguments = document.get("Arguments")
        if document.get("Type") == StepType.CONDITION.value and isinstance(arguments, dict):
            for field, outcome in _BRANCH_FIELDS.items():
                yield from _step_documents(arguments.get(field) or [], Branch(document["Name"], outcome))


def _read_step(document: dict[str, Any]) -> Step:
    with blaming(f"Step {shown(document.get('Name'))}"):
        served = [each.value for each in StepType]
        if document.get("Type") not in served:
            raise PipelineError(
                f"trainshed does not serve steps of type {shown(document.get('Type'))}.",
                f"It serves {', '.join(served)}.",
            )
        step = _read(document, Step)
        if not 0 < len(step.name) <= MAX_NAME_LENGTH or not step.name.isprintable():
            raise PipelineError(f"A name must have 1 to {MAX_NAME_LENGTH} printable characters.")
        for policy in step.retry_policies:
            for exception_type in policy.exception_types:
                if exception_type not in EXCEPTION_TYPES:
                    raise unknown_name("ExceptionType", exception_type, EXCEPTION_TYPES)
    if step.type is StepType.CONDITION:
        return msgspec.structs.replace(step, arguments={"Conditions": step.arguments.get("Conditions") or []})
    return step


def _unknown_field_notices(step: Step, document: dict[str, Any]) -> list[str]:
    """Return a notice for each field that nothing reads. It is not refused, since it may be newer than we are."""
    notices = _notices_for_fields(step, document, known=Step.__struct_encode_fields__)
    if step.type in _OWN_ARGUMENTS:
        notices += _notices_for_fields(step, document.get("Arguments") or {}, known=_OWN_ARGUMENTS[step.type])
    return notices


def _notices_for_fields(step: Step, fields: dict[str, Any], *, known: tuple[str, ...]) -> list[str]:
    """Return a notice for each of the fields that is not among the `known` ones."""
    notices = []
    for field in fields:
        if field not in known:
            hint = unknown_name("field", field, known).hint
            notices.append(f"The field {shown(field)} of the step {step.name} has no effect. {hint}")
    return notices


def _dependencies(step: Step, branch: Branch | None, steps: Mapping[str, Step]) -> tuple[str, ...]:
    """Return the steps that this one waits for: its condition, its DependsOn, and those that it reads from."""
    names = [branch.condition] if branch else []
    names += step.depends_on
    with blaming(f"Step {step.name!r}"):
        for expression in step.expressions:
            check_form(expression)
            if GET in expression:  # Such as {"Get": "Steps.Train.ModelArtifacts"}.
                reference = parse_get(expression[GET], steps)
                if reference.root == "Steps":
                    names.append(reference.name)
        for name in names:
            if name not in steps:
                raise unknown_name("step", name, steps)
            if steps[name].type is StepType.FAIL:
                raise PipelineError(f"It depends on {name!r}, which is a Fail step and so never succeeds.")
    return tuple(dict.fromkeys(names))
