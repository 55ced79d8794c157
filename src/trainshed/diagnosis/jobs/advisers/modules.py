"""Advises on what a job could not import or start: a module of the user's, a package, or a program.

`sharpen.py` tries the advisers here on a failed job, with the diagnosis that its log gave. Each returns
`Advice` (the steps of a fix, and words for the summary), or None if the failure is not of its kind. "The
upload" is the code that was sent with the job, and the source folder is the user's folder from which that
code came.
"""

import posixpath
import re
import sys

from trainshed.diagnosis.jobs.advisers.packages import package_of_module, require, requirement_line
from trainshed.diagnosis.jobs.advisers.uploads import install_requirements, left_behind, upload_whole_folder
from trainshed.diagnosis.jobs.facts import REQUIREMENTS, JobFacts
from trainshed.diagnosis.jobs.steps import Advice, Step, edit, setting
from trainshed.model.diagnosis import Diagnosis

# The names of the rules of diagnosis that recognise a missing module in a log.
_RULES = ("missing-module", "remote-module-missing", "no-pkg-resources")
# The rule for a missing module says this of a name that projects give to their own modules.
_OWN_CODE = "looks like your own code"
_MAX_EDITS = 6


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
        or _own_code_not_found(diagnosis, facts, module)
        or _missing_package(facts, module)
    )


def relative_import(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the edits for a script that imports its neighbours with a leading dot."""
    if "attempted relative import with no known parent" not in (diagnosis.exception or ""):
        return None
    steps = []
    for name, number, line in facts.upload.lines():
        # `from . import utils`, or `from .utils import x`, where the group is the module.
        if "/" not in name and (found := re.search(r"\bfrom \.(?: import\b|(\w+))", line)):
            steps.append(edit(facts, name, number, found[0], f"from {found[1]}" if found[1] else "import"))
    return Advice(steps, note="The files at the top of the source folder are in no package.")


def missing_program(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return where to install a program or a shared library, which no requirements file can supply."""
    if diagnosis.rule not in ("missing-program", "missing-system-library"):
        return None
    # A program, as in `No such file or directory: 'ffmpeg'`, or a library, as in `libGL.so.1: cannot open`.
    found = re.search(r"directory: '([\w+-]+)'|(\S+\.so[\d.]*): cannot open", diagnosis.exception or "")
    if not found:
        return None
    missing = found[1] or found[2]
    if facts.in_container:
        return Advice([Step(f"Install {missing} in the image's Dockerfile, and build it again.")])
    machine = "each Ray node" if facts.on_cluster else "the service's machine"
    step = Step(f"Install {missing} on {machine}, with the system's package manager.")
    return Advice([step], note="The job has the system of the machine that it ran on, and not the image's.")


def _through_source_folder(facts: JobFacts, module: str) -> Advice | None:
    """Return the edits for code that names `src.utils` when src is the source folder itself."""
    if not facts.upload.script or posixpath.basename(facts.source_folder or "") != module:
        return None
    # What the source folder holds at its top, as modules: `utils` for utils.py or for utils/io.py.
    top_modules = {re.split(r"[./]", name)[0] for name in facts.upload.names}
    # For the module src: `from src import`, or `src.utils` where that does not end a longer name or path.
    mention = re.compile(rf"\bfrom {module} import\b|(?<![\w./]){module}\.(\w+)")
    steps = []
    for name, number, line in facts.upload.lines():
        # Each new text, by the old one. `from src import utils` becomes `import utils`, and `src.utils` loses `src.`.
        edits = {found[0]: found[1] or "import" for found in mention.finditer(line)}
        for old, new in edits.items():
            if name.endswith(".py") and (new == "import" or new in top_modules):
                steps.append(edit(facts, name, number, old, new))
    if not steps:
        return None
    if len(steps) > _MAX_EDITS:
        steps = [Step(f"Remove `{module}.` from the names of your modules, in all {len(steps)} places.")]
    summary = f"The job has the content of the source folder {module}, and no package of that name."
    return Advice(steps, summary)


def _own_code_not_found(diagnosis: Diagnosis, facts: JobFacts, module: str) -> Advice | None:
    """Return the advice for a name such as `utils`, for which pip would install a stranger's package."""
    if _OWN_CODE not in diagnosis.fix or facts.is_function or not facts.upload.script:
        return None
    steps = [
        Step(f"Put your {module}.py, or your folder {module}, in the script's folder."),
        *upload_whole_folder(facts),
    ]
    return Advice(steps, f"Neither the upload nor the job's environment has a module {module}.")


def _in_subfolder(facts: JobFacts, module: str) -> Advice | None:
    """Return the advice for a module that was uploaded, in a folder where Python does not look."""
    for name in facts.upload.names:
        # For the module utils: lib/utils.py or lib/utils/io.py. The group is the folder, lib.
        if found := re.match(rf"(.+?)/{module}(?:\.py$|/.*\.py$)", name):
            # The path may be relative, since the script starts in the source folder.
            step = setting(facts, "set_variable", name="PYTHONPATH", value=found[1])
            summary = f"The upload has {name}, but imports start from the top of the source folder."
            return Advice([step], summary)
    return None


def _missing_package(facts: JobFacts, module: str) -> Advice | None:
    """Return how to get the package of a module installed."""
    if module in sys.stdlib_module_names or module == "distutils":
        return None  # The job's Python is of another version, and no package of that name helps.
    package = package_of_module(module)
    summary = f"The job's environment has no module {module}."
    if package in facts.job.packages:
        return _installed_without_module(facts, package, module)
    if facts.in_container and not facts.upload.names:
        step = Step(f"Add `RUN pip install {package}` to the image's Dockerfile, and build it again.")
        return Advice([step], f"The image {facts.job.spec.image} has no module {module}.")
    runs_python = facts.is_function or (facts.upload.script or "").endswith(".py")
    if not runs_python:
        return None  # No requirements are installed for a shell script.
    if requirement_line(facts, package):  # The requirements list it, so adding it again would not help.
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
    return Advice(require(facts, package, ""), summary, _why_not_the_users_packages(facts))


def _installed_without_module(facts: JobFacts, package: str, module: str) -> Advice | None:
    """Return the release to go back to, for an installed package that has dropped the module."""
    if module != "pkg_resources":
        return None
    summary = f"The job has setuptools {facts.job.packages[package]}, which no longer supplies pkg_resources."
    return Advice(require(facts, package, "<81"), summary, kind="version_clash")


def _why_not_the_users_packages(facts: JobFacts) -> str:
    """Return a sentence on why a package that the user has may be missing from the job."""
    if facts.on_cluster:
        return "The job ran on a Ray node, which does not have the packages of your machine."
    if facts.in_container:
        return "The job ran in a container, which does not have the packages of your machine."
    if facts.job.environment and facts.job.environment.interpreter != facts.job.spec.options.interpreter:
        return "The job did not run in your own Python, so it does not have your packages."
    return ""
