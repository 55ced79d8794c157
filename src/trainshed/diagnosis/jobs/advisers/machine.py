"""Advises on what the machine did not give a job: memory, disk, a GPU or the network.

On AWS a larger instance or volume is the usual fix. Here neither changes what the machine has.

`sharpen.py` tries the advisers here on a failed job, with the diagnosis that its log gave. Each returns
`Advice` (the steps of a fix, and words for the summary), or None if the failure is not of its kind.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from trainshed.diagnosis.jobs.facts import JobFacts
from trainshed.diagnosis.jobs.steps import Advice, Step, setting
from trainshed.model.data.sizes import format_size
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.jobs.job import MetricPoint
from trainshed.model.jobs.scheduling.usage import peak_usage

# A hyperparameter's name, such as `batch`, `train_batch_size` or `bs`.
_BATCH_SIZE = re.compile(r"(?:\w+[-_])?batch(?:[-_]?size)?|bs")
_FEWEST_SAMPLES = 4  # With fewer, nothing is said of a trend.
_GPU_INSTANCE = "ml.g4dn.xlarge"


def out_of_memory(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return how the job's memory went, and a smaller batch if a hyperparameter sets that."""
    if diagnosis.kind not in ("host_oom", "gpu_oom"):
        return None
    growth = _growth("memory", facts.memory) if diagnosis.kind == "host_oom" else ""
    if growth:
        step = Step(
            "Look for what the script keeps from each step, such as a list of tensors, and let go of it."
        )
        return Advice([step], note=growth)
    for name, value in facts.hyperparameters.items():
        if _BATCH_SIZE.fullmatch(name) and value.isdecimal() and int(value) > 1:
            # Suggest the size from the last job that worked if that was smaller, and otherwise half.
            before = facts.earlier_hyperparameters.get(name, "")
            smaller = before if before.isdecimal() and int(before) < int(value) else str(int(value) // 2)
            return Advice([setting(facts, "set_hyperparameter", name=name, value=smaller)])
    if diagnosis.kind == "gpu_oom":
        return None
    if facts.on_cluster:
        more = "or ask for a node with more memory, under `ray_resources` in config.toml"
    else:
        more = (
            "or end other work on the machine, since a larger instance type gives a job here no more memory"
        )
    return Advice([Step(f"Read the data in parts, use fewer workers, {more}.")])


def out_of_disk(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return how much of the disk the job took, and whose disk must be freed."""
    if diagnosis.kind != "disk_full":
        return None
    note = _growth("disk use", facts.disk)
    if not note and (used := peak_usage(facts.job).disk_bytes):
        note = f"The job's own files took {format_size(used)}."
    free = "free the disk of its Ray node" if facts.on_cluster else "free some space, as `trainshed gc` does"
    return Advice(
        [Step(f"Have the script write less, or {free}. A larger volume size adds no room here.")], note=note
    )


def no_gpu(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return why a job that needed a GPU had none: it asked for none, or the machine had none to give."""
    if diagnosis.rule != "no-gpu":
        return None
    instance_type = facts.job.spec.instance_groups[0].instance_type
    # The families g and p have GPUs, as in `ml.g5.xlarge`.
    if re.match(r"ml\.[gp]\d|local_gpu", instance_type):
        if facts.on_cluster or facts.job.attempts[-1].gpus:
            return None  # It had GPUs, or on a cluster may have had them, so the fault lies elsewhere.
        step = Step("Choose the device with torch.cuda.is_available(), or use a machine that has a GPU.")
        summary = f"The job asked for {instance_type}, but the service has no GPU, so it ran on the CPU."
        return Advice([step], summary)
    note = (
        f"A job gets the GPUs of its instance type, and {instance_type} has none."
        " If the machine has none either, choose the device with torch.cuda.is_available()."
    )
    return Advice([setting(facts, "set_instance_type", type=_GPU_INSTANCE)], note=note)


def no_network(diagnosis: Diagnosis, facts: JobFacts) -> Advice | None:
    """Return how to give the network back to a job that was isolated and tried to use it."""
    if diagnosis.kind != "network" or not facts.job.spec.network_isolation:
        return None
    summary = "The job tried to use the network, and it was submitted with network isolation."
    return Advice([setting(facts, "allow_network")], summary)


def _growth(what: str, samples: Sequence[MetricPoint]) -> str:
    """Return a sentence if the use rose through each third of the run, as a leak does. Else it is empty."""
    if len(samples) < _FEWEST_SAMPLES:
        return ""
    # The first and the last sample, and two at even distances between them.
    marks = [samples[third * (len(samples) - 1) // 3] for third in range(4)]
    total = marks[-1].value - marks[0].value
    rises = [later.value - earlier.value for earlier, later in pairwise(marks)]
    has_doubled = total >= marks[0].value
    has_stalled = min(rises) < total / 10
    if not has_doubled or has_stalled:
        return ""
    return (
        f"Its {what} grew steadily, from {format_size(marks[0].value)} to {format_size(marks[-1].value)}"
        f" in {marks[-1].at - marks[0].at:.0f} s."
    )
