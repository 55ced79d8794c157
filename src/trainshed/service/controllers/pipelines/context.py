"""What the controller and the steps of one running execution of a pipeline share.

A run (`StepRun`) is the record of one attempt of one step. Through the context, a step saves its runs, evaluates the
expressions in its arguments, calls SageMaker's operations with the submitter's rights, and waits for changes.
"""

import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.pipelines.cache_keys import digest
from trainshed.model.pipelines.definition import Definition
from trainshed.model.pipelines.expressions import JSON_GET, evaluate, expressions_in, file_uri
from trainshed.model.pipelines.records import Execution, ExecutionStatus, StepRun, StepStatus
from trainshed.model.pipelines.values import PipelineError
from trainshed.model.pipelines.variables import scope_of
from trainshed.model.resources import Submitter
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.pipelines.files import read_file
from trainshed.service.controllers.pipelines.parts import StepCall, requests_subject
from trainshed.service.controllers.resources import Resources
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.service.process.waiters import Subject, Waiters
from trainshed.store.keys import Key, KeyKind
from trainshed.store.store import Store

MAX_JSON_FILE_BYTES = 16 << 20
_MAX_WAIT_S = 30


class ExecutionContext:
    """One running execution. It is the only writer of the execution's step runs, and keeps them in memory too."""

    def __init__(
        self,
        store: Store,
        waiters: Waiters,
        reserve: DiskReserve,
        call_operation: Callable[[StepCall], Awaitable[Document]],
        executions: Resources[Execution],
        *,
        name: str,
        definition: Definition,
        options_header: str | None,
    ) -> None:
        self.store = store
        self.waiters = waiters
        self.reserve = reserve
        self._call_operation = call_operation
        self.executions = executions
        self.name = name
        self.definition = definition
        self.options_header = options_header
        # This copy is never refreshed, so read from it only the fields that no request changes during the execution.
        self.execution = executions.get(name)
        self.key = _key_of(self.execution.submitter)
        self.attempts: dict[str, list[StepRun]] = {}  # By step, oldest first.
        # These two have an entry for each step that has succeeded.
        self.successes: dict[str, bool | None] = {}  # A Condition step's outcome, or else None.
        self.properties: dict[str, Document] = {}  # What later steps may read of the step.
        self._run_count = 0
        for run in executions.table.children(name, StepRun):
            self._remember(run)

    @property
    def is_stopping(self) -> bool:
        return self.executions.get(self.name).status is ExecutionStatus.STOPPING

    def current_attempts(self, step: str) -> list[StepRun]:
        """Return a step's attempts since the execution was started or last retried."""
        return [run for run in self.attempts.get(step, []) if run.execution_retries == self.execution.retries]

    async def save(self, run: StepRun) -> StepRun:
        """Store a run, with a new revision of the execution, and return it. A new run is given its number."""

        def write() -> StepRun:
            # A run's number is 0 until it is first saved.
            numbered = run if run.number else replace(run, number=self._run_count + 1)
            # A run that is copied from an earlier execution, as by the cache, names that execution's job.
            own_job_id = None if run.is_copy else run.job_id
            with self.store.database.transaction():
                self.executions.table.save_child(self.name, numbered.number, own_job_id, numbered)
                self.executions.update(self.name)  # With no fields, it only makes the new revision.
            self._remember(numbered)
            return numbered

        return await self.reserve.retry_write(write)

    async def resolve(self, value: Any, job_name: str | None = None) -> Any:
        """Return a value with its expressions evaluated. `job_name` is that of the step's own job."""
        scope = scope_of(self.execution, self.properties, job_name)
        # `evaluate` does no I/O, so the files that JsonGet expressions name are read first.
        for expression in expressions_in(value):
            if JSON_GET in expression:
                uri = file_uri(expression[JSON_GET], scope)
                if uri not in scope.files:
                    scope.files[uri] = await self.read_json(uri)
        return evaluate(value, scope)

    async def read_json(self, uri: str) -> Any:
        """Return the value in a JSON file. Raises PipelineError."""
        content = await read_file(
            self.store.objects, uri, MAX_JSON_FILE_BYTES, may_be_local=self.key.is_owners
        )
        try:
            # Unlike msgspec, this takes the NaN and the byte order mark that programs write.
            document = json.loads(content)
            # This refuses what could not be stored, such as half of a UTF-16 pair.
            msgspec.json.encode(document)
        except (ValueError, RecursionError) as error:
            raise PipelineError(f"{uri} is not valid JSON: {error}.") from None
        return document

    async def call(self, operation: str, request: Document, run: StepRun | None = None) -> Document:
        """Call one of SageMaker's operations as the submitter. With a `run`, calling again has no further effect."""
        call = StepCall(
            operation,
            request,
            key=self.key,
            region=self.execution.region,
            options_header=self.options_header,
            token=self.token_of(run) if run else None,
            job_id=run.job_id if run else None,
        )
        return await self._call_operation(call)

    def token_of(self, run: StepRun) -> str:
        """Return the token of a run's requests, by which a request that is repeated after a crash is known."""
        return digest([self.name, run.number])

    def require_valid_key(self) -> None:
        """Raise PipelineError if the submitter's key has been revoked."""
        submitter = self.execution.submitter
        if submitter.key_id != OWNER_KEY_ID and self.store.keys.find(submitter.key_id) is None:
            raise PipelineError(f"The key of {submitter.name}, who started the execution, was revoked.")

    async def next_change(self, subjects: Iterable[Subject], timeout_s: float = _MAX_WAIT_S) -> None:
        """Return when one of the subjects has changed, a request has changed the execution, or the time is up."""
        await self.waiters.next_change([requests_subject(self.name), *subjects], timeout_s)

    def _remember(self, run: StepRun) -> None:
        """Keep a stored run in memory, in place of an earlier state of the same run."""
        attempts = self.attempts.setdefault(run.step, [])
        if attempts and attempts[-1].number == run.number:
            attempts.pop()
        attempts.append(run)
        self._run_count = max(self._run_count, run.number)
        if run.status is StepStatus.SUCCEEDED:
            self.successes[run.step] = run.outcome
            self.properties[run.step] = run.properties


def _key_of(submitter: Submitter) -> Key:
    """Return a key with the submitter's rights and no secret.

    The real key is not looked up, since a job may have started the execution, and a job's key ends with the job.
    """
    if submitter.is_owner:
        kind = KeyKind.OWNER
    elif submitter.name.startswith("job:"):
        kind = KeyKind.JOB
    else:
        kind = KeyKind.MEMBER
    name = submitter.name.removeprefix("job:")
    return Key(
        access_key_id="", secret="", kind=kind, name=name, attempt=None, created_at=0, key_id=submitter.key_id
    )
