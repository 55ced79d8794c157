"""The route on which clients wait for an endpoint's creation, update or deletion."""

import time
from dataclasses import dataclass

from msgspec import Struct

from trainshed.model.inference.endpoints.records import Endpoint
from trainshed.model.jobs.events import Phase
from trainshed.protocol.sagemaker.endpoints.describe import describe_endpoint
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.ledger import Ledger
from trainshed.wire.api.long_poll import wait_for_news
from trainshed.wire.api.parameters import Answer, Seconds, read_query
from trainshed.wire.http.call import Call

# How often to poll. A replica's new notice does not change the endpoint's record, so it wakes nobody.
_LOOK_AGAIN_S = 1
_QUIET_QUEUEING_S = 1  # A replica that is queued for longer gets a notice of what it waits for.


class _WaitQuery(Struct):
    name: str
    wait_s: Seconds = 0
    seen: int | None = None  # How many notices the client has. The wait ends when the count differs.


@dataclass
class EndpointWaitRoutes:
    """Waits for an endpoint, and says meanwhile what its replicas are doing."""

    ledger: Ledger
    jobs: Jobs
    endpoints: Endpoints

    async def describe(self, call: Call) -> Answer:
        """Return Describe and the notices, once the endpoint has settled or the time is up. Raises NotFound."""
        asked = read_query(call, _WaitQuery)

        def has_news() -> bool:
            endpoint = self.endpoints.get(asked.name)
            if not endpoint.state.is_changing:
                return True
            return asked.seen is not None and asked.seen != len(self._notices(endpoint))

        async def next_change(timeout_s: float) -> None:
            await self.endpoints.next_change(asked.name, min(timeout_s, _LOOK_AGAIN_S))

        await wait_for_news(has_news, next_change, asked.wait_s)
        endpoint = self.endpoints.get(asked.name)
        described = describe_endpoint(endpoint, self.endpoints.replicas(asked.name))
        return {**described, "Trainshed": {"notices": self._notices(endpoint)}}

    def _notices(self, endpoint: Endpoint) -> list[str]:
        """Return the notices of the newest deployment and of its replicas, with what those are queued for.

        A deployment is the endpoint's copy of a config, and its replicas are those with its `generation` number.
        Replicas often have the same notice, which is given only once.
        """
        deployment = endpoint.pending or endpoint.shown
        notices = list(deployment.notices)
        for replica in self.endpoints.replicas(endpoint.name):
            if replica.generation == deployment.generation and replica.job_id in self.ledger.unfinished:
                job = self.jobs.by_id(replica.job_id)  # Unlike the ledger, it has the latest reason to wait.
                notices += job.notices
                if job.phase is Phase.PENDING and time.time() - job.created_at > _QUIET_QUEUEING_S:
                    notices.append(job.transitions[-1].message)
        return list(dict.fromkeys(notices))
