"""Tells how much a job used, and warns where that is more than its instance type has on AWS.

Each host's agent measures its `Usage`, and `instances.py` gives the sizes of the types. Describe and the diagnosis
use `peak_usage`, and `service/jobs/attempts/conclusion.py` reports the `misfits` when a job ends.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from trainshed.model.jobs.events import Usage
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.scheduling.instances import GIB, instance_size

_CORES_TOLERANCE = 0.5  # A measured peak may exceed the vCPUs by this much without a warning.


def peak_usage(job: Job) -> Usage:
    """Return the highest value of each measure among the job's hosts and attempts. CPU time alone is summed."""
    usages = [host.usage for attempt in job.attempts for host in attempt.hosts.values()]
    peaks: dict[str, Any] = {}
    for name in Usage.__struct_fields__:  # The name of each measure, such as "memory_bytes".
        peaks[name] = max((getattr(usage, name) for usage in usages), default=0)
    return replace(Usage(**peaks), cpu_s=sum(usage.cpu_s for usage in usages))


def misfits(job: Job) -> Iterator[str]:
    """Yield a sentence for each way in which the job would not have fitted its instance on AWS.

    A job with several instance groups is compared with the first group's type. A size that is not known is skipped.
    """
    peak = peak_usage(job)
    spec = job.spec
    instance_type = spec.instance_groups[0].instance_type
    size = instance_size(instance_type)
    if size is None:
        return
    if size.memory_bytes and peak.memory_bytes > size.memory_bytes:
        yield _misfit("memory", peak.memory_bytes, size.memory_bytes, limited_by=instance_type)
    if size.gpu_memory_bytes and peak.gpu_memory_bytes > size.gpu_memory_bytes:
        yield _gpu_misfit(peak.gpu_memory_bytes, size.gpu_memory_bytes, instance_type)
    if spec.volume_size_gb and peak.disk_bytes > spec.volume_size_gb * GIB:
        volume_bytes = spec.volume_size_gb * GIB
        yield _misfit("disk, inputs included", peak.disk_bytes, volume_bytes, limited_by="its volume")
    if size.vcpus and peak.cpu_cores > size.vcpus + _CORES_TOLERANCE:
        yield f"The job used {peak.cpu_cores:.0f} cores and {instance_type} has {size.vcpus}: it would be slower."


def _misfit(what: str, used_bytes: int, limit_bytes: int, *, limited_by: str) -> str:
    """Return the sentence about too much memory or disk."""
    return (
        f"The job used {used_bytes / GIB:.1f} GiB of {what}."
        f" On AWS it would not have fitted {limited_by}, which has {limit_bytes / GIB:g} GiB."
    )


def _gpu_misfit(used_bytes: int, limit_bytes: int, instance_type: str) -> str:
    """Return the sentence about too much GPU memory. It is less sure, since the measure is of the whole GPU."""
    return (
        f"Memory in use on one GPU rose by {used_bytes / GIB:.1f} GiB while the job ran, and a GPU"
        f" of {instance_type} has {limit_bytes / GIB:g} GiB. The job may not fit there, unless that"
        " was another program's, or its framework took more than it needs, as TensorFlow and JAX do."
    )
