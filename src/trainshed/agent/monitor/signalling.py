"""Sends signals to a job's processes: to stop the job, or to have it print its stacks.

The user's script is often not the job's command, but runs below shells, an SDK's scripts, torchrun or mpirun.
SIGTERM must reach the script so that it can save, and must not end those above it first. `stop_targets` walks
the tree of processes to choose, and `terminate` signals the chosen.

"Our launchers" are the programs in `guest/launchers/`, which start and connect the processes of a distributed job.
A rank is one process of the script in such a job.
"""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress

import psutil

from trainshed.guest.startup import DUMP_SIGNAL
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL

_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ash", "ksh"})
# The script's output may be piped through these, so they must outlive it.
_RELAYS = frozenset({"tee", "cat", "ts", "grep", "sed", "awk"})
_DRIVER_FOLDERS = ("/input/data/sm_drivers/", f"/input/data/{REMOTE_BOOTSTRAP_CHANNEL}/")
# The names of Open MPI's mpirun, and of the daemons that it starts on the other hosts.
_MPI_MASTERS = frozenset({"orterun", "mpirun", "prterun", "prte"})
_MPI_DAEMONS = frozenset({"orted", "prted"})
_SPARK_DAEMONS = {"org.apache.spark.deploy.master.Master", "org.apache.spark.deploy.worker.Worker"}
_SPARK_SUBMIT = "org.apache.spark.deploy.SparkSubmit"


def stop_targets(process: psutil.Process) -> list[psutil.Process]:
    """Return the processes, from this one down, that a stop signals and waits for.

    It looks below shells, drivers (see `_is_driver`) and our launchers. It does not look below a script,
    which ends its own workers. MPI's own processes are returned to be waited for, but `terminate` does not
    signal them, since they would kill the script's processes.
    """
    try:
        argv = process.cmdline()
        children = process.children()
        program = os.path.basename(process.exe())
        # The name of our launcher, if the command is `python -E .../run_launcher.py NAME`.
        our_launcher = argv[3] if len(argv) > 3 and argv[2].endswith("/guest/run_launcher.py") else None
        if our_launcher == "shell_server":
            # It runs the commands that other hosts send. Any ranks are below an MPI daemon that it has started.
            daemons = [each for each in process.children(recursive=True) if _program(each) in _MPI_DAEMONS]
            return [target for daemon in daemons for target in stop_targets(daemon)]
    except psutil.Error:
        return []
    is_our_helper = our_launcher in ("ssh", "sshd", "parameter_server")
    is_spark_daemon = any(word in _SPARK_DAEMONS for word in argv)
    if program in _RELAYS or is_our_helper or is_spark_daemon:
        return []  # The script needs these while it saves.
    is_driver = _is_driver(process, program, argv)
    starts_the_script = is_driver or our_launcher or program in _SHELLS | _MPI_MASTERS | _MPI_DAEMONS
    if not starts_the_script:
        return [process]
    below = [target for child in children for target in stop_targets(child)]
    if is_driver and below:
        return below  # A driver is signalled itself only if it has no target below it.
    return [process, *below]


def terminate(processes: Sequence[psutil.Process]) -> bool:
    """Tell the processes to end, and return whether any could be told. A container's may be another user's."""
    chosen = [each for each in processes if not _serves_mpi_ranks(each)]
    sent = [send([each], _stop_signal(each)) for each in chosen]
    return any(sent)


def send(processes: Sequence[psutil.Process], number: int) -> bool:
    """Send the signal to each process, and return whether any got it."""
    sent = False
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
            sent = True
    return sent


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def stack_dumpers(processes: Sequence[psutil.Process]) -> list[psutil.Process]:
    """Return the processes that answer DUMP_SIGNAL with their stacks. It would kill any other."""
    return [process for process in processes if _catches(process, DUMP_SIGNAL)]


def describe(process: psutil.Process) -> str:
    """Return a few words that name the process in the job's log."""
    with suppress(psutil.Error):
        argv = process.cmdline()
        what = "a warm Python" if "fork_server" in " ".join(argv[:3]) else " ".join(argv)[:100]
        return f"process {inner_pid(process)}, {what}"
    return f"process {inner_pid(process)}"


def inner_pid(process: psutil.Process) -> int:
    """Return the pid that the process has in its sandbox or container."""
    return int(_status(process, "NSpid") or process.pid)


def _program(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return os.path.basename(process.exe())
    return ""


def _is_driver(process: psutil.Process, program: str, argv: Sequence[str]) -> bool:
    """Return whether the process only starts the user's script, and must outlive it."""
    if any(folder in word for word in argv[:3] for folder in _DRIVER_FOLDERS):
        return True
    if program.endswith(("mamba", "conda")) and "run" in argv[:3]:
        return True
    return _ignores_sigterm(process) or _is_torchrun(argv) or _SPARK_SUBMIT in argv


def _is_torchrun(argv: Sequence[str]) -> bool:
    """Return whether it is torchrun, which would signal each rank's data loaders too, and kill all in 30 s."""
    names = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
    return any(os.path.basename(word) in names for word in argv[1:3])


def _stop_signal(process: psutil.Process) -> int:
    """Return SIGTERM, or SIGKILL for a process that would not obey that.

    A torchrun without ranks has nothing to save, and handles no signal while it waits for other hosts.
    """
    with suppress(psutil.Error):
        argv = process.cmdline()
        # Without the script's arguments, one of which may be the word "torchrun".
        command = argv[:3] if argv[1:2] == ["-m"] else argv[:2]  # `python -m MODULE` or `python SCRIPT`.
        if _ignores_sigterm(process) or _is_torchrun(command):
            return signal.SIGKILL
    return signal.SIGTERM


def _serves_mpi_ranks(process: psutil.Process) -> bool:
    """Return whether it is a daemon of MPI, or an mpirun that has processes of the script below it."""
    program = _program(process)
    # An mpirun is one of its own targets, so any further target lies below it.
    return program in _MPI_DAEMONS or (program in _MPI_MASTERS and len(stop_targets(process)) > 1)


def _ignores_sigterm(process: psutil.Process) -> bool:
    """Return whether it is a container's first process with no handler, for which the kernel drops SIGTERM."""
    return inner_pid(process) == 1 and not _catches(process, signal.SIGTERM)


def _catches(process: psutil.Process, number: int) -> bool:
    """Return whether the process has a handler for the signal."""
    caught = int(_status(process, "SigCgt") or "0", 16)  # One bit for each signal, from 1 on.
    return bool(caught & (1 << (number - 1)))


def _status(process: psutil.Process, field: str) -> str:
    """Return the last word of a field in the process's /proc status, or ""."""
    with suppress(OSError, StopIteration), open(f"/proc/{process.pid}/status", errors="replace") as status:
        return next(line for line in status if line.startswith(f"{field}:")).split()[-1]
    return ""
