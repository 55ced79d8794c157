"""Prepares a job that runs in a container of the user's own image.

`prepare_container` fetches the job's inputs, and turns its mounts, variables and GPUs into flags for the engine,
which is Docker or podman. `isolation.container` then runs it.

A mount is a `Bind`, which shows a file or folder as it is, or an `Overlay`. An overlay shows a stack of folders, its
`lowers`, as one, and keeps the job's writes out of them. The last of the lowers is the input's own folder.
"""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import psutil
from msgspec.structs import replace

from trainshed.agent.inputs.local_inputs import copy_folder
from trainshed.agent.inputs.staging import Staging
from trainshed.agent.isolation import hugging_face
from trainshed.agent.isolation.api import Bind, Command, Mount, Overlay
from trainshed.agent.isolation.container import Container
from trainshed.agent.isolation.engine import Engine, find_engine, gives_all_gpus
from trainshed.agent.prepare.gpu_view import gpu_variables
from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.job_variables import check_sizes, platform_variables
from trainshed.agent.prepare.launch import HostContext, Launch
from trainshed.agent.prepare.program import Program, prepare_program, waiting_for_shell
from trainshed.guest.launch import JOB_OOM_SCORE_ADJ
from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import ML_ROOT, Entrypoint, HostPlan, ToolkitScript
from trainshed.model.plans.serving import server_port
from trainshed.model.plans.variables import HUGGING_FACE_PATHS
from trainshed.system.files import walk

# The user's variables that a container gets unasked: proxies, and the settings of Hugging Face and of pip's index.
# The others name this machine's files, and mean nothing there.
_INHERITED_NAMES = re.compile(r"(?i)\w+_proxy|HF_\w+|PIP_(EXTRA_)?INDEX_URL|PIP_TRUSTED_HOST")
# Puts the job's code before any PYTHONPATH that the image has.
_CODE_FIRST = 'export PYTHONPATH="/opt/ml/code${PYTHONPATH:+:$PYTHONPATH}"'
_TOKEN_NAME = "hugging-face-token"  # Of its copy in the host's scratch folder.
_TOKEN_IN_CONTAINER = Path("/run/trainshed/hugging-face-token")
cached_engine = functools.cache(find_engine)  # `preparation.py` asks for the engine too.


def prepare_container(context: HostContext, staging: Staging, image: str) -> Launch:
    """Fetch the inputs and set the container up. Raises AttemptFailed."""
    plan = context.plan
    workspace = context.workspace
    engine = cached_engine(plan.config.container_engine)
    _require_one_host_per_machine(plan)
    gpu_flags = engine.gpu_flags(plan.gpus)

    mounts = _stage_inputs(context, staging, engine)
    has_token = _copy_hugging_face_token(context)
    if has_token:
        mounts.append(Bind(workspace.scratch / _TOKEN_NAME, _TOKEN_IN_CONTAINER, writable=True))
    variables = _variables(plan, has_token=has_token, sees_all_gpus=gives_all_gpus(gpu_flags))

    program = _program(context)
    mounts += program.mounts
    variables |= program.variables

    argv = program.argv
    flags = list(gpu_flags)
    if _replaces_entrypoint(plan):
        flags.append(f"--entrypoint={argv[0]}")
        argv = argv[1:]
    container = _container(context, engine, image, flags, mounts)
    check_sizes(variables)
    cwd = "/opt/ml/code" if _is_function(plan) else ""  # Empty keeps the image's own working folder.
    return Launch(program, Command(argv, variables, cwd), container)


def container_name(host_folder: Path) -> str:
    """Return the name of the container for a host's folder, which is `jobs/ID.ATTEMPT/HOST` in the home.

    The name ends in the folder's inode number, which tells apart the containers of two homes.
    """
    return f"trainshed-{host_folder.parent.name}-{host_folder.name}-{host_folder.stat().st_ino}"


def open_to_any_user(folders: Sequence[Path]) -> None:
    """Let any user of the image write in the folders. They lie in the home, which other users cannot enter."""
    for folder in filter(Path.exists, folders):
        contents = [entry.path for _, entry in walk(folder) if not entry.is_symlink()]
        for path in [str(folder), *contents]:
            mode = os.stat(path).st_mode
            for_everyone = 0o777 if os.path.isdir(path) else 0o666
            os.chmod(path, mode | for_everyone)


def _require_one_host_per_machine(plan: HostPlan) -> None:
    """Raise AttemptFailed if the job has several hosts on this machine, which a network bridge would join."""
    hosts_share_this_machine = len(plan.hosts) > 1 and plan.network.bridged
    if hosts_share_this_machine:
        raise AttemptFailed(
            "A job in containers has one host on each machine.",
            "Use one instance, a Ray cluster, or an interpreter for the image.",
        )


