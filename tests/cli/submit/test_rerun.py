import inspect
import json
import os
import sys

import click
import pytest

from support.shed import BUCKET, GATE, channel, entrypoint, unique
from trainshed.cli.common.job_flags import option_flags
from trainshed.cli.submit.rerun import rerun as rerun_command
from trainshed.cli.submit.train import train
from trainshed.client.service.connection import ServiceError
from trainshed.client.submit.rerun.overrides import FIELDS

ECHO = "import os, sys; print('first', sys.argv[1:], os.environ.get('COLOUR'))"


def rerun(cli, *flags, code=0):
    """The new job, its log and its notices."""
    done = cli("rerun", *flags, "--json", code=code)
    job = json.loads(done.stdout)
    return job, done.stderr, "\n".join(job["Trainshed"]["notices"])


def finished(cli, script, *flags):
    name = cli.submit(script, *flags)
    cli("wait", name)
    return name


@pytest.mark.parametrize("set_up_fails", [False, True])
def test_the_set_up_of_a_model_trainer_is_shown_only_if_the_job_ends_in_it(cli, shed, set_up_fails):
    ending = "raise SystemExit(1)" if set_up_fails else "print('++ set +x'); print('epoch 1')"
    name = shed.submit(f"print('Starting training script'); print('++ export SM_HOSTS'); {ending}")
    shed.wait(name)
    log = cli("rerun", name, code=int(set_up_fails)).stdout
    assert ("++ export SM_HOSTS\n" in log) == set_up_fails
    assert ("also has 3 lines of the SDK's set-up.\nepoch 1\n" in log) != set_up_fails


def test_a_job_is_repeated_as_it_was_whatever_became_of_its_files(cli, shed):
    flags = ("--hp", "rate=0.1", "--env", "COLOUR=red", "--tag", "team=a", "--max-run", "99")
    name = finished(cli, ECHO, *flags)
    cli.write("train.py", "print('edited')")
    again, log, notices = rerun(cli, name)
    assert f"In {cli.folder}, this has changed since: train.py." in notices
    first, new = shed.show(name), again["TrainingJobName"]

    assert "first ['--rate', '0.1'] red" in log
    assert again["HyperParameters"] == first["HyperParameters"] | {"sagemaker_job_name": json.dumps(new)}
    for field in ("StoppingCondition", "ResourceConfig", "AlgorithmSpecification", "OutputDataConfig"):
        assert again[field] == first[field]
    assert again["Trainshed"]["environment"] == first["Trainshed"]["environment"]
    tags = shed.client("sagemaker").list_tags(ResourceArn=again["TrainingJobArn"])["Tags"]
    assert tags == [{"Key": "team", "Value": "a"}]
    assert cli("rerun", new, "--detach").stdout.count("rerun") == 1


@pytest.mark.parametrize("flags", [(), ("--network-isolation",)])
def test_hyperparameters_and_code_can_be_mended(cli, flags):
    name = finished(cli, ECHO, "--hp", "rate=0.1", "--hp", "old=1", "--hp", "kept=a", *flags)
    cli.write("src/train.py", "import sys, word; print(word.WORD, sys.argv[1:])")
    cli.write("src/word.py", "WORD = 'second'")
    changes = ("--hp", "rate=0.5", "--hp", "loss=l1", "--drop-hp", "old", "--source-dir", "src")
    again, log, _ = rerun(cli, name, *changes)
    assert "second ['--kept', 'a', '--loss', 'l1', '--rate', '0.5']" in log
    assert again["HyperParameters"]["loss"] == '"l1"'
    assert "first" in rerun(cli, name)[1]


def test_a_new_local_channel_is_uploaded_if_jobs_run_on_ray(own_cli):
    reads = "import glob; print(*map(lambda path: open(path).read(), glob.glob('/opt/ml/input/data/*/*')))"
    name = finished(own_cli, reads)
    own_cli.write("project/train.py", reads)
    own_cli.write("project/data/rows.csv", "1,2")
    # A command tells from this file that its service uses Ray. No cluster is needed for that.
    own_cli.write("home/serving.json", '{"ray": ""}')

    again, log, _ = rerun(own_cli, name, "--channel", "train=project/data", "--source-dir", "project")

    assert again["InputDataConfig"][0]["DataSource"]["S3DataSource"]["S3Uri"].startswith("s3://")
    assert "1,2" in log
    assert "Left out of the source upload (a channel): data/." in log


def test_every_flag_of_train_is_a_flag_of_rerun():
    flags = {flag.name for flag in train.params} - {"script", "dry_run"}
    handled = set(FIELDS["training"]) | set(
        inspect.signature(inspect.unwrap(rerun_command.callback)).parameters
    )
    options = {flag.name for flag in click.command()(option_flags(lambda options: None)).params}

    assert flags <= {flag.name for flag in rerun_command.params}
    assert flags <= handled | options


