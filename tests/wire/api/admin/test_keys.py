"""Named keys, and what each kind may do."""

import json
import urllib.error
import urllib.request

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from support.keys import browser_of, holder_of, invite
from support.shed import BUCKET, GATED, unique
from support.tuning import span, start_tuning, trials_of, wait_for_tuning
from trainshed.client.service.connection import ServiceError

OWNERS_ROUTES = [
    *(("GET", "keys"), ("POST", "keys"), ("DELETE", "keys"), ("POST", "gc"), ("POST", "shutdown")),
    *(("PUT", "link"), ("DELETE", "link"), ("GET", "scrape-token"), ("POST", "jobs/last/shell")),
]


def test_a_key_is_shown_once_listed_and_revoked_with_all_that_it_signed(shed):
    name, member = invite(shed)
    job, browser = member.hold(), browser_of(member)
    link = member.client("s3").generate_presigned_url("list_objects_v2", {"Bucket": BUCKET})
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    assert (fetch(link).status, browser("session")) == (200, {})

    for command in (["keys"], ["keys", "ls"], ["keys", "list"], ["keys", "--json"]):
        listed = shed.cli(*command).stdout
        assert name in listed
        assert member.connection.secret not in listed
    assert f"trainshed stop {job}" in shed.cli("keys", "revoke", name).stdout

    assert "revoked" in member.cli("ls").stderr
    assert browser("session") == 401
    with pytest.raises(urllib.error.HTTPError, match="403"):
        fetch(link)
    assert name not in shed.cli("keys").stdout
    shed.release(job)
    assert shed.wait(job)["TrainingJobStatus"] == "Completed"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["create", "Owner"], "already a key"),
        (["create", "job:a"], "cannot name a key"),
        (["create", "\x1b[2J"], "cannot name a key"),
        (["revoke", "nobody"], "no key named"),
    ],
)
def test_mistakes_are_named(shed, arguments, words):
    done = shed.cli("keys", *arguments)

    assert (done.returncode, words in done.stderr, "\x1b" in done.stderr) == (2, True, False)


def test_jobs_reruns_and_trials_record_who_submitted_them(shed):
    (name, member), owners = (
        invite(shed),
        shed.run("", options={"interpreter": "/usr/bin/python3", "environment": {}}),
    )
    job = member.run("")
    again = member.connection.call_api("POST", f"/_trainshed/jobs/{owners}/rerun", body={})["name"]
    tuning = start_tuning(member, "print('loss=1')", span("x", 0.0, 1.0), "Random", 1)
    wait_for_tuning(shed, tuning)
    trial = trials_of(shed, tuning)[0]["TrainingJobName"]

    submitters = [shed.wait(each)["Trainshed"]["submitted_by"] for each in (owners, job, again, trial)]
    assert submitters == ["owner", name, name, name]
    assert "neither the interpreter" in shed.log(again)
    assert shed.cli("ls", job).stdout.split()[-1] == name
    assert f"By {name}" in " ".join(shed.cli("show", job).stdout.split())


def test_a_rerun_hands_nobodys_tokens_to_somebody_else(new_shed, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "the owner's")
    shed = new_shed()
    name, member = invite(shed)
    job = member.run("import os; print(os.getenv('HF_TOKEN'))", options={"environment": {"HF_TOKEN": "mine"}})

    def repeated_by(holder):
        again = holder.connection.call_api("POST", f"/_trainshed/jobs/{job}/rerun", body={})["name"]
        shed.wait(again)
        return shed.printed(again)

    assert (repeated_by(member), repeated_by(shed)) == (["mine"], ["None"])
    shed.cli("keys", "revoke", name, check=True)
    namesake = holder_of(shed, json.loads(shed.cli("keys", "create", name, "--json").stdout)["key"])
    assert repeated_by(namesake) == ["None"]


def test_a_read_only_key_reads_all_and_changes_nothing(shed):
    job, (_, reader) = shed.hold(f"print('hello'); {GATED}"), invite(shed, "--read-only")
    shed.put(key := unique(), "data")
    s3, sagemaker, browser = reader.client("s3"), reader.client("sagemaker"), browser_of(reader)
    arn = sagemaker.describe_training_job(TrainingJobName=job)["TrainingJobArn"]

    assert job in reader.cli("ls").stdout
    assert "hello" in reader.cli("logs", job).stdout
    assert reader.cli("status").returncode == reader.cli("show", job).returncode == 0
    assert reader.get(key) == b"data"
    assert browser(f"jobs/{job}/details")["is_read_only"]
    for change in (
        lambda: s3.put_object(Bucket=BUCKET, Key=key),
        lambda: s3.delete_objects(Bucket=BUCKET, Delete={"Objects": [{"Key": key}]}),
        lambda: s3.delete_object(Bucket=BUCKET, Key=key),
        lambda: s3.create_multipart_upload(Bucket=BUCKET, Key=key),
        lambda: sagemaker.stop_training_job(TrainingJobName=job),
        lambda: sagemaker.add_tags(ResourceArn=arn, Tags=[{"Key": "a", "Value": "b"}]),
    ):
        with pytest.raises(ClientError, match="read-only"):
            change()
    for command in (["rerun", job], ["inject", job, "interrupt"], ["stacks", job]):
        assert "read-only" in reader.cli(*command).stderr
    assert [browser(f"jobs/{job}/{verb}", b"{}") for verb in ("stop", "repeat")] == [403, 403]
    assert (shed.get(key), shed.show(job)["TrainingJobStatus"]) == (b"data", "InProgress")
    shed.stop(job)


def test_no_other_key_manages_the_service_whatever_the_config_allows(new_shed):
    shed = new_shed('job_key_allows = ["*"]')
    key = "'{AWS_ACCESS_KEY_ID}:{AWS_SECRET_ACCESS_KEY}'.format_map(os.environ)"
    script = f"import os; open('/root/.cache/key', 'w').write({key})"
    job = shed.hold(f"{script}; {GATED}")
    of_job = holder_of(shed, (shed.home / "cache/jobs/key").read_text())

    for holder in (of_job, invite(shed)[1], invite(shed, "--read-only")[1]):
        for method, route in OWNERS_ROUTES:
            with pytest.raises(ServiceError, match="Only the owner's key"):
                holder.connection.call_api(method, f"/_trainshed/{route}", {"name": "owner"})
    assert shed.show(of_job.run(""))["Trainshed"]["submitted_by"] == f"job:{job}"

    shed.release(job)
    shed.wait(job)
    assert "ends when it is revoked" in of_job.cli("ls").stderr


def test_revoking_the_owners_key_replaces_its_secret(new_shed):
    shed = new_shed()
    old, browser = shed.connection, browser_of(shed)

    shed.cli("keys", "revoke", "owner", check=True)

    assert (shed.cli("ls").returncode, browser("session")) == (0, 401)
    session = boto3.Session(old.access_key_id, old.secret, region_name="us-east-1")
    with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
        session.client("s3", endpoint_url=shed.endpoint, config=Config(proxies={})).list_buckets()
