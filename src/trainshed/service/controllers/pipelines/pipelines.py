"""Creates, updates and deletes pipelines. Each change is on the disk before it is acknowledged.

A pipeline's definition is the JSON that lists its steps. Each new definition becomes the next numbered
version, and an alias is a name for one version. An execution is one run of a version.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from trainshed.model.errors import NotFound, WrongState
from trainshed.model.pipelines.records import Execution, Pipeline, PipelineVersion
from trainshed.model.resources import Kind, Ref
from trainshed.service.controllers.resources import Resources
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.process.waiters import Waiters
from trainshed.store.records.catalog import Creation
from trainshed.store.records.resources import ResourceTable
from trainshed.store.store import Store


class Pipelines(Resources[Pipeline]):
    """The pipelines of a service, with their versions."""

    def __init__(self, store: Store, waiters: Waiters, config: LiveConfig) -> None:
        super().__init__(store, waiters, Kind.PIPELINE, Pipeline)
        self._config = config

    def versions(self, name: str) -> list[PipelineVersion]:
        return self.table.children(name, PipelineVersion)

    def version(self, name: str, number: int) -> PipelineVersion:
        """Return one version. Raises NotFound."""
        version = self.table.child(name, number, PipelineVersion)
        if version is None:
            latest = self.get(name).version
            raise NotFound(f"The pipeline {name} has no version {number}.", f"Its latest is {latest}.")
        return version

    def definition_text(self, name: str, number: int) -> str:
        """Return the definition of one version. Raises NotFound."""
        version = self.version(name, number)
        text = self._store.pipelines.definition(Ref(Kind.PIPELINE, name), version.number)
        assert text is not None
        return text

    async def create(self, pipeline: Pipeline, definition: str, creation: Creation) -> None:
        """Record a pipeline with its first version. A retry with the first request's token does nothing."""
        await self.check(definition)
        if not self._store.catalog.was_created_with(pipeline.ref, creation.token):
            self._store.catalog.require_free_name(pipeline.ref)
            with self._store.database.transaction():
                self.add(pipeline, creation)
                self._add_version(pipeline, definition)
        await self._store.database.durable()

    async def add_version(
        self, name: str, definition: str, aliases: Sequence[str], **fields: Any
    ) -> Pipeline:
        """Record a checked definition as the next version, move the aliases to it, and change these fields."""
        before = self.get(name)
        number = before.version + 1
        with self._store.database.transaction():
            all_aliases = before.aliases | dict.fromkeys(aliases, number)
            pipeline = self.update(name, version=number, aliases=all_aliases, **fields)
            self._add_version(pipeline, definition)
        await self._store.database.durable()
        return pipeline

    def save_version(self, name: str, version: PipelineVersion) -> None:
        self.table.save_child(name, version.number, job_id=None, child=version)

    def record_execution(self, execution: Execution) -> None:
        """Note a new execution in its pipeline and its version. That does not count as a change to them."""
        pipeline = self.get(execution.pipeline)
        self.table.save(replace(pipeline, last_execution=execution.name, last_run_at=execution.created_at))
        version = self.version(pipeline.name, execution.version)
        self.save_version(pipeline.name, replace(version, last_execution=execution.name))

    async def check(self, definition: str) -> None:
        """Raise PipelineError if a definition has a mistake, or needs a Lambda function that the config lacks."""
        # Most services never see a pipeline, so the code for pipelines is loaded on first use.
        from trainshed.model.pipelines.definition import blaming
        from trainshed.protocol.sagemaker.pipelines.validation import validate_definition
        from trainshed.service.controllers.pipelines.steps.lambdas import find_function

        checked = await asyncio.to_thread(validate_definition, definition)
        # Only a Lambda step has a function. One that is given by an expression is not known until the step runs.
        lambda_steps = [step for step in checked.steps.values() if isinstance(step.function_arn, str)]
        if lambda_steps:
            self._config.reload()  # The user may have just added the function to config.toml.
        for step in lambda_steps:
            with blaming(f"Step {step.name!r}"):
                find_function(self._config.current, step.function_arn)

    async def delete(self, name: str) -> None:
        """Forget a pipeline, with its versions, executions and cache. What its steps made stays."""
        executions = ResourceTable(self._store.database, Kind.EXECUTION, Execution)
        for execution in executions.needing_controllers():
            if execution.pipeline == name:
                raise WrongState(f"The execution {execution.id} of {name} has not ended.", "Stop it first.")
        with self._store.database.transaction():
            self._store.pipelines.delete_executions(name)
            self._store.catalog.delete(self.get(name).ref)
        await self._store.database.durable()

    def _add_version(self, pipeline: Pipeline, definition: str) -> None:
        self.save_version(pipeline.name, PipelineVersion(number=pipeline.version, created_at=time.time()))
        self._store.pipelines.add_definition(pipeline.ref, pipeline.version, definition)
