"""The records of the model registry, which `service/registry/` writes.

A package is a registered model. One that is in a group has a version, and is named GROUP/VERSION. A package
keeps its own copy of each file that it names, so it always serves the very bytes that were registered.
"""

import enum
from typing import Any, ClassVar

from trainshed.model.data.locations import Location, S3Location
from trainshed.model.inference.origin import Source
from trainshed.model.record import Record
from trainshed.model.resources import Kind, NamedResource

# Holds the packages' copies. Any access key may read it, and only the service writes to it.
REGISTRY_BUCKET = "trainshed-registry"


class Approval(enum.Enum):
    """Whether a package may be deployed."""

    PENDING_MANUAL_APPROVAL = "pending_manual_approval"
    APPROVED = "approved"
    REJECTED = "rejected"


class Decision(Record, frozen=True, kw_only=True):
    """An entry in a package's history of approvals: who set which status, and when."""

    approval: Approval
    description: str = ""
    by: str  # The name of the access key that made the decision.
    at: float


class FileRole(enum.Enum):
    """What a file is to the package that names it."""

    ARCHIVE = "archive"  # Model data in one .tar.gz.
    UNPACKED = "unpacked"  # Model data as it is: one file, or a folder of them.
    CODE = "code"  # The .tar.gz with the handlers.
    REPORT = "report"  # A file of ModelMetrics.

    @property
    def word(self) -> str:
        """What a person calls it: "model", "code" or "report"."""
        return "model" if self in (FileRole.ARCHIVE, FileRole.UNPACKED) else self.value


class NamedFile(Record, frozen=True):
    """A file or a folder that a request names."""

    uri: str  # As the request spells it.
    location: Location
    role: FileRole


class KeptFile(Record, frozen=True, kw_only=True):
    """A package's copy of a file or a folder."""

    original: NamedFile
    copy: S3Location
    size_bytes: int
    fingerprint: str  # A digest of the original's list of files. It tells whether the original has changed.


class ModelPackageGroup(NamedResource, frozen=True, kw_only=True):
    """A series of versions of one model."""

    kind: ClassVar[Kind] = Kind.MODEL_PACKAGE_GROUP

    description: str = ""
    last_version: int = 0  # It never goes down, so a deleted version's number is not given out again.


class ModelPackage(NamedResource, frozen=True, kw_only=True):
    """A registered model."""

    kind: ClassVar[Kind] = Kind.MODEL_PACKAGE

    group: str | None = None
    version: int | None = None
    fields: dict[str, Any]  # What Describe echoes, in AWS's spelling, with the updates since Create.
    decisions: tuple[Decision, ...] = ()  # Oldest first. A package without a group may have none.
    files: tuple[KeptFile, ...] = ()
    origin: tuple[Source, ...] = ()  # Where its model data and code came from.
    metrics: dict[str, float] = {}  # The numbers in its reports.
    notices: tuple[str, ...] = ()
    modified_by: str

    @property
    def status(self) -> Approval | None:
        """The approval that the latest decision gave, or None if there has been no decision."""
        return self.decisions[-1].approval if self.decisions else None
