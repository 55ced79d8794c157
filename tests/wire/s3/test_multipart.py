import base64
import hashlib
import io
import random
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from aiohttp import web

from support.s3 import MIB, keys_in, new_bucket, read, refused, upload_parts
from support.waiting import wait_until
from trainshed.store.objects.blobs import BlobWriter
from trainshed.wire.s3 import request

PARTS = [random.Random(1).randbytes(5 * MIB), b"the end"]
WHOLE = b"".join(PARTS)


def result(answer):
    return {name: value for name, value in answer.items() if name != "ResponseMetadata"}


def ids(arguments):
    return {name: arguments[name] for name in ("Bucket", "Key", "UploadId")}


@pytest.fixture
def held_join(endpoint, monkeypatch):
    """A Complete that has started to join its parts, and goes on when `release` is set."""
    s3 = endpoint.client("s3")
    arguments = upload_parts(s3, new_bucket(s3), "a", PARTS)
    started, release, link = threading.Event(), threading.Event(), BlobWriter.link_or_copy

    def link_when_released(draft, source):
        started.set()
        release.wait(120)
        link(draft, source)

    monkeypatch.setattr(BlobWriter, "link_or_copy", link_when_released)
    monkeypatch.setattr(request, "KEEP_ALIVE_EVERY_S", 0.01)
    answering = threading.Event()
    write = web.StreamResponse.write

    async def write_and_tell(response, data):
        answering.set()
        await write(response, data)

    monkeypatch.setattr(web.StreamResponse, "write", write_and_tell)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(s3.complete_multipart_upload, **arguments)
        wait_until(lambda: started.is_set() and answering.is_set())
        yield SimpleNamespace(s3=s3, arguments=arguments, answer=answer, release=release)
        release.set()


def test_managed_transfers_round_trip(s3, bucket):
    content, downloaded = WHOLE * 2, io.BytesIO()
    s3.upload_fileobj(io.BytesIO(content), bucket, "a", ExtraArgs={"Metadata": {"step": "7"}})
    s3.copy({"Bucket": bucket, "Key": "a"}, bucket, "copy")
    s3.download_fileobj(bucket, "copy", downloaded)

    assert downloaded.getvalue() == read(s3, bucket, "a") == content
    md5s = hashlib.md5(content[: 8 * MIB]).digest() + hashlib.md5(content[8 * MIB :]).digest()
    head = s3.head_object(Bucket=bucket, Key="a")
    assert (head["ETag"], head["Metadata"]) == (f'"{hashlib.md5(md5s).hexdigest()}-2"', {"step": "7"})


def test_complete_can_be_repeated_at_once_and_later(s3, bucket):
    arguments = upload_parts(s3, bucket, "a\x01", PARTS, algorithm="CRC32")
    assert keys_in(s3, bucket) == []

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: result(s3.complete_multipart_upload(**arguments)), range(4)))
    assert answers == [answers[0]] * 4
    assert read(s3, bucket, "a\x01") == WHOLE

    s3.put_object(Bucket=bucket, Key="a\x01", Body=b"newer")
    assert result(s3.complete_multipart_upload(**arguments, IfNoneMatch="*")) == answers[0]
    assert read(s3, bucket, "a\x01") == b"newer"
    arguments["MultipartUpload"]["Parts"].pop()
    with refused("NoSuchUpload", "another list of parts"):
        s3.complete_multipart_upload(**arguments)


def test_slow_complete_keeps_its_connection_and_its_parts(endpoint, held_join):
    assert endpoint.run(endpoint.store.objects.janitor.sweep(dry_run=False, abandoned_upload_age_s=0)) == 0
    held_join.release.set()
    assert held_join.answer.result()["ETag"].endswith('-2"')
    assert read(held_join.s3, held_join.arguments["Bucket"], "a") == WHOLE


def test_abort_during_a_complete_wins(endpoint, held_join):
    held_join.s3.abort_multipart_upload(**ids(held_join.arguments))
    held_join.release.set()
    with refused("NoSuchUpload", "aborted"):
        held_join.answer.result()
    endpoint.run(endpoint.store.objects.janitor.sweep(dry_run=False, abandoned_upload_age_s=0))
    assert endpoint.files() == []


def test_refused_complete_leaves_the_upload_open(s3, bucket):
    arguments = upload_parts(s3, bucket, "a", [*PARTS, b"more"])
    first, second, third = arguments["MultipartUpload"]["Parts"]
    s3.put_object(Bucket=bucket, Key="a", Body=b"old")
    for parts, options, code in [
        ([], {}, "MalformedXML"),
        ([second, first], {}, "InvalidPartOrder"),
        ([first, {**second, "ETag": first["ETag"]}], {}, "InvalidPart"),
        ([first, {**second, "PartNumber": 9}], {}, "InvalidPart"),
        ([first, {**second, "ChecksumCRC32": "AAAAAA=="}], {}, "InvalidPart"),
        ([first, second, third], {}, "EntityTooSmall"),
        ([first, second], {"MpuObjectSize": 5}, "InvalidRequest"),
        ([first, second], {"ChecksumCRC32": "AAAAAA=="}, "BadDigest"),
        ([first, second], {"IfNoneMatch": "*"}, "PreconditionFailed"),
        ([first, second], {"Key": "another"}, "NoSuchUpload"),
    ]:
        with refused(code):
            s3.complete_multipart_upload(**{**arguments, "MultipartUpload": {"Parts": parts}, **options})
    assert read(s3, bucket, "a") == b"old"

    s3.complete_multipart_upload(**ids(arguments), MultipartUpload={"Parts": [first, third]})
    assert read(s3, bucket, "a") == PARTS[0] + b"more"


