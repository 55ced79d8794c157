"""What a client asks for when it starts an execution of a pipeline.

An ordinary execution runs every step. Two other kinds copy some results from an ended execution, their
`source`. A selective execution is SageMaker's way to run only the `selected` steps. A rerun is trainshed's own,
and runs again what has changed or did not succeed. `planning.py` turns the request into records.
"""

from collections.abc import Mapping

from trainshed.model.pipelines.records import ParameterValue, Pipeline
from trainshed.model.record import Record


class StartRequest(Record, frozen=True, kw_only=True):
    """A new execution, before its definition has been read."""

    pipeline: Pipeline
    version: int  # The number of the pipeline's version to run.
    parameters: Mapping[str, ParameterValue]  # Only those that the client gave, without the defaults.
    token: str | None = None  # The ClientRequestToken, which is the same when a client repeats its request.
    role_arn: str | None = None  # None means the pipeline's own role.
    display_name: str | None = None
    description: str | None = None
    max_parallel: int | None = None  # The most steps at once. None means the pipeline's own limit.
    options_header: str | None = None  # The request's X-Trainshed-Options header, for the steps' jobs.
    source: str | None = None  # The name of the ended execution whose results are taken over.
    selected: tuple[str, ...] | None = None  # The steps of a selective execution.
    # None unless this is a rerun. A rerun runs these steps, those that did not succeed in `source`, and every
    # step that comes after one of them.
    changed_steps: tuple[str, ...] | None = None
    definition: str | None = None  # A rerun's own definition, as JSON, in place of the version's.
