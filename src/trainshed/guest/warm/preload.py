"""The imports that a fork server keeps warm, and all that makes a fork of it behave as a new process.

A fork server is a process that imports packages once, and forks for each job. Such a job starts "warm", and one
in a new interpreter starts "cold".

While the server imports, it notes the files that are loaded and the variables that are read. A
job may start warm only if a new process would load the same. As it exits, a job reports what
else it imported, for the server to load next (job_report.py).
"""

from __future__ import annotations

import importlib
import os
import site
import sys
import sysconfig
from contextlib import suppress
from typing import Any

from .. import launch
from . import job_report
from .randomness import Generators
from .read_watch import ReadWatch
from .this_process import file_of, loaded_top_names, register_library_paths, unshareable_things
from .variables import is_per_job, is_read_at_load, is_read_by_libraries


class NotShareable(Exception):
    """An import did what forks cannot share. The server must start again without the package."""


class Preloaded:
    """What a fork server has imported, and whether that suits a job.

    Its methods are called in this order:

    1. `load` imports modules in the server.
    2. Before each fork, the server asks `why_stale` and `why_too_late` whether the job may start warm.
    3. That fork, the job's first process, asks `why_unusable` about each command that the job runs.
    4. The command's own process, a further fork, calls `become_new`.
    """

    def __init__(self, own_folders: list[str], packages: list[str], *, learns: bool) -> None:
        """Start with nothing imported, and note the state that later checks compare with.

        Only the standard library, the installed `packages` and modules in `own_folders`, which hold
        trainshed's own code, may be kept loaded. With `learns`, jobs report their imports. Without it,
        the server has only what a job would import anyway before any of the user's code runs.
        """
        self._own_folders = own_folders
        self._packages = set(packages)
        self._learns = learns

        # Where modules lie.
        self._site_folders = site.getsitepackages()
        self._site_folders += [
            entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))
        ]
        self._stdlib = sysconfig.get_path("stdlib")
        # The folders whose modules may be kept loaded, each with a closing slash.
        shared = (self._stdlib, *self._site_folders, *own_folders)
        self._shared_folders = tuple(os.path.join(folder, "") for folder in shared)

        # How things were before any import.
        self.first_variables = dict(os.environ)
        self._site_entries = self._list_site_entries()

        # What the imports have done. `load` keeps these up to date.
        self._generators = Generators()  # The random number generators that they made.
        self._file_stamps: dict[str, tuple[int, int] | None] = {}  # The `_stamp` of each loaded file.
        self._variables_read: set[str] = set()
        self._temporary_folders: set[str] = set()  # The folders that they made in /tmp.
        # Whether an installed package is loaded, and not only Python's modules and ours.
        self._has_packages = False
        self._loaded_names = loaded_top_names()  # The top-level names only, such as `torch`.

    def load(self, modules: list[list[str]], unfit: set[str]) -> None:
        """Import modules, each given as the pair [its name, the file from which a job loaded it].

        The file is "" if the agent has named the module in advance, and no job has loaded it. `unfit` names the
        packages that have raised NotShareable before, and they are left out. Raises NotShareable for a new one.
        """
        for name, file in modules:
            package = name.partition(".")[0]
            if name in sys.modules or package in unfit or name.endswith("__main__"):
                continue
            its_own_folders = [folder for folder in self._own_folders if file.startswith(folder)]
            is_named_by_agent = not file
            is_our_code = bool(its_own_folders)
            may_stay_loaded = is_our_code or self._is_standard(file) or package in self._packages
            if is_named_by_agent or may_stay_loaded:
                self._import(name, search_first=its_own_folders)
        self._loaded_names = loaded_top_names()
        self._temporary_folders = {entry.path for entry in os.scandir("/tmp") if entry.is_dir()}
        # Note NumPy's random number generators too. Each fork seeds them anew, or all jobs would draw the same numbers.
        self._generators.find_numpys()
        register_library_paths()  # So that a job can find a loaded shared library by its path.

    def why_stale(self, variables: dict[str, str]) -> str:
        """Return why a new process with these variables would load something else, or ""."""
        for name in self._variables_read:
            if variables.get(name) != self.first_variables.get(name):
                return f"A package reads {name} as it is imported, and its value has changed."
        has_other_packages = self._list_site_entries() != self._site_entries
        if has_other_packages or any(_stamp(file) != stamp for file, stamp in self._file_stamps.items()):
            return "The installed packages have changed."
        return ""

    def why_too_late(self, variables: list[str], modules: list[str]) -> str:
        """Return why the job's code would act too late if it started warm, or "".

        The agent finds both lists by reading that code. `variables` are those that the code sets, and `modules`
        are its own modules, which a change to `sys.path` could put in the place of loaded ones.
        """
        for name in variables:
            if self._is_too_late_to_set(name):
                return f"The code sets {name}, which its packages read as they load."
        loaded = self._loaded_names.intersection(modules)
        if loaded:
            return f"The code changes sys.path, and its own {min(loaded)} may stand in for a loaded module."
        return ""

    def why_unusable(self, command: dict[str, Any], *, after_other_commands: bool) -> str:
        """Return why the command must start cold, or "".

        `command` has `argv`, `cwd` and `variables`. `after_other_commands` says that the job has
        run something already, which may have installed packages.
        """
        if not _runs_python_code(command):
            return "The command is not a Python script."
        variables = command["variables"]
        for name in variables.keys() | self.first_variables.keys():
            changed = variables.get(name) != self.first_variables.get(name)
            # A per-job variable, such as PYTHONPYCACHEPREFIX, is expected to differ from the server's.
            if changed and is_read_at_load(name) and not is_per_job(name):
                return f"The job sets {name}, which is read when a process starts."
        # Python searches the script's folder and PYTHONPATH, whose first entry is trainshed's own start-up folder.
        searched = {launch.first_path_entry(command), *variables.get("PYTHONPATH", "").split(":")[1:]}
        for folder in searched:
            shadowed = self._loaded_names & _module_names(folder)
            if shadowed:
                return f"The job's own {min(shadowed)} stands in for a module that is already loaded."
        return self.why_stale(variables) if after_other_commands else ""

    def become_new(self, variables: dict[str, str]) -> None:
        """Make this fork look like a new process with these variables."""
        self._set_variables(variables)
        # Python caches what each folder on its path holds. Outside `_shared_folders`, the job may see other files.
        for folder in list(sys.path_importer_cache):
            if not folder.startswith(self._shared_folders):
                del sys.path_importer_cache[folder]
        # The job has its own /tmp, which lacks the folders that packages made in the server's.
        for folder in self._temporary_folders:
            os.makedirs(folder, exist_ok=True)
        self._generators.reseed()
        # multiprocessing notes the working folder as it is imported, and that was the server's.
        if "multiprocessing.process" in sys.modules:
            vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"] = os.getcwd()
        if self._learns:
            self._report_on_job()

    def _import(self, name: str, *, search_first: list[str]) -> None:
        """Import one module, and note the files that it loads.

        Raises NotShareable if the import loads a user's file, or leaves something such as a thread or a socket open.
        """
        before = set(sys.modules)
        unshareable_before = unshareable_things()
        sys.path[:0] = search_first
        # An import that fails is passed over. The job will try it too, and show the error.
        with ReadWatch(self._variables_read), self._generators.watching(), suppress(Exception, SystemExit):
            importlib.import_module(name)
        del sys.path[: len(search_first)]
        files = [file_of(new) for new in sys.modules.keys() - before]
        newly_unshareable = unshareable_things() - unshareable_before
        if newly_unshareable or any(self._is_users(file) for file in files):
            raise NotShareable(name.partition(".")[0])
        for file in files:
            if file and not self._is_standard(file):
                self._file_stamps[file] = _stamp(file)
                if not file.startswith(tuple(self._own_folders)):
                    self._has_packages = True

    def _is_too_late_to_set(self, name: str) -> bool:
        """Return whether a loaded package may have read this variable already."""
        if not self._learns:  # A cold job would have the same modules loaded before its code runs.
            return False
        if not self._has_packages:
            return False
        return is_read_by_libraries(name) or name in self._variables_read

    def _set_variables(self, variables: dict[str, str]) -> None:
        """Replace the server's variables with the job's."""
        # A cold job's imports would set these variables too, but a fork does not run the imports again.
        set_by_imports = {
            name: value for name, value in os.environ.items() if self.first_variables.get(name) != value
        }
        wanted = {**variables, **set_by_imports}
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted)
        # Python reads this variable only as it starts.
        sys.pycache_prefix = variables.get("PYTHONPYCACHEPREFIX")

    def _report_on_job(self) -> None:
        """Have this process record the variables that it sets, and report them and its imports as it exits."""
        # These packages may set any variable, since they would do so at the same point in a cold job.
        trusted = (self._packages | self._loaded_names) - {"__main__"}
        set_by_job = job_report.watch_variables(
            trusted=trusted, is_standard=self._is_standard, is_too_late_to_set=self._is_too_late_to_set
        )
        job_report.report_at_exit(shared_folders=self._shared_folders, set_by_job=set_by_job)

    def _is_standard(self, file: str) -> bool:
        """Return whether the file is of the standard library, whose folder may hold site-packages too."""
        return file.startswith(self._stdlib) and "-packages" not in file

    def _is_users(self, file: str) -> bool:
        """Return whether the file is the user's own, as in an editable install, and so may be edited."""
        return bool(file) and not file.startswith(self._shared_folders) and os.path.isfile(file)

    def _list_site_entries(self) -> set[str]:
        """Return the names in the site-packages folders, which change when a package is installed or removed."""
        folders = filter(os.path.isdir, set(self._site_folders))
        return {name for folder in folders for name in os.listdir(folder)} - {"__pycache__"}


def _stamp(file: str) -> tuple[int, int] | None:
    """Return the file's time of change and size, or None if it is gone."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _runs_python_code(command: dict[str, Any]) -> bool:
    """Return whether the command is `python -m MODULE`, or `python SCRIPT` with a script that exists."""
    target = launch.python_target(command["argv"])
    if not target:
        return False
    return target.is_module or os.path.isfile(os.path.join(command["cwd"], target.name))


def _module_names(folder: str) -> set[str]:
    """Return the names of the modules and packages that can be imported from the folder."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    modules = {name.partition(".")[0] for name in names if name.endswith((".py", ".so"))}
    packages = {name for name in names if os.path.exists(f"{folder}/{name}/__init__.py")}
    return (modules | packages) - {"__main__"}
