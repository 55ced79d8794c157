"""Makes the spec of a job that serves a model."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from trainshed.model.data.locations import LocalLocation
from trainshed.model.errors import NotAllowed
from trainshed.model.inference.models import Model
from trainshed.model.inference.servers import DEFAULT_STARTUP_TIMEOUT_S, Server
from trainshed.model.jobs.spec import InstanceGroup, JobSpec, LogStream, Options
from trainshed.model.resources import Kind, Submitter


def replica_spec(
    model: Model,
    *,
    name: str,
    instance_type: str,
    submitter: Submitter,
    log_group: str,
    log_stream: str,
    startup_timeout_s: int | None = None,
    longest_request_s: int = 0,
    variables: Mapping[str, str] | None = None,
    warm: bool = False,
) -> JobSpec:
    """Return the spec of a replica, which is one instance of an endpoint.

    `longest_request_s` is how long a request may keep the server from answering /ping, or 0 if requests are
    short. Raises NotAllowed, as `serving_spec` does.
    """
    spec = serving_spec(
        model,
        kind=Kind.REPLICA,
        name=name,
        instances=InstanceGroup(instance_type=instance_type),
        submitter=submitter,
        variables=variables or {},
    )
    assert spec.server is not None
    server = replace(
        spec.server,
        startup_timeout_s=startup_timeout_s or DEFAULT_STARTUP_TIMEOUT_S,
        longest_request_s=longest_request_s,
    )
    return replace(
        spec,
        server=server,
        log_stream=LogStream(log_group, log_stream),
        options=replace(spec.options, warm=warm or spec.options.warm),
    )


def serving_spec(
    model: Model,
    *,
    kind: Kind,
    name: str,
    instances: InstanceGroup,
    submitter: Submitter,
    variables: Mapping[str, str],
) -> JobSpec:
    """Return the spec of a job that runs the model's servers, with these variables besides the model's.

    Raises NotAllowed if the model has files of the service's machine, and the job is not the owner's.
    """
    if not submitter.is_owner and (path := next(local_paths(model), None)):
        raise NotAllowed(
            f"The model {model.name} is in {path}, a local path, which only the owner's key may use.",
            "Upload it, and create a model with its s3:// URI.",
        )
    return JobSpec(
        kind=kind,
        name=name,
        region=model.region,
        submitted_by=submitter.name,
        key_id=submitter.key_id,
        role_arn=model.role_arn,
        image=model.containers[0].image,
        variables=dict(variables),
        instance_groups=(instances,),
        server=Server(model_name=model.name, containers=model.containers),
        max_runtime_s=None,
        network_isolation=model.network_isolation,
        options=_options_for(model, submitter),
        notices=model.notices,
    )


def local_paths(model: Model) -> Iterator[str]:
    """Yield the model's data and code that are on the service's machine, and in no bucket."""
    for location in model.locations:
        if isinstance(location, LocalLocation):
            yield location.path


def _options_for(model: Model, submitter: Submitter) -> Options:
    """Return those of the model's options that apply to this submitter's job.

    The model's creator gets them all. Somebody else with the same key gets all but the creator's interpreter.
    Another key gets only `strict`, so it never sees the creator's variables.
    """
    options = model.options
    if submitter == model.submitter:
        return options
    if submitter.key_id == model.key_id:
        return replace(options, interpreter=None)
    return Options(strict=options.strict)
