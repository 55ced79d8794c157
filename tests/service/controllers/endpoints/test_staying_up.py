"""Endpoints through updates, crashes, restarts and clean-ups."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from botocore.exceptions import ClientError

from support.components import python_of
from support.hosting import (
    HANDLER,
    SERVING_IMAGE,
    ask,
    container,
    create_endpoint,
    create_model,
    deploy,
    log_of,
    replica_jobs,
    settled,
    under_load,
    update,
    variant,
)
from support.keys import invite
from support.shed import BUCKET, ROLE, Shed, resources, unique
from support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("staying-up")

CONFIG = f"serverless_idle_s = 0.5\ninvocation_timeout_s = 2\nfake_gpus = 1\n{SERVING_IMAGE}"
GPU = "ml.g4dn.xlarge"


@pytest.fixture(scope="module")
def own_shed(tmp_path_factory):
    started = Shed(tmp_path_factory.mktemp("home"), CONFIG)
    yield started
    started.close()


@pytest.fixture
def shed(own_shed):
    yield own_shed
    sagemaker = own_shed.client("sagemaker")
    for endpoint in sagemaker.list_endpoints()["Endpoints"]:
        sagemaker.delete_endpoint(EndpointName=endpoint["EndpointName"])


def agent_of(shed, job):
    (host,) = shed.show(job)["Trainshed"]["attempts"][-1]["hosts"].values()
    return psutil.Process(host["agent_pid"])


def kill_server(shed, job):
    for process in agent_of(shed, job).children(recursive=True):
        if "_trainshed_server" in process.cmdline():
            return os.kill(process.pid, signal.SIGKILL)
    raise AssertionError("The replica has no server.")


def test_an_update_and_a_scale_down_drop_no_request(shed):
    name = deploy(shed)
    with under_load(shed, name) as outcomes:
        update(shed, name, variant(create_model(shed, "two"), "Other", InitialInstanceCount=2))
        assert ask(shed, name)["label"] == "two"
        loads = {ask(shed, name)["load"] for _ in range(20)}
        shed.client("sagemaker").update_endpoint_weights_and_capacities(
            EndpointName=name,
            DesiredWeightsAndCapacities=[{"VariantName": "Other", "DesiredInstanceCount": 1}],
        )
        assert settled(shed, name)["ProductionVariants"][0]["CurrentInstanceCount"] == 1
        wait_until(lambda: len(replica_jobs(shed, name)) == 1)

    assert [each for each in outcomes if isinstance(each, Exception)] == []
    assert {each["label"] for each in outcomes} == {"one", "two"}
    assert len(loads) == 2
    assert ask(shed, name)["load"] in loads


def test_a_failure_to_load_names_the_frame_and_a_failed_update_leaves_the_old_model(shed):
    broken = variant(create_model(shed, "broken"))
    failed = settled(shed, create_endpoint(shed, broken))
    name = deploy(shed)
    before = settled(shed, name)
    load = ask(shed, name)["load"]

    after = update(shed, name, broken)

    assert (failed["EndpointStatus"], after["EndpointStatus"]) == ("Failed", "InService")
    for reason in (failed["FailureReason"], after["FailureReason"]):
        assert "ValueError: the weights are for another model" in reason
        assert "inference.py" in reason
    assert after["EndpointConfigName"] == before["EndpointConfigName"]
    assert ask(shed, name)["load"] == load
    assert "FailureReason" not in update(shed, name, variant(create_model(shed, "two")))


def test_a_killed_replica_is_replaced_and_a_crash_loop_says_why(shed):
    name = deploy(shed, variant(create_model(shed, "fragile")))
    load = ask(shed, name)["load"]
    (first,) = replica_jobs(shed, name)
    kill_server(shed, first)
    shed.wait(first)
    assert ask(shed, name)["load"] != load  # It waits for the next replica.

    shed.release("break-fragile")
    (second,) = replica_jobs(shed, name)
    kill_server(shed, second)
    shed.wait(second)
    with pytest.raises(ClientError, match=r"ServiceUnavailable(.|\n)*the weights are for another model"):
        ask(shed, name)
    (status,) = settled(shed, name)["ProductionVariants"][0]["VariantStatus"]
    assert "replicas in a row have failed" in status["StatusMessage"]

    (shed.home / "cache/jobs/break-fragile").unlink()
    wait_until(lambda: settled(shed, name)["ProductionVariants"][0]["CurrentInstanceCount"])
    assert ask(shed, name)["label"] == "fragile"


def test_a_replica_that_answers_pings_and_no_requests_is_replaced(shed):
    name = deploy(shed)
    load = ask(shed, name)["load"]
    with ThreadPoolExecutor() as pool:
        hung = [pool.submit(ask, shed, name, {"sleep": 4}) for _ in range(3)]

    assert all("timed out" in str(each.exception()) for each in hung)
    assert ask(shed, name)["load"] != load


def test_a_serverless_endpoint_sleeps_wakes_and_throttles(shed):
    serverless = {"MemorySizeInMB": 1024, "MaxConcurrency": 1}
    name = deploy(shed, variant(create_model(shed), ServerlessConfig=serverless))
    wait_until(lambda: not replica_jobs(shed, name))
    assert settled(shed, name)["ProductionVariants"][0]["CurrentServerlessConfig"] == serverless

    with ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, shed, name, {"say": "at work", "sleep": 1.5})
        wait_until(lambda: "at work" in log_of(shed, name))
        with pytest.raises(ClientError, match="ThrottlingException"):
            ask(shed, name)
    assert slow.result()["label"] == "one"


def test_a_serverless_xgboost_endpoint_starts_warm_with_one_thread(shed):
    handler = HANDLER.replace('"accept": accept', '"threads": os.environ["OMP_NUM_THREADS"]')
    model = unique("model")
    request = {
        "ModelName": model,
        "ExecutionRoleArn": ROLE,
        "PrimaryContainer": container(shed, "one", handler, Image="sagemaker-xgboost:3.2-0"),
    }
    shed.connection.sagemaker(
        "CreateModel", request, {"interpreter": python_of("xgboost"), "own_python": True}
    )

    name = deploy(shed, variant(model, ServerlessConfig={"MemorySizeInMB": 1024, "MaxConcurrency": 1}))

    assert ask(shed, name)["threads"] == "1"
    assert "starts cold" not in log_of(shed, name)


def test_a_new_service_keeps_the_loaded_model_the_queue_and_the_figures(shed):
    name = deploy(shed)
    queued = deploy(shed, AsyncInferenceConfig={"OutputConfig": {"S3OutputPath": f"s3://{BUCKET}/answers"}})
    load = ask(shed, name)["load"]
    counter = f'trainshed_invocations_total{{endpoint="{name}",variant="AllTraffic"}}'
    assert f"{counter} 1\n".encode() in shed.connection.request("trainshed", "GET", "/_trainshed/metrics")
    for _ in range(2):
        shed.client("sagemaker-runtime").invoke_endpoint_async(
            EndpointName=queued,
            ContentType="application/json",
            InputLocation=shed.put("slow.json", '{"sleep": 0.5}'),
        )

    shed.kill_service()

    assert ask(shed, name)["load"] == load
    assert f"{counter} 2\n".encode() in shed.connection.request("trainshed", "GET", "/_trainshed/metrics")
    wait_until(lambda: len(shed.keys("answers/")) == 2)


@pytest.mark.full
def test_an_endpoint_comes_back_after_a_reboot_a_full_shutdown_and_a_restore(new_shed, tmp_path):
    shed = new_shed(CONFIG)
    name = deploy(shed)
    loads = {ask(shed, name)["load"]}
    shed.cli("backup", tmp_path / "backup", check=True)

    agent = agent_of(shed, *replica_jobs(shed, name))
    assert name in shed.cli("shutdown").stdout
    agent.kill()  # Its server goes with it.
    shed.start()
    loads.add(ask(shed, name)["load"])

    agent = agent_of(shed, *replica_jobs(shed, name))
    shed.cli("shutdown", "--stop-jobs", check=True)
    wait_until(lambda: not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE)
    shed.start()
    loads.add(ask(shed, name)["load"])

    shed.cli("restore", tmp_path / "backup", env={"TRAINSHED_HOME": str(tmp_path / "home")}, check=True)
    restored = Shed(tmp_path / "home", None)
    try:
        loads.add(ask(restored, name)["load"])
    finally:
        restored.close()
    assert len(loads) == 4


def test_gc_keeps_a_deployed_model_until_its_endpoint_is_deleted(shed):
    script = """
        import os, shutil
        open("/opt/ml/model/label", "w").write("trained")
        os.mkdir("/opt/ml/model/code")
        shutil.copy("inference.py", "/opt/ml/model/code")
    """
    job = shed.run(script, {"inference.py": HANDLER})
    model = create_model(shed, ModelDataUrl=shed.show(job)["ModelArtifacts"]["S3ModelArtifacts"])
    name = deploy(shed, variant(model))
    shed.client("sagemaker").delete_model(ModelName=model)

    def collect():
        return shed.connection.call_api("POST", "/_trainshed/gc", body={"retention_days": 0, "models": True})

    assert any(name in kept for kept in collect()["kept"])
    assert "model.tar.gz" in shed.keys(f"{job}/output/")
    assert ask(shed, name)["label"] == "trained"
    shed.client("sagemaker").delete_endpoint(EndpointName=name)
    collect()
    assert shed.keys(f"{job}/output/") == []


def test_a_job_that_waits_for_an_endpoints_gpu_says_how_to_free_it(shed):
    name = deploy(shed, variant(create_model(shed), InstanceType=GPU))
    job = shed.submit("pass", ResourceConfig=resources(InstanceType=GPU))

    assert (
        f"trainshed endpoints {name} --delete"
        in shed.show(job)["SecondaryStatusTransitions"][-1]["StatusMessage"]
    )
    shed.client("sagemaker").delete_endpoint(EndpointName=name)
    assert shed.wait(job)["TrainingJobStatus"] == "Completed"


@pytest.mark.full
def test_a_revoked_keys_endpoint_is_named_and_still_gets_new_replicas(shed):
    key, member = invite(shed)
    name = deploy(member)

    assert json.loads(shed.cli("keys", "revoke", key, "--json").stdout)["endpoints"] == [name]
    with pytest.raises(ClientError, match="UnrecognizedClient"):
        ask(member, name)
    (job,) = replica_jobs(shed, name)
    kill_server(shed, job)
    shed.wait(job)
    assert ask(shed, name)["label"] == "one"
