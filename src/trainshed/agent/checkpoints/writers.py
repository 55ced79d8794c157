"""Asks the kernel which files a job has open for writing, and which it is about to open.

A lease is a claim on a file (fcntl's F_SETLEASE), which only the file's owner can take. It has two uses here:

- The kernel refuses one while anybody has the file open for writing. So trying is a quick test for that.
- While we hold one, anybody's `open` for writing waits, and we can see that it does.

A lease does not tell how the file is written, and some file systems have none. Then we read the job's
descriptors and system calls in /proc, which is slower.

observer.py uses this to tell finished checkpoints from those still being written, and snapshot.py to copy them safely.
"""

import enum
import fcntl
import os
import platform
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from trainshed.agent.checkpoints.listing import Listing

# The number of the system call `openat`, as /proc prints it.
_OPENAT = {"x86_64": "257", "aarch64": "56"}.get(platform.machine())
_AT_FDCWD = -100  # In place of a descriptor, this tells `openat` to start at the current folder.
_MAX_PATH_BYTES = 4096


class WriteMode(enum.Enum):
    """How an open file is being written."""

    APPENDS = enum.auto()  # Only added to at its end, so a copy of its first bytes is always valid.
    DATABASE = enum.auto()  # The file is part of a database. Only observer.py gives this mode.
    WRITES = enum.auto()  # In any other way.


class Opener(NamedTuple):
    """A thread that waits in `open` until we give up a lease."""

    thread: Path  # Its folder in /proc.
    flags: int


class LeaseAnswers(NamedTuple):
    """What trying a lease has told of some files, by name. A file that is in no set is closed or gone."""

    open: set[str]  # Somebody has it open for writing.
    unknown: set[str]  # Its file system has no leases.
    foreign: set[str]  # It is another user's.


def take_lease(descriptor: int) -> bool:
    """Make any later `open` for writing wait for us. Return False where there are no leases, as on NFS.

    Raises BlockingIOError if the file is open for writing now, and PermissionError if it is another user's.
    """
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except (BlockingIOError, PermissionError):
        raise
    except (OSError, AttributeError):
        return False
    return True


def is_lease_wanted(descriptor: int) -> bool:
    """Return whether somebody waits for the lease."""
    return fcntl.fcntl(descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK


def give_up_lease(descriptor: int) -> None:
    with suppress(OSError):  # The kernel has taken it.
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def ask_by_lease(folder: Path, names: Iterable[str]) -> LeaseAnswers:
    """Find out which of the folder's files are open for writing, by trying a lease on each."""
    answers = LeaseAnswers(open=set(), unknown=set(), foreign=set())
    for name in names:
        try:
            descriptor = os.open(f"{folder}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                if not take_lease(descriptor):
                    answers.unknown.add(name)
            finally:
                os.close(descriptor)
        except BlockingIOError:
            answers.open.add(name)
        except PermissionError:
            answers.foreign.add(name)
        except OSError:
            continue  # It has gone since it was listed, which the next listing shows.
    return answers


def ask_processes(
    processes: Sequence[psutil.Process], listing: Listing, names: Iterable[str]
) -> dict[str, WriteMode]:
    """Return those of the files that these processes have open, or mapped, for writing.

    A file that is open several times counts as APPENDS only if all of them append.
    """
    # A sandbox has its own paths for the files, and the same inodes and base names.
    wanted = {(listing[name].inode, os.path.basename(name)): name for name in names}
    found: dict[str, WriteMode] = {}
    for process in processes:
        for inode, path, mode in _written_by(process.pid):
            name = wanted.get((inode, os.path.basename(path)))
            if name is not None and found.get(name) is not WriteMode.WRITES:
                found[name] = mode
    return found


def find_openers(processes: Sequence[psutil.Process], file: os.stat_result) -> list[Opener]:
    """Return the threads that are waiting to open this file for writing, as far as they can be seen."""
    openers = []
    for process in processes:
        for thread in Path(f"/proc/{process.pid}/task").glob("*"):
            with suppress(OSError, ValueError, OverflowError):
                # This has the thread's current call and its arguments, as in "257 0xffffff9c 0x7f.. 0x241".
                number, *arguments = (thread / "syscall").read_text().split()
                if number != _OPENAT:
                    continue
                folder, address, flags = (int(argument, 16) for argument in arguments[:3])
                is_write = flags & os.O_ACCMODE != os.O_RDONLY
                if is_write and os.path.samestat(os.stat(_path_given(thread, folder, address)), file):
                    openers.append(Opener(thread, flags))
    return openers


def _path_given(thread: Path, folder: int, address: int) -> str:
    """Return a way from here to the file that a thread has named in its call of `openat`.

    `folder` and `address` are that call's first arguments: a descriptor, and where the path is
    in the thread's memory.
    """
    with (thread / "mem").open("rb", buffering=0) as memory:
        path = os.fsdecode(os.pread(memory.fileno(), _MAX_PATH_BYTES, address).partition(b"\0")[0])
    if os.path.isabs(path):
        return f"{thread}/root{path}"
    if folder & 0xFFFFFFFF == _AT_FDCWD & 0xFFFFFFFF:  # /proc shows this negative 32-bit number unsigned.
        return f"{thread}/cwd/{path}"
    return f"{thread}/fd/{folder}/{path}"


def _written_by(pid: int) -> Iterator[tuple[int, str, WriteMode]]:
    """Yield the inode, the path and the mode of each file that the process has open or mapped for writing."""
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            # The link's own mode says how the file is open.
            if link.lstat().st_mode & stat.S_IWUSR and (path := os.readlink(link)).startswith("/"):
                fields = Path(f"/proc/{pid}/fdinfo/{link.name}").read_text().split()
                # The flags of `open` are in octal, as in "flags: 0102001".
                appends = int(fields[fields.index("flags:") + 1], 8) & os.O_APPEND
                yield link.stat().st_ino, path, WriteMode.APPENDS if appends else WriteMode.WRITES
    with suppress(OSError), open(f"/proc/{pid}/maps", errors="surrogateescape") as maps:
        for line in maps:
            # A writable, shared mapping: what is written to the memory reaches the file.
            if " rw-s " in line:
                # The fields are the addresses, the rights, the offset, the device, the inode and the path.
                *_, inode, path = line.rstrip("\n").split(maxsplit=5)
                if inode.isdigit():
                    yield int(inode), path, WriteMode.WRITES
