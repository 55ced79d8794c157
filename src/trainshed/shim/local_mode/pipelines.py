"""Runs the pipelines of a LocalPipelineSession on the service, in place of the SDKs' own executor.

The SDK keeps its local pipelines in memory. At each `start`, the definition is sent to the service and run
there, so branches run in parallel, the cache works, and every type of step can be used. Local mode's habits
stay: `start` blocks and prints the jobs' output, it does not raise when a step fails, and Ctrl-C stops it.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..kinds import PROCESSING, TRAINING, TRANSFORM
from ..notices import print_notice
from ..patching import named_arguments, wrap
from ..waiting import executions, job_log
from ..waiting.sleepers import MAX_POLL_S
from .api_requests import ROLE, absolute_uri, api_channel, sagemaker_client, valid_name, with_absolute_uris
from .jobs import made_by_steps

MAX_PIPELINE_NAME_LENGTH = 256
JOB_KINDS = {"training": TRAINING, "processing": PROCESSING, "transform": TRANSFORM}
CLIENT_METHODS = (
    "create_pipeline",
    "update_pipeline",
    "describe_pipeline",
    "delete_pipeline",
    "start_pipeline_execution",
)
# The members of a step's metadata in which local mode gives a name, although the field is called `Arn`.
NAMED_METADATA = ("TrainingJob", "ProcessingJob", "TransformJob", "Model")


def patch_entities(module: ModuleType) -> None:
    """Patch the class in which either SDK keeps a local pipeline."""
    wrap(module._LocalPipeline, "start", _start)


def patch_client(module: ModuleType) -> None:
    """Let either SDK's local client run pipelines, and describe what their steps have made."""
    wrap(module.LocalSagemakerClient, "describe_model", _describe_model)
    # `Pipeline` calls these methods, and SDK v3 has them only in another class.
    for name in CLIENT_METHODS:
        if not hasattr(module.LocalSagemakerClient, name):
            setattr(module.LocalSagemakerClient, name, functools.partialmethod(_call_session_method, name))


class LocalExecution:
    """An execution that has ended, with the methods of the SDKs' local one."""

    def __init__(self, sdk: ModuleType, session: Any, arn: str, step_names: list[str]) -> None:
        """`sdk` is the module that has the SDK's `Pipeline`, and `session` is the LocalPipelineSession."""
        self._sdk = sdk
        self._step_names = step_names
        self._sagemaker = sagemaker_client(session.boto_session)
        self.local_session = session
        self.arn = arn
        self.pipeline_execution_name = arn.rpartition("/")[2]
        described = self.describe()
        self.status = described["PipelineExecutionStatus"]
        self.failure_reason = described.get("FailureReason")

    def describe(self) -> Any:
        return self._sagemaker.describe_pipeline_execution(PipelineExecutionArn=self.arn)

    def list_steps(self) -> Any:
        """Return the steps as local mode does: in the definition's order, with names for ARNs, in a dict.

        The names are noted in `made_by_steps`, so that the local client's Describe calls know them for a step's.
        """
        pages = self._sagemaker.get_paginator("list_pipeline_execution_steps").paginate(
            PipelineExecutionArn=self.arn, SortOrder="Ascending"
        )
        steps = pages.build_full_result()["PipelineExecutionSteps"]
        steps.sort(key=lambda step: self._step_names.index(step["StepName"]))
        for step in steps:
            for member, made in step.get("Metadata", {}).items():
                if member in NAMED_METADATA and "Arn" in made:
                    made["Arn"] = made["Arn"].rpartition("/")[2]
                    made_by_steps.add((member, made["Arn"]))
        return {"PipelineExecutionSteps": steps}

    def result(self, step_name: str) -> Any:
        """Return the value of a function that has the `@step` decorator."""
        steps = self.list_steps()["PipelineExecutionSteps"]
        return self._sdk.get_function_step_result(
            step_name, steps, self.pipeline_execution_name, self.local_session
        )


def _describe_model(original: Callable[..., Any], client: Any, *args: Any, **kwargs: Any) -> Any:
    """Ask the service about a model that a step has made. The SDK keeps all other local models in memory."""
    name = named_arguments(original, client, *args, **kwargs)["ModelName"]
    if ("Model", name) not in made_by_steps:
        return original(client, *args, **kwargs)
    return sagemaker_client(client.sagemaker_session.boto_session).describe_model(ModelName=name)


