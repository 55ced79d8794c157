"""Splitting and packing lose, repeat and reorder nothing."""

import io
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.inference.transform.batches import BadRecord, record_ends, split
from trainshed.model.inference.transform.settings import BatchSettings, Limits, SplitType, settle_limits

MAGIC = struct.pack("<I", 0xCED7230A)


def record_io(content, flag=0):
    return MAGIC + struct.pack("<I", flag << 29 | len(content)) + content + bytes(-len(content) % 4)


def tf_record(content):
    return struct.pack("<Q", len(content)) + b"CRC1" + content + b"CRC2"


def line(content):
    return content.replace(b"\n", b"") + b"\n"


FRAMES = {SplitType.LINE: line, SplitType.RECORD_IO: record_io, SplitType.TF_RECORD: tf_record}
split_types = st.sampled_from(list(FRAMES))
binary_types = st.sampled_from([SplitType.RECORD_IO, SplitType.TF_RECORD])
contents = st.lists(st.binary(max_size=12), max_size=30)


def batches(data, split_type, max_bytes, single_record=False):
    return list(split(io.BytesIO(data), split_type, max_bytes, single_record=single_record))


@given(split_types, contents, st.integers(1, 80), st.booleans())
def test_each_request_has_as_many_whole_records_as_fit(split_type, contents, max_bytes, lacks_last_newline):
    records = [FRAMES[split_type](content) for content in contents]
    if split_type is SplitType.LINE and lacks_last_newline:
        records.append(b"last")
    too_large = [number for number, record in enumerate(records, 1) if len(record) > max_bytes]
    if too_large:
        with pytest.raises(BadRecord, match="larger than MaxPayloadInMB") as raised:
            batches(b"".join(records), split_type, max_bytes)
        assert raised.value.number == too_large[0]
        return

    taken = 0
    for batch in batches(b"".join(records), split_type, max_bytes):
        own = records[taken : taken + batch.record_count]
        assert (batch.first, batch.body) == (taken + 1, b"".join(own))
        assert 0 < len(batch.body) <= max_bytes
        ends = list(record_ends(io.BytesIO(batch.body), split_type, max_bytes))
        assert [batch.body[start:end] for start, end in zip([0, *ends], ends, strict=False)] == own
        taken += batch.record_count
        assert taken == len(records) or len(batch.body) + len(records[taken]) > max_bytes
    assert taken == len(records)


@given(contents, st.integers(13, 80))
def test_single_lines_keep_their_numbers_in_the_file(contents, max_bytes):
    lines = [line(content) for content in contents]

    sent = batches(b"".join(lines), SplitType.LINE, max_bytes, single_record=True)

    assert sent == [(text, number, 1) for number, text in enumerate(lines, 1) if text.strip()]


@given(binary_types, contents)
def test_a_single_binary_record_loses_its_frame(split_type, contents):
    data = b"".join(map(FRAMES[split_type], contents))

    assert [batch.body for batch in batches(data, split_type, 100, single_record=True)] == contents


def test_the_parts_of_a_divided_record_stay_together():
    data = record_io(b"aaaa", 1) + record_io(b"bbbb", 2) + record_io(b"c", 3) + record_io(b"next")

    assert [batch.record_count for batch in batches(data, SplitType.RECORD_IO, 40)] == [1, 1]
    assert batches(data, SplitType.RECORD_IO, 40, single_record=True)[0].body == MAGIC.join(
        [b"aaaa", b"bbbb", b"c"]
    )


@given(binary_types, contents.filter(bool), st.integers(1, 7))
def test_an_object_that_is_cut_short_names_its_last_record(split_type, contents, missing):
    data = b"".join(map(FRAMES[split_type], contents))

    with pytest.raises(BadRecord, match="ends in the middle") as raised:
        batches(data[:-missing], split_type, 100)
    assert raised.value.number == len(contents)


@pytest.mark.parametrize("split_type", FRAMES)
def test_an_object_is_read_only_as_far_as_its_requests_are_taken(split_type):
    stream = io.BytesIO(FRAMES[split_type](b"1,2,3") * 10_000)

    next(split(stream, split_type, 100, single_record=False))

    assert stream.tell() < 200


@pytest.mark.parametrize(
    ("asked", "offered", "limits"),
    [
        ({}, None, Limits(False, 6, 1)),
        (
            {},
            {"BatchStrategy": "SINGLE_RECORD", "MaxPayloadInMB": 2, "MaxConcurrentTransforms": 3},
            Limits(True, 2, 3),
        ),
        (
            {"single_record": False, "max_payload_mb": 0},
            {"BatchStrategy": "SINGLE_RECORD"},
            Limits(False, 0, 1),
        ),
        ({}, {"MaxConcurrentTransforms": 64}, Limits(False, 6, 16)),
        ({"concurrency": 50}, None, Limits(False, 2, 50)),
        ({}, {"MaxPayloadInMB": "lots", "MaxConcurrentTransforms": 0}, Limits(False, 6, 1)),
    ],
)
def test_the_request_comes_before_the_server_and_that_before_the_defaults(asked, offered, limits):
    assert settle_limits(BatchSettings(**asked), offered) == limits
