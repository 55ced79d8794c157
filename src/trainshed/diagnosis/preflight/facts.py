"""What the checks of a job's code are given before the job runs, and what they find.

The checks do no I/O of their own. `agent/prepare/preflight.py` supplies `Files` and `JobInterpreter`.
"""

from collections.abc import Collection
from typing import Protocol

import msgspec

Problem = tuple[str, str]  # A finding's summary and its fix.


class Finding(msgspec.Struct, frozen=True):
    """One thing that would make the job fail, with its fix."""

    check: str  # The name of the check that found it.
    summary: str
    fix: str
    file: str | None = None
    line: int | None = None

    @property
    def place(self) -> str:
        """The file and the line, as far as they are known."""
        if self.line:
            return f"{self.file}, line {self.line}"
        return self.file or ""

    def __str__(self) -> str:
        heading = f"Preflight ({self.place})" if self.file else "Preflight"
        return f"{heading}: {self.summary} {self.fix}"


class Report(msgspec.Struct):
    """What the checks found, and what they had to leave alone."""

    findings: list[Finding] = []
    unchecked: list[str] = []  # What could not be judged, and why.


class Files(Protocol):
    """A folder of code. Paths are relative to it, with forward slashes."""

    def is_file(self, path: str) -> bool: ...

    def is_folder(self, path: str) -> bool: ...

    def read(self, path: str, max_bytes: int) -> bytes | None:
        """Return the file's start, or None if it cannot be read."""

    def names(self, folder: str) -> Collection[str] | None:
        """Return what lies directly in a folder, or None if that is too much to list."""


class JobInterpreter(Protocol):
    """Answers questions about the job's interpreter. A method that cannot tell returns False."""

    version: tuple[int, ...]  # Major and minor.

    def satisfies(self, requirement: str) -> bool:
        """Return whether what is installed meets this line of a requirements file."""

    def lacks(self, module: str) -> bool:
        """Return whether it cannot import this top-level module."""

    def refuses(self, source: bytes) -> bool:
        """Return whether it cannot compile this code."""


class PreflightJob(msgspec.Struct, frozen=True, kw_only=True):
    """A job as the checks see it: its code, interpreter, arguments and channels."""

    entry_point: str | None  # None when the job is not a script of the upload.
    upload: Files  # The code that is sent with the job.
    local: Files | None = None  # The folder that the upload was chosen from.
    python: JobInterpreter | None = None
    image_python: tuple[int, ...] = ()  # The version to expect, where there is no interpreter to ask.
    # The requirements' lines. None when the job may install anything, as setup.py can.
    requirements: tuple[str, ...] | None = ()
    is_package: bool = False  # The code is installed with pip, and started with `python -m`.
    arguments: tuple[tuple[str, str], ...] | None = ()  # Flags with their values. None when not known.
    channels: tuple[str, ...] = ()
    empty_channels: tuple[str, ...] = ()
    variables: dict[str, str] = {}  # The environment variables from the request and from its caller.
    spot: bool = False  # The job asks for spot capacity, on which it may be interrupted.
    checkpoint_path: str | None = None  # The job's folder for checkpoints. None if it keeps none.
    max_code_bytes: int  # How much Python may be parsed, in all files together.
