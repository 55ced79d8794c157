"""SageMaker: tuning jobs, and our own route that follows one."""

import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from trainshed.model.errors import AlreadyExists, NotFound, TrainshedError, WrongState
from trainshed.model.tuning.records import Trial, Tuning
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.options import OPTIONS_HEADER
from trainshed.protocol.sagemaker.training.describe import aws_name, aws_time
from trainshed.protocol.sagemaker.tuning.create import TUNING, parse_tuning_request
from trainshed.protocol.sagemaker.tuning.describe import (
    describe_tuning,
    summarize_trial,
    summarize_tuning,
    tuning_details,
)
from trainshed.protocol.validation.shapes import Document
from trainshed.wire.http.call import MAX_WAIT_S, Call
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.paging import Paging

_NAME = "HyperParameterTuningJobName"
Item = TypeVar("Item", Tuning, Trial)


class _Key(NamedTuple):
    text: str
    number: float
    name: str


class _Following(msgspec.Struct):
    name: str
    revision: int | None = None
    wait_s: float = 0


async def answer(call: Call, operation: str, token: str | None) -> Document:
    if operation == "CreateHyperParameterTuningJob":
        return await _create(call, token)
    try:
        return await _OPERATIONS[operation](call, TUNING.parse(operation, call.body).request)
    except NotFound as error:
        # Unlike a training job. SDK v2's stop takes a ValidationException for "already stopped".
        raise AwsError("ResourceNotFound", str(error)) from None


async def follow(call: Call) -> Document:
    """Describe, with our own facts. Waits up to `wait_s` for the end, or for a revision after `revision`."""
    try:
        asked = msgspec.convert(dict(call.request.query), _Following, strict=False)
    except msgspec.ValidationError as error:
        raise TrainshedError(f"The request's parameters are not valid: {error}.") from None
    tunings, deadline = call.service.tunings, time.monotonic() + min(asked.wait_s, MAX_WAIT_S)
    while True:
        tuning, left_s = tunings.records.load(asked.name), deadline - time.monotonic()
        if tuning.status.is_final or asked.revision not in (None, tuning.revision) or not left_s > 0:
            details = tuning_details(tuning, tunings.records.trials(asked.name))
            return {**await _describe(call, {_NAME: asked.name}), "Trainshed": details}
        await tunings.next_change(asked.name, left_s)


async def _create(call: Call, token: str | None) -> Document:
    asked = parse_tuning_request(
        call.body,
        options_header=call.request.headers.get(OPTIONS_HEADER),
        region=call.region,
        submitted_by=call.key.holder,
    )
    asked = replace(asked, spec=replace(asked.spec, key_id=call.key.key_id))
    try:
        await call.service.tunings.create(asked, token)
    except AlreadyExists as error:
        raise AwsError("ResourceInUse", str(error)) from None
    return {"HyperParameterTuningJobArn": asked.spec.arn}


async def _describe(call: Call, request: Document) -> Document:
    records, name = call.service.tunings.records, request[_NAME]
    return describe_tuning(
        records.load(name), records.request(name), records.trials(name), records.parents(name)
    )


async def _list(call: Call, request: Document) -> Document:
    records = call.service.tunings.records

    def is_within(field: str, moment: float) -> bool:
        shown = aws_time(moment)
        return bool(
            request.get(f"{field}After", shown - 1) < shown < request.get(f"{field}Before", shown + 1)
        )

    found = [
        tuning
        for tuning in records.newest_first()
        if request.get("NameContains", "") in tuning.name
        and is_within("CreationTime", tuning.created_at)
        and is_within("LastModifiedTime", tuning.modified_at)
    ]
    page, more = _page(found, request)
    summaries = [summarize_tuning(tuning, records.trials(tuning.name)) for tuning in page]
    return {"HyperParameterTuningJobSummaries": summaries, **more}


async def _list_trials(call: Call, request: Document) -> Document:
    records = call.service.tunings.records
    spec, trials = records.load(request[_NAME]).spec, records.trials(request[_NAME])
    if request.get("SortBy") == "FinalObjectiveMetricValue":
        trials = [trial for trial in trials if trial.objective is not None]
    page, more = _page(trials, request)
    return {"TrainingJobSummaries": [summarize_trial(spec, trial) for trial in page], **more}


async def _stop(call: Call, request: Document) -> Document:
    try:
        await call.service.tunings.stop(request[_NAME], call.key)
    except WrongState as error:
        raise InvalidRequest(error.message) from None
    return {}


async def _delete(call: Call, request: Document) -> Document:
    try:
        await call.service.tunings.delete(request[_NAME], call.key)
    except WrongState as error:
        raise AwsError("ResourceInUse", str(error)) from None
    return {}


def _page(items: Iterable[Item], request: Document) -> tuple[list[Item], Document]:
    paging, wanted = Paging(request), request.get("StatusEquals")
    keyed = {_key(item, paging.sort_by): item for item in items if wanted in (None, aws_name(item.status))}
    keys = sorted(keyed, reverse=paging.descending)
    if last := paging.last_key(_Key):
        keys = [key for key in keys if (key < last if paging.descending else key > last)]
    page = [keyed[key] for key in keys[: paging.size]]
    return page, paging.continuation(keys[paging.size - 1] if len(keys) > paging.size else None)


def _key(item: Tuning | Trial, order: str) -> _Key:
    if order == "FinalObjectiveMetricValue" and isinstance(item, Trial):
        return _Key("", item.objective or 0.0, item.name)
    text = {"Name": item.name, "Status": aws_name(item.status)}.get(order, "")
    return _Key(text, item.created_at, item.name)


_OPERATIONS: dict[str, Callable[[Call, Document], Awaitable[Document]]] = {
    "DescribeHyperParameterTuningJob": _describe,
    "ListHyperParameterTuningJobs": _list,
    "ListTrainingJobsForHyperParameterTuningJob": _list_trials,
    "StopHyperParameterTuningJob": _stop,
    "DeleteHyperParameterTuningJob": _delete,
}
OPERATIONS = ("CreateHyperParameterTuningJob", *_OPERATIONS)
