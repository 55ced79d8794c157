"""Builds a job's view of the machine: the machine's files read-only, and the job's own on top.

It needs no root. init.py calls `unshare`, forks, and calls `enter` in the child. The steps are:

1. Make namespaces, so that the job has its own mounts, host name and so on. linux.py describes them.
2. Fill an empty folder with read-only bind mounts of the machine's top folders. A bind mount shows an
   existing file or folder at a second path.
3. Make that folder the root, and attach the layout's mounts, such as /opt/ml.
4. Give up the right to mount, so that the job cannot undo any of this.

A layout, which `agent.isolation.init_process.make_layout` writes, is JSON with these fields:

- `root`: the empty folder.
- `host_name`.
- `ports`: null to share the machine's network. With a list, even an empty one, the network is private, and
  the agent gets a listener on each of these ports.
- `own_processes`: whether the sandbox has a pid namespace, and so a /proc with only its own processes.
- `hidden_devices`: the files to leave out of /dev.
- `mounts`: each has a `kind`, a `target`, and the fields that its class below reads. The kinds are a bind, an
  overlay (a writable layer over folders that stay unchanged), a mask (which hides files) and a symbolic link.
"""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from contextlib import suppress
from typing import Any

from . import linux

# These start empty. They are plain folders of the root, which is on disk, so they use no memory.
PRIVATE_FOLDERS = ("/tmp", "/root", "/run", "/var/tmp", "/opt/ml")
# What root in a container may do to its own files and processes. Mounting is not among them.
_KEPT_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "NET_BIND_SERVICE": 10,
    "NET_RAW": 13,
    "SYS_PTRACE": 19,
    "SETFCAP": 31,
}
_OLD_ROOT = "/.host"  # Where the machine's root is, from the change of root until the mounts are attached.
_SET_INTERFACE_FLAGS = 0x8914  # SIOCSIFFLAGS
_UP = 1  # IFF_UP


def unshare(layout: dict[str, Any], users: int | None) -> None:
    """Make the namespaces, in which the caller's next child calls `enter`.

    `users` is the descriptor of a user namespace to join, or None to make a new one.
    """
    flags = linux.NEW_MOUNTS | linux.NEW_HOST_NAME | linux.NEW_IPC
    if layout["own_processes"]:
        flags |= linux.NEW_PIDS
    if users is None:
        flags |= linux.NEW_USER
    else:
        linux.join(users)
    if layout["ports"] is not None:
        flags |= linux.NEW_NETWORK
    linux.unshare(flags)


def enter(layout: dict[str, Any]) -> tuple[list[str], list[int]]:
    """Enter the sandbox. Return the overlays that are read-only, and a listening socket for each port."""
    read_only = change_root(layout, own_processes=layout["own_processes"])
    socket.sethostname(layout["host_name"])
    if layout["ports"] is not None:
        # A new network's loopback interface is down. The packed value is a struct ifreq.
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    listeners = []
    for port in layout["ports"] or ():
        listener = socket.socket()
        listener.bind(("127.0.0.1", port))
        listener.listen(512)
        listeners.append(listener.detach())
    linux.limit_capabilities(frozenset(_KEPT_CAPABILITIES.values()))
    return read_only, listeners


def change_root(layout: dict[str, Any], *, own_processes: bool) -> list[str]:
    """Build the layout's root and move into it. Return the overlays that could only be mounted read-only.

    With `own_processes`, the root gets a new /proc, which needs a pid namespace. A fork server makes none, so it
    passes False whatever its layout says.
    """
    root = layout["root"]
    linux.mount("", "/", flags=linux.RECURSIVE | linux.SLAVE)  # Keeps our mounts from reaching the machine.
    # A mount inside another goes on top of it. The sources are opened now: later their paths lead elsewhere.
    by_depth = sorted(layout["mounts"], key=lambda fields: fields["target"].count("/"))
    mounts = [_KINDS[fields["kind"]](fields) for fields in by_depth]
    linux.mount(root, root, flags=linux.BIND)  # Only a mount can become the root.
    # The root lies in one of the machine's folders, such as /home. Keep it out of the bind mount of that folder.
    linux.mount("", root, flags=linux.UNBINDABLE)
    targets = [mount.target for mount in mounts if isinstance(mount, (_Bind, _Overlay))]
    _show_machine("/", root, rebuilt=_folders_to_rebuild(targets))
    for folder in (*PRIVATE_FOLDERS, _OLD_ROOT, "/proc", "/dev"):
        os.makedirs(root + folder, exist_ok=True)
    _show_devices(f"{root}/dev", layout["hidden_devices"])
    linux.mount("tmpfs", f"{root}/dev/shm", "tmpfs", linux.NO_SUID | linux.NO_DEVICES)
    if own_processes:
        linux.mount("proc", f"{root}/proc", "proc", linux.NO_SUID | linux.NO_DEVICES | linux.NO_EXEC)
    else:
        linux.mount("/proc", f"{root}/proc", flags=linux.BIND | linux.RECURSIVE)
    if layout["ports"] is not None:
        with suppress(OSError):  # MPI and NCCL look for interfaces here, and would find the machine's.
            linux.mount(
                "sysfs",
                f"{root}/sys",
                "sysfs",
                linux.READ_ONLY | linux.NO_SUID | linux.NO_DEVICES | linux.NO_EXEC,
            )
    linux.pivot_root(root, root + _OLD_ROOT)
    os.chdir("/")
    for mount in mounts:
        mount.attach()
    for mount in mounts:
        mount.finish()
    linux.detach(_OLD_ROOT)
    os.rmdir(_OLD_ROOT)
    return [mount.target for mount in mounts if isinstance(mount, _Overlay) and mount.is_read_only]