def test_each_flag_changes_its_own_setting_and_no_other(cli, shed):
    name = finished(cli, ECHO, "--env", "KEPT=1", "--tag", "team=a", "--metric", "a=(a)", "--max-run", "99")
    flags = ("--env", "COLOUR=blue", "--tag", "try=2", "--metric", "b=(b)", "--instance-type", "ml.c5.xlarge")
    more = (
        "--spot",
        "--network-isolation",
        "--no-compression",
        "--role",
        "other",
        "--python",
        sys.executable,
    )

    again, log, notices = rerun(cli, name, *flags, *more, "--hp", "words=a b", "--split-arguments")

    assert "first ['--words', 'a', 'b'] blue" in log
    assert "has changed" not in notices
    assert again["Environment"] == {"KEPT": "1", "COLOUR": "blue"}
    assert [each["Name"] for each in again["AlgorithmSpecification"]["MetricDefinitions"]] == ["a", "b"]
    assert again["ResourceConfig"] == shed.show(name)["ResourceConfig"] | {"InstanceType": "ml.c5.xlarge"}
    assert (again["EnableManagedSpotTraining"], again["EnableNetworkIsolation"]) == (True, True)
    assert again["StoppingCondition"]["MaxRuntimeInSeconds"] == 99
    assert again["CheckpointConfig"]["S3Uri"].endswith(f"/{again['TrainingJobName']}/checkpoints")
    assert (again["OutputDataConfig"]["CompressionType"], again["RoleArn"][-6:]) == ("NONE", "/other")
    tags = shed.client("sagemaker").list_tags(ResourceArn=again["TrainingJobArn"])["Tags"]
    assert [tag["Key"] for tag in tags] == ["team", "try"]


def test_edits_are_found_for_a_job_that_recorded_no_folder(cli, shed):
    name = shed.run("print('old')")
    cli.write("src/gate.py", GATE)
    cli.write("src/train.py", "print('new')")

    assert (
        f"since: train.py. To run it as it is now, add --source-dir {cli.folder}/src" in rerun(cli, name)[2]
    )


def test_code_that_travels_as_a_channel_can_be_mended(cli, shed):
    folder = unique()
    shed.put(f"{folder}/fit.py", "raise SystemExit(3)")
    name = shed.submit(
        AlgorithmSpecification=entrypoint("python", "/opt/ml/input/data/code/fit.py"),
        InputDataConfig=[channel("code", f"s3://{BUCKET}/{folder}/")],
        HyperParameters={"sagemaker_program": "null", "sagemaker_submit_directory": "null"},
    )
    shed.wait(name)
    rerun(cli, name, code=1)
    cli.write("src/fit.py", "print('mended')")
    assert "this has changed since: fit.py" in cli("rerun", name, "--detach").stderr
    again, log, _ = rerun(cli, name, "--source-dir", "src", "--hp", "loss=l1")
    assert "mended" in log
    assert again["HyperParameters"]["loss"] == "l1"


def test_changes_to_a_local_folder_are_reported(cli):
    for file in ("a.csv", "b.csv", "same.csv"):
        cli.write(f"data/{file}", "1")
    name = finished(cli, "", "--channel", "train=data")
    assert "has changed" not in rerun(cli, name)[2]

    cli.write("data/a.csv", "22")
    os.rename(cli.folder / "data/b.csv", cli.folder / "data/c.csv")
    assert f"since {name} ran: changed a.csv; removed b.csv; added c.csv." in rerun(cli, name)[2]
    assert "changed a.csv" in cli("rerun", name, "--detach").stderr
    cli.write("other/rows.csv", "1")
    again, _, notices = rerun(cli, name, "--channel", "train=other")
    assert again["Trainshed"]["staged"]["channels"] == {"train": ["rows.csv"]}
    assert "has changed" not in notices


def test_a_change_beyond_the_named_files_is_reported_too(cli):
    for number in range(101):
        cli.write(f"data/{number:03}", "1")
    name = finished(cli, "", "--channel", "train=data")
    cli.write("data/100", "22")
    assert "beyond the first 100" in rerun(cli, name)[2]


def test_changes_in_s3_are_reported(cli, shed):
    key = f"{unique()}/rows.csv"
    name = finished(cli, "", "--channel", f"train={shed.put(key, '1')}")
    assert "has changed" not in rerun(cli, name)[2]
    shed.put(key, "2")
    assert f"written {key}" in rerun(cli, name)[2]


COUNTS = """
    import os
    count = len(os.listdir("/opt/ml/checkpoints"))
    open(f"/opt/ml/checkpoints/{count}", "w").close()
    print("found", count)
"""


def test_a_rerun_starts_afresh_unless_it_shares_checkpoints_and_then_says_so(cli):
    name = finished(cli, COUNTS, "--spot")
    assert "found 0" in rerun(cli, name)[1]
    assert "found 1" in rerun(cli, name, "--checkpoints", f"s3://{BUCKET}/{name}/checkpoints")[1]

    _, log, notices = rerun(cli, finished(cli, COUNTS, "--checkpoints", "kept", "--output-path", "out"))
    assert "found 1" in log
    assert "starts from the checkpoints there" in notices


def test_mistakes_are_explained(cli):
    name = finished(cli, "", "--hp", "rate=1")
    cli.write("src/other.py")
    for flags, expected in {
        ("no-such-job",): "no job named",
        (name, "--source-dir", "src"): "train.py, is not in",
        (name, "--drop-hp", "rat"): "It has: rate.",
        (name, "--name", name): "already exists",
        (name, "--channel", "a=nowhere"): "does not exist",
        (name, "--region", "eu-west-1"): "need --aws",
    }.items():
        assert expected in cli("rerun", *flags, code=2).stderr


def test_a_repeated_call_makes_one_job(cli, shed):
    path, body = f"/_trainshed/jobs/{finished(cli, '')}/rerun", {"name": unique()}
    for _ in range(2):
        answer = shed.connection.call_api("POST", path, body=body, headers={"amz-sdk-invocation-id": "one"})
        assert answer["name"] == body["name"]
    with pytest.raises(ServiceError, match="already exists"):
        shed.connection.call_api("POST", path, body=body, headers={"amz-sdk-invocation-id": "two"})
