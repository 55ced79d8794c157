"""How an environment differs from the image that it stands in for.

A framework is a main library that the image's name gives, such as torch. A recipe lists what to install in place of
the image: its frameworks, its pins, which are the versions of other packages, and its companions, which are packages
that may be left out. `versions` always maps each installed package's name to its version.

`matches` tells choose.py whether the caller's interpreter can stand in for the image. The sentences of
`differences` and `shortfalls` are for the user.
"""

import contextlib
from collections.abc import Mapping

from trainshed.agent.environments.images.catalog import recipe_for
from trainshed.agent.environments.images.mpi import lacks_mpi4py
from trainshed.agent.environments.images.recipe import CannotBuild, Recipe, package_name
from trainshed.model.images.names import Framework, ImageInfo, parse_image, release
from trainshed.model.plans.plan import EnvironmentRequest


def differences(
    request: EnvironmentRequest, python_version: str, versions: Mapping[str, str]
) -> tuple[str, ...]:
    """Return a sentence for Python and for each framework that is not as in the request's image."""
    info = parse_image(request.image)
    found = []
    # A remote function needs its caller's Python, whatever the image has.
    if info.python and not request.remote_python and not _same_minor(python_version, info.python):
        minor = ".".join(python_version.split(".")[:2])
        found.append(f"Python is {minor}; the image has {info.python}.")
    exact = _exact_versions(info)
    for framework, version_in_tag in info.parts:
        installed = _installed_version(framework, versions)
        wanted = exact.get(framework.package, version_in_tag)
        if installed is None:
            found.append(f"{framework.package} is missing; the image has {wanted or 'it'}.")
        elif wanted and not _is_in_series(installed, wanted):
            found.append(f"{framework.package} is {installed}; the image has {wanted}.")
    return tuple(found)


def shortfalls(recipe: Recipe, versions: Mapping[str, str]) -> tuple[str, ...]:
    """Return sentences on the pins that a built environment has at another version, and the companions it lacks."""
    found = [
        f"{name} is {versions[name]}; the image has {wanted}."
        for name, wanted in recipe.pins.items()
        if name in versions and not _same_minor(versions[name], wanted)
    ]
    # A requirement with a condition after a semicolon is not meant for every machine.
    usual = {package_name(requirement) for requirement in recipe.companions if ";" not in requirement}
    # mpi4py's requirement has such a condition, but mpi.py should have compiled it where there is no wheel.
    if lacks_mpi4py(recipe, versions):
        usual.add("mpi4py")
    if lacking := sorted(usual - versions.keys()):
        found.append(f"The image has {', '.join(lacking)}, which could not be installed.")
    return tuple(found)


def matches(image: ImageInfo, python_version: str, versions: Mapping[str, str]) -> bool:
    """Return whether Python and each framework have the image's major and minor version."""
    if image.python and not _same_minor(python_version, image.python):
        return False
    for framework, wanted in image.parts:
        installed = _installed_version(framework, versions)
        if installed is None or (wanted and not _same_minor(installed, wanted)):
            return False
    return True


def _installed_version(framework: Framework, versions: Mapping[str, str]) -> str | None:
    """Return the framework's version under any of its package names: "0" if unknown, and None if missing."""
    names = (framework.package, *framework.other_names)
    return next((versions[name] or "0" for name in names if name in versions), None)


def _exact_versions(image: ImageInfo) -> dict[str, str]:
    """Return the frameworks' full versions, of which a tag may give only the first two numbers."""
    if not image.parts:
        return {}
    exact = {}
    with contextlib.suppress(CannotBuild):
        for requirement in recipe_for(image).frameworks:
            if version := requirement.partition("==")[2].removesuffix(".*"):
                exact[package_name(requirement)] = version
    return exact


def _is_in_series(version: str, series: str) -> bool:
    """Return whether the version starts with all of the series' numbers, as 2.1.3 does with 2.1."""
    numbers = release(series)
    return release(version)[: len(numbers)] == numbers


def _same_minor(one: str, other: str) -> bool:
    return release(one)[:2] == release(other)[:2]
