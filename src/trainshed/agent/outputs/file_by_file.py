"""Uploads a folder's files one by one, at the job's end or also while it runs.

Unlike checkpoints, these files are never restored. So each is sent as it stands, even half written, and a
deletion is not passed on.

1. A scan finds the files that have changed since they were sent, and the reasons why any are left out.
2. Each changed file is copied into the outbox, the host's folder of finished files that wait to be stored.
   `Transfer.publish` then has the store take that copy.
3. At the job's end, one more file may be stored: the listing, from which the service learns what this host uploaded.

A continuous output repeats the first two steps in a thread while the job runs.
"""

import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.agent.checkpoints.listing import FileVersion, is_utf8
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.outputs.packing import make_readable
from trainshed.agent.transfer.base import Transfer, name_limit_bytes
from trainshed.agent.transfer.outbox_file import OutboxFile
from trainshed.model.data.locations import MAX_KEY_BYTES, Location
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.plan import FileOutput, UploadedFile
from trainshed.system.files import (
    is_real_folder,
    is_too_deep,
    open_folders,
    open_real_file,
    require_room,
    walk,
)

_BLOCK_BYTES = 1 << 20
_SMALL_BYTES = 256 << 10
_COPYING_THREADS = 8
_BATCH_FILES = 200  # Limits the copies that wait in the outbox.
# A file that keeps changing, such as a log, is sent whole each time. So it is sent only once in this many intervals.
_RESEND_AFTER_INTERVALS = 10
# The pause after a round of uploads is this many times the round's processor time, so that they cost 1% of a core.
_PAUSE_PER_CPU_S = 100
_MAX_PAUSE_S = 60


class _Changed(NamedTuple):
    """A file of the job's that is not yet sent as it is now. Its name is its path in the output's folder."""

    name: str
    version: FileVersion


class _Scan(NamedTuple):
    """What a walk through the output's folder has found."""

    changed: list[_Changed]
    problems: list[str]  # Sentences that say why files are left out.


class _Copy(NamedTuple):
    """A changed file's copy in the outbox, which is not yet published."""

    original: _Changed
    size: int  # Of what was copied, since a running job may have written more after the scan.
    outbox_file: OutboxFile


class _Sent(NamedTuple):
    """The version of a file that was published last."""

    version: FileVersion
    at: float  # By `time.monotonic`.
    outbox_file: Path  # It is gone once the service has stored it.


