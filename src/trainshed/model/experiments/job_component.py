"""Fills the trial component of a job that names an experiment, as SageMaker does.

A trial component is the record of one piece of work in an experiment, with its parameters, inputs and outputs.
"""

from trainshed.model.experiments.records import ComponentFile, TrialComponent
from trainshed.model.experiments.search import as_number
from trainshed.model.jobs.job import Job, new_job_id
from trainshed.model.jobs.results import model_part
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.resources import Submitter


def component_name(job: Job) -> str:
    """Return SageMaker's name for a job's component, such as JOB-aws-training-job."""
    return f"{job.name}-aws-{job.spec.kind.value}-job"


def new_job_component(job: Job, name: str, display_name: str | None, run_name: str | None) -> TrialComponent:
    """Return the component of a job that has just been created.

    `run_name` names the component of the experiment's run in which the job was started, if there is one.
    """
    return TrialComponent(
        id=new_job_id(name),  # The component's own id, which has the same form as a job's.
        name=name,
        display_name=display_name or name,
        region=job.spec.region,
        created_by=Submitter(
            job.spec.submitted_by, job.spec.running_key_id
        ),  # So the job's key may log to it.
        created_at=job.created_at,
        modified_at=job.created_at,
        source_arn=job.spec.arn,
        job_id=job.id,
        run_name=run_name,
        primary_status="InProgress",
        started_at=job.created_at,
        parameters=_parameters(job.spec),
        inputs={
            channel.name: ComponentFile(str(channel.source), channel.content_type)
            for channel in job.spec.channels
        },
    )


def job_outputs(job: Job) -> dict[str, ComponentFile]:
    """Return where a completed job's model or outputs are."""
    if job.spec.kind.saves_model:
        return {"SageMaker.ModelArtifact": ComponentFile(str(job.results.child(model_part(job.spec))))}
    return {output.name: ComponentFile(str(output.location)) for output in job.spec.outputs}


def _parameters(spec: JobSpec) -> dict[str, float | str]:
    parameters: dict[str, float | str] = {
        "SageMaker.ImageUri": spec.image,
        "SageMaker.InstanceCount": float(len(spec.hosts)),
        "SageMaker.InstanceType": spec.instance_groups[0].instance_type,
    }
    if spec.volume_size_gb is not None:
        parameters["SageMaker.VolumeSizeInGB"] = float(spec.volume_size_gb)
    for name, text in spec.hyperparameters.items():
        number = as_number(text)
        parameters[name] = text if number is None else number
    return parameters
