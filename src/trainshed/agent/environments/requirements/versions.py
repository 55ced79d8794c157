"""What a job's log says of the versions that its script gets, once its requirements are installed.

The job's layer is the packages that its requirements file adds on top of the base environment. A difference is a
sentence that compares a version with that in AWS's image, such as "torch is 2.3.0; the image has 2.1.0."
"""

from msgspec.structs import replace

from trainshed.agent.environments.images.differences import differences
from trainshed.agent.environments.requirements.parser import RequirementsFile
from trainshed.agent.environments.runtime import Runtime
from trainshed.model.plans.plan import Environment, EnvironmentRequest

_MAX_NAMED = 20  # The most packages that `added_packages` names.


def with_requirements(environment: Environment, request: EnvironmentRequest, runtime: Runtime) -> Environment:
    """Return the environment with its differences from the image brought up to date for the job's layer."""
    if not runtime.added:
        return environment
    before = differences(request, runtime.base.version, runtime.base.versions)
    after = differences(request, runtime.base.version, runtime.versions)
    openings_about_added = tuple(f"{name} is " for name in runtime.added)
    # `after` replaces `before`. The environment's other sentences stay, except those about a package of the layer.
    others = [
        sentence
        for sentence in environment.differences
        if sentence not in (*before, *after) and not sentence.startswith(openings_about_added)
    ]
    return replace(environment, differences=(*after, *others))


def added_packages(file: RequirementsFile, runtime: Runtime) -> str:
    """Name the packages of the job's layer, beginning with those that replace another version."""
    before = runtime.base.versions
    ranked = sorted(runtime.added, key=lambda name: (name not in before, name))
    words = []
    for name in ranked[:_MAX_NAMED]:
        version = runtime.added[name]
        old = before.get(name, version)
        words.append(f"{name} {version}" if old == version else f"{name} {version} (in place of {old})")
    if len(ranked) > _MAX_NAMED:
        words.append(f"and {len(ranked) - _MAX_NAMED} more")
    return f"From {file.name}: {', '.join(words)}."
