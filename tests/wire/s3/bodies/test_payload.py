import base64
import errno
import hashlib
import io
import re
import zlib

import pytest
from botocore.httpchecksum import AwsChunkedWrapper, Crc32Checksum

from support import s3 as raw
from support.components import needs_current_botocore
from support.s3 import MIB, keys_in, new_bucket, read, refused, send_signed
from support.waiting import wait_until
from trainshed.store.objects.blobs import BlobWriter
from trainshed.wire.http import body

# The published check values, for the content 123456789.
CHECKS = {
    "CRC32": "cbf43926",
    "CRC32C": "e3069283",
    "CRC64NVME": "ae8b14860a799888",
    "SHA1": hashlib.sha1(b"123456789").hexdigest(),
    "SHA256": hashlib.sha256(b"123456789").hexdigest(),
    "SHA512": hashlib.sha512(b"123456789").hexdigest(),
}
CONTENT = bytes(range(256)) * 9000
CRC32 = base64.b64encode(zlib.crc32(CONTENT).to_bytes(4, "big")).decode()
CHUNKED = {
    "Content-Encoding": "gzip,aws-chunked",
    "X-Amz-Trailer": "x-amz-checksum-crc32",
    "X-Amz-Decoded-Content-Length": str(len(CONTENT)),
}


@pytest.mark.parametrize("algorithm", CHECKS)
@needs_current_botocore
def test_checksum_is_verified_and_given_back(s3, bucket, algorithm):
    name, value = f"Checksum{algorithm}", base64.b64encode(bytes.fromhex(CHECKS[algorithm])).decode()
    assert s3.put_object(Bucket=bucket, Key="a", Body=b"123456789", **{name: value})[name] == value
    with refused("BadDigest"):
        s3.put_object(Bucket=bucket, Key="a", Body=b"damaged", **{name: value})

    head = s3.head_object(Bucket=bucket, Key="a", ChecksumMode="ENABLED")
    assert (head[name], head["ChecksumType"], head["ContentLength"]) == (value, "FULL_OBJECT", 9)
    s3.put_object(Bucket=bucket, Key="b", Body=b"123456789")
    copied = s3.copy_object(Bucket=bucket, Key="c", CopySource=f"{bucket}/b", ChecksumAlgorithm=algorithm)
    assert copied["CopyObjectResult"][name] == value


@pytest.mark.parametrize(
    ("headers", "payload", "code"),
    [
        ({"Content-MD5": base64.b64encode(bytes(16)).decode()}, None, "BadDigest"),
        ({"Content-MD5": "short"}, None, "InvalidDigest"),
        ({"x-amz-checksum-crc32": "not base64"}, None, "InvalidRequest"),
        ({"x-amz-checksum-xxhash64": "AAAAAAAAAAA="}, None, "NotImplemented"),
        ({}, hashlib.sha256(b"another body").hexdigest(), "XAmzContentSHA256Mismatch"),
        ({}, "nonsense", "InvalidArgument"),
    ],
)
def test_body_that_is_not_as_declared_is_not_stored(shed, s3, bucket, headers, payload, code):
    assert send_signed(shed, "PUT", f"/{bucket}/a", b"x", headers, payload=payload).code == code
    assert keys_in(s3, bucket) == []


def test_aws_chunked_body_with_a_trailer(shed, s3, bucket):
    framed = AwsChunkedWrapper(io.BytesIO(CONTENT), Crc32Checksum, "x-amz-checksum-crc32").read()

    def put(content, **headers):
        payload = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
        return send_signed(shed, "PUT", f"/{bucket}/a", content, CHUNKED | headers, payload=payload)

    assert put(framed.replace(b"\x05", b"\x06", 1)).code == "BadDigest"
    assert put(framed[:MIB]).code == "IncompleteBody"
    assert put(framed, **{"X-Amz-Decoded-Content-Length": "5"}).code == "IncompleteBody"
    assert put(framed.rpartition(b"x-amz-checksum")[0]).code == "MalformedTrailerError"
    assert keys_in(s3, bucket) == []

    assert put(framed).status == 200
    answer = s3.get_object(Bucket=bucket, Key="a")
    assert (answer["Body"].read(), answer["ContentEncoding"], answer["ChecksumCRC32"]) == (
        CONTENT,
        "gzip",
        CRC32,
    )


