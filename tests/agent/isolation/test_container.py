"""Jobs in the user's own image, on real rootless podman."""

import json
import os
import signal
import socket
import sys
from contextlib import contextmanager, nullcontext

import psutil
import pytest

import trainshed
from support import processing
from support.machines.containers import CONFIG
from support.models import create_model, serve_program, submit_transform, transform_outputs
from support.shed import BUCKET, archive, channel, endings, resources, unique
from support.waiting import wait_until
from trainshed.agent.isolation.engine import Engine, find_engine, gives_all_gpus
from trainshed.model.images.registries import is_published_by_aws
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import Gpu

pytestmark = pytest.mark.xdist_group("podman")

# The image's own toolkit: it fetches the job's code from S3, and runs it as a child.
TOOLKIT = """
#!/usr/bin/python
import json, subprocess, sys, tarfile, boto3

settings = json.load(open("/opt/ml/input/config/hyperparameters.json"))
bucket, _, key = json.loads(settings["sagemaker_submit_directory"])[5:].partition("/")
boto3.client("s3").download_file(bucket, key, "/tmp/code.tar.gz")
tarfile.open("/tmp/code.tar.gz").extractall("/opt/ml/code")
sys.exit(subprocess.call([sys.executable, json.loads(settings["sagemaker_program"])], cwd="/opt/ml/code"))
"""


@pytest.fixture(scope="module")
def with_python(podman):
    return podman.build("toolkit", {"/usr/bin/train": TOOLKIT}, "ENV PYTHONPATH=/images/own", python=True)


def stand_in(path, facts):
    """An engine that says this of itself, and leaves the rest to podman."""
    path.write_text(f"#!/bin/sh\n[ $1 = info ] && exec echo '{json.dumps(facts)}'\nexec podman \"$@\"\n")
    path.chmod(0o755)
    return path


@contextmanager
def as_docker(podman, security, settings=""):
    config = podman.shed.home / "config.toml"
    docker = stand_in(podman.folder / "docker", {"SecurityOptions": security})
    config.write_text(CONFIG.replace('"podman"', f'"{docker}"') + settings)
    try:
        yield
    finally:
        config.write_text(CONFIG)


def image(name, *entrypoint):
    fields = {"ContainerEntrypoint": list(entrypoint)} if entrypoint else {}
    return {"AlgorithmSpecification": {"TrainingImage": name, "TrainingInputMode": "File", **fields}}


def test_an_image_with_its_own_toolkit_uploads_a_large_checkpoint_while_it_trains(podman, with_python):
    shed, key = podman.shed, unique()
    script = f"""
        import boto3, os, shutil, signal, subprocess, sys, time
        subprocess.Popen(["setsid", "sleep", "600"])
        open("/tmp/large", "wb").write(os.urandom(20 << 20))
        boto3.client("s3").upload_file("/tmp/large", "{BUCKET}", "{key}")
        print(shutil.disk_usage("/dev/shm").total > 1 << 28, "SM_MODEL_DIR" in os.environ)
        signal.signal(signal.SIGTERM, lambda *_: (open("/opt/ml/model/last", "w").write("saved"), sys.exit()))
        print("at the gate")
        time.sleep(600)
    """
    name = shed.hold(script, **image(with_python))

    shed.stop(name)

    assert shed.wait(name)["TrainingJobStatus"] == "Stopped"
    assert shed.printed(name)[0] == "True False"
    assert len(shed.get(key)) == 20 << 20
    assert shed.artifact(name) == {"last": b"saved"}
    assert (podman.containers(), shed.processes(name)) == ([], [])


def test_a_processing_job_runs_the_images_own_command_on_nested_inputs(podman):
    shed = podman.shed
    script = "#!/bin/sh\ncd /opt/ml/processing; echo $# >> in/a; cat in/a in/deep/b > out/both"
    own = podman.build("processor", {"/start": script}, 'ENTRYPOINT ["/start"]')
    prefix, uri = processing.new_prefix()
    inputs = [
        processing.s3_input("in", shed.put(f"{prefix}a", "arguments: ")),
        processing.s3_input("deep", shed.put(f"{prefix}b", "b"), "in/deep"),
    ]
    name = unique()
    request = processing.request(
        name, inputs=inputs, outputs=[processing.s3_output("out", uri)], AppSpecification={"ImageUri": own}
    )

    shed.connection.sagemaker("CreateProcessingJob", request)

    assert shed.wait(name)["ProcessingJobStatus"] == "Completed", shed.log(name)
    assert processing.objects(shed, prefix) == {"a": "arguments: ", "b": "b", "both": "arguments: 0\nb"}


