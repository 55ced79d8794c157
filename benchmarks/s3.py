"""S3 through boto3, with its default checksums and signing."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from common import judge, peak_memory_mb, report, timed

from support.machines.minio import running_minio

BUCKET = "benchmark"
LARGE_BYTES = 256 << 20
SMALL_COUNT = 300


def transfers(shed):
    """A 256 MiB object, and objects of 1 KiB one after another, beside MinIO on the same disk."""
    large, small = os.urandom(LARGE_BYTES), os.urandom(1024)
    Path("source").write_bytes(large)
    keys = [f"small/{number}" for number in range(SMALL_COUNT)]
    megabytes, objects = (LARGE_BYTES / 1e6, "MB/s"), (SMALL_COUNT, "objects/s")
    cases = {
        "put_object": (lambda s3: s3.put_object(Bucket=BUCKET, Key="large", Body=large), megabytes),
        "get_object": (lambda s3: _get(s3, BUCKET, "large"), megabytes),
        "upload_file": (lambda s3: s3.upload_file("source", BUCKET, "parts"), megabytes),
        "download_file": (lambda s3: s3.download_file(BUCKET, "parts", "downloaded"), megabytes),
        "small put_object": (
            lambda s3: [s3.put_object(Bucket=BUCKET, Key=k, Body=small) for k in keys],
            objects,
        ),
        "small get_object": (lambda s3: [_get(s3, BUCKET, key) for key in keys], objects),
    }
    with running_minio(Path.cwd()) as minio:
        stores = {"trainshed": shed.client("s3"), "MinIO": minio.s3}
        for s3 in stores.values():
            s3.create_bucket(Bucket=BUCKET)
        for label, (work, (amount, unit)) in cases.items():
            rates = {name: [] for name in stores}
            for _ in range(7):
                for name, s3 in stores.items():
                    os.sync()
                    rates[name].append(
                        amount / timed(lambda work=work, s3=s3: work(s3), 1, 0, pause_s=0.3)[0]
                    )
            ours, theirs = (report(f"{label}, {name}", rates[name], unit) for name in stores)
            judge("Times MinIO's rate", ours / theirs, at_least=1)
    judge("The service's peak memory, MB", peak_memory_mb(shed.status()["pid"]), under=200)


def listings(shed):
    """Pages of a growing bucket, whose objects are only rows in the index: a listing reads no more."""
    s3, medians = shed.client("s3"), {}
    pages = {"1,000 keys": {"StartAfter": "50/"}, "100 folders": {"Delimiter": "/"}}
    for count in (100_000, 1_000_000):
        s3.create_bucket(Bucket=(bucket := f"listing-{count}"))
        with closing(sqlite3.connect(shed.home / "state.db", timeout=60)) as index, index:
            index.executemany(
                "INSERT INTO objects (bucket, key, blob, size, etag, modified_at, details)"
                " VALUES (?, ?, ?, 0, 'd41d8cd98f00b204e9800998ecf8427e', 0, '{}')",
                ((bucket, f"{n * 100 // count:02}/{n:09}", f"{bucket}-{n:09}") for n in range(count)),
            )
        for label, page in pages.items():
            times = timed(lambda page=page, bucket=bucket: s3.list_objects_v2(Bucket=bucket, **page), 15)
            medians[label, count] = report(f"{label} of {count:,} objects", times)
    judge(
        "The worst growth",
        max(medians[label, 1_000_000] / medians[label, 100_000] for label in pages),
        under=1.5,
    )

    os.mkdir("linked")
    for number in range(100_000):
        Path(f"linked/{number:09}").touch()
    shed.cli("bucket", "link", "linked", "linked", check=True)
    times = timed(lambda: s3.list_objects_v2(Bucket="linked", StartAfter=f"{50_000:09}"), 9)
    report("1,000 keys of a linked folder of 100,000 files, with no index", times)


def _get(s3, bucket, key):
    for _ in s3.get_object(Bucket=bucket, Key=key)["Body"].iter_chunks(1 << 20):
        pass
