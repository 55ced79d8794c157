"""What an environment is built from.

An environment stands in for a job's image. `catalog.py` gives the recipe for one of AWS's images, and
`builder.py` installs it. A requirement is a line for pip, such as `numpy<2`, and a wheel is a package's
ready-built form.
"""

import datetime
import re

import msgspec

from trainshed.agent.environments.entries import digest
from trainshed.model.record import Record

OLDEST_PYTHON = "3.7"  # Our own code in a job needs it.


class Recipe(Record, frozen=True, kw_only=True):
    """The Python and the packages that an environment should have."""

    python: str | None = None  # None takes the service's version.
    exact_python: bool = False  # If `python` cannot be had, the build fails and tries no other version.
    packages: tuple[str, ...] = ()  # The user's requirements. They are met as written, or nothing is built.
    frameworks: tuple[str, ...] = ()  # Such as torch. They too are met as written, and only from wheels.
    # The image's versions, by package name. Where one has no wheel, the next newer version will do.
    pins: dict[str, str] = {}
    # The image's other requirements. Those that the index lacks are left out.
    companions: tuple[str, ...] = ()
    # No release after this date is installed, except of the frameworks, the pins and `any_date`.
    date: datetime.date | None = None
    any_date: tuple[str, ...] = ()  # The names of further packages that may be newer.
    from_source: tuple[str, ...] = ()  # The companions that need not have a wheel.
    torch_build: str | None = None  # As PyTorch's own index names it: "cpu" or "cu121".

    @property
    def key(self) -> str:
        """A digest of the recipe, which is the same for equal recipes."""
        return digest(msgspec.json.encode(self, order="sorted"))


class CannotBuild(Exception):
    """An environment cannot be built. The text is the reason, as a clause."""


def package_name(requirement: str) -> str:
    """Return the normalised name that a requirement starts with: `scikit-learn` for `Scikit_Learn>=1.2`."""
    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    return re.sub(r"[-_.]+", "-", name).lower()
