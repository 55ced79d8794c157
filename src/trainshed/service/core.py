"""Builds the service's parts, gives each what it uses, and starts their background work.

No part is given the whole `Service`. `wire/apis.py` hands the parts on to the HTTP handlers in the same way.
"""

import asyncio
import logging
from functools import partial

from trainshed.model.account import default_bucket
from trainshed.model.inference.models import Model
from trainshed.model.resources import Kind
from trainshed.model.settings.listening import Listening
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.controllers.pipelines.executions import Executions
from trainshed.service.controllers.pipelines.parts import Parts, StepCall
from trainshed.service.controllers.pipelines.pipelines import Pipelines
from trainshed.service.controllers.resources import Resources
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.admission import Admission
from trainshed.service.jobs.attempts.conclusion import Conclusion
from trainshed.service.jobs.attempts.folders import remove_leftover_folders
from trainshed.service.jobs.attempts.host_plans import HostPlans
from trainshed.service.jobs.attempts.spool_reader import SpoolReader
from trainshed.service.jobs.attempts.supervisor import Supervisor
from trainshed.service.jobs.disk_guard import DiskGuard
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.notifications import Notifications
from trainshed.service.jobs.queue import Queue
from trainshed.service.jobs.scheduler import Scheduler
from trainshed.service.jobs.warm_pools import WarmPools
from trainshed.service.operations.table import OperationTable
from trainshed.service.placement.api import Placement
from trainshed.service.placement.local import LocalPlacement
from trainshed.service.placement.ray.placement import RayPlacement
from trainshed.service.process.addresses import Addresses
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.service.process.home_files import remember_listening
from trainshed.service.process.live_config import LiveConfig
from trainshed.service.process.tasks import Tasks
from trainshed.service.process.tls import load_tls
from trainshed.service.process.waiters import Waiters
from trainshed.service.registry.actions import Registry
from trainshed.service.results.checkpoints import CheckpointExports
from trainshed.service.results.results import Results
from trainshed.store.store import Store
from trainshed.system.home import Home, write_private

_log = logging.getLogger(__name__)
_TIDY_INTERVAL_S = 5


