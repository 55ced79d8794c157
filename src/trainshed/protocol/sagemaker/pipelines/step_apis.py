"""Which of SageMaker's operations stand behind each type of step, and the names of what steps make."""

import re
import secrets
import string
from typing import NamedTuple

from trainshed.model.account import JOB_NAME_LIMIT
from trainshed.model.pipelines.records import StepType
from trainshed.model.resources import Kind

_TUNING_NAME_LIMIT = 32  # The most characters in a tuning job's name.
_STEP_PART_LIMIT = 20  # The most characters of a step's name that go into `pipelines-ID-STEP-RANDOM`.
_RANDOM_LENGTH = 10


class StepApi(NamedTuple):
    """The API of what one type of step makes. The step's Arguments are the Create request."""

    kind: Kind
    word: str  # AWS's word for the kind, such as "TrainingJob" in CreateTrainingJob and TrainingJobName.
    metadata_key: str  # Where ListPipelineExecutionSteps shows its ARN.
    property_shapes: tuple[str, ...]  # The botocore response types whose fields later steps may read.

    @property
    def create(self) -> str:
        return f"Create{self.word}"

    @property
    def name_field(self) -> str:
        return f"{self.word}Name"


STEP_APIS = {
    StepType.PROCESSING: StepApi(
        kind=Kind.PROCESSING,
        word="ProcessingJob",
        metadata_key="ProcessingJob",
        property_shapes=("DescribeProcessingJobResponse",),
    ),
    StepType.TRAINING: StepApi(
        kind=Kind.TRAINING,
        word="TrainingJob",
        metadata_key="TrainingJob",
        property_shapes=("DescribeTrainingJobResponse",),
    ),
    StepType.TRANSFORM: StepApi(
        kind=Kind.TRANSFORM,
        word="TransformJob",
        metadata_key="TransformJob",
        property_shapes=("DescribeTransformJobResponse",),
    ),
    StepType.TUNING: StepApi(
        kind=Kind.TUNING,
        word="HyperParameterTuningJob",
        metadata_key="TuningJob",
        property_shapes=(
            "DescribeHyperParameterTuningJobResponse",
            "ListTrainingJobsForHyperParameterTuningJobResponse",
        ),
    ),
    StepType.MODEL: StepApi(
        kind=Kind.MODEL,
        word="Model",
        metadata_key="Model",
        property_shapes=("DescribeModelOutput",),
    ),
    StepType.REGISTER_MODEL: StepApi(
        kind=Kind.MODEL_PACKAGE,
        word="ModelPackage",
        metadata_key="RegisterModel",
        property_shapes=("DescribeModelPackageOutput",),
    ),
    StepType.ENDPOINT_CONFIG: StepApi(
        kind=Kind.ENDPOINT_CONFIG,
        word="EndpointConfig",
        metadata_key="EndpointConfig",
        property_shapes=("DescribeEndpointConfigOutput",),
    ),
    StepType.ENDPOINT: StepApi(
        kind=Kind.ENDPOINT,
        word="Endpoint",
        metadata_key="Endpoint",
        property_shapes=("DescribeEndpointOutput",),
    ),
}


def random_text(length: int = _RANDOM_LENGTH) -> str:
    """Return letters and digits that nobody can guess.

    They end generated names, and also serve as callback steps' tokens, so they must come from `secrets`.
    """
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(length))


def generated_name(kind: Kind, execution_id: str, step: str, prefix: str | None) -> str:
    """Return a new name for what a step makes, in one of AWS's three forms.

    With a prefix, it is `PREFIX-ID-RANDOM`. Without one, it is `pipelines-ID-STEP-RANDOM`, or `ID-STEP-RANDOM` for
    a tuning job, whose name must be shorter. ID is the execution's. A name that is too long is cut before its ending.
    """
    limit = _TUNING_NAME_LIMIT if kind is Kind.TUNING else JOB_NAME_LIMIT
    ending = f"-{random_text()}"
    if prefix:
        ending = f"-{execution_id}{ending}"
        start = prefix
    elif kind is Kind.TUNING:
        start = f"{execution_id}-{step}"
    else:
        start = f"pipelines-{execution_id}-{step[:_STEP_PART_LIMIT]}"
    return re.sub("[^a-zA-Z0-9-]", "-", start)[: limit - len(ending)] + ending
