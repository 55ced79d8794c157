"""The operations of tuning jobs."""

from dataclasses import dataclass
from typing import NamedTuple

from trainshed.model.errors import WrongState
from trainshed.model.resources import Kind, Ref
from trainshed.model.tuning.records import TuningTrial
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.common.spelling import aws_name
from trainshed.protocol.sagemaker.tuning.create import parse_tuning_request
from trainshed.protocol.sagemaker.tuning.describe import describe_tuning, summarize_trial, summarize_tuning
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.controllers.tuning.actions import Tunings
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.kind_api import KindApi


class _TrialKey(NamedTuple):
    """The key by which a list of trials is sorted and paged. A trial is one training job of a tuning job."""

    text: str  # The name or the status, if the list is sorted by one of those. Otherwise it is empty.
    number: float  # The objective, if the list is sorted by that. Otherwise it is the time of creation.
    name: str  # Breaks ties.


@dataclass
class TuningApi(KindApi):
    """Creates, describes, lists, stops and deletes tuning jobs, and lists their trials."""

    kind = Kind.TUNING
    word = "HyperParameterTuningJob"

    tunings: Tunings

    async def create(self, call: OperationCall) -> Ref:
        asked = parse_tuning_request(
            call.body, options_header=call.options_header, region=call.region, submitter=call.key.submitter
        )
        await self.tunings.create(asked, call.token)
        return asked.spec.ref

    def describe(self, name: str) -> Document:
        tuning = self.tunings.get(name)
        create_request = self.store.catalog.request(tuning.ref)
        trials = self.tunings.trials(name)
        warm_start_parents = self.tunings.parents(name)
        return describe_tuning(tuning, create_request, trials, warm_start_parents)

    def summarize(self, name: str) -> Document:
        return summarize_tuning(self.tunings.get(name), self.tunings.trials(name))

    async def delete(self, name: str) -> None:
        await self.tunings.delete(name)

    def operations(self) -> dict[str, Operation]:
        return {
            **super().operations(),
            "StopHyperParameterTuningJob": Operation(self._handle_stop, Access.WRITE),
            "ListTrainingJobsForHyperParameterTuningJob": Operation(self._handle_list_trials, Access.READ),
        }

    async def _handle_stop(self, call: OperationCall) -> Document:
        name = call.parse()[self.name_field]
        with self.reporting_not_found():
            try:
                await self.tunings.stop(name, call.key)
            except WrongState as error:
                # This is sent as a ValidationException, which SDK v2 reads as "already stopped".
                raise InvalidRequest(error.message) from None
        return {}

    async def _handle_list_trials(self, call: OperationCall) -> Document:
        request = call.parse()
        name = request[self.name_field]
        with self.reporting_not_found():
            spec = self.tunings.get(name).spec
        paging = Paging(request)
        trials = self.tunings.trials(name)
        if "StatusEquals" in request:
            trials = [trial for trial in trials if aws_name(trial.status) == request["StatusEquals"]]
        if paging.sort_by == "FinalObjectiveMetricValue":
            trials = [trial for trial in trials if trial.objective is not None]
        by_sort_key = {_trial_key(trial, paging.sort_by): trial for trial in trials}
        page, continuation = paging.page_of(by_sort_key, _TrialKey)
        return {"TrainingJobSummaries": [summarize_trial(spec, trial) for trial in page], **continuation}


def _trial_key(trial: TuningTrial, sort_by: str) -> _TrialKey:
    if sort_by == "FinalObjectiveMetricValue":
        return _TrialKey(text="", number=trial.objective or 0.0, name=trial.name)
    if sort_by == "Name":
        return _TrialKey(text=trial.name, number=trial.created_at, name=trial.name)
    if sort_by == "Status":
        return _TrialKey(text=aws_name(trial.status), number=trial.created_at, name=trial.name)
    return _TrialKey(text="", number=trial.created_at, name=trial.name)
