"""Finds out whether this machine can make a sandbox, by making one, and says what to change if it cannot.

The usual obstacle is that user namespaces, which let an ordinary user make mounts, are forbidden: by a sysctl
(a setting of the kernel), by AppArmor or SELinux, or by the seccomp filter on a container's system calls.
"""

import errno
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from trainshed.agent.isolation.api import Overlay
from trainshed.agent.isolation.init_process import InitProcess, make_layout
from trainshed.model.errors import is_disk_full
from trainshed.system.files import remove_tree
from trainshed.system.home import Home

APPARMOR_SWITCH = "kernel.apparmor_restrict_unprivileged_userns"
APPARMOR_CURE = (
    "AppArmor restricts user namespaces here, as on Ubuntu 24.04. Allow them with"
    f" `sudo sysctl {APPARMOR_SWITCH}=0`, and keep that in /etc/sysctl.d. `trainshed doctor` prints a"
    " narrower rule."
)
OVERLAY_CURE = "Put TRAINSHED_HOME on a local disk (ext4, XFS or Btrfs); in a container, on a volume."
_CONTAINER_CURE = (
    "Start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined`."
)
_POD_CURE = "In the pod's securityContext, give both seccompProfile and appArmorProfile the type Unconfined."
_NEEDED_SYSCTLS = {"user.max_user_namespaces": 15000, "kernel.unprivileged_userns_clone": 1}
# For each home where a sandbox was made: whether it had a pid namespace, which hides other processes. A failure
# is not remembered, so that its cure takes effect with the next job.
_has_pid_namespace_by_home: dict[Path, bool] = {}


def sandbox_problem(home: Home) -> str | None:
    """Return why no sandbox can be made here and how to fix that, or None if one can."""
    if sys.platform != "linux":
        return "The sandbox needs Linux. Run trainshed in a Linux virtual machine to have one."
    if home.root in _has_pid_namespace_by_home:
        return None
    folder = home.cache / "probes" / f"sandbox-{os.urandom(6).hex()}"
    try:
        _has_pid_namespace_by_home[home.root] = try_sandbox(folder)
    except OSError as error:
        # A full disk says nothing of the sandbox, and each job reports it for itself.
        if not is_disk_full(error):
            return f"No sandbox can be made ({error.strerror}). {cure_for(str(error))}"
    return None


def has_own_processes(home: Home) -> bool:
    """Return whether sandboxes get a pid namespace. It is True until `sandbox_problem` has made one."""
    return _has_pid_namespace_by_home.get(home.root, True)


def try_sandbox(folder: Path, *, overlay: bool = True, ports: Sequence[int] | None = None) -> bool:
    """Make a sandbox in the folder, remove both, and return whether it had a pid namespace. Raises OSError.

    With `overlay`, it also mounts an overlay, which is a writable layer over a folder. With `ports`, the sandbox
    gets a private network, with listeners on those ports.
    """

    def make(place: Path, own_processes: bool) -> None:
        (place / "lower").mkdir(parents=True)
        mounts = [Overlay(Path("/opt/ml"), (place / "lower",), place / "upper")] if overlay else []
        layout = make_layout(place / "root", mounts, ports=ports, own_processes=own_processes)
        InitProcess(layout).close(wait=True)  # Starting the sandbox's first process is the whole test.

    try:
        make(folder / "own", own_processes=True)
        return True
    except OSError as error:
        # A pid namespace needs a new /proc. Linux refuses that while other mounts cover part of the old one,
        # as those of Docker and of NVIDIA's container runtime do.
        if error.errno != errno.EPERM or "mount proc" not in str(error):
            raise
        make(folder / "shared", own_processes=False)
        return False
    finally:
        remove_tree(folder)


def cure_for(failure: str) -> str:
    """Return the likeliest cure. What failed is better evidence than the machine's settings, so it comes first."""
    if "mount overlay" in failure:
        return OVERLAY_CURE
    if "mount_setattr" in failure and os.strerror(errno.ENOSYS) in failure:
        return "Upgrade to Linux 5.12 or later."
    for name, value in _NEEDED_SYSCTLS.items():
        if _sysctl(name) == "0":
            return f"Run `sudo sysctl {name}={value}`, and keep that in /etc/sysctl.d."
    apparmor_restricts = _sysctl(APPARMOR_SWITCH) == "1"
    is_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    if is_pod or _is_container():
        cure = _POD_CURE if is_pod else _CONTAINER_CURE
        if apparmor_restricts:
            cure += f" If that is done, run `sudo sysctl {APPARMOR_SWITCH}=0` on the machine outside."
        return cure
    if apparmor_restricts:
        return APPARMOR_CURE
    return (
        "Something forbids user namespaces or mounts to the service, such as SELinux, a seccomp filter or"
        " systemd's RestrictNamespaces. Allow them, and run `trainshed shutdown`."
    )


def _is_container() -> bool:
    return os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv")


def _sysctl(name: str) -> str | None:
    try:
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    except OSError:
        return None
