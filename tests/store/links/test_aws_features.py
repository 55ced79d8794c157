"""What AWS's own S3 has and MinIO lacks: archives, payers, expiring keys and KMS."""

import asyncio
import os
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError

from support.create_request import parse
from support.machines.minio import KEY_ID, SECRET
from support.s3 import keys_in, read
from support.shed import unique
from trainshed.client.service.connection import ServiceError
from trainshed.model.data.bucket_link import OutsideKeys, OutsideLink
from trainshed.protocol.signatures.verify import Message
from trainshed.store.keys import KeyKind
from trainshed.store.links.outside import LinkedOutside
from trainshed.wire.s3.output_encryption import with_output_encryption

SAVE = "open('/opt/ml/model/weights', 'w').write('1')"
KMS_HEADER = "x-amz-server-side-encryption-aws-kms-key-id"


def test_an_archived_object_is_not_blamed_on_the_keys(s3, proxy, link_outside):
    bucket = link_outside({"a": b"1"})
    proxy.faults["get"] = ["InvalidObjectState"]
    with pytest.raises(ClientError, match="The object is archived"):
        read(s3, bucket.name, "a")


def test_a_requester_pays_link_says_so_in_every_call(s3, proxy, link_outside):
    bucket = link_outside({"a": b"1"}, requester_pays=True, writable=True)
    s3.put_object(Bucket=bucket.name, Key="b")
    assert read(s3, bucket.name, "a") == b"1"
    assert {call.headers.get("x-amz-request-payer") for call in proxy.calls} == {"requester"}


def test_a_last_upload_waits_out_expired_keys(shed, minio, proxy, link_outside):
    bucket = link_outside(writable=True)
    proxy.faults["put"] = ["ExpiredToken"] * 2
    name = shed.run(SAVE, OutputDataConfig={"S3OutputPath": f"s3://{bucket.name}/"})
    assert keys_in(minio.s3, bucket.theirs) == [f"{name}/output/model.tar.gz"]


def test_a_sign_in_that_fails_is_an_outage(shed, proxy, tmp_path):
    (tmp_path / "config").write_text("[profile lapsed]\ncredential_process = false\n")
    link = {"type": "outside", "bucket": "a", "endpoint_url": proxy.url, "profile": "lapsed"}
    link["config_file"] = str(tmp_path / "config")
    with pytest.raises(ServiceError, match="Renew the profile's sign-in") as refusal:
        shed.connection.call_api("PUT", "/_trainshed/link", {"bucket": unique()}, link)
    assert refusal.value.code == "Unavailable"


def test_another_store_is_not_sent_a_kms_key_of_aws(shed, proxy, link_outside):
    output = {"S3OutputPath": f"s3://{link_outside(writable=True).name}/", "KmsKeyId": "alias/models"}
    shed.run(SAVE, OutputDataConfig=output)
    assert [KMS_HEADER in call.headers for call in proxy.calls if call.operation == "put"] == [False]


@pytest.mark.parametrize(
    ("key", "sent"), [("out/job/output/model.tar.gz", "alias/models"), ("outside", None)]
)
def test_results_that_go_to_aws_carry_the_jobs_kms_key(tmp_path, key, sent):
    """Only the headers are looked at: no call is made."""
    link = LinkedOutside(
        "lake", OutsideLink(bucket="lake", keys=OutsideKeys(KEY_ID, SECRET), config_file=os.devnull), tmp_path
    )
    spec = parse(OutputDataConfig={"S3OutputPath": "s3://lake/out", "KmsKeyId": "alias/models"}).spec
    objects = SimpleNamespace(links={"lake": link})
    ledger = SimpleNamespace(unfinished={"id": SimpleNamespace(spec=spec)})
    caller = SimpleNamespace(kind=KeyKind.JOB, name="id")

    message = asyncio.run(
        with_output_encryption(objects, ledger, caller, Message("PUT", f"/lake/{key}", [], {}))
    )

    assert message.headers.get(KMS_HEADER) == sent
