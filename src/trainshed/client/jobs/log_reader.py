"""Reads a job's log as it grows, and prints it."""

import codecs
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TextIO

from trainshed.client.display.terminal import RESET, safe_log
from trainshed.client.service.connection import Connection
from trainshed.protocol.http.client import NETWORK_ERRORS

_LONG_POLL_S = 25.0


def long_poll_s(deadline: float | None) -> float:
    """Return how long the service may hold back one answer. `deadline` is on the clock `time.monotonic()`."""
    if deadline is None:
        return _LONG_POLL_S
    return min(_LONG_POLL_S, max(0.0, deadline - time.monotonic()))


def read_logs(
    connection: Connection,
    path: str,
    hosts: Sequence[str],
    line: int,
    *,
    follow: bool,
    deadline: float | None = None,
) -> Iterator[tuple[str, str]]:
    """Yield pages, each a tuple of (host, some whole lines), from `line`, which counts from the end if negative.

    `path` is the route of the job's log. With `follow`, go on until the job ends or `time.monotonic()` reaches
    `deadline`. Without it, stop at the present end of the log.
    """
    readers = [_read_host(connection, path, host, line, follow, deadline) for host in hosts]
    if follow and len(readers) > 1:
        yield from _interleave(readers)
    else:
        for reader in readers:
            yield from reader


def without_sdk_set_up(pages: Iterator[tuple[str, str]], job_name: str) -> Iterator[tuple[str, str]]:
    """Yield the pages of `read_logs` without the lines with which SDK v3's ModelTrainer opens a log."""
    from trainshed.shim.waiting.set_up_lines import SetUpFilter

    filters: dict[str, SetUpFilter] = {}  # By host.
    for host, text in pages:
        host_filter = filters.setdefault(host, SetUpFilter(job_name))
        shown = []
        for line in text.removesuffix("\n").split("\n"):
            shown += host_filter.lines_to_show(line)
        if shown:
            yield host, "\n".join(shown) + "\n"
    # A filter may still be holding lines back when the log ends.
    for host, host_filter in filters.items():
        if held := host_filter.release():
            yield host, "\n".join(held) + "\n"


class LogPrinter:
    """A context manager that prints log text safely, and leaves the terminal's colours as they were."""

    def __init__(self, stream: TextIO, *, label_hosts: bool = False) -> None:
        self._stream = stream
        self._label_hosts = label_hosts
        self._coloured = False

    def __enter__(self) -> "LogPrinter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._coloured and self._stream.isatty():
            self._stream.write(RESET)
            self._stream.flush()

    def write(self, host: str, text: str) -> None:
        text = safe_log(text)
        self._coloured = self._coloured or "\x1b" in text
        if self._label_hosts:
            text = "".join(f"[{host}] {line}\n" for line in text.removesuffix("\n").split("\n"))
        try:
            self._stream.write(text)
        except UnicodeEncodeError as error:
            self._stream.write(text.encode(error.encoding, "backslashreplace").decode(error.encoding))
        self._stream.flush()


def _read_host(
    connection: Connection, path: str, host: str, line: int, follow: bool, deadline: float | None
) -> Iterator[tuple[str, str]]:
    """Do for one host what `read_logs` does."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    while True:
        left_s = long_poll_s(deadline)
        wait_s = left_s if follow else 0
        query = {"host": host, "line": str(line), "wait_s": f"{wait_s:.3f}"}
        with connection.open_response("trainshed", "GET", path, query=query) as response:
            try:
                page = response.read()
            except NETWORK_ERRORS:
                # The service went down in mid-answer. The repeated request waits until a service is up again.
                continue
            line = int(response.headers["X-Trainshed-Next-Line"])
            finished = response.headers.get("X-Trainshed-Finished") == "1"
        if page:
            yield host, decoder.decode(page)
        has_caught_up = not page
        if finished or left_s == 0 or (has_caught_up and not follow):
            return


def _interleave(readers: Sequence[Iterator[tuple[str, str]]]) -> Iterator[tuple[str, str]]:
    """Yield the readers' pages as they come. Each reader has a thread, which queues None when it has ended."""
    pages: queue.Queue[tuple[str, str] | Exception | None] = queue.Queue(maxsize=2 * len(readers))
    abandoned = threading.Event()

    def pump(reader: Iterator[tuple[str, str]]) -> None:
        try:
            for page in reader:
                if abandoned.is_set():
                    return
                pages.put(page)
            pages.put(None)
        except Exception as error:
            pages.put(error)

    for reader in readers:
        threading.Thread(target=pump, args=(reader,), daemon=True).start()
    try:
        running = len(readers)
        while running:
            page = pages.get()
            if page is None:
                running -= 1
            elif isinstance(page, Exception):
                raise page
            else:
                yield page
    finally:
        abandoned.set()
        while not pages.empty():  # Frees the threads that wait to put a page.
            pages.get()
