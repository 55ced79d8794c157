"""Chooses the launcher that a job's `sagemaker_*` hyperparameters ask for.

A launcher, such as torchrun or mpirun, starts the script as several processes, which are called ranks. The SDK
turns an estimator's `distribution` into those hyperparameters, and the training toolkit of AWS's images reads them.
We do as the toolkit does. A job without an entry point runs a remote function, which is launched in the same ways.
"""

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from trainshed.agent.prepare.guest_copy import GuestCopy
from trainshed.agent.prepare.launchers import tensorflow
from trainshed.agent.prepare.launchers.base import Launcher, guest_command, host_group_of, without_separator
from trainshed.agent.prepare.launchers.mpi import mpirun
from trainshed.agent.prepare.launchers.torchrun import torchrun
from trainshed.guest.function import RANKED_VARIABLE, SPARK_PARAMETER
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.plans.plan import HostPlan, ToolkitScript

# Each key is a flag, which the hyperparameter sagemaker_FLAG_enabled turns on. If several are on, the first applies.
# Its value is what the user wrote in the SDK's `distribution`, for messages.
_FLAGS = {
    "mpi": "mpi",
    "pytorch_ddp": "pytorchddp",
    "torch_distributed": "torch_distributed",
    "distributed_dataparallel": "smdistributed.dataparallel",
    "parameter_server": "parameter_server",
    "multi_worker_mirrored_strategy": "multi_worker_mirrored_strategy",
    "pytorch_xla_multi_worker": "pytorchxla",
}
_NO_SMDDP = "AWS's own backend `smddp` is not available here. Use nccl or gloo in init_process_group."


def distribute(
    plan: HostPlan, guest_copy: GuestCopy, argv: tuple[str, ...], variables: Mapping[str, str]
) -> Launcher:
    """Return this host's launcher. `argv` and `variables` are those of the script or function as one process."""
    assert isinstance(plan.program, ToolkitScript)
    facts = json.loads(variables["SM_TRAINING_ENV"])  # The toolkit's description of the job.
    settings = facts["additional_framework_parameters"]  # The `sagemaker_*` hyperparameters.
    is_function = plan.program.entry_point is None
    if is_function and SPARK_PARAMETER in settings:  # The function is to run under Spark.
        command = guest_command(guest_copy, "spark", *settings[SPARK_PARAMETER], *argv[1:])
        return Launcher(argv=command, shown=argv, variables=host_group_of(plan, plan.hosts).variables())
    flags = [flag for flag in _FLAGS if settings.get(f"sagemaker_{flag}_enabled")]
    if flags and not facts["distribution_hosts"]:
        raise AttemptFailed(
            f"The distribution's instance groups, {facts['distribution_instance_groups']}, have no host.",
            f"Name some of the job's groups: {', '.join(facts['instance_groups'])}.",
        )
    if not flags or plan.host not in facts["distribution_hosts"]:
        return Launcher(argv=argv, shown=argv)  # This host runs the command as it is.
    launcher = _launcher(flags[0], plan, guest_copy, argv, variables, facts)
    unused = [
        f"The distribution {_FLAGS[flag]} has no effect beside {_FLAGS[flags[0]]}." for flag in flags[1:]
    ]
    # This tells a remote function's processes that each can read its rank from the variable RANK.
    ranked = {RANKED_VARIABLE: "1"} if is_function else {}
    return replace(launcher, notices=(*launcher.notices, *unused), variables=launcher.variables | ranked)


