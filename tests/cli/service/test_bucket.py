"""`trainshed bucket`."""

import json
import subprocess
import sys

import pytest
from botocore.exceptions import ClientError

from support.components import aws_cli
from support.machines.minio import KEY_ID, SECRET
from support.s3 import keys_in, new_bucket, read, refused
from support.shed import BUCKET, TRAINSHED, channel, unique
from trainshed.cli.service.bucket import Size
from trainshed.model.data.sample_buckets import sample_buckets


@pytest.fixture
def bucket(shed):
    def run(*arguments, code=0, **options):
        done = shed.cli("bucket", *arguments, **options)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def theirs(minio):
    name = new_bucket(minio.s3)
    minio.s3.put_object(Bucket=name, Key="team/a", Body=b"12345")
    return name


@pytest.fixture
def profiles(tmp_path, minio):
    (tmp_path / "config").write_text(
        f"[profile lab]\nendpoint_url = http://{minio.address}\n"
        f"aws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
        f"[profile wrong]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = wrong\n"
    )
    return {"AWS_CONFIG_FILE": str(tmp_path / "config")}


def test_a_folder_is_linked_listed_opened_for_writing_and_unlinked(shed, s3, bucket, folder):
    name = unique()
    (folder / "a").write_text("1")
    assert (
        bucket("link", name, "data", cwd=folder.parent) == f"s3://{name} now serves {folder} (read-only).\n"
    )
    assert [name, "read-only", "-", str(folder)] in [line.split() for line in bucket("ls").splitlines()]
    assert "already a link" in bucket("link", name, folder.parent, code=2)
    assert json.loads(bucket("link", f"s3://{name}/", folder, "--write", "--json"))["writable"]
    s3.put_object(Bucket=name, Key="b")

    bucket("unlink", name)
    with refused("NoSuchBucket"):
        keys_in(s3, name)
    assert sorted(path.name for path in folder.iterdir()) == ["a", "b"]


def test_an_outside_bucket_is_linked_by_profile_or_by_the_shells_keys(
    shed, s3, bucket, minio, theirs, profiles
):
    by_profile, by_keys = unique(), unique()
    bucket("link", by_profile, f"s3://{theirs}/team", "--profile", "lab", "--cache-size", "1MB", env=profiles)
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    bucket("link", by_keys, f"s3://{theirs}", "--endpoint-url", f"http://{minio.address}", env=keys)
    assert read(s3, by_profile, "a") == read(s3, by_keys, "team/a") == b"12345"
    assert "5 B of 1.0 MB cache" in bucket("ls")
    assert SECRET not in bucket("ls", "--json")
    bucket("unlink", by_keys)
    assert not (shed.home / "objects" / "linked" / by_keys).exists()
    assert keys_in(minio.s3, theirs) == ["team/a"]


def test_a_bad_outside_link_fails_at_once_with_the_reason(s3, bucket, minio, theirs, profiles):
    name, at = unique(), ("--endpoint-url", f"http://{minio.address}")
    for arguments, words in [
        ((f"s3://{theirs}", "--profile", "wrong", *at), "SignatureDoesNotMatch"),
        ((f"s3://{theirs}", "--profile", "absent", *at), "(absent) could not be found"),
        (("s3://absent", "--profile", "lab"), "NoSuchBucket"),
        ((f"s3://{theirs}", "--endpoint-url", minio.address), "not a plain URL"),
    ]:
        assert words in bucket("link", name, *arguments, env=profiles, code=2)
    with refused("NoSuchBucket"):
        keys_in(s3, name)


def make_public(minio, name):
    statement = {
        "Effect": "Allow",
        "Principal": {"AWS": ["*"]},
        "Action": ["s3:GetObject", "s3:ListBucket"],
        "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
    }
    minio.s3.put_bucket_policy(
        Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    )


def test_an_anonymous_link_reads_a_public_bucket_whatever_keys_the_shell_has(s3, bucket, minio, theirs):
    name = unique()
    link = ("link", name, f"s3://{theirs}", "--anonymous", "--endpoint-url", f"http://{minio.address}")
    assert "must let anybody list and read it" in bucket(*link, code=2)
    make_public(minio, theirs)
    assert "is read-only" in bucket(*link, "--write", code=2)

    bucket(*link, env={"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_PROFILE": "absent"})

    assert read(s3, name, "team/a") == b"12345"
    with refused("AccessDenied"):
        s3.put_object(Bucket=name, Key="b")


