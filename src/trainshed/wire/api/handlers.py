"""Builds the handlers of our own routes, and gives each the parts of the service that it uses.

`routes.py` gives each handler its path. Most handlers only read the request, and leave the work to an object from
`service/commands/`, which is built here too.
"""

from trainshed.service.commands.cleanup import GarbageCollector
from trainshed.service.commands.dry_run import DryRun
from trainshed.service.commands.endpoint_summaries import EndpointSummaries
from trainshed.service.commands.machine import Machine
from trainshed.service.commands.package_summaries import PackageSummaries
from trainshed.service.commands.shell import Shells
from trainshed.service.commands.status import ServiceStatus
from trainshed.service.commands.summaries import JobSummaries
from trainshed.service.core import Service
from trainshed.wire.api.admin.buckets import BucketRoutes
from trainshed.wire.api.admin.keys import KeyRoutes
from trainshed.wire.api.admin.prometheus import PrometheusRoutes
from trainshed.wire.api.admin.shutdown import ShutdownRoutes
from trainshed.wire.api.admin.status import StatusRoutes
from trainshed.wire.api.diagnosis import DiagnosisRoutes
from trainshed.wire.api.endpoint_wait import EndpointWaitRoutes
from trainshed.wire.api.endpoints import EndpointRoutes
from trainshed.wire.api.experiments import ExperimentRoutes
from trainshed.wire.api.jobs.actions import JobActionRoutes
from trainshed.wire.api.jobs.artifacts import ArtifactRoutes
from trainshed.wire.api.jobs.curves import CurveRoutes
from trainshed.wire.api.jobs.listing import JobListRoutes
from trainshed.wire.api.jobs.log_rows import LogRowRoutes
from trainshed.wire.api.jobs.reading import JobReadRoutes
from trainshed.wire.api.jobs.results import ResultRoutes
from trainshed.wire.api.pipelines import PipelineRoutes
from trainshed.wire.api.registry import RegistryRoutes
from trainshed.wire.api.tunings import TuningRoutes
from trainshed.wire.http.sessions import Sessions


class Handlers:
    """The objects whose methods answer our own routes."""

    def __init__(self, service: Service) -> None:
        home = service.home
        store = service.store
        config = service.config
        addresses = service.addresses
        ledger = service.ledger
        jobs = service.jobs
        results = service.results
        checkpoints = service.checkpoints
        pools = service.pools
        tunings = service.tunings
        registry = service.registry
        endpoints = service.endpoints
        operations = service.operations

        # Jobs.
        job_summaries = JobSummaries(
            store, config, results, checkpoints, pools, service.queue, jobs, operations
        )
        dry_run = DryRun(config, addresses, service.placement, service.admission)
        shells = Shells(home, store, config, jobs, operations)
        self.job_list = JobListRoutes(store, jobs, operations, job_summaries)
        self.job_reading = JobReadRoutes(service.waiters, ledger, jobs, store.logs, job_summaries)
        self.job_actions = JobActionRoutes(
            store, jobs, pools, service.scheduler, operations, job_summaries, dry_run, shells
        )
        self.log_rows = LogRowRoutes(jobs, store.logs)
        self.curves = CurveRoutes(jobs, store.metrics)
        self.results = ResultRoutes(results, checkpoints, jobs)
        self.artifacts = ArtifactRoutes(store, results, checkpoints, jobs)
        self.diagnosis = DiagnosisRoutes(home, store, jobs, endpoints, service.on_cluster)

        # Resources.
        endpoint_summaries = EndpointSummaries(store, ledger, jobs, endpoints)
        package_summaries = PackageSummaries(store, jobs, registry, endpoints)
        self.tunings = TuningRoutes(store, ledger, jobs, tunings, operations)
        self.endpoints = EndpointRoutes(config, endpoints, endpoint_summaries)
        self.endpoint_wait = EndpointWaitRoutes(ledger, jobs, endpoints)
        self.registry = RegistryRoutes(store, registry, endpoints, package_summaries)
        self.pipelines = PipelineRoutes(store, ledger, tunings, service.pipelines, service.executions)
        self.experiments = ExperimentRoutes(store, service.experiments, jobs)

        # The service itself.
        machine = Machine(store, ledger, service.placement, service.scheduler, jobs)
        service_status = ServiceStatus(
            home, store, config, addresses, pools, service.placement, endpoints, endpoint_summaries, machine
        )
        collector = GarbageCollector(
            home, store, results, pools, ledger, jobs, registry, service.models, endpoints
        )
        self.status = StatusRoutes(config, machine, service_status, collector)
        self.prometheus = PrometheusRoutes(
            home, store, pools, service.notifications, ledger, endpoints, machine
        )
        self.buckets = BucketRoutes(home, store, config, addresses, ledger)
        self.keys = KeyRoutes(store, addresses, ledger, tunings, endpoints, service.save_owners_key)
        self.sessions = Sessions(store.keys, home.console_sessions)
        self.shutdown = ShutdownRoutes(
            ledger, jobs, endpoints, tunings, service.executions, service.should_exit
        )
