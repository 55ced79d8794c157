"""The route on which clients wait for an endpoint's creation, update or deletion."""

import time

from msgspec import Struct

from trainshed.model.inference.endpoints.records import Endpoint
from trainshed.model.jobs.events import Phase
from trainshed.protocol.sagemaker.endpoints.describe import describe_endpoint
from trainshed.service.core import Service
from trainshed.wire.api.parameters import Answer, read_query
from trainshed.wire.http.call import MAX_WAIT_S, Call

# How often to poll. A replica's new notice does not change the endpoint's record, so it wakes nobody.
_LOOK_AGAIN_S = 1
_QUIET_QUEUEING_S = 1  # A replica that is queued for longer gets a notice of what it waits for.


class _WaitQuery(Struct):
    name: str
    wait_s: float = 0
    seen: int | None = None  # How many notices the client has. The wait ends when the count differs.


async def describe(call: Call) -> Answer:
    """Return Describe and the notices, once the endpoint has settled or the time is up. Raises NotFound."""
    service, asked = call.service, read_query(call, _WaitQuery)
    deadline = time.monotonic() + min(MAX_WAIT_S, asked.wait_s)
    while True:
        endpoint = service.endpoints.get(asked.name)
        notices = _notices(service, endpoint)
        left_s = deadline - time.monotonic()
        if not endpoint.state.is_changing or asked.seen not in (None, len(notices)) or left_s <= 0:
            described = describe_endpoint(endpoint, service.endpoints.replicas(asked.name))
            return {**described, "Trainshed": {"notices": notices}}
        await service.endpoints.next_change(asked.name, min(left_s, _LOOK_AGAIN_S))


def _notices(service: Service, endpoint: Endpoint) -> list[str]:
    """Return the notices of the newest deployment and of its replicas, with what those are queued for."""
    deployment = endpoint.pending or endpoint.shown
    notices = list(deployment.notices)
    for replica in service.endpoints.replicas(endpoint.name):
        if replica.generation == deployment.generation and replica.job_id in service.ledger.unfinished:
            job = service.jobs.by_id(replica.job_id)
            notices += job.notices
            if job.phase is Phase.PENDING and time.time() - job.created_at > _QUIET_QUEUEING_S:
                notices.append(job.transitions[-1].message)
    return list(dict.fromkeys(notices))
