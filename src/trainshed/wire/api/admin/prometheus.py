"""The service's metrics, in Prometheus's text format. A scraper cannot sign, so it sends a bearer token.

Prometheus collects metrics by asking for them now and then, which it calls scraping. `answer_scraper` serves
that, `answer_signed` gives the same text to a signed request, and `give_token` hands out the token.
"""

import hmac
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
from aiohttp import web

from trainshed.model.jobs.job import Status
from trainshed.service.commands.machine import Machine, gpus_of
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.notifications import Notifications
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.metrics.curves import classify
from trainshed.store.records.listing import Query, count_by_status
from trainshed.store.store import Store
from trainshed.system.home import Home
from trainshed.wire.http.call import Call

Samples = list[tuple[dict[str, str], float]]  # The labels and the value of each of a metric's series.

_LATENCY_BOUNDS_US = [2**power for power in range(8, 27)]  # From 0.256 ms to 67 s.
_RESOURCES = {
    "memory_bytes": "Memory that a running job uses.",
    "cpu_cores": "Cores that a running job keeps busy.",
    "gpu_percent": "Load on a running job's busiest GPU.",
    "gpu_memory_bytes": "Memory in use on a running job's fullest GPU.",
}


@dataclass
class PrometheusRoutes:
    """Gathers the figures, and writes them for Prometheus."""

    home: Home
    store: Store
    pools: WarmPools
    notifications: Notifications
    ledger: Ledger
    endpoints: Endpoints
    machine: Machine

    def _scrape_token(self) -> str:
        """Return the token that opens these figures and nothing else. It does not give the owner's key away."""
        return hmac.new(
            self.store.keys.owner().secret.encode(), b"trainshed prometheus", "sha256"
        ).hexdigest()

    async def give_token(self, call: Call) -> dict[str, str]:
        return {"token": self._scrape_token()}

    async def answer_signed(self, call: Call) -> web.Response:
        return self._exposition()

    def answer_scraper(self, request: web.Request) -> web.Response:
        """Answer an unsigned request: with the figures if it has the token, and otherwise with 401."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if (
            scheme.lower() == "bearer"
            and token.isascii()
            and hmac.compare_digest(token.strip(), self._scrape_token())
        ):
            return self._exposition()
        return web.Response(
            status=401,
            headers={"WWW-Authenticate": "Bearer"},
            text="These figures need a bearer token. `trainshed metrics --scrape-config` prints it.\n",
        )

    def _exposition(self) -> web.Response:
        """Return the response with every metric."""
        lines = []
        for name, meaning, samples in self._counters_and_gauges():
            kind = "counter" if name.endswith("_total") else "gauge"
            lines += [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
            lines += [_line(name, labels, value) for labels, value in samples]
        lines += self._latency_lines()
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body="\n".join([*lines, ""]).encode(), headers=headers)

    def _counters_and_gauges(self) -> Iterator[tuple[str, str, Samples]]:
        """Yield the name, the help text and the samples of each counter and gauge."""
        for name, meaning, samples in (
            *self._of_the_service(),
            *self._of_running_jobs(),
            *self._of_endpoints(),
        ):
            yield f"trainshed_{name}", meaning, samples
        process = psutil.Process()
        yield "process_start_time_seconds", "When the service started.", [({}, process.create_time())]
        cpu = process.cpu_times()
        yield "process_cpu_seconds_total", "Processor time of the service.", [({}, cpu.user + cpu.system)]
        yield "process_resident_memory_bytes", "Memory of the service.", [({}, process.memory_info().rss)]

    def _of_the_service(self) -> Iterator[tuple[str, str, Samples]]:
        use = self.machine.use()
        waits_s = [time.time() - job.transitions[-1].started_at for job in use.queued]
        counts = count_by_status(self.store.database, Query())
        failures = self.notifications.failures
        yield (
            "jobs",
            "Jobs on record.",
            [({"status": status.value}, counts[status.value]) for status in Status],
        )
        yield "jobs_queued", "Jobs that wait for a slot, a GPU or a retry.", [({}, len(waits_s))]
        yield (
            "queue_longest_wait_seconds",
            "The longest wait so far in the queue.",
            [({}, max(waits_s, default=0))],
        )
        yield "slots", "Jobs that may run at once.", [({}, use.slots)]
        yield "slots_used", "Jobs that run now.", [({}, use.slots_used)]
        yield "gpus", "GPUs that jobs may use.", [({}, len(use.gpus))]
        yield "gpus_used", "GPUs that jobs hold.", [({}, sum(len(gpus_of(job)) for job in use.running))]
        yield "warm_pools", "Warm pools, in use or available.", [({}, len(self.pools.live()))]
        used = {"objects": self.store.objects.disk_use_bytes(), "logs": self.store.logs.disk_use_bytes()}
        yield (
            "disk_used_bytes",
            "Size of what is stored.",
            [({"store": name}, size) for name, size in used.items()],
        )
        yield "disk_free_bytes", "Room on the home's disk.", [({}, shutil.disk_usage(self.home.root).free)]
        yield (
            "notification_failures_total",
            "Endings that could not be delivered.",
            [({"channel": channel}, failures[channel]) for channel in ("webhook", "command")],
        )

    def _of_running_jobs(self) -> Iterator[tuple[str, str, Samples]]:
        """Yield the figures of running jobs. Ended ones are left out, so that the number of series stays small."""
        resources: dict[str, Samples] = {name: [] for name in _RESOURCES}
        metrics: Samples = []
        for job in self.ledger.unfinished.values():
            if not job.running_attempt:
                continue
            labels = {f"{job.spec.kind.value}_job": job.name}  # Prometheus keeps the label `job` for itself.
            for point in self.store.metrics.latest(job.id):
                # "resource" is a figure of the job's use of the machine. Only those in `_RESOURCES` are kept.
                match classify(point.name):
                    case ("resource", name):
                        if name in resources:
                            resources[name].append((labels, point.value))
                    case (_, name):
                        metrics.append(({**labels, "metric": name}, point.value))
        for name, meaning in _RESOURCES.items():
            yield f"job_{name}", meaning, resources[name]
        yield "job_metric", "The latest value of a running job's metric.", metrics

    def _of_endpoints(self) -> Iterator[tuple[str, str, Samples]]:
        """Yield the figures of each variant since its endpoint was created, and each endpoint's ready replicas.

        Every endpoint has a router, which knows its replicas. A tally holds the counts of one variant's requests.
        """
        tallies = [
            ({"endpoint": name, "variant": variant}, tally)
            for name in self.endpoints.routers
            for variant, tally in self.endpoints.traffic.totals(name).items()
        ]
        yield (
            "invocations_total",
            "Requests to a variant.",
            [(labels, tally.invocations) for labels, tally in tallies],
        )
        errors: Samples = []
        for labels, tally in tallies:
            errors.append(({**labels, "class": "4xx"}, tally.errors_4xx))
            errors.append(({**labels, "class": "5xx"}, tally.errors_5xx))
        yield "invocation_errors_total", "Requests that failed.", errors
        ready: Samples = [
            ({"endpoint": name}, len(router.load().ready)) for name, router in self.endpoints.routers.items()
        ]
        yield "endpoint_replicas_ready", "Replicas that answer /ping.", ready

    def _latency_lines(self) -> Iterator[str]:
        """Yield the histogram of each variant's model latency."""
        name = "trainshed_model_latency_seconds"
        yield f"# HELP {name} How long a variant's containers take to answer."
        yield f"# TYPE {name} histogram"
        for endpoint in self.endpoints.routers:
            for variant, tally in self.endpoints.traffic.totals(endpoint).items():
                labels = {"endpoint": endpoint, "variant": variant}
                latency = tally.model_latency
                for bound_us in _LATENCY_BOUNDS_US:
                    yield _line(
                        f"{name}_bucket", {**labels, "le": str(bound_us / 1e6)}, latency.count_up_to(bound_us)
                    )
                yield _line(f"{name}_bucket", {**labels, "le": "+Inf"}, latency.count)
                yield _line(f"{name}_sum", labels, latency.total / 1e6)
                yield _line(f"{name}_count", labels, latency.count)


def _line(name: str, labels: dict[str, str], value: float) -> str:
    """Return one sample's line, such as `trainshed_jobs{status="failed"} 3`."""
    inside = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())
    return f"{name}{{{inside}}} {value}" if inside else f"{name} {value}"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
