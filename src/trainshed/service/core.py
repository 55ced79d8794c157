"""The running service: its stores, and the tasks that keep jobs moving."""

import asyncio
import logging
from functools import partial

from trainshed.model.account import default_bucket
from trainshed.model.errors import TrainshedError
from trainshed.model.settings.listening import Listening
from trainshed.service.cleanup import remove_leftover_folders
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.disk_guard import DiskGuard
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.jobs.scheduler import Scheduler
from trainshed.service.jobs.warm_pools import Pools
from trainshed.service.notifications import Notifications
from trainshed.service.placement.api import Placement
from trainshed.service.placement.local import LocalPlacement
from trainshed.service.placement.ray.placement import RayPlacement
from trainshed.service.process.disk_reserve import Reserve
from trainshed.service.process.home_files import load_service_config, remember_serving, write_private
from trainshed.service.process.tasks import Tasks, Work
from trainshed.service.process.tls import load_tls
from trainshed.service.results.checkpoints import Checkpoints
from trainshed.service.results.results import Results
from trainshed.store.database import Database
from trainshed.store.keys import Keys
from trainshed.store.logs import Logs
from trainshed.store.metrics import Metrics
from trainshed.store.objects.object_store import Objects
from trainshed.store.records.jobs import JobRecords
from trainshed.system.home import Home

_log = logging.getLogger(__name__)
_TIDY_INTERVAL_S = 5


class Service:
    def __init__(self, home: Home, endpoint: str, serving: Listening, outer_port: int | None) -> None:
        """`endpoint` is on loopback. Other machines call `outer_port`."""
        self.home, self.endpoint, self._serving = home, endpoint, serving
        self.advertised_url = serving.advertised_url(outer_port) if outer_port else None
        self.tls = load_tls(home, serving) if outer_port and not serving.plain_http else None
        self.reserve = Reserve(home)
        self.config = load_service_config(home)
        self.database = Database(home.database)
        home.root.chmod(0o700)
        for folder in (home.objects, home.logs, home.jobs, home.pools, home.cache):
            folder.mkdir(exist_ok=True)
        self.keys = Keys(self.database)
        self.objects = Objects(self.database, home.objects)
        self.logs = Logs(self.database, home.logs)
        self.metrics = Metrics(self.database)
        self.records = JobRecords(self.database)
        self.results = Results(self.objects, self.records)
        self.notifications = Notifications(self)
        self.ledger = Ledger(self.database, self.records, self.notifications.queue)
        self.pools = Pools(self)
        self.checkpoints = Checkpoints(self)
        self.disk_guard = DiskGuard(self)
        self.scheduler = Scheduler(self)
        self.jobs = Jobs(self)
        self.tunings = Tunings(self)
        self.ending = asyncio.Event()
        self._tasks = Tasks()
        self.placement: Placement = (
            RayPlacement(self, serving.ray) if serving.ray else LocalPlacement(home, lambda: self.config)
        )

    async def start(self) -> None:
        self.objects.create_bucket(default_bucket(self.config.region))
        await self.save_owners_key()
        remember_serving(self.home, self._serving)
        self.reserve.restore()
        await self.checkpoints.resume()
        self.scheduler.adopt()
        self.tunings.adopt()
        self.spawn(self.objects.maintain, "removal of replaced objects")
        self.spawn(partial(remove_leftover_folders, self), "removal of leftover folders")
        self.spawn(self.notifications.deliver, "notifications")
        self.spawn(self.disk_guard.run, "watch on the disk")
        self.spawn(self._tidy, "tidying")

    async def close(self) -> None:
        """Running jobs go on, for the next service to adopt."""
        await self.placement.close()
        await self._tasks.cancel()
        if not self.ledger.unfinished:
            remember_serving(self.home, Listening())
        self.database.close()

    async def save_owners_key(self) -> None:
        """For the commands of this machine."""
        owner = self.keys.owner()
        await self.database.durable()
        fields = {"access_key_id": owner.access_key_id, "secret": owner.secret, "region": self.config.region}
        write_private(self.home.credentials, fields)

    def reload_config(self, *, must_be_current: bool = True) -> None:
        """Read config.toml again, so that each new job sees it as it is now.

        A mistake in it is raised for a person to mend. Where nobody is there to hear of it, as for a
        tuning job's trial, pass `must_be_current=False`, and the last good settings stay.
        """
        try:
            self.config = load_service_config(self.home, must_be_current=True)
        except TrainshedError as error:
            if must_be_current:
                raise
            _log.warning("%s The last good settings are used meanwhile.", error)

    def spawn(self, work: Work, name: str) -> None:
        """Call `work` in the background, and again after each failure. It must be safe to repeat."""
        self._tasks.spawn(work, name)

    async def _tidy(self) -> None:
        while self.home.database.exists():
            self.home.pools.mkdir(exist_ok=True)
            await self.pools.tidy()
            await asyncio.sleep(_TIDY_INTERVAL_S)
        _log.warning("The home was deleted, so the service ends.")
        self.ending.set()
