"""How a job's instance type compares with this machine, and with what the job used."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from trainshed.model.jobs.events import Usage
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import Gpu
from trainshed.model.scheduling.instances import GIB, instance_size


def gpus_wanted(spec: JobSpec, installed: int) -> int:
    """`local_gpu` means all that the machine has."""
    if any(group.instance_type == "local_gpu" for group in spec.instance_groups):
        return max(installed, 1)
    return sum(host_gpu_wishes(spec, installed).values())


def host_gpu_wishes(spec: JobSpec, installed: int) -> dict[str, int]:
    types = [group.instance_type for group in spec.instance_groups for _ in range(group.count)]
    sizes = {name: instance_size(name) for name in types}
    wishes = {name: (size and size.gpus) or 0 for name, size in sizes.items()} | {"local_gpu": installed}
    return {host: wishes[name] for host, name in zip(spec.hosts, types, strict=True)}


def split_gpus(spec: JobSpec, gpus: Sequence[Gpu]) -> dict[str, list[Gpu]]:
    """Dealt in turn, and evenly among equal hosts. With too few, hosts share."""
    wishes = host_gpu_wishes(spec, len(gpus))
    shares: dict[str, list[Gpu]] = {host: [] for host in wishes}
    left = list(gpus)
    while gpus and (wanting := [host for host in wishes if len(shares[host]) < wishes[host]]):
        if len(left) < len(wanting):
            return {
                h: [gpus[wanting.index(h) % len(gpus)]] if h in wanting and not shares[h] else shares[h]
                for h in shares
            }
        for host in wanting:
            shares[host].append(left.pop(0))
    return shares


def peak_usage(job: Job) -> Usage:
    usages = [host.usage for attempt in job.attempts for host in attempt.hosts.values()]
    peaks: dict[str, Any] = {
        name: max((getattr(u, name) for u in usages), default=0) for name in Usage.__struct_fields__
    }
    return replace(Usage(**peaks), cpu_s=sum(usage.cpu_s for usage in usages))


def misfits(job: Job) -> Iterator[str]:
    """Say what would not have fitted on AWS."""
    peak, spec = peak_usage(job), job.spec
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
    if size.vcpus and peak.cpu_cores > size.vcpus + 0.5:
        yield f"The job used {peak.cpu_cores:.0f} cores and {instance_type} has {size.vcpus}: it would be slower."


def _misfit(what: str, used_bytes: int, limit_bytes: int, where: str) -> str:
    used, limit = used_bytes / GIB, limit_bytes / GIB
    return f"The job used {used:.1f} GiB of {what}. On AWS it would not have fitted {where}, which has {limit:g} GiB."
