"""Prepares a job that runs in the user's own image."""

import functools
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import psutil
from msgspec.structs import replace

from trainshed.agent.inputs.channels import copy_folder
from trainshed.agent.inputs.staging import Staging
from trainshed.agent.isolation import hugging_face
from trainshed.agent.isolation.api import Bind, Command, Mount, Overlay
from trainshed.agent.isolation.container import Container
from trainshed.agent.isolation.engine import Engine, find_engine, gives_all_gpus, last_words
from trainshed.agent.prepare.gpu_view import gpu_variables
from trainshed.agent.prepare.guest_copy import Kit
from trainshed.agent.prepare.job_variables import check_sizes, platform_variables
from trainshed.agent.prepare.launch import Launch, Site
from trainshed.agent.prepare.program import Program, idling, prepare_program
from trainshed.guest.launch import JOB_OOM_SCORE_ADJ
from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.images.names import parse_image
from trainshed.model.images.registries import ecr_login_command, is_published_by_aws
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import Entrypoint, Environment, HostPlan, ToolkitScript
from trainshed.model.plans.variables import HUGGING_FACE_PATHS
from trainshed.system.files import walk

# The others are about this machine's files.
_PASSED = re.compile(r"(?i)\w+_proxy|HF_\w+|PIP_(EXTRA_)?INDEX_URL|PIP_TRUSTED_HOST")
_CODE_FIRST = 'export PYTHONPATH="/opt/ml/code${PYTHONPATH:+:$PYTHONPATH}"'  # The image may have one.
_TOKEN_IN_CONTAINER = Path("/run/trainshed/hugging-face-token")
_engine = functools.cache(find_engine)


def choose_container(site: Site) -> Environment | None:
    """The image that the config maps the job to, or the job's own if an engine has it."""
    request, config = site.plan.environment, site.plan.config
    if request.chosen:
        image = request.chosen.container
        return _with_image(site, image, request.chosen) if image else None
    if mapping := next((m for m in request.mappings if fnmatchcase(request.image, m.pattern)), None):
        image = mapping.container
        return _with_image(site, image, _environment(image, "as config.toml says")) if image else None
    is_stock = parse_image(request.image).framework or "sagemaker-base-python" in request.image
    if request.image == "trainshed" or (is_stock and is_published_by_aws(request.image)):
        return None
    with suppress(AttemptFailed):
        if _engine(config.container_engine).has_image(request.image):
            return _environment(request.image, "which this machine has")
    return None


def pull_image(site: Site, image: str, *, otherwise: AttemptFailed) -> Environment:
    """The last resort, for a job that is nothing but its image."""
    try:
        return _with_image(site, image, _environment(image, "pulled for the job"))
    except AttemptFailed as error:
        raise AttemptFailed(f"{otherwise.message} {error}", f"Or: {otherwise.hint}") from None


def prepare_container(site: Site, staging: Staging, image: str) -> Launch:
    plan, workspace = site.plan, site.workspace
    engine = _engine(plan.config.container_engine)
    if len(plan.hosts) > 1 and plan.network.bridged:
        raise AttemptFailed(
            "A job in containers has one host on each machine.",
            "Use one instance, a Ray cluster, or an interpreter for the image.",
        )
    flags = engine.gpu_flags(plan.gpus)
    is_function = isinstance(plan.program, ToolkitScript) and plan.program.entry_point is None
    staging.fetch(overlays=engine.is_podman, as_toolkit=is_function)
    staging.check(None)
    mounts: list[Mount] = [Bind(workspace.ml, Path("/opt/ml"), writable=True)]
    mounts += _mountable(site, staging.mounts)
    _open_to_any_user([workspace.ml, workspace.checkpoints])
    variables = _inherited_variables(plan)
    token = workspace.scratch / "hugging-face-token"
    if plan.key_id == OWNER_KEY_ID and hugging_face.UsersFiles(
        {**os.environ, **plan.passed_variables}
    ).copy_token(token):
        token.chmod(0o666)  # For any user of the image. The home above it is private.
        mounts.append(Bind(token, _TOKEN_IN_CONTAINER, writable=True))
        variables["HF_TOKEN_PATH"] = str(_TOKEN_IN_CONTAINER)
    variables |= (
        {"PYTHONUNBUFFERED": "1"} | platform_variables(plan, "/opt/ml", with_shim=False) | plan.variables
    )
    if gives_all_gpus(flags):
        # The container has all of the machine's GPUs, and the request counts only the job's.
        variables |= gpu_variables(plan.gpus, plan.variables.get("CUDA_VISIBLE_DEVICES"), sandboxed=False)
    program, cwd = Program(argv=("train",)), ""
    if is_function:
        kit = Kit(site.home.cache)
        program, cwd = _function(prepare_program(plan, workspace, kit, base="/opt/ml")), "/opt/ml/code"
        mounts.append(Bind(kit.root, kit.root))
        variables |= program.variables
    elif isinstance(plan.program, Entrypoint):
        program = Program(argv=plan.program.argv)
    for notice in program.notices:
        site.reporter.notice(notice)
    if plan.warm:
        site.reporter.say("The job starts cold: warm imports need the sandbox.")
    if plan.shell:
        program = idling(program)
    argv = program.argv
    if plan.shell or is_function or (isinstance(plan.program, Entrypoint) and plan.program.replaces_images):
        flags, argv = [*flags, f"--entrypoint={argv[0]}"], argv[1:]
    mounts = [_plainly_named(mount, workspace.scratch) for mount in mounts]
    addresses = plan.network.addresses or {plan.host: "127.0.0.1"}
    flags += [
        f"--network={'none' if plan.network_isolation else 'host'}",
        f"--hostname={plan.host}",
        *(f"--add-host={host}:{address}" for host, address in addresses.items()),
        f"--shm-size={psutil.virtual_memory().total // 2}",
        f"--oom-score-adj={JOB_OOM_SCORE_ADJ}",
        "--log-driver=none",
        "--security-opt=label=disable",
        f"--label=trainshed.job={plan.job_name}",
        *["--http-proxy=false"] * engine.is_podman,  # The job has its caller's proxy, and not the service's.
        *["--pids-limit=-1"] * engine.limits_threads,
        *map(_volume, mounts),
    ]
    written = _to_take_back(site, engine, mounts)
    name = container_name(workspace.root)
    box = Container(
        engine, name, image, flags, written=written, scratch=workspace.scratch, doorbell=site.doorbell
    )
    check_sizes(variables)
    return Launch(program, Command(argv, variables, cwd), box)


