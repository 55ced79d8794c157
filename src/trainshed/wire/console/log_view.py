"""A host's log, a stretch at a time. Lines count from 1, as in a diagnosis."""

import asyncio
import re
import time
from collections.abc import AsyncIterator

from msgspec import Struct

from trainshed.diagnosis.render import printable
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.service.metrics.displayed import as_displayed
from trainshed.wire.console.visit import Answer, Visit

_BLOCK_BYTES = 256 << 10
_MAX_LINES = 20_000
_MAX_ROWS = 1000
_MAX_MATCHES = 200
_MAX_CHARACTERS = 4000
_SEARCH_S = 1.0
# tqdm, Keras, pip and rich, and the bars that people draw by hand.
_BAR = re.compile(r"\d%\||\[[=#>.\- ]{10,}\]|[━█]{10}|\dit \[\d\d:")
_COUNTER = re.compile(r"\d+ ?/ ?\d|\d+%|\d+it ")


class Row(Struct):
    first: int  # Below `line`, when the row stands for several states of one progress bar.
    line: int
    text: str
    bar: str | None = None  # The bar's label.


async def lines(visit: Visit) -> Answer:
    """The lines `first` to `last`. Without `first`, the log's end."""
    host = _host(visit)
    finished = visit.job.status.is_final
    total = visit.service.store.logs.line_count(visit.job.id, host)
    first = visit.number("first") or max(total - _MAX_ROWS // 2, 1)
    last = min(visit.number("last", total), total, first + _MAX_LINES - 1)
    folding = visit.text("fold") != "0"
    rows: list[Row] = []
    async for start, block in _blocks(visit, host, first, last):
        for number, raw in enumerate(block.split(b"\n")[:-1][: last - start + 1], start):
            text = as_displayed(raw)
            bar = _label_of_bar(text[:_MAX_CHARACTERS]) if folding else None
            if bar is not None and rows and rows[-1].bar == bar:
                rows[-1].line, rows[-1].text = number, text
            else:
                rows.append(Row(number, number, text, bar))
        # The caller takes the rows nearest to those it has, and asks again for the others.
        if len(rows) > _MAX_ROWS and visit.text("keep") != "last" and visit.text("first"):
            del rows[_MAX_ROWS:]
            break
        del rows[:-_MAX_ROWS]
    for row in rows:
        row.text = _shown(row.text)
    return {"rows": rows, "total": total, "finished": finished}


async def search(visit: Visit) -> Answer:
    """Lines from `first` on that hold the text, in any case. `next` says where to go on."""
    host, wanted = _host(visit), visit.text("q").lower()
    if not wanted or "\n" in wanted:
        raise TrainshedError("There is nothing to search for.", "Give one line of text.")
    total = visit.service.store.logs.line_count(visit.job.id, host)
    deadline = time.monotonic() + _SEARCH_S
    rows: list[Row] = []
    async for start, block in _blocks(visit, host, visit.number("first", 1) or 1, total):
        if time.monotonic() > deadline:
            return {"rows": rows, "next": start, "total": total}
        if b"\x1b" not in block and wanted not in block.decode(errors="replace").lower():
            continue
        for number, raw in enumerate(block.split(b"\n")[:-1], start):
            text = as_displayed(raw)
            if (place := text.lower().find(wanted)) < 0:
                continue
            if len(rows) == _MAX_MATCHES:
                return {"rows": rows, "next": number, "total": total}
            far = place + len(wanted) > _MAX_CHARACTERS
            rows.append(Row(number, number, _shown(f"…{text[max(place - 100, 0) :]}" if far else text)))
    return {"rows": rows, "next": None, "total": total}


async def download(visit: Visit) -> Answer:
    host = _host(visit)
    response = await visit.start_download(f"{visit.name}.{host}.log")
    async for _, block in _blocks(visit, host, 1, visit.service.store.logs.line_count(visit.job.id, host)):
        await response.write(block)
    return response


def _host(visit: Visit) -> str:
    hosts = visit.job.spec.hosts
    if (host := visit.text("host") or hosts[0]) not in hosts:
        raise NotFound(f"The job has no host {host!r}.", f"Its hosts: {', '.join(hosts)}.")
    return host


async def _blocks(visit: Visit, host: str, first: int, last: int) -> AsyncIterator[tuple[int, bytes]]:
    while first <= last and (
        block := visit.service.store.logs.read(visit.job.id, host, first - 1, _BLOCK_BYTES)
    ):
        after = visit.service.store.logs.line_after(visit.job.id, host, first - 1, block) + 1
        yield first, block
        first = after
        await asyncio.sleep(0)


def _label_of_bar(text: str) -> str | None:
    """What stands before the counter, which tells one bar from the next."""
    if bar := _BAR.search(text):
        head = text[: bar.end()][:200]
        counters = list(_COUNTER.finditer(head))
        return head[: counters[-1].start() if counters else bar.start()].strip()
    return None


def _shown(text: str) -> str:
    rest = len(text) - _MAX_CHARACTERS
    more = f" … and {rest:,} more characters in the download" if rest > 0 else ""
    return printable(text[:_MAX_CHARACTERS].expandtabs(4)) + more
