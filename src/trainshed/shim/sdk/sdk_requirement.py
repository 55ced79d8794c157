"""Skips the `pip install -U sagemaker` with which SDK v2 ends every `@remote` bootstrap.

The bootstrap is the SDK's script that prepares a remote function's job. Its upgrade takes seconds, and could leave
the job with another version of the SDK than the caller has.
"""

from __future__ import annotations

import os
import re
import sys
from types import ModuleType

# pip's arguments in that command. The group is the path of the requirements file.
_COMMAND = r"install -r (\S*/sagemaker_remote_function_workspace/sagemaker_requirements_\w+\.txt) -U"
# The whole text of that file, such as `sagemaker>=2.200.0,<3.0.0`.
_REQUIREMENT = r"sagemaker>=([\d.]+),<([\d.]+)\n"


def skip_if_met(_pip: ModuleType) -> None:
    """Exit this process if it is that pip command, and the installed SDK is within the range that it asks for.

    `hook.py` calls this in any process that imports pip.
    """
    command = re.fullmatch(_COMMAND, " ".join(sys.argv[1:]))
    if not command:
        return
    requirements_path = command[1]
    if not os.path.isfile(requirements_path):
        return
    with open(requirements_path, encoding="utf-8", errors="replace") as file:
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
