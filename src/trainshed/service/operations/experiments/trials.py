"""The operations of experiments, trials and trial components.

An experiment holds trials, and a trial holds components. A component is one of the SDK's runs, or a job's record in an
experiment, and it may be in several trials. `TrackedApi` serves the operations, and each class here adds what its kind
does differently. `self.experiments` holds the records of every kind, in its `experiments`, `trials` and `components`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from trainshed.model.experiments.records import Experiment, ExperimentTrial, Tracked, TrialComponent
from trainshed.model.jobs.job import new_job_id
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.experiments.changes import component_changes
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.experiments.documents import component_description
from trainshed.service.operations.experiments.finding import (
    Searchable,
    equals,
    searchable_components,
    searchable_experiments,
    searchable_trials,
)
from trainshed.service.operations.experiments.tracked_api import TrackedApi, operation, stored_name
from trainshed.service.results.ownership import require_control
from trainshed.store.keys import KeyKind
from trainshed.store.store import Store


class ExperimentApi(TrackedApi[Experiment]):
    """The operations of experiments."""

    word = "Experiment"

    @property
    def searchable(self) -> Searchable:
        return searchable_experiments(self.store, self.experiments)

    def new_record(self, call: OperationCall, request: Document) -> Experiment:
        fields = self.common_fields(call, request, request["ExperimentName"])
        return Experiment(**fields, description=request.get("Description"))

    def changes(self, record: Experiment, request: Document) -> dict[str, Any]:
        return {
            "display_name": request.get("DisplayName", record.display_name),
            "description": request.get("Description", record.description),
        }

    def delete(self, record: Experiment) -> None:
        _require_no_members(self.store, record, "trial", "Delete its trials first.")
        super().delete(record)


class TrialApi(TrackedApi[ExperimentTrial]):
    """The operations of trials."""

    word = "Trial"

    @property
    def searchable(self) -> Searchable:
        return searchable_trials(self.store, self.experiments)

    def new_record(self, call: OperationCall, request: Document) -> ExperimentTrial:
        experiment = self.experiments.experiments.get(stored_name(request["ExperimentName"]))
        fields = self.common_fields(call, request, request["TrialName"])
        return ExperimentTrial(**fields, experiment_name=experiment.name)

    def changes(self, record: ExperimentTrial, request: Document) -> dict[str, Any]:
        return {"display_name": request.get("DisplayName", record.display_name)}

    def list_filters(self, request: Document) -> list[Document]:
        filters = []
        if "ExperimentName" in request:
            experiment = self.experiments.experiments.get(stored_name(request["ExperimentName"]))
            filters.append(equals("ExperimentName", experiment.name))
        if "TrialComponentName" in request:
            component = self.experiments.components.get(stored_name(request["TrialComponentName"]))
            names = self.store.experiments.trials_of(component.ref)
            filters.append({"Name": "TrialName", "Operator": "In", "Value": ",".join(names)})
        return filters

    def delete(self, record: ExperimentTrial) -> None:
        _require_no_members(self.store, record, "trial component", "Disassociate its components first.")
        super().delete(record)


@dataclass
class ComponentApi(TrackedApi[TrialComponent]):
    """The operations of trial components, and those that put them in trials."""

    word = "TrialComponent"
    update_access = Access.TRACK  # A running job updates its own run, so a job's key must be allowed.

    ledger: Ledger

    @property
    def searchable(self) -> Searchable:
        return searchable_components(self.store, self.experiments)

    def new_record(self, call: OperationCall, request: Document) -> TrialComponent:
        name = request["TrialComponentName"]
        # A component's metrics are kept under its id, as a job's are, so the id has the same form.
        empty = TrialComponent(**self.common_fields(call, request, name), id=new_job_id(name))
        return replace(empty, **component_changes(empty, request))

    def changes(self, record: TrialComponent, request: Document) -> dict[str, Any]:
        return component_changes(record, request)

    def describe(self, record: TrialComponent) -> Document:
        return component_description(self.store, self.experiments, record)

    def list_filters(self, request: Document) -> list[Document]:
        filters = []
        if "ExperimentName" in request:
            experiment = self.experiments.experiments.get(stored_name(request["ExperimentName"]))
            filters.append(equals("Parents.ExperimentName", experiment.name))
        if "TrialName" in request:
            trial = self.experiments.trials.get(stored_name(request["TrialName"]))
            filters.append(equals("Parents.TrialName", trial.name))
        if "SourceArn" in request:
            filters.append(equals("Source.SourceArn", request["SourceArn"]))
        return filters

    def delete(self, record: TrialComponent) -> None:
        if trials := self.store.experiments.trials_of(record.ref):
            raise InvalidRequest(
                f"The trial component {record.name} is associated with the trial {trials[0]}.",
                "Disassociate it first.",
            )
        self.experiments.delete_component(record)

    def operations(self) -> dict[str, Operation]:
        operations = super().operations()
        # A job's key may list only by SourceArn. That is how the SDK's Tracker, in a job, finds that job's component.
        listing = operations["ListTrialComponents"]
        operations["ListTrialComponents"] = listing._replace(is_lookup=lambda request: "SourceArn" in request)
        operations["AssociateTrialComponent"] = operation(
            partial(self._set_membership, is_member=True), Access.TRACK
        )
        operations["DisassociateTrialComponent"] = operation(
            partial(self._set_membership, is_member=False), Access.WRITE
        )
        return operations

    async def _handle_list(self, call: OperationCall) -> Document:
        """List the components. If a running job asks for its own component, first make sure that it has one."""
        if call.key.kind is KeyKind.JOB:
            job = self.ledger.get(call.key.name)  # The name of a job's key is the job's id.
            # On AWS every job has a component, and `Tracker.load()` waits five minutes for it to be listed.
            if call.parse().get("SourceArn") == job.spec.arn and not job.status.is_final:
                self.experiments.ensure_job_component(job)
        return await super()._handle_list(call)

    async def _set_membership(self, call: OperationCall, *, is_member: bool) -> Document:
        """Put a component in a trial, or take it out."""
        request = call.parse()
        component = self.named(request)
        trial = self.experiments.trials.get(stored_name(request["TrialName"]))
        # The caller must control the trial or the component. So anyone may add their own runs to a colleague's
        # trial, and anyone's runs to their own trial.
        if not call.key.controls(trial.submitter.key_id):
            require_control(call.key, component.name, component.submitter, "change")
        self.experiments.set_membership(trial.ref, component.ref, is_member=is_member)
        return {**await self.acknowledge(call, component), "TrialArn": trial.arn}


def _require_no_members(store: Store, record: Tracked, member_noun: str, hint: str) -> None:
    if members := store.experiments.members(record.ref, limit=1):
        raise InvalidRequest(
            f"The {record.kind.noun} {record.name} still has the {member_noun} {members[0]}.", hint
        )
