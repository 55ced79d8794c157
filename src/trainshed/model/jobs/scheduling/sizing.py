"""Decides how many GPUs a job's hosts want, and which ones each host gets.

A host wants as many as its instance type has on AWS, which `instances.py` gives. The service asks for the job's total
with `gpus_wanted`. The job may get fewer, and `split_gpus` divides those that it got among its hosts.
"""

from collections.abc import Sequence

from trainshed.model.jobs.scheduling.instances import instance_size
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import Gpu


def gpus_wanted(spec: JobSpec, installed: int) -> int:
    """Return how many GPUs the job's hosts want in total, on a machine that has `installed` of them."""
    if any(group.instance_type == "local_gpu" for group in spec.instance_groups):
        # This type asks for all GPUs. It asks for at least one, so that a machine with none gives a notice.
        return max(installed, 1)
    return sum(host_gpu_wishes(spec, installed).values())


def host_gpu_wishes(spec: JobSpec, installed: int) -> dict[str, int]:
    """Return how many GPUs each host wants.

    `installed` is the number of the machine's GPUs, which the type `local_gpu` asks for.
    """
    return {host: _gpus_of(instance_type, installed) for host, instance_type in spec.host_types.items()}


def split_gpus(spec: JobSpec, gpus: Sequence[Gpu]) -> dict[str, list[Gpu]]:
    """Deal the GPUs to the hosts in turn, so that equal hosts get as many. With too few, hosts share.

    Two hosts that want 4 each get 2 each of 5 GPUs, and the fifth is unused. If there is only 1 GPU, both get it.
    """
    wishes = host_gpu_wishes(spec, len(gpus))
    shares: dict[str, list[Gpu]] = {host: [] for host in wishes}
    if not gpus:
        return shares
    undealt = list(gpus)
    while True:
        wanting = [host for host in wishes if len(shares[host]) < wishes[host]]
        if not wanting:
            return shares
        if len(undealt) < len(wanting):
            break  # There are too few for a whole round.
        for host in wanting:
            shares[host].append(undealt.pop(0))

    # If there were too few even for the first round, each host gets one GPU, which it may have to share.
    for number, host in enumerate(wanting):
        if not shares[host]:
            shares[host].append(gpus[number % len(gpus)])
    return shares


def _gpus_of(instance_type: str, installed: int) -> int:
    if instance_type == "local_gpu":
        return installed
    size = instance_size(instance_type)
    return size.gpus if size else 0
