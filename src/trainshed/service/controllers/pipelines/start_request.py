"""What StartPipelineExecution, or a rerun, asks for."""

from collections.abc import Mapping

from trainshed.model.pipelines.records import ParameterValue, Pipeline
from trainshed.model.record import Record


class StartRequest(Record, frozen=True, kw_only=True):
    """A new execution, before its definition has been read. None means the pipeline's own setting."""

    pipeline: Pipeline
    version: int
    parameters: Mapping[str, ParameterValue]  # Those that were given.
    token: str | None = None  # A client's retries share it.
    role_arn: str | None = None
    display_name: str | None = None
    description: str | None = None
    max_parallel: int | None = None
    options_header: str | None = None
    source: str | None = None  # The name of the ended execution whose results are taken over.
    selected: tuple[str, ...] | None = None  # The steps of a selective execution.
    # Only a rerun has this. It runs these steps, all after them, and all that did not succeed in `source`.
    changed_steps: tuple[str, ...] | None = None
    definition: str | None = None  # A rerun's own, in place of the version's.
