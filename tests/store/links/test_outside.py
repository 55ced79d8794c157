"""A bucket on a real MinIO, as S3 clients see it through a link."""

import io
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.config import Config

from support.endpoint import running_endpoint
from support.machines.minio import KEY_ID, SECRET
from support.s3 import MIB, keys_in, new_bucket, read, refused, upload_parts
from support.waiting import wait_until
from trainshed.model.data.bucket_link import OutsideKeys, OutsideLink
from trainshed.wire.s3 import linked

LARGE = random.Random(1).randbytes(9 * MIB)


@pytest.fixture(scope="module")
def s3(shed):
    """It never retries, so that what succeeds is the service's doing."""
    return client_of(shed)


def client_of(server, **options):
    session = boto3.Session(
        server.connection.access_key_id, server.connection.secret, region_name="us-east-1"
    )
    config = Config(proxies={}, retries={"total_max_attempts": 1}, **options)
    return session.client("s3", endpoint_url=server.endpoint, config=config)


def cached_bytes(bucket):
    return sum(path.stat().st_size for path in bucket.cache.iterdir())


def test_reads_are_cached_until_the_etag_changes(s3, minio, proxy, link_outside):
    bucket = link_outside({"a b+é": b"first", "large": LARGE, "empty": b""})
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: read(s3, bucket.name, "large"), range(3))) == [LARGE] * 3
    s3.download_fileobj(bucket.name, "large", downloaded := io.BytesIO())
    assert downloaded.getvalue() == LARGE
    assert [read(s3, bucket.name, key) for key in ("a b+é", "a b+é", "empty")] == [b"first", b"first", b""]
    assert proxy.statuses("get") == [206] * 4

    minio.s3.put_object(Bucket=bucket.theirs, Key="a b+é", Body=b"newer")
    assert read(s3, bucket.name, "a b+é") == b"newer"
    minio.s3.delete_object(Bucket=bucket.theirs, Key="large")
    with refused("NoSuchKey"):
        read(s3, bucket.name, "large")


def test_a_range_fetches_only_its_block(s3, proxy, link_outside):
    bucket = link_outside({"large": LARGE})
    assert [read(s3, bucket.name, "large", Range=f"bytes=-{n}") for n in (8, 99)] == [LARGE[-8:], LARGE[-99:]]
    assert len(proxy.statuses("get")) == 1


def test_the_cache_keeps_to_its_limit_and_drops_the_least_recently_used(s3, proxy, link_outside):
    files = {key: key.encode() * 100 for key in "abc"} | {"over": bytes(251)}
    bucket = link_outside(files, cache_bytes=250)
    for key in ("a", "b", "a", "c", "over", "over", "a", "c", "b"):
        assert read(s3, bucket.name, key) == files[key]
        assert cached_bytes(bucket) <= 250
    fetched = [call.target.rpartition("/")[2] for call in proxy.calls if call.operation == "get"]
    assert fetched == ["a", "b", "c", "over", "over", "b"]


def test_a_damaged_or_removed_cache_only_costs_a_fetch(s3, link_outside):
    bucket = link_outside({"a": b"content"})
    for damage in (
        lambda: next(bucket.cache.iterdir()).write_bytes(b"con"),
        lambda: shutil.rmtree(bucket.cache),
    ):
        read(s3, bucket.name, "a")
        damage()
        assert read(s3, bucket.name, "a") == b"content"


def test_link_and_cache_outlive_the_service(new_shed, proxy, link_outside):
    shed = new_shed()
    bucket = link_outside({"a": b"1", "large": LARGE}, shed=shed)
    read(shed.client("s3"), bucket.name, "a")
    read(shed.client("s3"), bucket.name, "large", Range="bytes=-1")
    shed.cli("shutdown")
    shed.start()
    assert read(client_of(shed), bucket.name, "a") == b"1"
    assert (len(proxy.statuses("get")), cached_bytes(bucket)) == (2, 1)


@pytest.mark.parametrize("operation", ["list_objects", "list_objects_v2"])
def test_a_prefix_is_listed_as_a_bucket_and_never_left(s3, minio, link_outside, operation):
    inside = ["a", "b/1", "b/2", "c c+/1", "d"]
    bucket = link_outside(
        dict.fromkeys(["other", *(f"team/{key}" for key in inside)], b"1"), prefix="team/", writable=True
    )
    pages = s3.get_paginator(operation).paginate(
        Bucket=bucket.name, Delimiter="/", PaginationConfig={"PageSize": 1}
    )
    assert list(pages.search("[Contents[].Key, CommonPrefixes[].Prefix][]")) == ["a", "b/", "c c+/", "d"]
    assert keys_in(s3, bucket.name) == inside
    with refused("NoSuchKey"):
        read(s3, bucket.name, "../other")
    with refused("InvalidRequest", "could lead out"):
        s3.put_object(Bucket=bucket.name, Key="../other")
    s3.delete_object(Bucket=bucket.name, Key="../other")
    assert read(minio.s3, bucket.theirs, "other") == b"1"