class Service:
    """The parts of one running service."""

    def __init__(self, home: Home, endpoint: str, listening: Listening, outer_port: int | None) -> None:
        """Open a home. `endpoint` is the URL on loopback, and other machines call `outer_port`, if there is one."""
        self.home = home
        self.addresses = _addresses(home, endpoint, listening, outer_port)
        self.should_exit = asyncio.Event()
        self.waiters = Waiters()
        self._listening = listening
        self._tasks = Tasks()
        self._reserve = DiskReserve(home)
        self.config = LiveConfig(home)
        self.store = Store(home)

        self.results = Results(self.store)
        self.checkpoints = CheckpointExports(home, self.store.objects, self.config, self._tasks)
        self.pools = WarmPools(home, self.store)
        self.notifications = Notifications(
            home, self.store, self.config, self.addresses, self._reserve, self._tasks
        )
        self.experiments = Experiments(self.store, self.waiters)
        self.ledger = Ledger(
            self.store,
            self.waiters,
            on_ending=[self.pools.release, self.notifications.queue, self.experiments.record_ending],
        )
        self._disk_guard = DiskGuard(home, self.ledger, self.store.logs, self._reserve)

        self.placement = self._make_placement()
        self.queue = Queue(self.store.keys, self.store.usage, self.config)
        self.admission = Admission(self.placement, self.store.objects, self.queue, self.config)
        self.scheduler = self._make_scheduler()
        self.jobs = Jobs(
            home,
            self.store,
            self.config,
            self.ledger,
            self.scheduler,
            self.placement,
            self.results,
            self.pools,
            self.experiments,
        )
        self.registry = Registry(home, self.store, self.waiters, self.results)
        self.models = Resources(self.store, self.waiters, Kind.MODEL, Model)
        self.endpoints = Endpoints(
            self.store, self.waiters, self.jobs, self.models, self.config, self._reserve, self._tasks
        )
        self.tunings = Tunings(self.store, self.waiters, self.jobs, self._reserve, self._tasks)
        self.pipelines = Pipelines(self.store, self.waiters, self.config)
        self.executions = self._make_executions()
        self.operations = self._make_operations()

    async def start(self) -> None:
        """Take over what the last service left, and start the background work."""
        self.store.objects.create_bucket(default_bucket(self.config.current.region))
        await self.save_owners_key()
        remember_listening(self.home, self._listening)
        self._reserve.restore()  # Sets room aside for the time when the disk is full.
        await self.checkpoints.resume()
        self.placement.start(on_change=self.scheduler.run_queue)
        self.scheduler.adopt()
        self.tunings.adopt()
        self.endpoints.adopt()
        self.executions.adopt()
        spawn = self._tasks.spawn
        spawn(self.store.objects.janitor.maintain, "removal of replaced objects")
        spawn(partial(remove_leftover_folders, self.home, self.store.jobs), "removal of leftover folders")
        spawn(self.notifications.deliver, "notifications")
        spawn(self._disk_guard.run, "watch on the disk")
        spawn(self._tidy, "tidying")

    async def close(self) -> None:
        """Stop the background work. Running jobs go on, for the next service to adopt."""
        await self.placement.close()
        await self._tasks.cancel()
        await self.endpoints.close()
        if not self.ledger.unfinished:
            # The flags of `serve` are saved only while jobs depend on them. Empty flags remove the saved ones.
            remember_listening(self.home, Listening())
        self.store.database.close()

    async def save_owners_key(self) -> None:
        """Write the owner's key to the file from which this machine's commands read it."""
        owner = self.store.keys.owner()
        await self.store.database.durable()
        region = self.config.current.region
        fields = {"access_key_id": owner.access_key_id, "secret": owner.secret, "region": region}
        write_private(self.home.credentials, fields)

    def _make_placement(self) -> Placement:
        if not self._listening.ray:
            return LocalPlacement(self.home, self.config)
        owner = self.store.keys.owner()
        return RayPlacement(
            self._listening.ray, self.home, self.config, self.ledger, owner, self.addresses, self._tasks
        )

    @property
    def on_cluster(self) -> bool:
        """Whether jobs run on the nodes of a Ray cluster, and not on this machine."""
        return bool(self._listening.ray)

    def _make_executions(self) -> Executions:
        parts = Parts(
            store=self.store,
            waiters=self.waiters,
            config=self.config,
            reserve=self._reserve,
            jobs=self.jobs,
            results=self.results,
            models=self.models,
            tunings=self.tunings,
            endpoints=self.endpoints,
            experiments=self.experiments,
            call_operation=self._call_for_step,
        )
        return Executions(parts, self.pipelines, self._tasks)

    async def _call_for_step(self, call: StepCall) -> Document:
        # Executions and the table of operations use each other, so the table is looked up only when it is needed.
        return await self.operations.call_for_step(call)

    def _make_operations(self) -> OperationTable:
        return OperationTable(
            store=self.store,
            waiters=self.waiters,
            ledger=self.ledger,
            jobs=self.jobs,
            results=self.results,
            pools=self.pools,
            tunings=self.tunings,
            models=self.models,
            registry=self.registry,
            endpoints=self.endpoints,
            pipelines=self.pipelines,
            executions=self.executions,
            experiments=self.experiments,
        )

    def _make_scheduler(self) -> Scheduler:
        conclusion = Conclusion(
            self.home,
            self.store,
            self.config,
            self.ledger,
            self.queue,
            self.results,
            self.checkpoints,
            self._reserve,
            on_cluster=self.on_cluster,
        )
        # Spool readers and supervisors are made anew for each attempt. Their makers add the remaining arguments.
        make_spool_reader = partial(
            SpoolReader, self.store, self.config, self.ledger, self.checkpoints, self._reserve
        )
        make_supervisor = partial(
            Supervisor,
            self.home,
            self.ledger,
            self.placement,
            HostPlans(self.store, self.config, self.ledger, self.pools, self.addresses.endpoint),
            make_spool_reader,
            conclusion,
            self._disk_guard,
            self._reserve,
        )
        return Scheduler(
            self.store,
            self.config,
            self.ledger,
            self.queue,
            self.admission,
            self.placement,
            self.pools,
            make_supervisor,
            self._reserve,
            self._tasks,
        )

    async def _tidy(self) -> None:
        """Remove the warm pools that have run out, every few seconds. End the service if its home is deleted."""
        while self.home.database.exists():
            self.home.pools.mkdir(exist_ok=True)
            await self.pools.tidy()
            await asyncio.sleep(_TIDY_INTERVAL_S)
        _log.warning("The home was deleted, so the service ends.")
        self.should_exit.set()


def _addresses(home: Home, endpoint: str, listening: Listening, outer_port: int | None) -> Addresses:
    if not outer_port:
        return Addresses(endpoint, advertised_url=None, tls=None)
    tls = None if listening.plain_http else load_tls(home, listening)
    return Addresses(endpoint, listening.advertised_url(outer_port), tls)
