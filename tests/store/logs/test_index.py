import asyncio
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.store.database import Database
from trainshed.store.logs.index import Logs

BATCH = st.lists(st.binary(max_size=12).map(lambda line: line.replace(b"\n", b"") + b"\n"), max_size=6)


@pytest.fixture
def logs(tmp_path):
    with closing(Database(tmp_path / "state.db")) as database:
        logs = Logs(database, tmp_path / "logs")
        logs.open_stream("job", "algo-1", "group", 100)
        yield logs


def fitting(lines, max_bytes):
    return [line for count, line in enumerate(lines, 1) if sum(map(len, lines[:count])) <= max_bytes]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(BATCH, st.integers(90, 110), st.booleans()), max_size=8), st.integers(1, 60))
def test_reads_agree_with_the_committed_appends(appends, max_bytes):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(Path(":memory:"))) as database,
        mock.patch("trainshed.store.logs.index._CHUNK_BYTES", 16),
    ):
        logs = Logs(database, Path(folder))
        logs.open_stream("job", "algo-1", "group", 100)
        kept = []
        for batch, at, rolls_back in appends:
            with suppress(InterruptedError), database.transaction():
                logs.append("job", "algo-1", at, b"".join(batch))
                if rolls_back:
                    raise InterruptedError
                kept += batch

        assert logs.line_count("job") == len(kept)
        assert logs.disk_use_bytes() == len(b"".join(kept))
        for first in range(len(kept) + 2):
            expected = fitting(kept[first:], max_bytes) or kept[first : first + 1]
            assert logs.read("job", "algo-1", first, max_bytes) == b"".join(expected)
        last = fitting(kept[::-1], max_bytes)[::-1] or [line[-max_bytes:] for line in kept[-1:]]
        assert logs.tail("job", "algo-1", max_bytes) == (len(kept) - len(last), b"".join(last))
        starts = [chunk.start for chunk in logs.chunks_by_time(None, (0, 0, 0), backward=False)]
        assert starts == sorted(starts)


def test_a_host_keeps_its_first_stream(logs):
    logs.append("job", "algo-1", 101, b"first\n")
    logs.open_stream("job", "algo-1", "group", 200)
    logs.open_stream("job", "algo-2", "group", 200)
    logs.append("job", "algo-2", 201, b"a\nb\n")

    assert [stream.name for stream in logs.streams_of("job")] == ["job/algo-1-100", "job/algo-2-200"]
    assert (logs.line_count("job", "algo-1"), logs.line_count("job")) == (1, 3)


def test_deleting_frees_the_disk_and_the_name(logs, tmp_path):
    logs.append("job", "algo-1", 101, b"old\n")
    asyncio.run(logs.sync("job"))
    logs.delete("job")

    assert list((tmp_path / "logs").iterdir()) == []
    assert list(logs.chunks_by_time(None, (0, 0, 0), backward=False)) == []
    assert (logs.read("job", "algo-1", 0, 99), logs.tail("job", "algo-1", 99)) == (b"", (0, b""))


def test_bytes_lost_in_a_power_cut_keep_later_lines_in_place(logs, tmp_path):
    logs.append("job", "algo-1", 101, b"x" * 80 + b"\ntwo\n")
    next((tmp_path / "logs").iterdir()).write_bytes(b"x")
    logs.append("job", "algo-1", 102, b"three\n")

    lost, _, third = logs.read("job", "algo-1", 0, 1000).splitlines()
    assert b"was lost" in lost
    assert third + b"\n" == logs.read("job", "algo-1", 2, 1000) == b"three\n"


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(BATCH, st.booleans()), min_size=10, max_size=40), st.integers(1, 60))
def test_a_capped_log_keeps_its_head_and_its_tail(appends, page_bytes):
    cap, slack = 200, 128
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(Path(":memory:"))) as database,
        mock.patch("trainshed.store.logs.index._CHUNK_BYTES", 16),
        mock.patch("trainshed.store.logs.cap._RING_SLACK_BYTES", slack),
    ):
        logs = Logs(database, Path(folder))
        logs.open_stream("job", "algo-1", "group", 100)
        printed = []
        for batch, rolls_back in appends:
            with suppress(InterruptedError), database.transaction():
                logs.append("job", "algo-1", 100, b"".join(batch), max_bytes=cap)
                if rolls_back:
                    raise InterruptedError
                printed += batch

        line, kept, gaps = 0, [], []
        while page := logs.read("job", "algo-1", line, page_bytes):
            after = logs.line_after("job", "algo-1", line, page)
            if b"left out here" in page:
                gaps.append((line, after))
            else:
                assert page == b"".join(printed[line:after])
                kept.append(page)
            line = after

        assert line == len(printed)
        assert sum(path.stat().st_size for path in Path(folder).iterdir()) <= cap + 2 * slack
        assert len(b"".join(kept)) >= min(cap, len(b"".join(printed)))
        for first, after in gaps:
            assert cap // 4 - 32 <= len(b"".join(printed[:first])) <= cap // 4
            assert logs.tail("job", "algo-1", 10 * cap) == (after, b"".join(printed[after:]))
        assert len(gaps) <= 1
