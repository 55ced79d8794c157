"""Jobs on a real Ray cluster whose nodes share no folder with the service."""

import json
import sys

import psutil
import pytest

from support import processing
from support.components import program, python_of
from support.hosting import create_config, settled, variant
from support.machines.cluster import CONFIG, HEAD, ClusterShed, shared_cluster
from support.models import OWN_IMAGE_MAPPING, create_model, own_container, submit_transform, transform_outputs
from support.sdk.launchers import LAUNCHERS, RESULT_MARK
from support.shed import BUCKET, GATED, channel, endings, resources, unique
from support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("ray")

TWO_HOSTS = {"ResourceConfig": resources(InstanceCount=2)}
ON_THE_GPU_NODE = {"ResourceConfig": resources(InstanceType="ml.g5.xlarge")}


@pytest.fixture
def shed(request):
    return shared_cluster(request)


def test_two_hosts_talk_over_their_nodes_network_and_call_s3_over_tls(shed):
    key = unique()
    script = f"""
        import boto3, os, socket, time
        host, port = os.environ["SM_CURRENT_HOST"], 7777
        if host == "algo-1":
            peer, (address, _) = socket.create_server(("algo-1", port)).accept()
            said = peer.recv(99).decode() + str(address == socket.gethostbyname("algo-2") != "127.0.0.1")
            boto3.client("s3").put_object(Bucket="{BUCKET}", Key="{key}", Body=said)
        else:
            while (peer := socket.socket()).connect_ex(("algo-1", port)):
                time.sleep(0.05)
            peer.sendall(b"from algo-2: ")
        print(os.environ["SM_NETWORK_INTERFACE_NAME"], os.environ["AWS_ENDPOINT_URL"])
        open(f"/opt/ml/model/{{host}}", "w").write(host)
    """

    name = shed.run(script, options={"interpreter": sys.executable}, **TWO_HOSTS)

    assert shed.get(key) == b"from algo-2: True"
    assert shed.printed(name) == shed.printed(name, "algo-2") == [f"fabric https://{HEAD}:8443"]
    assert shed.artifact(name) == {"algo-1": b"algo-1", "algo-2": b"algo-2"}
    assert f"each node finds its own Python: {sys.executable} is not used" in shed.log(name)
    wait_until(lambda: not any(list(node.home.glob(f"jobs-*/*{name}*")) for node in shed.cluster.nodes))


def test_a_processing_job_shards_its_input_and_keeps_its_outputs_apart_if_it_fails(shed):
    prefix, uri = processing.new_prefix()
    for letter in "ab":
        shed.put(f"{prefix}in/{letter}", letter)
    places = {
        "inputs": [processing.s3_input("in", f"{uri}in", S3DataDistributionType="ShardedByS3Key")],
        "outputs": [processing.s3_output("out", f"{uri}out")],
    }

    processing.run(shed, "cp in/* out", hosts=2, **places)
    failed = processing.run(shed, "printf half > out/a; exit 1", "Failed", **places)

    assert processing.objects(shed, f"{prefix}out/") == {"a": "a", "b": "b"}
    (kept,) = shed.connection.call_api("GET", f"/_trainshed/jobs/{failed}/results")["files"]
    assert (kept["name"], kept["size"], kept["change"]) == ("out/a", 4, None)


def test_a_node_downloads_an_object_once_for_each_version(shed):
    bucket = unique("data")
    (folder := shed.cluster.folder / bucket).mkdir()
    assert shed.cli("bucket", "link", bucket, folder).returncode == 0
    script = "print(open('/opt/ml/input/data/train/a').read())"

    def run():
        name = shed.run(script, InputDataConfig=[channel("train", f"s3://{bucket}/")], **ON_THE_GPU_NODE)
        return shed.printed(name), f"Downloaded 1 file from s3://{bucket}" in shed.log(name)

    (folder / "a").write_text("one")
    assert [run(), run()] == [(["one"], True), (["one"], False)]
    (folder / "a").write_text("two")
    assert run() == (["two"], True)