def is_private(path: str) -> bool:
    """Return whether the path is in a folder that a sandbox has for itself."""
    return any(path == folder or path.startswith(folder + "/") for folder in PRIVATE_FOLDERS)


def _folders_to_rebuild(targets: list[str]) -> set[str]:
    """Return the machine's folders in which the sandbox needs a new entry, with the folders above them.

    A mount needs an existing file or folder as its target, and none can be made in a read-only folder. For
    /opt/ml, for example, the sandbox gets an /opt of its own, into which the machine's entries are bound one
    by one.
    """
    folders = set()
    missing = [os.path.realpath(t) for t in targets if not is_private(t) and not os.path.exists(t)]
    # A private folder needs a new entry too, unless the machine has that folder and a mount goes on top of it.
    mounted_over = [folder for folder in PRIVATE_FOLDERS if folder in targets and _is_real_folder(folder)]
    new_private = [folder for folder in PRIVATE_FOLDERS if folder not in mounted_over]
    for path in (*new_private, *missing):
        parent = os.path.dirname(path)
        while parent != "/":
            folders.add(parent)
            parent = os.path.dirname(parent)
    return folders


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def _show_machine(folder: str, root: str, rebuilt: set[str]) -> None:
    """Show the entries of the machine's `folder` under `root`, read-only.

    A folder in `rebuilt` is not bound whole. It is made anew and filled in the same way, so that it can take
    new entries.
    """
    try:
        entries = list(os.scandir(folder))
    except PermissionError:
        return
    for entry in entries:
        path = entry.path
        target = root + entry.path
        if path in PRIVATE_FOLDERS or path in ("/proc", "/dev", _OLD_ROOT):
            continue
        if path in rebuilt and entry.is_dir(follow_symlinks=False):
            os.mkdir(target)
            _show_machine(path, root, rebuilt)
        elif _show_entry(entry, target):
            linux.make_read_only(target)


def _show_entry(entry: os.DirEntry[str], target: str) -> bool:
    """Repeat a folder's entry at `target`, and return whether that made a mount."""
    if entry.is_symlink():
        os.symlink(os.readlink(entry.path), target)
        return False
    _make_mount_point(target, entry.is_dir())
    try:
        linux.mount(entry.path, target, flags=linux.BIND | linux.RECURSIVE)
    except OSError:
        return False  # Out of the user's reach, as a stale network share is.
    return True


def _show_devices(target: str, hidden: list[str]) -> None:
    """Show the machine's /dev. NVIDIA's libraries pass over a GPU whose file is missing, as in a container."""
    if not hidden:
        linux.mount("/dev", target, flags=linux.BIND | linux.RECURSIVE)
        return
    linux.mount("tmpfs", target, "tmpfs", linux.NO_SUID, "mode=755")
    for entry in list(os.scandir("/dev")):
        if entry.path not in hidden and entry.name not in ("ptmx", "pts", "shm"):
            _show_entry(entry, f"{target}/{entry.name}")
    os.mkdir(f"{target}/shm")
    # Opening /dev/ptmx makes a terminal in /dev/pts. A bind of the machine's would not find that folder, so the
    # sandbox gets a set of terminals of its own.
    os.mkdir(f"{target}/pts")
    linux.mount("devpts", f"{target}/pts", "devpts", linux.NO_SUID, "newinstance,ptmxmode=666")
    os.symlink("pts/ptmx", f"{target}/ptmx")


