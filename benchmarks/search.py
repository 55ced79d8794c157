"""Search's usual queries among many runs: python benchmarks/run.py search"""

import random
import threading
import time
from contextlib import closing, contextmanager
from functools import partial

import boto3
from botocore.config import Config
from common import report, timed

from support.experiments import where
from trainshed.model.experiments.records import TrialComponent
from trainshed.model.resources import OWNER, Kind, Ref
from trainshed.service.experiments.logged import LoggedValue, log_values
from trainshed.service.experiments.tracking import Experiments, new_fields
from trainshed.service.process.waiters import Waiters
from trainshed.store.store import Store
from trainshed.system.home import Home

SIZES = (10_000, 100_000)
IN_LARGE = where("Parents.ExperimentName", value="large")
BY_LOSS = {"SortBy": "Metrics.loss.Min", "SortOrder": "Ascending"}
# By label: the SearchExpression, and the request's other fields.
QUERIES = {
    "One run by its name and trial, as Run asks": (
        {
            "Filters": [
                where("TrialComponentName", value="large-1"),
                where("Parents.TrialName", value="large"),
            ]
        },
        {},
    ),
    "The latest 10 of an experiment with half of all runs": ({"Filters": [IN_LARGE]}, {}),
    "The same, 100 of them": ({"Filters": [IN_LARGE]}, {"MaxResults": 100}),
    "The latest 10 of an old experiment of 100 runs": (
        {"Filters": [where("Parents.ExperimentName", value="small-0")]},
        {},
    ),
    "The 10 best by a metric, with two filters on parameters": (
        {
            "Filters": [
                IN_LARGE,
                where("Parameters.rate", "LessThan", 0.1),
                where("Parameters.solver", value="adam"),
            ]
        },
        BY_LOSS,
    ),
    "A part of a name": ({"Filters": [where("TrialComponentName", "Contains", "-777")]}, {}),
    "The worst case: two common filters that no run passes": (
        {
            "Filters": [
                where("Parameters.rate", "LessThan", 0.5),
                where("Parameters.rate", "GreaterThan", 0.5),
            ]
        },
        BY_LOSS,
    ),
}


def add_runs(shed, numbers):
    """Write runs with 6 parameters and 2 metrics straight into the home. Every other one is in one experiment."""
    shed.close()
    store = Store(Home(shed.home))
    experiments = Experiments(store, Waiters())
    chance = random.Random(numbers.start)
    with closing(store.database), store.database.transaction():
        for number in numbers:
            experiment = "large" if number % 2 else f"small-{number // 200}"
            experiments.ensure_trial(experiment, experiment, submitter=OWNER, region="us-east-1")
            name = f"{experiment}-{number}"
            parameters = {key: chance.random() for key in ("rate", "decay", "dropout", "momentum", "seed")}
            parameters["solver"] = chance.choice(["adam", "sgd", "lbfgs"])
            fields = new_fields(name, OWNER, "us-east-1")
            run = TrialComponent(**fields, id=f"{name}_0", primary_status="Completed", parameters=parameters)
            experiments.add(run, {"sagemaker:trial-component-source": "run"})
            experiments.set_membership(Ref(Kind.TRIAL, experiment), run.ref, is_member=True)
            values = [
                LoggedValue(metric, run.created_at, chance.random(), step)
                for metric in ("loss", "accuracy")
                for step in range(3)
            ]
            log_values(store, run, values, None)
    shed.start()


@contextmanager
def reporting_longest_wait(shed, label):
    """Report the longest that another client waits for a trivial answer while the block runs."""
    waits = []
    is_over = threading.Event()

    def keep_asking():
        while not is_over.wait(0.02):
            waits.extend(timed(lambda: shed.connection.call_api("GET", "/_trainshed/region"), 1, warm_up=0))

    asker = threading.Thread(target=keep_asking)
    asker.start()
    try:
        yield
    finally:
        is_over.set()
        asker.join()
    report(label, [max(waits)])


def search(shed):
    """Search through boto3, among 10,000 and 100,000 runs"""
    stored = 0
    for size in SIZES:
        print(f" {size:,} runs", flush=True)
        add_runs(shed, range(stored, size))
        session = boto3.Session(
            shed.connection.access_key_id, shed.connection.secret, region_name="us-east-1"
        )
        client = session.client(
            "sagemaker", endpoint_url=shed.endpoint, config=Config(proxies={}, read_timeout=3600)
        )
        ask = partial(client.search, Resource="ExperimentTrialComponent", MaxResults=10)
        with reporting_longest_wait(shed, "Another client's longest wait during the indexing"):
            started = time.perf_counter()
            ask()
            report("Indexing, for each run", [(time.perf_counter() - started) / (size - stored)])
        with reporting_longest_wait(shed, "Another client's longest wait during the queries"):
            for label, (expression, fields) in QUERIES.items():
                report(label, timed(partial(ask, SearchExpression=expression, **fields), 7))
        report("The database, for each run", [(shed.home / "state.db").stat().st_size / size / 1000], "kB")
        stored = size
