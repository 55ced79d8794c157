"""Gathers from the running service all that a host's plan is made from."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trainshed.model.jobs import retry_policy
from trainshed.model.jobs.job import Job
from trainshed.model.plans.plan import HostPlan, Network, ServiceAccess
from trainshed.model.plans.planning import inherited_variables, plan_host
from trainshed.model.plans.secret_mask import SecretMask
from trainshed.model.scheduling.sizing import split_gpus

if TYPE_CHECKING:
    from trainshed.service.core import Service


def make_plan(service: Service, job_id: str, host: str, network: Network | None) -> HostPlan:
    """Return the plan of one host in the job's running attempt."""
    job = service.ledger.get(job_id)
    attempt = job.attempts[-1]
    key = service.keys.issue_for_attempt(job.id, attempt.number, job.spec.key_id)
    pool = service.pools.use_of(job.id)
    deadline = retry_policy.next_deadline(job)
    plan = plan_host(
        job.spec,
        host,
        job_id=job.id,
        results=job.results,
        attempt=attempt.number,
        gpus=split_gpus(job.spec, attempt.gpus)[host],
        access=ServiceAccess(service.endpoint, key.access_key_id, key.secret, service.objects.links.names()),
        config=service.config,
        service_variables=os.environ,
        chosen=job.environment,
        notices=job.notices,
        pool=pool.pool if pool else None,
        network=network,
    )
    return replace(plan, time_limit=deadline and (deadline[0] - time.time(), deadline[1]))


def make_mask(service: Service, job: Job) -> SecretMask:
    """Return what hides the secrets that the plans of the job's running attempt hold."""
    key = service.keys.issue_for_attempt(job.id, len(job.attempts), job.spec.key_id)
    return SecretMask(job.spec, inherited_variables(job.spec, service.config, os.environ), [key.secret])
