"""The result of parsing the Create request of a job, which is the same for every kind."""

import msgspec

from trainshed.model.jobs.spec import JobSpec
from trainshed.protocol.validation.shapes import Document


class JobRequest(msgspec.Struct, frozen=True):
    """A validated Create request of a job."""

    spec: JobSpec
    request: Document  # As it was sent, for Describe to echo.
    tags: dict[str, str]
