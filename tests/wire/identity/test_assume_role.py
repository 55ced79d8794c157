"""Credentials from AssumeRole have the rights of the key that asked, and end with it."""

import json
import urllib.request

import boto3
import pytest
from botocore.config import Config
from hypothesis import given
from hypothesis import strategies as st

from support.s3 import refused
from support.shed import BUCKET, unique
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.protocol.signatures import temporary_keys
from trainshed.protocol.signatures import verify as sigv4
from trainshed.protocol.signatures.temporary_keys import RoleSession
from trainshed.wire.http import auth

ROLE = "arn:aws:iam::123456789012:role/team/Trainer"


def client(shed, name, *key, **config):
    session = boto3.Session(*key, region_name="us-east-1")
    return session.client(name, endpoint_url=shed.endpoint, config=Config(proxies={}, **config))


def assume(sts, **fields):
    given = sts.assume_role(**{"RoleArn": ROLE, "RoleSessionName": "nightly", **fields})["Credentials"]
    return given["AccessKeyId"], given["SecretAccessKey"], given["SessionToken"]


def test_an_assumed_role_is_the_callers_identity_and_can_presign(shed):
    key = assume(shed.client("sts"))
    identity = client(shed, "sts", *key).get_caller_identity()
    assert identity["Arn"] == "arn:aws:sts::123456789012:assumed-role/Trainer/nightly"
    place = {"Bucket": BUCKET, "Key": unique()}
    client(shed, "s3", *key).put_object(**place, Body=b"rows")
    for version in ("s3", "s3v4"):
        url = client(shed, "s3", *key, signature_version=version).generate_presigned_url("get_object", place)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
            assert answer.read() == b"rows"


def test_it_has_only_the_rights_of_the_key_that_asked_and_ends_with_it(shed):
    name = unique("key")
    reader = json.loads(shed.cli("keys", "create", name, "--read-only", "--json").stdout)["key"].split(":")
    first = assume(client(shed, "sts", *reader))
    chained = assume(client(shed, "sts", *first), DurationSeconds=7200)
    assert temporary_keys.read_token(chained[2]).expires_at == temporary_keys.read_token(first[2]).expires_at
    for key in (first, chained):
        client(shed, "s3", *key).list_objects_v2(Bucket=BUCKET, MaxKeys=1)
        with refused("AccessDenied", "read-only"):
            client(shed, "s3", *key).put_object(Bucket=BUCKET, Key="no", Body=b"")

    shed.cli("keys", "revoke", name, check=True)

    for key in (first, chained):
        with refused("InvalidAccessKeyId"):
            client(shed, "s3", *key).list_buckets()


def test_it_needs_its_own_token_before_that_expires(shed):
    access_key_id, secret, _ = assume(shed.client("sts"))
    with refused("InvalidClientTokenId", "session token"):
        client(shed, "sts", access_key_id, secret).get_caller_identity()
    another = RoleSession("Trainer", "nightly", 2**40)
    with refused("SignatureDoesNotMatch"):
        client(shed, "sts", access_key_id, secret, another.token).get_caller_identity()
    past = RoleSession("Trainer", "nightly", 1)
    its_secret = temporary_keys.temporary_secret(shed.connection.secret, past)
    with refused("ExpiredToken"):
        client(shed, "s3", access_key_id, its_secret, past.token).list_buckets()


def test_it_cannot_use_the_routes_that_give_out_keys(shed):
    access_key_id, secret, token = assume(shed.client("sts"))
    connection = Connection(shed.endpoint, access_key_id, secret, "us-east-1")
    with pytest.raises(ServiceError, match="only AWS's APIs"):
        connection.request("trainshed", "GET", "/_trainshed/keys", headers={"X-Amz-Security-Token": token})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"RoleArn": "arn:aws:iam::123456789012:user/someone"}, "RoleArn"),
        ({"RoleSessionName": "two words"}, "RoleSessionName"),
        ({"DurationSeconds": 43201}, "DurationSeconds"),
        ({"Policy": "{}"}, "session policies"),
        ({"PolicyArns": [{"arn": "arn:aws:iam::aws:policy/ReadOnlyAccess"}]}, "session policies"),
    ],
)
def test_a_request_that_cannot_be_honoured_is_refused(shed, fields, message):
    with refused("ValidationError", message):
        assume(shed.client("sts"), **fields)


@given(st.text())
def test_any_other_token_is_refused(token):
    claim = sigv4.SignatureFields(
        access_key_id="A" * 20 + "TEMP", signature="", service="s3", session_token=token
    )
    with pytest.raises(sigv4.SignatureError):
        auth.role_session_of(claim)
