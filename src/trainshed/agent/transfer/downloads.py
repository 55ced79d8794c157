"""Downloads many objects side by side, and tells the job's log how far that is."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple

from trainshed.agent.transfer.object_http import ObjectHttp
from trainshed.model.data.locations import S3Location
from trainshed.model.data.sizes import format_size

_THREADS = 16
# The pause between two lines of progress starts at the first of these, and doubles up to the second.
_FIRST_PAUSE_S = 1.0
_MAX_PAUSE_S = 15.0


class Download(NamedTuple):
    """An object, and the path to write it to."""

    location: S3Location
    size: int
    target: str


class _Abandoned(Exception):
    """Another download failed."""


def download_all(
    http: ObjectHttp, downloads: Sequence[Download], say: Callable[[str], None]
) -> dict[Download, str]:
    """Download one or more objects, and return the ETag that each had. `say` writes a line to the job's log."""
    waiting = list(reversed(downloads))  # The threads pop from the end, and so keep the given order.
    abandoned = threading.Event()
    # Each thread has a counter of its own, so they need no lock.
    done_bytes = [0] * min(_THREADS, len(downloads))
    done: dict[Download, str] = {}

    def work(thread: int) -> None:
        def on_bytes(size: int) -> None:
            """Count the bytes that have arrived, or break the download off if another has failed."""
            if abandoned.is_set():
                raise _Abandoned
            done_bytes[thread] += size

        while True:
            try:
                download = waiting.pop()
            except IndexError:
                return
            done[download] = http.download(download.location, download.target, on_bytes)

    total = format_size(sum(each.size for each in downloads))
    noun = "file" if len(downloads) == 1 else "files"
    what = f"{len(downloads):,} {noun} from s3://{downloads[0].location.bucket}"
    started_at = time.monotonic()
    pause_s = _FIRST_PAUSE_S
    pool = ThreadPoolExecutor(len(done_bytes))
    try:
        running = {pool.submit(work, thread) for thread in range(len(done_bytes))}
        while running:
            ended, running = wait(running, pause_s, FIRST_EXCEPTION)
            for each in ended:
                each.result()
            if running:
                say(f"Downloading {what}: {len(done):,} done, {format_size(sum(done_bytes))} of {total}.")
                pause_s = min(2 * pause_s, _MAX_PAUSE_S)
    except BaseException:
        # The failure must not wait for a store that does not answer.
        abandoned.set()
        pool.shutdown(wait=False)
        raise
    pool.shutdown()
    say(f"Downloaded {what}: {total} in {time.monotonic() - started_at:.1f} s.")
    return done
