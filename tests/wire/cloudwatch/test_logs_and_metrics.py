"""CloudWatch Logs and metrics of real jobs, through boto3."""

from datetime import timedelta
from urllib.parse import urlencode

import pytest

from support.s3 import refused, send_signed

GROUP = "/aws/sagemaker/TrainingJobs"
LINES = ["epoch 1 loss=4", "a#011tab é", "epoch 2 loss=nan", "epoch 3 loss=1 acc=0.5", "no newline"]
SCRIPT = r"""
    print("epoch 1 loss=4\na\ttab é\n\nepoch 2 loss=nan\nepoch 3 loss=1 acc=0.5\nno newline", end="")
"""
METRICS = [
    {"Name": "train:loss", "Regex": r"loss=(\S+)"},
    {"Name": "accuracy", "Regex": r"acc=([0-9.]+)"},
    {"Name": "absent", "Regex": r"never=(\d)"},
]


@pytest.fixture(scope="module")
def job(shed):
    algorithm = {"TrainingImage": "trainshed", "TrainingInputMode": "File", "MetricDefinitions": METRICS}
    name = shed.run(SCRIPT, AlgorithmSpecification=algorithm)
    return shed.client("sagemaker").describe_training_job(TrainingJobName=name)


@pytest.fixture(scope="module")
def logs(shed):
    return shed.client("logs")


def stream_of(logs, name):
    answer = logs.describe_log_streams(logGroupName=GROUP, logStreamNamePrefix=f"{name}/")
    assert "nextToken" not in answer
    (stream,) = answer["logStreams"]
    return {"logGroupName": GROUP, "logStreamName": stream["logStreamName"]}


def own_lines(events):
    return [event["message"] for event in events if not event["message"].startswith("[trainshed] ")]


def test_the_group_holds_one_stream_for_the_host(logs, job):
    assert GROUP in [group["logGroupName"] for group in logs.describe_log_groups()["logGroups"]]
    assert logs.describe_log_groups(logGroupNamePrefix="/aws/lambda")["logGroups"] == []
    name = job["TrainingJobName"]
    assert stream_of(logs, name)["logStreamName"].startswith(f"{name}/algo-1-")


@pytest.mark.parametrize("forward", [True, False])
def test_events_are_paged_both_ways(logs, job, forward):
    stream, token, events = stream_of(logs, job["TrainingJobName"]), {}, []
    while (page := logs.get_log_events(**stream, **token, startFromHead=forward, limit=2))["events"]:
        events = events + page["events"] if forward else page["events"] + events
        token = {"nextToken": page["nextForwardToken" if forward else "nextBackwardToken"]}
    assert token["nextToken"] in (page["nextForwardToken"], page["nextBackwardToken"])
    assert own_lines(events) == LINES
    times = [event["timestamp"] for event in events]
    assert times == sorted(times)
    assert events[-1] in logs.get_log_events(**stream, startTime=times[-1])["events"]
    assert logs.get_log_events(**stream, endTime=times[0])["events"] == []


def test_a_token_follows_a_running_job(shed, logs):
    name = shed.submit(
        """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: print("last"))
        print("first", flush=True)
        signal.pause()
        """
    )
    shed.wait_for_log(name, "first")
    stream = stream_of(logs, name)
    page = logs.get_log_events(**stream, startFromHead=True)
    shed.stop(name)
    shed.wait(name)
    rest = logs.get_log_events(**stream, nextToken=page["nextForwardToken"])
    assert (own_lines(page["events"]), own_lines(rest["events"])) == (["first"], ["last"])


@pytest.mark.parametrize(
    ("pattern", "found"),
    [("", [0, 1, 2, 3, 4]), ("epoch -nan", [0, 3]), ('"no newline"', [4]), ("?tab ?acc", [1, 3])],
)
def test_events_are_filtered(logs, job, pattern, found):
    pages = logs.get_paginator("filter_log_events").paginate(
        logGroupName=GROUP,
        logStreamNamePrefix=job["TrainingJobName"],
        filterPattern=pattern,
        PaginationConfig={"PageSize": 2},
    )
    events = [event for page in pages for event in page["events"]]
    assert own_lines(events) == [LINES[number] for number in found]
    assert len({event["eventId"] for event in events}) == len(events)


def test_bad_log_calls_get_aws_errors(logs, job):
    stream = stream_of(logs, job["TrainingJobName"])
    for other in ({"logGroupName": "/other"}, {"logStreamName": "other"}):
        with pytest.raises(logs.exceptions.ResourceNotFoundException):
            logs.get_log_events(**stream | other)
    with pytest.raises(logs.exceptions.InvalidParameterException):
        logs.get_log_events(**stream, nextToken="nonsense")
    with pytest.raises(logs.exceptions.InvalidParameterException):
        logs.filter_log_events(logGroupName=GROUP, filterPattern="{ $.a = 1 }")


def test_describe_has_each_metrics_last_value(job):
    finals = job["FinalMetricDataList"]
    assert {final["MetricName"]: final["Value"] for final in finals} == {"train:loss": 1, "accuracy": 0.5}
    assert all(job["TrainingStartTime"] <= final["Timestamp"] <= job["TrainingEndTime"] for final in finals)


def test_statistics_cover_every_value(shed, job):
    cloudwatch = shed.client("cloudwatch")
    dimensions = [{"Name": "TrainingJobName", "Value": job["TrainingJobName"]}]
    asked = {
        "Namespace": GROUP,
        "MetricName": "train:loss",
        "Dimensions": dimensions,
        "StartTime": job["TrainingStartTime"],
        "EndTime": job["TrainingEndTime"] + timedelta(minutes=1),
        "Period": 3600,
        "Statistics": ["SampleCount", "Average", "Sum", "Minimum", "Maximum"],
    }
    (point,) = cloudwatch.get_metric_statistics(**asked)["Datapoints"]
    assert [point[name] for name in asked["Statistics"]] == [2, 2.5, 5, 1, 4]
    assert cloudwatch.get_metric_statistics(**asked | {"MetricName": "absent"})["Datapoints"] == []
    with refused("InvalidParameterValue", "Period"):
        cloudwatch.get_metric_statistics(**asked | {"Period": 7})
    found = cloudwatch.list_metrics(Namespace=GROUP, Dimensions=dimensions)["Metrics"]
    assert sorted(metric["MetricName"] for metric in found) == ["accuracy", "train:loss"]


def test_older_clients_get_statistics_in_the_query_protocol(shed, job):
    start, end = job["CreationTime"], job["TrainingEndTime"] + timedelta(minutes=1)
    form = {
        "Action": "GetMetricStatistics",
        "Version": "2010-08-01",
        "Namespace": GROUP,
        "MetricName": "accuracy",
        "Dimensions.member.1.Name": "TrainingJobName",
        "Dimensions.member.1.Value": job["TrainingJobName"],
        "StartTime": start.isoformat(),
        "EndTime": end.isoformat(),
        "Period": "60",
        "Statistics.member.1": "Average",
    }
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = send_signed(shed, "POST", "/", urlencode(form).encode(), headers, service="monitoring")
    assert b"<Average>0.5</Average>" in answer.body
