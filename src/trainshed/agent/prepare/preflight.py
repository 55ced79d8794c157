"""Runs the preflight checks, which read a job's code for likely failures before it starts.

The checks are in `diagnosis.preflight`. This file gives them what a host knows: the job's plan, its code
folder and its interpreter.
"""

import json
import os
import subprocess
import sys
import traceback
from collections.abc import Collection
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

from trainshed.agent.environments.interpreter import Interpreter, inspect_interpreter
from trainshed.agent.environments.requirements.parser import read_requirements
from trainshed.agent.prepare.guest_copy import IMAGE_PACKAGES
from trainshed.diagnosis.preflight.checker import check
from trainshed.diagnosis.preflight.facts import Files, Finding, PreflightJob, Report
from trainshed.model.images.names import parse_image, release
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.hyperparameters import unquote_hyperparameter
from trainshed.model.plans.plan import HostPlan, ToolkitScript
from trainshed.model.plans.toolkit import user_arguments

_JOB_CODE_BYTES = 64 << 10  # Parsing delays the job's start.
_MAX_FINDINGS = 10
_MAX_NAMES = 5000  # A folder with so many entries is not listed.

# A question is one of the two scripts below, run in the job's interpreter. The exit code _YES answers yes.
_MAX_QUESTIONS = 10  # About modules, for one job.
_ANSWER_TIMEOUT_S = 10
_YES = 3  # An exit code that no failure of Python's own gives.
# Is the module that the argument names missing?
_LACKS = f"""
import importlib.util, sys
sys.path[:] = [folder for folder in sys.path if folder]
sys.exit(0 if sys.argv[1] in sys.modules or importlib.util.find_spec(sys.argv[1]) else {_YES})
"""
# Does the code on stdin have a syntax error?
_REFUSES = f"""
import sys
try:
    compile(sys.stdin.buffer.read(), "script", "exec")
except (SyntaxError, ValueError):
    sys.exit({_YES})
"""


def check_job(
    plan: HostPlan, code: Path, interpreter: str | None, cache: Path, *, empty_channels: Collection[str]
) -> list[Finding]:
    """Return the first findings. It never raises, since a fault in a check must not cost anyone a job."""
    try:
        python = inspect_interpreter(interpreter, cache) if interpreter else None
        report = check_plan(plan, Folder(code), python, code=code, empty_channels=empty_channels)
    except Exception:
        traceback.print_exc()
        return []
    return report.findings[:_MAX_FINDINGS]


def check_plan(
    plan: HostPlan,
    upload: Files,
    interpreter: Interpreter | None,
    *,
    code: Path,
    empty_channels: Collection[str],
    local: Files | None = None,
    max_code_bytes: int = _JOB_CODE_BYTES,
) -> Report:
    """Run the checks on the plan's code. `code` is the folder in which the upload's requirements file lies.

    `upload` has the files that the job gets, and `local` those of the user's source folder,
    where that is known.
    """
    invocation = _invocation(plan, upload, code)
    return check(
        PreflightJob(
            entry_point=invocation.entry_point,
            upload=upload,
            local=local,
            python=_Python(interpreter) if interpreter else None,
            # Without an interpreter to ask, the checks expect the version that the image's name gives.
            image_python=() if interpreter else release(parse_image(plan.environment.image).python or ""),
            # None tells the checks that the job may install anything.
            requirements=None if invocation.installs_more else _requirements(plan, upload, code, invocation),
            is_package=invocation.is_package,
            arguments=invocation.arguments,
            channels=tuple(each.channel.name for each in plan.inputs),
            empty_channels=tuple(empty_channels),
            variables=plan.passed_variables | plan.variables,
            spot=plan.spot,
            checkpoint_path=plan.checkpoints.local_path if plan.checkpoints else None,
            max_code_bytes=max_code_bytes,
        )
    )


class Folder:
    """A folder of this machine, as the checks read it."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def is_file(self, path: str) -> bool:
        return os.path.isfile(f"{self._root}/{path}")

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(f"{self._root}/{path}")

    def read(self, path: str, max_bytes: int) -> bytes | None:
        # An archive's link may lead to a file of the host's that the job itself cannot see.
        # So each folder on the way is checked: for "a/b", these are ROOT/a and ROOT/a/b.
        steps = list(accumulate([str(self._root), *path.split("/")], os.path.join))[1:]
        if ".." in path or any(map(os.path.islink, steps)) or not os.path.isfile(steps[-1]):
            return None
        try:
            with open(steps[-1], "rb") as file:
                return file.read(max_bytes)
        except OSError:
            return None

    def names(self, folder: str) -> list[str] | None:
        try:
            with os.scandir(f"{self._root}/{folder}") as listing:
                names = [entry.name for entry in islice(listing, _MAX_NAMES)]
        except OSError:
            return None
        return names if len(names) < _MAX_NAMES else None


class _Invocation(NamedTuple):
    """How the job's script is started. None stands for what is not known."""

    entry_point: str | None = None
    arguments: tuple[tuple[str, str], ...] | None = None  # Each flag with its value.
    requirements_file: str | None = None
    is_package: bool = False  # The code has a setup.py, and is installed before it runs.
    installs_more: bool = False  # Packages come from more than the requirements file.


