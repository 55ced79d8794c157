"""The routes with which the console reads, searches and downloads a host's log.

A line is what the log stores, and a row is what the page shows. They differ for a progress bar, which logs a line for
each of its states: folding makes one row of those. Lines count from 1 here, as in a diagnosis, and from 0 in `Logs`.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from trainshed.diagnosis.render import printable
from trainshed.model.errors import TrainshedError
from trainshed.service.jobs.actions import Jobs
from trainshed.service.metrics.displayed import as_displayed
from trainshed.service.metrics.progress_bars import read_bar
from trainshed.store.logs.index import Logs
from trainshed.wire.api.parameters import Answer, Count, named_host, named_job, read_query
from trainshed.wire.http.call import Call
from trainshed.wire.http.download import start_download

_BLOCK_BYTES = 256 << 10

# One call does only so much, and the caller asks again for the rest. `read` goes through so many lines and returns
# so many rows. `search` returns so many matches, and takes so long.
_MAX_LINES = 20_000
_MAX_ROWS = 1000
_MAX_MATCHES = 200
_SEARCH_S = 1.0

_END_LINES = _MAX_ROWS // 2  # A request for the end of the log starts this far before the last line.
_MAX_CHARACTERS = 4000  # A longer line is shown cut.
_CHARACTERS_BEFORE_MATCH = 100  # How much is shown before a match that lies beyond that cut.


class LogRow(Struct):
    """One line as it is shown, or the last state of a progress bar."""

    first: int  # The number of the first line that the row stands for.
    line: (
        int  # The number of the last one, whose text is shown. It differs from `first` only for a folded bar.
    )
    text: str
    bar: str | None = None  # The bar's label.
    is_unfinished: bool = False  # Whether a next line with the same label is a later state of this bar.


class _RowsQuery(Struct):
    first: Count = 0  # 0 asks for the end of the log.
    last: Count | None = None
    fold: bool = True  # Show only the last state of each progress bar.
    # Which rows to give, if there are too many. The page asks for those next to the rows that it has.
    keep: Literal["first", "last"] = "first"


class _SearchQuery(Struct):
    q: str = ""
    first: Count = 1


@dataclass
class LogRowRoutes:
    """Reads, searches and sends a job's log."""

    jobs: Jobs
    logs: Logs

    async def read(self, call: Call) -> Answer:
        """Return the lines `first` to `last`, or without `first` the end of the log."""
        job = named_job(self.jobs, call)
        asked = read_query(call, _RowsQuery)
        host = named_host(call, job)
        total = self.logs.line_count(job.id, host)
        first = asked.first or max(total - _END_LINES, 1)
        last = min(total, first + _MAX_LINES - 1)
        if asked.last is not None:
            last = min(last, asked.last)
        asks_for_the_end = asked.first == 0
        keeps_first_rows = asked.keep == "first" and not asks_for_the_end

        rows: list[LogRow] = []
        async for start, block in self._blocks(job.id, host, first, last):
            lines = block.split(b"\n")[:-1]
            wanted_count = last - start + 1  # A block may run on past `last`.
            for number, raw in enumerate(lines[:wanted_count], start):
                _add_row(rows, number, as_displayed(raw), fold=asked.fold)
            if len(rows) <= _MAX_ROWS:
                continue
            if keeps_first_rows:
                rows = rows[:_MAX_ROWS]
                break
            rows = rows[-_MAX_ROWS:]
        for row in rows:
            row.text = _shown(row.text)
        return {"rows": rows, "total": total, "finished": job.status.is_final}

    async def search(self, call: Call) -> Answer:
        """Return the lines from `first` on that hold the text `q`, in any case. `next` says where to go on."""
        job = named_job(self.jobs, call)
        asked = read_query(call, _SearchQuery)
        host = named_host(call, job)
        wanted = asked.q.lower()
        if not wanted or "\n" in wanted:
            raise TrainshedError("There is nothing to search for.", "Give one line of text.")
        total = self.logs.line_count(job.id, host)
        deadline = time.monotonic() + _SEARCH_S
        rows: list[LogRow] = []
        async for start, block in self._blocks(job.id, host, asked.first or 1, total):
            if time.monotonic() > deadline:
                return {"rows": rows, "next": start, "total": total}
            for row in _matches(wanted, block, start):
                if len(rows) == _MAX_MATCHES:
                    return {"rows": rows, "next": row.line, "total": total}
                rows.append(row)
        return {"rows": rows, "next": None, "total": total}

    async def download(self, call: Call) -> Answer:
        """Send one host's whole log as a file."""
        job = named_job(self.jobs, call)
        host = named_host(call, job)
        response = await start_download(call.request, f"{job.name}.{host}.log")
        async for _, block in self._blocks(job.id, host, 1, self.logs.line_count(job.id, host)):
            await response.write(block)
        return response

    async def _blocks(
        self, job_id: str, host: str, first: int, last: int
    ) -> AsyncIterator[tuple[int, bytes]]:
        """Yield blocks of whole lines, each with the number of its first line. The last may run past `last`."""
        while first <= last:
            index = first - 1  # `Logs` counts from 0.
            block = self.logs.read(job_id, host, index, _BLOCK_BYTES)
            if not block:
                return
            # The block's lines cannot just be counted: one line may stand for many that the log has dropped.
            next_index = self.logs.line_after(job_id, host, index, block)
            yield first, block
            first = next_index + 1
            await asyncio.sleep(0)  # Lets other requests run.


def _add_row(rows: list[LogRow], number: int, text: str, *, fold: bool) -> None:
    """Add a line's row. With `fold`, a later state of a progress bar replaces the row of its earlier state."""
    row = LogRow(first=number, line=number, text=text)
    if fold and (bar := read_bar(text[:_MAX_CHARACTERS])):
        row.bar = bar.label
        row.is_unfinished = bar.is_unfinished
        if rows and rows[-1].is_unfinished and rows[-1].bar == bar.label:
            row.first = rows.pop().first
    rows.append(row)


def _matches(wanted: str, block: bytes, start: int) -> Iterator[LogRow]:
    """Yield a row for each line that holds the lower-case text `wanted`. The block's first line is number `start`."""
    # A terminal's escape code may stand within a match, so a block that has one is searched line by line.
    may_match = b"\x1b" in block or wanted in block.decode(errors="replace").lower()
    if not may_match:
        return
    for number, raw in enumerate(block.split(b"\n")[:-1], start):
        text = as_displayed(raw)
        place = text.lower().find(wanted)
        if place < 0:
            continue
        # A match beyond the cut of a long line would not be seen, so the row then starts just before it.
        if place + len(wanted) > _MAX_CHARACTERS:
            text = "…" + text[max(place - _CHARACTERS_BEFORE_MATCH, 0) :]
        yield LogRow(first=number, line=number, text=_shown(text))


def _shown(text: str) -> str:
    """Return a line as the page shows it: printable, and cut if it is very long."""
    rest = len(text) - _MAX_CHARACTERS
    more = f" … and {rest:,} more characters in the download" if rest > 0 else ""
    return printable(text[:_MAX_CHARACTERS].expandtabs(4)) + more
