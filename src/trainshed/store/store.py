"""Opens all that a home stores. The service makes one `Store` at its start, and hands it to its parts."""

from trainshed.store.database import Database
from trainshed.store.keys import Keys
from trainshed.store.logs.index import Logs
from trainshed.store.metrics import Metrics
from trainshed.store.objects.object_store import Objects
from trainshed.store.records.catalog import Catalog
from trainshed.store.records.experiments import AssociationTable, ExperimentTable
from trainshed.store.records.invocations import InvocationQueue, TrafficTable
from trainshed.store.records.jobs import JobTable
from trainshed.store.records.notifications import NotificationTable
from trainshed.store.records.pipelines import PipelineTables
from trainshed.store.records.results import ResultTable
from trainshed.store.records.usage import KeyUsage
from trainshed.store.search.index import SearchIndex
from trainshed.system.home import Home


class Store:
    """A home's tables and files. They share one database, so one transaction can span any of them."""

    def __init__(self, home: Home) -> None:
        self.database = Database(home.database)
        home.root.chmod(0o700)
        for folder in (home.objects, home.logs, home.jobs, home.pools, home.cache):
            folder.mkdir(exist_ok=True)
        self.keys = Keys(self.database)
        self.objects = Objects(self.database, home.objects)
        self.logs = Logs(self.database, home.logs)
        self.metrics = Metrics(self.database)
        self.catalog = Catalog(self.database)
        self.jobs = JobTable(self.database)
        self.results = ResultTable(self.database)
        self.pipelines = PipelineTables(self.database)
        self.experiments = ExperimentTable(self.database)
        self.associations = AssociationTable(self.database)
        self.search = SearchIndex(self.database, home.database)
        self.usage = KeyUsage(self.database)
        self.notifications = NotificationTable(self.database)
        self.traffic = TrafficTable(self.database)
        self.invocations = InvocationQueue(self.database)
