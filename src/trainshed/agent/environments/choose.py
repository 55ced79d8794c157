"""Chooses the Python environment that stands in for a job's image.

`choose_environment` lists the ways in order of preference, and each is a method of `_Choice`. The caller is
the program that submitted the job, whose own interpreter may do. A job that runs in a container never comes
here.

A job "brings code" if it has something to run that does not come from its image. In strict mode, jobs behave as on
AWS, so the caller's interpreter is used only if the user asks for it.
"""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from trainshed.agent.environments.conda import find_conda_interpreter
from trainshed.agent.environments.images.builder import build_environment, is_built
from trainshed.agent.environments.images.catalog import EVERY_IMAGE_HAS, recipe_for
from trainshed.agent.environments.images.cuda import describe_devices, torch_mismatch
from trainshed.agent.environments.images.differences import differences, matches, shortfalls
from trainshed.agent.environments.images.recipe import OLDEST_PYTHON, CannotBuild, Recipe, package_name
from trainshed.agent.environments.interpreter import Interpreter, inspect_interpreter
from trainshed.model.images.names import NO_IMAGE, parse_image, release
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import Environment, EnvironmentRequest, Gpu
from trainshed.model.settings.config import find_mapping

_OLDEST_PYTHON_FOR_MAPPINGS = "3.8"  # A mapping's packages are today's, whatever the image's age.


class WouldBuild(Exception):
    """The choice falls on an environment that is not built yet, and building was not allowed."""


def choose_environment(
    request: EnvironmentRequest,
    *,
    cache: Path,
    variables: dict[str, str],
    say: Callable[[str], None],
    gpus: Sequence[Gpu] = (),
    may_build: bool = True,
) -> Environment:
    """Return the first environment that applies, building it if need be. `say` reports long work.

    `variables` are the user's, which may name a package index. Without `may_build`, it raises
    WouldBuild in place of building. It raises AttemptFailed if no environment applies.
    """
    # A later attempt keeps the first one's choice. If that was removed from the cache since, it is built again.
    if request.chosen:
        interpreter = request.chosen.interpreter
        was_removed = Path(interpreter).is_relative_to(cache) and not os.path.exists(interpreter)
        if not was_removed:
            return request.chosen
    choice = _Choice(request, cache=cache, variables=variables, say=say, gpus=gpus, may_build=may_build)
    for step in (
        choice.named_conda_environment,
        choice.mapping,
        choice.remote_function,
        choice.own_python,
        choice.caller_like_image,
        choice.built_like_image,
        choice.any_interpreter,
    ):
        if environment := step():
            return environment
    raise AttemptFailed(choice.why_none(), choice.mapping_hint)


