"""Uploads a folder's files while a job writes them: TensorBoard's events, and intermediate output.

These are never restored, so each file is sent as it stands, and a deletion is not passed on.
"""

import math
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.agent.checkpoints.listing import Version
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.transfer.local import Transfer
from trainshed.model.data.locations import MAX_KEY_BYTES, Location, S3Location
from trainshed.system.files import is_real_folder, open_folders, open_real_file, require_room, walk

_BLOCK_BYTES = 1 << 20
_RESEND_AFTER_INTERVALS = 10  # A log changes all the time, and is sent whole each time.


class _Sent(NamedTuple):
    version: Version
    at: float
    parcel: Path  # It is gone once the service has stored it.


class Mirror:
    def __init__(self, folder: Path, location: Location, transfer: Transfer, reporter: Reporter) -> None:
        self._folder = folder.resolve()  # Before the job can put a link in its place.
        self._location, self._transfer, self._reporter = location, transfer, reporter
        self._sent: dict[str, _Sent] = {}
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, interval_s: float) -> None:
        self._thread = threading.Thread(target=self._keep_sending, args=(interval_s,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join()

    def finish(self) -> None:
        """Send all that has changed, once the job's processes are gone. Raises OSError."""
        self.stop()
        if is_real_folder(self._folder):
            open_folders(self._folder)
        for name, version in self._changed():
            self._send(name, version)

    def _keep_sending(self, interval_s: float) -> None:
        pause_s = interval_s
        while not self._stopped.wait(pause_s):
            spent_s = time.thread_time()
            try:
                for name, version in self._changed():
                    if self._is_due(name, interval_s) and not self._stopped.is_set():
                        with suppress(FileNotFoundError, PermissionError):
                            self._send(name, version)
            except OSError as error:
                self._reporter.notice(
                    f"Syncing to {self._location} failed, and is retried: {error.strerror}."
                )
            pause_s = max(interval_s, min(100 * (time.thread_time() - spent_s), 60))

    def _is_due(self, name: str, interval_s: float) -> bool:
        """While the service is down, one version of a file is enough to wait for it."""
        sent = self._sent.get(name)
        if sent and sent.parcel.exists():
            return False
        return time.monotonic() - (sent.at if sent else -math.inf) > _RESEND_AFTER_INTERVALS * interval_s

    def _send(self, name: str, version: Version) -> None:
        with open_real_file(self._folder / name) as file, self._transfer.parcel() as parcel:
            require_room(parcel.path.parent, version.size)
            shutil.copyfileobj(file, parcel, _BLOCK_BYTES)
        self._transfer.publish([(self._location.child(name), parcel)])
        self._sent[name] = _Sent(version, time.monotonic(), parcel.path)

    def _changed(self) -> list[tuple[str, Version]]:
        changed, limit_bytes = [], name_limit_bytes(self._location)
        for name, entry in walk(self._folder) if is_real_folder(self._folder) else ():
            if entry.is_symlink() or name != name.encode(errors="replace").decode():
                self._reporter.notice(
                    f"Links and names that are not UTF-8 are not synced to {self._location}."
                )
            elif len(name.encode()) > limit_bytes:
                self._reporter.notice(
                    f"Files whose keys would be over {MAX_KEY_BYTES} bytes are not synced to {self._location}."
                )
            elif entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    version = Version.of(entry.stat(follow_symlinks=False))
                    if name not in self._sent or self._sent[name].version != version:
                        changed.append((name, version))
        return changed


def name_limit_bytes(location: Location) -> int:
    """For a file below it. A longer key could be stored, but no S3 client could fetch it."""
    taken = len(location.child("").key.encode()) if isinstance(location, S3Location) else 0
    return MAX_KEY_BYTES - taken
