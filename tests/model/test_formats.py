"""The small parsers: config, spool and prefix layout."""

import os
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.model.data.prefix import local_names
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.events import Noticed, Printed, SpoolEntry
from trainshed.model.jobs.spool import decode_entries, encode_entry


@given(st.lists(st.binary() | st.text()), st.data())
def test_a_spool_cut_anywhere_gives_its_whole_entries_and_no_more(contents, data):
    written = [
        (SpoolEntry(n, 1.0, Printed(len(each))), each)
        if isinstance(each, bytes)
        else (SpoolEntry(n, 1.0, Noticed(each)), b"")
        for n, each in enumerate(contents)
    ]
    spool = b"".join(encode_entry(*each) for each in written)

    first = list(decode_entries(spool[: data.draw(st.integers(0, len(spool)))]))
    rest = list(decode_entries(spool[first[-1][2] if first else 0 :]))

    assert [(entry, payload) for entry, payload, _ in first + rest] == written


@pytest.mark.parametrize(
    "garbled",
    [encode_entry(SpoolEntry(2, 1.0, Printed(-200))), b'{"a":' + b"[" * 100_000 + b"\n"],
    ids=["negative size", "deep"],
)
def test_a_garbled_entry_ends_the_spool(garbled):
    good = encode_entry(SpoolEntry(1, 1.0, Printed(200)), b"\n" * 200)

    assert [end for _, _, end in islice(decode_entries(good + garbled), 3)] == [len(good)]


@given(st.text("a/.", max_size=4), st.sets(st.text("ab/.", max_size=6), max_size=5))
def test_keys_stay_inside_their_folder_and_never_share_a_place(prefix, endings):
    try:
        names = local_names(prefix, sorted(prefix + ending for ending in endings))
    except TrainshedError:
        return
    files = [name for name in names if name and not name.endswith("/")]
    assert all(os.path.normpath(f"/top/{name}") == f"/top/{name}" for name in files)
    assert len(set(files)) == len(files)
    assert not any(other.startswith(f"{name}/") for name in files for other in names)