def test_parts_are_replaced_listed_and_aborted(s3, bucket):
    upload = ids(upload_parts(s3, bucket, "a", [b"1", b"22", b"333"]))
    s3.upload_part(**upload, PartNumber=2, Body=b"4444")
    pages = s3.get_paginator("list_parts").paginate(**upload, PaginationConfig={"PageSize": 2})
    assert [[part["Size"] for part in page["Parts"]] for page in pages] == [[1, 4], [3]]
    with refused("InvalidArgument"):
        s3.upload_part(**upload, PartNumber=10_001)

    for _ in range(2):
        s3.abort_multipart_upload(**upload)
    assert "Uploads" not in s3.list_multipart_uploads(Bucket=bucket)
    with refused("NoSuchUpload"):
        s3.upload_part(**upload, PartNumber=1, Body=b"late")


def test_full_object_checksum_is_that_of_the_content(s3, bucket):
    crc32 = base64.b64encode(zlib.crc32(WHOLE).to_bytes(4, "big")).decode()
    arguments = upload_parts(s3, bucket, "a", PARTS, algorithm="CRC32", ChecksumType="FULL_OBJECT")
    s3.complete_multipart_upload(**arguments, ChecksumCRC32=crc32, ChecksumType="FULL_OBJECT")
    answer = s3.get_object(Bucket=bucket, Key="a")
    assert (answer["Body"].read(), answer["ChecksumCRC32"]) == (WHOLE, crc32)


def test_composite_checksum_and_parts_can_be_read_back(s3, bucket):
    digests = [hashlib.sha256(part).digest() for part in PARTS]
    composite = base64.b64encode(hashlib.sha256(b"".join(digests)).digest()).decode() + "-2"
    arguments = upload_parts(s3, bucket, "a", PARTS, algorithm="SHA256")
    with refused("InvalidRequest", "same ChecksumAlgorithm"):
        s3.upload_part(**ids(arguments), PartNumber=3, Body=b"x", ChecksumAlgorithm="CRC32")
    assert s3.complete_multipart_upload(**arguments)["ChecksumSHA256"] == composite

    second = s3.get_object(Bucket=bucket, Key="a", PartNumber=2)
    assert (second["Body"].read(), second["PartsCount"]) == (PARTS[1], 2)
    assert second["ChecksumSHA256"] == base64.b64encode(digests[1]).decode()
    with refused("InvalidPartNumber"):
        s3.get_object(Bucket=bucket, Key="a", PartNumber=3)
    facts = s3.get_object_attributes(Bucket=bucket, Key="a", ObjectAttributes=["ObjectParts", "ObjectSize"])
    assert [part["Size"] for part in facts["ObjectParts"]["Parts"]] == [5 * MIB, 7]
    assert facts["ObjectSize"] == len(WHOLE)


def test_part_is_copied_from_a_range(s3, bucket):
    s3.put_object(Bucket=bucket, Key="source", Body=b"0123456789")
    upload = ids(upload_parts(s3, bucket, "a", []))
    copy = {**upload, "PartNumber": 1, "CopySource": f"{bucket}/source"}
    with refused("InvalidArgument"):
        s3.upload_part_copy(**copy, CopySourceRange="bytes=2-10")
    etag = s3.upload_part_copy(**copy, CopySourceRange="bytes=2-4")["CopyPartResult"]["ETag"]
    s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": [{"PartNumber": 1, "ETag": etag}]})
    assert read(s3, bucket, "a") == b"234"


def test_a_part_is_read_and_listed_with_its_checksum_and_the_objects_type(endpoint):
    s3 = endpoint.client("s3")
    place = {"Bucket": new_bucket(s3), "Key": "a"}
    upload = {
        **place,
        "UploadId": s3.create_multipart_upload(**place, ChecksumAlgorithm="SHA256")["UploadId"],
    }
    sent = s3.upload_part(**upload, PartNumber=1, Body=b"rows", ChecksumAlgorithm="SHA256")
    part = {"PartNumber": 1, "ChecksumSHA256": sent["ChecksumSHA256"]}
    s3.complete_multipart_upload(**upload, MultipartUpload={"Parts": [{**part, "ETag": sent["ETag"]}]})

    got = s3.get_object(**place, PartNumber=1, ChecksumMode="ENABLED")
    assert (got["ChecksumSHA256"], got["ChecksumType"]) == (sent["ChecksumSHA256"], "COMPOSITE")
    listed = s3.get_object_attributes(**place, ObjectAttributes=["ObjectParts"])["ObjectParts"]
    assert (listed["Parts"], listed["IsTruncated"], listed["MaxParts"]) == (
        [{**part, "Size": 4}],
        False,
        1000,
    )
