"""Works out a host's program: its command, with what must be installed and mounted for it.

There are four kinds: a user's script or function, a model's server, a built-in algorithm, and the request's
own command. A script is started as the training toolkit would, which is the library that does so in AWS's
images. A `Launcher`, such as torchrun or mpirun, may be put around the command.

Two arguments recur. `base` is the folder in which the job finds its files: /opt/ml in a sandbox or a container, and
otherwise a folder of the workspace. `guest_copy` has the paths of trainshed's own files that run inside a job.
"""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.agent.environments.requirements.parser import RequirementsFile
from trainshed.agent.inputs.channels import first_files
from trainshed.agent.isolation.api import Mount
from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.launchers.base import Launcher, Port, host_group_of, without_separator
from trainshed.agent.prepare.launchers.distribution import distribute
from trainshed.agent.prepare.launchers.drivers import serve_driver, uses_fixed_master_port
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
    is_toolkit: bool = False  # A script or function, started as the training toolkit would.
    is_built_in: bool = False  # Our own program: a built-in algorithm, or the model server.
    is_python_script: bool = False  # The command `python SCRIPT`, with no toolkit around it.
    announcement: str = ""  # Told to the user as the program starts.
    failure_hint: str = ""  # Told to the user if the program fails.
    notices: tuple[str, ...] = ()
    shown: tuple[str, ...] = ()  # The command as its user knows it, if that is not `argv`.
    mounts: tuple[Mount, ...] = ()
    search_first: tuple[str, ...] = ()  # Folders for the front of its PATH.
    uses_fixed_ports: bool = False  # It listens on fixed ports, so it needs a private network.
    # A warm start forks the job from a fork server, which has its imports loaded. A new server loads these at once.
    known_imports: tuple[str, ...] = ()

    @property
    def may_be_warm(self) -> bool:
        """Whether a fork server's child may run it in place of a new interpreter."""
        return self.is_toolkit or self.is_built_in or self.is_python_script


class ScriptCommand(NamedTuple):
    """The command of a script, or of a remote function, which is a Python function that is run as a job."""

    argv: tuple[str, ...]  # For a function, only the arguments.
    launch: ScriptLaunch | None  # How the toolkit starts the script. None for a function.


class _Installation(NamedTuple):
    """What is done before a script or a function starts."""

    steps: tuple[SetupStep, ...]
    cached_requirements: RequirementsFile | None = None  # These go into a cached folder of packages.


def prepare_program(plan: HostPlan, workspace: Workspace, guest_copy: GuestCopy, *, base: str) -> Program:
    """Return what the host runs."""
    if isinstance(plan.program, ToolkitScript):
        return _toolkit_program(plan, plan.program, workspace, guest_copy, base)
    if plan.server:
        return _server_program(plan, plan.program, workspace, base)
    if plan.program.built_in:
        return _built_in_program(plan, plan.program.built_in, base)
    return _command_program(plan, plan.program, workspace, guest_copy, base)


def waiting_for_shell(program: Program) -> Program:
    """Return the program for `trainshed shell`, whose command only keeps the job alive.

    That command reads from a FIFO, which the shell holds open for as long as it runs. It then waits two seconds, so
    that the shell's exit code can reach the user before the job ends.
    """
    waiting = ("/bin/sh", "-c", f"mkfifo {SHELL_FIFO} && echo '{SHELL_READY}' && cat {SHELL_FIFO}; sleep 2")
    command = shown_command(program.shown or program.argv)
    return replace(program, argv=waiting, announcement=f"The job's command: {command}")


def script_command(plan: HostPlan, script: ToolkitScript, *, has_setup_py: bool) -> ScriptCommand:
    """Return the command that the toolkit would run, with the hyperparameters as its arguments."""
    assert plan.toolkit is not None
    hyperparameters = toolkit.for_script(
        plan.toolkit.hyperparameters,
        image=plan.environment.image,
        job_name=plan.job_name,
    )
    arguments = toolkit.user_arguments(hyperparameters)
    if script.entry_point is None:
        return ScriptCommand(tuple(arguments), launch=None)
    launch = script_launch(
        script.entry_point, arguments, has_setup_py=has_setup_py, split_arguments=script.split_arguments
    )
    return ScriptCommand(launch.argv, launch)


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


