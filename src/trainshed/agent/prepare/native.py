"""Prepares a job that runs with an interpreter of this machine: in the sandbox, or as a plain process.

`NativeSetup.prepare` takes these steps:

1. Check that CUDA starts, fetch the inputs, and check the code for mistakes (the preflight).
2. Work out the program: the command, and the requirements that it needs.
3. Install those, which gives the runtime: the interpreter, mounts and variables with which the job sees them.
4. Work out the command's variables.
5. Start the job's first process, in a sandbox if one can be made. It runs the command later, when `agent/host.py`
   tells it to.

A job that asks for a warm start is forked from a fork server, a lasting process that has the job's imports loaded.
If that cannot be done, the job "starts cold", in a new interpreter. `plan.shell` means that the job waits for
`trainshed shell` in place of running its command. `program.is_toolkit` means that the command is the user's script or
function, started as the training toolkit in AWS's images would start it.
"""

import functools
import os
import select
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.agent.control.output_pipe import OutputPipe
from trainshed.agent.environments.images.horovod import with_horovod
from trainshed.agent.environments.interpreter import inspect_interpreter
from trainshed.agent.environments.pip_settings import CODEARTIFACT
from trainshed.agent.environments.requirements.sdk_scripts import find_sdk_requirements
from trainshed.agent.environments.requirements.versions import added_packages, with_requirements
from trainshed.agent.environments.runtime import Runtime, prepare_runtime
from trainshed.agent.inputs.staging import Staging
from trainshed.agent.isolation.api import Bind, Command, Mount
from trainshed.agent.isolation.init_process import InitFailed, InitProcess, Layout
from trainshed.agent.isolation.layouts import SandboxLayouts
from trainshed.agent.isolation.plain import adapt_to_plain_process, check_plain_process
from trainshed.agent.isolation.probe import sandbox_problem
from trainshed.agent.prepare.cuda_check import check_cuda
from trainshed.agent.prepare.gpu_view import gpu_variables, write_smi
from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.job_folder import fill_job_folder
from trainshed.agent.prepare.job_variables import base_variables, check_sizes, platform_variables
from trainshed.agent.prepare.launch import HostContext, Launch
from trainshed.agent.prepare.launchers.horovod import uses_horovod
from trainshed.agent.prepare.network.loopback import with_own_loopback
from trainshed.agent.prepare.network.private import PrivateNetwork
from trainshed.agent.prepare.program import Program, prepare_program, waiting_for_shell
from trainshed.agent.prepare.warm.code_scan import MustStartCold
from trainshed.agent.prepare.warm.server_process import ServerSandbox
from trainshed.agent.prepare.warm.servers import ForkServer
from trainshed.guest.agent_variables import INIT_SOCKET, WARM_BIN
from trainshed.guest.init import SOCKET_PATH
from trainshed.guest.warm.variables import without_identity
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import EnvironmentChosen
from trainshed.model.plans.plan import ML_ROOT, Environment
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL


class _WarmFork(NamedTuple):
    """A fork server, and a socket to the child that it has forked for this job."""

    server: ForkServer
    child: socket.socket


