"""The parts of the service, such as its store and its jobs, that the executions of pipelines use.

service/core.py gathers them in `Parts`, because it cannot build the code that runs steps, which is loaded on first
use. `building.py` then hands each controller, step and cache the few that it uses.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from trainshed.model.inference.models import Model
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.controllers.resources import Resources
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.jobs.actions import Jobs
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.process.waiters import Waiters
from trainshed.service.results.results import Results
from trainshed.store.keys import Key
from trainshed.store.store import Store


class StepCall(NamedTuple):
    """One of SageMaker's operations, called by a step for the execution's submitter."""

    operation: str
    request: Document
    key: Key  # The submitter's access key, whose rights the call has.
    region: str
    options_header: str | None  # The X-Trainshed-Options header to pass on.
    token: str | None  # An idempotency token: a call that is repeated after a crash has the same one.
    job_id: str | None  # For the job that the call creates.


class Parts(NamedTuple):
    """What the steps of executions act on."""

    store: Store
    waiters: Waiters
    config: LiveConfig
    reserve: DiskReserve
    jobs: Jobs
    results: Results
    models: Resources[Model]
    tunings: Tunings
    endpoints: Endpoints
    experiments: Experiments
    call_operation: Callable[[StepCall], Awaitable[Document]]


def requests_subject(execution: str) -> str:
    """Return the subject that is woken when a request changes an execution, as by stopping it.

    A subject is a name under which `Waiters` lets one task wait and another wake it. Steps wait for this subject
    and not for the execution itself, which changes with every other step.
    """
    return f"requests for {execution}"
