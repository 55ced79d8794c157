"""Advises on versions: a pin that cannot be installed, or a package that differs from the one that was meant.

The version that was meant is that of the job which trained the model, of the last job that worked,
or of the image.

A pin is a requirement for one version, such as `numpy==1.26.4`. A job may run in a Python environment that
stands in for its image, so its versions can differ from the image's.

`sharpen.py` tries `other_version` and `failed_install` on a failed job. Each returns `Advice` (the steps of
a fix, and words for the summary), or None if the failure is not of its kind.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from trainshed.diagnosis.jobs.advisers.uploads import install_requirements
from trainshed.diagnosis.jobs.facts import REQUIREMENTS, JobFacts
from trainshed.diagnosis.jobs.steps import Advice, Step, edit
from trainshed.diagnosis.names import normalised, package_of
from trainshed.diagnosis.text.lines import TRACEBACK_HEADING
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.images.names import release

# One of the sentences in `Environment.differences`, such as `numpy is 2.1.0; the image has 1.26.4.`
_DIFFERENCE = re.compile(r"(\S+) is (\d\S*); the image has (\d\S*)\.")
# What code raises when it was written for another version of a library.
_INTERFACE_ERROR = re.compile(
    r"ImportError"
    r"|ModuleNotFoundError: No module named '\w+\."  # The dot shows that only a submodule is missing.
    r"|unexpected keyword argument"
    r"|AttributeError: module "
    r"|Weights only load failed"  # From torch.load, whose default changed in PyTorch 2.6.
)
_FULL_VERSION_PARTS = 3  # As in 1.4.2. An image may name only 1.4.


class _Gap(NamedTuple):
    """A package whose version is not the one that was meant."""

    package: str
    got: str
    meant: str
    where: str  # Who has the meant version, with a verb: "the image has".
    is_from_image: bool = False  # The meant version is the image's, and not an earlier job's.

    def __str__(self) -> str:
        return f"The job has {self.package} {self.got}, and {self.where} {self.meant}."


def other_version(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return the pin to go back to, if the error involves a package whose version is not the one meant."""
    if diagnosis.kind not in ("version_clash", "model_code", "missing_module") or not diagnosis.exception:
        return None
    is_clash = diagnosis.kind == "version_clash" or _INTERFACE_ERROR.search(diagnosis.exception)
    if not is_clash and diagnosis.rule:
        return None  # One of the diagnosis's rules explains the error better than a guess about versions.
    suspects = _suspects(diagnosis, facts)
    gap = next((gap for gap in _gaps(facts) if gap.package in suspects), None)
    if gap is None:
        return None
    # If the version came with the user's own Python and no requirement asks for it, the image's Python mends it.
    if gap.is_from_image and facts.job.spec.options.own_python and not requirement_line(facts, gap.package):
        steps: list[Step | None] = [_use_the_image()]
    elif gap.is_from_image and len(release(gap.meant)) < _FULL_VERSION_PARTS:
        steps = require(facts, gap.package, f"=={gap.meant}.*")
    else:
        steps = require(facts, gap.package, f"=={gap.meant}")
    if is_clash:
        return Advice(steps, note=str(gap), kind="version_clash")
    doubt = f"The other version of {gap.package} may be the cause, or what the script gave it."
    first = Step(f"{diagnosis.fix} If the script is right, go back to that version.")
    return Advice([first, *steps], note=str(gap), doubt=doubt)