def test_ray_hands_out_the_gpus_and_sees_the_demand_that_must_wait(shed):
    script = f"import os; print(os.environ['CUDA_VISIBLE_DEVICES'], os.environ['SM_NUM_GPUS']); {GATED}"
    holders = [shed.submit(script, **ON_THE_GPU_NODE) for _ in range(2)]
    for name in holders:
        shed.wait_for_log(name, "at the gate")
    waiter = shed.submit("", **ON_THE_GPU_NODE)
    too_large = shed.submit("", ResourceConfig=resources(InstanceType="ml.g5.12xlarge", InstanceCount=2))

    def waits(name):
        return wait_until(lambda: shed.show(name)["Trainshed"]["waiting_for"])

    assert sorted(shed.printed(name)[0] for name in holders) == ["0 1", "1 1"]
    assert (
        waits(waiter) == "Waiting for Ray to provide 1 node with 1 CPU and 1 GPU. Those that fit are in use"
    )
    assert waits(too_large).endswith("The cluster has none with 1 CPU and 4 GPU so far")
    assert shed.groups()[shed.attempt_folder(too_large).name] == ["PENDING", *[{"CPU": 1, "GPU": 4}] * 2]
    # Only attempts count towards the runtime limit.
    assert shed.show(waiter)["Trainshed"]["attempts"] == []

    shed.stop(too_large)
    for name in holders:
        shed.release(name)

    assert endings(shed.wait(waiter)) == ["succeeded"]
    wait_until(lambda: shed.groups() == {})


def test_an_agent_dies_with_its_actor_and_all_hosts_start_again(shed):
    name = shed.hold(RetryStrategy={"MaximumRetryAttempts": 1}, **TWO_HOSTS)
    wait_until(lambda: len(shed.processes(name)) >= 2)
    first_attempt = shed.processes(name)
    actor = next(each for each in first_attempt[0].parents() if each.cmdline()[0].startswith("ray::"))

    actor.kill()
    shed.wait_for_log(name, "at the gate", times=2)

    assert not [each for each in first_attempt if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    shed.release(name)
    job = shed.wait(name)
    assert endings(job) == ["host_lost", "succeeded"]
    assert "The host on the Ray node 10.77.0." in job["Trainshed"]["attempts"][0]["ending"]["message"]


def test_a_job_ends_while_the_service_is_away_and_any_command_brings_it_back_on_ray(shed):
    name = shed.hold(f"{GATED}; print('after'); open('/opt/ml/model/a', 'w').write('kept')")
    assert name in shed.cli("shutdown").stdout
    shed.release(name)
    wait_until(lambda: not shed.processes(name))

    without_ray = shed.cli("serve", "--host", f"{HEAD}:8443")
    assert (without_ray.returncode, f"Add --ray {HEAD}:6379" in without_ray.stderr) == (2, True)
    assert shed.cli("wait", name).returncode == 0

    assert endings(shed.show(name)) == ["succeeded"]
    assert shed.printed(name) == ["at the gate", "after"]
    assert shed.artifact(name) == {"a": b"kept"}
    assert json.loads(shed.cli("status", "--json").stdout)["ray"]["address"] == f"{HEAD}:6379"


def test_a_service_that_is_shut_down_leaves_only_the_groups_of_running_jobs(shed):
    running, ended = shed.hold(), shed.hold()
    queued = shed.submit("", ResourceConfig=resources(InstanceType="ml.g5.12xlarge"))
    wait_until(lambda: shed.attempt_folder(queued).name in shed.groups())
    shed.release(ended)
    shed.wait(ended)
    kept = shed.attempt_folder(running).name

    shed.cli("shutdown", check=True)

    assert list(shed.groups()) == [kept]
    shed.cli("stop", queued, running, check=True)


def test_a_host_with_a_network_of_its_own_is_found_by_the_next_service(shed):
    name = shed.hold(EnableNetworkIsolation=True)

    shed.kill_service()
    shed.release(name)

    assert endings(shed.wait(name)) == ["succeeded"]


def test_lone_hosts_that_fix_a_port_share_a_node_and_reach_the_service(shed):
    script = f"""
        import boto3, gate, os, socket
        os.environ["MASTER_PORT"] = "29500"
        server = socket.create_server(("", 29500))
        boto3.client("s3").put_object(Bucket="{BUCKET}", Key=os.environ["TRAINING_JOB_NAME"], Body=b"reached")
        gate.wait()
    """

    for name in [shed.hold(script, **ON_THE_GPU_NODE) for _ in range(2)]:
        shed.release(name)
        assert (endings(shed.wait(name)), shed.get(name)) == (["succeeded"], b"reached")


def test_a_job_does_not_inherit_the_signals_that_ray_blocks(shed):
    name = shed.run("import signal; print(signal.pthread_sigmask(signal.SIG_BLOCK, []))")

    assert shed.printed(name) == ["set()"]


@pytest.fixture
def with_torch(shed):
    """Another service on the same cluster."""
    # The cluster reaches no package index, so the image that `@remote` names by default is mapped too.
    mapping = "".join(
        f'[[images]]\npattern = "{pattern}"\ninterpreter = "{python_of("sdk-v2")}"\n'
        for pattern in ("*pytorch*", "*sagemaker-base-python*")
    )
    other = ClusterShed(shed.cluster, unique(), CONFIG + mapping, ("--ray", f"{HEAD}:6379", "--host", HEAD))
    yield other
    other.close()


@pytest.mark.full
@pytest.mark.parametrize(
    ("sdk", "check"), [("sdk-v3", "trainers_that_share_nodes_do_not_clash"), ("sdk-v2", "remote_torchrun")]
)
def test_the_sdks_torchrun_spans_nodes(with_torch, sdk, check):
    (work := with_torch.cluster.folder / unique()).mkdir()
    launcher = (python_of(sdk), LAUNCHERS / "distributed.py")
    variables = {"PYTHONDONTWRITEBYTECODE": "1"}

    done = with_torch.cli("run", "env", f"--chdir={work}", *launcher, env=variables, input=f"check_{check}\n")

    assert done.returncode == 0, done.stdout + done.stderr
    assert RESULT_MARK + '{"traceback": null}' in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    "isolation",
    ["", pytest.param('isolation = "process"\n', marks=pytest.mark.full)],
    ids=["sandbox", "process"],
)
def test_mpi_spans_nodes(with_torch, isolation):
    program("mpirun")
    config = with_torch.home / "config.toml"
    config.write_text(isolation + config.read_text())
    script = """
        import os
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
        open(f"{os.environ['SM_MODEL_DIR']}/{rank}", "w").write(str(MPI.COMM_WORLD.allreduce(10 ** rank)))
    """
    image = {"TrainingImage": "pytorch", "TrainingInputMode": "File"}

    name = with_torch.run(
        script, AlgorithmSpecification=image, HyperParameters={"sagemaker_mpi_enabled": "true"}, **TWO_HOSTS
    )

    assert with_torch.artifact(name) == {"0": b"11", "1": b"11"}


