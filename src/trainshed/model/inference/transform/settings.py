"""What a transform job asks for, and the limits that its requests keep to."""

import enum
from typing import NamedTuple

from trainshed.model.record import Record

MB = 1 << 20
MAX_MB_IN_FLIGHT = 100  # AWS's limit on a request's size times the number of requests at once.
DEFAULT_PAYLOAD_MB = 6
WHOLE_RECORD = "$"  # The JSONPath that filters nothing out.


class SplitType(enum.Enum):
    """What separates the records of an input object."""

    NONE = "None"
    LINE = "Line"
    RECORD_IO = "RecordIO"
    TF_RECORD = "TFRecord"


class DataProcessing(Record, frozen=True, kw_only=True):
    """The JSONPath filters around the model, and whether each answer is joined to its record."""

    input_filter: str = WHOLE_RECORD
    output_filter: str = WHOLE_RECORD
    joins: bool = False

    @property
    def has_effect(self) -> bool:
        return self != DataProcessing()


class BatchSettings(Record, frozen=True, kw_only=True):
    """How a transform job sends its input to the model. None leaves a choice to the model's server."""

    content_type: str | None = None
    accept: str | None = None
    split: SplitType = SplitType.NONE
    single_record: bool | None = None  # True sends one record in each request, and False as many as fit.
    max_payload_mb: int | None = None  # The size of one request to the model. 0 sets no limit.
    concurrency: int | None = None
    assemble_lines: bool = False  # AWS's AssembleWith=Line: each answer ends with a line feed.
    processing: DataProcessing = DataProcessing()
    timeout_s: int = 600
    max_retries: int = 3


class Limits(NamedTuple):
    """The settings in force: those of CreateTransformJob, completed by those of the model's server."""

    single_record: bool
    max_payload_mb: int
    concurrency: int


def settle_limits(settings: BatchSettings, offered: object) -> Limits:
    """Return each limit from the job's settings, or else from the model's server, or else AWS's default.

    `offered` is the JSON with which that server answered GET /execution-parameters. It may be anything.
    A limit that the job leaves open is lowered, so that size times concurrency stays within MAX_MB_IN_FLIGHT.
    """
    wishes = offered if isinstance(offered, dict) else {}
    single_record = settings.single_record
    if single_record is None:
        single_record = wishes.get("BatchStrategy") in ("SINGLE_RECORD", "SingleRecord")
    payload_mb = settings.max_payload_mb
    if payload_mb is None:
        payload_mb = _whole_number(wishes.get("MaxPayloadInMB"), default=DEFAULT_PAYLOAD_MB)
        payload_mb = min(payload_mb, max(MAX_MB_IN_FLIGHT // (settings.concurrency or 1), 1))
    concurrency = settings.concurrency
    if concurrency is None:
        concurrency = _whole_number(wishes.get("MaxConcurrentTransforms"), default=1)
        concurrency = min(concurrency, MAX_MB_IN_FLIGHT // (payload_mb or 1))
    return Limits(single_record, payload_mb, max(concurrency, 1))


def _whole_number(value: object, *, default: int) -> int:
    return value if type(value) is int and value >= 0 else default  # `isinstance` would take a bool too.
