"""Finds the imports that neither the upload, the environment nor the requirements supply.

Preflight checks a job's code before it runs. "The upload" is the code that was sent with the job, and the
environment is the Python that will run it. The `steps` are the imports, calls and subscripts that the
script is sure to reach (see `flow.py`).
"""

import ast
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence

from trainshed.diagnosis.names import normalised, package_of
from trainshed.diagnosis.preflight.code import Code, Module, text_of
from trainshed.diagnosis.preflight.facts import Finding, PreflightJob, Problem, Report
from trainshed.diagnosis.preflight.flow import CertainStep

# Signs that a script changes where modules are found, or installs or unpacks some as it runs.
_IMPORT_MACHINERY = ("sys.path", "sys.modules", "sys.meta_path", "site.addsitedir", "__path__")
_INSTALLS = re.compile(r"\b(?:pip3?|conda|mamba|uv|install|develop|build_ext|clone|unzip|tar)\b")
_UNPACKS = ("extractall", "unpack_archive")


def check_imports(job: PreflightJob, code: Code, steps: Sequence[CertainStep], report: Report) -> None:
    """Add each missing import among `steps` to the report: as a finding if sure, and else as unchecked."""
    seen: set[str] = set()
    doubtful: dict[str, list[str]] = {}  # Modules, by the reason why the job may have them after all.
    for module, line, name in _absolute_imports(steps):
        absent = _absent_part(job, code, module, name)
        if absent is None or absent in seen:
            continue
        seen.add(absent)
        if left_out := _left_out(job, code, module, name, absent):
            report.findings.append(Finding("import", *left_out, module.path, line))
        elif doubt := _doubt(job, code):
            doubtful.setdefault(doubt, []).append(absent)
        else:
            report.findings.append(Finding("import", *_unsupplied(job, absent), module.path, line))
    report.unchecked += [f"The imports of {', '.join(names)}: {why}." for why, names in doubtful.items()]


def _absolute_imports(steps: Sequence[CertainStep]) -> Iterator[tuple[Module, int, str]]:
    """Yield the importing module, the line and the imported name of each import that is not relative."""
    for module, node in steps:
        if isinstance(node, ast.Import):
            yield from ((module, node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield module, node.lineno, node.module


def _absent_part(job: PreflightJob, code: Code, importer: Module, name: str) -> str | None:
    """Return the shortest start of a dotted name that the job lacks before it installs anything, or None.

    For `a.b.c`, that is `a` if neither the upload nor the environment has it, and `a.b` if the upload has the
    package `a` without `b`. Of an installed package, only the top-level name is checked.
    """
    parts = name.split(".")
    # The upload's paths for `a`, `a.b` and so on, for as long as it has them. Each is a module (`a.py`), a
    # package (`a/__init__.py`) or a folder with no __init__.py (`a/`).
    found: list[str] = []
    for count in range(1, len(parts) + 1):
        path = code.locate(".".join(parts[:count]), importer)
        if path is None:
            break
        found.append(path)
    if len(found) == len(parts):
        return None
    if found and not found[-1].endswith(("/", "__init__.py")):
        return None  # A plain module may define its submodules itself, as os does with os.path.
    # A folder with no __init__.py gives way to an installed package of its name.
    if not found or found[0].endswith("/"):
        lacks = job.python.lacks(parts[0]) if job.python else parts[0] not in sys.stdlib_module_names
        if not lacks:
            return None
    folders = [posixpath.dirname(found[-1])] if found else code.roots
    if any(_has_compiled(job, folder, parts[len(found)]) for folder in folders):
        return None
    return ".".join(parts[: len(found) + 1])


def _has_compiled(job: PreflightJob, folder: str, stem: str) -> bool:
    """Return whether a folder of the upload may have a module in a form other than .py."""
    names = job.upload.names(folder)
    endings = (".so", ".pyd", ".pyc", ".pyx")
    return names is None or any(name.startswith(f"{stem}.") and name.endswith(endings) for name in names)


def _left_out(job: PreflightJob, code: Code, importer: Module, name: str, absent: str) -> Problem | None:
    """Return a summary and a fix if the module lies beside the script, but was not uploaded."""
    if not job.local:  # This is the user's folder, from which the upload was chosen.
        return None
    path = code.locate(name, importer, job.local)
    if not path or normalised(absent) in _required(job):
        return None
    if path.endswith("/") and not any(each.endswith(".py") for each in job.local.names(path[:-1]) or ()):
        return None  # A folder with no Python file, such as one of data, only shares the module's name.
    summary = f"{name} cannot be imported: {path} lies beside the script, but is not in the upload."
    if _is_alone(job):
        return summary, "Upload the whole folder with --source-dir (source_dir in the SDK)."
    return summary, "Add it with --dependency, or take it out of .gitignore."


def _doubt(job: PreflightJob, code: Code) -> str | None:
    """Return why the job may have a module that we cannot see, or None if we are sure that it has not."""
    if job.python is None:
        return "the job's environment is a container, or is not on this machine yet"
    if job.requirements is None:
        return "the job installs packages of its own"
    # What is installed already brings no new module. Anything else may, through its own requirements.
    if not all(map(job.python.satisfies, job.requirements)):
        return "the requirements may supply them"
    if not code.is_whole:
        return "some of the code was not read"
    if any(map(_arranges_imports, code.modules)):
        return "the code may install modules, or change where they are found"
    if "PYTHONPATH" in job.variables:
        return "the job sets PYTHONPATH"
    return None


def _required(job: PreflightJob) -> set[str]:
    """Return the names of the packages in the job's requirements."""
    return {normalised(re.split(r"[^\w.-]", line)[0]) for line in job.requirements or ()}


def _arranges_imports(module: Module) -> bool:
    """Return whether a module may install packages, or change where they are found."""
    for node in module.nodes:
        if isinstance(node, ast.Attribute | ast.Name):
            if module.dotted(node) in _IMPORT_MACHINERY or getattr(node, "attr", "") in _UNPACKS:
                return True
        elif isinstance(node, ast.Call | ast.Assign):
            # Docstrings and comments often say how to install things.
            values = [node.value] if isinstance(node, ast.Assign) else node.args
            texts = (text_of(inner) or "" for value in values for inner in ast.walk(value))
            calls_pip = isinstance(node, ast.Call) and module.dotted(node.func).startswith("pip.")
            if calls_pip or any(_INSTALLS.search(text) for text in texts):
                return True
    return False


def _unsupplied(job: PreflightJob, absent: str) -> Problem:
    """Return a summary and a fix for a module that nothing supplies."""
    if "." in absent:
        return f"The upload has {absent.rpartition('.')[0]}, but not {absent}.", "Add it, or fix the import."
    summary = f"{absent} is imported, and neither the environment, the requirements nor the upload has it."
    package = package_of(absent)
    where = "in a requirements.txt at the top of the source folder"
    if not package and not job.local and _is_alone(job):
        upload = "upload that folder with --source-dir (source_dir in the SDK)"
        return summary, f"If it lies beside the script, {upload}. If not, name its package {where}."
    return summary, f"Name {package or 'its package'} {where}."


def _is_alone(job: PreflightJob) -> bool:
    """Return whether the script is all that was uploaded."""
    return list(job.upload.names("") or ()) == [job.entry_point]
