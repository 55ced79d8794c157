"""Endpoint configs, endpoints and their invocations, through boto3."""

import json
import socket
import time
from collections import Counter
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import ClientError

from support import models
from support.hosting import (
    SERVING_IMAGE,
    ask,
    container,
    create_config,
    create_model,
    deploy,
    log_of,
    model_archive,
    runtime,
    settled,
    variant,
)
from support.keys import invite
from support.s3 import send_signed
from support.shed import BUCKET, Shed, unique
from support.waiting import wait_until
from trainshed.protocol.signatures.sign import sign

pytestmark = pytest.mark.xdist_group("runtime-api")

STREAMER = """
import os, time

def model_fn(folder):
    return None

def transform_fn(model, body, content_type, accept):
    def pieces():
        yield b"first"
        while not os.path.exists(os.path.expanduser("~/.cache/" + body)):
            time.sleep(0.01)
        if body.startswith("break"):
            raise RuntimeError("out of tokens")
        yield b"second"

    return pieces(), accept
"""


@pytest.fixture(scope="module")
def shed(tmp_path_factory):
    started = Shed(tmp_path_factory.mktemp("home"), SERVING_IMAGE + models.OWN_IMAGE_MAPPING)
    yield started
    started.close()


@pytest.fixture(scope="module")
def two_variants(shed):
    a = variant(create_model(shed, "a"), "A", InitialVariantWeight=3)
    return deploy(shed, a, variant(create_model(shed, "b"), "B"))


@pytest.fixture
def deploy_for_test(shed):
    names = []

    def deploy_one(*variants, **fields):
        names.append(deploy(shed, *variants, **fields))
        return names[-1]

    yield deploy_one
    for name in names:
        shed.client("sagemaker").delete_endpoint(EndpointName=name)


def error_of(call, *arguments, **fields):
    with pytest.raises(ClientError) as raised:
        call(*arguments, **fields)
    return raised.value.response


def test_variants_share_requests_by_weight_unless_one_is_named(shed, two_variants):
    def set_weights(a, b):
        weights = [{"VariantName": "A", "DesiredWeight": a}, {"VariantName": "B", "DesiredWeight": b}]
        shed.client("sagemaker").update_endpoint_weights_and_capacities(
            EndpointName=two_variants, DesiredWeightsAndCapacities=weights
        )
        return [each["CurrentWeight"] for each in settled(shed, two_variants)["ProductionVariants"]]

    shares = Counter(ask(shed, two_variants)["label"] for _ in range(300))
    assert 180 < shares["a"] < 270  # Six standard deviations.
    load = ask(shed, two_variants, TargetVariant="A")["load"]

    assert set_weights(0, 1) == [0, 1]
    assert {ask(shed, two_variants)["label"] for _ in range(20)} == {"b"}
    assert ask(shed, two_variants, TargetVariant="A")["load"] == load
    assert "weights" in error_of(set_weights, 0, 0)["Error"]["Message"]
    set_weights(3, 1)


def test_bodies_and_headers_pass_unchanged_up_to_six_mebibytes(shed, two_variants):
    body = bytes(range(256)) * (6 << 12)
    fields = {"EndpointName": two_variants, "ContentType": "image/x-raw", "TargetVariant": "B"}

    answer = runtime(shed).invoke_endpoint(Body=body, **fields)

    assert answer["Body"].read() == body
    assert (answer["ContentType"], answer["InvokedProductionVariant"]) == ("image/x-raw", "B")
    assert ask(shed, two_variants, Accept="text/x-mine")["accept"] == "text/x-mine"
    refusal = error_of(runtime(shed).invoke_endpoint, Body=body + b"x", **fields)
    assert refusal["ResponseMetadata"]["HTTPStatusCode"] == 413


