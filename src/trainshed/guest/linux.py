"""The Linux system calls that a sandbox needs and the standard library lacks. They raise OSError.

A namespace is a private copy of one part of the system, which a process shares with its children. `unshare`
makes new ones, and `join` enters one that exists. The constants are the kernel's under plainer names: `NEW_*`
are the CLONE_NEW* flags of unshare(2), and the other public ones are the MS_* flags of mount(2).
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct

NEW_MOUNTS = 0x20000  # What is mounted where.
NEW_HOST_NAME = 0x4000000
NEW_IPC = 0x8000000  # System V shared memory, semaphores and message queues.
NEW_USER = 0x10000000  # User ids. It lets an ordinary user make the other namespaces, and mount in them.
NEW_PIDS = 0x20000000  # Process ids. No process outside can be seen or signalled.
NEW_NETWORK = 0x40000000  # Interfaces, addresses and ports.
READ_ONLY = 1
NO_SUID = 2  # Programs on the mount cannot take on their owner's rights.
NO_DEVICES = 4
NO_EXEC = 8
BIND = 0x1000  # Show an existing file or folder at a second path.
RECURSIVE = 0x4000  # Include the mounts below it.
UNBINDABLE = 1 << 17  # Leave this mount out when a folder above it is bound.
SLAVE = 1 << 19  # Receive new mounts from the parent namespace, and send none back.

_MOUNT_SETATTR = 442  # The same on every architecture that Python runs on.
_AT_CWD = -100  # AT_FDCWD: a relative path starts at the current folder.
_AT_RECURSIVE = 0x8000
_DETACH = 2  # MNT_DETACH
_DROP_BOUND = 24  # PR_CAPBSET_DROP: no later program may have this capability.
_SET_SUBREAPER = 36  # PR_SET_CHILD_SUBREAPER
_NO_NEW_PRIVILEGES = 38  # PR_SET_NO_NEW_PRIVS: no later program gains rights by being run.
_CAPABILITIES_V3 = 0x20080522
_libc = ctypes.CDLL(None, use_errno=True)


def unshare(flags: int) -> None:
    """Move the caller into new namespaces, chosen by `NEW_*` flags.

    With NEW_USER, the caller's user becomes root there, and is the only user. Outside, it has no more rights
    than before.
    """
    # A map's line is "ID_INSIDE ID_OUTSIDE COUNT". Our ids are read first, since a new user namespace hides them.
    # The kernel lets an ordinary user write gid_map only after setgroups has been denied.
    maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    result = _libc.unshare(flags)
    if result < 0 and ctypes.get_errno() == errno.ENOSPC:  # It would pass for a full disk.
        raise OSError(errno.EUSERS, "The limit on namespaces is reached", "unshare")
    _check(result, "unshare")
    if flags & NEW_USER:
        for name, content in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(content.encode())


def join(namespace: int) -> None:
    """Move the caller into the namespace that the descriptor stands for."""
    _check(_libc.setns(namespace, 0), "setns")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    """Call mount(2). `kind` is the type of file system, which a bind or a change of flags does not need."""
    words = os.fsencode(source), os.fsencode(target), kind.encode() or None
    _check(_libc.mount(*words, ctypes.c_ulong(flags), options.encode() or None), f"mount {kind} {target}")


def make_read_only(target: str, *, recursive: bool = True) -> None:
    """Make a mount read-only, and by default the mounts below it too."""
    attributes = struct.pack("4Q", 1, 0, 0, 0)  # A struct mount_attr that only sets MOUNT_ATTR_RDONLY.
    flags = _AT_RECURSIVE if recursive else 0
    words = (ctypes.c_long(_AT_CWD), os.fsencode(target), ctypes.c_ulong(flags), attributes)
    done = _libc.syscall(ctypes.c_long(_MOUNT_SETATTR), *words, ctypes.c_size_t(len(attributes)))
    _check(done, f"mount_setattr {target}")


def detach(target: str) -> None:
    """Unmount `target`, even if it is still in use."""
    _check(_libc.umount2(os.fsencode(target), _DETACH), f"umount {target}")


def pivot_root(new: str, old: str) -> None:
    """Make the mount `new` the root, and put the former root at `old`."""
    _check(_libc.pivot_root(os.fsencode(new), os.fsencode(old)), "pivot_root")


def limit_capabilities(kept: frozenset[int]) -> None:
    """Drop all capabilities but `kept`, so that no program that is run later gets them back.

    A capability is one of root's rights, such as that to mount. Each has a number, and `kept` are below 32.
    """
    for capability in range(64):
        if capability not in kept and _prctl(_DROP_BOUND, capability) != 0:
            break  # The number is past the kernel's last capability.
    mask = sum(1 << capability for capability in kept)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0))  # Pid 0 means the caller.
    # The effective, permitted and inheritable sets, for capabilities 0 to 31 and then for 32 to 63.
    _check(_libc.capset(header, struct.pack("6I", mask, mask, 0, 0, 0, 0)), "capset")
    _check(_prctl(_NO_NEW_PRIVILEGES, 1), "prctl")


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends."""
    _check(_prctl(_SET_SUBREAPER, 1), "prctl")


def _prctl(option: int, value: int) -> int:
    """Call prctl(2), which changes one setting of this process. Return 0, or -1 for a failure."""
    return int(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _check(result: int, call: str) -> None:
    """Raise errno as an OSError if `result` shows a failure. `call` names the call in the message."""
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), " ".join(call.split()))
