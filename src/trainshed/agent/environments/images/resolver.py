"""Decides which Python and which versions a recipe gets, given what the package index and the machine have.

`builder.py` calls `resolve`, and installs the result. A `Recipe` describes the environment that stands in for an
image. These are its parts, from the strictest down:

- `packages`, which are the user's, and `frameworks`, such as torch, are met as written or not at all.
- `pins` are the image's versions of other packages. A pin may move to the nearest version that can be installed.
- `companions` are the image's remaining requirements. Those that the index lacks may be left out.
- `date` is the image's date. If possible, whatever has no fixed version is taken as it was on that day.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.agent.environments.images.pythons import CandidatePython, pythons_for
from trainshed.agent.environments.images.recipe import CannotBuild, Recipe, package_name
from trainshed.agent.environments.pip_settings import PYPI
from trainshed.agent.environments.reachability import is_reachable
from trainshed.agent.environments.uv import NoSolution, Uv
from trainshed.model.images.names import release

_TORCH_DOWNLOADS = "https://download.pytorch.org"


class Resolution(NamedTuple):
    """The Python and the exact packages that a recipe gets."""

    python: str
    requirements: list[str]  # One for each package to install.
    options: tuple[str, ...] = ()  # What uv needs to find them again.
    is_dated: bool = False  # Whether the versions were chosen as of the recipe's date.

    @property
    def versions(self) -> dict[str, str]:
        return _versions(self.requirements)


def resolve(recipe: Recipe, uv: Uv, say: Callable[[str], None]) -> Resolution:
    """Return the resolution for the first Python that has one, or raise CannotBuild."""
    failures = []
    for python in pythons_for(recipe, uv, say):
        try:
            return _Resolver(recipe, python, uv).resolve()
        except NoSolution as error:
            if recipe.frameworks and not python.is_wanted:
                # This Python is a substitute, which may be why the frameworks cannot be had. So the error says so.
                error = NoSolution(f"Python {recipe.python} cannot be had here, and with another, {error}")
            failures.append(error)
    raise failures[0]  # That of the Python that was preferred.


class _Resolver:
    """Finds exact versions of a recipe's packages for one Python, with `uv pip compile`. It installs nothing."""

    def __init__(self, recipe: Recipe, python: CandidatePython, uv: Uv) -> None:
        self._recipe = recipe
        self._python = python
        self._uv = uv
        self._required = [*recipe.packages, *recipe.frameworks]

    def resolve(self) -> Resolution:
        """Resolve with the image's own build of torch if that can be had, and otherwise from the usual index."""
        if self._can_use_torchs_index():
            # This may fail: PyTorch's index lacks some builds, and uv knows no build that is newer than itself.
            with contextlib.suppress(CannotBuild):
                return self._from_index(f"--torch-backend={self._recipe.torch_build}")
        return self._from_index()

    def _can_use_torchs_index(self) -> bool:
        """Return whether to try PyTorch's own index.

        PyPI has one build of each torch, and not always the image's.
        """
        settings = self._uv.settings
        if not self._recipe.torch_build or settings.indexes != [PYPI]:
            return False
        return is_reachable(_TORCH_DOWNLOADS, settings, self._uv.cache)

    def _from_index(self, *options: str) -> Resolution:
        """Return the first of these resolutions that exists. Raises NoSolution.

        1. The image's pins, with all else as of the image's date.
        2. If some pins are too new for the frameworks, start again with those lowered.
        3. Each pin raised to the oldest version that can be installed here, as of the image's date.
        4. The raised pins, with no date.
        """
        recipe = self._recipe
        exact_pins = [f"{name}=={version}" for name, version in recipe.pins.items()]
        if dated := self._at_date(exact_pins, options):
            return dated
        if lowered := self._lowered_pins(options):
            suited = replace(recipe, pins=recipe.pins | lowered)
            return _Resolver(suited, self._python, self._uv)._from_index(*options)
        raised_pins = self._raised_pins(options)
        has_any_moved = _versions(raised_pins) != recipe.pins  # If none has, step 3 would only repeat step 1.
        if has_any_moved and (dated := self._at_date(raised_pins, options)):
            return dated
        return Resolution(self._python.path, self._without_date(raised_pins, options), options)

    def _at_date(self, pins: Sequence[str], options: tuple[str, ...]) -> Resolution | None:
        """Resolve as of the recipe's date, or return None.

        That needs a recipe with a date, the Python that it asks for, an index that has dates, and every pin.
        """
        if not (self._recipe.date and self._python.is_wanted):
            return None
        try:
            dated = self._compile([*pins, *self._recipe.companions], *options, *self._date_options())
        except NoSolution:
            return None
        return Resolution(self._python.path, dated, options, is_dated=True)

    def _date_options(self) -> list[str]:
        """Return uv's options that hide releases after the recipe's date, except those of the exempt packages."""
        recipe = self._recipe
        exempt = {*map(package_name, recipe.frameworks), *recipe.pins, *recipe.any_date}
        # For one package, `NAME=false` turns the limit off.
        return [
            f"--exclude-newer={recipe.date}T23:59:59Z",
            *(f"--exclude-newer-package={name}=false" for name in sorted(exempt)),
        ]

    def _lowered_pins(self, options: Sequence[str]) -> dict[str, str]:
        """Return the newest version that the frameworks allow, for each pin that is too new for them.

        The pins come from the last image of a release series, such as 2.1.x. The job may name an earlier image of
        that series, whose frameworks do not allow them. If the index itself has no version as new as a pin, the
        frameworks are not at fault, and the pin stays.
        """
        pins = self._recipe.pins
        if not pins:
            return {}
        allowed = _versions(self._compile([], *options))
        return {
            name: allowed[name]
            for name, pin in pins.items()
            if name in allowed
            and release(allowed[name]) < release(pin)
            and self._is_on_index(f"{name}>={pin}")
        }

    def _raised_pins(self, options: Sequence[str]) -> list[str]:
        """Return the recipe's pins, each raised to the oldest version that can be installed here."""
        pins = self._recipe.pins
        floors = [f"{name}>={version}" for name, version in pins.items()]
        oldest = self._compile(floors, *options, "--resolution=lowest-direct") if pins else []
        return [line for line in oldest if package_name(line) in pins]

    def _without_date(self, pins: Sequence[str], options: Sequence[str]) -> list[str]:
        """Return exact versions with all companions, or else with those that the index has. Raises NoSolution."""
        recipe = self._recipe
        try:
            return self._compile([*pins, *recipe.companions], *options)
        except NoSolution:
            if self._uv.settings.offline and recipe.frameworks:
                # Offline, companions only seem to be missing. An environment built without them would be kept,
                # and would still lack them once the network is back.
                raise
        available = [requirement for requirement in recipe.companions if self._is_on_index(requirement)]
        return self._compile([*pins, *available], *options)

    def _is_on_index(self, requirement: str) -> bool:
        try:
            self._compile_only([requirement], "--no-deps")
        except NoSolution:
            return False
        return True

    def _compile(self, requirements: Sequence[str], *options: str) -> list[str]:
        """Return exact versions for the recipe's packages and frameworks, `requirements`, and all that they need."""
        return self._compile_only([*self._required, *requirements], *options)

    def _compile_only(self, requirements: Sequence[str], *options: str) -> list[str]:
        """Run `uv pip compile` on these requirements alone, and return its lines. Raises NoSolution."""
        recipe = self._recipe
        # The image's packages must come as wheels. Their old source would compile for minutes, and most likely fail.
        named = {*map(package_name, (*recipe.frameworks, *recipe.companions)), *recipe.pins}
        wheels_only = [f"--only-binary={name}" for name in sorted(named - set(recipe.from_source))]
        command = ["pip", "compile", "--no-header", "--no-annotate", "--python", self._python.path]
        output = self._uv.run(
            *command, *wheels_only, *self._uv.index_options, *options, "-", lines=requirements
        )
        return output.splitlines()


def _versions(requirements: Sequence[str]) -> dict[str, str]:
    """Return {"torch": "2.1.0"} for ["torch==2.1.0"]."""
    return {package_name(line): line.partition("==")[2] for line in requirements}