def test_a_failing_request_gives_a_model_error_and_all_figures_agree(shed, deploy_for_test):
    name = deploy_for_test()
    ask(shed, name, {"sleep": 0.1})

    error = error_of(ask, shed, name, {"fail": "no such feature"})

    assert (error["Error"]["Code"], error["OriginalStatusCode"]) == ("ModelError", 500)
    assert error["Error"]["Message"].startswith('Received server error (500) from primary with message "')
    group = f"/aws/sagemaker/Endpoints/{name}"
    (stream,) = shed.client("logs").describe_log_streams(logGroupName=group)["logStreams"]
    assert error["LogStreamArn"] == stream["arn"]
    assert stream["logStreamName"].startswith("AllTraffic/")
    wait_until(lambda: "KeyError: 'no such feature'" in log_of(shed, name))
    listed = shed.client("logs").describe_log_groups(logGroupNamePrefix=group)["logGroups"]
    assert [each["logGroupName"] for each in listed] == [group]

    cloudwatch = shed.client("cloudwatch")
    dimensions = [{"Name": "EndpointName", "Value": name}, {"Name": "VariantName", "Value": "AllTraffic"}]

    def figures(metric, **statistics):
        span = {"StartTime": time.time() - 600, "EndTime": time.time() + 60, "Period": 3600}
        (point,) = cloudwatch.get_metric_statistics(
            Namespace="AWS/SageMaker", MetricName=metric, Dimensions=dimensions, **span, **statistics
        )["Datapoints"]
        return point

    assert figures("Invocations", Statistics=["Sum"])["Sum"] == 2
    assert figures("Invocation5XXErrors", Statistics=["Average"])["Average"] == 0.5
    assert figures("ModelLatency", ExtendedStatistics=["p99"])["ExtendedStatistics"]["p99"] >= 100_000
    assert "OverheadLatency" in {
        m["MetricName"] for m in cloudwatch.list_metrics(Dimensions=dimensions)["Metrics"]
    }
    scraped = shed.connection.request("trainshed", "GET", "/_trainshed/metrics").decode()
    labels = f'endpoint="{name}",variant="AllTraffic"'
    assert f'trainshed_invocation_errors_total{{{labels},class="5xx"}} 1\n' in scraped
    total_s = figures("ModelLatency", Statistics=["Sum"])["Sum"] / 1e6
    assert f"trainshed_model_latency_seconds_sum{{{labels}}} {total_s}\n" in scraped


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"EndpointName": "nowhere"}, "not found"),
        ({"TargetVariant": "C"}, "It has A, B"),
        ({"TargetModel": "a.tar.gz"}, "not a multi-model"),
        ({"TargetContainerHostname": "first"}, "Direct"),
        ({"InferenceComponentName": "part"}, "inference components"),
    ],
)
def test_a_request_that_does_not_suit_the_endpoint_is_refused(shed, two_variants, fields, words):
    error = error_of(runtime(shed).invoke_endpoint, **{"EndpointName": two_variants, "Body": b"", **fields})

    assert error["Error"]["Code"] == "ValidationError"
    assert words in error["Error"]["Message"]


def test_every_invocation_needs_a_signature_and_the_right_whatever_its_headers_say(shed, two_variants):
    _, reader = invite(shed, "--read-only")
    _, member = invite(shed)
    path = f"/endpoints/{two_variants}/invocations"
    as_a_read = {"X-Amz-Target": "SageMaker.DescribeEndpoint"}

    assert ask(member, two_variants)["label"] in "ab"
    for action in ("invocations", "invocations-response-stream", "async-invocations"):
        other = f"/endpoints/{two_variants}/{action}"
        assert send_signed(reader, "POST", other, b"{}", as_a_read, service="sagemaker").status == 403
    with connect(shed) as unsigned:
        unsigned.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n".encode())
        assert unsigned.recv(12) == b"HTTP/1.1 403"
    sagemaker = member.client("sagemaker")
    for call, fields in [
        (sagemaker.delete_endpoint, {}),
        (sagemaker.update_endpoint, {"EndpointConfigName": "c"}),
    ]:
        assert error_of(call, EndpointName=two_variants, **fields)["Error"]["Code"] == "AccessDeniedException"


def connect(shed):
    address = urlsplit(shed.endpoint)
    return socket.create_connection((address.hostname, address.port), timeout=30)


def test_large_bodies_beyond_the_memory_limit_are_refused_before_they_are_sent(shed, two_variants):
    path = f"/endpoints/{two_variants}/invocations"
    headers = sign(
        "POST",
        path,
        {},
        {"Content-Length": str(6 << 20), "Expect": "100-continue"},
        host=urlsplit(shed.endpoint).netloc,
        payload_sha256="0" * 64,
        service="sagemaker",
        region="us-east-1",
        access_key_id=shed.connection.access_key_id,
        secret=shed.connection.secret,
    )
    head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    statuses = []
    with ExitStack() as connections:
        for _ in range(25):
            connection = connections.enter_context(connect(shed))
            connection.sendall(f"{head}\r\n".encode())
            statuses.append(int(connection.recv(12)[9:]))
        assert ask(shed, two_variants)["label"] in "ab"

    assert statuses == [100] * 21 + [429] * 4