class _Choice:
    """The steps of the choice, in the order of `choose_environment`. Each returns an environment or None."""

    def __init__(
        self,
        request: EnvironmentRequest,
        *,
        cache: Path,
        variables: dict[str, str],
        say: Callable[[str], None],
        gpus: Sequence[Gpu],
        may_build: bool,
    ) -> None:
        self.request = request
        self.cache = cache
        self.variables = variables
        self.say = say
        self.gpus = [gpu for gpu in gpus if not gpu.fake]
        self.may_build = may_build
        self.image = parse_image(request.image)
        self.image_name = request.image.rpartition("/")[2]
        # On a Ray node, the node's own Python takes the place of the caller's.
        self.whose = "node's" if request.on_node else "caller's"
        self.mapping_hint = (
            f'Map the image in config.toml: under [[images]], set pattern = "*{self.image_name}" and either '
            'interpreter = "/path/to/python" or packages = ["name", ...].'
        )
        self.notices: list[str] = []  # For the user. The first may say why the caller's interpreter is unfit.
        self.caller = self._find_caller()

    def named_conda_environment(self) -> Environment | None:
        if not (name := self.request.conda_environment):
            return None
        interpreter = self._inspect(find_conda_interpreter(name, self.request.caller_interpreter))
        return self._environment(interpreter, f"the conda environment {name!r}, as the job asks")

    def mapping(self) -> Environment | None:
        """Return the environment to which config.toml maps the image."""
        mapping = find_mapping(self.request.mappings, self.request.image)
        if mapping is None:
            return None
        source = f"the mapping {mapping.pattern!r} in config.toml"
        if mapping.interpreter is not None:
            named = os.path.expanduser(mapping.interpreter)
            path = shutil.which(f"{named}/bin/python" if os.path.isdir(named) else named)
            if path is None or not os.path.isabs(path):
                raise AttemptFailed(
                    f"The interpreter {mapping.interpreter} of {source} was not found.",
                    "Give the full path of a Python program or of an environment's folder.",
                )
            return self._environment(self._inspect(path), f"named by {source}")
        required = mapping.python or self.request.remote_python
        preferred = None
        if self.image.python:
            preferred = max(self.image.python, _OLDEST_PYTHON_FOR_MAPPINGS, key=release)
        packages = mapping.packages or ()
        recipe = Recipe(
            python=required or preferred,
            exact_python=bool(required),
            packages=packages,
            companions=_without(EVERY_IMAGE_HAS, packages),
        )
        try:
            return self._environment(self._build(recipe), f"built from {source}")
        except CannotBuild as reason:
            raise AttemptFailed(
                f"The environment of {source} cannot be built: {reason}.", "Fix its `packages` or `python`."
            ) from None

    def remote_function(self) -> Environment | None:
        """Return an environment with the Python version of a remote function's caller."""
        python = self.request.remote_python
        sdk = self.request.remote_sdk
        if python is None:
            return None
        if self.caller and self.caller.minor_version == python:
            return self._environment(self.caller, f"the {self.whose} interpreter, where the function can run")
        packages = (f"sagemaker=={sdk}",) if sdk else ()
        try:
            like_image = recipe_for(self.image)
            recipe = replace(
                like_image,
                python=python,
                exact_python=True,
                packages=packages,
                companions=_without(like_image.companions, (*packages, "awscli")),
                date=None,  # The caller's SDK may be years newer than the image.
            )
            return self._environment(self._build(recipe), "built to match the function's caller")
        except CannotBuild as reason:
            needs = f"Python {python}" + (f" and sagemaker {sdk}" if sdk else "")
            raise AttemptFailed(
                f"The function needs {needs}, and no such environment can be built: {reason}.",
                self.mapping_hint,
            ) from None

    def own_python(self) -> Environment | None:
        """Return the caller's interpreter, if the user has asked for it in place of the image."""
        if not (self.request.own_python and self.request.brings_code):
            return None
        if self.caller is None:
            if self.notices:  # `_find_caller` found the interpreter, and noted why it is unfit.
                raise AttemptFailed(" ".join(self.notices), "Fix that environment, or choose another.")
            return None
        if self.request.image == NO_IMAGE:
            return self._environment(self.caller, f"the {self.whose} interpreter")
        return self._environment(self.caller, f"the {self.whose} interpreter, chosen in place of the image")

    def caller_like_image(self) -> Environment | None:
        """Return the caller's interpreter, if it has the image's Python and frameworks."""
        caller = self.caller
        if not (caller and self.image.is_known and matches(self.image, caller.version, caller.versions)):
            return None
        if self.gpus and self.image.gpu and caller.cpu_only_framework:
            return None
        return self._environment(caller, f"the {self.whose} interpreter, which matches the image")

    def built_like_image(self) -> Environment | None:
        """Return an environment built with the packages of one of AWS's images."""
        if not (self.image.is_known and self.request.brings_code):
            return None
        try:
            recipe = recipe_for(self.image)
            interpreter = self._build(recipe, self._check_gpus)
            self._check_gpus(interpreter.versions)  # It may have been built for a job without GPUs.
        except CannotBuild as reason:
            raise AttemptFailed(
                f"The environment of the image {self.image_name} cannot be set up here: {reason}.",
                self._hint_for_failed_build(),
            ) from None
        self.notices += shortfalls(recipe, interpreter.versions)
        return self._environment(interpreter, "built like the image")

    def any_interpreter(self) -> Environment | None:
        """Return the caller's interpreter or else the service's, for an image whose content is unknown."""
        if not self.request.brings_code or self.request.strict:
            return None
        why = "the job names no image" if self.request.image == NO_IMAGE else "the image's content is unknown"
        if self.caller:
            return self._environment(self.caller, f"the {self.whose} interpreter, as {why}")
        self.notices.append(
            "The service's interpreter has few packages. To get more, name one of AWS's images with --image,"
            " list them in requirements.txt, or map the image under [[images]] in the service's config.toml."
        )
        return self._environment(self._inspect(sys.executable), f"the service's interpreter, as {why}")

    def why_none(self) -> str:
        if not self.request.brings_code:
            return (
                f"The job brings no code of its own, and the image {self.request.image} cannot be run here."
            )
        return (
            f"The content of the image {self.request.image} is not known."
            " In strict mode, no other interpreter may stand in for it."
        )

    def _find_caller(self) -> Interpreter | None:
        """Return the interpreter that submitted the job, if it is here, works, and may be used."""
        request = self.request
        if not (request.caller_interpreter and os.path.exists(request.caller_interpreter)):
            return None
        if request.strict and not request.own_python:
            return None
        try:
            return self._inspect(request.caller_interpreter)
        except AttemptFailed as error:
            self.notices.append(error.message)
            return None

    def _hint_for_failed_build(self) -> str:
        if self.request.caller_interpreter is None:
            return self.mapping_hint
        return (
            "To run the job in your own Python instead, give trainshed the flag --own-python,"
            " or set own_python = true in config.toml."
        )

    def _check_gpus(self, versions: Mapping[str, str]) -> None:
        """Raise CannotBuild if the PyTorch among these packages cannot use the job's GPUs."""
        if not (self.image.gpu and "pytorch" in (self.image.framework, self.image.backend)):
            return
        if mismatch := torch_mismatch(versions, describe_devices(self.gpus)):
            raise CannotBuild(mismatch)

    def _inspect(self, executable: str) -> Interpreter:
        interpreter = inspect_interpreter(executable, self.cache)
        if release(interpreter.version) < release(OLDEST_PYTHON):
            raise AttemptFailed(
                f"The interpreter {executable} is Python {interpreter.version}.",
                f"Jobs need {OLDEST_PYTHON} or later.",
            )
        return interpreter

    def _build(
        self, recipe: Recipe, approve: Callable[[Mapping[str, str]], None] | None = None
    ) -> Interpreter:
        """Return the recipe's interpreter, built if need be. `approve` is as in `build_environment`."""
        if not (self.may_build or is_built(recipe, self.cache)):
            raise WouldBuild
        executable = build_environment(
            recipe,
            purpose=self.image_name,
            cache=self.cache,
            variables=self.variables,
            say=self.say,
            approve=approve,
        )
        return self._inspect(executable)

    def _environment(self, interpreter: Interpreter, why: str) -> Environment:
        return Environment(
            interpreter=interpreter.executable,
            description=f"Python {interpreter.version} at {interpreter.executable}: {why}.",
            differences=(
                *differences(self.request, interpreter.version, interpreter.versions),
                *self.notices,
            ),
        )


def _without(companions: Sequence[str], requirements: Sequence[str]) -> tuple[str, ...]:
    """Return the companions that are not among the requirements."""
    taken = set(map(package_name, requirements))
    return tuple(companion for companion in companions if package_name(companion) not in taken)
