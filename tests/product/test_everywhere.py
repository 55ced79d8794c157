"""One job behaves alike in the sandbox, in a container and on Ray. Jobs are shell, which all three have."""

import textwrap

import pytest

from support.machines.cluster import shared_cluster
from support.shed import BUCKET, channel, endings, entrypoint, phases, unique
from support.waiting import wait_until

HOLD = "echo at the gate; while :; do sleep 0.05; done"


class Place:
    def __init__(self, shed, image="trainshed"):
        self.shed, self._image = shed, image

    def submit(self, script, **fields):
        program = entrypoint("sh", "-e", "/opt/ml/input/data/script/run") | {"TrainingImage": self._image}
        source = channel("script", self.shed.put(f"{unique()}/run", textwrap.dedent(script)))
        fields["InputDataConfig"] = [source, *fields.get("InputDataConfig", ())]
        return self.shed.submit(AlgorithmSpecification=program | fields.pop("algorithm", {}), **fields)

    def hold(self, script, **fields):
        name = self.submit(f"{textwrap.dedent(script)}\n{HOLD}", **fields)
        self.shed.wait_for_log(name, "at the gate")
        return name


@pytest.fixture(
    scope="module",
    params=[
        "sandbox",
        pytest.param("container", marks=pytest.mark.xdist_group("podman")),
        pytest.param("ray", marks=pytest.mark.xdist_group("ray")),
    ],
)
def place(request):
    if request.param == "container":
        podman = request.getfixturevalue("podman")
        yield Place(podman.shed, request.getfixturevalue("tiny"))
        assert podman.containers() == []
    else:
        yield Place(shared_cluster(request) if request.param == "ray" else request.getfixturevalue("shed"))


def test_a_job_gets_its_inputs_and_its_results_are_stored(place):
    shed, folder = place.shed, unique()
    shed.put(f"{folder}/deep/a b", "data")
    script = """
        cd /opt/ml
        echo $TRAINING_JOB_NAME $(hostname) $GREETING
        grep -o '"rate": "0.5"' input/config/hyperparameters.json
        cp "input/data/train/deep/a b" model/copy
        echo changed > "input/data/train/deep/a b"
        printf extra > output/data/extra
    """
    fields = {
        "InputDataConfig": [channel("train", f"s3://{BUCKET}/{folder}/")],
        "HyperParameters": {"rate": "0.5"},
        "Environment": {"GREETING": "hello"},
    }

    for _ in range(2):  # The second would see what the first did to a shared or cached copy.
        job = shed.wait(name := place.submit(script, **fields))

        assert phases(job)[-4:] == ["Downloading", "Training", "Uploading", "Completed"], shed.log(name)
        assert shed.printed(name) == [f"{name} algo-1 hello", '"rate": "0.5"']
        assert shed.artifact(name) == {"copy": b"data"}
        assert shed.artifact(name, "output.tar.gz") == {"extra": b"extra"}
    assert shed.get(f"{folder}/deep/a b") == b"data"


def test_a_failure_gives_its_reason_its_metrics_and_no_retry(place):
    metrics = {"MetricDefinitions": [{"Name": "loss", "Regex": "loss=([0-9.]+)"}]}
    script = "echo loss=0.25 >&2; printf 'bad labels' > /opt/ml/output/failure; exit 3"

    job = place.shed.wait(place.submit(script, algorithm=metrics, RetryStrategy={"MaximumRetryAttempts": 1}))

    assert endings(job) == ["script_failed"]
    assert job["FailureReason"].startswith("AlgorithmError: bad labels")
    assert [(each["MetricName"], each["Value"]) for each in job["FinalMetricDataList"]] == [("loss", 0.25)]


def test_a_channel_with_no_data_is_named(place):
    empty = place.shed.put(f"{unique()}/", "")  # With no object at all, the request itself is refused.

    job = place.shed.wait(place.submit("true", InputDataConfig=[channel("train", empty)]))

    assert f"No S3 objects found under {empty}" in job["FailureReason"]


def test_a_job_outlives_the_service_and_a_stop_lets_it_save(place):
    shed = place.shed
    name = place.hold("trap 'echo saving; printf saved > /opt/ml/model/last; exit' TERM; setsid sleep 600 &")

    shed.kill_service()
    shed.stop(name)

    assert endings(shed.wait(name)) == ["stopped"]
    assert [line for line in shed.printed(name) if line != "Terminated"] == ["at the gate", "saving"]
    assert shed.artifact(name) == {"last": b"saved"}
    wait_until(lambda: not shed.processes(name))


@pytest.mark.parametrize(("fault", "ending"), [("lose-host", "host_lost"), ("interrupt", "interrupted")])
def test_the_next_attempt_resumes_from_the_checkpoint(place, fault, ending):
    shed, folder = place.shed, unique()
    script = """
        cd /opt/ml/checkpoints
        if [ -f step ]; then cat step; rm step; echo 2 > last; exit; fi
        echo 1 > step
    """
    checkpoints = {"S3Uri": f"s3://{BUCKET}/{folder}"}
    name = place.hold(script, CheckpointConfig=checkpoints, RetryStrategy={"MaximumRetryAttempts": 1})
    wait_until(lambda: shed.keys(f"{folder}/") == ["step"])

    shed.inject(name, fault)

    assert endings(shed.wait(name)) == [ending, "succeeded"]
    assert shed.printed(name)[-1] == "1"
    assert shed.keys(f"{folder}/") == ["last"]


def test_the_runtime_limit_ends_a_job(place):
    job = place.shed.wait(place.submit(HOLD, StoppingCondition={"MaxRuntimeInSeconds": 1}))

    assert (job["TrainingJobStatus"], job["SecondaryStatus"]) == ("Stopped", "MaxRuntimeExceeded")


def test_an_isolated_job_has_only_loopback_and_no_key(place):
    script = """
        grep -o '^ *[a-z0-9]*:' /proc/net/dev | grep -v -e tunl -e sit -e tnl
        echo ${AWS_ACCESS_KEY_ID:-none}
    """

    place.shed.wait(name := place.submit(script, EnableNetworkIsolation=True))

    assert [line.strip() for line in place.shed.printed(name)] == ["lo:", "none"]
