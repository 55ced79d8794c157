"""Processing jobs through boto3: what a job finds, and what the operations say of it."""

import gzip
import json

import pytest
from botocore.exceptions import ClientError

from support.processing import (
    ROOT,
    new_prefix,
    objects,
    request,
    run,
    s3_input,
    s3_output,
    submit,
    texts,
    wait,
)
from support.shed import BUCKET, unique
from support.waiting import wait_until

HOST = "host=$(grep -o 'algo-[0-9]' /opt/ml/config/resourceconfig.json | head -1)"


def test_inputs_nest_and_are_writable_and_the_originals_never_change(shed, tmp_path):
    prefix, uri = new_prefix()
    shed.put(f"{prefix}data/deep/a.csv", "stored")
    (tmp_path / "b.csv").write_text("local")
    script = """
        echo ' and edited' | tee -a input/deep/a.csv >> input/more/b.csv
        mkdir out/part; cat input/deep/a.csv input/more/b.csv > out/part/all
        ln -s /etc/passwd out/link
        rm input/more/b.csv
    """
    inputs = [s3_input("data", f"{uri}data", "input"), s3_input("more", f"file://{tmp_path}", "input/more")]

    run(shed, script, inputs=inputs, outputs=[s3_output("out", f"{uri}out")])

    assert objects(shed, prefix) == {
        "data/deep/a.csv": "stored",
        "out/part/all": "stored and edited\nlocal and edited\n",
    }
    assert texts(tmp_path) == {"b.csv": "local"}


def test_a_job_reads_its_request_and_gets_nothing_of_a_training_jobs(shed):
    script = """
        import json, os
        config = json.load(open("/opt/ml/config/processingjobconfig.json"))
        variables = [name for name in os.environ if name.startswith(("SM_", "TRAINING_", "TEAM"))]
        print(json.dumps([config, variables, sorted(os.listdir("/opt/ml/processing"))]))
    """
    fetched_by_the_job = {**s3_input("own", f"s3://{BUCKET}/nothing"), "AppManaged": True}

    name = run(shed, script, program="python3", inputs=[fetched_by_the_job], Environment={"TEAM": "a"})

    config, variables, folders = json.loads(shed.printed(name)[0])
    assert config["ProcessingJobArn"].endswith(f":processing-job/{name}")
    assert config["ProcessingInputs"][0]["S3Input"]["S3Uri"] == f"s3://{BUCKET}/nothing"
    assert config["AppSpecification"]["ContainerArguments"] is None
    assert (variables, folders) == (["TEAM"], ["input"])


def test_hosts_get_shards_manifests_and_pipes_and_share_an_output(shed):
    prefix, uri = new_prefix()
    for letter in "abcd":
        shed.put(f"{prefix}data/{letter}", letter)
    manifest = shed.put(f"{prefix}manifest", json.dumps([{"prefix": f"{uri}data/"}, "b"]))
    packed = shed.put(f"{prefix}packed.gz", gzip.compress(b"piped"))
    inputs = [
        s3_input("shard", f"{uri}data/", S3DataDistributionType="ShardedByS3Key"),
        s3_input("listed", manifest, S3DataType="ManifestFile"),
        s3_input("stream", packed, S3InputMode="Pipe", S3CompressionType="Gzip"),
    ]
    script = f"""
        {HOST}
        cat shard/* > out/$host
        cat listed/* stream/stream_0 > out/same
        printf "$host is done" > /opt/ml/output/message
    """

    name = run(shed, script, hosts=2, inputs=inputs, outputs=[s3_output("out", f"{uri}out")])

    written = objects(shed, f"{prefix}out/")
    assert written.pop("same") == "bpiped"
    assert [len(shard) for shard in written.values()] == [2, 2]
    assert sorted("".join(written.values())) == list("abcd")
    assert wait(shed, name)["ExitMessage"] == "algo-1 is done\nalgo-2 is done"


def test_a_continuous_output_arrives_while_the_job_runs_and_a_stop_ends_it(shed):
    sagemaker = shed.client("sagemaker")
    prefix, uri = new_prefix()
    name = submit(
        shed, "echo 1 > out/early; exec sleep 600", outputs=[s3_output("out", uri, mode="Continuous")]
    )
    wait_until(lambda: shed.keys(prefix) == ["early"])
    with pytest.raises(ClientError, match="ResourceInUse"):
        sagemaker.delete_processing_job(ProcessingJobName=name)

    sagemaker.stop_processing_job(ProcessingJobName=name)

    assert wait(shed, name)["ProcessingJobStatus"] == "Stopped"
    with pytest.raises(ClientError, match="processing job is in status Stopped"):
        sagemaker.stop_processing_job(ProcessingJobName=name)


