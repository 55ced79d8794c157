"""Walks, opens, copies, flushes and removes files and folders, and checks for disk space.

The folders are often a job's. So they may hold links that lead anywhere, be locked or very deep, or change meanwhile.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

# Linux takes paths of up to 4095 bytes. This leaves room for a slash and an entry's name of up to 255.
_MAX_FOLDER_PATH_BYTES = 4095 - 256
_WORTH_A_CHECK_BYTES = 16 << 20
_KERNEL_COPY_BYTES = 8 << 20
_CANNOT_COPY_IN_KERNEL = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EPERM, errno.EOPNOTSUPP)
# Opening fails with these if a part of the path is a link or no folder, or the file is a socket.
_NO_FILE = (errno.ELOOP, errno.ENOTDIR, errno.ENXIO)
# Flags that open a folder, and refuse a link to one. With Linux's O_PATH, the folder need not be readable.
_FOLDER_ONLY = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def walk(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each entry with its relative name, a folder before its content. Links are never followed.

    `prefix` is put before each name. A folder that cannot be read is passed over.
    """
    pending = [(os.fspath(folder), prefix)]
    while pending:
        path, prefix = pending.pop()
        if is_too_deep(path):
            continue
        try:
            with os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue  # A running job may change its folders under us.
        except OSError as error:
            if error.errno != errno.ELOOP:  # ELOOP means that links in the path go round in a circle.
                raise
            continue
        for entry in entries:
            yield prefix + entry.name, entry
        for entry in reversed(entries):  # So that the first folder is popped first.
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, f"{prefix}{entry.name}/"))


def is_too_deep(folder: str) -> bool:
    """Return whether `walk` leaves out what the folder holds."""
    return len(os.fsencode(folder)) > _MAX_FOLDER_PATH_BYTES


def is_real_folder(path: Path) -> bool:
    """Return whether this is a folder, with no link standing in for it or for a folder above it."""
    return os.path.isdir(path) and os.path.realpath(path) == str(path)


def open_real_file(path: Path) -> IO[bytes]:
    """Open a regular file by its absolute path, following no link in any part of that path.

    This holds even for a link that a running job puts there just now.
    """
    descriptor = os.open(path.root, _FOLDER_ONLY)
    try:
        for part in path.parts[1:-1]:
            above = descriptor
            descriptor = os.open(part, _FOLDER_ONLY, dir_fd=above)
            os.close(above)
        # Without O_NONBLOCK, opening a FIFO would wait for a writer.
        file = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
    except OSError as error:
        number = errno.ENOENT if error.errno in _NO_FILE else error.errno
        raise OSError(number, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)
    if not stat.S_ISREG(os.fstat(file).st_mode):
        os.close(file)
        raise FileNotFoundError(errno.ENOENT, "Not a regular file", str(path))
    return open(file, "rb")


def tree_bytes(folder: Path) -> int:
    """Return the total size of the files and links below a folder."""
    size = 0
    for _, entry in walk(folder):
        with contextlib.suppress(OSError):
            if not entry.is_dir(follow_symlinks=False):
                size += entry.stat(follow_symlinks=False).st_size
    return size


def remove_tree(path: Path) -> None:
    """Remove a file or a whole folder as far as possible, and raise nothing.

    This includes folders with no permissions, such as the one that Linux's overlay file system leaves.
    """
    with contextlib.suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            path.unlink()
            return
    with contextlib.suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
        # Locked folders are looked for only in what is left, since searching a whole tree is as slow as removing it.
        open_folders(path)
        shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path) and not os.path.islink(path):
        import subprocess

        # The tree is too deep for `rmtree`. These manage any depth, and follow no link either.
        for command in (("chmod", "-R", "u+rwx"), ("rm", "-rf")):
            with contextlib.suppress(OSError):
                subprocess.run([*command, "--", path], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def open_folders(folder: Path) -> None:
    """Give the owner every right to a folder and those below it.

    A job is root in its sandbox and may have locked its folders. Outside, we are only their owner.
    """
    if os.path.islink(folder):
        return
    with contextlib.suppress(OSError):
        os.chmod(folder, 0o755)
    for _, entry in walk(folder):
        if entry.is_dir(follow_symlinks=False) and not os.access(entry.path, os.R_OK | os.W_OK | os.X_OK):
            with contextlib.suppress(OSError):
                os.chmod(entry.path, 0o755)


def copy_file(source: Path | str, target: Path | str) -> None:
    """Copy a file. Unlike `shutil.copyfile` before Python 3.14, this shares blocks where the file system can."""
    with open(source, "rb") as reader, open(target, "wb") as writer:
        while copy_in_kernel(reader, writer):
            pass
        shutil.copyfileobj(reader, writer, 1 << 20)


def copy_in_kernel(source: IO[bytes], target: IO[bytes], max_bytes: int = _KERNEL_COPY_BYTES) -> int:
    """Copy the next few megabytes from one file to another, and return how many bytes that was.

    The kernel bypasses Python's buffers, so the source must have read nothing ahead, and the target must be flushed.

    It returns 0 at the source's end, and also where the kernel cannot do it. So copy any rest by hand.
    """
    if not hasattr(os, "copy_file_range"):
        return 0
    try:
        return os.copy_file_range(source.fileno(), target.fileno(), min(max_bytes, _KERNEL_COPY_BYTES))
    except OSError as error:
        if error.errno in _CANNOT_COPY_IN_KERNEL:
            return 0
        raise


def sync_path(path: Path) -> None:
    """Flush a file's content, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: Path, content: bytes, *, draft: Path) -> None:
    """Replace a file, so that it is whole even after a power cut. The content is first written to `draft`."""
    draft.write_bytes(content)
    sync_path(draft)
    draft.replace(path)
    sync_path(path.parent)


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def require_room(folder: Path, size_bytes: int) -> None:
    """Raise the OSError of a full disk if `size_bytes` would not fit, without filling the disk first."""
    if size_bytes > _WORTH_A_CHECK_BYTES and size_bytes > free_bytes(folder):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def reserve_space(path: Path, size: int) -> None:
    """Write a file of `size` bytes, which can be deleted to make room when the disk is full."""
    # Random, since a compressing file system would store zeros in no space.
    path.write_bytes(os.urandom(size))


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a small file, so that no reader sees half of it. It is not flushed to the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(path)
