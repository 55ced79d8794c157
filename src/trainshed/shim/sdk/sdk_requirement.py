"""Skips the `pip install -U sagemaker` with which SDK v2 ends every `@remote` bootstrap.

The bootstrap is the SDK's script that prepares a remote function's job. Its upgrade takes seconds, and could leave
the job with another version of the SDK than the caller has.
"""

from __future__ import annotations

import os
import re
import sys
from types import ModuleType

_COMMAND = r"install -r (\S*/sagemaker_remote_function_workspace/sagemaker_requirements_\w+\.txt) -U"
_REQUIREMENT = r"sagemaker>=([\d.]+),<([\d.]+)\n"


def skip_if_met(_pip: ModuleType) -> None:
    """Exit this process if it is that pip command, and the installed SDK is within the range that it asks for.

    `hook.py` calls this in any process that imports pip.
    """
    command = re.fullmatch(_COMMAND, " ".join(sys.argv[1:]))
    if not command or not os.path.isfile(command[1]):
        return
    with open(command[1], encoding="utf-8", errors="replace") as file:
        wanted = re.fullmatch(_REQUIREMENT, file.read())
    version = _installed_version()
    if wanted and version and _numbers(wanted[1]) <= _numbers(version) < _numbers(wanted[2]):
        print(f"trainshed: sagemaker {version} is installed, and is not upgraded.")
        sys.exit(0)


def _installed_version() -> str | None:
    # importlib.metadata would take longer to import than all the rest.
    for folder in filter(os.path.isdir, sys.path):
        for name in os.listdir(folder):
            found = re.fullmatch(r"sagemaker-([\d.]+)\.dist-info", name)
            if found:
                return found[1]
    return None


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
