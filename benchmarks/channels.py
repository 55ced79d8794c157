"""What a channel's size and its number of files add to a job's start."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import judge, report, temporary_shed, timed

from support.shed import BUCKET, channel
from support.waiting import wait_until
from trainshed.model.data.locations import S3Location


def start_times(shed, uri, runs):
    def start():
        wait_until(lambda: not any((shed.home / "jobs").iterdir()), 600)  # The last job's files are gone.
        name = shed.run("import time; print(time.time())", InputDataConfig=[channel("train", uri)])
        return float(shed.printed(name)[0]) - shed.show(name)["CreationTime"]

    return timed(start, runs)


def main():
    with temporary_shed() as shed, tempfile.TemporaryDirectory() as folder:
        gigabyte = Path(folder, "gigabyte")
        with gigabyte.open("wb") as file:
            file.truncate(10**9)
        for number in range(10):
            shed.connection.put_object(S3Location(BUCKET, f"large/{number}"), gigabyte)
        empty, large = [], []
        for _ in range(21):  # In turns, so that a slow minute meets both.
            empty += start_times(shed, shed.put("empty/0", b""), 1)
            large += start_times(shed, f"s3://{BUCKET}/large/", 1)
        empty_ms = report("A channel of one empty object", empty)
        judge("The ratio", report("A channel of 10 GB, in 10 objects", large) / empty_ms, under=1.2)
        local, made = Path(folder, "local"), 0
        local.mkdir()
        for count in (10_000, 100_000):
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda number: shed.put(f"many/{number}", b"x"), range(made, count)))
            for number in range(made, count):
                (local / str(number)).write_bytes(b"x")
            made = count
            for kind, uri in (("objects", f"s3://{BUCKET}/many/"), ("local files", f"file://{local}")):
                median_ms = report(f"A channel of {count:,} {kind}", start_times(shed, uri, 3))
                print(f"{1000 * (median_ms - empty_ms) / count:.0f} microseconds each")


if __name__ == "__main__":
    main()
