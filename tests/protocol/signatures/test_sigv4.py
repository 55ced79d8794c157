import hashlib
import time
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest
from botocore.auth import HmacV1QueryAuth, S3SigV4Auth, S3SigV4QueryAuth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from trainshed.protocol.signatures import sign as signing
from trainshed.protocol.signatures import verify as sigv4
from trainshed.protocol.signatures.verify import Message, SignatureError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
CREDENTIALS = Credentials("SHEDKEY", "secret")
BODY_SHA256 = hashlib.sha256(b"body").hexdigest()
SIGNERS = {
    "s3": S3SigV4Auth(CREDENTIALS, "s3", "eu-west-1"),
    "logs": SigV4Auth(CREDENTIALS, "logs", "eu-west-1"),
    "presigned": S3SigV4QueryAuth(CREDENTIALS, "s3", "eu-west-1", expires=3600),
    "version 2": HmacV1QueryAuth(CREDENTIALS, expires=3600),
}

texts = st.text(st.characters(codec="utf-8"), max_size=8)
paths = texts.map(lambda text: f"/bucket/k{quote(text, safe='')}")
queries = st.dictionaries(st.sampled_from(["prefix", "uploadId", "a", "a-b", "A", "é"]), texts.filter(bool))
header_values = st.text(" ab,;=é", max_size=8).map(str.strip)


def signed_by_botocore(signer, path="/bucket/key", query=None, value="v"):
    url = f"http://localhost:9000{path}?{urlencode(query or {}, quote_via=quote)}"
    is_presigned = signer in ("presigned", "version 2")
    request = AWSRequest("PUT", url, headers={"x-amz-meta-m": value}, data=None if is_presigned else b"body")
    SIGNERS[signer].add_auth(request)
    sent = urlsplit(request.url)
    headers = {"host": sent.netloc, **{name.lower(): text for name, text in request.headers.items()}}
    return Message("PUT", sent.path, parse_qsl(sent.query, keep_blank_values=True), headers)


def check(message, secret="secret"):
    claim = sigv4.read_claim(message)
    sigv4.verify(message, claim, secret, signing.UNSIGNED_PAYLOAD if claim.presigned else BODY_SHA256)
    return claim


@seeded
@given(st.sampled_from(list(SIGNERS)), paths, queries, header_values)
def test_what_botocore_signs_is_accepted_and_no_change_to_it(signer, path, query, value):
    message = signed_by_botocore(signer, path, query, value)
    assert check(message).access_key_id == "SHEDKEY"
    for changed in (
        replace(message, method="DELETE"),
        replace(message, url_path=message.url_path + "x"),
        replace(message, query=[*message.query, ("tagging", "")]),
        replace(message, headers={**message.headers, "x-amz-meta-m": value + "x"}),
        replace(message, headers={**message.headers, "x-amz-copy-source": "other/key"}),
    ):
        with pytest.raises(SignatureError):
            check(changed)
    with pytest.raises(SignatureError, match="does not match"):
        check(message, "another secret")


@seeded
@given(st.sampled_from(["s3", "logs"]), paths, queries, header_values)
def test_our_signature_is_botocores(service, path, query, value):
    headers = signing.sign(
        "PUT",
        path,
        query,
        {"X-Amz-Meta-M": value},
        host="localhost:9000",
        payload_sha256=BODY_SHA256,
        service=service,
        region="eu-west-1",
        access_key_id="SHEDKEY",
        secret="secret",
    )
    ours = headers.pop("Authorization").rpartition("=")[2]
    request = AWSRequest("PUT", f"http://localhost:9000{path}", headers=headers, params=query)
    request.context["timestamp"] = headers["X-Amz-Date"]
    oracle = SIGNERS[service]
    assert ours == oracle.signature(
        oracle.string_to_sign(request, oracle.canonical_request(request)), request
    )


@seeded
@given(st.sampled_from(["authorization", "x-amz-date"]), st.integers(0, 200), st.integers(0, 9), st.text())
def test_damaged_header_is_refused_or_means_the_same(name, start, length, inserted):
    message = signed_by_botocore("s3")
    text = message.headers[name]
    damaged = replace(
        message, headers={**message.headers, name: text[:start] + inserted + text[start + length :]}
    )
    try:
        claim = check(damaged)
    except SignatureError:
        return
    assert replace(claim, access_key_id="SHEDKEY") == check(message)


@seeded
@given(st.sampled_from(["presigned", "version 2"]), st.data())
def test_no_parameter_of_a_presigned_url_can_be_changed(signer, data):
    message = signed_by_botocore(signer)
    query = dict(message.query)
    name = data.draw(
        st.sampled_from([name for name in query if name not in ("AWSAccessKeyId", "x-amz-meta-m")])
    )
    query[name] += data.draw(texts.filter(bool))
    with pytest.raises(SignatureError):
        check(replace(message, query=list(query.items())))


@pytest.mark.parametrize(
    ("signer", "later_s", "code"),
    [
        ("s3", 600, None),
        ("s3", -600, None),
        ("s3", 1200, "RequestTimeTooSkewed"),
        ("s3", -1200, "RequestTimeTooSkewed"),
        ("presigned", 3000, None),
        ("presigned", 3700, "AccessDenied"),
        ("presigned", -1200, "RequestTimeTooSkewed"),
        ("version 2", 3000, None),
        ("version 2", 3700, "AccessDenied"),
    ],
)
def test_signature_is_good_for_a_while(signer, later_s, code):
    refusal = None
    try:
        sigv4.check_time(check(signed_by_botocore(signer)), now=time.time() + later_s)
    except SignatureError as error:
        refusal = error.code
    assert refusal == code
