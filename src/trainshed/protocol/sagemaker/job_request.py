"""What reading the Create request of any kind of job gives."""

from typing import Protocol

import msgspec

from trainshed.model.jobs.spec import JobSpec
from trainshed.model.resources import Submitter
from trainshed.protocol.validation.shapes import Document


class JobRequest(msgspec.Struct, frozen=True):
    spec: JobSpec
    request: Document  # As it was sent, for Describe to echo.
    tags: dict[str, str]


class ParseJobRequest(Protocol):
    def __call__(
        self, body: bytes, *, options_header: str | None, region: str, submitter: Submitter
    ) -> JobRequest:
        """Return the validated request. Raises InvalidRequest."""
