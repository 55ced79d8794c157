"""Which of SageMaker's operations stand behind each type of step, and the names of what steps make."""

import re
import secrets
import string
from typing import NamedTuple

from trainshed.model.account import JOB_NAME_LIMIT
from trainshed.model.pipelines.records import StepType
from trainshed.model.resources import Kind

# The most characters in a tuning job's name, and in the part of a generated name that comes from its step.
_TUNING_NAME_LIMIT = 32
_STEP_PART_LIMIT = 20
_RANDOM_LENGTH = 10


class StepApi(NamedTuple):
    """The API of what one type of step makes. The step's Arguments are the Create request."""

    kind: Kind
    word: str  # Such as "TrainingJob", as in CreateTrainingJob and TrainingJobName.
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
        Kind.PROCESSING, "ProcessingJob", "ProcessingJob", ("DescribeProcessingJobResponse",)
    ),
    StepType.TRAINING: StepApi(Kind.TRAINING, "TrainingJob", "TrainingJob", ("DescribeTrainingJobResponse",)),
    StepType.TRANSFORM: StepApi(
        Kind.TRANSFORM, "TransformJob", "TransformJob", ("DescribeTransformJobResponse",)
    ),
    StepType.TUNING: StepApi(
        Kind.TUNING,
        "HyperParameterTuningJob",
        "TuningJob",
        ("DescribeHyperParameterTuningJobResponse", "ListTrainingJobsForHyperParameterTuningJobResponse"),
    ),
    StepType.MODEL: StepApi(Kind.MODEL, "Model", "Model", ("DescribeModelOutput",)),
    StepType.REGISTER_MODEL: StepApi(
        Kind.MODEL_PACKAGE, "ModelPackage", "RegisterModel", ("DescribeModelPackageOutput",)
    ),
    StepType.ENDPOINT_CONFIG: StepApi(
        Kind.ENDPOINT_CONFIG, "EndpointConfig", "EndpointConfig", ("DescribeEndpointConfigOutput",)
    ),
    StepType.ENDPOINT: StepApi(Kind.ENDPOINT, "Endpoint", "Endpoint", ("DescribeEndpointOutput",)),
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
