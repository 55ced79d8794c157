"""Makes the spec of a job that serves a model."""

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
    warm: bool = False,
) -> JobSpec:
    """Return the spec of a replica, which is one instance of an endpoint.

    `longest_request_s` is how long a request may keep the server from answering /ping, or 0 if requests are
    short. Raises NotAllowed if the model has local files, and the submitter is not the service's owner.
    """
    asked = JobSpec(
        kind=Kind.REPLICA,
        name=name,
        region=model.region,
        submitted_by=submitter.name,
        key_id=submitter.key_id,
        role_arn="",  # `with_servers` fills in the role and the image.
        image="",
        instance_groups=(InstanceGroup(instance_type=instance_type),),
        log_stream=LogStream(log_group, log_stream),
        max_runtime_s=None,
    )
    spec = with_servers(asked, model)
    assert spec.server is not None
    server = replace(
        spec.server,
        startup_timeout_s=startup_timeout_s or DEFAULT_STARTUP_TIMEOUT_S,
        longest_request_s=longest_request_s,
    )
    return replace(spec, server=server, options=replace(spec.options, warm=warm or spec.options.warm))


def with_servers(spec: JobSpec, model: Model) -> JobSpec:
    """Return the spec of a replica or a transform job with its own copy of the model that it serves.

    A job that sets no options of its own gets the model's. Raises NotAllowed if the model names a path on the
    service's machine, and the job's submitter is not the service's owner.
    """
    for location in model.locations:
        if isinstance(location, LocalLocation) and not spec.submitter.is_owner:
            raise NotAllowed(
                f"The model {model.name} is in {location.path}, a local path, which only the owner's key may use.",
                "Upload it, and create a model with its s3:// URI.",
            )
    has_own_options = spec.options != Options()
    return replace(
        spec,
        role_arn=model.role_arn,
        image=model.containers[0].image,
        server=Server(model_name=model.name, containers=model.containers),
        network_isolation=model.network_isolation,
        options=spec.options if has_own_options else _options_for(model, spec.submitter),
        notices=(*spec.notices, *model.notices),
    )


def _options_for(model: Model, submitter: Submitter) -> Options:
    """Return those of the model's options that apply to this submitter's job.

    The model's creator gets them all. Another submitter with the same key id, such as one of the creator's jobs, gets
    all but the creator's interpreter. Another key gets only `strict` (behave as AWS does), so it never sees the
    creator's environment variables.
    """
    options = model.options
    if submitter == model.submitter:
        return options
    if submitter.key_id == model.key_id:
        return replace(options, interpreter=None)
    return Options(strict=options.strict)
