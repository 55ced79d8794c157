import io
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.data.locations import S3Location
from trainshed.model.data.manifest import parse_augmented_manifest, parse_manifest
from trainshed.model.errors import TrainshedError

TEXTS = st.sampled_from(["s3://b/k", "s3://", "s3:///", "\ud800", "s3://b/\ud800"]) | st.text()
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["prefix", "a-ref", "b"]), inner)
    ),
)


def records_of(content, attributes):
    return list(parse_augmented_manifest(io.BytesIO(content), attributes))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_is_read_however_it_was_saved(encoding):
    assert parse_manifest('[{"prefix": "s3://b/p/"},\r\n"é"]\r\n'.encode(encoding)) == (
        S3Location("b", "p/"),
        ["p/é"],
    )
    lines = '{"a-ref": "s3://b/k", "b": "é\u2028"}\r\n\r\n'.encode(encoding)
    assert records_of(lines, ["b", "a-ref"]) == [["é\u2028".encode(), S3Location("b", "k")]]


@given(VALUES.map(lambda value: json.dumps(value).encode()) | st.binary())
def test_any_content_is_read_or_refused_with_a_reason(content):
    with suppress(TrainshedError):
        prefix, keys = parse_manifest(content)
        assert prefix.bucket
        assert all(key.encode().startswith(prefix.key.encode()) for key in keys)
    with suppress(TrainshedError):
        assert all(isinstance(line[0], S3Location) for line in records_of(content, ["a-ref", "b"]))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"b": 1,}', r"Line 2 of the manifest is not valid JSON: .* \(column \d\)"),
        (b'{"b": %s}' % (b"[" * 100 + b"]" * 100), "Line 2 of the manifest is nested more than 100 deep"),
    ],
    ids=["comma", "deep"],
)
def test_bad_json_is_placed_by_the_files_own_line(line, words):
    with pytest.raises(TrainshedError, match=words):
        records_of(b'{"b": [%s[]]}\n' % (b"[]," * 200) + line, ["b"])


def test_a_bad_line_is_named():
    with pytest.raises(TrainshedError, match="Line 3 of the manifest has no attribute 'b'"):
        records_of(b'{"b": 1}\n\n{"c": 1}', ["b"])
