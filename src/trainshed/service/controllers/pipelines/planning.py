"""Turns a request to start an execution into its first records, or refuses it. `Executions.start` calls this.

It does no I/O, so it can run in a thread, as the reading of a large definition should.

A selective execution and a rerun start from an ended execution, their source: see `start_request.py`. They copy
the source's result for a step that they need not run again. A run, or `StepRun`, is the record of one attempt
of one step.
"""

import base64
import hashlib
import time
from collections.abc import Mapping

from msgspec.structs import replace

from trainshed.model.pipelines.definition import Definition, blaming, parse_definition
from trainshed.model.pipelines.expressions import evaluate
from trainshed.model.pipelines.graph import plan_selection
from trainshed.model.pipelines.records import Execution, StepRun, StepStatus, StepType
from trainshed.model.pipelines.values import PipelineError, as_text, shown, unknown_name
from trainshed.model.pipelines.variables import scope_of
from trainshed.model.resources import EXECUTION_SEPARATOR
from trainshed.protocol.sagemaker.common.options import parse_options
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.pipelines.start_check import check_steps
from trainshed.protocol.sagemaker.pipelines.step_apis import random_text
from trainshed.protocol.validation.shapes import broken_constraints
from trainshed.service.controllers.pipelines.start_request import StartRequest
from trainshed.store.keys import Key

_ID_LENGTH = 12
_MAX_FIELD_NOTICES = 10
_EXPERIMENT_NAME_LIMIT = 120


def execution_name(asked: StartRequest, key: Key) -> str:
    """Return the new execution's name. It follows from the request's token, so a retry gets the same."""
    pipeline = asked.pipeline
    seed = repr((pipeline.name, pipeline.created_at, key.key_id, asked.token or random_text()))
    letters = base64.b32encode(hashlib.sha256(seed.encode()).digest()).decode().lower()
    return pipeline.name + EXECUTION_SEPARATOR + letters[:_ID_LENGTH]


def plan_execution(
    name: str, asked: StartRequest, key: Key, definition_text: str, earlier: Mapping[str, StepRun]
) -> tuple[Execution, list[StepRun]]:
    """Return the new execution's record, and the runs that it copies from its source.

    `key` is the caller's access key. `earlier` has the source's runs by step name, and is empty without a source.
    """
    parse_options(asked.options_header, owner=key.is_owners)  # Called only to refuse a bad header.
    definition = parse_definition(definition_text)
    parameters = definition.parameter_values(asked.parameters)
    to_run, to_copy = _divide_steps(definition, asked, earlier)

    now = time.time()
    pipeline = asked.pipeline
    execution = Execution(
        name=name,
        region=pipeline.region,
        created_by=key.submitter,
        created_at=now,
        modified_at=now,
        role_arn=asked.role_arn or pipeline.role_arn,
        version=asked.version,
        parameters=parameters,
        display_name=asked.display_name or f"execution-{int(now * 1000)}",
        description=asked.description,
        max_parallel=asked.max_parallel or pipeline.max_parallel,
        selected=None if asked.selected is None else tuple(to_run),
        source=asked.source,
    )
    execution = replace(_with_experiment(execution, definition), notices=_notices(execution, definition))
    check_steps(definition, execution, set(to_run), asked.options_header)
    copies = [
        replace(
            earlier[step],
            number=number,
            attempt=1,
            execution_retries=0,
            started_at=now,
            ended_at=now,
            cache_miss=None,
            cached_from=None,
            reused_from=asked.source,
        )
        for number, step in enumerate(to_copy, start=1)
    ]
    return execution, copies


def _divide_steps(
    definition: Definition, asked: StartRequest, earlier: Mapping[str, StepRun]
) -> tuple[list[str], list[str]]:
    """Return the steps that may run, and those whose earlier results are copied."""
    graph = definition.graph
    # The source's steps that succeeded, and that the definition still has with the same name and type.
    # Each has its outcome, which is True or False for a Condition step, and otherwise None.
    successes = {
        name: run.outcome
        for name, run in earlier.items()
        if run.status is StepStatus.SUCCEEDED and name in definition.steps
        if run.type is definition.steps[name].type
    }
    is_rerun = asked.changed_steps is not None
    if not is_rerun and asked.selected is not None:  # A selective execution.
        for name in asked.selected:
            if name not in definition.steps:
                raise unknown_name("step", name, definition.steps)
        return plan_selection(graph, asked.selected, successes)
    # A rerun, or an ordinary execution, which has no earlier successes and so runs every step.
    not_succeeded = [name for name in graph.order if name not in successes]
    outdated = graph.with_descendants([*(asked.changed_steps or ()), *not_succeeded])
    # The rerun of a selective execution runs only the selected steps and those that they depend on.
    in_scope = graph.with_ancestors(asked.selected or graph.order)
    to_run = [name for name in graph.order if name in outdated and name in in_scope]
    return to_run, [name for name in graph.order if name not in outdated]


def _notices(execution: Execution, definition: Definition) -> tuple[str, ...]:
    """Return a sentence for each thing in the definition that cannot be honoured."""
    notices = list(definition.unknown_fields[:_MAX_FIELD_NOTICES])
    if definition.has_mlflow_config:
        notices.append("trainshed does not serve MLflow, so the definition's MlflowConfig has no effect.")
    if any(step.type is StepType.CALLBACK for step in definition.steps.values()):
        notices.append(
            "Nothing is sent to SQS, so a Callback step waits until you give its token to"
            f" SendPipelineExecutionStepSuccess. `trainshed pipelines {execution.id}` shows the token, and"
            " ListPipelineExecutionSteps has it in the step's Metadata."
        )
    return tuple(notices)


def _with_experiment(execution: Execution, definition: Definition) -> Execution:
    """Return the execution with the names of its experiment and trial, if the definition asks for them."""
    with blaming("PipelineExperimentConfig"):  # An error's message starts with this name.
        config = evaluate(definition.experiment_config, scope_of(execution, properties={}, job_name=None))
        if not config.get("ExperimentName"):
            return execution
        experiment = _entity_name(config["ExperimentName"])
        trial = _entity_name(config.get("TrialName") or execution.id)
    return replace(execution, experiment=experiment, trial=trial)


def _entity_name(value: object) -> str:
    """Return the value as the name of an experiment or a trial. Raises PipelineError if it is not valid."""
    # A pipeline's name, which is the default, may be longer than an experiment's.
    name = as_text(value)[:_EXPERIMENT_NAME_LIMIT].rstrip("-")
    broken = list(broken_constraints(SAGEMAKER.shapes["ExperimentEntityName"], name))
    if broken:
        raise PipelineError(f"{shown(name)} cannot name an experiment or a trial. {broken[0]}.")
    return name
