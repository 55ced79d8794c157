"""Starts a container's guard: a small shell script that cleans up after the container, even if the agent dies.

1. The guard waits until its standard input ends. That happens when container.py closes it, or the agent dies.
2. It removes the container.
3. It makes the agent's user the owner of the files that the container's users have left.
"""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from trainshed.agent.isolation.engine import Engine


def start_guard(
    engine: Engine, name: str, image: str, *, written: Sequence[Path], doorbell: int
) -> subprocess.Popen[bytes]:
    """Start the guard of the container called `name`, which need not exist yet.

    `written` are the folders in which the container may leave files of other users. `doorbell` is the descriptor
    of the host's FIFO to the service, which takes the host for alive while any process has it open. So the guard
    holds it until it has cleaned up.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", _script(engine, name, image, written)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=[doorbell],
        start_new_session=True,
    )


def _script(engine: Engine, name: str, image: str, written: Sequence[Path]) -> str:
    remove = [engine.program, "rm", "--force", "--volumes", name]
    lines = ["read _", f"{shlex.join(remove)} 2>/dev/null"]  # `read` waits for the input to end.
    for path in written:
        folder = f"{path}/"  # The slash has it followed if it is a symbolic link.
        take_back = shlex.join(_chown_command(engine, image, folder))
        # Taking files back is slow, so it is done only if `find` prints one that is not ours.
        find_foreign = shlex.join(["find", folder, "!", "-uid", str(os.getuid()), "-print", "-quit"])
        lines.append(f'[ -z "$({find_foreign} 2>/dev/null)" ] || {take_back}')
    return "\n".join(lines)


def _chown_command(engine: Engine, image: str, folder: str) -> list[str]:
    """Return the command that makes all files in a folder of this machine ours."""
    if engine.is_podman and engine.is_rootless:
        # `podman unshare` runs a command as the root of the containers' users.
        return [engine.program, "unshare", "chown", "-hR", engine.our_owner, folder]
    # Otherwise a short-lived container of the same image runs chown as root, with the folder mounted at /own.
    run = [engine.program, "run", "--rm", "--user=0", "--network=none", "--security-opt=label=disable"]
    run += ["--entrypoint=chown", f"--volume={folder}:/own"]
    return [*run, "--", image, "-hR", engine.our_owner, "/own"]
