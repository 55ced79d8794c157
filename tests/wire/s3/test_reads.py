import random
from datetime import timedelta

import pytest

from support.s3 import MIB, new_bucket, read, refused, send_signed

CONTENT = random.Random(0).randbytes(MIB)


@pytest.fixture(scope="module")
def stored(s3):
    bucket = new_bucket(s3)
    s3.put_object(Bucket=bucket, Key="a", Body=CONTENT)
    return {"Bucket": bucket, "Key": "a"}


@pytest.mark.parametrize(
    ("header", "start", "stop"),
    [
        ("0-0", 0, 1),
        ("5-9", 5, 10),
        ("7-", 7, MIB),
        ("-3", MIB - 3, MIB),
        ("-9999999", 0, MIB),
        ("9-9999999", 9, MIB),
    ],
)
def test_range_gives_those_bytes_and_no_checksum(s3, stored, header, start, stop):
    answer = s3.get_object(**stored, Range=f"bytes={header}")
    assert answer["Body"].read() == CONTENT[start:stop]
    assert answer["ContentRange"] == f"bytes {start}-{stop - 1}/{MIB}"
    assert answer["ResponseMetadata"]["HTTPStatusCode"] == 206
    assert "ChecksumCRC32" not in answer
    assert s3.head_object(**stored, Range=f"bytes={header}")["ContentLength"] == stop - start


@pytest.mark.parametrize("header", ["bytes=9-5", "bytes=0-1,5-6", "lines=1-2", "bytes=-"])
def test_malformed_range_gives_the_whole_object(s3, stored, header):
    assert s3.get_object(**stored, Range=header)["Body"].read() == CONTENT


@pytest.mark.parametrize("header", [f"bytes={MIB}-", "bytes=-0"])
def test_range_past_the_end_is_refused(s3, stored, header):
    with refused("InvalidRange"):
        s3.get_object(**stored, Range=header)


def test_resumed_download_of_a_changed_object_starts_again(shed, stored):
    headers = {"Range": "bytes=5-", "If-Range": '"older"'}
    assert send_signed(shed, "GET", f"/{stored['Bucket']}/a", headers=headers).body == CONTENT


def test_conditions_follow_aws(s3, stored):
    head = s3.head_object(**stored)
    etag, now, before = head["ETag"], head["LastModified"], head["LastModified"] - timedelta(seconds=1)
    for holds in (
        {"IfMatch": etag, "IfUnmodifiedSince": before},
        {"IfMatch": f'"other", {etag}'},
        {"IfNoneMatch": '"other"', "IfModifiedSince": now},
        {"IfModifiedSince": before},
        {"IfUnmodifiedSince": now},
    ):
        assert s3.head_object(**stored, **holds)["ETag"] == etag
    for fails in ({"IfMatch": '"other"'}, {"IfUnmodifiedSince": before}):
        with refused("PreconditionFailed"):
            s3.get_object(**stored, **fails)
    for known in ({"IfNoneMatch": etag, "IfModifiedSince": before}, {"IfModifiedSince": now}):
        with refused("304"):
            s3.get_object(**stored, **known)


def test_response_headers_can_be_overridden_but_not_split(s3, stored):
    answer = s3.head_object(**stored, ResponseContentType="text/csv", ResponseCacheControl="no-store")
    assert (answer["ContentType"], answer["CacheControl"]) == ("text/csv", "no-store")
    with refused("InvalidArgument"):
        s3.get_object(**stored, ResponseContentDisposition="a\r\nSet-Cookie: b")


def test_missing_key_is_a_plain_404(s3, stored):
    with refused("404"):
        s3.head_object(Bucket=stored["Bucket"], Key="missing")
    with pytest.raises(s3.exceptions.NoSuchKey):
        s3.get_object(Bucket=stored["Bucket"], Key="missing")


def test_download_in_progress_outlives_its_object(endpoint):
    s3 = endpoint.client("s3")
    bucket = new_bucket(s3)
    s3.put_object(Bucket=bucket, Key="a", Body=CONTENT * 24)
    download = s3.get_object(Bucket=bucket, Key="a")["Body"]

    s3.put_object(Bucket=bucket, Key="a", Body=b"new")
    endpoint.run(endpoint.store.objects.janitor.sweep(dry_run=False, abandoned_upload_age_s=0))

    assert len(endpoint.files()) == 1
    assert download.read() == CONTENT * 24
    assert read(s3, bucket, "a") == b"new"


def test_file_changed_behind_the_store_is_not_served(endpoint):
    s3 = endpoint.client("s3")
    bucket = new_bucket(s3)
    s3.put_object(Bucket=bucket, Key="a", Body=b"whole")
    endpoint.files()[0].write_bytes(b"cut")
    with refused("InternalError", "changed on the disk"):
        read(s3, bucket, "a")