class FileUploader:
    """Carries out one `FileOutput`, whose files are in `folder` on this machine."""

    def __init__(self, output: FileOutput, folder: Path, transfer: Transfer, reporter: Reporter) -> None:
        self.output = output
        self._folder = folder.resolve()  # Before the job can put a link in its place.
        self._location = output.location  # `finish` may change this to the output's failure location.
        self._transfer = transfer
        self._reporter = reporter
        self._sent: dict[str, _Sent] = {}  # What was sent to `_location`, by name.
        # What was sent to either location, for the listing.
        self._uploaded: dict[Location, UploadedFile] = {}
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, interval_s: float) -> None:
        """Begin to upload in the background, if the output is continuous."""
        if self.output.continuous:
            self._thread = threading.Thread(target=self._keep_sending, args=(interval_s,), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        """End the background uploads, and wait for the one that is under way."""
        self._stopped.set()
        if self._thread:
            self._thread.join()

    def finish(self, *, failed: bool = False) -> None:
        """Send all that has changed, and then the listing. Call it once the job's processes are gone.

        If the job has `failed`, all files go to the output's failure location, if it has one.

        Raises OSError if the upload fails, and TrainshedError if a required output lacks a file. Either fails the
        job, so in that case, too, the files go to the failure location.
        """
        self.stop()
        if is_real_folder(self._folder):
            open_folders(self._folder)  # The job may have taken away our right to read its folders.
        failure_location = self.output.failure_location
        if failure_location is None:
            self._send_rest(self._scan())
        elif failed:
            self._send_all_to(failure_location)
        else:
            self._send_rest_or_fall_back(failure_location)

    def _send_rest_or_fall_back(self, failure_location: Location) -> None:
        """Send what has changed. If that fails, send all files to the failure location, and raise the error."""
        try:
            scan = self._scan()
            # Checked ahead, so that an output that will fail the job overwrites nothing more in its location.
            self._raise_if_incomplete(scan)
            self._send_rest(scan)
        except (OSError, TrainshedError):
            with suppress(OSError, TrainshedError):  # The first error is the one to report.
                self._send_all_to(failure_location)
            raise

    def _send_all_to(self, location: Location) -> None:
        """Send every file to another location, even those that the first location has been sent."""
        self._location = location
        self._sent = {}
        self._send_rest(self._scan())

    def _send_rest(self, scan: _Scan) -> None:
        """Send the files that a scan found, and then the listing, even after a failure."""
        try:
            for file in scan.changed:
                make_readable(self._folder / file.name)  # The job may have left it without read permission.
            self._send_small_files([file for file in scan.changed if file.version.size <= _SMALL_BYTES])
            for file in scan.changed:
                if file.version.size > _SMALL_BYTES:
                    self._publish(self._copy_to_outbox(file))
        finally:
            if self.output.listing:
                self._transfer.publish_listing(self.output.listing, self._uploaded.values())
        self._raise_if_incomplete(scan)
        for problem in scan.problems:
            self._reporter.notice(problem)

    def _send_small_files(self, files: list[_Changed]) -> None:
        """Send small files from several threads. Most of their time goes on flushes, which the disk can combine."""
        with ThreadPoolExecutor(_COPYING_THREADS) as threads:
            for start in range(0, len(files), _BATCH_FILES):
                copies = list(threads.map(self._copy_to_outbox, files[start : start + _BATCH_FILES]))
                for copy in copies:
                    self._publish(copy)

    def _raise_if_incomplete(self, scan: _Scan) -> None:
        """Raise the first reason for leaving a file out, if the output is required."""
        if scan.problems and self.output.required:
            raise TrainshedError(scan.problems[0])

    def _keep_sending(self, interval_s: float) -> None:
        """Do a round of uploads after each pause, until `stop` is called. This is the background thread."""
        pause_s = interval_s
        while not self._stopped.wait(pause_s):
            cpu_before_s = time.thread_time()
            try:
                self._send_due_files(interval_s)
            except OSError as error:
                self._reporter.notice(
                    f"Syncing to {self._location} failed, and is retried: {error.strerror}."
                )
            cpu_s = time.thread_time() - cpu_before_s
            pause_s = max(interval_s, min(_PAUSE_PER_CPU_S * cpu_s, _MAX_PAUSE_S))

    def _send_due_files(self, interval_s: float) -> None:
        scan = self._scan()
        for problem in scan.problems:
            self._reporter.notice(problem)
        for file in scan.changed:
            if self._is_due(file.name, interval_s) and not self._stopped.is_set():
                # The running job may have deleted the file, or made it unreadable. The next scan looks again.
                with suppress(FileNotFoundError, PermissionError):
                    self._publish(self._copy_to_outbox(file))

    def _is_due(self, name: str, interval_s: float) -> bool:
        """Return whether a changed file should be sent in this round, while the job runs."""
        sent = self._sent.get(name)
        if sent is None:
            return True
        # The service has not taken the last copy yet, and may be down. More copies would only fill the outbox.
        if sent.outbox_file.exists():
            return False
        return time.monotonic() - sent.at > _RESEND_AFTER_INTERVALS * interval_s

    def _copy_to_outbox(self, file: _Changed) -> _Copy:
        path = self._folder / file.name
        with open_real_file(path) as source, self._transfer.new_outbox_file() as outbox_file:
            require_room(outbox_file.path.parent, file.version.size)
            shutil.copyfileobj(source, outbox_file, _BLOCK_BYTES)
            return _Copy(file, source.tell(), outbox_file)

    def _publish(self, copy: _Copy) -> None:
        name, version = copy.original
        target = self._location.child(name)
        self._transfer.publish([(target, copy.outbox_file)])
        self._sent[name] = _Sent(version, time.monotonic(), copy.outbox_file.path)
        self._uploaded[target] = UploadedFile(name, copy.size, copy.outbox_file.etag, str(self._location))

    def _scan(self) -> _Scan:
        """Return the files that have changed since they were sent, and why any others cannot be sent."""
        if is_real_folder(self._folder):
            return self._scan_files()
        if os.path.exists(self._folder) or os.path.islink(self._folder):
            problem = f"{self.output.path} is no longer a folder, so it is not synced to {self._location}."
            return _Scan(changed=[], problems=[problem])
        return _Scan(changed=[], problems=[])

    def _scan_files(self) -> _Scan:
        changed = []
        problems = set()
        limit_bytes = name_limit_bytes(self._location)
        for name, entry in walk(self._folder):
            if entry.is_symlink():  # A link gets only a notice, and does not fail a required output.
                self._reporter.notice(f"Links are not synced to {self._location}.")
            elif entry.is_dir():
                if is_too_deep(entry.path):
                    problems.add(f"Paths that are too long to read are not synced to {self._location}.")
            elif not is_utf8(name):
                problems.add(f"Files whose names are not UTF-8 are not synced to {self._location}.")
            elif len(name.encode()) > limit_bytes:
                problems.add(
                    f"Files whose keys would be over {MAX_KEY_BYTES} bytes are not synced to {self._location}."
                )
            elif entry.is_file():
                with suppress(OSError):  # The file may be gone by now.
                    version = FileVersion.of(entry.stat(follow_symlinks=False))
                    if name not in self._sent or self._sent[name].version != version:
                        changed.append(_Changed(name, version))
        return _Scan(changed, sorted(problems))
