import base64
import os
import random

import pytest

from support.endpoint import running_endpoint
from support.s3 import new_bucket, read, refused
from trainshed.store.objects import shared_files
from trainshed.wire.s3.multipart import completion

SLOT_BYTES = 100
WRONG_MD5 = base64.b64encode(bytes(16)).decode()


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    for module in (shared_files, completion):
        monkeypatch.setattr(module, "MIN_PART_BYTES", SLOT_BYTES - 10)
    with running_endpoint(tmp_path) as running:
        yield running


class Upload:
    def __init__(self, s3, bucket):
        self.s3 = s3
        self.place = {"Bucket": bucket, "Key": "a"}
        self.id = s3.create_multipart_upload(**self.place)["UploadId"]
        self.bodies = {}
        self.etags = {}

    def send(self, number, body, **options):
        answer = self.s3.upload_part(**self.place, UploadId=self.id, PartNumber=number, Body=body, **options)
        self.bodies[number] = body
        self.etags[number] = answer["ETag"]

    def complete(self, numbers):
        parts = [{"PartNumber": number, "ETag": self.etags[number]} for number in numbers]
        self.s3.complete_multipart_upload(**self.place, UploadId=self.id, MultipartUpload={"Parts": parts})
        assert read(self.s3, self.place["Bucket"], "a") == b"".join(self.bodies[number] for number in numbers)


def sweep(endpoint):
    endpoint.run(endpoint.store.objects.janitor.sweep(dry_run=False, abandoned_upload_age_s=3600))


def test_parts_of_one_size_are_written_once_in_any_order(endpoint):
    s3 = endpoint.client("s3")
    upload = Upload(s3, new_bucket(s3))
    for number, size in [(2, SLOT_BYTES), (4, 7), (1, SLOT_BYTES), (3, SLOT_BYTES)]:
        upload.send(number, os.urandom(size))
    (shared,) = endpoint.files()
    inode = shared.stat().st_ino

    upload.complete([1, 2, 3, 4])

    sweep(endpoint)
    assert [file.stat().st_ino for file in endpoint.files()] == [inode]


def test_an_object_is_its_listed_parts_whatever_was_sent_before(endpoint):
    s3 = endpoint.client("s3")
    bucket = new_bucket(s3)
    chance = random.Random(4)
    for _ in range(40):
        upload = Upload(s3, bucket)
        for _ in range(chance.randint(1, 6)):
            number = chance.randint(1, 3)
            body = chance.randbytes(SLOT_BYTES + chance.choice([0, 0, 0, -5, 5]))
            if upload.bodies and chance.random() < 0.25:
                with refused("BadDigest"):
                    upload.send(number, body, ContentMD5=WRONG_MD5)
            else:
                upload.send(number, body)
            if chance.random() < 0.1:
                sweep(endpoint)
        upload.complete(sorted(upload.bodies)[: chance.randint(1, 4)])
    sweep(endpoint)
    assert len(endpoint.files()) == 1


def test_a_part_that_is_still_arriving_cannot_change_the_object(endpoint):
    s3 = endpoint.client("s3")
    upload = Upload(s3, new_bucket(s3))
    upload.send(1, os.urandom(SLOT_BYTES))
    arriving = endpoint.store.objects.shared_files.part_writer(upload.id, 2, SLOT_BYTES)
    writer = endpoint.call(arriving.__enter__)

    upload.complete([1])
    writer.write(bytes(SLOT_BYTES))
    endpoint.call(arriving.__exit__, None, None, None)

    sweep(endpoint)
    assert [file.read_bytes() for file in endpoint.files()] == [upload.bodies[1]]
