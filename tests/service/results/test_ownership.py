"""A job is its submitter's: other keys may read it, and only the owner may change it too."""

import json

import pytest
from botocore.exceptions import ClientError

from support.keys import browser_of, holder_of, invite
from support.shed import BUCKET, ROLE, channel, resources, unique
from support.tuning import span, start_tuning, wait_for_tuning

SAVE = "open('/opt/ml/model/weights', 'w').write('w'); open('/opt/ml/checkpoints/step', 'w').write('1')"
WAIT = "import time; print('at the gate', flush=True); time.sleep(600)"


@pytest.fixture(scope="module")
def team(shed):
    """The name of one member's key, and the service through that key and through another member's."""
    name, first = invite(shed)
    return name, first, invite(shed)[1]


def test_only_the_submitter_and_the_owner_stop_or_delete_a_job_and_it_says_who_did(shed, team):
    key_name, submitter, colleague = team
    own, other = submitter.hold(WAIT), submitter.hold(WAIT)

    for command in (("stop", own), ("rm", "--force", own), ("inject", own, "lose-host")):
        assert f"submitted by {key_name}" in colleague.cli(*command).stderr
    assert browser_of(colleague)(f"jobs/{own}/stop", b"") == 400
    assert shed.show(own)["TrainingJobStatus"] == "InProgress"

    submitter.cli("stop", own, check=True)
    shed.cli("stop", other, check=True)
    assert f"on request by {key_name}" in shed.cli("show", own).stdout
    assert "on request by owner" in shed.cli("show", other).stdout
    with pytest.raises(ClientError, match="AccessDeniedException"):
        colleague.client("sagemaker").delete_training_job(TrainingJobName=own)
    submitter.cli("rm", own, check=True)


def test_a_new_key_with_a_revoked_keys_name_is_a_stranger(shed):
    name, member = invite(shed)
    job = member.run("pass")
    shed.cli("keys", "revoke", name, check=True)

    successor = holder_of(shed, json.loads(shed.cli("keys", "create", name, "--json").stdout)["key"])

    assert "may not delete" in successor.cli("rm", job).stderr
    assert "You have no jobs yet" in successor.cli("show", "last").stderr


def test_last_is_the_callers_own_newest_job_and_never_a_trial(shed, team):
    _, submitter, colleague = team
    own = submitter.run("pass")
    tuning = start_tuning(submitter, "print('loss=1')", span("x", 0.0, 1.0), "Random", 1)
    wait_for_tuning(submitter, tuning)
    theirs = colleague.run("pass")

    assert [each.show("last")["TrainingJobName"] for each in (submitter, colleague)] == [own, theirs]
    with pytest.raises(ClientError, match="AccessDeniedException"):
        colleague.client("sagemaker").delete_hyper_parameter_tuning_job(HyperParameterTuningJobName=tuning)


def test_another_key_and_its_jobs_cannot_change_a_jobs_results_or_checkpoints(shed, team):
    key_name, submitter, colleague = team
    checkpoints = unique()
    name = submitter.run(SAVE, CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{checkpoints}"})
    model, s3 = f"{name}/output/model.tar.gz", colleague.client("s3")

    for key in (model, f"{checkpoints}/step"):
        place = {"Bucket": BUCKET, "Key": key}
        for call in (s3.put_object, s3.delete_object, s3.create_multipart_upload):
            with pytest.raises(ClientError, match="AccessDenied"):
                call(**place)
        answer = s3.delete_objects(Bucket=BUCKET, Delete={"Objects": [{"Key": key}]})
        assert [error["Code"] for error in answer["Errors"]] == ["AccessDenied"]
    with pytest.raises(Exception, match="which another key submitted"):
        colleague.submit("pass", CheckpointConfig={"S3Uri": f"s3://{BUCKET}/{checkpoints}"})
    # Not even the owner's job: a script is not the owner.
    careless = f"import boto3; boto3.client('s3').delete_object(Bucket='{BUCKET}', Key='{model}')"
    assert "AccessDenied" in shed.failure(careless)
    assert shed.artifact(name) == {"weights": b"w"}

    submitter.client("s3").delete_object(Bucket=BUCKET, Key=model)
    assert f"was deleted by {key_name}" in shed.cli("get", name).stderr


def test_another_keys_results_cannot_be_put_around_a_jobs_own(team):
    _, submitter, colleague = team
    project = unique()
    submitter.run("pass", OutputDataConfig={"S3OutputPath": f"s3://{BUCKET}/{project}/output"})

    with pytest.raises(Exception, match="which another key submitted"):
        colleague.submit("pass", name=project)


def test_only_the_submitter_and_the_owner_change_tags(shed, team):
    _, submitter, colleague = team
    tuning = start_tuning(submitter, "print('loss=1')", span("x", 0.0, 1.0), "Random", 1)
    tags = [{"Key": "team", "Value": "vision"}]

    for arn in (
        shed.show(submitter.run("pass"))["TrainingJobArn"],
        wait_for_tuning(submitter, tuning)["HyperParameterTuningJobArn"],
    ):
        submitter.client("sagemaker").add_tags(ResourceArn=arn, Tags=tags)
        with pytest.raises(ClientError, match="AccessDeniedException"):
            colleague.client("sagemaker").add_tags(ResourceArn=arn, Tags=[{"Key": "team", "Value": "other"}])
        with pytest.raises(ClientError, match="AccessDeniedException"):
            colleague.client("sagemaker").delete_tags(ResourceArn=arn, TagKeys=["team"])
        assert colleague.client("sagemaker").list_tags(ResourceArn=arn)["Tags"] == tags
        shed.client("sagemaker").delete_tags(ResourceArn=arn, TagKeys=["team"])


def test_a_warm_pool_is_reused_by_its_own_key_only(shed, team):
    _, submitter, colleague = team
    pooled = {"ResourceConfig": resources(KeepAlivePeriodInSeconds=600), "RoleArn": f"{ROLE}-{unique()}"}
    first = submitter.run("pass", **pooled)

    colleague.run("pass", **pooled)
    assert shed.show(first)["WarmPoolStatus"]["Status"] == "Available"

    second = submitter.run("pass", **pooled)
    assert shed.show(first)["WarmPoolStatus"]["ReusedByJob"] == second


def test_no_request_can_ask_for_a_shell_to_skip_the_look_up_of_its_file_system(team):
    source = {"FileSystemId": "fs-0123456789", "FileSystemType": "EFS", "DirectoryPath": "/etc"}
    mount = {
        **channel("data", ""),
        "DataSource": {"FileSystemDataSource": {**source, "FileSystemAccessMode": "rw"}},
    }

    with pytest.raises(Exception, match="unknown field `shell`"):
        team[1].submit("pass", options={"shell": True}, InputDataConfig=[mount])


def test_options_that_were_added_after_signing_are_refused(shed):
    client = holder_of(shed, f"{shed.connection.access_key_id}:{shed.connection.secret}").client("sagemaker")
    client.meta.events.register(
        "before-send", lambda request, **_: request.headers.update({"X-Trainshed-Options": "{}"})
    )

    with pytest.raises(ClientError, match="must be signed: x-trainshed-options"):
        client.list_training_jobs()


def test_a_plan_does_not_carry_the_notification_secrets(new_shed):
    shed = new_shed('notify_url = "http://127.0.0.1:9/hook-secret"\nnotify_on = []')

    plan = (shed.attempt_folder(shed.hold()) / "algo-1" / "plan.json").read_text()

    assert "job_id" in plan
    assert "hook-secret" not in plan
