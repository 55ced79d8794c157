"""The table of SageMaker's resources that the shim sends options for, waits for, and prints the logs of.

The options are trainshed's own, and go in a header of the Create request. An SDK waits by sleeping between calls to
Describe. A wait is "woken" when the shim cuts that sleep short, as soon as the service has news.

To serve another kind, add a row to `KINDS`. The patches in `clients` and `waiting` read nothing else.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class KindRow(NamedTuple):
    """One kind of resource, as AWS's API, the SDKs and our own routes spell it."""

    # In AWS's API.
    create_operation: str  # It gets the options header.
    describe_operation: str
    name_field: str  # botocore's waiters that are given this field are woken.
    status_field: str

    # In the SDKs.
    resource_class: str  # The class of `sagemaker.core.resources` whose `wait` is woken.
    session_wait: str  # The method of `Session` that waits. Its first argument is the name.
    interrupt_notice: str  # What to print when Ctrl-C ends a wait, with {name} in it.

    # For a job, which has hosts and a log.
    reference: str = ""  # How our routes name the job, with {name} in it. Jobs of two kinds may share a name.
    cluster_path: tuple[str, ...] = ()  # The keys that lead to InstanceCount in its description.
    log_loops: tuple[str, ...] = ()  # The SDK's functions that print its log. The first found is patched.

    # For anything else: our route that takes `name` and `wait_s`, and describes it once it has ended.
    wait_route: str | None = None

    @property
    def is_job(self) -> bool:
        return self.wait_route is None

    def has_ended(self, description: dict[str, Any]) -> bool:
        return description[self.status_field] not in ("InProgress", "Stopping")


_JOB_GOES_ON = (
    "The job {name} goes on. `trainshed logs -f {name}` follows it, and `trainshed stop {name}` stops it."
)

TRAINING = KindRow(
    create_operation="CreateTrainingJob",
    describe_operation="DescribeTrainingJob",
    name_field="TrainingJobName",
    status_field="TrainingJobStatus",
    resource_class="TrainingJob",
    session_wait="wait_for_job",
    interrupt_notice=_JOB_GOES_ON,
    reference="training/{name}",
    cluster_path=("ResourceConfig",),
    # Early releases of SDK v2 have the loop in the method itself.
    log_loops=("_logs_for_job", "Session.logs_for_job"),
)
PROCESSING = KindRow(
    create_operation="CreateProcessingJob",
    describe_operation="DescribeProcessingJob",
    name_field="ProcessingJobName",
    status_field="ProcessingJobStatus",
    resource_class="ProcessingJob",
    session_wait="wait_for_processing_job",
    interrupt_notice=_JOB_GOES_ON,
    reference="processing/{name}",
    cluster_path=("ProcessingResources", "ClusterConfig"),
    log_loops=("logs_for_processing_job", "Session.logs_for_processing_job"),
)
TRANSFORM = KindRow(
    create_operation="CreateTransformJob",
    describe_operation="DescribeTransformJob",
    name_field="TransformJobName",
    status_field="TransformJobStatus",
    resource_class="TransformJob",
    session_wait="wait_for_transform_job",
    interrupt_notice=_JOB_GOES_ON,
    reference="transform/{name}",
    cluster_path=("TransformResources",),
    log_loops=("Session.logs_for_transform_job",),
)
TUNING = KindRow(
    create_operation="CreateHyperParameterTuningJob",
    describe_operation="DescribeHyperParameterTuningJob",
    name_field="HyperParameterTuningJobName",
    status_field="HyperParameterTuningJobStatus",
    resource_class="HyperParameterTuningJob",
    session_wait="wait_for_tuning_job",
    interrupt_notice="The tuning job {name} goes on. `trainshed tunings {name} --stop` stops it.",
    wait_route="/_trainshed/tuning",
)
KINDS = (TRAINING, PROCESSING, TRANSFORM, TUNING)
