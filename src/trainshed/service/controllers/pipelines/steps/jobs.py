"""Processing, Training, Transform and Tuning steps, which wait for the job that they have created.

A `run` is one attempt of a step. Its `target` names what it creates. That name and a job's id are chosen before
`start` is called. `wait` returns the step's properties, the values that later steps can refer to.
"""

from trainshed.model.data.locations import parse_location
from trainshed.model.errors import NotFound
from trainshed.model.jobs.job import Job, Status
from trainshed.model.pipelines.definition import Step
from trainshed.model.pipelines.records import StepRun
from trainshed.model.pipelines.retries import exception_type_of
from trainshed.protocol.sagemaker.tuning.describe import summarize_trial
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.pipelines.context import ExecutionContext
from trainshed.service.controllers.pipelines.steps.base import StepFailed, StepStopped
from trainshed.service.controllers.pipelines.steps.operation import OperationWork
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.jobs.actions import Jobs


async def wait_for_job(context: ExecutionContext, jobs: Jobs, job_id: str) -> Job:
    """Return a step's job once it has completed, and stop it if the execution is stopped.

    Raises StepFailed or StepStopped if it ends in another way.
    """
    while True:
        try:
            job = jobs.by_id(job_id)
        except NotFound:
            raise StepFailed("Its job was deleted.") from None
        if job.status.is_final:
            break
        if job.status is Status.IN_PROGRESS and context.is_stopping:
            jobs.halt(job_id, "Its pipeline execution was stopped.")
        else:
            await context.next_change([job_id])
    if job.status is Status.COMPLETED:
        return job
    if job.status is Status.STOPPED and context.is_stopping:
        raise StepStopped
    assert job.ending is not None
    reason = job.failure_reason or f"Its job was stopped. {job.ending.message}"
    raise StepFailed(reason, exception_type_of(job.ending.kind))


class JobWork(OperationWork):
    """Runs a processing, training or transform job."""

    def __init__(self, context: ExecutionContext, step: Step, jobs: Jobs) -> None:
        super().__init__(context, step)
        self._jobs = jobs

    async def start(self, run: StepRun) -> StepRun:
        assert run.job_id is not None
        # After a crash the job may exist already. Its Create request is not sent again, since that could be
        # refused by now, as when its model has been deleted.
        if self.store.jobs.exists(run.job_id):
            return run
        return await super().start(run)

    async def wait(self, run: StepRun) -> Document:
        assert run.job_id is not None
        await wait_for_job(self.context, self._jobs, run.job_id)
        properties = await self.describe(run)
        if self.step.property_files:
            properties["PropertyFiles"] = self._property_file_uris(properties)
        return properties

    def _property_file_uris(self, description: Document) -> dict[str, str]:
        """Return the URI of each property file, a JSON file in a processing output that later steps can query."""
        outputs = description.get("ProcessingOutputConfig", {}).get("Outputs", [])
        folders = {each["OutputName"]: each["S3Output"]["S3Uri"] for each in outputs if "S3Output" in each}
        uris = {}
        for file in self.step.property_files:
            if file.output_name in folders:
                path = file.file_path.removeprefix("./").lstrip("/")
                uris[file.property_file_name] = str(parse_location(folders[file.output_name]).child(path))
        return uris


class TuningWork(OperationWork):
    """Runs a tuning job. Its properties also list its trials (training jobs), the best first."""

    def __init__(self, context: ExecutionContext, step: Step, tunings: Tunings) -> None:
        super().__init__(context, step)
        self._tunings = tunings

    async def wait(self, run: StepRun) -> Document:
        assert run.target is not None
        name = run.target.name
        while not (tuning := self._tunings.get(name)).status.is_final:
            is_still_searching = tuning.outcome is None  # With an outcome, it starts no more trials.
            if is_still_searching and self.context.is_stopping:
                await self._tunings.stop(name, self.context.key)
            else:
                await self.context.next_change([run.target])
        if tuning.status is Status.STOPPED and self.context.is_stopping:
            raise StepStopped
        if tuning.status is not Status.COMPLETED:
            assert tuning.outcome is not None
            raise StepFailed(tuning.outcome.reason)

        # Later steps take a model from the top of this list. Completed trials go first, as only they surely have one.
        direction = -1 if tuning.spec.maximize else 1
        trials = sorted(
            self._tunings.trials(name),
            key=lambda trial: (
                trial.status is not Status.COMPLETED,
                trial.objective is None,
                direction * (trial.objective or 0),
            ),
        )
        summaries = [summarize_trial(tuning.spec, trial) for trial in trials]
        return await self.describe(run) | {"TrainingJobSummaries": summaries}
