"""What trainshed's own API says of an endpoint. The CLI and the console read it.

It holds no environment variables and no secrets, since a browser shows it. Times are seconds since the epoch.
"""

from typing import Any, TypedDict


class TrafficFigures(TypedDict):
    """The requests of some period. The latencies are the model's, and None without a request."""

    invocations: int
    errors: int
    p50_ms: float | None
    p99_ms: float | None


class EndpointSummary(TypedDict):
    """One item of `GET /_trainshed/endpoints`."""

    name: str
    status: str  # creating, in_service, updating, failed or deleting.
    created_at: float
    submitted_by: str
    ready_replicas: int
    desired_replicas: int  # A variant that runs a replica only while there are requests counts as 0.
    problem: str | None  # Why its creation or latest update failed, or why its replicas keep failing.
    traffic: TrafficFigures  # Since it was created.


class EndpointDetails(EndpointSummary):
    """The answer of `GET /_trainshed/endpoints/NAME/details`."""

    now: float
    is_read_only: bool  # Whether the caller's key is read-only.
    config_name: str
    is_asynchronous: bool
    is_multi_model: bool
    notices: list[str]
    variants: list[dict[str, Any]]
    replicas: list[dict[str, Any]]  # The running ones and the most recently ended ones, oldest first.
    minutes: list[dict[str, Any]]  # The last hour's minutes that had traffic. `at` is a minute's start.
    failed_requests: list[dict[str, Any]]  # The latest since the service started, newest first.


class EndpointProblem(TypedDict):
    """One item of `GET /_trainshed/endpoints/NAME/problems`."""

    title: str  # What has failed.
    is_of_deployment: bool  # True if a creation or an update failed, and False if a replica or a request did.
    at: float
    diagnosis: dict[str, Any]
    traceback: list[str]
    replica: str | None  # The job whose log has the evidence, as KIND/NAME.
