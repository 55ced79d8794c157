"""Gathers from the running service all that a host's plan is made from."""

import os
import time

from msgspec.structs import replace

from trainshed.model.jobs.job import Job
from trainshed.model.jobs.policies.deadlines import next_deadline
from trainshed.model.jobs.scheduling.sizing import split_gpus
from trainshed.model.plans.plan import HostPlan, Network, ServiceAccess
from trainshed.model.plans.planning import inherited_variables, plan_host
from trainshed.model.plans.secret_mask import SecretMask
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.process.live_config import LiveConfig
from trainshed.store.keys import Key
from trainshed.store.store import Store


class HostPlans:
    """Makes the plans of an attempt's hosts."""

    def __init__(
        self, store: Store, config: LiveConfig, ledger: Ledger, pools: WarmPools, endpoint: str
    ) -> None:
        self._store = store
        self._config = config
        self._ledger = ledger
        self._pools = pools
        self._endpoint = endpoint

    def plan(self, job_id: str, host: str, network: Network | None) -> HostPlan:
        """Return the plan of one host in the job's running attempt.

        `network` says how the hosts reach one another. It is None when they all run on this machine.
        """
        job = self._ledger.get(job_id)
        attempt = job.attempts[-1]
        key = self._attempt_key(job)
        pool = self._pools.use_of(job.id)
        plan = plan_host(
            job.spec,
            host,
            job_id=job.id,
            results=job.results,
            attempt=attempt.number,
            gpus=split_gpus(job.spec, attempt.gpus)[host],
            access=ServiceAccess(
                endpoint=self._endpoint,
                access_key_id=key.access_key_id,
                secret=key.secret,
                linked_buckets=self._store.objects.links.names(),
            ),
            config=self._config.current,
            service_variables=os.environ,
            chosen=job.environment,  # What an earlier attempt chose, if there was one.
            notices=job.notices,
            pool=pool.pool if pool else None,
            network=network,
        )
        deadline = next_deadline(job)
        if deadline is None:
            return plan
        # With the seconds that are left, the agent can stop the job on time even while the service is down.
        return replace(plan, time_limit=(deadline.at - time.time(), deadline.ending))

    def secret_mask(self, job: Job) -> SecretMask:
        """Return what hides the secrets that the plans of the job's running attempt hold."""
        inherited = inherited_variables(job.spec, self._config.current, os.environ)
        return SecretMask(job.spec, inherited, [self._attempt_key(job).secret])

    def _attempt_key(self, job: Job) -> Key:
        """Return the access key with which the attempt's code calls the service. Each call gives the same key."""
        return self._store.keys.issue_for_attempt(job.id, len(job.attempts), job.spec.running_key_id)
