"""What can be asked of tuning jobs. Each change is on the disk before it is acknowledged."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from trainshed.model.errors import AlreadyExists, WrongState
from trainshed.model.jobs.job import Status
from trainshed.model.tuning.records import Outcome, Parent, Trial, Tuning, TuningSpec
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.tuning.create import TuningRequest
from trainshed.protocol.sagemaker.tuning.trial_request import definitions_of
from trainshed.service.controllers.tuning import search
from trainshed.service.controllers.tuning.controller import Driver
from trainshed.service.results.ownership import require_control
from trainshed.store.keys import Key
from trainshed.store.records.tunings import TuningRecords

if TYPE_CHECKING:
    from trainshed.service.core import Service


class Tunings:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.records = TuningRecords(service.database)

    def adopt(self) -> None:
        for name in self.records.unfinished_names():
            self._drive(name)

    async def create(self, asked: TuningRequest, token: str | None) -> None:
        """A repeat with the first request's token does nothing."""
        spec, now = asked.spec, time.time()
        if not self.records.exists(spec.name):
            parents = [self._parent(name, spec) for name in spec.parents]
            notices = (*asked.notices, *search.warm_start_notices(spec, parents))
            tuning = Tuning(spec=spec, created_at=now, modified_at=now, notices=notices)
            self.records.insert(tuning, asked.request, asked.tags, token, parents)
            self._drive(spec.name)
        elif token is None or token != self.records.token(spec.name):
            raise AlreadyExists(f"A tuning job named {spec.name} already exists.", "Choose another name.")
        await self._service.database.durable()

    async def stop(self, name: str, by: Key) -> None:
        tuning = self.records.load(name)
        require_control(by, tuning.spec, "stop")
        if tuning.status.is_final:
            raise WrongState(f"The tuning job {name} has already ended: it is {tuning.status.value}.")
        self._ask_to_stop(name, by)
        await self._service.database.durable()

    async def stop_all(self, by: Key) -> None:
        for name in self.records.unfinished_names():
            self._ask_to_stop(name, by)
        await self._service.database.durable()

    async def delete(self, name: str, by: Key) -> None:
        """Forget an ended tuning job. Its training jobs stay."""
        tuning = self.records.load(name)
        require_control(by, tuning.spec, "delete")
        if not tuning.status.is_final:
            raise WrongState(f"The tuning job {name} has not ended.", "Stop it first.")
        self.records.delete(name)
        await self._service.database.durable()

    def change(self, name: str, trial: Trial | None = None, **fields: Any) -> None:
        """Commit a new revision, together with the trial, and wake those who wait for one."""
        tuning = self.records.load(name)
        with self._service.database.transaction():
            self.records.save(
                replace(tuning, modified_at=time.time(), revision=tuning.revision + 1, **fields)
            )
            if trial:
                self.records.save_trial(name, trial)
        self._service.ledger.announce(_topic(name))

    async def next_change(self, name: str, timeout_s: float, jobs: Sequence[str] = ()) -> None:
        """Return when the tuning job has a new revision, one of `jobs` has changed, or the time is up."""
        await self._service.ledger.next_change([_topic(name), *jobs], timeout_s)

    def _ask_to_stop(self, name: str, by: Key) -> None:
        if self.records.load(name).outcome is None:
            self.change(
                name,
                outcome=Outcome(Status.STOPPED, f"The tuning job was stopped on request by {by.holder}."),
            )

    def _drive(self, name: str) -> None:
        self._service.spawn(lambda: Driver(self._service, name).run(), f"tuning job {name}")

    def _parent(self, name: str, child: TuningSpec) -> Parent:
        parent = self.records.load(name)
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
        static = definitions_of(self.records.request(name))[0].get("StaticHyperParameters", {})
        scored = [trial for trial in self.records.trials(name) if trial.objective is not None]
        return Parent(spec=spec, static=static, trials=scored)


def _topic(name: str) -> str:
    """No training job's id has a slash."""
    return f"tuning/{name}"