class NativeSetup:
    """Gets one host ready to run with an interpreter of this machine."""

    _program: Program  # Step 2 sets it. Step 3 drops its requirements if a shell opens without them.
    _command: Command  # Step 4 sets it. Step 5 adds the variables of a private network and a warm start.

    def __init__(self, context: HostContext, staging: Staging, environment: Environment) -> None:
        """Find out whether the host gets a sandbox, and inspect its interpreter. `prepare` does the rest.

        `staging` fills the host's /opt/ml with the inputs and the code.
        """
        self._context = context
        self._staging = staging
        self._environment = environment
        self._plan = context.plan
        self._home = context.home
        self._workspace = context.workspace
        self._reporter = context.reporter
        # The service counts a host as alive while its doorbell, a FIFO, is open. So each first process holds it open.
        self._held_open = [context.doorbell]

        # Why the job gets no sandbox, if it gets none.
        by_choice = self._plan.config.isolation == "process"
        self._sandbox_problem = (
            'The config sets isolation = "process".' if by_choice else sandbox_problem(context.home)
        )
        self._sandboxed = not self._sandbox_problem
        # /opt/ml as the job sees it.
        self._base = ML_ROOT if self._sandboxed else str(context.workspace.ml)
        # The guest copy is a copy of our code that runs inside jobs.
        self._guest_copy = GuestCopy(context.home.cache)
        self._layouts = SandboxLayouts(
            context.home, context.workspace.scratch, context.workspace.ml, context.plan
        )
        self._python = inspect_interpreter(environment.interpreter, context.home.cache)
        self._guest_copy.compile_for(self._python)
        self._guest_copy_mount = Bind(self._guest_copy.root, self._guest_copy.root)
        job_folder = context.workspace.job_folder  # It passes facts from the agent to the guest copy's code.
        self._job_folder_mount = Bind(job_folder, job_folder, writable=True)
        # The mounts of our own files. `_prepare_path` may add one for `nvidia-smi`.
        self._own_mounts: list[Mount] = [self._guest_copy_mount, self._job_folder_mount]

        if not self._sandboxed:
            # A plan calls the loopback interface `lo`, as Linux does. On macOS it is `lo0`.
            self._plan = with_own_loopback(context.plan, context.workspace)

    def prepare(self) -> Launch:
        """Take the five steps, and return all that is needed to start the command. Raises AttemptFailed."""
        self._fetch_and_check()
        self._workspace.job_folder.mkdir()
        program = self._prepare_program()
        self._program = program
        runtime = self._install_requirements()
        self._report_versions(runtime)
        self._check_gpu_use(runtime)
        self._command = Command(program.argv, self._prepare_variables(runtime), self._working_folder())
        if self._sandboxed:
            return self._open_sandbox(runtime)
        if self._plan.warm:
            self._reporter.say("The job starts cold: warm imports need the sandbox.")
        return Launch(program, self._command, InitProcess(layout=None, held=self._held_open))

    # Step 1: the inputs.

    def _fetch_and_check(self) -> None:
        """Put the inputs and the code in place, and check that the job can run here."""
        plan = self._plan
        workspace = self._workspace
        if self._sandbox_problem:
            self._reporter.notice(check_plain_process(plan, workspace, self._sandbox_problem))
        check_cuda(plan.gpus, self._home.cache)
        # No image runs here, so the staging must also do the toolkit's part, such as unpacking the code.
        self._staging.fetch(overlays=self._sandboxed, as_toolkit=True)
        if uses_horovod(plan, workspace, self._staging.code):
            self._add_horovod()
        self._staging.run_preflight(self._environment.interpreter)
        if self._sandbox_problem:  # Nothing can be mounted, so links stand in for the mounts.
            adapt_to_plain_process(
                self._staging.mounts, self._layouts.cache, workspace, self._sandbox_problem
            )

    def _add_horovod(self) -> None:
        """Change to a similar environment that has Horovod, if one can be built for the job's image."""
        plan = self._plan
        cache = self._home.cache
        environment = with_horovod(
            self._environment,
            plan.environment.image,
            cache=cache,
            variables=plan.passed_variables,
            say=self._reporter.say,
        )
        if environment != self._environment:
            self._environment = environment
            self._python = inspect_interpreter(environment.interpreter, cache)
            self._reporter.emit(EnvironmentChosen(environment))

    # Step 2: the program.

    def _prepare_program(self) -> Program:
        """Return the command with its requirements, and give the user the notices about them."""
        plan = self._plan
        workspace = self._workspace
        reporter = self._reporter
        program = prepare_program(plan, workspace, self._guest_copy, base=self._base)
        if sdk_requirements := find_sdk_requirements(
            plan, workspace, self._python.versions, reporter.say, base=self._base
        ):
            program = replace(program, requirements=sdk_requirements)
        for notice in program.notices:
            reporter.notice(notice)
        if program.requirements and plan.network_isolation:
            reporter.notice(
                f"The wheels that {program.requirements.name} names are fetched before the job's network is cut."
                " On AWS, an isolated job can fetch none."
            )
        if program.requirements and plan.variables.get(CODEARTIFACT):
            reporter.notice(
                f"A job here cannot log in to the repository in {CODEARTIFACT}. Requirements come from the"
                " indexes in your own pip settings, other than PyPI."
            )
        return waiting_for_shell(program) if plan.shell else program

    # Step 3: the requirements.

    def _install_requirements(self) -> Runtime:
        """Return the job's runtime. If the requirements fail to install, `trainshed shell` opens without them."""
        scratch = self._workspace.scratch
        try:
            return self._runtime(scratch)
        except AttemptFailed as error:
            opens_without_requirements = self._plan.shell and self._program.requirements
            if not opens_without_requirements:
                self._say_differences(self._environment)  # They may be why the install failed.
                raise
            self._reporter.say(f"{error.message} The shell opens without it.")
            self._program = replace(self._program, requirements=None)
            return self._runtime(scratch)

    def _runtime(self, scratch: Path) -> Runtime:
        """Return the job's runtime, with its writable folders in `scratch`. It installs the requirements if need be."""
        plan = self._plan
        requirements = self._program.requirements
        run_offline = functools.partial(self._run_installer, offline=True)
        try:
            return prepare_runtime(
                self._python,
                requirements=requirements,
                cache=self._home.cache,
                key_id=plan.key_id,
                with_passwords=plan.config.gives_passwords_to(plan.key_id),
                guest_copy_root=self._guest_copy.root,
                scratch=scratch,
                sandboxed=self._sandboxed,
                passed=plan.passed_variables,
                requested=without_identity(plan.variables),  # Without those that name this one job.
                run=self._run_installer,
                run_offline=run_offline if plan.network_isolation else None,
                say=self._reporter.say,
                remote=plan.has_input(REMOTE_BOOTSTRAP_CHANNEL),  # The job is one of the SDK's `@remote`.
            )
        except AttemptFailed as error:
            if error.kind is not EndingKind.INSTALL_FAILED or not requirements:
                raise
            raise AttemptFailed(
                requirements.failure_opening + error.message, error.hint, error.kind
            ) from None

    def _run_installer(self, command: Command, mounts: Sequence[Mount] = (), *, offline: bool = False) -> int:
        """Run an installer, isolated like the job, and return its exit code. `offline` cuts its network."""
        layout = self._installer_layout(mounts, offline=offline) if self._sandboxed else None
        init_process = InitProcess(layout, held=self._held_open)
        pipe = OutputPipe(self._reporter)
        try:
            variables = self._base_variables() | command.variables
            init_process.start(Command(command.argv, variables, command.cwd), pipe.writer)
            _pass_on_output(init_process, pipe)
            return init_process.result().code
        finally:
            init_process.close(wait=True)
            pipe.drain()
            pipe.close()

    def _installer_layout(self, mounts: Sequence[Mount], *, offline: bool) -> Layout:
        """Return the layout of a new sandbox that shows the job's inputs and these further mounts."""
        return self._layouts.layout(
            self._workspace.scratch / f"setup-{os.urandom(4).hex()}",
            [*self._staging.mounts, self._job_folder_mount, *mounts],
            ports=[] if offline else None,  # A list of ports, even an empty one, makes the network private.
            lasting=True,  # What it installs is cached, so a power cut must not leave that half written.
        )

    def _report_versions(self, runtime: Runtime) -> None:
        if self._program.requirements and runtime.added:
            self._reporter.say(added_packages(self._program.requirements, runtime))
        environment = with_requirements(self._environment, self._plan.environment, runtime)
        self._reporter.emit(EnvironmentChosen(environment, runtime.versions))
        self._say_differences(environment)

    def _say_differences(self, environment: Environment) -> None:
        """Tell the user how the environment differs from the job's image."""
        if environment.differences:
            self._reporter.say("\n".join(environment.differences))

    def _check_gpu_use(self, runtime: Runtime) -> None:
        """Give a notice if the job holds a GPU that its framework cannot use. With `local_gpu`, fail the job."""
        plan = self._plan
        framework = runtime.cpu_only_framework
        if not (plan.gpus and framework):
            return
        if plan.instance_type == "local_gpu" and not plan.gpus[0].fake:
            problem = f"local_gpu needs CUDA, and {framework} is a CPU-only build."
            raise AttemptFailed(problem, "Install its CUDA build, or use the type `local`.")
        self._reporter.notice(
            f"The job holds a GPU, but {framework} is a CPU-only build, so it runs on the CPU."
            " Name a GPU image, or install a CUDA build."
        )

    # Step 4: the variables.

    def _prepare_variables(self, runtime: Runtime) -> dict[str, str]:
        """Return the variables of the job's command, and write the files that they point to."""
        plan = self._plan
        program = self._program
        # Where two sources set one variable, the one to the right of `|` wins.
        variables = self._base_variables() | runtime.variables
        variables |= platform_variables(plan, self._base, with_shim=True) | plan.variables | program.variables
        job_folder_variables = fill_job_folder(plan, self._workspace, program, base=self._base)
        variables = job_folder_variables | variables
        if not self._sandboxed and variables.get("MASTER_ADDR") in plan.hosts:
            # Only a sandbox has an /etc/hosts with the hosts' names.
            variables["MASTER_ADDR"] = plan.network.addresses.get(variables["MASTER_ADDR"], "127.0.0.1")
        variables |= gpu_variables(
            plan.gpus, plan.variables.get("CUDA_VISIBLE_DEVICES"), sandboxed=self._sandboxed
        )
        variables["PATH"] = self._prepare_path(runtime)
        variables["PYTHONPATH"] = self._python_path(variables.get("PYTHONPATH", ""))
        check_sizes(variables)
        return variables

    def _base_variables(self) -> dict[str, str]:
        """Return the variables that both the job and its installers get."""
        home = "/root" if self._sandboxed else self._workspace.scratch / "home"
        return base_variables(self._plan, home=home) | self._layouts.variables(sandboxed=self._sandboxed)

    def _prepare_path(self, runtime: Runtime) -> str:
        """Return the job's PATH. If the job needs our own `nvidia-smi`, write that and put it first."""
        folders = [*self._program.search_first, runtime.variables["PATH"], self._plan.variables.get("PATH")]
        smi_folder = self._workspace.scratch / "bin"
        if write_smi(smi_folder, self._plan.gpus, runtime.variables["PATH"]):
            folders.insert(0, str(smi_folder))
            self._own_mounts.append(Bind(smi_folder, smi_folder))
        return ":".join(folder for folder in folders if folder)

    def _python_path(self, given: str) -> str:
        """Return the job's PYTHONPATH: our start-up code, the folder of a script's code, and then the `given` path."""
        folders = [str(self._guest_copy.startup)]
        if self._program.is_toolkit:
            folders.append(f"{self._base}/code")
        folders.append(given)
        return ":".join(folder for folder in folders if folder)

    def _working_folder(self) -> str:
        if self._program.is_toolkit:
            return f"{self._base}/code"
        return "/" if self._sandboxed else self._base

    # Step 5: the sandbox.

    def _open_sandbox(self, runtime: Runtime) -> Launch:
        """Start the job's first process in its sandbox, with a private network and a warm start where those apply."""
        mounts = [*runtime.mounts, *self._own_mounts, *self._staging.mounts, *self._program.mounts]
        network = None
        if self._needs_private_network():
            network = PrivateNetwork(self._plan, self._workspace)
            mounts += network.mounts
            self._command.variables.update(network.variables)
        layout = self._layouts.layout(
            self._workspace.sandbox_root, mounts, ports=network.ports if network else None
        )
        warm = self._warm_fork(runtime) if self._plan.warm and not self._plan.shell else None
        try:
            init_process = InitProcess(
                layout,
                held=self._held_open,
                fork=warm.child if warm else None,
                users=network.users if network else None,
            )
        except InitFailed as error:
            # A package in the fork server may start a thread in each fork, and Linux lets no process with threads
            # make the user namespace that a sandbox needs. A cold start can follow if `sandbox_root` is still empty.
            if not warm or any(self._workspace.sandbox_root.iterdir()):
                raise
            self._reporter.say(f"The job starts cold. The fork server made no sandbox: {error.strerror}.")
            warm = None
            init_process = InitProcess(layout, held=self._held_open)
        if network:
            network.open(init_process)
        self._report_read_only(init_process.read_only)
        return Launch(self._program, self._command, init_process, fork_server=warm.server if warm else None)

    def _needs_private_network(self) -> bool:
        plan = self._plan
        # Without an address of its own, a program with fixed ports would clash with other jobs on this machine.
        ports_may_clash = self._program.uses_fixed_ports and not plan.network.addresses
        # `bridged` means that the job's hosts are all on this machine, each in a private network.
        return plan.network_isolation or plan.network.bridged or ports_may_clash

    def _warm_fork(self, runtime: Runtime) -> _WarmFork | None:
        """Have a fork server fork a child for the job. If the job must start cold, say why and return None."""
        variables = self._command.variables
        try:
            if self._plan.network.bridged:
                raise MustStartCold("Hosts that share a private network cannot come from a fork server.")
            server = ForkServer(
                self._home,
                self._guest_copy,
                self._staging.code,
                python=runtime.python,
                plan=self._plan,
                key=runtime.key,
                variables=variables,
            )
            child = server.fork(self._plan.pool, self._server_sandbox, self._program.known_imports)
        except MustStartCold as reason:
            self._reporter.say(f"The job starts cold. {reason}")
            return None
        if not self._program.is_toolkit:
            # The command may be a script of the SDK's, which starts the user's script in a new Python. With these
            # variables, `guest/startup.py` hands that script over to a warm fork.
            variables[WARM_BIN] = os.path.dirname(runtime.python)
            variables[INIT_SOCKET] = SOCKET_PATH
        return _WarmFork(server, child)

    def _server_sandbox(self, folder: Path) -> ServerSandbox:
        """Return the sandbox for a new fork server, with its files in `folder`."""
        # The server outlives this job, so it gets a runtime whose writable folders are its own.
        runtime = self._runtime(folder)
        (folder / "ml").mkdir()
        layouts = SandboxLayouts(self._home, folder, folder / "ml", self._plan)
        # The server gets the job's variables, except for the one that says where .pyc files go.
        bytecode = {name: value for name, value in runtime.variables.items() if name == "PYTHONPYCACHEPREFIX"}
        layout = layouts.layout(folder / "root", [*runtime.mounts, self._guest_copy_mount])
        return ServerSandbox(layout, self._command.variables | bytecode)

    def _report_read_only(self, targets: Sequence[str]) -> None:
        """Give a notice for each folder that should be writable in the sandbox, and is not."""
        for target in targets:
            self._reporter.notice(
                f"{target} is read-only, as no overlay can be mounted on its folder."
                " To write there, set copy_local_channels = true in config.toml."
            )


def _pass_on_output(init_process: InitProcess, pipe: OutputPipe) -> None:
    """Pass a command's output on to the job's log until the command ends."""
    while True:
        ready, _, _ = select.select([init_process.fileno(), pipe.fileno()], [], [], 1)
        if init_process.fileno() in ready:  # The command has ended.
            return
        pipe.pump()