def container_name(workspace: Path) -> str:
    """With the folder's inode, since two homes may have jobs of one name."""
    return f"trainshed-{workspace.parent.name}-{workspace.name}-{workspace.stat().st_ino}"


def _inherited_variables(plan: HostPlan) -> dict[str, str]:
    """Return those of the user's variables that mean something in a container."""
    inherited = {}
    for name, value in plan.passed_variables.items():
        is_asked_for = any(fnmatchcase(name, pattern) for pattern in plan.config.pass_environment)
        if is_asked_for or (_PASSED.fullmatch(name) and name not in HUGGING_FACE_PATHS):
            inherited[name] = value
    return inherited


def _with_image(site: Site, image: str, environment: Environment) -> Environment:
    engine = _engine(site.plan.config.container_engine)
    if engine.has_image(image):
        return environment
    hint = "Build it on this machine, or log in to its registry."
    if login := ecr_login_command(image, Path(engine.program).name):
        hint = f"Build it on this machine, or log in to its registry, outside `trainshed run`: `{login}`."
    if image.startswith("localhost/") or not site.plan.config.pull_images:
        raise AttemptFailed(f"{Path(engine.program).name} has no image {image}, and it is not pulled.", hint)
    site.reporter.say(f"Pulling the image {image}. This may be a large download.")
    pulled = subprocess.run(
        [engine.program, "pull", "--", image], stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if pulled.returncode:
        raise AttemptFailed(f"The image {image} cannot be pulled: {last_words(pulled)}", hint)
    return environment


def _environment(image: str, why: str) -> Environment:
    return Environment(
        interpreter="", container=image, description=f"A container of the image {image}, {why}."
    )


def _function(program: Program) -> Program:
    """A container runs one command, so the steps before the function join it."""
    steps = [step.argv for step in program.steps]
    steps += [("python", "-m", "pip", "install", "-r", "requirements.txt")] * bool(program.requirements)
    paths = [_CODE_FIRST, *(f'PATH={shlex.quote(each)}:"$PATH"' for each in program.search_first)]
    script = " && ".join([*paths, *map(shlex.join, steps), f"exec {shlex.join(program.argv)}"])
    return Program(
        argv=("/bin/sh", "-c", script), variables=program.variables, is_toolkit=True, notices=program.notices
    )


def _mountable(site: Site, mounts: Sequence[Mount]) -> Iterator[Mount]:
    """An engine's overlay has one lower folder, so it cannot mend links that lead out of that."""
    for mount in mounts:
        if isinstance(mount, Overlay) and len(mount.lowers) > 1:
            source = mount.lowers[-1]
            site.reporter.say(f"Copying {source} for the container, since it has links to other folders.")
            copy = site.workspace.host_path(mount.target)
            copy_folder(source, copy, home=site.home.root)
            yield Bind(copy, mount.target, writable=True)  # The input around it may be a mount.
        elif isinstance(mount, Overlay) or mount.source != mount.target:  # The rest are those links' targets.
            yield mount


def _plainly_named(mount: Mount, scratch: Path) -> Mount:
    """--volume has no way to quote a colon, nor an overlay's options a comma."""
    source = mount.source if isinstance(mount, Bind) else mount.lowers[-1]
    if not re.search("[:,]", str(source)):
        return mount
    (alias := scratch / f"mount-{os.urandom(4).hex()}").symlink_to(source)
    return replace(mount, source=alias) if isinstance(mount, Bind) else replace(mount, lowers=(alias,))


def _to_take_back(site: Site, engine: Engine, mounts: Sequence[Mount]) -> list[Path]:
    """A file system may hold other people's files, which an engine that runs as root would take too."""
    shared = {Path(each.path) for each in site.plan.inputs if each.channel.file_system}
    folders = []
    for mount in mounts:
        if isinstance(mount, Bind) and mount.writable:
            if engine.is_rootless or mount.target not in shared:
                folders.append(mount.source)
            else:
                site.reporter.notice(
                    f"What the container writes in {mount.source.resolve()} will belong to the image's user."
                )
    return folders


def _volume(mount: Mount) -> str:
    if isinstance(mount, Bind):
        return f"--volume={mount.source}:{mount.target}:{'rw' if mount.writable else 'ro'}"
    return f"--volume={mount.lowers[-1]}:{mount.target}:O"


def _open_to_any_user(folders: Sequence[Path]) -> None:
    """The image may name a user other than root. The home above these is private all the same."""
    for folder in filter(Path.exists, folders):
        for path in [str(folder), *(entry.path for _, entry in walk(folder) if not entry.is_symlink())]:
            status = os.stat(path)
            os.chmod(path, status.st_mode | (0o777 if os.path.isdir(path) else 0o666))
