"""What trainshed's own API says of the registry and of a model's origin. The CLI and the console read it.

The model registry holds packages, and a package is usually one version in a group. An origin is a tree: the files
that went into a model (its sources), the jobs that wrote them, and those jobs' own sources.

These answers hold no environment variables and no secrets, since a browser shows them. Times are seconds since the
epoch.
"""

from typing import Any, TypedDict


class ShownSource(TypedDict):
    """Files that went into a model, and whether they have changed since. See `Source` in model/inference/origin.py."""

    role: str  # model, code or input.
    name: str  # An input's channel, or the script that was run.
    uri: str
    version: str  # A digest of what was read, or "" if that is unknown.
    change: str | None  # "changed" or "deleted", if that is seen to have happened since it was read.
    jobs: "list[ShownJob]"  # Those that wrote it.
    repacked_from: "ShownSource | None"  # The model to which an SDK added code, which gave this archive.


class ShownJob(TypedDict):
    """A job that wrote a source. See `SourceJob` in model/inference/origin.py."""

    kind: str
    name: str
    reference: str | None  # What a person types for the job, or None once it is deleted.
    parent: dict[str, str] | None  # The kind and the name of its tuning job or pipeline execution.
    image: str
    hyperparameters: dict[str, str]
    submitted_by: str
    ended_at: float
    sources: list[ShownSource]


class ModelOrigin(TypedDict):
    """One item of `GET /_trainshed/endpoints/NAME/origin`."""

    model: str
    packages: list[str]
    origin: list[ShownSource]


class PackageSummary(TypedDict):
    """A package in a list."""

    name: str  # GROUP/VERSION, or the name of a package that has no group.
    arn: str
    group: str | None
    version: int | None
    approval: str | None  # pending_manual_approval, approved or rejected.
    description: str
    created_at: float
    submitted_by: str
    metrics: dict[str, float]


class PackageDetails(PackageSummary):
    """The answer of `GET /_trainshed/models/NAME` for a package."""

    now: float  # The service's time when it answered.
    is_read_only: bool  # Whether the caller's key is read-only.
    decisions: list[dict[str, Any]]  # Each setting of its approval, oldest first.
    images: list[str]
    files: list[dict[str, Any]]  # Each registered file, with its URI and that of the package's own copy.
    metadata: dict[str, str]
    notices: list[str]
    endpoints: list[str]  # Those that serve it.
    origin: list[ShownSource]


class GroupSummary(TypedDict):
    """A group in the answer of `GET /_trainshed/models`."""

    name: str
    description: str
    created_at: float
    version_count: int
    latest: PackageSummary | None
    latest_approved: str | None  # The package's name.
