"""Jobs with requirements, in either SDK. The test has made the wheels."""

import tarfile
from importlib.metadata import version
from pathlib import Path

import boto3
import checks
from checks import ROLE

IS_V2 = version("sagemaker").startswith("2.")
INSTALLING, SKIPPED, PIP_RAN = "into a layer over", "so pip need not run", "Looking in links"


def last_log():
    (job,) = boto3.client("sagemaker").list_training_jobs(SortOrder="Descending", MaxResults=1)[
        "TrainingJobSummaries"
    ]
    events = boto3.client("logs").filter_log_events(
        logGroupName="/aws/sagemaker/TrainingJobs", logStreamNamePrefix=f"{job['TrainingJobName']}/"
    )["events"]
    log = "\n".join(event["message"] for event in events)
    print(log)
    return log


def write_source(requirements, script="import tinydep; print('imported', tinydep.VERSION)"):
    Path("src/needs").mkdir(parents=True, exist_ok=True)
    Path("src/needs/train.txt").write_text(requirements)
    Path("src/train.py").write_text(script)


def train(source_dir="src", **settings):
    if IS_V2:
        from sagemaker.modules.configs import Compute, SourceCode
        from sagemaker.modules.train import ModelTrainer
    else:
        from sagemaker.train import ModelTrainer
        from sagemaker.train.configs import Compute, SourceCode
    ModelTrainer(
        training_image="own-image",
        role=ROLE,
        compute=Compute(instance_type="ml.m5.large", instance_count=1),
        source_code=SourceCode(
            source_dir=source_dir, entry_script="train.py", requirements="needs/train.txt"
        ),
        **settings,
    ).train()
    return last_log()


def call(requirements, **settings):
    if IS_V2:
        from sagemaker.remote_function import remote
    else:
        from sagemaker.core.remote_function import remote

    def versions():
        return version("tinydep"), version("threadpoolctl"), version("sagemaker")

    Path("dependencies.txt").write_text(requirements)
    return remote(
        versions, role=ROLE, instance_type="ml.m5.large", dependencies="dependencies.txt", **settings
    )()


def run_step(requirements, **settings):
    """Run a pipeline of one `@step` function, and return the version of `tinydep` that it saw."""
    if IS_V2:
        from sagemaker.workflow.function_step import step
        from sagemaker.workflow.pipeline import Pipeline
    else:
        from sagemaker.mlops.workflow.function_step import step
        from sagemaker.mlops.workflow.pipeline import Pipeline

    Path("dependencies.txt").write_text(requirements)

    @step(name="look", role=ROLE, instance_type="ml.m5.large", dependencies="dependencies.txt", **settings)
    def look():
        return version("tinydep")

    pipeline = Pipeline("requirements", steps=[look()])
    pipeline.upsert(role_arn=ROLE)
    return pipeline.start().result("look")


def check_a_trainers_second_job_installs_nothing():
    write_source("tinydep\n")
    first, second = train(), train()
    assert INSTALLING in first
    assert INSTALLING not in second
    for log in (first, second):
        assert "From needs/train.txt: tinydep 1.0." in log
        assert SKIPPED in log
        assert PIP_RAN not in log
        assert "imported 1.0" in log


def check_an_archive():
    write_source("tinydep==1.0\n")
    with tarfile.open("code.tar.gz", "w:gz") as tar:
        tar.add("src", ".")
    log = train("code.tar.gz")
    assert SKIPPED in log
    assert "imported 1.0" in log


def check_the_scripts_own_install():
    """The same command is carried out when the script gives it."""
    script = """
import os
open("needs/train.txt", "w").write("threadpoolctl==99.0")
os.system("pip install -r needs/train.txt")
import threadpoolctl; print("imported", threadpoolctl.VERSION)
"""
    write_source("tinydep\n", script)
    assert "imported 99.0" in train()


def check_codeartifact_is_not_asked():
    write_source("tinydep\n")
    repository = "arn:aws:codeartifact:us-east-1:123456789012:repository/team/wheels"
    log = train(environment={"CA_REPOSITORY_ARN": repository})
    assert "cannot log in to the repository in CA_REPOSITORY_ARN" in log
    assert "imported 1.0" in log


def check_remote():
    """The SDK asks pip to upgrade, so `threadpoolctl` moves on although the environment has one."""
    for expect_install in (True, False):
        assert call("tinydep\nthreadpoolctl\n") == ("1.0", "99.0", version("sagemaker"))
        log = last_log()
        assert (INSTALLING in log) == expect_install
        assert SKIPPED in log
        assert PIP_RAN not in log


def check_remote_after_commands():
    commands = ["echo tinydep >> dependencies.txt"]
    assert call("packaging\n", pre_execution_commands=commands)[0] == "1.0"
    assert "anew in each job, because the pre-execution commands come first" in last_log()


def check_a_pipeline_step():
    assert run_step("tinydep==1.0\n") == "1.0"
    log = last_log()
    assert "tinydep 1.0." in log
    assert SKIPPED in log
    assert PIP_RAN not in log


def check_a_pipeline_step_after_commands():
    commands = ["echo tinydep >> dependencies.txt"]
    assert run_step("packaging\n", pre_execution_commands=commands) == "1.0"
    assert "anew in each job, because the pre-execution commands come first" in last_log()


def check_a_remote_failure():
    try:
        call("no-such-package\n")
    except Exception as error:
        failure = error
    assert type(failure).__name__ == "RuntimeEnvironmentError"
    assert "no version of no-such-package was found" in str(failure)


checks.serve(globals())
