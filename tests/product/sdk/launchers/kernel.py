"""Drives a real Jupyter kernel as a notebook does. Its argument is the folder of SDK v3's packages."""

import os
import re
import sys
import textwrap
from functools import cache
from types import SimpleNamespace

import checks
from checks import gated_script, release, write
from jupyter_client import KernelManager

import trainshed

SDK_PACKAGES = sys.argv.pop(1)
# Stands for AWS: it is where the kernel's clients go when it is not connected.
USERS_ENDPOINT = "http://127.0.0.1:9"
WHERE = "import boto3; print(boto3.client('sagemaker').meta.endpoint_url)"

manager = KernelManager()
original_variables = {
    "AWS_ENDPOINT_URL": USERS_ENDPOINT,
    "AWS_ACCESS_KEY_ID": "MINE",
    "AWS_SECRET_ACCESS_KEY": "mine",
}
manager.start_kernel(
    env={
        **os.environ,
        **original_variables,
        "AWS_DEFAULT_REGION": "us-east-1",
        "IPYTHONDIR": os.path.abspath("ipython"),
    }
)
client = manager.client()
client.start_channels()
client.wait_for_ready(timeout=120)
service = trainshed.connect()


def cell(code, cue=None, action=None):
    """Run a cell, and call `action` once it has printed `cue`."""
    shown = SimpleNamespace(stdout="", stderr="", value={}, error=None)

    def collect(message):
        nonlocal cue
        content = message["content"]
        if message["msg_type"] == "stream":
            print(content["text"], end="")
            setattr(shown, content["name"], getattr(shown, content["name"]) + content["text"])
        elif message["msg_type"] == "execute_result":
            shown.value = content["data"]
        elif message["msg_type"] == "error":
            shown.error = f"{content['ename']}: {content['evalue']}"
            print(shown.error)
        if cue and cue in shown.stdout:
            cue = None
            action()

    client.execute_interactive(textwrap.dedent(code), output_hook=collect, timeout=200, stop_on_error=False)
    return shown


def restart():
    manager.restart_kernel()
    client.wait_for_ready(timeout=120)


@cache
def connect():
    """Import the SDK in the kernel and then connect it, once. Return what that cell showed."""
    imports = f"""
        import sys; sys.path.insert(0, {SDK_PACKAGES!r})
        from sagemaker.train import ModelTrainer
        from sagemaker.train.configs import SourceCode

        def trainer(folder, script):
            code = SourceCode(source_dir=folder, entry_script=script)
            return ModelTrainer(training_image="own-image", base_job_name=folder, source_code=code)
    """
    assert cell(imports).error is None
    return cell("import trainshed; trainshed.connect()")


@cache
def train_and_fail():
    """Run a job that fails, once. Return what that cell showed."""
    connect()
    write("bad/fit.py", "print('loss=0.5\\nloss=0.25')\nraise ValueError('<b>bad batch')")
    return cell("trainer('bad', 'fit.py').train()")


def check_one_line_connects_after_the_sdks_import():
    shown = connect()
    assert shown.value["text/plain"].startswith(f"Connected to trainshed at {service}.")
    assert shown.stderr == ""


def check_an_interrupted_train_raises_and_starts_no_other_job():
    connect()
    gated_script("sweep")
    sweep = "for _ in range(2): trainer('sweep', 'gated.py').train()"
    shown = cell(sweep, "waiting for the gate", manager.interrupt_kernel)
    job = trainshed.Job.attach("last")
    assert shown.error.startswith("KeyboardInterrupt")
    assert f"`trainshed stop {job.name}`" in shown.stderr
    assert "ipywidgets" not in shown.stderr
    assert len(checks.boto3.client("sagemaker").list_training_jobs()["TrainingJobSummaries"]) == 1
    assert job.status == "InProgress"
    release("sweep")
    job.wait()


def check_a_failed_train_shows_its_log_and_cause():
    shown = train_and_fail()
    assert "loss=0.5\nloss=0.25\n" in shown.stdout
    assert "SM_TRAINING_ENV" not in shown.stdout
    assert "AlgorithmError: ValueError: <b>bad batch" in shown.error
    assert "`trainshed why bad-" in shown.stderr


def check_a_job_displays_its_status_cause_and_curves():
    train_and_fail()
    page = cell("trainshed.Job.attach('last')").value["text/html"]
    assert ">Failed<" in page
    assert "ValueError: &lt;b&gt;bad batch" in page
    assert re.search(r'loss</th>.*<polyline points="0.0,1.0 200.0,27.0".* 0.25<', page)


def check_a_restart_keeps_the_connection_until_disconnect():
    connect()
    restart()
    first = cell(WHERE)
    assert first.stdout == f"{service}\n"
    assert "still connected" in first.stderr
    assert cell("import trainshed; trainshed.disconnect()").stderr == ""
    assert cell(WHERE).stdout == f"{USERS_ENDPOINT}\n"
    restart()
    assert cell(WHERE).stdout == f"{USERS_ENDPOINT}\n"


try:
    checks.serve(globals())
finally:
    manager.shutdown_kernel(now=True)