def _launcher(
    flag: str,
    plan: HostPlan,
    guest_copy: GuestCopy,
    argv: tuple[str, ...],
    variables: Mapping[str, str],
    facts: Any,
) -> Launcher:
    """Return the launcher for one of `_FLAGS`. `facts` is the toolkit's SM_TRAINING_ENV, parsed."""
    settings = facts["additional_framework_parameters"]
    entry_point = facts["user_entry_point"]
    group = host_group_of(plan, facts["distribution_hosts"])
    if flag == "pytorch_xla_multi_worker":
        raise AttemptFailed("The distribution pytorchxla is not supported.", "Use torch_distributed.")
    if flag == "parameter_server":
        _refuse_mxnet(facts)
        return tensorflow.parameter_server(plan, guest_copy, group, argv)
    if flag == "multi_worker_mirrored_strategy":
        return tensorflow.mirrored(plan, group, argv)
    per_host = _ranks_per_host(plan, settings, is_function=not entry_point)
    argv = without_separator(argv)  # `python -- SCRIPT` becomes `python SCRIPT`.
    if flag == "torch_distributed":
        _require_python_file(entry_point, argv)
        return torchrun(plan, guest_copy, group, argv, per_host)
    if not entry_point:  # A remote function.
        return mpirun(plan, guest_copy, group, argv, per_host, for_torch=True)
    forwarded = _forwarded_variables(variables, facts)
    if flag == "mpi":
        total = _count(settings, "sagemaker_mpi_num_processes")
        options = ("--tag-output", *_options(settings, "sagemaker_mpi_custom_mpi_options"))
        return mpirun(
            plan, guest_copy, group, argv, per_host, total=total, options=options, forwarded=forwarded
        )
    # The flags left are pytorch_ddp and distributed_dataparallel. For both, AWS starts PyTorch's ranks with mpirun.
    options = ("--tag-output", *_options(settings, "sagemaker_distributed_dataparallel_custom_mpi_options"))
    launcher = mpirun(
        plan, guest_copy, group, argv, per_host, options=options, forwarded=forwarded, for_torch=True
    )
    return replace(launcher, notices=(_NO_SMDDP,))


def _refuse_mxnet(facts: Any) -> None:
    if "mxnet" in (facts["framework_module"] or ""):
        raise AttemptFailed(
            "MXNet's parameter servers are not supported.",
            "Leave the distribution out and train on one host, or run MXNet's image in a container.",
        )


def _ranks_per_host(plan: HostPlan, settings: Mapping[str, Any], *, is_function: bool) -> int:
    """Return the number of ranks on each host: as asked for, or else one for each GPU."""
    if asked := _count(settings, "sagemaker_mpi_num_of_processes_per_host"):
        return asked
    if plan.gpus:
        return len(plan.gpus)
    # Without GPUs, the SDK's @remote starts a rank for each core, and the toolkit starts only one.
    return (os.cpu_count() or 1) if is_function else 1


def _require_python_file(entry_point: str | None, argv: tuple[str, ...]) -> None:
    """Raise AttemptFailed if the job has an entry point that is not started as `python SCRIPT.py`."""
    if not entry_point:
        return
    is_module = argv[1] == "-m"  # Code that has a setup.py is installed, and started with `python -m`.
    if is_module or not entry_point.endswith(".py"):
        raise AttemptFailed(
            f"As on AWS, torch_distributed needs a .py entry point in code with no setup.py: {entry_point}.",
            "Change that, or leave the distribution out and call torchrun from a shell script.",
        )


def _forwarded_variables(variables: Mapping[str, str], facts: Any) -> list[str]:
    """Return the names of the variables that mpirun is to hand from the master to all ranks."""
    # Without a sandbox, the paths in the SM_ variables are one host's own, and must not go to the others.
    has_sandbox = facts["model_dir"] == "/opt/ml/model"
    return [name for name in variables if name.startswith("SM_")] if has_sandbox else []


def _count(settings: Mapping[str, Any], name: str) -> int | None:
    """Return the hyperparameter as a whole number above 0, or None if it is not set. Raises AttemptFailed."""
    if not (value := settings.get(name)):
        return None
    if not (str(value).isdecimal() and int(value)):
        raise AttemptFailed(f"The hyperparameter {name} is {value!r}.", "Give a whole number above 0.")
    return int(value)


def _options(settings: Mapping[str, Any], name: str) -> list[str]:
    """Return the hyperparameter as words for mpirun's command line."""
    try:
        words = shlex.split(str(settings.get(name) or ""))
    except ValueError as error:
        raise AttemptFailed(
            f"The hyperparameter {name} cannot be split: {error}.", "Fix its quotes."
        ) from None
    # The toolkit has one option of its own: `--NCCL_DEBUG INFO` or `--NCCL_DEBUG=INFO` means `-x NCCL_DEBUG=INFO`.
    for index, word in enumerate(words):
        option, equals, level = word.partition("=")
        if option == "--NCCL_DEBUG":
            rest = words[index + 1 :]
            if not equals and rest:
                level = rest.pop(0)
            return [*words[:index], "-x", f"NCCL_DEBUG={level}", *rest]
    return words
