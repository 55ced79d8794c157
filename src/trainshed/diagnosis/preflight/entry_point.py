"""Finds an entry point that cannot start as it was saved or named.

The entry point is the script that a job runs. `checker.py` asks this before the job runs, and
`jobs/sharpen.py` asks it after the job has failed.
"""

import codecs
import shlex
from typing import NamedTuple

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Unstartable(NamedTuple):
    """What is wrong with an entry point, and what fixes it."""

    summary: str
    command: str  # For a shell. {path} stands for the file, and {new_path} for it under its new name.
    is_renamed: bool = False  # After the command, the entry point's name ends in .py.

    def fix(self, path: str) -> str:
        """Return the sentences that fix the file, which the user has at `path`."""
        new_path = f"{path.rpartition('.')[0]}.py"
        command = self.command.format(path=shlex.quote(path), new_path=shlex.quote(new_path))
        renaming = f" Name {new_path} as the script." if self.is_renamed else ""
        return f"Run `{command}`.{renaming}"


def why_unstartable(name: str, start: bytes) -> Unstartable | None:
    """Return what keeps a script from starting, given its first bytes, or None."""
    suffix = name.rpartition(".")[2]
    if start.startswith(_UTF16_MARKS):
        return Unstartable(
            f"{name} is saved as UTF-16, which neither Python nor a shell can read.",
            "iconv -f UTF-16 -t UTF-8 {path} > {path}.new && mv {path}.new {path}",
        )
    if suffix == "py":
        return None
    if suffix.lower() == "ipynb":
        return Unstartable(
            f"{name} is a notebook. An entry point whose name does not end in .py is run as a shell script.",
            "jupyter nbconvert --to script {path}",
            is_renamed=True,
        )
    if suffix.lower() == "py" and not start.startswith(b"#!"):  # Such as train.PY.
        return Unstartable(
            f"{name} is run as a shell script, because its name does not end in .py in small letters.",
            "mv {path} {new_path}",
            is_renamed=True,
        )
    if start.startswith(codecs.BOM_UTF8 + b"#!"):
        return Unstartable(
            f"{name} begins with a byte order mark, which hides its #! line, so `sh` runs it.",
            "tail -c +4 {path} > {path}.new && mv {path}.new {path}",
        )
    return None
