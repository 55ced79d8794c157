import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.s3 import signed_chunks
from trainshed.protocol.signatures.verify import ChunkSignatures, SignatureError, SignatureFields
from trainshed.wire.http.errors import AwsError
from trainshed.wire.s3.bodies.chunked import ChunkDecoder

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
chunk_lists = st.lists(st.binary(min_size=1, max_size=40) | st.just(b"\r\n0\r\n"), max_size=5)

# The worked example in the S3 API reference, "Transferring Payload in Multiple Chunks".
SECRET = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"
CLAIM = SignatureFields(
    access_key_id="AKIAIOSFODNN7EXAMPLE",
    signature="4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9",
    service="s3",
    scope="20130524/us-east-1/s3/aws4_request",
    timestamp="20130524T000000Z",
)


def decode(pieces, *, signed):
    decoder = ChunkDecoder(ChunkSignatures(CLAIM, SECRET) if signed else None)
    return b"".join([decoder.feed(piece) for piece in pieces]), decoder.finish()


def frame(chunks):
    return signed_chunks(
        chunks,
        b"name:value",
        secret=SECRET,
        timestamp=CLAIM.timestamp,
        scope=CLAIM.scope,
        seed=CLAIM.signature,
    )


def test_example_from_aws_is_accepted():
    framed = [
        b"10000;chunk-signature=ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648\r\n",
        b"a" * 65536 + b"\r\n",
        b"400;chunk-signature=0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497\r\n",
        b"a" * 1024 + b"\r\n",
        b"0;chunk-signature=b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9\r\n\r\n",
    ]
    assert decode(framed, signed=True) == (b"a" * 66560, {})


@seeded
@given(chunk_lists, st.integers(1, 200), st.booleans())
def test_content_does_not_depend_on_how_the_body_arrives(chunks, step, signed):
    framed = frame(chunks)
    pieces = [framed[start : start + step] for start in range(0, len(framed), step)]
    assert decode(pieces, signed=signed) == (b"".join(chunks), {"name": "value"})


@seeded
@given(chunk_lists, st.data())
def test_damage_to_a_signed_body_never_changes_its_content(chunks, data):
    framed = frame(chunks)
    start = data.draw(st.integers(0, len(framed)))
    stop = data.draw(st.integers(start, len(framed)))
    try:
        content, trailers = decode(
            [framed[:start], data.draw(st.binary(max_size=3)), framed[stop:]], signed=True
        )
    except (AwsError, SignatureError):
        return
    assert content == b"".join(chunks)
    assert trailers in ({"name": "value"}, {})


@pytest.mark.parametrize(
    "framed",
    [b"", b"-1\r\n", b"0x1\r\n", b"1\r\nab\r\n0\r\n", b"5\r\nab", b"1" * 2000, b"0\r\n" + b"a:b\r\n" * 20],
    ids=lambda framed: repr(framed[:12]),
)
def test_malformed_framing_is_refused(framed):
    with pytest.raises(AwsError, match="malformed"):
        decode([framed], signed=False)
