"""Has a job that started warm report what it imported and which variables it set.

A fork server that learns from its jobs calls both functions in the job's own process, just after the fork
(`Preloaded.become_new`). The agent passes the report on to the server. That loads the modules for the next job, and
expects the next job to set the same variables.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
from contextlib import suppress
from typing import Any, Callable

from .this_process import file_of
from .variables import is_per_job

IMPORTS_FOLDER = "/run/trainshed/imports"  # In a job's sandbox. Each warm process leaves its report there.


def watch_variables(
    *, trusted: set[str], is_standard: Callable[[str], bool], is_too_late_to_set: Callable[[str], bool]
) -> dict[str, str]:
    """Return a dictionary that fills with each variable that the job changes, and the name of the module that does so.

    This replaces `os.putenv`, through which `os.environ` makes every change. A change that comes too late raises
    RuntimeError. The agent cannot find all such changes by reading the job's code, since a package that is not kept
    loaded may make some. Changes by the `trusted` packages are neither recorded nor refused. `is_standard` tells
    whether a file is of the standard library.
    """
    set_by_job: dict[str, str] = {}
    plain_putenv = os.putenv
    pid = os.getpid()

    def putenv(name: Any, value: Any) -> None:
        variable = os.fsdecode(name)
        # Step out of the standard library's frames, such as os.environ's, to the module that asked.
        caller = sys._getframe(1)
        while caller.f_back and is_standard(caller.f_globals.get("__file__") or ""):
            caller = caller.f_back
        module = caller.f_globals.get("__name__", "")
        is_change = os.environ.get(variable) != os.fsdecode(value) and not is_per_job(variable)
        is_same_process = os.getpid() == pid  # The job's own forks inherit this function.
        is_trusted = module.partition(".")[0] in trusted
        if is_change and is_same_process and not is_trusted:
            set_by_job[variable] = module
            if is_too_late_to_set(variable):
                raise RuntimeError(
                    f"{variable} is set too late: this job started warm, with packages loaded that read it."
                    " Run the job again and it starts cold, or pass the variable in its environment."
                )
        plain_putenv(name, value)

    os.putenv = putenv
    return set_by_job


def report_at_exit(*, shared_folders: tuple[str, ...], set_by_job: dict[str, str]) -> None:
    """Have the report written when this process exits. It lists only the modules that lie in `shared_folders`."""
    inherited = set(sys.modules)  # These came from the server.
    pid = os.getpid()

    def write_report() -> None:
        files = [(name, file_of(name)) for name in list(sys.modules) if name not in inherited]
        new = [(name, file) for name, file in files if file.startswith(shared_folders)]
        is_same_process = os.getpid() == pid  # The job's own forks inherit this function.
        if (new or set_by_job) and is_same_process:
            with suppress(OSError):
                os.makedirs(IMPORTS_FOLDER, exist_ok=True)
                with open(f"{IMPORTS_FOLDER}/{pid}", "w") as report:
                    json.dump({"modules": new, "settings": set_by_job}, report)

    atexit.register(write_report)
