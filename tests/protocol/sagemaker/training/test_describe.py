import botocore.session
import pytest
from botocore.validate import ParamValidator

from support.create_request import channel, parse
from trainshed.model.data.locations import S3Location
from trainshed.model.jobs.events import Phase
from trainshed.model.jobs.job import Attempt, Job, MetricPoint, PoolStatus, PoolUse, Status, Transition
from trainshed.protocol.sagemaker.training.describe import aws_name, describe_job

MODEL = botocore.session.get_session().get_service_model("sagemaker")
QUEUED = (Transition(Phase.PENDING, "Waiting", 10),)


def describe(request=None, *, metrics=(), pool=None, **state):
    parsed = parse(**(request or {}))
    job = Job(
        id="job.1",
        spec=parsed.spec,
        results=S3Location("bucket", "out/job/output"),
        created_at=10,
        modified_at=20,
        **{"transitions": QUEUED, **state},
    )
    description = describe_job(
        job, parsed.request, model=job.results.child("model.tar.gz"), final_metrics=metrics, pool=pool
    )
    report = ParamValidator().validate(description, MODEL.shape_for("DescribeTrainingJobResponse"))
    assert report.generate_report() == ""
    return description


@pytest.mark.parametrize(
    ("states", "shape"),
    [(Status, "TrainingJobStatus"), (Phase, "SecondaryStatus"), (PoolStatus, "WarmPoolResourceStatus")],
)
def test_every_state_has_an_aws_name(states, shape):
    assert {aws_name(state) for state in states} <= set(MODEL.shape_for(shape).enum)


def test_a_queued_job_has_what_attach_reads():
    request = {"ResourceConfig": {"InstanceType": "local"}, "InputDataConfig": [channel()], "Tags": []}
    job = describe(request)

    assert (job["TrainingJobStatus"], job["SecondaryStatus"]) == ("InProgress", "Pending")
    assert job["OutputDataConfig"]["KmsKeyId"] == ""
    assert job["ResourceConfig"] == {"InstanceType": "local", "InstanceCount": 1, "VolumeSizeInGB": 0}
    assert job["StoppingCondition"] == {"MaxRuntimeInSeconds": 86400}
    assert job["ModelArtifacts"] == {"S3ModelArtifacts": "s3://bucket/out/job/output/model.tar.gz"}
    assert job["SecondaryStatusTransitions"] == [
        {"Status": "Pending", "StatusMessage": "Waiting", "StartTime": 10}
    ]
    assert not {"WarmPoolStatus", "TrainingStartTime", "TrainingEndTime", "FailureReason"} & set(job)


def test_a_finished_job_has_its_times_reason_and_finite_metrics():
    job = describe(
        status=Status.FAILED,
        transitions=(*QUEUED, Transition(Phase.RUNNING, "Go", 15), Transition(Phase.FAILED, "No", 15.2)),
        attempts=(Attempt(number=1, started_at=15, ended_at=15.2, hosts={}),),
        ended_at=15.2,
        failure_reason="x" * 2000,
        metrics=[MetricPoint("loss", 15.1, 0.5), MetricPoint("broken", 15.1, float("nan"))],
    )

    assert [step["EndTime"] for step in job["SecondaryStatusTransitions"]] == [15, 15.2, 15.2]
    assert (job["TrainingStartTime"], job["TrainingEndTime"]) == (15, 15.2)
    assert (job["TrainingTimeInSeconds"], job["BillableTimeInSeconds"]) == (1, 1)
    assert len(job["FailureReason"]) == 1024
    assert job["FinalMetricDataList"] == [{"MetricName": "loss", "Value": 0.5, "Timestamp": 15.1}]


def test_a_reused_pool_names_the_next_job_and_the_latest_period():
    times = {"pool_started_at": 10, "available_at": 20, "released_at": 27}
    job = describe(
        pool=PoolUse(pool="p", status=PoolStatus.REUSED, keep_alive_s=99, reused_by="next", **times)
    )

    assert job["WarmPoolStatus"] == {
        "Status": "Reused",
        "ResourceRetainedBillableTimeInSeconds": 7,
        "ReusedByJob": "next",
    }
    assert job["ResourceConfig"]["KeepAlivePeriodInSeconds"] == 99