def _call_session_method(client: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """Call the method `name` of SDK v3's LocalPipelineSession, with the client's session as its `self`."""
    session = client.sagemaker_session
    vars(session).setdefault("_local_pipelines", {})  # Those methods keep the pipelines there.
    method = getattr(importlib.import_module("sagemaker.mlops.local").LocalPipelineSession, name)
    return method(session, *args, **kwargs)


def _start(_original: Callable[..., Any], local_pipeline: Any, **request: Any) -> LocalExecution:
    """Send the pipeline to the service and run it to its end, in place of the SDK's `_LocalPipeline.start`."""
    pipeline = local_pipeline.pipeline
    session = local_pipeline.local_session
    sagemaker = sagemaker_client(session.boto_session)
    name = valid_name(pipeline.name, MAX_PIPELINE_NAME_LENGTH)
    definition = with_absolute_uris(json.loads(pipeline.definition()))
    _complete_steps(definition["Steps"], session)
    _upsert(sagemaker, PipelineName=name, PipelineDefinition=json.dumps(definition), RoleArn=ROLE)
    request["PipelineParameters"] = [
        {"Name": parameter, "Value": absolute_uri(str(value))}
        for parameter, value in request.get("PipelineParameters", {}).items()
    ]
    arn = sagemaker.start_pipeline_execution(PipelineName=name, **request)["PipelineExecutionArn"]
    executions.print_notices(arn)
    try:
        _print_logs_to_end(sagemaker, arn)
    except KeyboardInterrupt:
        with contextlib.suppress(sagemaker.exceptions.ClientError):
            sagemaker.stop_pipeline_execution(PipelineExecutionArn=arn)
        raise
    # The pipeline may be of the user's own subclass, so look among its bases for the SDK's class.
    sdk_class = next(each for each in type(pipeline).__mro__ if each.__module__.startswith("sagemaker."))
    sdk = importlib.import_module(sdk_class.__module__)
    return LocalExecution(sdk, session, arn, _step_names(definition["Steps"]))


def _step_names(steps: list[dict[str, Any]]) -> list[str]:
    """Return the steps' names in the definition's order, with a condition's branches after it."""
    names = []
    for step in steps:
        names.append(step["Name"])
        if step["Type"] == "Condition":
            names += _step_names([*step["Arguments"]["IfSteps"], *step["Arguments"]["ElseSteps"]])
    return names


def _complete_steps(steps: list[dict[str, Any]], session: Any) -> None:
    """Fix what local mode allows in the steps' requests, and the API does not."""
    for step in steps:
        arguments = step.get("Arguments") or {}
        if step["Type"] == "Condition":
            _complete_steps([*arguments["IfSteps"], *arguments["ElseSteps"]], session)
        for field in ("RoleArn", "ExecutionRoleArn"):
            if field in arguments:
                arguments[field] = ROLE
        if step["Type"] == "Training":
            output = arguments["OutputDataConfig"]
            output["S3OutputPath"] = output["S3OutputPath"] or f"s3://{session.default_bucket()}/"
            if arguments.get("InputDataConfig"):
                arguments["InputDataConfig"] = [api_channel(each) for each in arguments["InputDataConfig"]]


def _upsert(sagemaker: Any, **request: str) -> None:
    try:
        sagemaker.create_pipeline(**request)
    except sagemaker.exceptions.ClientError as error:
        if "already exists" not in str(error):
            raise
        sagemaker.update_pipeline(**request)


def _print_logs_to_end(sagemaker: Any, arn: str) -> None:
    """Print the log of each step's job, one after another, until the execution has ended."""
    printed = set()  # The jobs whose logs have been printed, each as KIND/NAME.
    # The execution's revision in the last answer. When it is sent back, the service waits for a change.
    revision = None
    while True:
        execution = executions.details(arn, wait_s=0 if revision is None else MAX_POLL_S, revision=revision)
        if execution is None:
            # The service gave no details. This call starts it again, or raises.
            sagemaker.describe_pipeline_execution(PipelineExecutionArn=arn)
            time.sleep(1)
            continue
        revision = execution["revision"]
        for step in execution["steps"]:
            if step["job"] and step["job"] not in printed and not step["cached_from"]:
                printed.add(step["job"])
                kind, _, job_name = step["job"].partition("/")
                print_notice(f"The step {step['name']} runs as the job {job_name}.")
                job_log.follow(sagemaker, JOB_KINDS[kind], job_name)
        if execution["ended_at"]:
            executions.print_ending(execution)
            return
