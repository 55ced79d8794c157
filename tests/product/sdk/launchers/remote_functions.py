"""@remote and RemoteExecutor of either SDK. No check names an image or a role."""

import importlib
import importlib.metadata
import os
import sys
import time
from pathlib import Path

import boto3
import checks
from checks import no_sdk_sleeps, raises, screen, write

is_v2 = importlib.metadata.version("sagemaker").startswith("2.")
package = "sagemaker.remote_function" if is_v2 else "sagemaker.core.remote_function"
client = importlib.import_module(f"{package}.client")
CustomFileFilter = importlib.import_module(f"{package}.custom_file_filter").CustomFileFilter
CheckpointLocation = importlib.import_module(f"{package}.checkpoint_location").CheckpointLocation
TYPE = "ml.m5.large"


def remote(function, **settings):
    return client.remote(function, instance_type=TYPE, **settings)


def describe(name):
    return boto3.client("sagemaker").describe_training_job(TrainingJobName=name)


def check_value_with_dependencies_commands_variables_and_workdir():
    def inspect_job():
        import helper
        import tinydep

        prepared = Path("/tmp/prepared-by-the-job").read_text()
        return tinydep.VERSION, helper.NAME, prepared, os.environ["GREETING"], os.path.exists("private.csv")

    os.chdir("project")  # The test has put a wheel in it.
    write("helper.py", "NAME = 'from the workdir'")
    write("private.csv", "left out")
    wheel = "sagemaker_remote_function_workspace/wheels/tinydep-1.0-py3-none-any.whl"
    function = remote(
        inspect_job,
        dependencies=write("requirements.txt", f"./{wheel}\n"),
        pre_execution_commands=[
            f"sudo -E -u root chmod 777 /tmp /opt/ml/input {sys.prefix}/pyvenv.cfg",
            "printf yes > /tmp/prepared-by-the-job",
        ],
        environment_variables={"GREETING": "it's here"},
        include_local_workdir=True,
        custom_file_filter=CustomFileFilter(ignore_name_patterns=["*.csv"]),
    )
    try:
        with no_sdk_sleeps():
            assert function() == ("1.0", "from the workdir", "yes", "it's here", False)
    finally:
        os.chdir("..")
    assert not os.stat(f"{sys.prefix}/pyvenv.cfg").st_mode & 0o111
    assert not os.path.exists("/tmp/prepared-by-the-job")
    assert not list(Path(sys.prefix).glob("lib/*/site-packages/tinydep*"))


def check_executor_returns_values_and_the_original_exception():
    def invert(number):
        return 1 / number

    with no_sdk_sleeps():
        with client.RemoteExecutor(instance_type=TYPE, max_parallel_jobs=2) as executor:
            futures = [executor.submit(invert, number) for number in (4, 0)]
        assert futures[0].result() == 0.25
        with raises(ZeroDivisionError):
            futures[1].result()
    assert client.get_future(futures[0]._job.job_name).result() == 0.25


def check_a_failed_script_is_a_runtime_environment_error():
    script = write("prepare.sh", "echo no such mirror >&2\nexit 3\n")
    with raises(client.RuntimeEnvironmentError, "no such mirror"):
        remote(lambda: 1, pre_execution_script=script, job_name_prefix="script")()


def check_a_missing_conda_environment_is_a_runtime_environment_error():
    with raises(client.RuntimeEnvironmentError, "no conda environment named 'absent'"):
        remote(lambda: 1, job_conda_env="absent")()


def check_a_stopped_job_is_a_remote_function_error():
    def stop():
        sagemaker = boto3.client("sagemaker")
        (job,) = sagemaker.list_training_jobs(NameContains="stopped", StatusEquals="InProgress")[
            "TrainingJobSummaries"
        ]
        sagemaker.stop_training_job(TrainingJobName=job["TrainingJobName"])

    with raises(client.RemoteFunctionError, "aborted"), screen("Bootstraping runtime environment", stop):
        remote(lambda: time.sleep(600), job_name_prefix="stopped")()


def check_a_failed_install_is_a_runtime_environment_error():
    requirements = write("missing/requirements.txt", "no-such-package-anywhere\n")
    with raises(client.RuntimeEnvironmentError, "no-such-package-anywhere"):
        remote(lambda: 1, dependencies=requirements, job_name_prefix="install")()


def check_the_original_exception():
    def fail():
        raise FileNotFoundError(2, "no weights")

    with raises(FileNotFoundError, "no weights"):
        remote(fail)()


def check_a_crash_is_a_remote_function_error():
    with raises(client.RemoteFunctionError, "Failed to execute"):
        remote(lambda: os._exit(7), job_name_prefix="crash")()


def check_a_result_time_out_then_cancel():
    with client.RemoteExecutor(instance_type=TYPE, job_name_prefix="slow") as executor:
        future = executor.submit(lambda: time.sleep(600))
        while not future.running():
            time.sleep(0.05)
        with raises(TimeoutError):
            future.result(timeout=1)
        assert future.cancel()
    assert describe(future._job.job_name)["TrainingJobStatus"] == "Stopped"


def check_keep_alive_keeps_the_cache_folder_and_the_imports():
    def visit():
        mark = Path(os.environ["SAGEMAKER_MANAGED_WARMPOOL_CACHE_DIRECTORY"], "mark")
        seen = mark.exists()
        mark.touch()
        # An object that the SDK makes on import has one address in all the forks of a server.
        return seen, id(sys.modules[f"{package}.job"].logger)

    function = remote(visit, keep_alive_period_in_seconds=60)
    seen, addresses = zip(function(), function(), function(), strict=True)
    assert seen == (False, True, True)
    assert addresses[1] == addresses[2]


def conda_environment_from_a_file():
    """The test has made the channel, and the environment `named`."""
    channel = "file:///sagemaker_remote_function_workspace/channel"
    function = remote(
        lambda: os.environ["RUN_BY"],
        dependencies=write("environment.yml", f"channels: [{channel}, nodefaults]\ndependencies: [marked]\n"),
        include_local_workdir=True,
        custom_file_filter=CustomFileFilter(ignore_name_patterns=["project"]),
    )
    assert function() == "the channel's python"


def conda_environment_by_name():
    def where():
        import tinydep

        return os.path.realpath(sys.prefix), tinydep.VERSION

    requirements = write("conda/requirements.txt", "tinydep\n")
    found = {"PIP_FIND_LINKS": os.path.abspath("project/wheels")}
    function = remote(where, job_conda_env="named", dependencies=requirements, environment_variables=found)
    named = Path(os.environ["MAMBA_ROOT_PREFIX"], "envs/named")
    assert function() == (str(named), "1.0")
    assert not list(named.glob("lib/*/site-packages/tinydep*"))


def resumes_after_faults():
    """Run under flags that interrupt, then lose the host, at the line that it prints."""

    def count(checkpoints):
        mark = Path(checkpoints, "starts")
        starts = int(mark.read_text()) + 1 if mark.exists() else 1
        mark.write_text(str(starts))
        if starts < 3:
            time.sleep(5 if starts == 2 else 0)  # A lost host gets no last sync.
            print("checkpoint saved", flush=True)
            time.sleep(600)
        return starts

    function = remote(count, use_spot_instances=True, max_wait_time_in_seconds=90000, max_retry_attempts=1)
    assert function(CheckpointLocation(f"s3://sagemaker-us-east-1-123456789012/starts-{os.getpid()}")) == 3


checks.serve(globals())