def test_writes_go_through_only_when_asked(s3, minio, link_outside):
    closed, bucket = link_outside(), link_outside({"a": b"", "b": b""}, writable=True)
    with refused("AccessDenied", "read-only link"):
        s3.put_object(Bucket=closed.name, Key="a")
    assert keys_in(minio.s3, closed.theirs) == []

    details = {"Metadata": {"step": "7"}, "ContentType": "text/csv", "CacheControl": "no-cache"}
    etag = s3.put_object(Bucket=bucket.name, Key="new é", Body=b"1", Tagging="k=v", **details)["ETag"]
    s3.copy_object(Bucket=bucket.name, Key="copy", CopySource={"Bucket": bucket.name, "Key": "new é"})
    for client, name in ((minio.s3, bucket.theirs), (s3, bucket.name)):
        head = client.head_object(Bucket=name, Key="copy")
        assert {name: head[name] for name in [*details, "ETag"]} == {**details, "ETag": etag}
        assert client.get_object_tagging(Bucket=name, Key="copy")["TagSet"] == [{"Key": "k", "Value": "v"}]
    s3.delete_object(Bucket=bucket.name, Key="a")
    s3.delete_objects(Bucket=bucket.name, Delete={"Objects": [{"Key": "b"}, {"Key": "copy"}]})
    assert keys_in(minio.s3, bucket.theirs) == ["new é"]


def test_lost_replies_are_retried(s3, minio, proxy, link_outside):
    bucket = link_outside(writable=True)
    proxy.faults = {name: ["drop"] for name in ("put", "post", "part", "head", "list")} | {"get": ["cut"]}
    s3.put_object(Bucket=bucket.name, Key="small", Body=b"1")
    s3.upload_fileobj(io.BytesIO(LARGE), bucket.name, "large")
    assert keys_in(s3, bucket.name) == ["large", "small"]
    assert read(s3, bucket.name, "large") == read(minio.s3, bucket.theirs, "large") == LARGE
    assert not any(proxy.faults.values())


def test_no_such_upload_on_a_repeated_complete_is_checked_against_the_object(s3, minio, proxy, link_outside):
    bucket = link_outside(writable=True)
    arguments = upload_parts(s3, bucket.name, "checkpoint", [LARGE])
    proxy.faults["complete"] = ["drop"]
    etag = s3.complete_multipart_upload(**arguments)["ETag"]
    assert (proxy.statuses("complete"), proxy.statuses("part")) == ([200, 404], [200, 200])
    assert minio.s3.head_object(Bucket=bucket.theirs, Key="checkpoint")["ETag"] == etag
    assert s3.complete_multipart_upload(**arguments)["ETag"] == etag
    assert read(minio.s3, bucket.theirs, "checkpoint") == LARGE


def test_an_older_object_of_the_same_size_is_not_taken_for_the_upload(s3, minio, proxy, link_outside):
    bucket = link_outside(writable=True)
    s3.put_object(Bucket=bucket.name, Key="checkpoint", Body=bytes(len(LARGE)))
    arguments = upload_parts(s3, bucket.name, "checkpoint", [LARGE])
    proxy.faults["complete"] = ["NoSuchUpload"] * 3
    with refused("ServiceUnavailable", "did not arrive whole"):
        s3.complete_multipart_upload(**arguments)
    assert read(minio.s3, bucket.theirs, "checkpoint") == bytes(len(LARGE))

    s3.complete_multipart_upload(**arguments)
    assert read(minio.s3, bucket.theirs, "checkpoint") == LARGE
    assert "Uploads" not in minio.s3.list_multipart_uploads(Bucket=bucket.theirs, Prefix="checkpoint")


def test_the_stores_refusal_is_passed_on(s3, proxy, link_outside):
    bucket = link_outside({"a": b"1"}, writable=True)
    proxy.faults = {name: ["AccessDenied"] for name in ("get", "put", "delete")}
    for call in (s3.get_object, s3.put_object):
        with refused("AccessDenied", f"s3://{bucket.theirs}/ at .* answered"):
            call(Bucket=bucket.name, Key="a")
    answer = s3.delete_objects(Bucket=bucket.name, Delete={"Objects": [{"Key": "a"}]})
    assert [error["Code"] for error in answer["Errors"]] == ["AccessDenied"]


def test_a_store_that_hangs_holds_up_neither_other_calls_nor_a_shutdown(new_shed, proxy, link_outside):
    shed, released = new_shed(), threading.Event()
    hung, other = (link_outside({"a": b"1"}, shed=shed) for _ in range(2))
    s3 = client_of(shed, max_pool_connections=50)
    proxy.faults["list"] = [released] * 32
    with ThreadPoolExecutor(40) as pool:
        try:
            waiting = [pool.submit(keys_in, s3, hung.name) for _ in range(40)]
            wait_until(lambda: not proxy.faults["list"])
            s3.put_object(Bucket=new_bucket(s3), Key="a")
            assert read(s3, other.name, "a") == b"1"
            shed.run("print('trained')")
            assert not any(each.done() for each in waiting)
            assert shed.cli("shutdown").returncode == 0
            assert proxy.statuses("list") == [200, 200]
        finally:
            released.set()


def test_a_client_outwaits_its_own_timeout_while_the_store_is_slow(tmp_path, minio, proxy, monkeypatch):
    monkeypatch.setattr(linked, "INTERIM_EVERY_S", 0.1)  # Newer Pythons take only 100 such answers.
    theirs, released = new_bucket(minio.s3), threading.Event()
    link = OutsideLink(bucket=theirs, endpoint_url=proxy.url, keys=OutsideKeys(KEY_ID, SECRET), writable=True)
    with running_endpoint(tmp_path) as endpoint, ThreadPoolExecutor(1) as pool:
        objects = endpoint.store.objects
        endpoint.call(objects.create_bucket, "slow")
        endpoint.call(objects.links.add, objects.links.open("slow", link))
        proxy.faults["put"] = [released]
        put = pool.submit(client_of(endpoint, read_timeout=2).put_object, Bucket="slow", Key="a", Body=b"1")
        wait_until(lambda: not proxy.faults["put"])
        threading.Timer(2.2, released.set).start()
        assert put.result()["ETag"] == minio.s3.head_object(Bucket=theirs, Key="a")["ETag"]
        assert endpoint.files() == []
