"""The records of an endpoint config, an endpoint and an endpoint's replicas. Times are seconds since the epoch."""

import enum
from typing import Any, ClassVar

from trainshed.model.data.locations import S3Location
from trainshed.model.inference.models import Model
from trainshed.model.record import Record
from trainshed.model.resources import Kind, NamedResource

LOG_GROUP_PREFIX = "/aws/sagemaker/Endpoints/"
DEFAULT_CAPACITY_TIMEOUT_S = 60


class Serverless(Record, frozen=True, kw_only=True):
    """A variant's ServerlessConfig."""

    memory_mb: int
    max_concurrency: int
    provisioned_concurrency: int = 0


class Variant(Record, frozen=True, kw_only=True):
    """One model of an endpoint, with its share of the traffic and the number of its replicas."""

    name: str
    model_name: str
    instance_type: str
    count: int = 1  # With 0, one replica runs while there are requests, and none otherwise.
    weight: float = 1.0
    serverless: Serverless | None = None
    random_routing: bool = False  # Otherwise a request goes to the least busy replica.
    startup_timeout_s: int | None = None
    capacity_timeout_s: int = DEFAULT_CAPACITY_TIMEOUT_S  # How long a deployment's replica may be queued.


class AsyncSettings(Record, frozen=True, kw_only=True):
    """An AsyncInferenceConfig. Without `output`, answers are dropped."""

    output: S3Location | None = None
    failures: S3Location | None = None
    concurrency: int  # For each replica.


class DataCapture(Record, frozen=True, kw_only=True):
    """A DataCaptureConfig that is enabled."""

    destination: S3Location
    percent: int
    inputs: bool
    outputs: bool
    csv_types: tuple[str, ...] = ()
    json_types: tuple[str, ...] = ()


class EndpointConfig(NamedResource, frozen=True, kw_only=True):
    """What an endpoint is to run."""

    kind: ClassVar[Kind] = Kind.ENDPOINT_CONFIG

    variants: tuple[Variant, ...]
    asynchronous: AsyncSettings | None = None
    capture: DataCapture | None = None
    notices: tuple[str, ...] = ()


class Deployment(Record, frozen=True, kw_only=True):
    """An endpoint's own copy of a config and its models, since the originals may be deleted while it runs."""

    # The replicas of one generation run the same models. A change of weights or counts keeps the generation.
    generation: int
    started_at: float
    config_name: str
    config_request: dict[str, Any]  # For Describe to echo.
    variants: tuple[Variant, ...]
    models: dict[str, Model]  # By name.
    asynchronous: AsyncSettings | None = None
    capture: DataCapture | None = None
    notices: tuple[str, ...] = ()

    def variant(self, name: str) -> Variant | None:
        return next((variant for variant in self.variants if variant.name == name), None)


class ScalableTarget(Record, frozen=True, kw_only=True):
    """What Application Auto Scaling was told of a variant: the limits of its instance count, and its policies."""

    min_count: int
    max_count: int
    created_at: float
    policies: dict[str, dict[str, Any]] = {}  # By name, as DescribeScalingPolicies gives them.


class EndpointStatus(enum.Enum):
    """The status of an endpoint, as SageMaker has it."""

    CREATING = "creating"
    IN_SERVICE = "in_service"
    UPDATING = "updating"
    FAILED = "failed"
    DELETING = "deleting"

    @property
    def is_changing(self) -> bool:
        return self not in (EndpointStatus.IN_SERVICE, EndpointStatus.FAILED)


class Endpoint(NamedResource, frozen=True, kw_only=True):
    """An endpoint. `live` answers its requests. During a creation or an update, `pending` starts up to replace it."""

    kind: ClassVar[Kind] = Kind.ENDPOINT

    state: EndpointStatus = EndpointStatus.CREATING
    live: Deployment | None = None
    pending: Deployment | None = None
    rejected: Deployment | None = None  # The latest creation or update, if that failed.
    failure_reason: str | None = None  # Why `rejected` failed.
    failed_job_id: str | None = None  # The replica whose log has the cause.
    deployment_config: dict[str, Any] | None = None  # The request's, for Describe to echo.
    scalable_targets: dict[str, ScalableTarget] = {}  # By the name of their variant.
    is_deleted: bool = False  # The controller sets it in memory once the row is gone, to end its own loop.

    @property
    def status(self) -> EndpointStatus:
        """The `state`, under the name by which listings filter and sort every kind of resource."""
        return self.state

    @property
    def needs_controller(self) -> bool:
        return not self.is_deleted

    @property
    def log_group(self) -> str:
        return LOG_GROUP_PREFIX + self.name

    @property
    def deployments(self) -> list[Deployment]:
        """The deployments whose replicas should be running."""
        return [deployment for deployment in (self.live, self.pending) if deployment]

    @property
    def shown(self) -> Deployment:
        """The deployment to describe: the live one, or else the one that is being tried or has failed."""
        deployment = self.live or self.pending or self.rejected
        assert deployment is not None
        return deployment

    @property
    def notices(self) -> list[str]:
        """The notices of the shown deployment, and one for each scaling policy."""
        notices = list(self.shown.notices)
        for target in self.scalable_targets.values():
            notices += [
                f"The scaling policy {name} is stored but has no effect: the number of instances changes only on"
                " request."
                for name in target.policies
            ]
        return notices


class Replica(Record, frozen=True, kw_only=True):
    """One job that serves a variant. A replica that ends is replaced by a new one."""

    number: int  # Tells it from the endpoint's other replicas.
    job_id: str
    generation: int  # That of its `Deployment`.
    variant: str
    log_stream: str
    created_at: float
    ready_at: float | None = None
    is_retired: bool = False  # It gets no new requests, and is stopped once it has answered all it has.
    ended_at: float | None = None
    failure: str | None = None  # Why it ended, if it was still wanted.
    failed_to_load: bool = False  # It never got ready, and a second try would most likely go the same way.
    # Before it ended, it had answered a request or been ready for a while. That resets the count of crashes in a row.
    was_stable: bool = False

    @property
    def is_active(self) -> bool:
        """Whether it counts toward its variant's replicas."""
        return self.ended_at is None and not self.is_retired