def _invocation(plan: HostPlan, upload: Files, code: Path) -> _Invocation:
    if plan.toolkit is None:
        return _Invocation()
    hyperparameters = plan.toolkit.hyperparameters
    script = plan.program
    if isinstance(script, ToolkitScript):
        words = user_arguments(hyperparameters)
        pairs = None if script.split_arguments else tuple(zip(words[::2], words[1::2], strict=True))
        is_package = upload.is_file("setup.py") and not str(script.entry_point).endswith(".sh")
        installs_more = is_package or bool(script.setup_commands)
        return _Invocation(
            entry_point=script.entry_point,
            arguments=pairs,
            requirements_file="requirements.txt",
            is_package=is_package,
            installs_more=installs_more,
        )
    # SDK v3's ModelTrainer brings its own driver, and tells it here what to run.
    described = Folder(code.parent).read("sm_drivers/sourcecode.json", _JOB_CODE_BYTES)
    source = json.loads(described or b"{}")
    if source.get("command") or not source.get("entry_script"):
        return _Invocation()
    pairs = tuple((f"--{name}", unquote_hyperparameter(text)) for name, text in hyperparameters.items())
    requirements = source.get("requirements")
    return _Invocation(
        entry_point=source["entry_script"],
        arguments=pairs,
        requirements_file=requirements,
        installs_more=requirements == "auto",
    )


def _requirements(
    plan: HostPlan, upload: Files, code: Path, invocation: _Invocation
) -> tuple[str, ...] | None:
    """Return the requirements that the job installs, or None if they cannot be read."""
    if not invocation.requirements_file or not upload.is_file(invocation.requirements_file):
        return ()
    try:
        return tuple(read_requirements(code / invocation.requirements_file, plan.passed_variables).packages)
    except AttemptFailed:
        return None  # The install reports it.


class _Python:
    """Answers the checks' questions about the job's Python.

    It looks in the environment's folders. Starting the interpreter is slow, so that is done only to confirm a
    fault.
    """

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self.version = tuple(map(int, interpreter.minor_version.split(".")))
        self._answers: dict[str, bool] = {}

    def satisfies(self, requirement: str) -> bool:
        from packaging.requirements import Requirement
        from packaging.utils import canonicalize_name

        try:
            wanted = Requirement(requirement)
            version = self._interpreter.versions.get(canonicalize_name(wanted.name))
            return bool(version and not wanted.url and not wanted.extras and version in wanted.specifier)
        except ValueError:
            return False

    def lacks(self, module: str) -> bool:
        """Return whether the job surely cannot import the module. In doubt, the answer is False."""
        if module == "pip" or module in sys.builtin_module_names:  # Every job is given pip.
            return False
        if module in sys.stdlib_module_names and self.version == sys.version_info[:2]:
            return False
        for folder in (self._interpreter.stdlib, *self._interpreter.site_folders, IMAGE_PACKAGES):
            if os.path.isdir(f"{folder}/{module}") or os.path.exists(f"{folder}/{module}.py"):
                return False
        # The search above cannot see a compiled module of the standard library, so that is taken to be there.
        # One that is written in Python would have been found, unless the job's version of Python lacks it.
        if module in sys.stdlib_module_names and not _is_written_in_python(module):
            return False
        if module not in self._answers and len(self._answers) < _MAX_QUESTIONS:
            self._answers[module] = self._ask(_LACKS, module)
        return self._answers.get(module, False)

    def refuses(self, source: bytes) -> bool:
        """Return whether the job's Python finds a syntax error in the source code."""
        return self._ask(_REFUSES, source=source)

    def _ask(self, script: str, *arguments: str, source: bytes = b"") -> bool:
        """Run `script` in the job's interpreter with `source` as its input, and return whether it answered yes."""
        kept = ("HOME", "LD_LIBRARY_PATH", "PYTHONUSERBASE")
        try:
            done = subprocess.run(
                [self._interpreter.executable, "-B", "-c", script, *arguments],
                env={name: os.environ[name] for name in kept if name in os.environ},
                cwd="/",
                input=source,
                capture_output=True,
                timeout=_ANSWER_TIMEOUT_S,
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
        return done.returncode == _YES


def _is_written_in_python(module: str) -> bool:
    """Return whether the agent's own standard library has the module as a .py file or a package."""
    stem = os.path.join(os.path.dirname(os.__file__), module)
    return os.path.isdir(stem) or os.path.exists(f"{stem}.py")
