"""Compiles Horovod, a library for distributed training, which TensorFlow's images have and PyPI has only as source.

That takes minutes, so only a job that needs Horovod waits for it. Horovod goes into a twin of the image's
usual environment, since other jobs may be using that one.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from trainshed.agent.environments.entries import obtain
from trainshed.agent.environments.images.builder import build_environment
from trainshed.agent.environments.images.catalog import recipe_for
from trainshed.agent.environments.images.recipe import CannotBuild, Recipe
from trainshed.agent.environments.uv import Uv
from trainshed.model.images.names import parse_image, release
from trainshed.model.plans.plan import Environment
from trainshed.system.files import remove_tree

_HOROVOD = "horovod==0.28.1"  # AWS has 0.19 to 0.27. This is the last release.
_DEPENDENCIES = ("cloudpickle", "packaging")
# Horovod is compiled only for images with these versions of TensorFlow, and those between.
_FIRST_TENSORFLOW = (1, 15)
_LAST_TENSORFLOW = (2, 12)
# The variables that tell Horovod's build which parts to compile.
_PARTS = {
    "HOROVOD_WITH_TENSORFLOW": "1",
    "HOROVOD_WITH_MPI": "1",
    "HOROVOD_WITHOUT_GLOO": "1",
    "HOROVOD_WITHOUT_MXNET": "1",
    "HOROVOD_WITHOUT_PYTORCH": "1",
}
_MAX_COMPILERS = 8  # Each may take a gigabyte.


def with_horovod(
    environment: Environment,
    image: str,
    *,
    cache: Path,
    variables: dict[str, str],
    say: Callable[[str], None],
) -> Environment:
    """Return a second environment that is like this one and has Horovod.

    It returns `environment` itself if the image has no Horovod, if we did not build that environment for the
    image, or if compiling fails. Only in the last case does it say why.
    """
    recipe = _recipe_if_image_has_horovod(image)
    if recipe is None:
        return environment
    is_built_for_image = Path(environment.interpreter).is_relative_to(cache / "environments" / recipe.key)
    if not is_built_for_image:
        return environment
    try:
        interpreter = build_environment(
            replace(recipe, companions=(*recipe.companions, *_DEPENDENCIES)),
            purpose=f"{image.rpartition('/')[2]} with Horovod",
            cache=cache,
            variables=variables,
            say=say,
        )
        twin = Path(interpreter).parent.parent  # The interpreter is TWIN/bin/python.
        # `obtain` compiles only if no job has done so yet, and makes other jobs wait meanwhile.
        obtain(
            twin / "horovod",
            lambda scratch: _compile(twin, scratch, Uv(cache, variables), say),
            on_wait=lambda: say("Waiting for Horovod, which is being compiled already."),
        )
    except CannotBuild as reason:
        # The script may yet do without: its import could be one that is never reached.
        say(f"Horovod could not be compiled, which takes a C++ compiler, make and CMake: {reason}.")
        return environment
    say(f"For Horovod, the job runs with {interpreter} instead.")
    return replace(environment, interpreter=interpreter)


def _recipe_if_image_has_horovod(image: str) -> Recipe | None:
    info = parse_image(image)
    versions = {framework.package: version for framework, version in info.parts}
    tensorflow = release(versions.get("tensorflow") or "0")[:2]
    if _FIRST_TENSORFLOW <= tensorflow <= _LAST_TENSORFLOW:
        with suppress(CannotBuild):
            return recipe_for(info)
    return None


def _compile(environment: Path, scratch: Path, uv: Uv, say: Callable[[str], None]) -> None:
    """Compile Horovod and install it into `environment`. `scratch` takes uv's cache meanwhile."""
    say("Compiling Horovod, which takes a few minutes. This happens once.")
    search = uv.variables.get("PATH", os.defpath)
    variables = {
        **_PARTS,
        "PATH": f"{environment}/bin:{search}",  # For the environment's own mpicc.
        "MAKEFLAGS": f"-j{min(os.cpu_count() or 1, _MAX_COMPILERS)}",
        # The wheel suits this TensorFlow alone, and the shared cache would give it to the others.
        "UV_CACHE_DIR": str(scratch / "uv"),
    }
    # Without isolation, the build sees the environment's TensorFlow, which Horovod is compiled against.
    options = ["--no-build-isolation", "--reinstall"]
    uv.run(*uv.install_arguments(environment), *options, _HOROVOD, variables=variables)
    remove_tree(scratch / "uv")