def _stage_inputs(context: HostContext, staging: Staging, engine: Engine) -> list[Mount]:
    """Fetch and check the job's files, and return the mounts that show them in the container."""
    workspace = context.workspace
    # Only podman can mount an overlay. The image's toolkit fetches a script's code, but not a function's.
    staging.fetch(overlays=engine.is_podman, as_toolkit=_is_function(context.plan))
    staging.run_preflight(interpreter=None)  # The job's Python is in the image, so its imports go unchecked.
    mounts: list[Mount] = [Bind(workspace.ml, Path(ML_ROOT), writable=True)]
    mounts += _mountable(context, staging.mounts)
    open_to_any_user([workspace.ml, workspace.checkpoints])
    return mounts


def _is_function(plan: HostPlan) -> bool:
    """Return whether the job runs a function of `trainshed.remote`, which is a script with no entry point.

    The image's training toolkit does not start a function, so we do its part: we fetch the code and make the command.
    """
    return isinstance(plan.program, ToolkitScript) and plan.program.entry_point is None


def _mountable(context: HostContext, mounts: Sequence[Mount]) -> Iterator[Mount]:
    """Yield the mounts in forms that an engine can make.

    An input with symbolic links that lead out of its folder comes as an overlay of two folders, the upper one holding
    corrected links, and a bind for each link's target. An engine's overlay takes only one folder. So such an input is
    copied instead, together with the targets of its links, and those binds are dropped.
    """
    for mount in mounts:
        if isinstance(mount, Overlay) and len(mount.lowers) > 1:
            source = mount.lowers[-1]
            context.reporter.say(f"Copying {source} for the container, since it has links to other folders.")
            copy = context.workspace.host_path(mount.target)
            copy_folder(source, copy, home=context.home.root)
            # The copy lies in the host's /opt/ml, but another input's mount may cover that place.
            yield Bind(copy, mount.target, writable=True)
        elif isinstance(mount, Bind) and mount.source == mount.target:
            continue  # This is the target of an input's link, which the input's copy holds.
        else:
            yield mount


def _copy_hugging_face_token(context: HostContext) -> bool:
    """Copy this machine's Hugging Face token into the host's scratch folder, and return whether that was done."""
    plan = context.plan
    token = context.workspace.scratch / _TOKEN_NAME
    users_files = hugging_face.UsersFiles({**os.environ, **plan.passed_variables})
    if plan.key_id != OWNER_KEY_ID:
        return False  # The token is the owner's, so nobody else's job gets it.
    if not users_files.copy_token(token):
        return False
    token.chmod(0o666)  # For any user of the image. The machine's other users cannot enter the home.
    return True


def _variables(plan: HostPlan, *, has_token: bool, sees_all_gpus: bool) -> dict[str, str]:
    """Return the container's variables: the user's, then SageMaker's, then the job's own, which win."""
    variables = _inherited_variables(plan)
    if has_token:
        variables["HF_TOKEN_PATH"] = str(_TOKEN_IN_CONTAINER)
    variables |= (
        {"PYTHONUNBUFFERED": "1"} | platform_variables(plan, ML_ROOT, with_shim=False) | plan.variables
    )
    if sees_all_gpus:  # CUDA_VISIBLE_DEVICES must narrow them to the job's.
        variables |= gpu_variables(plan.gpus, plan.variables.get("CUDA_VISIBLE_DEVICES"), sandboxed=False)
    return variables


def _inherited_variables(plan: HostPlan) -> dict[str, str]:
    """Return those of the user's variables that mean something in a container."""
    inherited = {}
    for name, value in plan.passed_variables.items():
        is_asked_for = any(fnmatchcase(name, pattern) for pattern in plan.config.pass_environment)
        if is_asked_for or (_INHERITED_NAMES.fullmatch(name) and name not in HUGGING_FACE_PATHS):
            inherited[name] = value
    return inherited


def _program(context: HostContext) -> Program:
    """Return what the container runs, and pass on to the user what there is to say about it."""
    plan = context.plan
    if _is_function(plan):
        program = _function_program(context)
    elif isinstance(plan.program, Entrypoint):
        program = Program(argv=plan.program.argv)
    else:
        # SageMaker gives a training image the argument "train", and the image's own toolkit starts the script.
        program = Program(argv=("train",))
    for notice in program.notices:
        context.reporter.notice(notice)
    if plan.warm:
        context.reporter.say("The job starts cold: warm imports need the sandbox.")
    if plan.shell:  # For `trainshed shell`, the command only keeps the container alive.
        program = waiting_for_shell(program)
    return program


def _function_program(context: HostContext) -> Program:
    """Return a remote function's program with its setup steps joined in, since a container runs one command."""
    guest_copy = GuestCopy(context.home.cache)  # It holds our script that calls the function.
    program = prepare_program(context.plan, context.workspace, guest_copy, base=ML_ROOT)
    steps = [step.argv for step in program.steps]
    if program.requirements:
        steps.append(("python", "-m", "pip", "install", "-r", "requirements.txt"))
    commands = [_CODE_FIRST]
    commands += [f'PATH={shlex.quote(folder)}:"$PATH"' for folder in program.search_first]
    commands += [shlex.join(step) for step in steps]
    commands.append(f"exec {shlex.join(program.argv)}")
    return Program(
        argv=("/bin/sh", "-c", " && ".join(commands)),
        variables=program.variables,
        mounts=(Bind(guest_copy.root, guest_copy.root),),
        is_toolkit=True,
        notices=program.notices,
    )


