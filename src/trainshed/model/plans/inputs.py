"""Works out which of a job's channels a host gets, and its share of each.

A channel is one named input of a job. An instance group is a set of the job's hosts of one instance type, and a
channel may be for only some groups. The hosts that get a channel are its readers.
"""

import posixpath

from trainshed.model.jobs.spec import Channel, InstanceGroup, JobSpec
from trainshed.model.plans.plan import Input


def group_hosts(spec: JobSpec) -> list[tuple[InstanceGroup, list[str]]]:
    """Return each instance group with its hosts, sorted as AWS sorts them: algo-10 before algo-2."""
    groups = []
    start = 0
    for group in spec.instance_groups:
        groups.append((group, sorted(spec.hosts[start : start + group.count])))
        start += group.count
    return groups


def group_of(spec: JobSpec, host: str) -> InstanceGroup:
    return next(group for group, hosts in group_hosts(spec) if host in hosts)


def channels_of(spec: JobSpec, host: str) -> list[Channel]:
    """Return the channels that the host gets."""
    return [channel for channel in spec.channels if host in _readers(spec, channel)]


def plan_input(spec: JobSpec, channel: Channel, host: str, path: str, *, is_code: bool = False) -> Input:
    """Return the input that gives the host its share of the channel at `path`.

    The share is the whole channel, unless that is sharded. `is_code` says that the channel holds the job's code.
    """
    readers = _readers(spec, channel)
    return Input(
        channel=channel,
        path=posixpath.normpath(path),
        shard=readers.index(host),
        shard_count=len(readers),
        is_code=is_code,
    )


def _readers(spec: JobSpec, channel: Channel) -> list[str]:
    readers = []
    for group, hosts in group_hosts(spec):
        if not channel.instance_groups or group.name in channel.instance_groups:
            readers += hosts
    return readers
