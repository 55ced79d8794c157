"""SageMaker: training jobs, and tags. Tuning jobs are passed on to `tuning`."""

import re
from collections.abc import Awaitable, Callable

from aiohttp import web
from msgspec.structs import replace

from trainshed.model.account import ACCOUNT, OWNER_NAME
from trainshed.model.errors import AlreadyExists, NotFound, WrongState
from trainshed.model.jobs.job import Job, PoolStatus, Status
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.options import OPTIONS_HEADER
from trainshed.protocol.sagemaker.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.tags import list_tags, merge_tags
from trainshed.protocol.sagemaker.training.create import parse_create_request
from trainshed.protocol.sagemaker.training.describe import aws_name, describe_job, summarize_job
from trainshed.protocol.validation.shapes import Document
from trainshed.service.core import Service
from trainshed.service.results.ownership import require_control
from trainshed.store.records.search import JobQuery, Order, Position, search_jobs
from trainshed.store.records.submissions import Submissions
from trainshed.wire.http.call import Call
from trainshed.wire.http.errors import AwsError
from trainshed.wire.http.json_rpc import invalid, json_response, operation_of
from trainshed.wire.http.paging import Paging
from trainshed.wire.sagemaker import tuning
from trainshed.wire.sagemaker.input_check import require_inputs

_JOB_ARN = re.compile(
    rf"arn:aws[a-z-]*:sagemaker:[a-z0-9-]*:{ACCOUNT}:(training|hyper-parameter-tuning)-job/(.+)"
)
_ORDERS = {"Name": Order.NAME, "CreationTime": Order.CREATION, "Status": Order.STATUS}
_STATUSES = {aws_name(status): status for status in Status}
_POOL_STATUSES = {aws_name(status): status for status in PoolStatus}


async def handle(call: Call) -> web.StreamResponse:
    operation = served_operation(call)
    try:
        if operation == "CreateTrainingJob":
            return json_response(await _create(call))
        if operation in tuning.OPERATIONS:
            return json_response(await tuning.answer(call, operation, _token(call)))
        request = SAGEMAKER.parse(operation, call.body).request
        return json_response(await _OPERATIONS[operation](call, request))
    except InvalidRequest as error:
        raise invalid(error, "ValidationException") from None
    except NotFound as error:
        # Not ResourceNotFound: this is what AWS sends, and what its waiters and SDKs look for.
        raise AwsError("ValidationException", f"Requested resource not found. {error}") from None


def served_operation(call: Call) -> str:
    return operation_of(call, ("CreateTrainingJob", *_OPERATIONS, *tuning.OPERATIONS), service="sagemaker")


def describe(service: Service, job: Job) -> Document:
    description = describe_job(
        job,
        service.records.request(job.name),
        model=service.results.model_location(job),
        final_metrics=service.metrics.final(job.id),
        pool=service.pools.use_of(job.id),
    )
    if tuned_by := service.tunings.records.of_job(job.id):
        description["TuningJobArn"] = tuned_by.spec.arn
    return description


def _token(call: Call) -> str | None:
    """A client's retries share this id, which tells them from a second job of the same name."""
    invocation = call.request.headers.get("amz-sdk-invocation-id", "")
    return invocation if invocation and invocation.isascii() else None


async def _create(call: Call) -> Document:
    headers = call.request.headers
    parsed = parse_create_request(
        call.body,
        options_header=headers.get(OPTIONS_HEADER),
        region=call.region,
        submitted_by=call.key.holder,
    )
    spec = replace(parsed.spec, key_id=call.key.key_id)
    if not call.service.records.is_taken(spec.name):
        require_inputs(spec, call.service.objects)
    try:
        job = await call.service.jobs.create(spec, parsed.request, parsed.tags, token=_token(call))
    except AlreadyExists:
        raise AwsError(
            "ResourceInUse",
            "Training job names must be unique within an AWS account and region, and a training job with"
            f" this name already exists ({parsed.spec.arn})",
        ) from None
    return {"TrainingJobArn": job.spec.arn}


async def _describe(call: Call, request: Document) -> Document:
    return describe(call.service, call.service.jobs.get(request["TrainingJobName"]))