def _toolkit_program(
    plan: HostPlan, script: ToolkitScript, workspace: Workspace, guest_copy: GuestCopy, base: str
) -> Program:
    """Return the program for a script, or for a remote function, which has no entry point."""
    code = workspace.ml / "code"
    script = _with_module_file(script, plan.environment.image, code)
    argv, launch = script_command(plan, script, has_setup_py=(code / "setup.py").exists())
    is_function = launch is None
    if launch and script.entry_point:  # A script has both, and a function has neither.
        failure_hint = _prepare_entry_point(code, script.entry_point, launch)
    else:
        failure_hint = ""
        argv = ("python", str(guest_copy.function_runner), *argv)
    installation = _plan_installation(script, launch, code, base)

    variables = script_variables(plan, script, base)
    launcher = distribute(plan, guest_copy, argv, variables)
    # A function's runner imports our copies of some libraries, so that both ends of a pickle have one version.
    runner_variables = {"TRAINSHED_LENT_MODULES": str(guest_copy.lent)} if is_function else {}
    script_file = code / (script.entry_point or "")  # For a function this is no file, and nothing is read.
    program = Program(
        argv=argv,
        variables=variables | runner_variables,
        announcement="" if is_function else _announcement(launcher),
        steps=installation.steps,
        requirements=installation.cached_requirements,
        is_toolkit=True,
        failure_hint=failure_hint,
        uses_fixed_ports=uses_fixed_master_port(plan, script_file),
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


def _prepare_entry_point(code: Path, name: str, launch: ScriptLaunch) -> str:
    """Check the entry point, and make it executable if it must be. Return a hint for the case that it fails, or "".

    Raises AttemptFailed if the file is missing, unless the code is installed as a package.
    """
    if launch.installs_package:
        return _package_hint(name)
    path = code / name
    if not path.is_file():
        raise AttemptFailed(
            f"The entry point {name} is not in the job's code.", _missing_file_hint(code, path)
        )
    # A link may lead out of the job's code, to a file that is not ours to change.
    if launch.needs_execute_bit and path.resolve().is_relative_to(code.resolve()):
        path.chmod(path.stat().st_mode | 0o111)
        if _has_windows_line_endings(path):
            return f"{name} has Windows line endings (CRLF), which a shell cannot read. Convert it with dos2unix."
    return _requirements_hint(code, launch)


def _package_hint(name: str) -> str:
    """Return a hint if the entry point of a package is a path, which cannot be run as a module, or an empty text."""
    if "/" not in name:
        return ""
    module = name.removesuffix(".py")
    return f"With a setup.py, the toolkit runs `python -m {module}`, so the name cannot hold a slash."


def _missing_file_hint(code: Path, missing: Path) -> str:
    """Suggest a file of the same name in another folder or case, or else list what the code holds."""
    files = first_files(code)
    alike = [file for file in files if file.lower().rpartition("/")[2] == missing.name.lower()]
    if alike:
        return f"Did you mean {alike[0]}?"
    return f"The upload holds: {', '.join(files[:10]) or 'nothing'}."


def _has_windows_line_endings(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\r\n" in file.read(4096)


def _requirements_hint(code: Path, launch: ScriptLaunch) -> str:
    """Return a hint if the code has a requirements.txt that the toolkit ignores, or else an empty text."""
    if not launch.installs_requirements and (code / "requirements.txt").is_file():
        return "As on AWS, requirements.txt is not installed for a shell entry point."
    return ""


def _plan_installation(
    script: ToolkitScript, launch: ScriptLaunch | None, code: Path, base: str
) -> _Installation:
    """Return the job's setup commands, and how its package and its requirements are installed after them."""
    setup: tuple[SetupStep, ...] = ()
    if script.setup_commands:
        setup = (SetupStep(("/bin/bash", "-ec", "\n".join(script.setup_commands)), "SetupCommandError"),)
    requirements = code / "requirements.txt"
    wants_requirements = requirements.is_file() and (launch is None or launch.installs_requirements)
    pip = ("python", "-m", "pip", "install")

    if launch and launch.installs_package:
        also = ("-r", "requirements.txt") if wants_requirements else ()
        return _Installation((*setup, SetupStep((*pip, ".", *also), "InstallModuleError")))
    if not wants_requirements:
        return _Installation(setup)
    if setup:
        # A cached install would not see what the setup commands configure or install.
        return _Installation(
            (*setup, SetupStep((*pip, "-r", "requirements.txt"), "InstallRequirementsError"))
        )
    cached = RequirementsFile(path=requirements, folder=f"{base}/code", name=requirements.name)
    return _Installation(steps=(), cached_requirements=cached)


def _announcement(launcher: Launcher) -> str:
    """Return what the user is told as a script starts."""
    if launcher.shown:
        return f"Running {shown_command(launcher.shown)}"
    return _RUN_BY_THE_MASTER  # This host has no command of its own, and waits for the master's.


def _launched(program: Program, launcher: Launcher) -> Program:
    """Return the program with the launcher's command in place of its own."""
    return replace(
        program,
        argv=launcher.argv,
        shown=launcher.shown,
        variables=program.variables | launcher.variables,
        mounts=launcher.mounts,
        search_first=launcher.search_first,
        uses_fixed_ports=program.uses_fixed_ports or launcher.uses_fixed_ports,
        notices=launcher.notices,
    )


def _with_requested_nccl(program: Program, plan: HostPlan) -> Program:
    """Let the request's NCCL settings win over the toolkit's, which suit AWS's network and not the user's.

    NCCL is NVIDIA's library for traffic between GPUs. A strict job behaves as on AWS, so it only gets a notice.
    """
    overwritten = {
        name: value
        for name, value in plan.variables.items()
        if name.startswith("NCCL_") and name in program.variables and program.variables[name] != value
    }
    if not overwritten:
        return program
    names = ", ".join(sorted(overwritten))
    if plan.strict:
        notice = f"As on AWS, the training toolkit overwrites the job's own {names}."
        return replace(program, notices=(*program.notices, notice))
    return replace(program, variables=program.variables | overwritten)


def _server_program(plan: HostPlan, command: Entrypoint, workspace: Workspace, base: str) -> Program:
    """Return our model server, unless the model brings its own."""
    framework = command.model_server
    if framework is None:
        return _own_server_program(plan, command, base)
    variables = _relocated_variables(plan, base)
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
        uses_fixed_ports=framework == "tensorflow",  # Its handlers call the model through a port.
        known_imports=(library,) if library else (),
    )


def _own_server_program(plan: HostPlan, command: Entrypoint, base: str) -> Program:
    """Return the environment's own `serve`, which listens in a network that only the agent can enter."""
    if base != ML_ROOT:  # Only a sandbox or a container shows /opt/ml at that path.
        raise AttemptFailed(
            "A model with its own `serve` needs a sandbox or a container image.",
            "Map the image to a container in config.toml, or give the model a script with model_fn.",
        )
    # The model's PATH comes first, since packages such as Ray install a `serve` too.
    return Program(argv=command.argv, search_first=(plan.variables.get("PATH", ""),), uses_fixed_ports=True)


def _built_in_program(plan: HostPlan, algorithm: Algorithm, base: str) -> Program:
    """Return our implementation of a built-in algorithm. The image's tag tells it which version is asked for."""
    real_gpus = [gpu for gpu in plan.gpus if not gpu.fake]
    argv = ["python", "-m", algorithm.module, _image_tag(plan), f"--gpus={len(real_gpus)}"]
    if plan.checkpoints:
        argv.append(f"--checkpoints={_relocated(plan.checkpoints.local_path, base)}")
    return Program(argv=tuple(argv), is_built_in=True, known_imports=algorithm.imports)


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
        program = _with_spark(program, plan, guest_copy, _relocated(command.spark_configuration, base))
    if command.relocatable:  # Its paths under /opt/ml may be changed to where the files really are.
        program = replace(
            program,
            argv=tuple(_relocated(word, base) for word in program.argv),
            variables=_relocated_variables(plan, base) | program.variables,
        )
    return program


def _with_spark(program: Program, plan: HostPlan, guest_copy: GuestCopy, configuration: str) -> Program:
    """Return the program with our `spark-submit` on its PATH, and the variables that this needs."""
    spark_variables = host_group_of(plan, plan.hosts).variables()
    spark_variables[CONFIGURATION_VARIABLE] = configuration
    return replace(
        program,
        variables=program.variables | spark_variables,
        search_first=(*program.search_first, str(guest_copy.spark_submit.parent)),
    )


def _image_tag(plan: HostPlan) -> str:
    """Return the tag in `REGISTRY/NAME:TAG@DIGEST`, or "" if the image has none."""
    return plan.environment.image.partition("@")[0].rpartition("/")[2].partition(":")[2]


def _relocated_variables(plan: HostPlan, base: str) -> dict[str, str]:
    """Return the request's variables, with `base` for /opt/ml in their values."""
    return {name: _relocated(value, base) for name, value in plan.variables.items()}


def _relocated(word: str, base: str) -> str:
    """Return the word with `base` for /opt/ml, if it is a path there or a flag like --input=/opt/ml/data."""
    return re.sub(rf"^(-[\w-]+=)?{ML_ROOT}(?=/|$)", lambda found: (found[1] or "") + base, word)
