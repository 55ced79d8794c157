"""Makes the plan for one of a job's hosts: first what all kinds of job share, and then what its kind adds."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from trainshed.model.account import OWNER_KEY_ID, OWNER_NAME, default_bucket
from trainshed.model.data.locations import Location, S3Location
from trainshed.model.jobs.results import results_location
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans import processing, serving, training
from trainshed.model.plans.inputs import group_of
from trainshed.model.plans.plan import (
    PLAN_VERSION,
    Entrypoint,
    Environment,
    EnvironmentRequest,
    Gpu,
    HostPlan,
    Network,
    ServiceAccess,
    ToolkitScript,
)
from trainshed.model.plans.variables import other_callers_variables, passed_variables
from trainshed.model.resources import Kind
from trainshed.model.settings.config import Config

_HOSTS_PER_SUBNET = 250


class Planner(NamedTuple):
    """What is special about the plans of one kind of job."""

    # Returns what each host runs. Raises TrainshedError for a request that no host could run.
    program: Callable[[JobSpec, Config], ToolkitScript | Entrypoint]
    # Returns the shared plan with the kind's files, inputs and outputs. It is given the job's results location.
    complete: Callable[[HostPlan, JobSpec, Location], HostPlan]
    # Returns the folders under /opt/ml that hold the only copy of results after a failed upload. A folder's key is
    # the name that messages to the user give it.
    saved_paths: Callable[[JobSpec], dict[str, str]]


PLANNERS = {
    Kind.TRAINING: Planner(training.program, training.complete, training.saved_paths),
    Kind.PROCESSING: Planner(processing.program, processing.complete, processing.saved_paths),
    Kind.TRANSFORM: Planner(serving.program, serving.complete, serving.saved_paths),
    Kind.REPLICA: Planner(serving.program, serving.complete, serving.saved_paths),
}


def plan_host(
    spec: JobSpec,
    host: str,
    *,
    job_id: str = "",
    results: Location | None = None,
    attempt: int,
    gpus: Sequence[Gpu],
    access: ServiceAccess,
    config: Config,
    service_variables: Mapping[str, str],
    chosen: Environment | None = None,
    notices: Sequence[str] = (),
    pool: str | None = None,
    network: Network | None = None,
) -> HostPlan:
    """Return what one host needs for one attempt. A plan that is only shown has no `job_id`.

    `results` is the job's results location, if that is recorded already. `access` is the address and the key with
    which the host calls the service, and `service_variables` are the service's own environment variables. `chosen`
    is the environment of an earlier attempt, and `pool` names a warm pool. Without a `network`, several hosts run on
    one machine, joined by a virtual network.
    """
    program = job_program(spec, config)
    # Whether the job has something to run that does not come from its image.
    brings_code = isinstance(program, ToolkitScript) or bool(spec.entrypoint or program.built_in)
    shared = HostPlan(
        version=PLAN_VERSION,
        job_id=job_id,
        job_name=spec.name,
        key_id=spec.running_key_id,
        region=spec.region,
        attempt=attempt,
        host=host,
        hosts=spec.hosts,
        instance_type=group_of(spec, host).instance_type,
        variables={"AWS_REGION": spec.region, "AWS_DEFAULT_REGION": spec.region, **spec.variables},
        passed_variables=inherited_variables(spec, config, service_variables),
        program=program,
        environment=EnvironmentRequest(
            image=spec.image,
            caller_interpreter=spec.options.interpreter,
            mappings=config.images,
            brings_code=brings_code,
            conda_environment=spec.options.conda_environment,
            own_python=spec.options.own_python or (config.own_python and not spec.options.strict),
            strict=spec.options.strict,
            chosen=chosen,
        ),
        checkpoints=spec.checkpoints,
        gpus=tuple(gpus),
        network=network or _bridged_network(spec),
        time_limit=None,  # service/jobs/attempts/host_plans.py sets it.
        spot=spec.spot,
        check=spec.options.check,
        shell=spec.shell,
        network_isolation=spec.network_isolation,
        strict=spec.options.strict,
        warm=pool is not None or spec.options.warm or config.warm_starts,
        pool=pool,
        notices=tuple(notices),
        service=access,
        config=config.for_hosts(),
    )
    return PLANNERS[spec.kind].complete(shared, spec, results or results_location(spec, job_id))


def job_program(spec: JobSpec, config: Config) -> ToolkitScript | Entrypoint:
    """Return what each of the job's hosts runs. Raises TrainshedError if no host could run it."""
    return PLANNERS[spec.kind].program(spec, config)


def saved_paths(spec: JobSpec) -> dict[str, str]:
    """Return the job's folders that may hold results that were not uploaded, by their names in messages."""
    return PLANNERS[spec.kind].saved_paths(spec)


def inherited_variables(
    spec: JobSpec, config: Config, service_variables: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that the job takes from its caller's shell, or from the service's.

    The service's owner, on this machine, gets those of one shell or the other. Any other caller's paths and proxies
    would be wrong here, so that caller gets a mixture, which variables.py describes.
    """
    sent = spec.options.caller_variables  # None if the client sent no variables.
    runs_as_owner = spec.running_key_id == OWNER_KEY_ID
    if runs_as_owner and spec.submitted_by == OWNER_NAME and not spec.options.elsewhere:
        return passed_variables(service_variables if sent is None else sent, config.pass_environment)
    callers = passed_variables(sent or {}, config.pass_environment)
    with_passwords = config.gives_passwords_to(spec.running_key_id)
    return other_callers_variables(callers, service_variables, with_passwords=with_passwords)


def parts_location(config: Config, job_id: str, attempt: int) -> S3Location:
    """Return where a job's other hosts leave their archives of results, for its first host to merge."""
    return S3Location(default_bucket(config.region), f".trainshed/parts/{job_id}.{attempt}/")


def _bridged_network(spec: JobSpec) -> Network:
    """Return a virtual network for hosts on one machine, with addresses from 10.213.0.1. A lone host needs none."""
    if len(spec.hosts) == 1:
        return Network()
    addresses = {}
    for number, host in enumerate(spec.hosts):
        subnet, place = divmod(number, _HOSTS_PER_SUBNET)
        addresses[host] = f"10.213.{subnet}.{place + 1}"
    return Network(addresses=addresses, interface="eth0", bridged=True)
