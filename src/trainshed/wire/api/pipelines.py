"""The routes of our own API for pipelines and their executions.

`protocol/execution_summary.py` describes their answers. SageMaker's operations are in `service/operations/pipelines/`.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from trainshed.model.errors import NotFound
from trainshed.model.jobs.job import Status
from trainshed.model.jobs.spec import Options
from trainshed.model.pipelines.records import Execution, Pipeline, StepRun, StepStatus
from trainshed.model.pipelines.summary import StepSummary
from trainshed.model.resources import EXECUTION_SEPARATOR, Kind
from trainshed.protocol.execution_summary import (
    ExecutionDetails,
    ExecutionItem,
    PipelineDetails,
    PipelineItem,
    StepItem,
)
from trainshed.protocol.sagemaker.common.job_details import cause_of
from trainshed.service.commands.execution_summaries import summarize_execution
from trainshed.service.controllers.pipelines.executions import Executions
from trainshed.service.controllers.pipelines.pipelines import Pipelines
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.jobs.ledger import Ledger
from trainshed.store.keys import KeyKind
from trainshed.store.records.listing import Query, list_page
from trainshed.store.store import Store
from trainshed.wire.api.long_poll import wait_for_news
from trainshed.wire.api.parameters import (
    Answer,
    Integer,
    Seconds,
    position_text,
    read_body,
    read_position,
    read_query,
)
from trainshed.wire.http.call import Call

_PAGE_PIPELINES = 50
_EXECUTIONS_SHOWN = 50


class _WaitQuery(msgspec.Struct):
    """The query of a request that may wait for an execution to change."""

    revision: Integer | None = None  # The revision that the client has seen. Each change makes a new one.
    wait_s: Seconds = 0


class _Definition(msgspec.Struct, rename="pascal"):
    """The only part of a pipeline's definition that is read here."""

    parameters: list[dict[str, Any]] | None = None


class _Rerun(msgspec.Struct):
    arguments: dict[str, dict[str, Any]] = {}  # The whole new Arguments of some steps, by their names.


