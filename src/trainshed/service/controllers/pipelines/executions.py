"""Finds, starts, stops and retries executions. Each change is on the disk before it is acknowledged.

An execution's name is PIPELINE/execution/ID. A controller runs its steps, and a `run` is one attempt of a step.
`retry` takes up the same execution again, and `rerun` starts a new one from its results.

Most services never see a pipeline, so the modules that read and run definitions are loaded on first use.
"""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from trainshed.model.errors import NotFound, WrongState
from trainshed.model.jobs.spec import Options
from trainshed.model.pipelines.records import Execution, ExecutionStatus, StepRun, StepType
from trainshed.model.resources import Kind, Ref, parse_arn
from trainshed.protocol.sagemaker.common.options import parse_options
from trainshed.service.controllers.pipelines.kept_results import changed_result_notices
from trainshed.service.controllers.pipelines.parts import Parts, requests_subject
from trainshed.service.controllers.pipelines.pipelines import Pipelines
from trainshed.service.controllers.pipelines.start_request import StartRequest
from trainshed.service.controllers.resources import Resources
from trainshed.service.process.tasks import Tasks
from trainshed.service.results.ownership import require_control
from trainshed.store.keys import Key
from trainshed.store.records.catalog import Creation
from trainshed.store.records.listing import Query, list_page
from trainshed.store.records.pipelines import ExecutionQuery

if TYPE_CHECKING:
    from trainshed.model.pipelines.definition import Definition

# A rerun with new Arguments has a definition of its own. It is stored under the execution, as this version.
_OWN_DEFINITION = 0


