"""The paths in a home, its lock files and its private files. Every command loads this, so it imports little."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from trainshed.model.errors import TrainshedError

RESERVE_BYTES = 8 << 20  # The size of the file `reserve`.
MAX_PATH_BYTES = 480  # For the home. SQLite takes paths of about 500 bytes, including the file's name.


class Home:
    """The paths in a home, which is the folder that holds all of one service's state."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = root / "config.toml"
        self.last_good_config = root / "config.last-good"
        self.rules = root / "rules.toml"  # The user's own rules for diagnosing failures.
        self.database = root / "state.db"
        self.address = root / "service.json"  # The port, which outlives the service.
        self.serving = root / "serving.json"  # The flags of `trainshed serve`, for the next service.
        self.origin = root / "origin.json"  # The machine and the code of the latest service.
        self.tls = root / "tls"
        self.credentials = root / "credentials.json"  # The owner's key, for clients.
        self.console_sessions = root / "console-sessions.json"
        self.service_lock = root / "service.lock"  # Held for as long as the service runs.
        self.start_lock = root / "start.lock"  # Held until a starting service is ready.
        self.backup_lock = root / "backup.lock"
        self.backup_id = root / "backup.id"  # Tells this home's backups from those of another.
        self.backing_up = root / "backing-up"  # Hard links to the files that a backup has yet to copy.
        self.restoring = root / "restoring"  # There until a restore has finished.
        self.set_aside = root / "set-aside"  # Files that a repair has kept for a person to look at.
        self.reserve = root / "reserve"  # Is deleted to make room when the disk is full.
        self.service_log = root / "service.log"
        self.objects = root / "objects"
        self.logs = root / "logs"
        self.checkpoints = root / "checkpoints"  # See store/checkpoints/queue.py.
        self.jobs = root / "jobs"  # Working folders, removed when their attempt ends.
        self.pools = root / "pools"  # What warm pools keep between jobs.
        self.fork_servers = root / "warm"
        self.cache = root / "cache"  # Environments, layers, bytecode and the jobs' ~/.cache.

    @classmethod
    def locate(cls) -> "Home":
        """Return the home that TRAINSHED_HOME names, or else the user's default one."""
        if named := os.environ.get("TRAINSHED_HOME"):
            return cls(Path(named).expanduser().resolve())
        import platformdirs

        return cls(platformdirs.user_data_path("trainshed", appauthor=False).resolve())

    def open_lock(self, path: Path) -> BinaryIO:
        """Open one of the home's lock files, making the home if it is new."""
        self._check_path()
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # NFS gives a shared lock only to a reader, and an exclusive one only to a writer.
            return path.open("a+b")
        except OSError as error:
            raise TrainshedError(
                f"Cannot use {self.root} as trainshed's home: {error.strerror}.",
                hint="Set TRAINSHED_HOME to a folder that you can write to.",
            ) from None

    def _check_path(self) -> None:
        hint = "Set TRAINSHED_HOME to another folder."
        try:
            size_bytes = len(str(self.root).encode())
        except UnicodeEncodeError:
            raise TrainshedError(f"The home's path is not UTF-8: {os.fsencode(self.root)!r}.", hint) from None
        if size_bytes > MAX_PATH_BYTES:
            raise TrainshedError(
                f"The home's path has {size_bytes} bytes, and the limit is {MAX_PATH_BYTES}.", hint
            )


def take_lock(file: BinaryIO, *, shared: bool = False, patience_s: float = 0) -> bool:
    """Lock a file until it is closed. Return False if another process holds it for all of `patience_s`."""
    import fcntl

    deadline = time.monotonic() + patience_s
    while True:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.005)
        except OSError as error:
            raise TrainshedError(
                f"Cannot lock {file.name}: {error.strerror}.",
                "Use a folder on a local disk, or on a network file system that has locks turned on.",
            ) from None
        else:
            return True


def write_private(path: Path, fields: Mapping[str, object]) -> None:
    """Replace a JSON file that only its owner may read.

    Nothing is written if the file already has this content, so that the call then works on a full disk too.
    """
    content = json.dumps(fields).encode()
    if path.exists() and path.read_bytes() == content:
        return
    draft = path.with_suffix(".new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
    draft.replace(path)


def service_is_elsewhere() -> bool:
    """Return whether commands use the service that TRAINSHED_URL names, and not a home's."""
    return bool(os.environ.get("TRAINSHED_URL"))
