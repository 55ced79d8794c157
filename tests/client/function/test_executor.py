import concurrent.futures
import os
import signal
import subprocess
import sys
import time

import pytest

import trainshed
from support.shed import unique
from trainshed import RemoteExecutor

pytestmark = pytest.mark.usefixtures("service")
PATIENCE_S = 120
WAITS = """
    import signal, sys, trainshed

    def wait():
        print("waiting")
        signal.pause()
"""


def test_it_is_a_standard_executor():
    with RemoteExecutor(max_parallel_jobs=3) as executor:
        assert isinstance(executor, concurrent.futures.Executor)
        squares = executor.map(pow, [1, 2, 3], [2, 2, 2])
        good, bad = executor.submit(trainshed.remote(int), "ff", base=16), executor.submit(int, "x")
        assert set(concurrent.futures.as_completed([good, bad], PATIENCE_S)) == {good, bad}
    assert list(squares) == [1, 4, 9]
    assert (good.result(), type(bad.exception()), good.cancel()) == (255, ValueError, False)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)


def test_calls_beyond_the_limit_wait_with_their_arguments_as_they_were():
    with RemoteExecutor(max_parallel_jobs=1) as executor:
        blocker = executor.submit(signal.pause)
        values = [1]
        dropped, kept = executor.submit(print), executor.submit(sum, values)
        values.append(1)
        assert (blocker.running(), kept.running(), kept.job) == (True, False, None)
        with pytest.raises(concurrent.futures.TimeoutError):
            blocker.result(0.01)
        assert dropped.cancel()
        assert blocker.cancel()
        assert not concurrent.futures.wait([blocker, dropped, kept], PATIENCE_S).not_done
    assert (kept.result(), blocker.job.status) == (1, "Stopped")
    with pytest.raises(concurrent.futures.CancelledError):
        blocker.result()
    with pytest.raises(trainshed.ServiceError):
        trainshed.Job.attach(dropped.job_name)


def test_shutdown_can_drop_the_queue_and_a_stopped_job_says_so():
    executor = RemoteExecutor()
    running, queued = executor.submit(signal.pause), executor.submit(print)
    executor.shutdown(wait=False, cancel_futures=True)
    assert (running.running(), queued.cancelled()) == (True, True)
    recovered = RemoteExecutor.get_future(running.job_name)
    running.job.stop()
    for future in (running, recovered):
        with pytest.raises(trainshed.RemoteFunctionError, match=r"was stopped before pause\(\) returned"):
            future.result(PATIENCE_S)


def test_a_refused_request_goes_to_its_future():
    with RemoteExecutor(instance_type="ml.nonsense") as executor:
        futures = [executor.submit(print), executor.submit(print)]
    assert all("ml.nonsense" in str(future.exception()) for future in futures)


def test_futures_outlive_their_process(python):
    done = python("""
        import trainshed
        executor = trainshed.RemoteExecutor()
        print(executor.submit(lambda: 6 * 7).job_name, executor.submit(lambda: 1 / 0).job_name)
    """)
    good, bad = map(RemoteExecutor.get_future, done.stdout.split())
    assert (good.result(PATIENCE_S), type(bad.exception(PATIENCE_S))) == (42, ZeroDivisionError)


def test_only_remote_calls_have_futures(write):
    job = trainshed.Estimator(write("train.py", "")).fit(wait=False)
    with pytest.raises(trainshed.RemoteFunctionError, match="is not a call"):
        RemoteExecutor.get_future(job.name)


@pytest.mark.parametrize(
    "call",
    [
        "trainshed.remote(wait)()",
        "with trainshed.RemoteExecutor() as e: [f.result() for f in (e.submit(wait), e.submit(wait))]",
        "with trainshed.RemoteExecutor() as e: e.submit(wait), e.submit(wait)",
    ],
)
def test_prints_come_live_and_ctrl_c_leaves_the_job_running(service, write, call):
    argv = [sys.executable, write("main.py", f"{WAITS}\n    {call}")]
    with subprocess.Popen(
        argv, env=service.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as caller:
        assert caller.stdout.readline() == "waiting\n"
        caller.send_signal(signal.SIGINT)
        said = caller.communicate(timeout=PATIENCE_S)[1]
    job = trainshed.Job.attach(said.partition("trainshed stop ")[2].split()[0].rstrip("`,"))
    assert job.status == "InProgress"
    job.stop()


def test_an_interrupted_spot_call_runs_again(service):
    def first_attempt_hangs(marker):
        import boto3

        s3 = boto3.client("s3")
        if not s3.list_objects_v2(Bucket=marker, Prefix=os.environ["TRAINING_JOB_NAME"] + "/seen")[
            "KeyCount"
        ]:
            s3.put_object(Bucket=marker, Key=os.environ["TRAINING_JOB_NAME"] + "/seen")
            print("first attempt")
            time.sleep(PATIENCE_S)
            return "first"
        return "second"

    with RemoteExecutor(use_spot_instances=True) as executor:
        future = executor.submit(first_attempt_hangs, "sagemaker-us-east-1-123456789012")
        assert "first attempt" in future.job.follow()
        assert service.cli("inject", future.job_name, "interrupt").returncode == 0
        assert future.result(PATIENCE_S) == "second"


def test_when_map_gives_up_started_jobs_go_on_and_waiting_calls_are_dropped(service):
    prefix = unique()
    executor = RemoteExecutor(job_name_prefix=prefix)
    with pytest.raises(concurrent.futures.TimeoutError):
        list(executor.map(time.sleep, [600, 600], timeout=0.01))

    (job,) = service.client("sagemaker").list_training_jobs(NameContains=prefix)["TrainingJobSummaries"]
    assert job["TrainingJobStatus"] == "InProgress"
    service.stop(job["TrainingJobName"])
    executor.shutdown()
    assert (
        len(service.client("sagemaker").list_training_jobs(NameContains=prefix)["TrainingJobSummaries"]) == 1
    )


def test_the_rerun_of_a_call_has_a_value_too(service):
    with RemoteExecutor() as executor:
        first = executor.submit(pow, 2, 5)
    again = service.connection.call_api("POST", f"/_trainshed/jobs/{first.job_name}/rerun", body={})

    assert RemoteExecutor.get_future(again["name"]).result(PATIENCE_S) == 32


def test_inside_a_function_an_executor_runs_its_calls_in_place():
    @trainshed.remote
    def outer():
        with trainshed.RemoteExecutor() as executor:
            return executor.submit(os.getpid).result() == os.getpid(), executor.submit(int, "x").exception()

    is_in_place, error = outer()
    assert (is_in_place, type(error)) == (True, ValueError)


def test_a_thread_that_keeps_the_job_alive_is_named(capsys):
    @trainshed.remote
    def leave():
        import threading

        concurrent.futures.ThreadPoolExecutor(thread_name_prefix="pooled").submit(int)
        threading.Thread(target=threading.main_thread().join, name="uploader").start()
        return 1

    assert leave() == 1
    said = capsys.readouterr().err
    assert "waits for its thread uploader" in said
    assert "pooled" not in said


def test_a_misspelt_setting_is_refused_later_too():
    with pytest.raises(AttributeError, match="no setting 'instance_typ'"):
        trainshed.remote(int).job_settings.instance_typ = "local"
