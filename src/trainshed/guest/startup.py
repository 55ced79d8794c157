"""Sets up each Python of a job as it starts. Our sitecustomize module, in shim/startup, calls `begin`.

In order, it:

1. ends the process if it is an SDK's `pip install` of requirements that the agent has installed already;
2. hands the command to a warm fork, if an SDK's script is starting the user's in a warm job;
3. makes our stand-ins for the packages of AWS's images importable;
4. prepares pdb for `trainshed debug`, and a signal for `trainshed stacks`.

A warm job is forked from a process that has its imports loaded already. An SDK's script, or driver, would lose
that gain by starting the user's script in a new Python. So in step 2 that new Python asks for another such copy, a
warm fork, and only waits for it.

Every Python process pays for this file, so it imports as little as it can.
"""

from __future__ import annotations

import atexit
import os
import sys

from .agent_variables import INIT_SOCKET, INSTALLED, JOB_FOLDER, WARM_BIN

TYPE_CHECKING = False  # Importing `typing` would slow every Python of the job.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# Makes a process print the stacks of its threads.
DUMP_SIGNAL = 62  # A real-time signal, far from those that libraries take.
# The ends of the names of the script and the module that the SDK's `@remote` runs.
_SDK_TARGETS = ("/bootstrap_runtime_environment.py", "remote_function.invoke_function")
# The script with which ModelTrainer installs requirements.
_SDK_INSTALLER = "/opt/ml/input/data/sm_drivers/scripts/install_requirements.py"


def begin() -> None:
    """Set this Python up for the job. sitecustomize calls it."""
    if INSTALLED in os.environ and sys.platform == "linux":
        _skip_sdk_install(os.environ[INSTALLED])  # The variable names the installed requirements file.
    if os.environ.get(WARM_BIN):  # Set only in a warm job, to the folder of its Python.
        _hand_over()
    # Last on the path, so that a package that is really installed comes first.
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "image-packages"))
    sys.meta_path.insert(0, _PdbFinder())
    if sys.platform == "linux" and sys.stderr is not None:
        import faulthandler

        faulthandler.register(DUMP_SIGNAL, 2)  # The stacks go to descriptor 2, standard error.
        atexit.register(_before_finalising)  # The first to register runs last.


class _PdbFinder:
    """Patches pdb as it is imported, since importing it in every process would take too long."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "pdb":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name)
        if not spec or not spec.loader or os.path.dirname(spec.origin or "") != os.path.dirname(os.__file__):
            return None  # Not the debugger, but a module of the user's.
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            from . import debugger

            execute(module)
            debugger.patch(module)

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def _skip_sdk_install(file: str) -> None:
    """End this process if it is the SDK's install of a file whose packages the job has already."""
    words = _command_line()[1:]
    if not words:
        return
    is_pip = words[:2] == ["-m", "pip"] or os.path.basename(words[0]) in ("pip", "pip3")
    is_install = words[-3:] == ["install", "-r", file] or words[-4:] == ["install", "-r", file, "-U"]
    installs_file = words == [_SDK_INSTALLER, file] or (is_pip and is_install)
    if not installs_file:
        return
    try:
        # Skip only the first such command, which is the SDK's. The folder records that it has come. A later
        # one is the user's script's, which may have changed the file.
        os.mkdir(os.path.join(os.environ[JOB_FOLDER], "install-skipped"))
    except FileExistsError:
        return
    print(
        "trainshed: The requirements were installed before the job started, so pip need not run.", flush=True
    )
    os._exit(0)


def _command_line() -> list[str]:
    with open("/proc/self/cmdline", "rb") as file:
        return [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]


def _before_finalising() -> None:
    """Let torch's gloo threads finish their work before the interpreter shuts down."""
    if "torch.distributed" in sys.modules:
        from .gloo import wait_until_idle

        wait_until_idle()


def _hand_over() -> None:
    """Have a warm fork run this command, if it is one that an SDK's driver starts. Otherwise return."""
    argv = _command_line()
    words = argv[2:] if argv[1:2] == ["-m"] else argv[1:]
    if not words:
        return
    target = words[0]  # The script of `python SCRIPT`, or the module of `python -m MODULE`.
    is_from_driver = target.endswith(_SDK_TARGETS) or target == os.environ.get("SM_ENTRY_SCRIPT")
    # A warm fork can stand in only for the job's own Python, since another has other packages.
    if is_from_driver and os.path.dirname(sys.executable) == os.environ[WARM_BIN]:
        _run_in_warm_fork(argv)


def _run_in_warm_fork(argv: list[str]) -> None:
    """Have the job's first process run `argv` in a warm fork, and end as that fork does.

    Meanwhile this process passes its signals on to the fork. It returns only if no warm fork can be had.
    """
    import signal
    import socket

    from . import messages

    relayed = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
    command = {"argv": argv, "variables": dict(os.environ), "cwd": os.getcwd()}
    with socket.socket(socket.AF_UNIX) as init:
        try:
            init.connect(os.environ[INIT_SOCKET])
            # The fork gets our standard input, output and error. The answer's "started" is its pid.
            messages.send(init, {"run": {**command, "may_be_warm": True, "only_warm": True}}, [0, 1, 2])
            answer, _ = messages.receive(init)
        except (OSError, EOFError):
            return
        if "started" not in answer:
            return
        for number in relayed:
            signal.signal(number, lambda number, frame: os.kill(answer["started"], number))
        ended, _ = messages.receive(init)
    if ended["signal"]:  # Die of the same signal, so that our parent sees what happened.
        if ended["signal"] != signal.SIGKILL:  # Its handler cannot be set.
            signal.signal(ended["signal"], signal.SIG_DFL)
        os.kill(os.getpid(), ended["signal"])
    os._exit(ended["exited"])