class _Mount:
    """One of a layout's mounts.

    The constructor runs before the root changes, and opens the machine's folders that the mount needs.
    `attach` mounts it after that change. `finish` runs once all mounts are attached.
    """

    def __init__(self, fields: dict[str, Any]) -> None:
        self.target: str = fields["target"]
        self._fields = fields
        self._descriptors: list[int] = []

    def attach(self) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Do what must wait until all mounts are attached."""
        for descriptor in self._descriptors:
            os.close(descriptor)

    def _hold(self, path: str) -> str:
        """Open the path, and return a name in /proc that leads to the same place even after the root has changed.

        That name also has no comma or colon, which would break an overlay's options.
        """
        self._descriptors.append(os.open(path, os.O_PATH))
        return f"/proc/self/fd/{self._descriptors[-1]}"


class _Bind(_Mount):
    """Shows the machine's `source` at the target, read-only unless it is `writable`."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self._source = self._hold(fields["source"])

    def attach(self) -> None:
        _make_mount_point(self.target, os.path.isdir(self._source))
        linux.mount(self._source, self.target, flags=linux.BIND | linux.RECURSIVE)
        if not self._fields["writable"]:
            linux.make_read_only(self.target)


class _Overlay(_Mount):
    """Shows the folders `lowers` as one, the first on top, and sends writes to the folder `upper`.

    The job can change any file there, and the lower folders stay as they are. Writes are flushed to disk only
    if the mount is `lasting`. If the kernel refuses the overlay and it `may_be_read_only`, the last of
    `lowers` is shown read-only instead.
    """

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.is_read_only = False
        upper = fields["upper"]
        work = upper + ".work"  # The kernel needs a spare folder on the same disk.
        for folder in (upper, work):
            os.makedirs(folder, exist_ok=True)
        self._lowers = [self._hold(lower) for lower in fields["lowers"]]
        self._upper = self._hold(upper)
        self._work = self._hold(work)

    def attach(self) -> None:
        _make_mount_point(self.target, is_folder=True)
        # `userxattr` has the kernel keep its notes in attributes that an ordinary user may set.
        options = f"lowerdir={':'.join(self._lowers)},upperdir={self._upper},workdir={self._work},userxattr"
        if not self._fields["lasting"]:
            options += ",volatile"  # Or the unmount waits for the whole disk to be flushed.
        try:
            linux.mount("overlay", self.target, "overlay", options=options)
        except OSError:
            if not self._fields["may_be_read_only"]:
                raise
            linux.mount(self._lowers[-1], self.target, flags=linux.BIND | linux.RECURSIVE)
            linux.make_read_only(self.target)
            self.is_read_only = True


class _Mask(_Mount):
    """Makes a file or folder look empty, or with `only_dot_files` hides just the folder's dot-files.

    A file is covered with /dev/null, and a folder with a tmpfs, which is an empty file system in memory.
    """

    _cover: str | None = None  # A path to the tmpfs, once `attach` has mounted one.

    def attach(self) -> None:
        if os.path.isfile(self.target):
            linux.mount(os.devnull, self.target, flags=linux.BIND)
        elif os.path.isdir(self.target):
            covered = self._hold(self.target)
            linux.mount("tmpfs", self.target, "tmpfs", options="size=1m,mode=700")
            self._cover = self._hold(self.target)
            # The other entries are put back on the cover.
            # A mount on each dot-file instead would fall off when the user's editor replaced the file.
            if self._fields["only_dot_files"]:
                for entry in list(os.scandir(covered)):
                    if not entry.name.startswith("."):
                        _show_entry(entry, f"{self.target}/{entry.name}")

    def finish(self) -> None:
        if self._cover:
            linux.make_read_only(self._cover, recursive=False)  # A write there would be lost unnoticed.
        super().finish()


class _Link(_Mount):
    """Makes a symbolic link to `text` at the target, as on the machine, if the sandbox has hidden that link."""

    def attach(self) -> None:
        if not os.path.lexists(self.target):
            os.makedirs(os.path.dirname(self.target), exist_ok=True)
            os.symlink(self._fields["text"], self.target)


_KINDS = {"bind": _Bind, "overlay": _Overlay, "mask": _Mask, "link": _Link}


def _make_mount_point(path: str, is_folder: bool) -> None:
    """Make an empty folder or file to mount on, unless the path exists."""
    if is_folder:
        with suppress(FileExistsError):
            os.makedirs(path)
    elif not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644))
