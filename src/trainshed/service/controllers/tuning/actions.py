"""Creates and stops tuning jobs. Each change is on the disk before it is acknowledged."""

import time

from trainshed.model.errors import WrongState
from trainshed.model.jobs.job import Status
from trainshed.model.resources import Kind
from trainshed.model.tuning.records import Tuning, TuningOutcome, TuningSpec, TuningTrial, WarmStartParent
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.tuning.create import TuningRequest
from trainshed.protocol.sagemaker.tuning.trial_request import definitions_of
from trainshed.service.controllers.resources import Resources
from trainshed.service.controllers.tuning import search
from trainshed.service.controllers.tuning.controller import TuningController
from trainshed.service.jobs.actions import Jobs
from trainshed.service.process.disk_reserve import DiskReserve
from trainshed.service.process.tasks import Tasks
from trainshed.service.process.waiters import Waiters
from trainshed.service.results.ownership import require_control
from trainshed.store.keys import Key
from trainshed.store.records.catalog import Creation
from trainshed.store.store import Store


class Tunings(Resources[Tuning]):
    """The tuning jobs of a service."""

    def __init__(
        self, store: Store, waiters: Waiters, jobs: Jobs, reserve: DiskReserve, tasks: Tasks
    ) -> None:
        super().__init__(store, waiters, Kind.TUNING, Tuning)
        self._jobs = jobs
        self._reserve = reserve
        self._tasks = tasks

    def adopt(self) -> None:
        """Start a controller for each tuning job that was unfinished when the service last ended."""
        for tuning in self.table.needing_controllers():
            self._start_controller(tuning.name)

    def trials(self, name: str) -> list[TuningTrial]:
        return self.table.children(name, TuningTrial)

    def parents(self, name: str) -> list[WarmStartParent]:
        """Return the copies of the earlier tuning jobs that this one learns from, which AWS calls a warm start."""
        # `create` stored them beside the record, as its attachment.
        return self.table.attachment(name, list[WarmStartParent])

    async def create(self, asked: TuningRequest, token: str | None) -> None:
        """Record and start a tuning job. A retry with the first request's token does nothing."""
        spec = asked.spec
        if not self._store.catalog.was_created_with(spec.ref, token):
            self._store.catalog.require_free_name(spec.ref)
            parents = [self._copy_parent(name, spec) for name in spec.parents]
            notices = (*asked.notices, *search.warm_start_notices(spec, parents))
            now = time.time()
            tuning = Tuning(spec=spec, created_at=now, modified_at=now, notices=notices)
            self.add(tuning, Creation(asked.request, asked.tags, token), attachment=parents)
            self._start_controller(spec.name)
        await self._store.database.durable()

    async def stop(self, name: str, by: Key) -> None:
        """Tell a tuning job to stop its trials and end. Raises WrongState if it has ended."""
        tuning = self.get(name)
        require_control(by, name, tuning.submitter, "stop")
        if tuning.status.is_final:
            raise WrongState(f"The tuning job {name} has already ended: it is {tuning.status.value}.")
        self._request_stop(tuning, by)
        await self._store.database.durable()

    async def stop_all(self, by: Key) -> None:
        for tuning in self.table.needing_controllers():
            self._request_stop(tuning, by)
        await self._store.database.durable()

    def _request_stop(self, tuning: Tuning, by: Key) -> None:
        """Record a stop as the outcome, unless there is one. The controller sees that, and stops the trials."""
        if tuning.outcome is None:
            reason = f"The tuning job was stopped on request by {by.holder}."
            self.update(tuning.name, outcome=TuningOutcome(Status.STOPPED, reason))

    def _start_controller(self, name: str) -> None:
        async def run() -> None:
            await TuningController(name, self, self._store, self._jobs, self._reserve).run()

        self._tasks.spawn(run, f"tuning job {name}")

    def _copy_parent(self, name: str, child: TuningSpec) -> WarmStartParent:
        """Return what a warm start takes from an earlier tuning job. Raises if that one does not suit."""
        parent = self.get(name)
        spec = parent.spec
        if not parent.status.is_final:
            raise InvalidRequest(f"The parent tuning job {name} has not ended.", "Wait for it, or stop it.")
        if len(spec.definitions) > 1:
            raise InvalidRequest(f"The parent tuning job {name} has several training job definitions.")
        if (spec.definitions[0].metric, spec.maximize) != (child.definitions[0].metric, child.maximize):
            raise InvalidRequest(
                f"The parent tuning job {name} has another objective: it"
                f" {'maximizes' if spec.maximize else 'minimizes'} {spec.definitions[0].metric!r}.",
                "A warm start must keep the objective.",
            )
        definition = definitions_of(self._store.catalog.request(parent.ref))[0]
        static = definition.get("StaticHyperParameters", {})
        scored = [trial for trial in self.trials(name) if trial.objective is not None]
        return WarmStartParent(spec=spec, static=static, trials=scored)
