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
    # With `source`, one of these two says which steps run.
    selected: tuple[str, ...] | None = None  # For a selective execution: only these.
    changed_steps: tuple[str, ...] = ()  # For a rerun: these, all after them, and all that did not succeed.
    definition: str | None = None  # A rerun's own, in place of the version's.
