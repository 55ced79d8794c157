"""Gives a step an earlier result only if running it would make the same, and otherwise says why not.

Before a step's job starts, `consult` takes its key: its settings, and fingerprints of all that it names as input.
When the job has completed, `store` checks that the inputs did not change meanwhile, and fingerprints the outputs.
A later step with the same key gets the result if that has not expired and its outputs are still as they were.

A `StepRun` is one attempt of a step. Its `request` has the step's resolved arguments, and its `target` names the job
that it makes.
"""

import os
import time
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from trainshed.model.data.locations import LocalLocation, Location
from trainshed.model.errors import TrainshedError
from trainshed.model.inference.models import Model
from trainshed.model.jobs.job import Job, Status
from trainshed.model.pipelines import cache_keys
from trainshed.model.pipelines.cache_keys import OUTPUT_FIELDS, Input
from trainshed.model.pipelines.definition import Step, duration_s
from trainshed.model.pipelines.expressions import GET, JSON_GET, function_of
from trainshed.model.pipelines.records import CacheEntry, CacheKey, Fingerprint, StepRun, StepStatus, StepType
from trainshed.model.pipelines.values import convert
from trainshed.model.settings.config import find_mapping
from trainshed.protocol.sagemaker.common.fields import values_at
from trainshed.protocol.sagemaker.common.options import parse_options
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.pipelines.context import ExecutionContext
from trainshed.service.controllers.pipelines.fingerprints import NO_FILES, fingerprint_of
from trainshed.service.controllers.resources import Resources
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.jobs.actions import Jobs
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.results.results import Results
from trainshed.store.records.pipelines import CachedStep

_CACHED_TYPES = (StepType.PROCESSING, StepType.TRAINING, StepType.TUNING, StepType.TRANSFORM)
# The submitter's options that can change what a job computes.
_OPTIONS = ("interpreter", "own_python", "strict", "split_arguments", "setup_commands", "conda_environment")
_IMAGE_FIELDS = (
    "AppSpecification.ImageUri",
    "AlgorithmSpecification.TrainingImage",
    "TrainingJobDefinition.AlgorithmSpecification.TrainingImage",
    "TrainingJobDefinitions.AlgorithmSpecification.TrainingImage",
    "Model.containers.image",
)
_FILE_SYSTEM_FIELDS = (
    "InputDataConfig.DataSource.FileSystemDataSource",
    "TrainingJobDefinition.InputDataConfig.DataSource.FileSystemDataSource",
    "TrainingJobDefinitions.InputDataConfig.DataSource.FileSystemDataSource",
)


