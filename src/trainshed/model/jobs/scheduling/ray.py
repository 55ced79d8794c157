"""What a job asks of a Ray cluster, and what a cluster cannot give it. service/placement/ray uses it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from trainshed.model.data.locations import LocalLocation
from trainshed.model.jobs.scheduling.sizing import host_gpu_wishes
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import ToolkitScript
from trainshed.model.plans.planning import job_program
from trainshed.model.settings.config import Config

Bundle = dict[str, float]  # Amounts, by Ray's names for resources.
_LINK_IT = "Serve the folder with `trainshed bucket link NAME PATH`, and write s3://NAME/ instead."


def host_bundles(spec: JobSpec, config: Config) -> list[Bundle]:
    """Return the Ray resources that each of the job's hosts asks for."""
    bundles = []
    gpu_counts = host_gpu_wishes(spec, installed=1)  # So the instance type `local_gpu` asks for one GPU.
    for host, instance_type in spec.host_types.items():
        bundle = {"CPU": 1.0, "GPU": float(gpu_counts[host]), **_configured_amounts(instance_type, config)}
        bundles.append({resource: amount for resource, amount in bundle.items() if amount})
    return bundles


def _configured_amounts(instance_type: str, config: Config) -> Mapping[str, float]:
    """Return the first entry of the setting `ray_resources` whose pattern matches the instance type, if any."""
    for pattern, amounts in config.ray_resources.items():
        if fnmatchcase(instance_type, pattern):
            return amounts
    return {}


def waiting_reason(bundles: Sequence[Bundle], nodes: Sequence[Mapping[str, float]]) -> str:
    """Return what a job that waits for Ray tells its user. `nodes` has each live node's total resources."""
    wishes = []
    shortages = []
    # Hosts that ask for the same are counted together. A dict cannot be a key, so its sorted items stand for it.
    host_counts = Counter(tuple(sorted(bundle.items())) for bundle in bundles)
    for items, count in host_counts.items():
        amounts = " and ".join(f"{amount:g} {name}" for name, amount in items)
        noun = "nodes" if count > 1 else "node"
        wishes.append(f"{count} {noun} with {amounts}")
        fitting = sum(all(node.get(name, 0) >= amount for name, amount in items) for node in nodes)
        if fitting < count:
            shortages.append(f"{fitting or 'none'} with {amounts}")
    state = f"The cluster has {', '.join(shortages)} so far" if shortages else "Those that fit are in use"
    return f"Waiting for Ray to provide {', '.join(wishes)}. {state}"


def cluster_problems(spec: JobSpec, config: Config) -> Iterator[str]:
    """Yield each reason why the job cannot run on Ray."""

    def elsewhere(what: str, location: object) -> str:
        return f"{what} is {location}, on the service's machine, and the job would run on a Ray node."

    for channel in spec.channels:
        # A file-system channel's path is within that file system, and is not a path of the service's machine.
        if isinstance(channel.source, LocalLocation) and not channel.file_system:
            yield f"{elsewhere(f'The channel {channel.name}', channel.source)} {_LINK_IT}"
    for purpose, location in spec.destinations.items():
        if isinstance(location, LocalLocation):
            yield f"{elsewhere(f'The {purpose} path', location)} Give an s3:// URI."
    for container in spec.server.containers if spec.server else ():
        for location in container.locations:
            if isinstance(location, LocalLocation):
                yield f"{elsewhere('The model', location)} Upload it, and give its s3:// URI."
    program = job_program(spec, config)
    source = program.source if isinstance(program, ToolkitScript) else None
    # A path under /opt/ml is inside the job, so it is the same on every node.
    if source and source.startswith("file://") and not source.startswith("file:///opt/ml/"):
        yield f"{elsewhere('The code', source)} Use an ml.* instance type, for which the SDK uploads it."
    hosts_work_together = len(spec.hosts) > 1 and not spec.server  # Each model server works alone.
    if spec.network_isolation and hosts_work_together:
        yield (
            "On Ray, hosts reach one another through their nodes' network, so it cannot be cut."
            " Drop EnableNetworkIsolation, or use one instance."
        )
    if spec.shell:
        yield "A job on a Ray cluster cannot be entered. Rerun it on one machine to get a shell."


def cluster_notices(spec: JobSpec) -> Iterator[str]:
    """Yield a sentence for each of the job's options that Ray does not honour."""
    if interpreter := spec.options.interpreter:
        yield f"The job runs on Ray, where each node finds its own Python: {interpreter} is not used."
    if spec.options.warm or spec.keep_alive_s:
        yield "On Ray, jobs start cold, and a warm pool's cache folder is there only on the same node."