def test_the_time_limit_stops_a_job(shed):
    run(shed, "exec sleep 600", "Stopped", StoppingCondition={"MaxRuntimeInSeconds": 1})


def test_a_job_is_described_listed_tagged_and_deleted_apart_from_a_training_job_of_its_name(shed):
    sagemaker, logs = shed.client("sagemaker"), shed.client("logs")
    name = shed.run("print('trained')")
    script = "echo processed; printf 'no price column' > /opt/ml/output/message; exit 3"
    submit(shed, script, name=name, Tags=[{"Key": "team", "Value": "a"}])

    job = wait(shed, name)

    assert (job["ProcessingJobStatus"], job["ExitMessage"]) == ("Failed", "no price column")
    assert job["FailureReason"].startswith("AlgorithmError: ")
    assert job["CreationTime"] <= job["ProcessingStartTime"] <= job["ProcessingEndTime"]
    assert job["ProcessingInputs"][0]["S3Input"]["S3InputMode"] == "File"
    (listed,) = sagemaker.list_processing_jobs(NameContains=name)["ProcessingJobSummaries"]
    assert listed == {field: job[field] for field in listed}
    assert sagemaker.list_tags(ResourceArn=job["ProcessingJobArn"])["Tags"] == [{"Key": "team", "Value": "a"}]
    for group, line in (("ProcessingJobs", "processed"), ("TrainingJobs", "trained")):
        found = logs.filter_log_events(logGroupName=f"/aws/sagemaker/{group}", logStreamNamePrefix=f"{name}/")
        assert [event["message"] for event in found["events"] if event["message"][0] != "["][:1] == [line]
    with pytest.raises(ClientError, match="ResourceInUse"):
        sagemaker.create_processing_job(**request(name))
    assert sorted(shed.cli("ls", name, "-q").stdout.split()) == [f"processing/{name}", f"training/{name}"]
    assert f"processing/{name}" in shed.cli("logs", name).stderr

    sagemaker.delete_processing_job(ProcessingJobName=name)

    with pytest.raises(ClientError, match=r"ValidationException.*Could not find requested job"):
        sagemaker.describe_processing_job(ProcessingJobName=name)
    assert shed.show(name)["TrainingJobStatus"] == "Completed"


def test_an_input_prefix_with_no_object_is_refused(shed):
    with pytest.raises(ClientError, match="No S3 objects found"):
        submit(shed, "", inputs=[s3_input("data", f"s3://{BUCKET}/{unique()}")])


def test_a_job_outlives_the_service_and_its_ending_is_announced(new_shed, tmp_path):
    shed = new_shed(f'notify_command = ["cp", "/dev/stdin", "{tmp_path}/told"]\n')
    prefix, uri = new_prefix()
    script = "echo waiting; until [ -e ~/.cache/go ]; do sleep 0.02; done; echo 1 > out/done"
    name = submit(shed, script, outputs=[s3_output("out", uri)])
    wait_until(lambda: "waiting" in shed.printed(name))

    shed.kill_service()
    shed.release("go")

    assert wait(shed, name)["ProcessingJobStatus"] == "Completed"
    assert objects(shed, prefix) == {"done": "1\n"}
    told = wait_until(lambda: (tmp_path / "told").exists() and (tmp_path / "told").read_text())
    assert json.loads(told)["job"] == name


def test_a_rerun_has_its_own_output_and_a_shell_has_the_inputs(shed, tmp_path):
    name, again = unique(), unique()
    data = s3_input("data", shed.put(f"{name}/rows", "first"))
    (tmp_path / "rows").write_text("second")
    run(
        shed,
        "cp data/rows out",
        name=name,
        inputs=[data],
        outputs=[s3_output("out", f"s3://{BUCKET}/{name}/out")],
    )

    flags = ("--name", again, "--channel", f"data={tmp_path}", "--instance-type", "ml.c5.xlarge")
    shed.cli("rerun", name, *flags, check=True)

    assert objects(shed, f"{name}/out/") == {"rows": "first"}
    assert objects(shed, f"{again}/out/") == {"rows": "second"}
    assert wait(shed, again)["ProcessingResources"]["ClusterConfig"]["InstanceType"] == "ml.c5.xlarge"
    entered = shed.cli("shell", name, "--", "sh", "-c", f"cat {ROOT}/data/rows; echo 1 > {ROOT}/out/rows")
    assert entered.stdout == "first", entered.stderr
    assert objects(shed, f"{name}/out/") == {"rows": "first"}
