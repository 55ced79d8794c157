"""Shards, manifests, pipes and file systems."""

import gzip
import json
import struct

import pytest

from support.shed import BUCKET, channel, resources, unique
from trainshed.protocol.http.client import ServiceError

LIST = """
import pathlib
top = pathlib.Path("/opt/ml/input/data/train")
print(*sorted(path.relative_to(top) for path in top.rglob("*") if path.is_file()))
"""
EPOCHS = """
for epoch in range(3):
    with open(f"/opt/ml/input/data/train_{epoch}", "rb") as pipe:
        print(pipe.read().hex())
"""
SHARDED = {"S3DataDistributionType": "ShardedByS3Key"}
TWO = {"ResourceConfig": resources(InstanceCount=2)}


def letters(shed, count, encode=str.encode):
    prefix = unique()
    for letter in "abcdefghij"[:count]:
        shed.put(f"{prefix}/{letter}", encode(letter))
    return f"s3://{BUCKET}/{prefix}/"


def epochs(shed, name, host="algo-1"):
    return [bytes.fromhex(line) for line in shed.printed(name, host)]


def record(content):
    return struct.pack("<II", 0xCED7230A, len(content)) + content + bytes(-len(content) % 4)


@pytest.mark.parametrize(("count", "shares"), [(3, ["a c", "b"]), (1, ["a", ""])])
def test_each_host_gets_its_shard(shed, count, shares):
    name = shed.run(LIST, InputDataConfig=[channel("train", letters(shed, count), source=SHARDED)], **TWO)

    assert [shed.printed(name, host)[0] for host in ("algo-1", "algo-2")] == shares


def test_a_local_folder_can_be_sharded_or_piped(shed, tmp_path):
    for letter in "abc":
        (tmp_path / letter).write_text(letter)

    sharded = shed.run(LIST, InputDataConfig=[channel("train", f"file://{tmp_path}", source=SHARDED)], **TWO)
    piped = shed.run(EPOCHS, InputDataConfig=[channel("train", f"file://{tmp_path}", InputMode="Pipe")])

    assert shed.printed(sharded) == ["a c"]
    assert epochs(shed, piped) == [b"abc"] * 3


@pytest.mark.parametrize("count", [2, 150])
def test_a_manifest_selects_its_objects(shed, count):
    prefix = unique()
    names = [f"sub/{number:03}" for number in range(count)]
    for key in (*names, "sub/000-not-named"):
        shed.put(f"{prefix}/{key}", "x")
    manifest = shed.put(f"{prefix}.json", json.dumps([{"prefix": f"s3://{BUCKET}/{prefix}/"}, *names]))

    name = shed.run(LIST, InputDataConfig=[channel("train", manifest, source={"S3DataType": "ManifestFile"})])

    assert shed.printed(name)[0].split() == names


def test_a_bad_manifest_is_named(shed):
    def reason(uri):
        return shed.failure(
            "", InputDataConfig=[channel("train", uri, source={"S3DataType": "ManifestFile"})]
        )

    folder = letters(shed, 1)

    assert f"{folder}gone does not exist" in reason(
        shed.put(unique(), json.dumps([{"prefix": folder}, "a", "gone"]))
    )
    assert "is not valid JSON" in reason(f"{folder}a")
    with pytest.raises(ServiceError, match=f'No S3 objects found under S3 URL "{folder}none"'):
        reason(f"{folder}none")


def test_a_pipe_unpacks_and_wraps_each_object(shed):
    source = letters(shed, 2, lambda letter: gzip.compress(letter.encode() * 5))
    piped = channel("train", source, InputMode="Pipe", CompressionType="Gzip", RecordWrapperType="RecordIO")

    assert (
        epochs(shed, shed.run(EPOCHS, InputDataConfig=[piped])) == [record(b"aaaaa") + record(b"bbbbb")] * 3
    )


def test_a_reader_may_close_a_pipe_early(shed):
    script = """
        import os, time
        open("/opt/ml/input/data/train_0", "rb", buffering=0).read(1)
        while not os.path.exists("/opt/ml/input/data/train_1"):
            time.sleep(0.01)
        print(len(open("/opt/ml/input/data/train_1", "rb").read()))
    """

    name = shed.run(
        script, InputDataConfig=[channel("train", shed.put(unique(), bytes(3 << 20)), InputMode="Pipe")]
    )

    assert shed.printed(name) == [str(3 << 20)]


def test_shuffled_shards_differ_by_epoch_and_cover_the_data(shed):
    piped = channel("train", letters(shed, 10), InputMode="Pipe", ShuffleConfig={"Seed": 7}, source=SHARDED)

    name, again = (shed.run(EPOCHS, InputDataConfig=[piped], **TWO) for _ in range(2))

    first, second = epochs(shed, name), epochs(shed, name, "algo-2")
    assert [bytes(sorted(one + other)) for one, other in zip(first, second, strict=True)] == [
        b"abcdefghij"
    ] * 3
    assert len({frozenset(epoch) for epoch in first}) > 1
    assert epochs(shed, again) == first


def test_an_augmented_manifest_streams_each_lines_attributes(shed):
    folder = letters(shed, 2)
    lines = [
        {"label": {"class": 1}, "source-ref": f"{folder}b", "other": 0},
        {"source-ref": f"{folder}a", "label": "cat"},
    ]
    source = {"S3DataType": "AugmentedManifestFile", "AttributeNames": ["source-ref", "label"]}
    manifest = shed.put(unique(), "\n".join(map(json.dumps, lines)))

    name = shed.run(
        EPOCHS,
        InputDataConfig=[
            channel("train", manifest, InputMode="Pipe", RecordWrapperType="RecordIO", source=source)
        ],
    )

    assert epochs(shed, name)[0] == b"".join(map(record, [b"b", b'{"class": 1}', b"a", b"cat"]))


def test_data_that_is_not_gzip_fails_the_job_rather_than_ending_its_pipe(shed):
    source = letters(shed, 1, lambda letter: b"plain text")

    reason = shed.failure(
        EPOCHS, InputDataConfig=[channel("train", source, InputMode="Pipe", CompressionType="Gzip")]
    )

    assert f"{source}a cannot be read as gzip" in reason


def test_a_file_system_is_a_folder_that_the_config_names(new_shed, tmp_path):
    (tmp_path / "sub").mkdir()
    shed = new_shed(f'[file_systems]\nfs-12345678 = "{tmp_path}"')

    def mounted(access, identity="fs-12345678"):
        source = {
            "FileSystemId": identity,
            "FileSystemAccessMode": access,
            "FileSystemType": "EFS",
            "DirectoryPath": "/../sub",
        }
        return {"InputDataConfig": [{"ChannelName": "train", "DataSource": {"FileSystemDataSource": source}}]}

    script = "open('/opt/ml/input/data/train/written', 'w')"

    assert "Read-only file system" in shed.failure(script, **mounted("ro"))
    shed.run(script, **mounted("rw"))
    assert (tmp_path / "sub" / "written").exists()
    with pytest.raises(ServiceError, match=r"under \[file_systems\]"):
        shed.submit(script, **mounted("ro", "fs-00000000"))