def test_signed_chunks_are_checked_one_by_one(shed, s3, bucket):
    payload = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"
    headers = raw.signed_headers(shed, "PUT", f"/{bucket}/a", CHUNKED, payload=payload)
    scope, seed = re.search(r"/(\S+), .*Signature=(\w+)", headers["Authorization"]).groups()
    framed = raw.signed_chunks(
        [CONTENT[:70_000], CONTENT[70_000:]],
        f"x-amz-checksum-crc32:{CRC32}".encode(),
        secret=shed.connection.secret,
        timestamp=headers["X-Amz-Date"],
        scope=scope,
        seed=seed,
    )
    url = f"{shed.endpoint}/{bucket}/a"
    assert raw.send("PUT", url, framed.replace(b"\x05", b"\x06", 1), headers).code == "SignatureDoesNotMatch"
    assert raw.send("PUT", url, framed, headers).status == 200
    assert read(s3, bucket, "a") == CONTENT


@pytest.mark.parametrize(
    ("target", "size", "first_line"),
    [("{}/a", 0, b"100"), ("{}/a", 9, b"100"), ("not-made/a", 9, b"404"), ("{}/a", 6 << 30, b"400")],
)
def test_body_is_asked_for_only_when_it_is_wanted(shed, bucket, target, size, first_line):
    target = "/" + target.format(bucket)
    headers = raw.signed_headers(shed, "PUT", target, payload="UNSIGNED-PAYLOAD")
    with raw.send_head(
        shed, "PUT", target, headers | {"Expect": "100-continue", "Content-Length": str(size)}
    ) as c:
        answer = c.recv(4096)
    assert answer.split()[1] == first_line
    assert first_line == b"100" or b"Connection: close" in answer


@pytest.mark.parametrize("fault", ["cut", "stalled"])
def test_broken_upload_leaves_the_old_object_and_no_file(endpoint, monkeypatch, fault):
    s3 = endpoint.client("s3")
    bucket = new_bucket(s3)
    s3.put_object(Bucket=bucket, Key="a", Body=b"old")
    headers = raw.signed_headers(endpoint, "PUT", f"/{bucket}/a", payload="UNSIGNED-PAYLOAD")

    with raw.send_head(
        endpoint, "PUT", f"/{bucket}/a", headers | {"Content-Length": str(9 * MIB)}
    ) as connection:
        connection.sendall(CONTENT)
        wait_until(lambda: len(endpoint.files()) == 2)
        assert (
            endpoint.run(endpoint.store.objects.janitor.sweep(dry_run=False, abandoned_upload_age_s=0)) == 0
        )
        if fault == "stalled":
            monkeypatch.setattr(body, "IDLE_TIMEOUT_S", 0.05)
            connection.sendall(b"a little more")
            assert connection.recv(4096).split()[1] == b"400"

    wait_until(lambda: len(endpoint.files()) == 1)
    assert read(s3, bucket, "a") == b"old"


@pytest.mark.parametrize(
    ("error", "code"), [(OSError(errno.ENOSPC, "full"), "InsufficientStorage"), (KeyError(), "InternalError")]
)
def test_failed_write_is_reported_and_leaves_nothing(endpoint, monkeypatch, caplog, error, code):
    s3 = endpoint.client("s3")
    bucket = new_bucket(s3)

    def fail(_draft):
        raise error

    with monkeypatch.context() as patch, refused(code):
        patch.setattr(BlobWriter, "finish", fail)
        s3.put_object(Bucket=bucket, Key="a", Body=CONTENT)

    assert (keys_in(s3, bucket), endpoint.files()) == ([], [])
    assert [r.levelname for r in caplog.records if r.name == "trainshed.wire.http.errors"] == ["ERROR"]
    s3.put_object(Bucket=bucket, Key="a", Body=CONTENT)
    assert read(s3, bucket, "a") == CONTENT
