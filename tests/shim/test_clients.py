import json
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from trainshed.shim.clients.sync_clients import is_aws

# Refuses to leave the machine, so that a broken patch fails the test and reaches nobody.
PRELUDE = """
import sys
def guard(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise SystemExit(f"tried to reach {arguments[0]}")
sys.addaudithook(guard)
import boto3, botocore.config
"""

PROFILES = """
[profile keys]
aws_access_key_id = PROFILEKEY
aws_secret_access_key = profile-secret
region = eu-west-1
use_fips_endpoint = true
ignore_configured_endpoint_urls = true
s3 =
    addressing_style = virtual
    use_accelerate_endpoint = true
[profile sso]
sso_session = company
sso_account_id = 111111111111
sso_role_name = Admin
[sso-session company]
sso_start_url = https://company.invalid/start
sso_region = us-east-1
[profile role]
role_arn = arn:aws:iam::111111111111:role/Other
credential_source = Ec2InstanceMetadata
defaults_mode = auto
[profile process]
credential_process = touch {mark}
"""


@pytest.fixture
def launch(shed, tmp_path):
    config = tmp_path / "aws-config"
    config.write_text(PROFILES.format(mark=tmp_path / "process-ran"))

    def launch(code, *flags, through_run=True, **variables):
        prefix = ["-m", "trainshed", "run", *flags, sys.executable] if through_run else []
        own = {name: value for name, value in shed.env.items() if not name.startswith("AWS_")}
        done = subprocess.run(
            [sys.executable, *prefix, "-c", PRELUDE + textwrap.dedent(code)],
            env={
                **own,
                "AWS_CONFIG_FILE": str(config),
                "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
                **variables,
            },
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done

    return launch


@pytest.fixture
def other_server():
    """Stands for the user's MinIO or LocalStack, and notes the key of each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.keys.append(self.headers["Authorization"].split("Credential=")[1].split("/")[0])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_every_kind_of_profile_and_key_reaches_the_service(launch, tmp_path):
    code = """
        sessions = [boto3.Session(profile_name=name) for name in ("keys", "sso", "role", "process", "absent")]
        sessions += [boto3.Session(), boto3.Session("SCRIPTKEY", "secret", "token", "ap-south-1")]
        for session in sessions:
            sts = session.client("sts", endpoint_url="https://sts.us-east-1.amazonaws.com")
            assert sts.get_caller_identity()["Account"] == "123456789012"
            session.client("s3").head_bucket(Bucket="sagemaker-us-east-1-123456789012")
            session.get_credentials().get_frozen_credentials()
            print(session.region_name)
    """
    regions = launch(code, AWS_PROFILE="also-absent").stdout.split()
    assert regions == ["eu-west-1", *["us-east-1"] * 5, "ap-south-1"]
    assert not (tmp_path / "process-ran").exists()


def test_the_users_region_variable_outranks_a_profile(launch):
    code = "print(boto3.Session(profile_name='keys').region_name)"
    assert launch(code, AWS_DEFAULT_REGION="sa-east-1").stdout == "sa-east-1\n"


def test_a_proxy_is_not_used_for_the_service(launch, other_server):
    code = "print(boto3.client('sts').get_caller_identity()['Account'])"
    assert launch(code, HTTP_PROXY=other_server.url).stdout == "123456789012\n"
    assert other_server.keys == []


def test_another_aws_service_gets_an_error_that_names_the_flag(launch):
    code = """
        try:
            boto3.client("secretsmanager").list_secrets()
        except botocore.exceptions.ClientError as error:
            print(error)
    """
    assert "--pass-through secretsmanager" in launch(code).stdout


def test_a_client_with_its_own_endpoint_keeps_it_and_the_users_keys(launch, other_server):
    code = f"""
        boto3.client("dynamodb", endpoint_url="{other_server.url}").list_tables()
        boto3.Session("SCRIPTKEY", "secret").client("dynamodb", endpoint_url="{other_server.url}").list_tables()
        boto3.client("sqs").list_queues()
    """
    launch(
        code, AWS_ACCESS_KEY_ID="USERKEY", AWS_SECRET_ACCESS_KEY="s", AWS_ENDPOINT_URL_SQS=other_server.url
    )
    assert other_server.keys == ["USERKEY", "SCRIPTKEY", "USERKEY"]


def test_a_passed_through_service_goes_where_it_would_have_gone(launch, other_server):
    flags = ("--pass-through", "secretsmanager")
    code = "print(boto3.Session(profile_name='keys').client('secretsmanager').meta.endpoint_url)"
    assert is_aws(launch(code, *flags).stdout.strip())

    code = "boto3.Session(profile_name='keys').client('secretsmanager').list_secrets()"
    launch(code, *flags, AWS_ENDPOINT_URL=other_server.url)
    assert other_server.keys == ["PROFILEKEY"]


def test_connect_redirects_old_clients_new_clients_and_child_processes(launch):
    code = """
        import json, subprocess, trainshed
        old = boto3.Session("SCRIPTKEY", "secret", region_name="us-east-1").resource("s3")
        endpoints = [trainshed.connect(), trainshed.connect(strict=True)]
        assert "sagemaker-us-east-1-123456789012" in [bucket.name for bucket in old.buckets.all()]
        endpoints.append(boto3.client("sts", endpoint_url="https://sts.amazonaws.com").meta.endpoint_url)
        child = "import boto3; print(boto3.client('sts', endpoint_url='https://sts.amazonaws.com').meta.endpoint_url)"
        endpoints.append(subprocess.check_output([sys.executable, "-c", child], text=True).strip())
        print(json.dumps(endpoints))
    """
    (endpoint,) = set(json.loads(launch(code, through_run=False).stdout))
    assert endpoint.startswith("http://127.0.0.1:")


def test_disconnect_goes_back_to_the_users_endpoint_and_keys(launch, other_server):
    code = """
        import os, trainshed
        before = dict(os.environ)
        trainshed.connect()
        old = boto3.client("sagemaker")
        old.list_training_jobs()

        trainshed.disconnect()
        assert "TRAINSHED_SHIM" not in os.environ
        assert "TRAINSHED_SHIM" in before or os.environ == before
        old.list_training_jobs()
        boto3.client("sagemaker").list_training_jobs()
        try:
            boto3.client("s3").put_object(Bucket="sagemaker-us-east-1-123456789012", Key="code", Body=b"")
        except RuntimeError as error:
            print(error)

        trainshed.connect()
        print(boto3.client("sts").get_caller_identity()["Account"])
    """
    own = {"AWS_ACCESS_KEY_ID": "USERKEY", "AWS_SECRET_ACCESS_KEY": "s", "AWS_DEFAULT_REGION": "us-east-1"}
    for through_run in (False, True):
        other_server.keys.clear()
        printed = launch(code, through_run=through_run, AWS_ENDPOINT_URL=other_server.url, **own).stdout
        assert other_server.keys == ["USERKEY", "USERKEY"]
        assert printed.startswith("PutObject was not sent: it names sagemaker-us-east-1-123456789012")
        assert printed.endswith("\n123456789012\n")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://sts.cn-north-1.amazonaws.com.cn", True),
        ("https://S3.AMAZONAWS.COM.:443/", True),
        ("https://sts.us-east-1.api.aws", True),
        ("https://notamazonaws.com", False),
        ("http://amazonaws.com.example.org", False),
        ("http://minio:9000/amazonaws.com", False),
    ],
)
def test_aws_addresses_are_told_from_others(url, expected):
    assert is_aws(url) is expected
