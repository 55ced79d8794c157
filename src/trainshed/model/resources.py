"""The kinds of thing that SageMaker's API names, and what all of them have in common.

A job runs on hosts. A resource is a named document. A controller is a resource that makes jobs.
"""

import enum
import re
from typing import ClassVar, NamedTuple

from trainshed.model.account import ACCOUNT, OWNER_KEY_ID, OWNER_NAME
from trainshed.model.record import Record


class Kind(enum.Enum):
    """A kind of job or resource. Each has its own names, so a training job and a tuning job may share one."""

    TRAINING = "training"
    PROCESSING = "processing"
    TRANSFORM = "transform"
    REPLICA = "replica"  # One instance of an endpoint.
    TUNING = "tuning"
    MODEL = "model"
    ENDPOINT_CONFIG = "endpoint-config"
    ENDPOINT = "endpoint"
    PIPELINE = "pipeline"
    EXECUTION = "pipeline-execution"
    MODEL_PACKAGE = "model-package"
    MODEL_PACKAGE_GROUP = "model-package-group"
    EXPERIMENT = "experiment"
    TRIAL = "trial"  # Of an experiment.
    TRIAL_COMPONENT = "trial-component"
    ARTIFACT = "artifact"

    @property
    def noun(self) -> str:
        return _KINDS[self].noun

    @property
    def is_job(self) -> bool:
        return _KINDS[self].is_job

    @property
    def list_command(self) -> str:
        return _KINDS[self].list_command

    @property
    def log_group(self) -> str:
        return _KINDS[self].log_group

    @property
    def activity(self) -> str:
        return _KINDS[self].activity

    @property
    def saves_model(self) -> bool:
        return _KINDS[self].saves_model


class _KindFacts(NamedTuple):
    """What differs from kind to kind. `Kind` has a property for each field except `arn_word`."""

    noun: str  # For messages.
    arn_word: str  # Stands before the name in an ARN, which is AWS's full name for a thing.
    list_command: str  # Suggested when a name is not found.
    is_job: bool = False
    log_group: str = ""  # CloudWatch's, for the logs of jobs.
    activity: str = "running"  # The name of the phase in which a job's program runs.
    saves_model: bool = False  # Its results are a model and output data, as a training job's are.


_KINDS = {
    Kind.TRAINING: _KindFacts(
        noun="training job",
        arn_word="training-job",
        list_command="trainshed ls",
        is_job=True,
        log_group="/aws/sagemaker/TrainingJobs",
        activity="training",
        saves_model=True,
    ),
    Kind.PROCESSING: _KindFacts(
        "processing job",
        "processing-job",
        "trainshed ls",
        is_job=True,
        log_group="/aws/sagemaker/ProcessingJobs",
        activity="processing",
    ),
    Kind.TRANSFORM: _KindFacts(
        "transform job",
        "transform-job",
        "trainshed ls",
        is_job=True,
        log_group="/aws/sagemaker/TransformJobs",
        activity="transforming",
    ),
    # A replica has no `log_group`, since it logs to the group of its endpoint.
    Kind.REPLICA: _KindFacts(
        "replica", "replica", "trainshed ls --kind replica", is_job=True, activity="serving"
    ),
    Kind.MODEL: _KindFacts("model", "model", "trainshed run aws sagemaker list-models"),
    Kind.MODEL_PACKAGE: _KindFacts("model package", "model-package", "trainshed models"),
    Kind.MODEL_PACKAGE_GROUP: _KindFacts("model package group", "model-package-group", "trainshed models"),
    Kind.ENDPOINT_CONFIG: _KindFacts(
        "endpoint configuration", "endpoint-config", "trainshed run aws sagemaker list-endpoint-configs"
    ),
    Kind.PIPELINE: _KindFacts("pipeline", "pipeline", "trainshed pipelines"),
    Kind.EXECUTION: _KindFacts("pipeline execution", "pipeline", "trainshed pipelines"),
    Kind.ENDPOINT: _KindFacts("endpoint", "endpoint", "trainshed endpoints"),
    Kind.EXPERIMENT: _KindFacts("experiment", "experiment", "trainshed run aws sagemaker list-experiments"),
    Kind.TRIAL: _KindFacts("trial", "experiment-trial", "trainshed run aws sagemaker list-trials"),
    Kind.TRIAL_COMPONENT: _KindFacts(
        "trial component", "experiment-trial-component", "trainshed run aws sagemaker list-trial-components"
    ),
    Kind.ARTIFACT: _KindFacts("artifact", "artifact", "trainshed run aws sagemaker list-artifacts"),
    Kind.TUNING: _KindFacts("tuning job", "hyper-parameter-tuning-job", "trainshed tunings"),
}
# The groups are the type and the name, as at the end of `arn:aws:sagemaker:REGION:ACCOUNT:training-job/NAME`.
_ARN = re.compile(rf"arn:aws[a-z-]*:sagemaker:[a-z0-9-]*:{ACCOUNT}:([a-z-]+)/(.+)")

EXECUTION_SEPARATOR = "/execution/"  # An execution's name is PIPELINE/execution/ID.
JOB_KINDS = tuple(kind for kind in Kind if kind.is_job)


class Ref(Record, frozen=True):
    """What a request names: a job or a resource, by its kind and its name."""

    kind: Kind
    name: str

    def arn(self, region: str) -> str:
        return f"arn:aws:sagemaker:{region}:{ACCOUNT}:{_KINDS[self.kind].arn_word}/{self.name}"


def parse_arn(arn: str) -> Ref | None:
    """Return what an ARN names, or None if that is of another account or of a kind that is not served."""
    match = _ARN.fullmatch(arn)
    if match is None:
        return None
    arn_word, name = match.groups()
    if arn_word == _KINDS[Kind.PIPELINE].arn_word:  # A pipeline and its executions share the word.
        return Ref(Kind.EXECUTION if EXECUTION_SEPARATOR in name else Kind.PIPELINE, name)
    for kind, facts in _KINDS.items():
        if facts.arn_word == arn_word:
            return Ref(kind, name)
    return None


class Submitter(Record, frozen=True):
    """Who created a job or a resource. Only that key and the owner's may change it."""

    name: str  # The name of an access key, or "job:" and a job's name if that job's code sent the request.
    # The key's id. For a request from a job's code, it is that of the key that submitted the job.
    key_id: str

    @property
    def is_owner(self) -> bool:
        """Whether it is the owner's own key, which alone may name things on the service's machine."""
        return self.name == OWNER_NAME


OWNER = Submitter(OWNER_NAME, OWNER_KEY_ID)


class Resource(Record, frozen=True, kw_only=True):
    """The base of every resource's record. Times are seconds since the epoch."""

    created_at: float
    modified_at: float
    revision: int = 0  # Counts its changes, and those of its children.

    @property
    def ref(self) -> Ref:
        raise NotImplementedError

    @property
    def submitter(self) -> Submitter:
        raise NotImplementedError

    @property
    def status(self) -> enum.Enum | None:
        """What listings filter and sort by, for a kind that has a status."""
        return None

    @property
    def needs_controller(self) -> bool:
        """Whether it still has jobs to make or to watch."""
        return False


class NamedResource(Resource, frozen=True, kw_only=True):
    """A resource whose record holds its name, region and submitter in these three fields, as most do."""

    kind: ClassVar[Kind]

    name: str
    region: str
    created_by: Submitter

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.name)

    @property
    def arn(self) -> str:
        return self.ref.arn(self.region)

    @property
    def submitter(self) -> Submitter:
        return self.created_by