class StepCache:
    """The earlier results of one step of one pipeline."""

    def __init__(
        self,
        context: ExecutionContext,
        step: Step,
        *,
        config: LiveConfig,
        jobs: Jobs,
        tunings: Tunings,
        models: Resources[Model],
        results: Results,
    ) -> None:
        self._context = context
        self._store = context.store
        self._step = step
        self._config = config
        self._jobs = jobs
        self._tunings = tunings
        self._models = models
        self._results = results
        execution = context.execution
        self._cached_step = CachedStep(execution.pipeline, execution.submitter.key_id, step.name)

    async def consult(self, run: StepRun) -> StepRun:
        """Return the run as succeeded if an earlier result will do, and otherwise with the reason in `cache_miss`.

        The run must have its `request` and `target`. If the step has caching off, it comes back unchanged.
        """
        config = self._step.cache_config
        enabled, expiry = await self._context.resolve([config.enabled, config.expire_after])
        is_enabled = enabled and convert(enabled, "Boolean")  # A parameter may give it as text.
        if not is_enabled:
            return run
        if run.type not in _CACHED_TYPES:
            return replace(run, cache_miss=f"A step of type {run.type.value} always runs.")
        max_age_s = duration_s(expiry) if expiry else None
        try:
            key = CacheKey(await self._settings(run), await self._inputs(run))
            entry = self._store.pipelines.result(self._cached_step, cache_keys.key_digest(key))
            if entry is None:
                return replace(run, cache_key=key, cache_miss=self._why_no_entry(key))
            if problem := await self._problem_of(entry, max_age_s):
                return replace(run, cache_key=key, cache_miss=problem)
        except (TrainshedError, OSError) as error:
            return replace(run, cache_miss=f"Its files could not be compared. {error}")
        return replace(
            run,
            status=StepStatus.SUCCEEDED,
            target=entry.run.target,
            job_id=entry.run.job_id,
            properties=entry.run.properties,
            cached_from=entry.execution,
        )

    async def store(self, executing: StepRun, succeeded: StepRun) -> None:
        """Keep a step's result if it has a key.

        `executing` is the step's record from before its job ended, and `succeeded` the one from after.
        """
        key = executing.cache_key
        if key is None:
            return
        entry = CacheEntry(execution=self._context.name, run=succeeded, key=key, outputs={}, job_ids=())
        try:
            jobs = self._jobs_of(executing)
            outputs = {
                uri: await self._fingerprint(Input(uri)) for job in jobs for uri in self._output_uris(job)
            }
            # These checks come last, so that they also catch a write made while the outputs were fingerprinted.
            problem = await self._changed_input(executing, key) or await self._changed_output(jobs)
            entry = replace(entry, outputs=outputs, job_ids=tuple(job.id for job in jobs), problem=problem)
        except (TrainshedError, OSError) as error:
            entry = replace(entry, problem=f"The files of its earlier run could not be checked. {error}")
        save = self._store.pipelines.save_result
        await self._context.reserve.retry_write(
            partial(save, self._cached_step, cache_keys.key_digest(key), entry)
        )

    async def _settings(self, run: StepRun) -> dict[str, str]:
        """Return the digests of all that the step's result depends on, apart from its files."""
        assert run.target is not None
        arguments = _without_execution_variables(self._step.arguments, is_output=False)
        settings: Document = await self._context.resolve(arguments, run.target.name)
        if run.type is StepType.TRANSFORM:
            # A Model step gives its model a new name each time, so the contents count instead.
            model = self._models.get(settings["ModelName"])
            settings["Model"] = {"containers": msgspec.to_builtins(list(model.containers))}
        options = parse_options(self._context.options_header, owner=self._context.key.is_owners)
        settings["Options"] = {name: getattr(options, name) for name in _OPTIONS}
        self._config.reload_if_valid()
        config = self._config.current
        # Of the submitter's variables, only those that the config's `pass_environment` adds are counted.
        settings["PassedVariables"] = {
            name: value
            for name, value in (options.caller_variables or {}).items()
            if any(fnmatchcase(name, pattern) for pattern in config.pass_environment)
        }
        images = [image for field in _IMAGE_FIELDS for image in values_at(settings, field)]
        settings["ImageMapping"] = [find_mapping(config.images, image) for image in images]
        return cache_keys.settings_of(settings)

    async def _inputs(self, run: StepRun) -> dict[str, Fingerprint]:
        """Return the fingerprints of the files that the step's job may read."""
        assert run.request is not None
        places = list(cache_keys.inputs_of(run.request))
        if run.type is StepType.TRANSFORM:
            for container in self._models.get(run.request["ModelName"]).containers:
                files = [container.data, *container.additional_data.values()]
                places += [Input(str(each.location)) for each in files if each]
                places += cache_keys.inputs_of(container.variables, is_users_map=True)
        fingerprints = {
            name: await self._fingerprint(place) for name, place in cache_keys.by_name(places).items()
        }
        for field in _FILE_SYSTEM_FIELDS:
            for source in values_at(run.request, field):
                fingerprints |= await self._file_system_fingerprint(source)
        return fingerprints

    async def _file_system_fingerprint(self, source: Document) -> dict[str, Fingerprint]:
        """Return the fingerprint of a folder on a file system, which the config opens to every key."""
        folder = os.path.expanduser(self._config.current.file_systems.get(source["FileSystemId"], ""))
        if not os.path.isabs(folder):
            return {}  # The job will be refused.
        place = Input(f"file://{folder}{os.path.normpath('/' + source['DirectoryPath'])}")
        fingerprint = await fingerprint_of(self._store.objects, place, may_be_local=True)
        return {f"{source['FileSystemId']}:{source['DirectoryPath']}": fingerprint}

    async def _fingerprint(self, place: Input) -> Fingerprint:
        return await fingerprint_of(self._store.objects, place, may_be_local=self._context.key.is_owners)

    def _why_no_entry(self, key: CacheKey) -> str:
        newest = self._store.pipelines.newest_result(self._cached_step)
        if newest is None:
            return "It has not succeeded before with caching on."
        difference = cache_keys.difference(newest.key, key) or "its inputs have changed"
        return f"Since it last ran, {difference}."

    async def _problem_of(self, entry: CacheEntry, max_age_s: float | None) -> str | None:
        """Return why a result with the right key cannot be used, or None if it can."""
        if entry.problem:
            return entry.problem
        assert entry.run.ended_at is not None
        if max_age_s is not None and time.time() - entry.run.ended_at > max_age_s:
            return "Its earlier result is older than ExpireAfter allows."
        assert entry.run.target is not None
        has_its_jobs = all(self._store.jobs.exists(job_id) for job_id in entry.job_ids)
        if not self._store.catalog.exists(entry.run.target) or not has_its_jobs:
            return "The job that made its earlier result has been deleted."
        for uri, before in entry.outputs.items():
            now = await self._fingerprint(Input(uri))
            if now.content != before.content:
                return f"Its earlier output in {uri} {'is gone' if now == NO_FILES else 'has changed'}."
        return None

    def _jobs_of(self, run: StepRun) -> list[Job]:
        """Return the step's job, or the trials of its tuning job that completed."""
        if run.job_id:
            return [self._jobs.by_id(run.job_id)]
        assert run.target is not None
        trials = self._tunings.trials(run.target.name)
        return [self._jobs.by_id(trial.job_id) for trial in trials if trial.status is Status.COMPLETED]

    def _output_uris(self, job: Job) -> list[str]:
        uris = [_whole_folder(output.location) for output in job.spec.outputs]
        if job.spec.kind.saves_model:
            uris.append(str(self._results.model_location(job)))
            uris.append(_whole_folder(job.results))
        if job.spec.checkpoints:
            uris.append(_whole_folder(job.spec.checkpoints.location))
        return uris

    async def _changed_input(self, run: StepRun, key: CacheKey) -> str | None:
        """Return a sentence on the first input that was written to since the key was taken, or None."""
        for name, fingerprint in (await self._inputs(run)).items():
            if fingerprint != key.inputs.get(name):
                return f"While it last ran, {name} was written to, so it is unknown what that run read."
        return None

    async def _changed_output(self, jobs: list[Job]) -> str | None:
        """Return a sentence on the first output that is no longer as its job wrote it, or None."""
        for job in jobs:
            changes = await self._results.changed(job, await self._results.files(job))
            if changes:
                name, change = next(iter(changes.items()))
                return f"Its earlier output {name} was {change}."
        return None


def _whole_folder(location: Location) -> str:
    """Return a folder's URI. An S3 prefix gets a slash, which leaves out its neighbours with longer names."""
    return str(location) if isinstance(location, LocalLocation) else str(location.child(""))


def _without_execution_variables(value: Any, *, is_output: bool) -> Any:
    """Return Arguments in whose output locations each variable of the execution is replaced by its name.

    So `{"Get": "Execution.PipelineExecutionId"}` becomes the text "Execution.PipelineExecutionId". The SDKs put
    that id into those locations, and it alone must not be a miss. `is_output` says that the value lies in one.
    """
    function = function_of(value)
    if function == GET and is_output and value[GET].startswith("Execution."):
        return value[GET]
    if function in (GET, JSON_GET):
        return value
    if isinstance(value, dict):
        return {
            field: _without_execution_variables(item, is_output=is_output or field in OUTPUT_FIELDS)
            for field, item in value.items()
        }
    if isinstance(value, list):
        return [_without_execution_variables(item, is_output=is_output) for item in value]
    return value
