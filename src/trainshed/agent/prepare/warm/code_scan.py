"""Searches a job's code for whatever would work differently in a warm start.

A warm job starts with packages imported already. So it is too late for its code to set a
variable that they read, to install another version of them, or to put its own module in their
place.
"""

import base64
import json
import re
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.guest.function import CALL_PIECE
from trainshed.guest.warm.variables import is_per_job
from trainshed.model.plans.imports import imported_modules
from trainshed.system.files import walk

_MAX_SCANNED_BYTES = 20 << 20
# Any change to the environment. A group captures the variable's name where that is written out.
_SETTING = re.compile(
    # `environ["NAME"] = x`, or with any short expression as the key. A comparison with == is no change.
    rb"""environ\[\s*(?:["'](\w+)["']|[^\n]{1,200}?)\s*\]\s*=(?!=)"""
    # Other changes to one variable, such as `environ.pop("NAME")`...
    rb"|(?:environ\.(?:setdefault|pop)\(|putenv\(|del (?:os\.)?environ\[)"
    rb"""\s*(?:["'](\w+)["'])?"""  # ...and its name, if that is in quotes.
    rb"|environ\.update\(|environ\s*\|=|load_dotenv\("  # Changes to any number of variables.
    # `env = os.environ`, since the code may then change it by the other name.
    rb"|=\s*os\.environ[ \t]*\r?$",
    re.MULTILINE,
)
# `pip install`, `["pip", "install"` or `pip.main(["install"`. The bounds leave room for quotes and commas.
_INSTALL = re.compile(rb"(?:pip3?|conda|mamba)\W{1,12}(?:main\W{1,6})?(?:un)?install")
_STARTS_PROGRAMS = re.compile(rb"subprocess|system|pip\W{1,4}(?:main|_internal)")
# `sys.path.insert`, `sys.path[:0] = x` or `sys.path = x`. Appending cannot hide a package.
_PATH_CHANGE = re.compile(rb"sys\.path(?:\.insert|\[[^\n]{0,9}\]\s*=|\s*=[^=])")
_INSTALLS = "installs packages, which a warm start might have loaded already."


class MustStartCold(Exception):
    """Why this job cannot start warm."""


class CodeScan(NamedTuple):
    """What a job's code does that matters to a warm start."""

    packages: set[str]  # The packages that it imports, other than its own and the standard library's.
    variables: set[str]  # The environment variables that it sets.
    # Its own modules if it changes `sys.path`, since they could then hide a loaded package.
    modules: set[str]


def scan_code(code: Path) -> CodeScan:
    """Read the Python files in the folder. Raises MustStartCold."""
    imported: set[str] = set()
    variables: set[str] = set()
    own_names = set()  # An import of one of these names is taken to be of the job's own code.
    own_modules = set()
    size = 0
    changes_path = False
    for name, entry in walk(code):
        own_names.add(entry.name.removesuffix(".py"))
        if name.endswith(".py") and entry.is_file(follow_symlinks=False):
            # Both `lib/util.py` and `lib/util/__init__.py` give `util`.
            own_modules.add(name.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2])
            size += entry.stat().st_size
            if size > _MAX_SCANNED_BYTES:
                raise MustStartCold(
                    "The code is too large to check for settings that a warm start would miss."
                )
            text = Path(entry.path).read_bytes()
            if _installs(text):
                raise MustStartCold(f"{name} {_INSTALLS}")
            changes_path = changes_path or bool(_PATH_CHANGE.search(text))
            imported.update(imported_modules(text))
            variables |= _variables_set(name, text)
    packages = imported - own_names - sys.stdlib_module_names
    may_hide_packages = (own_modules - {"__main__"}) if changes_path else set()
    return CodeScan(packages=packages, variables=variables, modules=may_hide_packages)


def _variables_set(file_name: str, code: bytes) -> set[str]:
    """Return the variables that the code sets. Raises MustStartCold if a name is not written out."""
    if b"env" not in code:  # Much quicker than the pattern.
        return set()
    names = set()
    for found in _SETTING.finditer(code):
        name = found[1] or found[2]
        if not name:
            raise MustStartCold(
                f"{file_name} sets environment variables whose names only running it would show."
            )
        names.add(name.decode())
    return names


def _installs(code: bytes) -> bool:
    """Return whether the code seems to run pip or conda to install or remove packages."""
    return b"install" in code and bool(_INSTALL.search(code) and _STARTS_PROGRAMS.search(code))


def scan_call(variables: dict[str, str]) -> set[str]:
    """Return the variables that a `trainshed.remote` function may set. Raises MustStartCold.

    The function has no files to read. Its pickle is compressed and split among hyperparameters, which are in the job's
    `variables`. If the pickle mentions the environment, every word of capitals in it counts as a variable's name.
    """
    settings = json.loads(variables.get("SM_FRAMEWORK_PARAMS", "{}"))
    pieces = [str(settings[name]) for name in sorted(settings) if name.startswith(CALL_PIECE)]
    with suppress(ValueError, zlib.error):
        call = zlib.decompressobj().decompress(base64.b64decode("".join(pieces)), _MAX_SCANNED_BYTES)
        if _installs(call):
            raise MustStartCold(f"The function {_INSTALLS}")
        if b"environ" in call or b"putenv" in call:
            return {
                name
                for name in re.findall(r"[A-Z][A-Z0-9_]{2,}", call.decode("latin-1"))
                if not is_per_job(name)
            }
    return set()