async def _list(call: Call, request: Document) -> Document:
    # A deletion is over at once, and no job runs on a training plan.
    if request.get("StatusEquals") == "Deleting" or "TrainingPlanArnEquals" in request:
        return {"TrainingJobSummaries": []}
    paging = Paging(request)
    query = JobQuery(
        name_contains=request.get("NameContains"),
        status=_STATUSES.get(request.get("StatusEquals", "")),
        pool_status=_POOL_STATUSES.get(request.get("WarmPoolStatusEquals", "")),
        created_after=request.get("CreationTimeAfter"),
        created_before=request.get("CreationTimeBefore"),
        modified_after=request.get("LastModifiedTimeAfter"),
        modified_before=request.get("LastModifiedTimeBefore"),
        order=_ORDERS[paging.sort_by],
        descending=paging.descending,
    )
    page = search_jobs(call.service.database, query, paging.last_key(Position), paging.size)
    summaries = [_summary(call.service, name) for name in page.names]
    return {"TrainingJobSummaries": summaries, **paging.continuation(page.resume_after)}


def _summary(service: Service, name: str) -> Document:
    job = service.jobs.get(name)
    # AWS's clients skip a member that they do not know.
    ours = (
        {} if job.spec.submitted_by == OWNER_NAME else {"Trainshed": {"submitted_by": job.spec.submitted_by}}
    )
    return summarize_job(job, service.pools.use_of(job.id)) | ours


async def _stop(call: Call, request: Document) -> Document:
    job = call.service.jobs.get(request["TrainingJobName"])
    try:
        await call.service.jobs.stop(job, call.key)
    except WrongState:
        status = aws_name(job.status)
        raise InvalidRequest(
            f"The request was rejected because the training job is in status {status}."
        ) from None
    return {}


async def _update(call: Call, request: Document) -> Document:
    job = call.service.jobs.get(request["TrainingJobName"])
    require_control(call.key, job.spec, "change")
    profiler = request.get("ProfilerConfig")
    if request.get("ProfilerRuleConfigurations") or (profiler and not profiler.get("DisableProfiler")):
        raise InvalidRequest("trainshed does not serve SageMaker Profiler, so it cannot be turned on.")
    if request.get("RemoteDebugConfig", {}).get("EnableRemoteDebug"):
        raise InvalidRequest("trainshed does not serve remote debugging, so it cannot be turned on.")
    if "ResourceConfig" in request:
        await call.service.pools.set_keep_alive(job, request["ResourceConfig"]["KeepAlivePeriodInSeconds"])
    return {"TrainingJobArn": job.spec.arn}


async def _delete(call: Call, request: Document) -> Document:
    job = call.service.jobs.get(request["TrainingJobName"])
    require_control(call.key, job.spec, "delete")
    try:
        await call.service.jobs.delete(job)
    except WrongState as error:
        raise AwsError("ResourceInUse", str(error)) from None
    return {}


async def _add_tags(call: Call, request: Document) -> Document:
    records, name = _tagged_by_caller(call, request)
    records.set_tags(name, merge_tags(records.tags(name), request["Tags"]))
    await call.service.database.durable()
    return {"Tags": request["Tags"]}


async def _list_tags(call: Call, request: Document) -> Document:
    """The smallest page that may be asked for holds all the tags that a job may have."""
    records, name = _tagged(call.service, request)
    return {"Tags": list_tags(records.tags(name))}


async def _delete_tags(call: Call, request: Document) -> Document:
    records, name = _tagged_by_caller(call, request)
    tags = records.tags(name)
    records.set_tags(name, {key: value for key, value in tags.items() if key not in request["TagKeys"]})
    await call.service.database.durable()
    return {}


def _tagged(service: Service, request: Document) -> tuple[Submissions, str]:
    arn = _JOB_ARN.fullmatch(request["ResourceArn"])
    if arn is None:
        raise NotFound(f"{request['ResourceArn']} is not a training or tuning job of account {ACCOUNT}.")
    return service.records if arn[1] == "training" else service.tunings.records, arn[2]


def _tagged_by_caller(call: Call, request: Document) -> tuple[Submissions, str]:
    """As `_tagged`, but raise NotAllowed unless the caller may change that job."""
    service = call.service
    records, name = _tagged(service, request)
    job = service.jobs.get(name) if records is service.records else service.tunings.records.load(name)
    require_control(call.key, job.spec, "change")
    return records, name


_OPERATIONS: dict[str, Callable[[Call, Document], Awaitable[Document]]] = {
    "DescribeTrainingJob": _describe,
    "ListTrainingJobs": _list,
    "StopTrainingJob": _stop,
    "UpdateTrainingJob": _update,
    "DeleteTrainingJob": _delete,
    "AddTags": _add_tags,
    "ListTags": _list_tags,
    "DeleteTags": _delete_tags,
}
