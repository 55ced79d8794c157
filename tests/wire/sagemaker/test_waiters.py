"""boto3's own waiters, with no shim, for all that is served and has one. IAM's is in test_service_models.py."""

import pytest
from botocore.exceptions import WaiterError

from support import hosting, processing
from support.models import OWN_IMAGE_MAPPING, create_model, own_container, submit_transform
from support.shed import Shed, unique

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("waiters")]

QUICKLY = {"Delay": 1, "MaxAttempts": 120}


@pytest.fixture(scope="module")
def shed(_nothing_reaches_aws, tmp_path_factory):
    config = "fake_gpus = 0\nslots = 8\n" + OWN_IMAGE_MAPPING + hosting.SERVING_IMAGE
    started = Shed(tmp_path_factory.mktemp("home"), config)
    yield started
    started.close()


def wait(client, waiter, **name):
    client.get_waiter(waiter).wait(**name, WaiterConfig=QUICKLY)


def start_training(shed, seconds):
    return shed.submit(f"import time; time.sleep({seconds})")


def start_processing(shed, seconds):
    return processing.submit(shed, f"sleep {seconds}")


def start_transform(shed, seconds):
    server = """
        def answer(body, headers):
            if not body.strip().isdigit():
                return 500, b"That is no number."
            time.sleep(int(body))
            return body
    """
    model = create_model(shed, own_container(shed, server))
    return submit_transform(shed, model, {"rows": seconds}, ModelClientConfig={"InvocationsMaxRetries": 0})


@pytest.mark.parametrize(
    ("kind", "start"),
    [("training", start_training), ("processing", start_processing), ("transform", start_transform)],
)
def test_a_jobs_waiter_returns_when_it_completes_or_stops_and_raises_otherwise(shed, kind, start):
    sagemaker = shed.client("sagemaker")
    waiter = f"{kind}_job_completed_or_stopped"
    name_field = f"{kind.title()}JobName"
    completed, stopped, failed = (start(shed, seconds) for seconds in ("0", "600", "x"))
    getattr(sagemaker, f"stop_{kind}_job")(**{name_field: stopped})
    for name, status in ((completed, "Completed"), (stopped, "Stopped")):
        wait(sagemaker, waiter, **{name_field: name})
        described = getattr(sagemaker, f"describe_{kind}_job")(**{name_field: name})
        assert described[f"{kind.title()}JobStatus"] == status
    for name in (failed, "absent"):
        with pytest.raises(WaiterError, match="terminal failure"):
            wait(sagemaker, waiter, **{name_field: name})


def test_an_endpoints_waiters_see_it_serve_fail_and_go(shed):
    sagemaker = shed.client("sagemaker")
    good = hosting.create_endpoint(shed, hosting.variant(hosting.create_model(shed)))
    broken = hosting.create_endpoint(shed, hosting.variant(hosting.create_model(shed, "broken")))
    wait(sagemaker, "endpoint_in_service", EndpointName=good)
    assert hosting.ask(shed, good)["label"] == "one"
    for name in (broken, "absent"):
        with pytest.raises(WaiterError, match="terminal failure"):
            wait(sagemaker, "endpoint_in_service", EndpointName=name)
    sagemaker.delete_endpoint(EndpointName=good)
    wait(sagemaker, "endpoint_deleted", EndpointName=good)


def test_the_waiters_of_buckets_and_objects(shed):
    s3 = shed.client("s3")
    bucket = {"Bucket": unique()}
    stored = {**bucket, "Key": "a"}
    s3.create_bucket(**bucket)
    wait(s3, "bucket_exists", **bucket)
    s3.put_object(**stored, Body=b"")
    wait(s3, "object_exists", **stored)
    s3.delete_object(**stored)
    wait(s3, "object_not_exists", **stored)
    s3.delete_bucket(**bucket)
    wait(s3, "bucket_not_exists", **bucket)
