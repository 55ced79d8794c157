"""Applies the size of a job's instance type, which `instances.py` gives, to the job.

Before the job runs, the type decides how many GPUs each host wants and gets. Afterwards, `misfits` warns if the job
used more than that type has on AWS.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from trainshed.model.jobs.events import Usage
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.scheduling.instances import GIB, instance_size
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import Gpu

_CORES_TOLERANCE = 0.5  # A measured peak may exceed the vCPUs by this much without a warning.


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


def _gpus_of(instance_type: str, installed: int) -> int:
    if instance_type == "local_gpu":
        return installed
    size = instance_size(instance_type)
    return size.gpus if size else 0


def split_gpus(spec: JobSpec, gpus: Sequence[Gpu]) -> dict[str, list[Gpu]]:
    """Deal the GPUs to the hosts in turn, so that equal hosts get as many. With too few, hosts share.

    Two hosts that want 4 each get 2 each of 5 GPUs, and the fifth is unused. If there is only 1 GPU, both get it.
    """
    wishes = host_gpu_wishes(spec, len(gpus))
    shares: dict[str, list[Gpu]] = {host: [] for host in wishes}
    if not gpus:
        return shares
    undealt = list(gpus)
    while wanting := [host for host in wishes if len(shares[host]) < wishes[host]]:
        if len(undealt) < len(wanting):
            # There are too few for a whole round, so the dealing ends. If this is the first round, the hosts
            # have nothing yet, and each gets one GPU, which it may have to share.
            for number, host in enumerate(wanting):
                if not shares[host]:
                    shares[host].append(gpus[number % len(gpus)])
            break
        for host in wanting:
            shares[host].append(undealt.pop(0))
    return shares


def peak_usage(job: Job) -> Usage:
    """Return the highest value of each measure among the job's hosts and attempts. CPU time alone is summed."""
    usages = [host.usage for attempt in job.attempts for host in attempt.hosts.values()]
    peaks: dict[str, Any] = {}
    for name in Usage.__struct_fields__:
        peaks[name] = max((getattr(usage, name) for usage in usages), default=0)
    return replace(Usage(**peaks), cpu_s=sum(usage.cpu_s for usage in usages))


def misfits(job: Job) -> Iterator[str]:
    """Yield a sentence for each way in which the job would not have fitted its instance on AWS."""
    peak = peak_usage(job)
    spec = job.spec
    instance_type = spec.instance_groups[0].instance_type
    size = instance_size(instance_type)
    if size is None:
        return
    if size.memory_bytes and peak.memory_bytes > size.memory_bytes:
        yield _misfit("memory", peak.memory_bytes, size.memory_bytes, instance_type)
    if size.gpu_memory_bytes and peak.gpu_memory_bytes > size.gpu_memory_bytes:
        yield (
            f"Memory in use on one GPU rose by {peak.gpu_memory_bytes / GIB:.1f} GiB while the job ran, and a GPU"
            f" of {instance_type} has {size.gpu_memory_bytes / GIB:g} GiB. The job may not fit there, unless that"
            " was another program's, or its framework took more than it needs, as TensorFlow and JAX do."
        )
    if spec.volume_size_gb and peak.disk_bytes > spec.volume_size_gb * GIB:
        yield _misfit("disk, inputs included", peak.disk_bytes, spec.volume_size_gb * GIB, "its volume")
    if size.vcpus and peak.cpu_cores > size.vcpus + _CORES_TOLERANCE:
        yield f"The job used {peak.cpu_cores:.0f} cores and {instance_type} has {size.vcpus}: it would be slower."


def _misfit(what: str, used_bytes: int, limit_bytes: int, where: str) -> str:
    used = used_bytes / GIB
    limit = limit_bytes / GIB
    return f"The job used {used:.1f} GiB of {what}. On AWS it would not have fitted {where}, which has {limit:g} GiB."
