"""The rules of the training toolkit, as of its version 5.1.4.

The toolkit is the program in AWS's framework images that starts a user's script. It turns the hyperparameters into
the script's arguments, and sets the SM_* variables. Outside a container, the agent does the same by these rules.

- `config_files` gives the files in /opt/ml/input/config.
- `training_environment` gives the "facts": the job's hosts, folders and hyperparameters, as in SM_TRAINING_ENV.
- `training_variables` turns those facts into the SM_* variables.
- `toolkit_variables` gives all the script's variables: those, and a few more that the toolkit and the image set.
- `user_arguments` gives the script's arguments, and script_launch.py makes its command line from them.

A request's hyperparameters are texts, often JSON, and `decode_hyperparameter` gives their values.
"""

import json
import logging
import re
from collections.abc import Mapping
from typing import Any

from trainshed.model.errors import TrainshedError
from trainshed.model.images.names import parse_image
from trainshed.model.jobs.spec import DEFAULT_GROUP
from trainshed.model.plans.hyperparameters import decode_hyperparameter
from trainshed.model.plans.plan import ToolkitConfig

CONFIG_FOLDER = "/opt/ml/input/config"
REMOTE_BOOTSTRAP_CHANNEL = "sagemaker_remote_function_bootstrap"  # Marks a job of the SDKs' @remote.
# Holds the dependency file and the pre-execution commands of a pipeline's @step function.
STEP_FILES_CHANNEL = "pre_exec_script_and_dependencies"
_PREFIX = "sagemaker_"
# The hyperparameters that are the toolkit's own settings, which the script does not get.
_RESERVED = frozenset(
    {
        "_tuning_objective_metric",
        "default_user_module_name",
        "sagemaker_container_log_level",
        "sagemaker_enable_cloudwatch_metrics",
        "sagemaker_job_name",
        "sagemaker_program",
        "sagemaker_region",
        "sagemaker_s3_output",
        "sagemaker_submit_directory",
    }
)
# The ways to train on several hosts. The hyperparameter sagemaker_NAME_enabled turns one on.
_DISTRIBUTIONS = (
    "distributed_dataparallel",
    "mpi",
    "multi_worker_mirrored_strategy",
    "parameter_server",
    "pytorch_ddp",
    "pytorch_xla_multi_worker",
    "torch_distributed",
)
# The facts in SM_TRAINING_ENV that also get a variable of their own, such as SM_CURRENT_HOST.
_OWN_VARIABLES = (
    "current_host",
    "current_instance_group",
    "current_instance_group_hosts",
    "current_instance_type",
    "distribution_instance_groups",
    "framework_module",
    "hosts",
    "input_config_dir",
    "input_data_config",
    "input_dir",
    "instance_groups",
    "instance_groups_dict",
    "is_hetero",
    "log_level",
    "model_dir",
    "module_dir",
    "module_name",
    "network_interface_name",
    "num_cpus",
    "num_gpus",
    "num_neurons",
    "output_data_dir",
    "output_dir",
    "output_intermediate_dir",
    "resource_config",
    "user_entry_point",
)


def config_files(config: ToolkitConfig) -> dict[str, str]:
    """Return the content of the toolkit's configuration files, by their paths."""
    return {
        f"{CONFIG_FOLDER}/hyperparameters.json": json.dumps(config.hyperparameters),
        f"{CONFIG_FOLDER}/inputdataconfig.json": json.dumps(config.input_data_config),
        f"{CONFIG_FOLDER}/resourceconfig.json": json.dumps(config.resource_config),
    }


def script_settings(
    hyperparameters: Mapping[str, str], environment: Mapping[str, str]
) -> tuple[str, str | None] | None:
    """Return the entry point and where its code is, such as ("train.py", "s3://bucket/sourcedir.tar.gz").

    Return None if the request names no script. The second item is None if it names a script but no code.
    """
    entry_point = environment.get("SAGEMAKER_PROGRAM") or text_setting(hyperparameters, "sagemaker_program")
    if entry_point is None:
        return None
    source = text_setting(hyperparameters, "sagemaker_submit_directory")
    return entry_point, source or environment.get("SAGEMAKER_SUBMIT_DIRECTORY") or None


def text_setting(hyperparameters: Mapping[str, str], name: str) -> str | None:
    """Return a hyperparameter as the text that the toolkit takes it for, or None if it is missing or null."""
    value = decode_hyperparameter(hyperparameters.get(name, "null"))  # JSON's null decodes to None.
    return None if value is None else str(value)


