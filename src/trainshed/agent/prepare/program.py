"""Works out a host's program: its command, with what must be installed and mounted for it.

There are four kinds: a user's script or function, a model's server, a built-in algorithm, and the request's
own command. A script is started as the training toolkit would, which is the library that does so in AWS's
images.

Two arguments recur. `base` is the folder in which the job finds its files: /opt/ml in a sandbox or a container, and
otherwise a folder of the workspace. `guest_copy` has the paths of trainshed's own files that run inside a job.
"""

import os
import re
import shlex
from pathlib import Path

from msgspec.structs import replace

from trainshed.agent.environments.requirements.parser import RequirementsFile
from trainshed.agent.inputs.channels import first_files
from trainshed.agent.isolation.api import Mount
from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.launchers.base import Launcher, Port, host_group_of, without_separator
from trainshed.agent.prepare.launchers.distribution import distribute
from trainshed.agent.prepare.launchers.drivers import fixes_master_port, serve_driver
from trainshed.guest.launchers.spark_settings import CONFIGURATION_VARIABLE
from trainshed.model.images.built_in import Algorithm
from trainshed.model.images.names import parse_image
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.shell import SHELL_FIFO, SHELL_READY
from trainshed.model.plans import serving, toolkit
from trainshed.model.plans.plan import ML_ROOT, Entrypoint, HostPlan, ToolkitScript
from trainshed.model.plans.script_launch import ScriptLaunch, script_launch
from trainshed.model.record import Record
from trainshed.system.workspace import Workspace

_RUN_BY_THE_MASTER = "The master's mpirun starts this host's ranks, and their output is in the master's log."


class SetupStep(Record, frozen=True):
    """A command that must succeed before the script starts."""

    argv: tuple[str, ...]
    error_name: str  # Opens the FailureReason if it fails.


class Program(Record, frozen=True, kw_only=True):
    """A host's command, with what must be installed and mounted for it."""

    argv: tuple[str, ...]  # "python" is the job's, first on its PATH.
    variables: dict[str, str] = {}
    steps: tuple[SetupStep, ...] = ()
    requirements: RequirementsFile | None = None
    is_toolkit: bool = False  # It is a script or function, started as the training toolkit would.
    is_built_in: bool = False  # It is our own program: a built-in algorithm, or the model server.
    is_python_script: bool = False  # It is the command `python SCRIPT`, with no toolkit around it.
    announcement: str = ""  # Said as it starts.
    failure_hint: str = ""  # Said if it fails.
    notices: tuple[str, ...] = ()
    shown: tuple[str, ...] = ()  # The command as its user knows it, if that is not `argv`.
    mounts: tuple[Mount, ...] = ()
    search_first: tuple[str, ...] = ()  # Folders for the front of its PATH.
    fixes_ports: bool = False  # It listens on fixed ports, so it needs a private network.
    known_imports: tuple[str, ...] = ()  # For a new fork server to load at once.

    @property
    def may_be_warm(self) -> bool:
        """Whether a fork server's child may run it in place of a new interpreter."""
        return self.is_toolkit or self.is_built_in or self.is_python_script


def prepare_program(plan: HostPlan, workspace: Workspace, guest_copy: GuestCopy, *, base: str) -> Program:
    """Return what the host runs."""
    if isinstance(plan.program, ToolkitScript):
        return _script_program(plan, plan.program, workspace, guest_copy, base)
    if plan.server:
        return _server_program(plan, plan.program, workspace, base)
    if plan.program.built_in:
        return _built_in_program(plan, plan.program.built_in, base)
    return _command_program(plan, plan.program, workspace, guest_copy, base)


def _built_in_program(plan: HostPlan, algorithm: Algorithm, base: str) -> Program:
    real_gpus = [gpu for gpu in plan.gpus if not gpu.fake]
    argv = ["python", "-m", algorithm.module, _image_tag(plan), f"--gpus={len(real_gpus)}"]
    if plan.checkpoints:
        argv.append(f"--checkpoints={_relocated(plan.checkpoints.local_path, base)}")
    return Program(argv=tuple(argv), is_built_in=True, known_imports=algorithm.imports)


