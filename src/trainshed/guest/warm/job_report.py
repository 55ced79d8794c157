"""Records what a warm job imports and which environment variables it sets, so that its fork server can learn.

A fork server is a lasting process that has packages imported already. A warm job is a fork of it, and so skips
those imports. The server learns what its jobs need in these steps:

1. Just after the fork, preload.py calls `watch_variables` and `report_at_exit` in the job's own process.
2. As that process exits, it writes its report, a JSON file.
3. The agent passes the report on to the server. The server imports the modules for the next job, and expects that
   job to set the same variables.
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
    """Record each change of a variable from now on, and raise RuntimeError at one that comes too late.

    Return the record, which fills as the job runs. It maps each variable to the name of the module that changed it.

    - `is_too_late_to_set` tells whether a package may have read a variable when the server imported it, and so would
      miss the change. The agent searches the job's code for such changes beforehand, but not the packages' code.
    - `trusted` names the packages whose changes are neither recorded nor refused.
    - `is_standard` tells whether a file is of the standard library.
    """
    set_by_job: dict[str, str] = {}
    plain_putenv = os.putenv
    job_pid = os.getpid()

    def putenv(name: Any, value: Any) -> None:
        variable = os.fsdecode(name)
        # Step out of the standard library's frames, such as os.environ's, to the module that asked.
        caller = sys._getframe(1)
        while caller.f_back and is_standard(caller.f_globals.get("__file__") or ""):
            caller = caller.f_back
        module = caller.f_globals.get("__name__", "")
        # Variables that differ for each job anyway, such as SM_*, are left out.
        is_change = os.environ.get(variable) != os.fsdecode(value) and not is_per_job(variable)
        is_same_process = os.getpid() == job_pid  # Processes that the job forks inherit this `putenv`.
        is_trusted = module.partition(".")[0] in trusted
        if is_change and is_same_process and not is_trusted:
            set_by_job[variable] = module
            if is_too_late_to_set(variable):
                raise RuntimeError(
                    f"{variable} is set too late: this job started warm, with packages loaded that read it."
                    " Run the job again and it starts cold, or pass the variable in its environment."
                )
        plain_putenv(name, value)

    os.putenv = putenv  # `os.environ` calls it for every assignment, before it stores the new value.
    return set_by_job


def report_at_exit(*, shared_folders: tuple[str, ...], set_by_job: dict[str, str]) -> None:
    """Have the report written when this process exits.

    The report lists only the modules in `shared_folders`, such as site-packages, since a server must never load the
    user's own code. `set_by_job` is the record that `watch_variables` returned.
    """
    from_server = set(sys.modules)
    job_pid = os.getpid()

    def write_report() -> None:
        imported = [(name, file_of(name)) for name in list(sys.modules) if name not in from_server]
        shared = [(name, file) for name, file in imported if file.startswith(shared_folders)]
        is_same_process = os.getpid() == job_pid  # Processes that the job forks inherit its exit handlers.
        if (shared or set_by_job) and is_same_process:
            with suppress(OSError):
                os.makedirs(IMPORTS_FOLDER, exist_ok=True)
                with open(f"{IMPORTS_FOLDER}/{job_pid}", "w") as report:
                    json.dump({"modules": shared, "settings": set_by_job}, report)

    atexit.register(write_report)