def _replaces_entrypoint(plan: HostPlan) -> bool:
    """Return whether the command takes the place of the image's ENTRYPOINT. Otherwise it is that one's arguments."""
    # `replaces_images` is set if the request names a command to run in place of the image's.
    names_own_entrypoint = isinstance(plan.program, Entrypoint) and plan.program.replaces_images
    return plan.shell or _is_function(plan) or names_own_entrypoint


def _container(
    context: HostContext, engine: Engine, image: str, flags: Sequence[str], mounts: Sequence[Mount]
) -> Container:
    """Return the container, with the flags for the host and for the mounts after `flags`. It is not started yet."""
    workspace = context.workspace
    mounts = [_with_plain_source(mount, workspace.scratch) for mount in mounts]
    all_flags = [*flags, *_host_flags(context.plan, engine), *map(_volume_flag, mounts)]
    written = _folders_to_chown(context, engine, mounts)
    name = container_name(workspace.ml.parent)
    return Container(
        engine, name, image, all_flags, written=written, scratch=workspace.scratch, doorbell=context.doorbell
    )


def _host_flags(plan: HostPlan, engine: Engine) -> list[str]:
    """Return the engine's flags for the host's name, network and limits."""
    addresses = plan.network.addresses or {plan.host: "127.0.0.1"}  # A lone host must find its own name too.
    flags = [
        _network_flag(plan, engine),
        f"--hostname={plan.host}",
        *(f"--add-host={host}:{address}" for host, address in addresses.items()),
        f"--shm-size={psutil.virtual_memory().total // 2}",
        f"--oom-score-adj={JOB_OOM_SCORE_ADJ}",
        "--log-driver=none",  # The agent reads the output, so the engine need not keep it.
        "--security-opt=label=disable",  # SELinux would keep the container out of the mounted folders.
        f"--label=trainshed.job={plan.job_name}",
    ]
    if engine.is_podman:
        flags.append("--http-proxy=false")  # The job has its caller's proxy, and not the service's.
    if engine.limits_threads:
        flags.append("--pids-limit=-1")  # Lifts the engine's default limit on threads.
    return flags


def _network_flag(plan: HostPlan, engine: Engine) -> str:
    """Return the flag that chooses the container's network. A model's server never gets the machine's own."""
    if plan.server is None:
        return "--network=none" if plan.network_isolation else "--network=host"
    if engine.has_local_namespaces:
        # The agent can join the container's network namespace, and reaches the server from inside it.
        return "--network=none"
    if plan.network_isolation:
        raise AttemptFailed(
            "With this engine, a model that has network isolation could not be reached.",
            "Use podman on Linux, or drop EnableNetworkIsolation.",
        )
    if not plan.config.publish_model_ports:
        raise AttemptFailed(
            "With this engine, the model's port would be published on 127.0.0.1, where any user of the machine"
            " could call it without a key.",
            "If you trust them all, set `publish_model_ports = true` in config.toml."
            ' Otherwise use podman on Linux, with `container_engine = "podman"`.',
        )
    # The machine's port, between the two colons, is left empty, so the engine picks a free one.
    return f"--publish=127.0.0.1::{server_port(plan)}"


def _with_plain_source(mount: Mount, scratch: Path) -> Mount:
    """Return the mount, by way of a link if its source has a colon or a comma, which --volume cannot quote."""
    source = mount.source if isinstance(mount, Bind) else mount.lowers[-1]
    if not re.search("[:,]", str(source)):
        return mount
    alias = scratch / f"mount-{os.urandom(4).hex()}"
    alias.symlink_to(source)
    return replace(mount, source=alias) if isinstance(mount, Bind) else replace(mount, lowers=(alias,))


def _volume_flag(mount: Mount) -> str:
    """Return the engine's flag for a mount. The option `O` is podman's for an overlay."""
    if isinstance(mount, Bind):
        return f"--volume={mount.source}:{mount.target}:{'rw' if mount.writable else 'ro'}"
    return f"--volume={mount.lowers[-1]}:{mount.target}:O"


def _folders_to_chown(context: HostContext, engine: Engine, mounts: Sequence[Mount]) -> list[Path]:
    """Return the folders whose files are given to the agent's user, with chown, after the job.

    What a container writes may belong to the image's user. The folder of a file-system channel (EFS or FSx) is left
    out if the engine runs as root, since it may hold other people's files, whose owner would change too.
    """
    shared = {Path(each.path) for each in context.plan.inputs if each.channel.file_system}
    folders = []
    for mount in mounts:
        if isinstance(mount, Bind) and mount.writable:
            if engine.is_rootless or mount.target not in shared:
                folders.append(mount.source)
            else:
                context.reporter.notice(
                    f"What the container writes in {mount.source.resolve()} will belong to the image's user."
                )
    return folders
