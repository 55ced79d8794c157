"""The routes that explain a failed job or an endpoint's problems, and diagnose a pasted log.

The code that diagnoses is slow to import, and few calls need it, so each handler imports its own.
"""

import asyncio
import time
from dataclasses import dataclass

from trainshed.protocol.sagemaker.common.job_details import plain
from trainshed.service.commands.endpoint_summaries import find_endpoint
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.attempts.cause import users_rules
from trainshed.store.store import Store
from trainshed.system.home import Home
from trainshed.wire.api.parameters import Answer, named_job
from trainshed.wire.http.call import Call


@dataclass
class DiagnosisRoutes:
    """Says why something failed."""

    home: Home
    store: Store
    jobs: Jobs
    endpoints: Endpoints
    on_cluster: bool  # Whether jobs run on a Ray cluster.

    async def explain_job(self, call: Call) -> Answer:
        from trainshed.service.commands.why import explain

        job = named_job(self.jobs, call)
        explanation = await explain(self.store, self.jobs, job, call.key)
        return dict(plain(explanation))  # `plain` turns a record into JSON's types.

    async def explain_endpoint(self, call: Call) -> Answer:
        """Return a diagnosis of each of the endpoint's failures."""
        from trainshed.service.commands.endpoint_problems import EndpointProblems

        endpoint = find_endpoint(self.endpoints, call.name, call.key)
        problems = EndpointProblems(self.home, self.store, self.jobs, self.endpoints, self.on_cluster)
        found = await problems.find(endpoint)
        return {"name": endpoint.name, "status": endpoint.state.value, "now": time.time(), "problems": found}

    async def diagnose_body(self, call: Call) -> Answer:
        """Return the diagnosis of the log in the request's body. Nothing of the log is kept."""
        from trainshed.diagnosis.reader import diagnose

        found = await asyncio.to_thread(lambda: diagnose(call.body, rules=users_rules(self.home)))
        return {"diagnosis": plain(found)}
