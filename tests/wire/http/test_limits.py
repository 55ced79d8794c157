"""Bodies, names and patterns past their limits."""

import json
import os

import pytest

from support.s3 import keys_in, new_bucket, send_signed
from support.shed import BUCKET, channel, unique
from trainshed.protocol.http.client import ServiceError

DESCRIBE = {"X-Amz-Target": "SageMaker.DescribeTrainingJob", "Content-Type": "application/x-amz-json-1.1"}


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (b"[" * 40 + b"]" * 40, "nested more than 32 deep"),
        (b"[" * 950 + b"]" * 950, "nested more than 32 deep"),
        (b'{"a":' * 200_000, "nested more than 32 deep"),
        (b"[" + b"[]," * 100_000 + b"0]", "more than 100,000 values"),
        (b'"' + b"x" * (4 << 20) + b'"', "over the limit of 4194304 bytes"),
    ],
    ids=["deep", "near the stack's end", "past the stack's end", "many", "large"],
)
def test_json_past_a_limit_is_refused(shed, value, words):
    answer = send_signed(shed, "POST", "/", b'{"TrainingJobName":%s}' % value, DESCRIBE, service="sagemaker")

    assert answer.status in (400, 413)
    assert words in json.loads(answer.body)["message"]


def deletion(extra=b"", attributes=b""):
    return b"<Delete%s><Object><Key>key</Key></Object>%s</Delete>" % (attributes, extra)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (deletion(b"<a>" * 50_000 + b"</a>" * 50_000), b"nested more than 16 deep"),
        (deletion(b"<a/>" * 200_000), b"over 200,000 tags"),
        (b'<!DOCTYPE a [<!ENTITY b "c">]>' + deletion(b"&b;"), b"has a DTD"),
        (deletion(b" " * (8 << 20)), b"over the limit of 8388608 bytes"),
    ],
    ids=["deep", "many", "entity", "large"],
)
def test_xml_past_a_limit_is_refused(shed, document, words):
    s3 = shed.client("s3")
    bucket = new_bucket(s3)
    s3.put_object(Bucket=bucket, Key="key")

    answer = send_signed(shed, "POST", f"/{bucket}?delete", document)

    assert (answer.status, keys_in(s3, bucket)) == (400, ["key"])
    assert words in answer.body


def test_a_long_namespace_is_not_copied_into_each_name(shed):
    """A parser that did so would move 400 GB."""
    document = deletion(b"<a/>" * 100_000, b' xmlns="%s"' % (b"x" * (4 << 20)))

    answer = send_signed(shed, "POST", f"/{new_bucket(shed.client('s3'))}?delete", document)

    assert b"<Deleted><Key>key</Key>" in answer.body


@pytest.mark.parametrize("name", ["..", "a/b", "/etc", "a" * 65, "a\n", "a\x1b[2J"])
def test_a_channel_name_that_is_not_a_plain_folder_name_is_refused(shed, name):
    with pytest.raises(ServiceError, match=r"channelName|cannot be named") as refusal:
        shed.submit("", InputDataConfig=[channel(name, f"s3://{BUCKET}/data")])

    assert "\x1b" not in str(refusal.value)


@pytest.mark.parametrize("name", ["../../escaped", "x" * 256])
def test_a_key_that_cannot_be_a_file_in_its_channel_fails_the_job(shed, name):
    prefix = unique()
    shed.client("s3").put_object(Bucket=BUCKET, Key=f"{prefix}/{name}")

    assert "cannot be a file" in shed.failure("", InputDataConfig=[channel("a", f"s3://{BUCKET}/{prefix}/")])


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (json.dumps([{"prefix": f"s3://{BUCKET}/" + "p" * 100_000}, "a"]), "prefix is too long"),
        (json.dumps([{"prefix": f"s3://{BUCKET}/"}, "a", "é" * 513]), "Entry 3 of the manifest makes a key"),
        ("[" * 100_000, "nested more than 100 deep"),
    ],
    ids=["prefix", "key", "depth"],
)
def test_a_manifest_past_a_limit_fails_the_job(shed, manifest, words):
    data = channel("a", shed.put(unique(), manifest), source={"S3DataType": "ManifestFile"})

    assert words in shed.failure("", InputDataConfig=[data])


def test_a_channel_with_no_end_is_not_read(shed, tmp_path):
    os.mkfifo(tmp_path / "pipe")

    assert "not a regular file" in shed.failure("", InputDataConfig=[channel("a", f"file://{tmp_path}/pipe")])


def with_metric(regex):
    rules = [{"Name": "slow", "Regex": regex}, {"Name": "loss", "Regex": r"loss=(\S+)"}]
    return {"TrainingImage": "trainshed", "TrainingInputMode": "File", "MetricDefinitions": rules}


def test_a_regex_too_large_to_compile_is_refused(shed):
    with pytest.raises(ServiceError, match="repeats too much"):
        shed.submit("", AlgorithmSpecification=with_metric("((a{999}){999})"))


def test_a_regex_that_never_finishes_is_dropped_and_the_others_go_on(shed):
    name = shed.run(
        "print('a' * 5000 + '!'); print('loss=1')", AlgorithmSpecification=with_metric(r"^((a|aa)+)\1$")
    )

    job = shed.show(name)
    assert [each["MetricName"] for each in job["FinalMetricDataList"]] == ["loss"]
    assert any("took too long" in notice for notice in job["Trainshed"]["notices"])
