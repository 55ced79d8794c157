"""The interface of an isolation, which holds a job's processes, and the mounts that describe what a job sees.

A mount makes files of the machine appear at a path in the job, its `target`. `Overlay` and `Bind` stand for Linux's
overlay and bind mounts.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import psutil

from trainshed.model.record import Record


class Command(Record, frozen=True):
    """A process to start, with all of its variables."""

    argv: tuple[str, ...]
    variables: dict[str, str]
    cwd: str


class Overlay(Record, frozen=True):
    """`target` shows the folders `lowers` as one, the first on top. The job may write there, and they do not change.

    The writes go to `upper`, a folder that need not exist yet.
    """

    target: Path
    lowers: tuple[Path, ...]
    upper: Path
    may_be_read_only: bool = False  # Where no overlay can be mounted, show the last lower folder as it is.


class Bind(Record, frozen=True):
    """`target` shows the file or folder `source`."""

    source: Path
    target: Path
    writable: bool = False


Mount = Overlay | Bind


class Mask(Record, frozen=True):
    """Makes a file or a folder look empty."""

    target: Path
    only_dot_files: bool = False  # The folder's other entries stay.


class Link(Record, frozen=True):
    """A symbolic link of the machine that the sandbox must have, even where it hides the link's folder."""

    target: Path  # Where the link itself is.
    text: str  # What it points to.


class ExitStatus(NamedTuple):
    """How a command ended."""

    code: int  # After a signal, it is 128 plus the signal's number.
    signal: int | None


class ResourceTotals(NamedTuple):
    """The kernel's totals for a job: its processor time, and the peak memory of its largest process."""

    cpu_s: float
    memory_bytes: int


class Isolation(Protocol):
    """Holds all processes of a host: a sandbox, a tree of plain processes, or a container."""

    def start(self, command: Command, output: int, *, may_be_warm: bool = False) -> str:
        """Start the command, which writes to the descriptor `output`.

        With `may_be_warm`, it may be forked from a process that has its imports loaded. Return why it was not, or "".
        """

    def fileno(self) -> int:
        """Return a descriptor that is readable once the command has ended."""

    def result(self) -> ExitStatus:
        """Wait for the command to end."""

    def command_process(self) -> psutil.Process | None:
        """Return the command's own process, or None if it cannot be seen from this machine."""

    def processes(self) -> list[psutil.Process]:
        """Return those of the job's processes that can be seen from this machine."""

    def signal_command(self, number: int) -> None:
        """Send a signal to the command's own process."""

    def clear(self) -> ResourceTotals:
        """Kill all of the processes, and return their totals, or zeros if those are not known."""

    def close(self) -> None:
        """Let go of the isolation, which ends whatever still runs in it."""


class SetupRunner(Protocol):
    """Runs an installer, such as pip, for a job."""

    def __call__(self, command: Command, mounts: Sequence[Mount] = ()) -> int:
        """Run a command to its end, isolated like the job, with its output in the job's log. Return its exit code.

        It sees the job's /opt/ml, and the network even when the job will not. Without a sandbox,
        `mounts` has no effect.
        """
