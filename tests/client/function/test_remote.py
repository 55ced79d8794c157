"""Every way that a remote call can end. The functions are nested, so they travel by value."""

import base64
import functools
import io
import json
import os
import pickle
import signal
import sys
import tarfile
import threading
import traceback
import zlib

import pytest

import trainshed
from trainshed import RemoteFunctionError, remote
from trainshed.client.function import call as calls
from trainshed.client.service.connection import Connection
from trainshed.guest.function import OUTCOME_FILE
from trainshed.model.data.locations import S3Location

pytestmark = pytest.mark.usefixtures("service")


def test_a_call_is_a_job_with_its_settings(capsys):
    @remote(
        environment_variables={"COLOUR": "it's blue"},
        job_name_prefix="my_prefix",
        tags=[("team", "vision")],
        instance_type="ml.c5.xlarge",
        max_retry_attempts=3,
        subnets=["subnet-for-a-notice"],
    )
    def greet(name, *, mark):
        print("hello", name)
        return os.environ["TRAINING_JOB_NAME"], os.getpid(), os.environ["COLOUR"] + mark, sys.argv[1:]

    name, pid, text, arguments = greet("you", mark="!")
    assert (text, arguments) == ("it's blue!", [])
    assert pid != os.getpid()
    assert name.startswith("my-prefix-")
    printed = capsys.readouterr()
    assert printed.out == "hello you\n"
    assert printed.err.count("subnets") == 1
    assert "Python" not in printed.err
    job = trainshed.Job.attach(name).describe()
    assert job["TrainingJobStatus"] == "Completed"
    assert job["RetryStrategy"] == {"MaximumRetryAttempts": 3}
    assert job["ResourceConfig"]["InstanceType"] == "ml.c5.xlarge"
    assert any("subnets" in notice for notice in job["Trainshed"]["notices"])
    connection = Connection.open()
    tags = connection.sagemaker("ListTags", {"ResourceArn": job["TrainingJobArn"]})["Tags"]
    assert tags == [{"Key": "team", "Value": "vision"}]
    assert calls.job_key(connection, name) not in json.dumps(job)


@pytest.mark.parametrize("plain", [False, True])
def test_large_values_travel_both_ways_beside_other_output(plain):
    @remote(disable_output_compression=plain, s3_root_uri=f"s3://{Connection.open().default_bucket}/a b/")
    def reverse(data):
        with open(os.environ["SM_OUTPUT_DATA_DIR"] + "/!first", "wb") as file:
            file.write(data)
        return data[::-1]

    data = os.urandom(3_000_000)
    assert reverse(data) == data[::-1]


def test_warm_calls_share_no_state():
    @remote(keep_alive_period_in_seconds=5, volume_size=31)
    def mark():
        import json

        json.marks = getattr(json, "marks", 0) + 1
        return json.marks

    assert [mark(), mark(), mark()] == [1, 1, 1]


def test_a_remote_function_can_call_itself_and_be_a_method():
    @remote
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    class Model:
        size = 4

        @remote
        def fit(self):
            return factorial(self.size)

    assert Model().fit() == 24


def test_an_exception_keeps_its_type_attributes_chain_and_frames(capsys):
    class Diverged(ArithmeticError):
        def __init__(self, step, *, loss):
            super().__init__(f"step {step}")
            self.loss = loss

    def decode():
        b"\xff".decode()

    @remote
    def train():
        print("no line feed", end="")
        try:
            try:
                open("/no/such/file").close()
            except OSError:
                decode()
        except ValueError as error:
            raise Diverged(7, loss=1.5) from error

    with pytest.raises(Diverged) as caught:
        train()
    error = caught.value
    assert (str(error), error.loss) == ("step 7", 1.5)
    assert traceback.extract_tb(error.__traceback__)[-1].line == "raise Diverged(7, loss=1.5) from error"
    cause = error.__cause__
    assert (type(cause), cause.reason) == (UnicodeDecodeError, "invalid start byte")
    assert [frame.name for frame in traceback.extract_tb(cause.__traceback__)] == ["train", "decode"]
    assert (type(cause.__context__), cause.__context__.filename) == (FileNotFoundError, "/no/such/file")
    assert not cause.__suppress_context__
    assert capsys.readouterr() == ("no line feed", "")