def failed_install(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return how to get requirements installed that the job's Python or the index could not satisfy."""
    if diagnosis.kind != "install_failed":
        return None
    python = next((gap for gap in _gaps_with_image(facts) if gap.package == "Python"), None)
    if python and diagnosis.rule in ("other-versions-only", "no-such-version", "build-failed", "build-needs"):
        doubt = f"The requirements may well install on Python {python.meant}."
        if facts.job.spec.options.own_python:
            return Advice([_use_the_image()], note=str(python), doubt=doubt)
        step = Step(f"In config.toml, map the image to Python {python.meant}, or remove its mapping.")
        return Advice([step], note=str(python), doubt=doubt)
    # pip lists the releases that it could install, oldest first, as in
    # `requirement torch==9.9 (from x) (from versions: 2.5.0, 2.6.0)`.
    listed = re.search(r"requirement ([\w.-]+)==(\S+) .*\(from versions: (\d[^)]*)\)", facts.log)
    if not listed:
        return None
    name, pinned, versions = listed.groups()
    package = normalised(name)
    if not requirement_line(facts, package):
        return None
    offered = [each for each in versions.split(", ") if re.fullmatch(r"[\d.]+", each)]
    newer = [each for each in offered if release(each) > release(pinned)]
    nearest = newer[:1] or offered[-1:]
    if not nearest:
        return None
    note = f"The nearest release that can be installed is {nearest[0]}."
    return Advice(require(facts, package, f"=={nearest[0]}"), note=note)


def require(facts: JobFacts, package: str, versions: str) -> list[Step | None]:
    """Return the steps that install a package. `versions` is pip's specifier, such as "==1.2", or empty."""
    wanted = package + versions
    if found := requirement_line(facts, package):
        number, line = found
        step = edit(facts, REQUIREMENTS, number, line, wanted)
    else:
        step = Step(f"Add the line `{wanted}` to {facts.users_copy(REQUIREMENTS)}.")
    return [step, *install_requirements(facts)]


def requirement_line(facts: JobFacts, package: str) -> tuple[int, str] | None:
    """Return the number and the text of the line of the uploaded requirements that names a package."""
    for number, line in enumerate(facts.upload.text_of(REQUIREMENTS).split("\n"), 1):
        # The groups are the requirement without any comment, marker or URL, and the package's name.
        found = re.match(r"\s*(([\w.-]+)[^#;@]*)", line)
        if found and normalised(found[2]) == package:
            return number, found[1].strip()
    return None


def package_of_module(module: str) -> str:
    """Return the name of the package that most likely supplies a top-level module."""
    return normalised(package_of(module) or module)


def _use_the_image() -> Step:
    return Step(
        "Leave out `--own-python` and `--python` (and `own_python` in config.toml), to get the image's versions."
    )


def _gaps(facts: JobFacts) -> Iterator[_Gap]:
    """Yield the packages that differ from what was meant, the best evidence first."""
    for other, verb in ((facts.trained_by, "trained the model with"), (facts.last_success, "worked with")):
        if other is None:
            continue
        for package, got in facts.job.packages.items():
            meant = other.packages.get(package)
            if meant and meant != got:
                # A build's label, such as +cpu, is not on the usual index.
                yield _Gap(package, got, meant.partition("+")[0], f"{other.name} {verb}")
    yield from _gaps_with_image(facts)


def _gaps_with_image(facts: JobFacts) -> Iterator[_Gap]:
    for sentence in facts.job.environment.differences if facts.job.environment else ():
        if found := _DIFFERENCE.fullmatch(sentence):
            yield _Gap(found[1], found[2], found[3], "the image has", is_from_image=True)


def _suspects(diagnosis: Diagnosis, facts: JobFacts) -> set[str]:
    """Return the packages that the error passed through, names, or was raised by a call into."""
    exception = diagnosis.exception or ""
    # The traceback is what lies between the last mention of the exception's type and the heading above that.
    before_exception = facts.log.rpartition(exception.partition(":")[0])[0]
    traceback = before_exception.rpartition(TRACEBACK_HEADING)[2]
    modules = set(re.findall(r'File "[^"]*-packages/(\w+)', traceback))
    if diagnosis.kind == "version_clash" or _INTERFACE_ERROR.search(exception):
        source = diagnosis.frame.source if diagnosis.frame else ""
        words = set(re.findall(r"\w+", f"{exception} {source}"))
        modules |= words
        # A call that has the wrong arguments leaves no frame in the library that it called.
        modules |= _modules_that_supply(words, facts)
    return {package_of_module(module) for module in modules}


def _modules_that_supply(names: set[str], facts: JobFacts) -> set[str]:
    """Return the top-level modules from which the uploaded code imports any of the names."""
    modules = set()
    for _, _, line in facts.upload.lines():
        if found := re.match(r"\s*(?:from|import) (\w+)(.*)", line):
            imported = set(re.findall(r"\w+", found[2])) - {"import", "as"}
            if imported & names:
                modules.add(found[1])
    return modules