def test_another_users_private_checkpoints_are_stored_while_the_container_runs(podman):
    script = "#!/bin/sh\numask 077; cd /opt/ml/checkpoints; mkdir step; echo 1 > step/weights; sleep 600"
    own = podman.build("private", {"/start": script}, 'ENTRYPOINT ["/start"]', "USER 1234")
    shed, prefix = podman.shed, f"{unique()}/"

    name = shed.submit(**image(own), CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{prefix}"})

    wait_until(lambda: shed.keys(prefix) == ["step/weights"])
    assert shed.get(f"{prefix}step/weights") == b"1\n"
    shed.stop(name)
    shed.wait(name)


def test_a_function_runs_in_an_image_and_keeps_its_python_path(podman, with_python, monkeypatch, tmp_path):
    if podman.run("podman", "run", "--rm", "--network=none", with_python, "python", "-V").split(".")[
        1
    ] != str(sys.version_info.minor):
        pytest.skip("The distribution's Python cannot load this one's functions")
    monkeypatch.setenv("TRAINSHED_HOME", str(podman.shed.home))
    monkeypatch.chdir(tmp_path)

    @trainshed.remote(image_uri=with_python)
    def python_path():
        import os

        return os.environ["PYTHONPATH"]

    assert python_path() == "/opt/ml/code:/images/own"


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_an_entry_point_gets_the_argument_train_and_may_run_as_another_user(podman, engine):
    script = '#!/bin/sh\necho "$1 $(id -u) $TWO"; cp /opt/ml/input/data/train/a /opt/ml/model'
    script += "; mkdir -m 700 /opt/ml/model/own"
    own = podman.build("entry", {"/start": script}, 'ENTRYPOINT ["/start"]', "USER 1234")
    shed = podman.shed
    data = channel("train", shed.put(f"{unique()}/a", "data"))

    variables = {"TWO": "a\nb", "STORAGE_DRIVER": "s3"}  # Podman has a variable of that name too.

    with as_docker(podman, ["name=rootless"]) if engine == "docker" else nullcontext():
        name = shed.run(**image(own), InputDataConfig=[data], Environment=variables)

    assert shed.printed(name) == ["train 1234 a", "b"]
    assert shed.artifact(name) == {"a": b"data"}
    wait_until(lambda: not list((shed.home / "jobs").glob(f"{name}.*")))


def test_no_variable_is_among_the_engines_arguments(podman, tiny):
    shed, asked = podman.shed, podman.folder / "asked"
    names = ("GOOGLE_API_KEY", "USER_TOKEN", "DOCKER_PASSWORD", "CONTAINER_TOKEN", "LD_LIBRARY_PATH")
    variables = {name: f' "#{number}=unseen ' for number, name in enumerate(names)}
    show = image(tiny, "sh", "-c", "; ".join(f'echo "${name}"' for name in names))

    with as_docker(podman, ["name=rootless"]):
        engine = podman.folder / "docker"
        engine.write_text(engine.read_text().replace("exec podman", f'echo "$@" >> {asked}; exec podman'))
        name = shed.run(**show, Environment=variables)

    assert shed.printed(name) == list(variables.values())
    assert "--env=GOOGLE_API_KEY " in asked.read_text()
    assert "unseen" not in asked.read_text()
    assert "DOCKER_PASSWORD has a line break" in shed.failure(**show, Environment={"DOCKER_PASSWORD": "a\nb"})


def test_a_local_folder_may_have_any_name_and_links_that_lead_out(podman, tiny):
    dated, linking = podman.folder / "2026-01-01T10:00,a", podman.folder / "linking"
    for folder in (dated, linking):
        folder.mkdir()
    (dated / "a").write_text("data\n")
    (linking / "a").symlink_to(f"../{dated.name}/a")
    channels = [channel("one", f"file://{dated}"), channel("two", f"file://{linking}")]
    channels.append(channel("three", f"file://{dated}", InputMode="FastFile"))

    name = podman.shed.run(**image(tiny, "sh", "-c", "cat /opt/ml/input/data/*/a"), InputDataConfig=channels)

    assert podman.shed.printed(name) == ["data"] * 3


def test_an_engine_that_runs_as_root_leaves_other_peoples_files_on_a_file_system_alone(podman, tiny):
    theirs = podman.folder / "shared" / "theirs"
    podman.run("podman", "unshare", "sh", "-c", f"mkdir {theirs.parent}; touch {theirs}; chown 7 {theirs}")
    owner = theirs.stat().st_uid
    source = {"FileSystemId": "fs-12345678", "FileSystemAccessMode": "rw", "FileSystemType": "EFS"}
    data = {"ChannelName": "train", "DataSource": {"FileSystemDataSource": {**source, "DirectoryPath": "/"}}}

    with as_docker(podman, [], f'[file_systems]\nfs-12345678 = "{theirs.parent}"'):
        name = podman.shed.run(**image(tiny, "ls", "/opt/ml/input/data/train"), InputDataConfig=[data])

    assert (podman.shed.printed(name), theirs.stat().st_uid) == (["theirs"], owner)
    assert f"writes in {theirs.parent} will belong to the image's user" in podman.shed.log(name)


def test_a_job_is_no_success_when_the_engines_client_dies(podman, tiny):
    shed = podman.shed
    name = shed.hold(**image(tiny, "sh", "-c", "echo at the gate; sleep 600"))
    agent = psutil.Process(shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"])

    next(each for each in agent.children() if "--attach" in each.cmdline()).kill()

    job = shed.wait(name)
    assert (endings(job), podman.containers()) == (["agent_error"], [])
    assert "ended before the container did" in job["FailureReason"]


def test_no_container_is_left_when_the_service_and_then_the_agent_are_killed(podman, tiny):
    shed = podman.shed
    name = shed.hold(**image(tiny, "sh", "-c", "echo at the gate; sleep 600"))

    shed.kill_service()
    assert len(podman.containers()) == 1
    os.kill(shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"], signal.SIGKILL)

    assert endings(shed.wait(name)) == ["host_lost"]
    assert podman.containers() == []


def test_what_is_missing_is_named_with_its_cure(podman, tiny, new_shed):
    shed, on_gpu = podman.shed, {"ResourceConfig": resources(InstanceType="local_gpu")}
    no_script = {"HyperParameters": {"sagemaker_program": "null"}}

    assert 'exec: "train": executable file not found' in shed.failure(**image(tiny))
    assert '"train.sh": executable file not found' in shed.failure(**image(tiny, "train.sh"))
    assert "podman has no image localhost/absent" in shed.failure(**image("localhost/absent"), **no_script)
    assert "NVIDIA Container Toolkit" in shed.failure(**image(tiny, "true"), **on_gpu)
    without = new_shed('container_engine = "no-such-engine"')
    assert "No container engine is installed" in without.failure(**image(tiny), **no_script)


def test_a_docker_with_no_daemon_is_passed_over_though_it_exits_with_0(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "echo").symlink_to("/bin/echo")
    stand_in(tmp_path / "docker", {"ID": "", "ServerErrors": ["Is the docker daemon running?"]})
    with pytest.raises(AttemptFailed, match="Is the docker daemon running"):
        find_engine(None)

    host = {"security": {"rootless": True}, "cgroupVersion": "v2", "cgroupControllers": ["pids"]}
    podman = stand_in(tmp_path / "podman", {"host": host})

    assert find_engine(None) == Engine(str(podman), is_podman=True, is_rootless=True, limits_threads=True)


def test_gpus_are_given_through_cdi_or_dockers_hook(tmp_path, monkeypatch):
    gpus = [Gpu(1, "GPU-b", "", 0), Gpu(2, "GPU-c", "", 0)]
    docker, podman = Engine("docker", False, False), Engine("podman", True, True)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(AttemptFailed, match="no hook"):
        docker.gpu_flags(gpus, [tmp_path])

    (tmp_path / "nvidia.yaml").write_text(
        'kind: nvidia.com/gpu\ndevices:\n- name: "1"\n- containerEdits: {}\n  name: "2"\n- name: all'
    )
    (tmp_path / "nvidia-container-runtime-hook").symlink_to(sys.executable)

    assert podman.gpu_flags(gpus, [tmp_path]) == ["--device=nvidia.com/gpu=1", "--device=nvidia.com/gpu=2"]
    assert docker.gpu_flags(gpus, [tmp_path]) == ['--gpus="device=GPU-b,GPU-c"']


def test_under_wsl_a_container_gets_all_gpus(tmp_path):
    gpus = [Gpu(1, "GPU-b", "", 0)]
    (tmp_path / "nvidia.json").write_text('{"kind": "nvidia.com/gpu", "devices": [{"name": "all"}]}')
    desktop = find_engine(str(stand_in(tmp_path / "docker", {"OperatingSystem": "Docker Desktop"})))

    flags = [Engine("podman", True, True).gpu_flags(gpus, [tmp_path]), desktop.gpu_flags(gpus, [])]

    assert flags == [["--device=nvidia.com/gpu=all"], ["--gpus=all"]]
    assert all(map(gives_all_gpus, flags))


def test_a_container_goes_first_when_memory_runs_out_and_has_the_owners_login(podman, tiny):
    (podman.folder / "hf").mkdir()
    (podman.folder / "hf" / "token").write_text("mine")
    command = 'cat /proc/self/oom_score_adj "$HF_TOKEN_PATH"; echo " $HF_HOME"'
    variables = {"HF_HOME": str(podman.folder / "hf")}

    name = podman.shed.run(options={"environment": variables}, **image(tiny, "sh", "-c", command))

    assert podman.shed.printed(name) == ["1000", "mine "]


def test_a_users_own_image_in_ecr_is_run_whatever_its_name_or_else_gives_the_login(podman, tiny):
    own = "111122223333.dkr.ecr.eu-west-1.amazonaws.com/pytorch-training:2.3-cpu-py311"
    podman.run("podman", "tag", tiny, own)
    absent = image(own.replace("pytorch-training", "absent"))

    name = podman.shed.run(**image(own, "true"))
    reason = podman.shed.failure(**absent, HyperParameters={"sagemaker_program": "null"})

    assert "A container of the image" in podman.shed.log(name)
    assert "aws ecr get-login-password --region eu-west-1 | podman login" in reason
    assert is_published_by_aws(own.replace("111122223333", "763104351884"))


@pytest.fixture(scope="module")
def with_serve(podman):
    code = """
        def answer(body, headers):
            if body.startswith(b"s3://"):
                import boto3
                bucket, key = body.decode().split("/")[2:]
                body = boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()
            return open("/opt/ml/model/weights", "rb").read() + body
    """
    own = podman.build("server", {"/usr/bin/serve": serve_program(code, "/usr/bin/python")}, python=True)
    return {"Image": own, "ModelDataUrl": podman.shed.put(unique(), archive({"weights": "7 "}))}


@pytest.mark.full
def test_an_images_own_serve_has_a_network_to_itself_and_reaches_s3(podman, with_serve):
    shed = podman.shed
    files = {"a": "x", "b": shed.put(unique(), "from S3")}

    name = submit_transform(shed, create_model(shed, with_serve), files, instances=2)

    assert shed.wait(name)["TransformJobStatus"] == "Completed", shed.log(name)
    assert transform_outputs(shed, name) == {"a.out": "7 x\n", "b.out": "7 from S3\n"}
    assert podman.containers() == []


@pytest.mark.full
def test_with_docker_a_server_gets_a_published_port_only_if_the_config_allows(podman, with_serve):
    shed = podman.shed
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    model = create_model(shed, with_serve | {"Environment": {"SAGEMAKER_BIND_TO_PORT": str(port)}})
    # Podman cannot publish a port without /dev/net/tun, so the machine's network stands in for that.
    publishing = f"""
        [ $1 = port ] && exec echo 127.0.0.1:$3
        for word; do
            shift
            [ "$word" = --publish=127.0.0.1::{port} ] && word=--network=host
            set -- "$@" "$word"
        done
        exec podman"""

    with as_docker(podman, ["name=rootless"]):
        refused = shed.wait(submit_transform(shed, model, {"a": "x"}))
    assert "publish_model_ports = true" in refused["FailureReason"]

    with as_docker(podman, ["name=rootless"], "publish_model_ports = true\n"):
        docker = podman.folder / "docker"
        docker.write_text(docker.read_text().replace("exec podman", publishing))
        name = submit_transform(shed, model, {"a": "x"})
        shed.wait(name)

    assert transform_outputs(shed, name) == {"a.out": "7 x\n"}, shed.log(name)
    assert "published on 127.0.0.1" in shed.log(name)


@pytest.mark.full
def test_an_image_without_serve_is_told_so(podman, tiny):
    shed = podman.shed

    job = shed.wait(submit_transform(shed, create_model(shed, {"Image": tiny}), {"a": "x"}))

    assert 'exec: "serve": executable file not found' in job["FailureReason"]