@dataclass
class PipelineRoutes:
    """Lists and describes pipelines, and describes, stops and reruns their executions."""

    store: Store
    ledger: Ledger
    tunings: Tunings
    pipelines: Pipelines
    executions: Executions

    async def list_pipelines(self, call: Call) -> Answer:
        """Return a page of pipelines, newest first."""
        after = read_position(call.request.query.get("after"))
        page = list_page(
            self.store.database, Query(kind=Kind.PIPELINE, descending=True), after, _PAGE_PIPELINES
        )
        return {
            "now": time.time(),
            "pipelines": [self._pipeline_item(self.pipelines.get(ref.name)) for ref in page.refs],
            "next": position_text(page.resume_after),
        }

    async def pipeline_details(self, call: Call) -> PipelineDetails:
        """Return a pipeline with the parameters of its latest version, and its newest executions."""
        pipeline = self.pipelines.get(call.name)
        text = self.pipelines.definition_text(pipeline.name, pipeline.version)
        parameters = msgspec.json.decode(text, type=_Definition).parameters or []
        options = Options()
        if pipeline.last_execution:
            # These are the defaults too, unless the caller started that execution.
            options = self.executions.own_options(pipeline.last_execution, call.key)
        return {
            **self._pipeline_item(pipeline),
            "now": time.time(),
            "parameters": [
                {"name": each["Name"], "type": each["Type"], "default": each.get("DefaultValue")}
                for each in parameters
            ],
            "interpreter": options.interpreter,
            "own_python": bool(options.own_python),
            "executions": [
                _execution_item(each) for each in self.executions.newest(pipeline.name, _EXECUTIONS_SHOWN)
            ],
        }

    async def execution_details(self, call: Call) -> ExecutionDetails:
        """Return an execution with its steps. It waits up to `wait_s` for the end, or for a new `revision`."""
        asked = read_query(call, _WaitQuery)
        name = self.executions.find(call.name, call.key).name

        def has_news() -> bool:
            execution = self.executions.get(name)
            has_changed = asked.revision is not None and asked.revision != execution.revision
            return execution.status.is_final or has_changed

        await wait_for_news(has_news, partial(self.executions.next_change, name), asked.wait_s)
        execution = self.executions.get(name)
        return {
            **_execution_item(execution),
            "now": time.time(),
            "revision": execution.revision,
            "source": _id_of(execution.source),
            "is_read_only": call.key.kind is KeyKind.READ_ONLY,
            "working_folder": self.executions.own_options(execution.name, call.key).working_folder,
            "notices": list(execution.notices),
            "steps": [
                self._step_item(step) for step in summarize_execution(self.executions, execution.name).steps
            ],
        }

    async def stop(self, call: Call) -> Answer:
        await self.executions.stop(self.executions.find(call.name, call.key).name, call.key)
        return {}

    async def rerun(self, call: Call) -> Answer:
        """Start an execution that repeats part of an earlier one.

        It runs the steps that did not succeed, those that get new arguments, and the steps that follow them.
        """
        earlier = self.executions.find(call.name, call.key)
        new = await self.executions.rerun(earlier.name, call.key, arguments=read_body(call, _Rerun).arguments)
        return {"arn": new.arn}

    def _pipeline_item(self, pipeline: Pipeline) -> PipelineItem:
        newest = self.executions.newest(pipeline.name, 1)
        return {
            "name": pipeline.name,
            "version": pipeline.version,
            "description": pipeline.description,
            "created_at": pipeline.created_at,
            "latest": _execution_item(newest[0]) if newest else None,
        }

    def _step_item(self, step: StepSummary) -> StepItem:
        """Return a step as the answer shows it, with the facts of its latest attempt if it has had one."""
        item: StepItem = {
            "name": step.name,
            "type": step.type.value,
            "depends_on": list(step.depends_on),
            "condition": step.condition,
            "branch": step.branch,
            "status": step.state,
            "attempt_count": len(step.runs),
            "started_at": None,
            "ended_at": None,
            "target": None,
            "job": None,
            "cause": None,
            "outcome": None,
            "cached_from": None,
            "reused_from": None,
            "cache_miss": None,
            "callback": None,
        }
        if not step.runs:
            return item
        run = step.runs[-1]
        item["started_at"] = run.started_at
        item["ended_at"] = run.ended_at
        item["cause"] = run.failure_reason
        item["outcome"] = run.outcome
        item["cached_from"] = _id_of(run.cached_from)
        item["reused_from"] = _id_of(run.reused_from)
        item["cache_miss"] = run.cache_miss
        if run.callback_token and run.status is StepStatus.EXECUTING:
            item["callback"] = {"token": run.callback_token, "inputs": run.callback_inputs}
        if run.target:
            item["target"] = {"kind": run.target.kind.value, "name": run.target.name}
        job_id = self._job_id(run)
        if job_id and self.store.jobs.exists(job_id):
            job = self.ledger.get(job_id)
            item["job"] = f"{job.spec.kind.value}/{job.name}"
            if run.status is StepStatus.FAILED:
                item["cause"] = cause_of(job) or run.failure_reason
        return item

    def _job_id(self, run: StepRun) -> str | None:
        """Return the id of the step's job or, for a tuning step that failed, of its first failed training job."""
        if run.status is StepStatus.FAILED and run.target and run.target.kind is Kind.TUNING:
            with suppress(NotFound):
                for trial in self.tunings.trials(run.target.name):
                    if trial.status is Status.FAILED:
                        return trial.job_id
        return run.job_id


def _execution_item(execution: Execution) -> ExecutionItem:
    return {
        "id": execution.id,
        "arn": execution.arn,
        "pipeline": execution.pipeline,
        "version": execution.version,
        "display_name": execution.display_name,
        "status": execution.status.value,
        "failure_reason": execution.failure_reason,
        "submitted_by": execution.created_by.name,
        "created_at": execution.created_at,
        "ended_at": execution.ended_at,
        "parameters": execution.parameters,
    }


def _id_of(execution_name: str | None) -> str | None:
    """Return the id at the end of an execution's full name."""
    return execution_name.partition(EXECUTION_SEPARATOR)[2] if execution_name else None
