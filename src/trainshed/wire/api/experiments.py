"""The routes behind the console's pages for experiments and runs.

A run is stored as a trial component. A job that is started inside a run has a component too, whose `run_name` (RunName
in the search index) names that run. The pages show such a job as a part of its run, and not as a row of its own.

Experiments and runs are looked up by their names in lower case.
"""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

import msgspec
from aiohttp import web

from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.experiments.records import Tracked, TrialComponent
from trainshed.model.jobs.job import name_of
from trainshed.protocol.validation.shapes import Document
from trainshed.service.experiments.charts import find_file, read_charts
from trainshed.service.experiments.overview import RunOverview
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.jobs.actions import Jobs
from trainshed.service.operations.experiments.finding import (
    Searchable,
    equals,
    searchable_components,
    searchable_experiments,
)
from trainshed.service.operations.kind_api import stored_status
from trainshed.store.objects.contents import read_object
from trainshed.store.search.matching import SortKey
from trainshed.store.store import Store
from trainshed.wire.api.parameters import Answer, Count, read_query
from trainshed.wire.http.call import Call
from trainshed.wire.http.download import start_download

_PAGE_SIZE = 50


class _ListQuery(msgspec.Struct):
    q: str = ""  # A part of the name.
    after: str = ""  # The `next` of the page before.
    sort: str = ""  # A property for Search, such as Metrics.loss. The default is the newest first.
    ascending: bool = False


class _RunQuery(msgspec.Struct):
    points: Count = 0  # About how many points to give of each metric's curve. 0 means all.


class _FileQuery(msgspec.Struct):
    name: str
    is_output: bool


@dataclass
class ExperimentRoutes:
    """Lists experiments and their runs, and describes a run."""

    store: Store
    experiments: Experiments
    jobs: Jobs

    async def list_experiments(self, call: Call) -> Answer:
        searchable = searchable_experiments(self.store, self.experiments)
        names, next_page = await _page(call, searchable, "ExperimentName", [])
        found = map(self.experiments.experiments.get, names)
        experiments = [{**_basics(each), "description": each.description} for each in found]
        return {"experiments": experiments, "next": next_page, "now": time.time()}

    async def list_runs(self, call: Call) -> Answer:
        """Answer with a page of an experiment's runs. A list that is sorted by a property has only runs with it."""
        experiment = self.experiments.experiments.get(call.name.lower())
        filters = [equals("Parents.ExperimentName", experiment.name)]
        if sort := read_query(call, _ListQuery).sort:
            # The property may belong to a run's job. So jobs' components are searched too, and replaced by their runs.
            filters.append({"Name": sort, "Operator": "Exists"})
        else:
            filters.append({"Name": "RunName", "Operator": "NotExists"})
        searchable = searchable_components(self.store, self.experiments)
        names, next_page = await _page(call, searchable, "TrialComponentName", filters)
        runs: dict[str, TrialComponent] = {}
        for component in map(self.experiments.components.get, names):
            run = self._run(component.run_name) if component.run_name else component
            runs.setdefault(run.name, run)
        summaries = []
        for run in runs.values():
            summaries.append(self._summary(run))
            await asyncio.sleep(0)  # Other requests get a turn between two runs.
        described = {**_basics(experiment), "description": experiment.description}
        return {"experiment": described, "runs": summaries, "next": next_page, "now": time.time()}

    async def run_details(self, call: Call) -> Answer:
        """Answer with a run's summary, and its jobs, files, charts and curves."""
        run = self._run(call.name)
        overview = RunOverview(self.experiments, self.store.metrics, run)
        # A run's parts are the components of its jobs, and its own.
        job_ids = [part.job_id for part in overview.parts if part.job_id]
        details = {
            **self._summary(run),
            "status_message": run.status_message,
            # A job that has been deleted has no address.
            "jobs": [{"name": name_of(job_id), "address": self._job_address(job_id)} for job_id in job_ids],
            "files": [
                {
                    "name": each.name,
                    "is_output": each.is_output,
                    "value": each.file.value,
                    "can_download": await self._is_stored(each.file.value),
                }
                for each in overview.files()
            ],
            "charts": await read_charts(self.store, self.experiments, run),
            "curves": await overview.curves(read_query(call, _RunQuery).points),
            "now": time.time(),
        }
        # The curves can be long, and msgspec is faster than the `json` module, which encodes other answers.
        return web.Response(body=msgspec.json.encode(details), content_type="application/json")

    async def download(self, call: Call) -> Answer:
        """Send one of a run's files."""
        asked = read_query(call, _FileQuery)
        overview = RunOverview(self.experiments, self.store.metrics, self._run(call.name))
        uris = {(each.name, each.is_output): each.file.value for each in overview.files()}
        stored = await find_file(self.store.objects, uris.get((asked.name, asked.is_output), ""))
        if stored is None:
            raise NotFound(f"The run has no file {asked.name!r} in S3.", "Reload the page.")
        response = await start_download(call.request, stored.key.rpartition("/")[2], stored.size)
        async for piece in read_object(self.store.objects, stored):
            await response.write(piece)
        return response

    def _run(self, name: str) -> TrialComponent:
        return self.experiments.components.get(name.lower())

    def _summary(self, run: TrialComponent) -> dict[str, Any]:
        overview = RunOverview(self.experiments, self.store.metrics, run)
        return {
            **_basics(run),
            "status": stored_status(run.primary_status),
            "is_live": any(part.primary_status == "InProgress" for part in overview.parts),
            "started_at": run.started_at,
            "ended_at": run.ended_at,
            "trials": [
                self.experiments.trials.get(name).name for name in self.store.experiments.trials_of(run.ref)
            ],
            "parameters": overview.parameters(),
            "metrics": overview.latest_values(),
            "sortable_metrics": overview.searchable_metrics(),
        }

    def _job_address(self, job_id: str) -> str | None:
        if not self.store.jobs.exists(job_id):
            return None
        return self.jobs.reference(self.jobs.by_id(job_id).spec.ref)

    async def _is_stored(self, uri: str) -> bool:
        try:
            return await find_file(self.store.objects, uri) is not None
        except TrainshedError:  # A linked bucket is out of reach.
            return False


async def _page(
    call: Call, searchable: Searchable, name_property: str, filters: list[Document]
) -> tuple[list[str], str | None]:
    """Return the names on the page that the query asks for, and the `after` of any next page."""
    query = read_query(call, _ListQuery)
    if query.q:
        filters = [*filters, {"Name": name_property, "Operator": "Contains", "Value": query.q.strip()}]
    try:
        after = msgspec.json.decode(query.after, type=SortKey) if query.after else None
    except (msgspec.DecodeError, RecursionError):
        raise TrainshedError("The link's page is not valid.", "Go back to the start of the list.") from None
    names, last = await searchable.find(
        {"Filters": filters},
        sort_by=query.sort or "CreationTime",
        descending=not query.ascending,
        after=after,
        limit=_PAGE_SIZE,
    )
    return names, msgspec.json.encode(last).decode() if last else None


def _basics(record: Tracked) -> dict[str, Any]:
    return {
        "name": record.name,
        "display_name": record.display_name,
        "created_at": record.created_at,
        "created_by": record.submitter.name,
    }
