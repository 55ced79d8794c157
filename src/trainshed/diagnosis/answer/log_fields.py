"""Searches a whole log for the fields that may stand anywhere in it, such as the batch size or Slurm's job id.

A rule describes one known failure, and a field is a named value that its summary or fix can use. `fields.py` asks
for each when a sentence needs it.
"""

import re
from collections.abc import Callable

# What stands between a setting's name and its value: =, :, a row of dots or a space, with any quotes.
_SEPARATOR = r"[\"']? *(?:[=:]|\.{3,}| ) *[\"']?"
# Each named group is a field. Where two patterns have the same group, the earlier pattern is preferred.
_ANYWHERE = (
    # The batch size for one GPU, as in `per_device_train_batch_size=8`, is preferred to the general one below.
    (
        r"(?P<batch_setting>per_device_train_batch_size|(?:train_)?micro[_-]batch[_-]size(?:_per_gpu)?)"
        rf"{_SEPARATOR}(?P<batch_size>\d{{1,6}})\b"
    ),
    # `--batch-size 64` or `train_batch_size: 64`.
    (
        r"(?<![\w-])"  # Not the end of a longer name, such as eval_batch_size.
        r"-{0,2}(?P<batch_setting>(?:train[_-])?batch[_-]?size)"
        rf"{_SEPARATOR}(?P<batch_size>\d{{1,6}})\b"
    ),
    # A data loader's processes, as in `num_workers=4`.
    rf"(?P<workers_setting>(?:dataloader_)?num[_-]workers){_SEPARATOR}(?P<workers>\d{{1,3}})\b",
    # Slurm's job id, as in `*** JOB 123 ON gpu1 CANCELLED` or `SLURM_JOB_ID=123`.
    r"(?:\*\*\* (?:JOB|STEP) |StepId=|SLURM_JOB_?ID[=: ]+|Job ID:? )(?P<job_id>\d+)",
    # Slurm's node, as in `*** JOB 123 ON gpu1 CANCELLED` or `srun: error: gpu1: task 0`.
    r"(?:\*\*\* (?:JOB|STEP) \S+ ON |srun: error: )(?P<node>[\w.-]+)(?: CANCELLED|: task)",
    # A SageMaker job's name, of at most 63 characters, as in `Creating training-job with name: my-job`.
    (
        r"(?:for Training job |training-job with name: |\"job_name\": ?\"|TrainingJob ?Name\W+)"
        r"(?P<job_name>[A-Za-z0-9-]{1,63})"
    ),
    # Such as `ml.g5.2xlarge`.
    r"(?P<instance_type>\bml\.[a-z]\w+\.\d*x?large)",
    # The words of an error in activating a Python environment.
    (
        # The shell lacks conda or `source`, or conda is not set up for it.
        r"(?P<activation_error>conda: (?:command )?not found|source: not found|Run 'conda init'|CommandNotFoundError"
        # The environment is missing.
        r"|\S*activate: No such file|EnvironmentNameNotFound|Could not find conda environment"
        r"|module\(s\) are unknown|Unable to locate a modulefile)"  # A cluster's `module load` failed.
    ),
    # A library in a native (C or C++) stack, as in `frame #3: f (/usr/lib/libnccl.so.2)`.
    (
        # The frame's number (`[ 3]`, `3` or `frame #3:`), after an optional word such as a host's name.
        r"(?m)^(?:\S+ )?(?:\[ ?\d+\]|\d+|frame #\d+:) "
        r"[^\n]*?/"  # The folder of its library.
        # These libraries are in most crashes' stacks, and are seldom the cause.
        r"(?!libc[.-]|libpthread|libpython|libucs|libstdc|libc10\.)"
        r"(?P<native_library>lib[\w+-]+\.so)"
    ),
    # tqdm's bar, when an hour or more is left, as in `| 5/90 [10:00<2:50:00`.
    r"\| *\d+/\d+ \[[\d:]+<(?P<time_left>\d+:\d\d:\d\d)",
    # What a setup.py prints when it is run as the training script.
    r"usage: (?P<setup_script>setup\.py) \[global_opts\]",
    # A Kubernetes pod, as `kubectl logs --prefix` shows it: `[pod/train-0/main]`.
    r"\[pod/(?P<pod>[\w.-]+)",
    # torchrun's `failed (exitcode: 1) local_rank: 0`.
    r"failed \(exitcode: -?\d+\) local_rank: (?P<failed_rank>\d+)",
    # Such as `Epoch 3/10` or `step=200`. The lookbehind refuses Slurm's `*** STEP 123`.
    r"(?i)(?<!\*\*\* )\b(?P<progress>(?:epoch|step|iter|iteration)[\s:=#\[]{1,8}\d+(?: ?/ ?\d+)?)\b",
    # As in `Saving model checkpoint to out/step-500`. The path must have a slash.
    r"(?i)\bsav(?:ed|ing) (?:\w+ ){0,3}(?:checkpoint|state) (?:to|at|in):? (?P<checkpoint>[\w.~-]*/[\w./=-]+)",
    # The Python environment and its version, as in `/opt/conda/lib/python3.11/site-packages/`.
    r"(?P<environment>/[\w./+@-]+?)/lib(?:64)?/python(?P<python>3\.\d+)/site-packages/",
    # The version alone, as in `/usr/bin/python3.11`.
    r"/python(?P<python>3\.\d+)\b",
)


def search_log(name: str, read_log: Callable[[], str]) -> str | None:
    """Return the value that the log last gives for a field, or None. For `native_library` it is the first.

    `read_log` returns the log's text, which may be large. It is called only if a pattern has the field.
    """
    for pattern in _ANYWHERE:
        if f"<{name}>" not in pattern:  # A pattern has a field as the group (?P<name>...).
            continue
        matches = list(re.finditer(pattern, read_log()))
        if not matches:
            continue
        if name == "native_library":
            return matches[0][name]  # A native stack has the crashed call first.
        return matches[-1][name]
    return None


def installed_version(package: str, log: str) -> str | None:
    """Return the version that pip's lines last gave for a package."""
    # pip may spell the name with any of -, _ and a dot.
    name = re.sub(r"[\W_]", "[-_.]", package)
    # As in `Successfully installed six-1.16 numpy-2.1`.
    installed = rf"Successfully installed (?:\S+ )*?{name}-(\d\S*)"
    # As in `already satisfied: numpy in /lib (2.1)`.
    satisfied = rf"already satisfied: {name}[ <>=].*\((\d\S*)\)"
    found: list[tuple[str, str]] = re.findall(f"(?i){installed}|{satisfied}", log)
    if not found:
        return None
    if_installed, if_satisfied = found[-1]  # One of the two is empty.
    return if_installed or if_satisfied
