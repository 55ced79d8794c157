import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.store.database import Database
from trainshed.store.logs.index import Logs
from trainshed.wire.cloudwatch.log_pages import Bookmark, LogSearch, search_page, stream_page

seeded = settings(derandomize=True, deadline=None, database=None)

HOSTS = ["algo-1", "algo-2", "other"]
# Each append is a host, the seconds since the last append, and which of its lines are empty.
APPENDS = st.lists(st.tuples(st.sampled_from(HOSTS), st.integers(0, 1), st.lists(st.booleans())), max_size=10)


@contextmanager
def filled(appends):
    """A store with tiny chunks and pages, and its events as (time, host, message)."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(Path(":memory:"))) as database,
        mock.patch("trainshed.store.logs.index._CHUNK_BYTES", 8),
        mock.patch("trainshed.wire.cloudwatch.log_pages._MAX_READ_CHUNKS", 2),
    ):
        logs = Logs(database, Path(folder))
        for host in HOSTS:
            logs.open_stream("job", host, "group", 0)
        events, at = [], 0
        for host, wait_s, empties in appends:
            at += wait_s
            lines = ["" if empty else f"{len(events) + n}" for n, empty in enumerate(empties)]
            logs.append("job", host, at, "".join(line + "\n" for line in lines).encode())
            events += [(at * 1000, host, line) for line in lines]
        yield logs, [event for event in events if event[2]]


@seeded
@given(APPENDS, st.integers(1, 5), st.booleans())
def test_stream_pages_give_every_event_once_and_are_empty_only_at_the_end(appends, limit, backward):
    with filled(appends) as (logs, events):
        stream = logs.streams_of("job")[0]
        low, high, seen = 0, stream.size_bytes, []
        while page := stream_page(logs, stream, low, high, limit, backward=backward):
            assert len(page) <= limit
            seen = page + seen if backward else seen + page
            low, high = (low, page[0].position) if backward else (page[-1].position + 1, high)

        assert [(e.at_ms, "algo-1", e.message) for e in seen] == [e for e in events if e[1] == "algo-1"]


@seeded
@given(APPENDS, st.integers(1, 5), st.booleans(), st.booleans())
def test_search_pages_give_every_match_once_in_time_order(appends, limit, backward, merged):
    with filled(appends) as (logs, events):
        search = LogSearch(
            log_group="group",
            streams=logs.list_streams("group", "job/algo", 9) if merged else None,
            prefix="job/algo",
            matches=lambda message: "1" not in message,
            start_ms=0,
            end_ms=3000,
            backward=backward,
        )
        bookmark, seen = Bookmark((3000, 99, 0) if backward else (0, 0, 0)), []
        while bookmark:
            page, bookmark = search_page(logs, search, bookmark, limit)
            assert len(page) <= limit
            seen += [(event.at_ms, event.stream.host, event.message) for event in page]

        wanted = [e for e in events if e[0] <= 3000 and e[1] != "other" and "1" not in e[2]]
        assert seen == sorted(wanted, key=lambda event: event[:2])[:: -1 if backward else 1]
