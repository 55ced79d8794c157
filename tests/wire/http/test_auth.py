import hashlib
import json
from types import SimpleNamespace

import boto3
import pytest
from botocore.config import Config

from support import s3 as raw
from support.s3 import new_bucket, read, refused, send, send_signed
from support.shed import NO_ENGINE


def client_with(shed, name, *, access_key_id=None, secret=None, **config):
    session = boto3.Session(
        access_key_id or shed.connection.access_key_id,
        secret or shed.connection.secret,
        region_name="us-east-1",
    )
    return session.client(name, endpoint_url=shed.endpoint, config=Config(proxies={}, **config))


@pytest.mark.parametrize(
    ("name", "operation", "unknown_key", "wrong_secret"),
    [
        ("s3", "list_buckets", "InvalidAccessKeyId", "SignatureDoesNotMatch"),
        ("sts", "get_caller_identity", "InvalidClientTokenId", "SignatureDoesNotMatch"),
        ("sagemaker", "list_training_jobs", "UnrecognizedClientException", "InvalidSignatureException"),
    ],
)
def test_wrong_key_is_refused_in_the_services_own_words(shed, name, operation, unknown_key, wrong_secret):
    with refused(unknown_key, "trainshed env"):
        getattr(client_with(shed, name, access_key_id="SOMEONEELSE"), operation)()
    with refused(wrong_secret):
        getattr(client_with(shed, name, secret="wrong"), operation)()


def test_only_health_needs_no_signature(shed):
    assert json.loads(send("GET", f"{shed.endpoint}/_trainshed/health").body) == {"status": "ok"}
    for method, path in [("GET", "/"), ("POST", "/"), ("PUT", "/a/b"), ("GET", "/_trainshed/status")]:
        assert send(method, shed.endpoint + path).status == 403


@pytest.mark.parametrize("declares_hash", [False, True])
def test_body_cannot_be_swapped_after_signing(shed, declares_hash):
    body = b"Action=GetCallerIdentity"
    declared = {"X-Amz-Content-SHA256": hashlib.sha256(body).hexdigest()} if declares_hash else {}
    headers = raw.signed_headers(shed, "POST", "/", declared, body=body, service="sts")
    assert send("POST", shed.endpoint + "/", body, headers).status == 200
    assert send("POST", shed.endpoint + "/", body + b"&a=b", headers).code == "SignatureDoesNotMatch"


def test_oversized_call_is_refused(shed):
    assert send_signed(shed, "POST", "/", bytes(5 << 20), service="sts").status == 413


@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_presigned_url_allows_one_request_for_a_while(shed, version):
    s3, signer = shed.client("s3"), client_with(shed, "s3", signature_version=version)
    bucket, key = new_bucket(s3), "a b+é/../c"

    def url(operation, expires_in=600, **parameters):
        return signer.generate_presigned_url(operation, {"Bucket": bucket, **parameters}, expires_in)

    upload = url("put_object", Key=key, ContentType="text/csv", Metadata={"m": "1"})
    assert send("PUT", upload, b"x", {"Content-Type": "text/csv", "x-amz-meta-m": "1"}).status == 200
    assert read(s3, bucket, key) == b"x"

    download = url("get_object", Key=key, ResponseContentDisposition='attachment; filename="a b"')
    answer = send("GET", download)
    assert (answer.body, answer.headers["x-amz-meta-m"]) == (b"x", "1")
    assert answer.headers["Content-Disposition"] == 'attachment; filename="a b"'
    assert b"<Size>1</Size>" in send("GET", url("list_objects")).body

    upload_id = s3.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
    assert send("PUT", url("upload_part", Key=key, UploadId=upload_id, PartNumber=1), b"y").status == 200

    assert send("DELETE", download).code == "SignatureDoesNotMatch"
    assert send("PUT", url("put_object", Key="b"), b"", {"x-amz-copy-source": f"{bucket}/a"}).status == 403
    assert send("GET", url("get_object", -5 if version == "s3" else 0, Key=key)).code == "AccessDenied"


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        ("dynamodb", "list_tables"),
        ("ec2", "describe_regions"),
        ("lambda", "list_functions"),
        ("route53", "list_hosted_zones"),
        ("sns", "list_topics"),
    ],
)
def test_other_service_is_told_of_pass_through(shed, name, operation):
    with refused("UnsupportedService", f"trainshed run --pass-through {name}"):
        getattr(client_with(shed, name, access_key_id="THEUSERSOWN"), operation)()


def test_job_key_has_few_rights_and_ends(new_shed):
    shed = new_shed()
    name = shed.hold()
    variables = shed.processes(name)[-1].environ()
    key = {"access_key_id": variables["AWS_ACCESS_KEY_ID"], "secret": variables["AWS_SECRET_ACCESS_KEY"]}
    s3, sagemaker, sts = (client_with(shed, service, **key) for service in ("s3", "sagemaker", "sts"))
    as_job = SimpleNamespace(endpoint=shed.endpoint, connection=SimpleNamespace(**key))

    s3.put_object(Bucket=new_bucket(s3), Key="checkpoint")
    assert sts.get_caller_identity()["Arn"].endswith(f"/{shed.show(name)['Trainshed']['id']}")
    with refused("AccessDeniedException", '"sagemaker:StopTrainingJob" to the setting job_key_allows'):
        sagemaker.stop_training_job(TrainingJobName="another")
    for path in ("shutdown", "%6Beys", "jobs/last/shell"):
        assert send_signed(as_job, "POST", f"/_trainshed/{path}", service="trainshed").status == 403
    # An encoded slash is a part of the name, as in KIND/NAME, so this is not the route of a shell.
    assert send_signed(as_job, "POST", "/_trainshed/jobs/last%2Fshell", service="trainshed").status == 404

    # Being told that the request is wrong shows that it passed the check.
    with refused("AccessDeniedException"):
        sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName="not a name")
    (shed.home / "config.toml").write_text(NO_ENGINE + 'job_key_allows = ["sagemaker:StopHyper*"]')
    shed.run("pass")  # The service reads its config anew for each job.
    with refused("ValidationException"):
        sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName="not a name")

    shed.release(name)
    shed.wait(name)
    with refused("InvalidAccessKeyId"):
        s3.list_buckets()