def _server_program(plan: HostPlan, command: Entrypoint, workspace: Workspace, base: str) -> Program:
    """Return our model server, or else the environment's own `serve` in a network that only the agent can enter."""
    framework = command.model_server
    if framework is None:
        if base != ML_ROOT:  # Only a sandbox or a container shows /opt/ml at that path.
            raise AttemptFailed(
                "A model with its own `serve` needs a sandbox or a container image.",
                "Map the image to a container in config.toml, or give the model a script with model_fn.",
            )
        # The model's PATH comes first, since packages such as Ray install a `serve` too.
        return Program(argv=command.argv, search_first=(plan.variables.get("PATH", ""),), fixes_ports=True)
    variables = {name: _relocated(value, base) for name, value in plan.variables.items()}
    variables |= {
        serving.FRAMEWORK_VARIABLE: framework,
        "TRAINSHED_SERVER_IMAGE_TAG": _image_tag(plan),
        "TRAINSHED_SERVER_SOCKET": _relocated(serving.SERVER_SOCKET, base),
        "SAGEMAKER_BASE_DIR": base,
    }
    if framework == "xgboost" and "OMP_NUM_THREADS" not in plan.passed_variables:
        # As in the image. The server cannot set it itself, since a warm start has imported XGBoost already.
        variables.setdefault("OMP_NUM_THREADS", "1")
    assert plan.code_folder is not None
    path = workspace.host_path(plan.code_folder) / "requirements.txt"
    requirements = RequirementsFile(path=path, folder=_relocated(plan.code_folder, base), name=path.name)
    library = serving.SERVED_FRAMEWORKS.get(framework)
    return Program(
        argv=("python", "-m", "_trainshed_server"),
        variables=variables,
        requirements=requirements if path.is_file() else None,
        is_built_in=True,
        fixes_ports=framework == "tensorflow",  # Its handlers call the model through a port.
        known_imports=(library,) if library else (),
    )


def _image_tag(plan: HostPlan) -> str:
    """Return the tag in `REGISTRY/NAME:TAG@DIGEST`, or "" if the image has none."""
    return plan.environment.image.partition("@")[0].rpartition("/")[2].partition(":")[2]


def _command_program(
    plan: HostPlan, command: Entrypoint, workspace: Workspace, guest_copy: GuestCopy, base: str
) -> Program:
    """Return the request's own command, with what an SDK's scripts or Spark need around it."""
    if not command.argv:
        raise AttemptFailed(
            "The job names no command, and its image is not run here, so the image's own is missing.",
            "Give an entry point, or map the image to a container in config.toml.",
        )
    program = Program(argv=command.argv, is_python_script=command.is_python_script)
    if plan.toolkit:
        # The command may run a driver, which is a script that the SDK uploads to start the user's code.
        program = _launched(program, serve_driver(plan, workspace, guest_copy, command.argv))
    if sdk := plan.environment.remote_sdk:  # The SDK's version, if the job is one of its remote functions.
        package = "sagemaker" if sdk.startswith("2.") else "sagemaker.core"
        program = replace(program, known_imports=(f"{package}.remote_function.invoke_function",))
    if command.spark_configuration:
        spark_variables = host_group_of(plan, plan.hosts).variables()
        spark_variables[CONFIGURATION_VARIABLE] = _relocated(command.spark_configuration, base)
        program = replace(
            program,
            variables=program.variables | spark_variables,
            search_first=(*program.search_first, str(guest_copy.spark_submit.parent)),
        )
    if command.relocatable:
        variables = {name: _relocated(value, base) for name, value in plan.variables.items()}
        program = replace(
            program,
            argv=tuple(_relocated(word, base) for word in program.argv),
            variables=variables | program.variables,
        )
    return program


