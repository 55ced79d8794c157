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

    `written` are the folders in which the container may leave files of other users.

    `doorbell` is the descriptor of the host's FIFO to the service. The service counts the host as alive while any
    process has that FIFO open. The guard inherits it, so the host does not end before the clean-up has.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", _script(engine, name, image, written)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=[doorbell],
        start_new_session=True,  # So that a signal to the agent's process group spares the guard.
    )


def _script(engine: Engine, name: str, image: str, written: Sequence[Path]) -> str:
    """Return the guard's shell script."""
    wait_for_end_of_input = "read _"
    remove_container = shlex.join([engine.program, "rm", "--force", "--volumes", name]) + " 2>/dev/null"
    take_back_files = [_take_back_line(engine, image, path) for path in written]
    return "\n".join([wait_for_end_of_input, remove_container, *take_back_files])


def _take_back_line(engine: Engine, image: str, path: Path) -> str:
    """Return a line of shell that makes a folder's files ours. That is slow, so it first checks for the need."""
    folder = f"{path}/"  # If the folder is a symbolic link, the slash makes the commands follow it.
    chown = shlex.join(_chown_command(engine, image, folder))
    print_first_foreign_file = shlex.join(["find", folder, "!", "-uid", str(os.getuid()), "-print", "-quit"])
    all_files_are_ours = f'[ -z "$({print_first_foreign_file} 2>/dev/null)" ]'
    return f"{all_files_are_ours} || {chown}"


def _chown_command(engine: Engine, image: str, folder: str) -> list[str]:
    """Return the command that makes all files in a folder of this machine ours."""
    # -h changes a symbolic link itself, and not its target. `our_owner` is our "user:group" as containers see it.
    chown_arguments = ["-hR", engine.our_owner]
    if engine.is_podman and engine.is_rootless:
        # `podman unshare` runs a command in the containers' user namespace, where we are root.
        return [engine.program, "unshare", "chown", *chown_arguments, folder]
    # Otherwise a short-lived container of the same image runs chown as root, with the folder mounted at /own.
    run_options = [
        "--rm",
        "--user=0",
        "--network=none",
        "--security-opt=label=disable",  # Or SELinux could keep the container out of the folder.
        "--entrypoint=chown",
        f"--volume={folder}:/own",
    ]
    return [engine.program, "run", *run_options, "--", image, *chown_arguments, "/own"]