def for_script(hyperparameters: Mapping[str, str], *, image: str, job_name: str) -> dict[str, str]:
    """Return the hyperparameters as the image hands them to the script.

    Only TensorFlow's images change any. They give each trial of a tuning job a `model_dir` of its own, so that it
    does not resume from another trial's checkpoints. A `model_dir` under /opt/ml is already the trial's own.
    """
    given = dict(hyperparameters)
    is_tuning_trial = "_tuning_objective_metric" in given
    if not is_tuning_trial or "model_dir" not in given:
        return given
    info = parse_image(image)
    model_dir = decode_hyperparameter(given["model_dir"])
    if "tensorflow" in (info.framework, info.backend) and not str(model_dir).startswith("/opt/ml"):
        given["model_dir"] = json.dumps(f"{model_dir}/{job_name}/model")
    return given


def user_arguments(hyperparameters: Mapping[str, str]) -> list[str]:
    """Return the script's arguments: two words for each of the user's hyperparameters."""
    return _arguments(
        {name: decode_hyperparameter(text) for name, text in hyperparameters.items() if _is_for_script(name)}
    )


def training_environment(
    config: ToolkitConfig,
    *,
    image: str,
    job_name: str,
    entry_point: str | None,
    base: str,
    cpus: int,
    gpus: int,
) -> dict[str, Any]:
    """Return the facts of the toolkit's `Environment`, which are also those in SM_TRAINING_ENV.

    `base` is /opt/ml as the job sees it, and `cpus` and `gpus` are the host's counts.
    """
    given = for_script(config.hyperparameters, image=image, job_name=job_name)
    settings = {name: decode_hyperparameter(text) for name, text in given.items()}
    channels = config.input_data_config
    framework_parameters = {
        name: value for name, value in settings.items() if name.startswith(_PREFIX) and name not in _RESERVED
    }
    return {
        **_cluster_facts(config.resource_config, framework_parameters),
        "additional_framework_parameters": framework_parameters,
        "channel_input_dirs": {name: f"{base}/input/data/{name}" for name in channels},
        "framework_module": parse_image(image).training_module,
        "hyperparameters": {name: value for name, value in settings.items() if _is_for_script(name)},
        "input_config_dir": f"{base}/input/config",
        "input_data_config": channels,
        "input_dir": f"{base}/input",
        "is_modelparallel_enabled": None,
        "is_smddpmprun_installed": False,
        "is_smddprun_installed": False,
        "job_name": job_name,
        "log_level": settings.get("sagemaker_container_log_level", logging.INFO),
        "model_dir": f"{base}/model",
        "module_dir": str(settings.get("sagemaker_submit_directory", f"{base}/code")),
        "module_name": entry_point.removesuffix(".py") if entry_point else entry_point,
        "num_cpus": cpus,
        "num_gpus": gpus,
        "num_neurons": 0,
        "output_data_dir": f"{base}/output/data",
        "output_dir": f"{base}/output",
        "output_intermediate_dir": f"{base}/output/intermediate",
        "user_entry_point": entry_point,
    }


def training_variables(facts: Mapping[str, Any]) -> dict[str, str]:
    """Return the SM_* variables for the facts that `training_environment` gave."""
    values = {
        **{name: facts[name] for name in _OWN_VARIABLES},
        **({"topology": facts["topology"]} if facts["topology"] else {}),
        **{f"channel_{name}": path for name, path in facts["channel_input_dirs"].items()},
        **{f"hp_{name}": value for name, value in facts["hyperparameters"].items()},
        "channels": sorted(facts["channel_input_dirs"]),
        "framework_params": facts["additional_framework_parameters"],
        "hps": facts["hyperparameters"],
        "training_env": facts,
        "user_args": _arguments(facts["hyperparameters"]),
    }
    return {f"SM_{name.upper()}": _encode(value) for name, value in values.items()}