def test_a_failed_call_s_job_says_why():
    future = trainshed.RemoteExecutor().submit(lambda: {}["label"])
    assert isinstance(future.exception(), KeyError)
    assert "KeyError: 'label'" in future.job.describe()["FailureReason"]


def test_endless_recursion_comes_back_as_itself():
    def down():
        down()

    with pytest.raises(RecursionError):
        remote(down)()


def test_an_unpicklable_cause_travels_as_text():
    def fail():
        raise KeyError("outer") from ValueError("inner", threading.Lock())

    with pytest.raises(KeyError) as caught:
        remote(fail)()
    assert "ValueError: ('inner'" in str(caught.value.__cause__)


def _raise_a_lock():
    def fail():
        raise ValueError("bad batch", threading.Lock())

    return fail


def _loads_only_in(place):
    class Fussy:
        def __reduce__(self):
            return __import__, (f"only_in_the_{place}",)

    return Fussy


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda: threading.Lock(), r"The result of <lambda>\(\) cannot be pickled \(lock"),
        (_raise_a_lock(), r"(?s)raised an exception that cannot be pickled.*in fail.*bad batch"),
        (_loads_only_in("job"), r"The result of Fussy\(\) cannot be unpickled here.*only_in_the_job"),
        (
            functools.partial(id, _loads_only_in("caller")()),
            r"could not unpickle.*only_in_the_caller.*dependencies",
        ),
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "crashed: its process was killed by SIGSEGV"),
        (lambda: os._exit(3), "crashed: its process exited with code 3"),
        (lambda: os._exit(0), "completed, but has no stored result"),
        (lambda: sys.exit("enough"), r"called sys.exit\('enough'\)"),
    ],
)
def test_each_other_ending_has_its_own_message(function, words):
    with pytest.raises(RemoteFunctionError, match=words) as caught:
        remote(function)()
    assert trainshed.Job.attach(caught.value.job_name).status != "InProgress"
    assert pickle.loads(pickle.dumps(caught.value)).job_name == caught.value.job_name


def test_a_time_limit_is_a_timeout_error():
    with pytest.raises(TimeoutError, match=r"max_runtime_in_seconds \(1\)"):
        remote(lambda: signal.pause(), max_runtime_in_seconds=1)()


def test_another_python_is_noticed_before_unpickling(monkeypatch):
    seal = calls.seal
    monkeypatch.setattr(
        calls, "seal", lambda key, use, head, _: seal(key, use, {**head, "python": "3.7"}, b"junk")
    )
    with pytest.raises(RemoteFunctionError, match=rf"its job has Python {calls.PYTHON} at .* must match"):
        remote(lambda: 1)()


def test_a_changed_call_does_not_run(monkeypatch):
    def changed(envelope):
        return [base64.b64encode(zlib.compress(envelope.replace(b"good", b"evil"))).decode()]

    monkeypatch.setattr(calls, "_pieces", changed)
    with pytest.raises(
        RemoteFunctionError, match=r"stored call of print.* does not match its HMAC"
    ) as caught:
        remote(print)("good")
    assert "evil" not in trainshed.Job.attach(caught.value.job_name).logs()


def test_a_changed_or_swapped_outcome_is_not_unpickled():
    with trainshed.RemoteExecutor(max_parallel_jobs=2) as executor:
        ours, other = executor.submit(str.lower, "GOOD"), executor.submit(str.lower, "EVIL")
    connection = Connection.open()
    bucket, key = connection.default_bucket, "{}/output/output.tar.gz".format
    with tarfile.open(
        fileobj=io.BytesIO(connection.get_object(S3Location(bucket, key(ours.job_name))))
    ) as archive:
        member = next(member for member in archive if member.name.endswith(OUTCOME_FILE))
        changed = archive.extractfile(member).read().replace(b"good", b"evil")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(changed))

    assert trainshed.RemoteExecutor.get_future(ours.job_name).result() == "good"
    for content in (
        packed.getvalue(),
        connection.get_object(S3Location(bucket, key(other.job_name))),
        b"not an archive",
    ):
        connection.put_object(S3Location(bucket, key(ours.job_name)), content)
        with pytest.raises(RemoteFunctionError, match="does not match its HMAC, and was not unpickled"):
            trainshed.RemoteExecutor.get_future(ours.job_name).result()
