"""Builds the controller of one execution and the runners of its steps, and gives each the parts that it uses.

The controller starts a runner for each step that is ready. A runner takes its step through its attempts, and leaves
what depends on the step's type to a `StepWork`.
"""

from functools import partial

from trainshed.model.pipelines.definition import Definition, Step
from trainshed.model.pipelines.records import Execution, StepType
from trainshed.service.controllers.pipelines.cache import StepCache
from trainshed.service.controllers.pipelines.context import ExecutionContext
from trainshed.service.controllers.pipelines.controller import ExecutionController
from trainshed.service.controllers.pipelines.parts import Parts
from trainshed.service.controllers.pipelines.step_runner import StepRunner
from trainshed.service.controllers.pipelines.steps.base import StepWork
from trainshed.service.controllers.pipelines.steps.callbacks import CallbackWork
from trainshed.service.controllers.pipelines.steps.flow import ConditionWork, FailWork
from trainshed.service.controllers.pipelines.steps.hosting import (
    EndpointConfigWork,
    EndpointWork,
    RegisterWork,
)
from trainshed.service.controllers.pipelines.steps.jobs import JobWork, TuningWork
from trainshed.service.controllers.pipelines.steps.lambdas import LambdaWork
from trainshed.service.controllers.pipelines.steps.operation import OperationWork
from trainshed.service.controllers.resources import Resources


def build_controller(
    parts: Parts,
    executions: Resources[Execution],
    name: str,
    definition: Definition,
    options_header: str | None,
) -> ExecutionController:
    """Return a controller that goes on from wherever the stored records of the execution `name` stand."""
    context = ExecutionContext(
        parts.store,
        parts.waiters,
        parts.reserve,
        parts.call_operation,
        executions,
        name=name,
        definition=definition,
        options_header=options_header,
    )
    return ExecutionController(context, make_runner=partial(_build_runner, parts, context))


def _build_runner(parts: Parts, context: ExecutionContext, step: Step) -> StepRunner:
    cache = StepCache(
        context,
        step,
        config=parts.config,
        jobs=parts.jobs,
        tunings=parts.tunings,
        models=parts.models,
        results=parts.results,
    )
    return StepRunner(context, step, _build_work(parts, context, step), cache, parts.jobs)


def _build_work(parts: Parts, context: ExecutionContext, step: Step) -> StepWork:
    match step.type:
        case StepType.PROCESSING | StepType.TRAINING | StepType.TRANSFORM:
            return JobWork(context, step, parts.jobs)
        case StepType.TUNING:
            return TuningWork(context, step, parts.tunings)
        case StepType.MODEL:
            return OperationWork(context, step)
        case StepType.REGISTER_MODEL:
            return RegisterWork(context, step)
        case StepType.ENDPOINT_CONFIG:
            return EndpointConfigWork(context, step)
        case StepType.ENDPOINT:
            return EndpointWork(context, step, parts.endpoints)
        case StepType.CONDITION:
            return ConditionWork(context, step)
        case StepType.FAIL:
            return FailWork(context, step)
        case StepType.CALLBACK:
            return CallbackWork(context, step)
        case StepType.LAMBDA:
            return LambdaWork(context, step, parts.jobs, parts.config)