def toolkit_variables(
    config: ToolkitConfig,
    *,
    image: str,
    job_name: str,
    region: str,
    entry_point: str | None,
    base: str,
    cpus: int,
    gpus: int,
    master_port: int,
) -> dict[str, str]:
    """Return what the toolkit and the framework's image add to a script's environment, but for PYTHONPATH.

    `master_port` is for PyTorch's MASTER_PORT. The other parameters are as in
    `training_environment`, and `region` is the job's.
    """
    settings = {name: decode_hyperparameter(text) for name, text in config.hyperparameters.items()}
    image_info = parse_image(image)
    facts = training_environment(
        config, image=image, job_name=job_name, entry_point=entry_point, base=base, cpus=cpus, gpus=gpus
    )
    variables = training_variables(facts)
    variables["CURRENT_HOST"] = facts["current_host"]
    variables["SAGEMAKER_JOB_NAME"] = _encode(settings.get("sagemaker_job_name"))
    variables["SAGEMAKER_REGION"] = _encode(settings.get("sagemaker_region", region))
    if image_info.training_module:
        variables["SAGEMAKER_TRAINING_MODULE"] = image_info.training_module
    if image_info.training_module and "pytorch" in image_info.training_module:
        variables["MASTER_ADDR"] = facts["master_hostname"]
        variables["MASTER_PORT"] = str(master_port)
        variables["NCCL_SOCKET_IFNAME"] = facts["network_interface_name"]
        variables["NCCL_IB_DISABLE"] = "1"
        variables["NCCL_DEBUG"] = "WARN"
    _check_variables(variables)
    return variables


def _is_for_script(name: str) -> bool:
    """Return whether a hyperparameter is the user's own, and not a setting of the toolkit or the framework."""
    return not name.startswith(_PREFIX) and name not in _RESERVED


def _arguments(values: Mapping[str, Any]) -> list[str]:
    """Return the values as arguments. `{"epochs": 3, "x": {"a": 1, "b": 2}}` gives `--epochs 3 -x a=1,b=2`."""
    words = []
    for name, value in sorted(values.items()):
        if isinstance(value, dict):
            value = ",".join(f"{key}={value[key]}" for key in sorted(value))
        dashes = "-" * min(len(name), 2)  # One dash for a name of one letter, and two for a longer one.
        words += [dashes + name, "" if value is None else str(value)]
    return words


def _encode(value: Any) -> str:
    """Return a variable's text: nothing for None, a text as it is, and anything else as compact JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, separators=(",", ":"))


def _cluster_facts(resources: dict[str, Any], framework_parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the facts about hosts and instance groups. `resources` is the content of resourceconfig.json."""
    own_group = resources.get("current_group_name", DEFAULT_GROUP)
    groups = {group["instance_group_name"]: group for group in resources.get("instance_groups", [])}
    chosen = _distribution_groups(framework_parameters, own_group)
    chosen_hosts = [host for name, group in groups.items() if name in chosen for host in group["hosts"]]
    master = (chosen_hosts or resources["hosts"])[0]
    return {
        "current_host": resources["current_host"],
        "current_instance_group": own_group,
        "current_instance_group_hosts": groups[own_group]["hosts"] if own_group in groups else [],
        "current_instance_type": resources.get("current_instance_type", "local"),
        "distribution_hosts": chosen_hosts if groups else resources["hosts"],
        "distribution_instance_groups": chosen,
        "hosts": resources["hosts"],
        "instance_groups": list(groups),
        "instance_groups_dict": groups,
        "is_hetero": len(groups) > 1,
        "is_master": resources["current_host"] == master,
        "master_hostname": master,
        "network_interface_name": resources.get("network_interface_name", "eth0"),
        "resource_config": resources,
        "topology": resources.get("topology", []),
    }


def _distribution_groups(framework_parameters: dict[str, Any], own_group: str) -> Any:
    """Return the names of the instance groups that take part in distributed training."""
    distributed = any(framework_parameters.get(f"{_PREFIX}{name}_enabled") for name in _DISTRIBUTIONS)
    default = [own_group] if distributed else []
    chosen = framework_parameters.get("sagemaker_distribution_instance_groups", default)
    # A list is meant, but the value is only asked `name in chosen`, which a dict and a text can answer too.
    if not isinstance(chosen, list | dict | str):
        raise TrainshedError(
            f"The hyperparameter sagemaker_distribution_instance_groups is {chosen!r}.",
            "Give a JSON list of instance group names.",
        )
    return chosen


def _check_variables(variables: dict[str, str]) -> None:
    """Raise for a variable that a process cannot be given. The range in the regex is the halves of surrogate pairs."""
    for name, value in variables.items():
        if "=" in name or re.search("[\0\ud800-\udfff]", name + value):
            raise TrainshedError(
                f"The variable {name!r} cannot be set: it has '=' in its name, a NUL or half a surrogate pair.",
                "Change the hyperparameter that it comes from. This fails on SageMaker too.",
            )