def test_a_stream_comes_piece_by_piece_and_a_break_is_an_error(shed, deploy_for_test):
    name = deploy_for_test(variant(create_model(shed, handler=STREAMER)))

    def stream(gate):
        answer = runtime(shed).invoke_endpoint_with_response_stream(
            EndpointName=name, Body=gate, ContentType="text/csv", Accept="text/plain"
        )
        assert answer["ContentType"].startswith("text/plain")
        events = iter(answer["Body"])
        assert next(events)["PayloadPart"]["Bytes"] == b"first"
        shed.release(gate)
        return [event["PayloadPart"]["Bytes"] for event in events]

    assert stream(unique()) == [b"second"]
    assert error_of(stream, unique("break"))["Error"]["Code"] == "ModelStreamError"


def test_connections_are_reused_if_the_server_allows_and_a_cut_answer_is_an_error(shed, deploy_for_test):
    code = """
        import threading

        def answer(body, headers):
            if body == b"who":
                return threading.current_thread().name.encode()  # Each connection has a thread.
            Handler.protocol_version = "HTTP/1.0"
            if body == b"cut":
                half = b"HTTP/1.0 200 OK\\r\\nContent-Length: 9\\r\\n\\r\\nhalf"
                Handler.send = lambda self, *_: self.wfile.write(half)
            return body * 3
    """
    name = deploy_for_test(variant(models.create_model(shed, models.own_container(shed, code))))

    def invoke(body):
        return runtime(shed).invoke_endpoint(EndpointName=name, Body=body)["Body"].read()

    assert len({invoke(b"who") for _ in range(10)}) < 5
    assert [invoke(body) for body in (b"a", b"", b"b")] == [b"aaa", b"", b"bbb"]
    assert "over the limit" in error_of(invoke, bytes(3 << 20))["OriginalMessage"]
    assert "was lost" in error_of(invoke, b"cut")["OriginalMessage"]


def test_a_refused_body_that_the_server_left_unread_never_reaches_the_next_caller(shed, deploy_for_test):
    code = """
        class BaseHTTPRequestHandler(BaseHTTPRequestHandler):
            def parse_request(self):
                is_valid = super().parse_request()
                if is_valid and self.headers["Content-Type"] == "image/png":
                    self.send(415, b"")
                    return False
                return is_valid
    """
    name = deploy_for_test(variant(models.create_model(shed, models.own_container(shed, code))))
    invoke = runtime(shed).invoke_endpoint

    refused = error_of(invoke, EndpointName=name, Body=b"private", ContentType="image/png")

    assert refused["OriginalStatusCode"] == 415
    assert invoke(EndpointName=name, Body=b"mine")["Body"].read() == b"mine"


def test_asynchronous_answers_and_failures_go_to_s3(shed, deploy_for_test):
    paths = {"S3OutputPath": f"s3://{BUCKET}/answers", "S3FailurePath": f"s3://{BUCKET}/failures"}
    name = deploy_for_test(AsyncInferenceConfig={"OutputConfig": paths})
    shed.client("sagemaker").update_endpoint_weights_and_capacities(
        EndpointName=name,
        DesiredWeightsAndCapacities=[{"VariantName": "AllTraffic", "DesiredInstanceCount": 0}],
    )

    def result(where, uri, content_type="application/json"):
        accepted = runtime(shed).invoke_endpoint_async(
            EndpointName=name, InputLocation=uri, ContentType=content_type
        )
        key = accepted[where].removeprefix(f"s3://{BUCKET}/")
        wait_until(lambda: shed.keys(key))
        stored = shed.client("s3").get_object(Bucket=BUCKET, Key=key)
        return stored["ContentType"], stored["Body"].read()

    large = bytes(range(256)) * (8 << 12)
    assert result("OutputLocation", shed.put("large", large), "image/x-raw") == ("image/x-raw", large)
    assert b"Error" in result("FailureLocation", shed.put("bad", json.dumps({"fail": "x"})))[1]
    assert b"does not exist" in result("FailureLocation", f"s3://{BUCKET}/absent")[1]
    assert "InvokeEndpointAsync" in error_of(ask, shed, name)["Error"]["Message"]


def test_captured_requests_and_answers_are_json_lines_in_s3(shed, deploy_for_test):
    capture = {
        "InitialSamplingPercentage": 100,
        "DestinationS3Uri": f"s3://{BUCKET}/captured",
        "CaptureOptions": [{"CaptureMode": "InputAndOutput"}],
        "CaptureContentTypeHeader": {"CsvContentTypes": ["text/csv"]},
    }
    name = deploy_for_test(DataCaptureConfig=capture)
    for body, content_type in ((b"1,2", "text/csv"), (b"\xff", "image/png")):
        runtime(shed).invoke_endpoint(
            EndpointName=name, Body=body, ContentType=content_type, InferenceId="mine"
        )

    def events():
        folder = f"captured/{name}/AllTraffic/"
        lines = [line for key in shed.keys(folder) for line in shed.get(folder + key).splitlines()]
        return [json.loads(line) for line in lines] if len(lines) == 2 else None

    text, image = wait_until(events)
    assert text["eventMetadata"]["inferenceId"] == "mine"
    assert text["captureData"]["endpointInput"].items() >= {"data": "1,2", "encoding": "CSV"}.items()
    assert image["captureData"]["endpointOutput"].items() >= {"data": "/w==", "encoding": "BASE64"}.items()


