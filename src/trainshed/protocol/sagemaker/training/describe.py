"""A job's record as DescribeTrainingJob and ListTrainingJobs give it."""

import math
import time
from collections.abc import Sequence

from trainshed.model.data.locations import Location
from trainshed.model.jobs.failure_reason import MAX_FAILURE_REASON_LENGTH
from trainshed.model.jobs.job import Job, MetricPoint, PoolUse
from trainshed.protocol.sagemaker.common.instances import selected_fields
from trainshed.protocol.sagemaker.common.spelling import aws_name, aws_time
from trainshed.protocol.validation.shapes import Document

# What Describe gives for the switches that a request left out.
SWITCH_DEFAULTS = {
    "EnableNetworkIsolation": False,
    "EnableInterContainerTrafficEncryption": False,
    "EnableManagedSpotTraining": False,
}
NOT_ECHOED = ("Tags", "SessionChainingConfig")


def describe_job(
    job: Job,
    request: Document,
    *,
    model: Location,
    final_metrics: Sequence[MetricPoint],
    pool: PoolUse | None,
) -> Document:
    """Return the answer to DescribeTrainingJob.

    `request` is the Create request. What it left out is filled in as AWS does, since clients read those
    fields. `model` is where the model goes, and `pool` is the job's part in a warm pool, if it has one.
    """
    spec = job.spec
    description = {
        **SWITCH_DEFAULTS,
        **{name: value for name, value in request.items() if name not in NOT_ECHOED},
        **summarize_job(job, pool),
        "ModelArtifacts": {"S3ModelArtifacts": str(model)},
        "OutputDataConfig": {"KmsKeyId": "", "CompressionType": "GZIP", **request["OutputDataConfig"]},
        "ResourceConfig": _resources(job, request["ResourceConfig"], pool),
        "StoppingCondition": {
            "MaxRuntimeInSeconds": spec.max_runtime_s,
            **request.get("StoppingCondition", {}),
        },
        "SecondaryStatusTransitions": _transitions(job),
        "ProfilingStatus": "Disabled",
    }
    if spec.metric_rules:  # They include the rules that we added to the request's, such as XGBoost's.
        definitions = [{"Name": rule.name, "Regex": rule.regex} for rule in spec.metric_rules]
        description["AlgorithmSpecification"] = {
            **request["AlgorithmSpecification"],
            "MetricDefinitions": definitions,
        }
    if "InputDataConfig" in request:
        description["InputDataConfig"] = [_channel(channel) for channel in request["InputDataConfig"]]
    if job.attempts:
        description["TrainingStartTime"] = aws_time(job.attempts[0].started_at)
    if job.attempts or job.status.is_final:
        # It is never 0, since the SDK divides by it.
        seconds = max(1, round(job.runtime_s(job.ended_at or time.time())))
        description["TrainingTimeInSeconds"] = description["BillableTimeInSeconds"] = seconds
    if job.failure_reason:
        description["FailureReason"] = job.failure_reason[:MAX_FAILURE_REASON_LENGTH]
    if spec.metric_rules or final_metrics:
        description["FinalMetricDataList"] = [
            {"MetricName": point.name, "Value": point.value, "Timestamp": aws_time(point.at)}
            for point in final_metrics
            if math.isfinite(point.value)
        ]
    return description


def summarize_job(job: Job, pool: PoolUse | None) -> Document:
    """Return the job's item in the answer to ListTrainingJobs."""
    summary: Document = {
        "TrainingJobName": job.name,
        "TrainingJobArn": job.spec.arn,
        "TrainingJobStatus": aws_name(job.status),
        "SecondaryStatus": aws_name(job.phase),
        "CreationTime": aws_time(job.created_at),
        "LastModifiedTime": aws_time(job.modified_at),
    }
    if job.ended_at is not None:
        summary["TrainingEndTime"] = aws_time(job.ended_at)
    if pool is not None:
        summary["WarmPoolStatus"] = _warm_pool(pool)
    return summary


def _transitions(job: Job) -> list[Document]:
    """Return the job's phases as SecondaryStatusTransitions. Each ends when the next one starts."""
    ends = [*(transition.started_at for transition in job.transitions[1:]), job.ended_at]
    described = []
    for transition, ended_at in zip(job.transitions, ends, strict=True):
        item: Document = {
            "Status": aws_name(transition.phase),
            "StatusMessage": transition.message,
            "StartTime": aws_time(transition.started_at),
        }
        if ended_at is not None:
            item["EndTime"] = aws_time(ended_at)
        described.append(item)
    return described


def _resources(job: Job, sent: Document, pool: PoolUse | None) -> Document:
    """Return the ResourceConfig that was `sent`, with defaults and any choice among its InstancePreferences."""
    resources = {"VolumeSizeInGB": 0, **sent}
    group = job.spec.instance_groups[0]
    if not sent.get("InstanceGroups"):
        resources.setdefault("InstanceCount", group.count)
    resources |= selected_fields(sent, group)
    if pool is not None:
        resources["KeepAlivePeriodInSeconds"] = pool.keep_alive_s
    return resources


def _channel(sent: Document) -> Document:
    """Return an item of InputDataConfig, with AWS's defaults for what was not `sent`."""
    sources = dict(sent["DataSource"])
    if "S3DataSource" in sources:
        sources["S3DataSource"] = {"S3DataDistributionType": "FullyReplicated", **sources["S3DataSource"]}
    return {"CompressionType": "None", "RecordWrapperType": "None", **sent, "DataSource": sources}


def _warm_pool(pool: PoolUse) -> Document:
    status: Document = {"Status": aws_name(pool.status)}
    if pool.available_at is not None:
        retained_s = (pool.released_at or time.time()) - pool.available_at
        status["ResourceRetainedBillableTimeInSeconds"] = max(0, round(retained_s))
    if pool.reused_by is not None:
        status["ReusedByJob"] = pool.reused_by
    return status