def test_a_missing_sample_bucket_names_the_command_that_links_them_all(new_shed, minio):
    shed, name = new_shed(), "sagemaker-example-files-prod-eu-west-1"
    *mirrored, absent = sample_buckets("eu-west-1")
    for each in mirrored:
        minio.s3.create_bucket(Bucket=each)
        minio.s3.put_object(Bucket=each, Key="iris.csv", Body=b"5.1")
        make_public(minio, each)
    script = "print(open('/opt/ml/input/data/train/iris.csv').read())"
    inputs = [channel("train", f"s3://{name}/iris.csv")]
    command = "trainshed bucket link-samples --region eu-west-1"
    with pytest.raises(ClientError, match=f"NoSuchBucket.*`{command}`"):
        read(shed.client("s3"), name, "iris.csv")
    assert command in shed.failure(script, InputDataConfig=inputs)
    download = f"import boto3; boto3.client('s3').download_file({name!r}, 'iris.csv', '/dev/null')"
    assert command in shed.cli("run", sys.executable, "-c", download).stderr

    linked = shed.cli(*command.split()[1:], "--endpoint-url", f"http://{minio.address}", "--json")

    assert [each["name"] for each in json.loads(linked.stdout)] == mirrored
    assert (linked.returncode, f"s3://{absent} is not linked" in linked.stderr) == (2, True)
    assert shed.printed(shed.run(script, InputDataConfig=inputs)) == ["5.1"]


def test_a_profile_with_mfa_is_refused_with_the_way_round(bucket, minio, theirs, profiles):
    with open(profiles["AWS_CONFIG_FILE"], "a") as config:
        role = "role_arn = arn:aws:iam::123456789012:role/a"
        config.write(f"[profile mfa]\n{role}\nsource_profile = lab\nmfa_serial = 1\n")
        config.write(f"[profile chained]\n{role}\nsource_profile = mfa\n")
    at = ("--endpoint-url", f"http://{minio.address}")

    said = bucket("link", unique(), f"s3://{theirs}", "--profile", "chained", *at, env=profiles, code=2)

    assert "aws configure export-credentials --profile chained" in said


def test_bad_use_is_refused_with_the_reason(shed, bucket, folder):
    shed.put(unique(), "1")
    for arguments, words in [
        (("link", "Data_1", folder), "lower-case letters"),
        (("link", "data-1", folder / "absent"), "no such folder"),
        (("link", "data-1", shed.home.parent), "whose keys every job could then read"),
        (("link", "data-1", folder, "--profile", "lab"), "--profile is for an s3:// target"),
        (("link", "data-1", "gs://data"), "--endpoint-url"),
        (("link", "data-1", "s3://"), "names no bucket"),
        (("link", BUCKET, folder), "has objects, which a link would hide"),
        (("unlink", BUCKET), "is not a link"),
    ]:
        assert words in bucket(*arguments, code=2)


def test_a_service_started_from_a_pointed_shell_still_reaches_the_store(new_shed, theirs, profiles):
    shed = new_shed()
    pointed = {**profiles, **json.loads(shed.cli("env", "--json", env=profiles).stdout)}
    shed.cli("shutdown")
    linked = shed.cli("bucket", "link", "lab", f"s3://{theirs}", "--profile", "lab", env=pointed)
    assert linked.returncode == 0, linked.stderr
    shed.start()
    assert keys_in(shed.client("s3"), "lab") == ["team/a"]


@pytest.mark.full
def test_the_aws_cli_syncs_between_links(shed, minio, folder, link_folder, link_outside):
    source, target = link_outside({"a b/é.csv": b"1", "large": bytes(9 << 20)}), link_folder(writable=True)
    sync = [TRAINSHED, "run", aws_cli(), "s3", "sync", f"s3://{source.name}", f"s3://{target}"]
    first, second = (subprocess.run(sync, env=shed.env, capture_output=True, check=True) for _ in range(2))
    assert (first.stdout.count(b"copy: "), second.stdout) == (2, b"")
    assert (folder / "a b" / "é.csv").read_bytes() == b"1"


@pytest.mark.parametrize(
    ("text", "size"), [("0", 0), ("7B", 7), ("1.5 GB", 15 * 10**8), ("2g", 2 * 10**9), ("1TiB", 2**40)]
)
def test_sizes(text, size):
    assert Size().convert(text, None, None) == size
