"""The routes with which the console reads, searches and downloads a host's log.

A line is what the log stores, and a row is what the page shows. They differ for a progress bar, which logs a line for
each of its states: folding makes one row of those. Lines count from 1 here, as in a diagnosis, and from 0 in `Logs`.
"""

import asyncio
import time
from collections.abc import AsyncIterator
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
# One call does only so much, and the caller asks again for the rest.
_MAX_LINES = 20_000  # That `read` goes through.
_MAX_ROWS = 1000  # That `read` returns.
_MAX_MATCHES = 200  # That `search` returns.
_SEARCH_S = 1.0

_END_LINES = _MAX_ROWS // 2  # How far before the last line "the end of the log" starts.
_MAX_CHARACTERS = 4000  # A longer line is shown cut.
_CHARACTERS_BEFORE_MATCH = 100


class LogRow(Struct):
    """One line as it is shown, or the last state of a progress bar."""

    # The numbers of the first and the last line that the row stands for. They differ only for a folded bar.
    first: int
    line: int
    text: str
    bar: str | None = None  # The bar's label.
    is_unfinished: bool = False  # Whether a next line with the same label is a later state of this bar.


class _RowsQuery(Struct):
    first: Count = 0  # 0 asks for the end of the log.
    last: Count | None = None
    fold: bool = True  # Show only the last state of each progress bar.
    keep: Literal["first", "last"] = "first"  # Which rows to give, if there are too many.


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
        # If there are too many rows, the caller keeps those nearest to the ones it has, and asks again for the rest.
        keeps_first_rows = asked.keep == "first" and asked.first != 0
        rows: list[LogRow] = []
        async for start, block in self._blocks(job.id, host, first, last):
            lines = block.split(b"\n")[:-1]
            wanted_count = last - start + 1  # A block may run on past `last`.
            for number, raw in enumerate(lines[:wanted_count], start):
                _add_row(rows, number, as_displayed(raw), fold=asked.fold)
            if keeps_first_rows and len(rows) > _MAX_ROWS:
                del rows[_MAX_ROWS:]
                break
            del rows[:-_MAX_ROWS]  # Only the last rows stay.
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
            # A terminal's escape code may stand within a match, so a block that has one is searched line by line.
            may_match = b"\x1b" in block or wanted in block.decode(errors="replace").lower()
            if not may_match:
                continue
            for number, raw in enumerate(block.split(b"\n")[:-1], start):
                text = as_displayed(raw)
                if (place := text.lower().find(wanted)) < 0:
                    continue
                if len(rows) == _MAX_MATCHES:
                    return {"rows": rows, "next": number, "total": total}
                # A match beyond the cut of a long line would not be seen, so the row then starts just before it.
                if place + len(wanted) > _MAX_CHARACTERS:
                    text = "…" + text[max(place - _CHARACTERS_BEFORE_MATCH, 0) :]
                rows.append(LogRow(first=number, line=number, text=_shown(text)))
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
        """Yield blocks of whole lines, each with the number of its first line."""
        while first <= last and (block := self.logs.read(job_id, host, first - 1, _BLOCK_BYTES)):
            # The block's lines cannot just be counted: one line may stand for many that the log has dropped.
            next_first = self.logs.line_after(job_id, host, first - 1, block) + 1
            yield first, block
            first = next_first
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


def _shown(text: str) -> str:
    """Return a line as the page shows it: printable, and cut if it is very long."""
    rest = len(text) - _MAX_CHARACTERS
    more = f" … and {rest:,} more characters in the download" if rest > 0 else ""
    return printable(text[:_MAX_CHARACTERS].expandtabs(4)) + more