def _relocated(word: str, base: str) -> str:
    """Return the word with `base` for /opt/ml, if it is a path there or a flag like --input=/opt/ml/data."""
    return re.sub(rf"^(-[\w-]+=)?{ML_ROOT}(?=/|$)", lambda found: (found[1] or "") + base, word)


def _script_program(
    plan: HostPlan, script: ToolkitScript, workspace: Workspace, guest_copy: GuestCopy, base: str
) -> Program:
    """Return the program for a script, or for a remote function, which has no entry point."""
    code = workspace.ml / "code"
    script = _with_module_file(script, plan.environment.image, code)
    # `launch` says how the toolkit starts a script. It is None for a function.
    argv, launch = script_command(plan, script, has_setup_py=(code / "setup.py").exists())
    steps = []
    if script.setup_commands:
        steps.append(SetupStep(("/bin/bash", "-ec", "\n".join(script.setup_commands)), "SetupCommandError"))
    hint = ""
    requirements = code / "requirements.txt"
    wants_requirements = requirements.is_file() and (launch is None or launch.installs_requirements)
    installs_package = False
    if launch and script.entry_point:
        hint = _prepare_entry_point(code, script.entry_point, launch)
        installs_package = launch.installs_package
        if requirements.is_file() and not (wants_requirements or installs_package):
            hint = hint or "As on AWS, requirements.txt is not installed for a shell entry point."
    else:
        argv = ("python", str(guest_copy.function_runner), *argv)

    # The requirements are installed in one of three ways: with the code's own package, after the setup
    # commands, or into a layer, which is a cached folder of packages. A layer would not see what setup commands
    # configure or install.
    pip = ("python", "-m", "pip", "install")
    layer = None
    if installs_package:
        also = ("-r", "requirements.txt") if wants_requirements else ()
        steps.append(SetupStep((*pip, ".", *also), "InstallModuleError"))
    elif wants_requirements and script.setup_commands:
        steps.append(SetupStep((*pip, "-r", "requirements.txt"), "InstallRequirementsError"))
    elif wants_requirements:
        layer = RequirementsFile(path=requirements, folder=f"{base}/code", name=requirements.name)

    variables = script_variables(plan, script, base)
    launcher = distribute(plan, guest_copy, argv, variables)
    running = f"Running {shown_command(launcher.shown)}" if launcher.shown else _RUN_BY_THE_MASTER
    # A function's runner imports our copies of some libraries, so that both ends of a pickle have one version.
    runner_variables = {} if launch else {"TRAINSHED_LENT_MODULES": str(guest_copy.lent)}
    program = Program(
        argv=argv,
        variables=variables | runner_variables,
        announcement=running if launch else "",
        steps=tuple(steps),
        requirements=layer,
        is_toolkit=True,
        failure_hint=hint,
        fixes_ports=fixes_master_port(plan, code / (script.entry_point or "")),
    )
    return _with_requested_nccl(_launched(program, launcher), plan)


def _with_module_file(script: ToolkitScript, image: str, code: Path) -> ToolkitScript:
    """Return the script with `.py` added to an entry point that lacks it, if the image is XGBoost's.

    That image runs the entry point as a module, so `train` is as good there as `train.py`.
    """
    name = script.entry_point
    if name is None or parse_image(image).framework != "xgboost":
        return script
    if not (code / name).is_file() and (code / f"{name}.py").is_file():
        return replace(script, entry_point=f"{name}.py")
    return script


def _with_requested_nccl(program: Program, plan: HostPlan) -> Program:
    """Let the request's NCCL settings win over the toolkit's, which suit AWS's network and not the user's.

    NCCL is NVIDIA's library for traffic between GPUs. A strict job behaves as on AWS, so it only gets a notice.
    """
    requested = {
        name: value
        for name, value in plan.variables.items()
        if name.startswith("NCCL_") and program.variables.get(name, value) != value
    }
    if not requested:
        return program
    names = ", ".join(sorted(requested))
    if plan.strict:
        notice = f"As on AWS, the training toolkit overwrites the job's own {names}."
        return replace(program, notices=(*program.notices, notice))
    return replace(program, variables=program.variables | requested)


