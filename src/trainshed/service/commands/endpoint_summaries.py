"""Builds what the CLI and the console show of an endpoint.

A deployment is a set of variants, with their models, from one endpoint configuration. `endpoint.live` is the one
that serves requests. `endpoint.shown` is that one too, or else the one that is being tried or has failed.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from trainshed.model.errors import NotFound
from trainshed.model.inference.endpoints.reconcile import replicas_of
from trainshed.model.inference.endpoints.records import Deployment, Endpoint, Replica, Variant
from trainshed.model.inference.endpoints.traffic import Tally
from trainshed.model.jobs.job import name_of
from trainshed.model.resources import Kind, parse_arn
from trainshed.protocol.endpoint_summary import EndpointDetails, EndpointSummary, TrafficFigures
from trainshed.protocol.sagemaker.common.job_details import plain, waiting_for
from trainshed.protocol.sagemaker.endpoints.describe import crash_loop_message
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.ledger import Ledger
from trainshed.store.keys import Key, KeyKind
from trainshed.store.store import Store

_HOUR_S = 3600
_US_PER_MS = 1000


@dataclass
class EndpointSummaries:
    """Gathers the facts about an endpoint, its replicas and its traffic."""

    store: Store
    ledger: Ledger
    jobs: Jobs
    endpoints: Endpoints

    def summarize(self, endpoint: Endpoint) -> EndpointSummary:
        """Return an endpoint's row in a list."""
        shown = endpoint.shown
        replicas = self.endpoints.replicas(endpoint.name)
        return {
            "name": endpoint.name,
            "status": endpoint.state.value,
            "created_at": endpoint.created_at,
            "submitted_by": endpoint.submitter.name,
            "ready_replicas": sum(
                _ready_count(self.ledger, shown, each, replicas) for each in shown.variants
            ),
            "desired_replicas": sum(variant.count for variant in shown.variants),
            "problem": _crash_loop(endpoint, replicas) or endpoint.failure_reason,
            "traffic": _figures(self.endpoints.traffic.totals(endpoint.name).values()),
        }

    def details(self, endpoint: Endpoint, caller: Key) -> EndpointDetails:
        """Return the summary with all else that `endpoints NAME` and the endpoint's page say."""
        now = time.time()
        shown = endpoint.shown
        traffic = self.endpoints.traffic
        replicas = self.endpoints.replicas(endpoint.name)
        totals = traffic.totals(endpoint.name)
        by_minute: dict[float, list[Tally]] = defaultdict(list)
        for started_at, _, tally in traffic.minutes(endpoint.name, now - _HOUR_S, now + 1):
            by_minute[started_at].append(tally)
        containers = [container for model in shown.models.values() for container in model.containers]
        return {
            **self.summarize(endpoint),
            "now": now,
            "is_read_only": caller.kind is KeyKind.READ_ONLY,
            "config_name": shown.config_name,
            "is_asynchronous": shown.asynchronous is not None,
            "is_multi_model": any(container.multi_model for container in containers),
            "notices": endpoint.notices,
            "variants": [
                {
                    **_variant(shown, variant),
                    "ready_replicas": _ready_count(self.ledger, shown, variant, replicas),
                    "traffic": _figures([totals.get(variant.name, Tally())]),
                }
                for variant in shown.variants
            ],
            "replicas": [self._replica(each) for each in replicas if self.store.jobs.exists(each.job_id)],
            "minutes": [{"at": at, **_figures(tallies)} for at, tallies in by_minute.items()],
            "failed_requests": plain(traffic.failures(endpoint.name)),
        }

    def _replica(self, replica: Replica) -> dict[str, Any]:
        job = self.jobs.by_id(replica.job_id)
        if replica.ended_at is not None:
            state = "failed" if replica.failure else "stopped"
        elif replica.is_retired:
            state = "stopping"
        elif job.server_addresses:
            state = "ready"
        else:
            state = "starting" if job.ready_at is None else "unhealthy"
        return {
            "name": replica.log_stream,
            "reference": replica_reference(job.id),
            "address": f"{Kind.REPLICA.value}/{job.id}",  # By id, for a client's further requests.
            "state": state,
            "created_at": replica.created_at,
            "ended_at": replica.ended_at,
            "waiting_for": waiting_for(job),
            "failure": replica.failure,
            "log_lines": self.store.logs.line_count(job.id),
        }


def find_endpoint(endpoints: Endpoints, text: str, caller: Key) -> Endpoint:
    """Return the endpoint that a person means by its name, `endpoint/NAME`, its ARN or `last`."""
    ref = parse_arn(text)
    name = ref.name if ref and ref.kind is Kind.ENDPOINT else text.removeprefix(f"{Kind.ENDPOINT.value}/")
    # Every endpoint has a router, so one that is really named "last" is found by its name.
    if name == "last" and name not in endpoints.routers:
        own = [each for each in endpoints.all() if each.submitter.key_id == caller.key_id]
        if not own:
            raise NotFound("You have no endpoint yet.", "`trainshed deploy JOB` makes one.")
        return own[-1]
    return endpoints.get(name)


def replica_reference(job_id: str) -> str:
    """Return what a person types for a replica's job."""
    return f"{Kind.REPLICA.value}/{name_of(job_id)}"


def _variant(deployment: Deployment, variant: Variant) -> dict[str, Any]:
    containers = deployment.models[variant.model_name].containers
    return {
        "name": variant.name,
        "model": variant.model_name,
        "images": [container.image for container in containers],
        "model_data": [str(container.data.location) for container in containers if container.data],
        "instance_type": "serverless" if variant.serverless else variant.instance_type,
        "weight": variant.weight,
        "desired_replicas": variant.count,
    }


def _ready_count(
    ledger: Ledger, deployment: Deployment, variant: Variant, replicas: Sequence[Replica]
) -> int:
    """Return how many of a variant's replicas can take requests now."""
    active = [each.job_id for each in replicas_of(deployment, variant, replicas) if each.is_active]
    jobs = [ledger.unfinished[job_id] for job_id in active if job_id in ledger.unfinished]
    return len([job for job in jobs if job.server_addresses])


def _crash_loop(endpoint: Endpoint, replicas: Sequence[Replica]) -> str | None:
    """Return what to say of the first live variant whose replicas keep crashing, if there is one."""
    if endpoint.live is None:
        return None
    for variant in endpoint.live.variants:
        if message := crash_loop_message(replicas_of(endpoint.live, variant, replicas), variant.count):
            return message
    return None


def _figures(tallies: Iterable[Tally]) -> TrafficFigures:
    total = Tally()
    for tally in tallies:
        total.merge(tally)
    return {
        "invocations": total.invocations,
        "errors": total.errors,
        "p50_ms": _latency_ms(total, 50),
        "p99_ms": _latency_ms(total, 99),
    }


def _latency_ms(tally: Tally, percent: int) -> float | None:
    latency_us = tally.model_latency.percentile(percent)
    return None if latency_us is None else round(latency_us / _US_PER_MS, 3)
