"""Advises on a module that could not be imported: the user's own that stayed behind, or a missing package."""

import posixpath
import re
import sys

from trainshed.diagnosis.jobs.facts import REQUIREMENTS, JobFacts
from trainshed.diagnosis.jobs.packages import package_of_module, require, requirement_line
from trainshed.diagnosis.jobs.steps import Advice, Step, edit, setting
from trainshed.diagnosis.jobs.uploads import install_requirements, left_behind
from trainshed.model.diagnosis import Diagnosis

_RULES = ("missing-module", "remote-module-missing", "no-pkg-resources")


def missing_module(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return where the missing module is, and how to get it into the job."""
    found = re.search(r"No module named '(\w+)'", diagnosis.exception or "")
    if not found or diagnosis.rule not in _RULES:
        return None
    module = found[1]
    return (
        _through_source_folder(facts, module)
        or _in_subfolder(facts, module)
        or left_behind(facts, f"{module}.py")
        or left_behind(facts, module)
        or _missing_package(facts, module)
    )


def relative_import(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the edits for a script that imports its neighbours with a leading dot."""
    if "attempted relative import with no known parent" not in (diagnosis.exception or ""):
        return None
    steps = [
        edit(facts, name, number, found[0], f"from {found[1]}")
        for name, number, line in facts.upload.lines()
        if "/" not in name and (found := re.search(r"\bfrom \.(\w+)", line))
    ]
    return Advice(steps, note="The files at the top of the source folder are in no package.")


def _through_source_folder(facts: JobFacts, module: str) -> Advice | None:
    """Return the edits for code that says `from src.utils import ...` when src is the source folder itself."""
    if not facts.upload.script or posixpath.basename(facts.source_folder or "") != module:
        return None
    steps = [
        edit(facts, name, number, found[0], f"from {found[1]}")
        for name, number, line in facts.upload.lines()
        if (found := re.search(rf"\bfrom {module}\.(\w+)", line))
    ]
    summary = f"The job has the content of the source folder {module}, and no package of that name."
    return Advice(steps, summary)


def _in_subfolder(facts: JobFacts, module: str) -> Advice | None:
    for name in facts.upload.names:
        if found := re.match(rf"(.+?)/{module}(?:\.py$|/.*\.py$)", name):
            # The script starts in the top of its code, wherever that is.
            step = setting(facts, "set_variable", name="PYTHONPATH", value=found[1])
            summary = f"The upload has {name}, but imports start from the top of the source folder."
            return Advice([step], summary)
    return None


def _missing_package(facts: JobFacts, module: str) -> Advice | None:
    if module in sys.stdlib_module_names or module == "distutils":
        return None  # The job's Python is of another version, and no package of that name helps.
    package = package_of_module(module)
    summary = f"The job's environment has no module {module}."
    if package in facts.job.packages:
        return _installed_without_module(facts, package, module)
    if facts.in_container and not facts.upload.names:
        step = Step(f"Add `RUN pip install {package}` to the image's Dockerfile, and build it again.")
        return Advice([step], f"The image {facts.job.spec.image} has no module {module}.")
    if not facts.is_function and not (facts.upload.script or "").endswith(".py"):
        return None  # No requirements are installed for a shell script.
    if requirement_line(facts, package):
        if facts.is_model_trainer and not facts.upload.names_requirements:
            note = f"ModelTrainer installs {REQUIREMENTS} only when SourceCode names it."
            return Advice(install_requirements(facts), summary, note)
        return None
    if REQUIREMENTS not in facts.upload.names and facts.exists(f"{facts.source_folder}/{REQUIREMENTS}"):
        note = f"{facts.users_copy(REQUIREMENTS)} was not installed, because the job was not given it."
        return Advice(install_requirements(facts), summary, note)
    earlier = facts.last_success
    if earlier and (version := earlier.packages.get(package)):
        note = f"{earlier.name} had {package} {version}."
        return Advice(require(facts, package, f"=={version}"), summary, note)
    return Advice(require(facts, package, ""), summary, _what_stood_in(facts))


def _installed_without_module(facts: JobFacts, package: str, module: str) -> Advice | None:
    if module != "pkg_resources":
        return None
    summary = f"The job has setuptools {facts.job.packages[package]}, which no longer supplies pkg_resources."
    return Advice(require(facts, package, "<81"), summary, kind="version_clash")


def _what_stood_in(facts: JobFacts) -> str:
    """Return a sentence on why a package that the user has may be missing from the job."""
    if facts.on_cluster:
        return "The job ran on a Ray node, which does not have the packages of your machine."
    if facts.in_container:
        return "The job ran in a container, which does not have the packages of your machine."
    if facts.job.environment and facts.job.environment.interpreter != facts.job.spec.options.interpreter:
        return "The job did not run in your own Python, so it does not have your packages."
    return ""