def _launched(program: Program, launcher: Launcher) -> Program:
    """Return the program with the launcher's command in place of its own."""
    return replace(
        program,
        argv=launcher.argv,
        shown=launcher.shown,
        variables=program.variables | launcher.variables,
        mounts=launcher.mounts,
        search_first=launcher.search_first,
        fixes_ports=program.fixes_ports or launcher.fixes_ports,
        notices=launcher.notices,
    )


def waiting_for_shell(program: Program) -> Program:
    """Return the program for `trainshed shell`, whose command only keeps the job alive.

    That command reads from a FIFO, and so ends once the shell has opened and closed it.
    """
    waiting = ("/bin/sh", "-c", f"mkfifo {SHELL_FIFO} && echo '{SHELL_READY}' && cat {SHELL_FIFO}; sleep 2")
    command = shown_command(program.shown or program.argv)
    return replace(program, argv=waiting, announcement=f"The job's command: {command}")


def script_command(
    plan: HostPlan, script: ToolkitScript, *, has_setup_py: bool
) -> tuple[tuple[str, ...], ScriptLaunch | None]:
    """Return a script's command and how the toolkit starts it. A function has only arguments, and None."""
    assert plan.toolkit is not None
    hyperparameters = toolkit.for_script(
        plan.toolkit.hyperparameters,
        image=plan.environment.image,
        job_name=plan.job_name,
    )
    arguments = toolkit.user_arguments(hyperparameters)
    if script.entry_point is None:
        return tuple(arguments), None
    launch = script_launch(
        script.entry_point, arguments, has_setup_py=has_setup_py, split_arguments=script.split_arguments
    )
    return launch.argv, launch


def script_variables(plan: HostPlan, script: ToolkitScript, base: str) -> dict[str, str]:
    """Return the variables that the toolkit gives a script."""
    assert plan.toolkit is not None
    return toolkit.toolkit_variables(
        plan.toolkit,
        image=plan.environment.image,
        job_name=plan.job_name,
        region=plan.region,
        entry_point=script.entry_point,
        base=base,
        cpus=os.cpu_count() or 1,
        gpus=len(plan.gpus),
        master_port=Port.MASTER.of(plan),
    )


def shown_command(argv: tuple[str, ...]) -> str:
    """Return the command as a user would type it."""
    return shlex.join(without_separator(argv))


def _prepare_entry_point(code: Path, name: str, launch: ScriptLaunch) -> str:
    """Make the entry point executable if it must be, and return what is likely to make it fail, if anything.

    Raises AttemptFailed if the file is missing, unless the code is installed as a package.
    """
    path = code / name
    if launch.installs_package:
        if "/" not in name:
            return ""
        module = name.removesuffix(".py")
        return f"With a setup.py, the toolkit runs `python -m {module}`, so the name cannot hold a slash."
    if not path.is_file():
        files = first_files(code)
        alike = [file for file in files if file.lower().rpartition("/")[2] == path.name.lower()]
        hint = (
            f"Did you mean {alike[0]}?"
            if alike
            else f"The upload holds: {', '.join(files[:10]) or 'nothing'}."
        )
        raise AttemptFailed(f"The entry point {name} is not in the job's code.", hint)
    if launch.needs_execute_bit and path.resolve().is_relative_to(code.resolve()):
        path.chmod(path.stat().st_mode | 0o111)
        with path.open("rb") as file:
            if b"\r\n" in file.read(4096):
                return f"{name} has Windows line endings (CRLF), which a shell cannot read. Convert it with dos2unix."
    return ""