def test_serial_containers_are_chained_and_direct_ones_are_chosen(shed, deploy_for_test):
    containers = [container(shed, label, ContainerHostname=label) for label in ("first", "second")]
    direct = create_model(shed, Containers=containers, InferenceExecutionConfig={"Mode": "Direct"})
    name = deploy_for_test(
        variant(create_model(shed, Containers=containers), "Serial"), variant(direct, "Direct")
    )

    chained = ask(shed, name, TargetVariant="Serial")
    chosen = ask(shed, name, TargetVariant="Direct", TargetContainerHostname="second")

    assert (chained["before"], chained["label"]) == ("first", "second")
    assert (chosen["before"], chosen["label"]) == (None, "second")
    assert "first, second" in error_of(ask, shed, name, TargetVariant="Direct")["Error"]["Message"]
    assert "from first" in error_of(ask, shed, name, {"fail": 1}, TargetVariant="Serial")["Error"]["Message"]


def test_a_multi_model_endpoint_loads_each_model_once_even_one_that_is_added_later(shed, deploy_for_test):
    shed.put("many/a.tar.gz", model_archive("a"))
    name = deploy_for_test(
        variant(create_model(shed, Mode="MultiModel", ModelDataUrl=f"s3://{BUCKET}/many/"))
    )

    first = ask(shed, name, TargetModel="a.tar.gz")
    assert error_of(ask, shed, name, TargetModel="later/b.tar.gz")["Error"]["Code"] == "ValidationError"
    shed.put("many/later/b.tar.gz", model_archive("b"))

    assert (first["label"], ask(shed, name, TargetModel="later/b.tar.gz")["label"]) == ("a", "b")
    assert ask(shed, name, TargetModel="a.tar.gz") == first
    assert "needs a TargetModel" in error_of(ask, shed, name)["Error"]["Message"]


def test_errors_have_the_words_that_the_sdks_look_for(shed, two_variants):
    sagemaker = shed.client("sagemaker")
    config = sagemaker.describe_endpoint(EndpointName=two_variants)["EndpointConfigName"]
    variants = sagemaker.describe_endpoint_config(EndpointConfigName=config)["ProductionVariants"]
    existing = {"EndpointName": two_variants, "EndpointConfigName": config}
    cases = [
        (sagemaker.describe_endpoint, {"EndpointName": "x"}, "Could not find endpoint"),
        (
            sagemaker.delete_endpoint_config,
            {"EndpointConfigName": "x"},
            "Could not find endpoint configuration",
        ),
        (
            sagemaker.create_endpoint,
            {"EndpointName": "x", "EndpointConfigName": "x"},
            "Could not find endpoint con",
        ),
        (sagemaker.create_endpoint, existing, "Cannot create already existing endpoint"),
        (sagemaker.update_endpoint, existing, "currently in use"),
        (
            sagemaker.create_endpoint_config,
            {"EndpointConfigName": config, "ProductionVariants": variants},
            "Cannot create already existing endpoint configuration",
        ),
    ]
    for call, fields, words in cases:
        error = error_of(call, **fields)["Error"]
        assert error["Code"] == "ValidationException"
        assert words in error["Message"]
    assert "Could not find model" in error_of(create_config, shed, variant("x"))["Error"]["Message"]
    components = {"VariantName": "A", "InstanceType": "ml.m5.large", "InitialInstanceCount": 1}
    assert "inference components" in error_of(create_config, shed, components)["Error"]["Message"]


def test_a_field_without_effect_gives_a_notice_and_a_deleted_endpoints_name_is_free(shed):
    model = create_model(shed)
    name = deploy(shed, variant(model), ShadowProductionVariants=[variant(model, "Shadow")])
    sagemaker = shed.client("sagemaker")

    assert any("ShadowProductionVariants" in each for each in settled(shed, name)["Trainshed"]["notices"])
    listed = sagemaker.list_endpoints(NameContains=name, StatusEquals="InService")["Endpoints"]
    assert [each["EndpointName"] for each in listed] == [name]
    sagemaker.delete_endpoint(EndpointName=name)
    sagemaker.get_waiter("endpoint_deleted").wait(EndpointName=name, WaiterConfig={"Delay": 1})
    assert "not found" in error_of(ask, shed, name)["Error"]["Message"]
    assert log_of(shed, name)