class Executions(Resources[Execution]):
    """The pipeline executions of a service.

    The options header is the HTTP header in which a client says how to run its jobs, such as with which
    interpreter. It is kept for the execution's jobs as the "attachment", data that is stored beside the record.
    """

    def __init__(self, parts: Parts, pipelines: Pipelines, tasks: Tasks) -> None:
        super().__init__(parts.store, parts.waiters, Kind.EXECUTION, Execution)
        self._parts = parts  # Only to pass on to `build_controller`.
        self._jobs = parts.jobs
        self._results = parts.results
        self._experiments = parts.experiments
        self._pipelines = pipelines
        self._tasks = tasks

    def adopt(self) -> None:
        """Start a controller for each execution that the last service left."""
        for execution in self.table.needing_controllers():
            self._start_controller(execution.name)

    def find(self, text: str, caller: Key) -> Execution:
        """Return the execution that a person means by its ARN, name or id, by its pipeline's name, or by `last`."""
        ref = parse_arn(text)
        name = ref.name if ref else text
        if self._store.catalog.exists(Ref(Kind.EXECUTION, name)):
            return self.get(name)
        if self._store.catalog.exists(Ref(Kind.PIPELINE, name)):
            found = self._pipelines.get(name).last_execution
        elif text == "last":
            found = self._store.pipelines.newest_execution_of_key(caller.key_id)
        else:
            found = self._store.pipelines.execution_with_id(text)
        if found is None:
            raise NotFound(f"There is no execution for {text!r}.", "`trainshed pipelines` lists them.")
        return self.get(found)

    def newest(self, pipeline: str | None, limit: int) -> list[Execution]:
        """Return the latest executions of one pipeline, or of all, the newest first."""
        if pipeline is None:
            query = Query(kind=Kind.EXECUTION, descending=True)
            page = list_page(self._store.database, query, after=None, limit=limit)
            return [self.get(ref.name) for ref in page.refs]
        positions = self._store.pipelines.executions(ExecutionQuery(pipeline), after=None, limit=limit)
        return [self.get(position.name) for position in positions]

    def runs(self, name: str) -> list[StepRun]:
        """Return every attempt of every step that has started, oldest first."""
        return self.table.children(name, StepRun)

    def latest_runs(self, name: str) -> dict[str, StepRun]:
        """Return the latest attempt of each step that has started, by the step's name."""
        return {run.step: run for run in self.runs(name)}

    def definition_text(self, name: str) -> str:
        execution = self.get(name)
        changed = self._store.pipelines.definition(execution.ref, _OWN_DEFINITION)
        return changed or self._pipelines.definition_text(execution.pipeline, execution.version)

    def definition(self, name: str) -> "Definition":
        from trainshed.model.pipelines.definition import parse_definition

        return parse_definition(self.definition_text(name))

    def own_options(self, name: str, caller: Key) -> Options:
        """Return the options with which the caller started the execution, or the defaults if another did."""
        header = self._options_header(name) if caller.submitter == self.get(name).submitter else None
        return parse_options(header, owner=caller.is_owners)

    async def start(self, asked: StartRequest, key: Key) -> Execution:
        """Record and start an execution. A retry with the first request's token returns the first execution."""
        from trainshed.service.controllers.pipelines import planning

        name = planning.execution_name(asked, key)  # The same token gives the same name.
        if not self._store.catalog.exists(Ref(Kind.EXECUTION, name)):
            text = asked.definition or self._pipelines.definition_text(asked.pipeline.name, asked.version)
            earlier = self.latest_runs(asked.source) if asked.source else {}
            execution, kept_runs = await asyncio.to_thread(
                planning.plan_execution, name, asked, key, text, earlier
            )
            changed = await changed_result_notices(self._jobs, self._results, kept_runs)
            execution = replace(execution, notices=execution.notices + changed)
            # A retry of the request may have got here first.
            if not self._store.catalog.exists(execution.ref):
                self._add_execution(execution, kept_runs, asked)
        await self._store.database.durable()
        return self.get(name)

    async def rerun(
        self,
        name: str,
        key: Key,
        arguments: Mapping[str, dict[str, Any]] | None = None,
        options_header: str | None = None,
    ) -> Execution:
        """Start a new execution that takes over what succeeded in an ended one, and runs the rest.

        `arguments` gives some steps new Arguments. Those steps and all after them run again in any case.
        Without an `options_header`, the first execution's is used if the same key submitted that.
        """
        from trainshed.model.pipelines.definition import with_arguments

        first = self.get(name)
        if not first.status.is_final:
            raise WrongState(f"The execution {first.id} has not ended.", "Wait for it, or stop it.")
        if options_header is None and key.submitter == first.submitter:
            options_header = self._options_header(name)
        definition = self._store.pipelines.definition(first.ref, _OWN_DEFINITION)
        if arguments:
            definition = with_arguments(self.definition_text(name), arguments)
            await self._pipelines.check(definition)
        asked = StartRequest(
            pipeline=self._pipelines.get(first.pipeline),
            version=first.version,
            parameters=first.parameters,
            role_arn=first.role_arn,
            description=f"A rerun of {first.id}.",
            max_parallel=first.max_parallel,
            options_header=options_header,
            source=name,
            selected=first.selected,
            changed_steps=tuple(arguments or ()),
            definition=definition,
        )
        return await self.start(asked, key)

    async def retry(
        self, name: str, key: Key, token: str | None = None, max_parallel: int | None = None
    ) -> None:
        """Take up a failed or stopped execution again. The steps that succeeded keep their results."""
        # Other requests run during this wait. So it comes first, and none can get between the check and the update.
        changed = await changed_result_notices(self._jobs, self._results, self.latest_runs(name).values())
        execution = self._controlled(name, key, "retry")
        if not _repeats_last_request(execution, token):
            if execution.status not in (ExecutionStatus.FAILED, ExecutionStatus.STOPPED):
                raise WrongState(
                    f"Only a failed or stopped execution can be retried, and this one is {execution.status.value}."
                )
            for run in self.runs(name):
                if run.type is StepType.FAIL:
                    raise WrongState(
                        f"The execution reached the Fail step {run.step!r}, so it cannot be retried.",
                        "Start a new one.",
                    )
            self.update(
                name,
                state=ExecutionStatus.EXECUTING,
                retries=execution.retries + 1,
                last_token=token,
                notices=tuple(dict.fromkeys(execution.notices + changed)),
                failure_reason=None,
                ended_at=None,
                max_parallel=max_parallel or execution.max_parallel,
            )
            self._start_controller(name)
        await self._store.database.durable()

    async def stop(self, name: str, key: Key, token: str | None = None) -> None:
        """Tell an execution to stop its steps and start no more. Raises WrongState if it has ended."""
        execution = self._controlled(name, key, "stop")
        if not execution.status.is_final:
            self._update_and_wake(name, state=ExecutionStatus.STOPPING, last_token=token)
        elif not _repeats_last_request(execution, token):
            raise WrongState(
                f"The execution {execution.id} has already ended: it is {execution.status.value}.",
                "Only pipelines with 'Executing' status can be stopped.",  # Airflow looks for these words.
            )
        await self._store.database.durable()

    async def stop_all(self) -> None:
        for execution in self.table.needing_controllers():
            self._update_and_wake(execution.name, state=ExecutionStatus.STOPPING)
        await self._store.database.durable()

    async def change(self, name: str, key: Key, **fields: Any) -> None:
        """Change an execution's display name, description or limit on parallel steps."""
        self._controlled(name, key, "change")
        self._update_and_wake(name, **fields)
        await self._store.database.durable()

    def _controlled(self, name: str, key: Key, action: str) -> Execution:
        """Return the execution. Raises NotAllowed unless the key may do this to it."""
        execution = self.get(name)
        require_control(key, name, execution.submitter, action)
        return execution

    def _update_and_wake(self, name: str, **fields: Any) -> None:
        """Change the execution's record, and wake its controller to act on that."""
        self.update(name, **fields)
        self._waiters.wake(requests_subject(name))

    def _options_header(self, name: str) -> str | None:
        return self.table.attachment(name, str) or None

    def _add_execution(self, execution: Execution, kept_runs: list[StepRun], asked: StartRequest) -> None:
        """Record and start an execution. `kept_runs` are the steps' results that it takes from an earlier one."""
        # While the execution was planned, its pipeline may have been deleted and made again under the same name.
        if self._pipelines.get(execution.pipeline).created_at != asked.pipeline.created_at:
            raise NotFound(f"The pipeline {execution.pipeline} has just been deleted.")
        with self._store.database.transaction():
            self.add(execution, Creation(request={}, tags={}), attachment=asked.options_header or "")
            self._pipelines.record_execution(execution)
            if execution.experiment and execution.trial:
                self._experiments.ensure_trial(
                    execution.experiment,
                    execution.trial,
                    submitter=execution.submitter,
                    region=execution.region,
                    source_arn=execution.arn,
                )
            if asked.definition:
                self._store.pipelines.add_definition(execution.ref, _OWN_DEFINITION, asked.definition)
            for run in kept_runs:
                self.table.save_child(execution.name, run.number, job_id=None, child=run)
        self._start_controller(execution.name)

    def _start_controller(self, name: str) -> None:
        from trainshed.model.pipelines.definition import parse_definition
        from trainshed.service.controllers.pipelines.building import build_controller

        async def run() -> None:
            definition = await asyncio.to_thread(parse_definition, self.definition_text(name))
            await build_controller(self._parts, self, name, definition, self._options_header(name)).run()

        self._tasks.spawn(run, f"pipeline execution {name}")


def _repeats_last_request(execution: Execution, token: str | None) -> bool:
    """Return whether a client is sending its last stop or retry again, which is known by the request's token."""
    return token is not None and token == execution.last_token