def test_train_uploads_a_local_folder(shed):
    (data := shed.cluster.folder / unique()).mkdir()
    (data / "a").write_text("from the head")
    script = shed.cluster.folder / unique() / "train.py"
    script.parent.mkdir()
    script.write_text("print(open('/opt/ml/input/data/train/a').read())")

    trained = shed.cli("train", script, "--channel", f"train={data}")

    assert (trained.returncode, "from the head" in trained.stdout) == (0, True), trained.stderr


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"InputDataConfig": [channel("train", "file:///usr/share")]}, "trainshed bucket link"),
        ({"OutputDataConfig": {"S3OutputPath": "file:///tmp/out"}}, "on the service's machine"),
        ({"HyperParameters": {"sagemaker_submit_directory": '"file:///usr/share"'}}, "The code is file://"),
        ({"EnableNetworkIsolation": True, **TWO_HOSTS}, "Drop EnableNetworkIsolation"),
    ],
)
def test_what_a_node_cannot_do_is_refused_with_its_cure(shed, fields, words):
    assert words in shed.failure("", **fields)


@pytest.fixture
def echo_model(shed):
    config = shed.home / "config.toml"
    before = config.read_text()
    config.write_text(before + OWN_IMAGE_MAPPING)
    yield create_model(shed, own_container(shed))
    config.write_text(before)


@pytest.mark.full
def test_the_service_reaches_a_replica_on_a_node_and_never_shows_its_secret(shed, echo_model):
    sagemaker = shed.client("sagemaker")
    name = unique()
    sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=create_config(shed, variant(echo_model)))
    try:
        endpoint = settled(shed, name)
        assert endpoint["EndpointStatus"] == "InService", endpoint
        answer = shed.client("sagemaker-runtime").invoke_endpoint(EndpointName=name, Body=b"hello")
        assert answer["Body"].read() == b"hello"
        (replica,) = shed.connection.call_api("GET", "/_trainshed/jobs", {"kind": "replica"})["jobs"]
        assert "secret" not in json.dumps(shed.show(replica["name"]))
        assert replica["name"] not in shed.cli("ls").stdout
    finally:
        sagemaker.delete_endpoint(EndpointName=name)


@pytest.mark.full
def test_a_transform_job_shares_its_objects_among_nodes(shed, echo_model):
    name = submit_transform(shed, echo_model, {"a": "1", "b": "2", "c": "3"}, instances=2)

    assert shed.wait(name)["TransformJobStatus"] == "Completed", shed.log(name)
    assert transform_outputs(shed, name) == {"a.out": "1\n", "b.out": "2\n", "c.out": "3\n"}
    assert "This instance has 1 of the 3 input objects" in shed.log(name, "algo-2")
