"""One job: its facts, its curves, and what can be done to it."""

import time

from trainshed.model.plans.secret_mask import SecretMask
from trainshed.protocol.sagemaker.training.rerun import Changes
from trainshed.service.commands.rerun import rerun
from trainshed.service.metrics.curves import read_curves
from trainshed.store.keys import KeyKind
from trainshed.wire.api.job_facts import job_facts
from trainshed.wire.console.job_list import summary
from trainshed.wire.console.visit import Answer, Visit

_CHART_POINTS = 1200


async def details(visit: Visit) -> Answer:
    """Environment variables stay out: they often hold tokens, and screens are shared."""
    service, job, spec = visit.service, visit.job, visit.job.spec
    facts = job_facts(service, job)
    mask = SecretMask(spec)
    tuning = service.store.catalog.parent_of(job.id)
    return {
        **facts,
        **summary(job),
        "now": time.time(),
        "failure_reason": job.failure_reason,
        "failed_host": job.ending and job.ending.host,
        "image": spec.image,
        "spot": spec.spot,
        "is_read_only": visit.key.kind is KeyKind.READ_ONLY,
        "hyperparameters": {
            name: mask.text(value)
            for name, value in spec.hyperparameters.items()
            if not name.startswith("sagemaker_function_")  # A pickled call.
        },
        "channels": [{"name": c.name, "source": str(c.source), "mode": c.mode} for c in spec.channels],
        "tags": service.store.catalog.tags(spec.ref),
        "tuning_job": tuning and tuning.name,
        "defines_metrics": bool(spec.metric_rules),
    }


async def curves(visit: Visit) -> Answer:
    return {"curves": await read_curves(visit.service.store.metrics, visit.job.id, max_points=_CHART_POINTS)}


async def stop(visit: Visit) -> Answer:
    await visit.service.jobs.stop(visit.job, visit.key)
    return {}


async def repeat(visit: Visit) -> Answer:
    job = await rerun(visit.service, visit.job, Changes(), by=visit.key)
    return {"name": job.name}
