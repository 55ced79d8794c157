"""The records of SageMaker Experiments.

An experiment holds trials, and a trial holds trial components. The SDK's `Run` is a trial component with a
certain tag, and its "run group" is a trial. A job that names an experiment gets a component too. An artifact
stands for a file, such as a chart, and an association ties it to the run that produced it.
"""

from typing import ClassVar, NamedTuple

from trainshed.model.record import Record
from trainshed.model.resources import Kind, NamedResource, Ref


class Tracked(NamedResource, frozen=True, kw_only=True):
    """What experiments, trials, trial components and artifacts have in common."""

    display_name: str
    source_arn: str | None = None  # The job, pipeline or execution for which the service made it.
    metadata: dict[str, str] = {}  # The request's MetadataProperties.

    @property
    def ref(self) -> Ref:
        """Its kind and its name in lower case, since names compare without case. `name` is as first written."""
        return Ref(self.kind, self.name.lower())


class Experiment(Tracked, frozen=True, kw_only=True):
    """A collection of trials."""

    kind: ClassVar[Kind] = Kind.EXPERIMENT

    description: str | None = None


class ExperimentTrial(Tracked, frozen=True, kw_only=True):
    """A group of trial components in one experiment. It has nothing to do with a tuning job's trials."""

    kind: ClassVar[Kind] = Kind.TRIAL

    experiment_name: str


class ComponentFile(Record, frozen=True):
    """One of a trial component's input or output artifacts."""

    value: str  # Usually an S3 URI, but any text is allowed.
    media_type: str | None = None


class TrialComponent(Tracked, frozen=True, kw_only=True):
    """A run, or the record of a job in an experiment."""

    kind: ClassVar[Kind] = Kind.TRIAL_COMPONENT

    id: str  # Never reused, unlike the name. The metrics that are logged to it are kept under it.
    job_id: str | None = None  # The job that it was made for.
    run_name: str | None = None  # If that job was started within a run, the name of the run's own component.
    primary_status: str | None = None  # In AWS's spelling, such as InProgress. Clients set it as they like.
    status_message: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    parameters: dict[str, float | str] = {}
    inputs: dict[str, ComponentFile] = {}
    outputs: dict[str, ComponentFile] = {}


class LineageArtifact(Tracked, frozen=True, kw_only=True):
    """A file that associations can point to. Its `name` is a hash of its URI, and users name it by its ARN."""

    kind: ClassVar[Kind] = Kind.ARTIFACT

    uri: str
    source_types: tuple[dict[str, str], ...] = ()  # Checksums and versions, as the request listed them.
    type: str  # Such as ConfusionMatrix.
    properties: dict[str, str] = {}


class Association(NamedTuple):
    """An edge between two experiments, trial components or artifacts."""

    source: Ref
    destination: Ref
    source_type: str  # An artifact's own type, or else a word for the kind.
    destination_type: str
    type: str | None  # Such as Produced.
    created_at: float
