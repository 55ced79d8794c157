"""Progress on stderr for work that turns out to be long. Quick work prints nothing, and does not import rich."""

import sys
import time
from typing import TYPE_CHECKING

from trainshed.client.display.terminal import one_line
from trainshed.model.data.sizes import format_size

if TYPE_CHECKING:
    import rich.progress

QUIET_S = 0.5  # Nothing is shown for this long.
LINE_EVERY_S = 10  # Where stderr is not a terminal.


class Progress:
    """A context manager that shows how many bytes are done, once the work has taken a while."""

    def __init__(self, label: str, total_bytes: int) -> None:
        self._label = one_line(label)
        self._total_bytes = total_bytes
        self._done_bytes = 0
        self._show_at = time.monotonic() + QUIET_S
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, size: int) -> None:
        """Count `size` more bytes as done. A terminal gets a bar, and any other stderr a line now and then."""
        self._done_bytes += size
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done_bytes)
        elif time.monotonic() < self._show_at:
            return
        elif sys.stderr.isatty():
            self._start_bar()
        else:
            self._show_at = time.monotonic() + LINE_EVERY_S
            counts = f"{format_size(self._done_bytes)} of {format_size(self._total_bytes)}"
            print(f"{self._label}: {counts}", file=sys.stderr, flush=True)

    def _start_bar(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._bar.add_task(self._label, total=self._total_bytes, completed=self._done_bytes)
        self._bar.start()
