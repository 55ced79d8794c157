"""The planner of replicas and of transform jobs, whose command is a model's server.

planning.py calls `program`, `complete` and `saved_paths`, which every planner has.
"""

import posixpath

from msgspec.structs import replace

from trainshed.model.data.locations import Location
from trainshed.model.data.prefix import is_within
from trainshed.model.images.names import parse_image
from trainshed.model.inference.servers import ModelContainer
from trainshed.model.inference.transform.settings import BatchSettings
from trainshed.model.jobs.results import listing_location
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.inputs import plan_input
from trainshed.model.plans.plan import (
    ML_ROOT,
    Entrypoint,
    HostPlan,
    Network,
    PhaseMessages,
    PlannedBatch,
    PlannedContainer,
    PlannedServer,
)
from trainshed.model.settings.config import Config

MODEL_FOLDER = f"{ML_ROOT}/model"
SERVER_SOCKET = f"{ML_ROOT}/server/socket"
SUBMIT_DIRECTORY = "SAGEMAKER_SUBMIT_DIRECTORY"
FRAMEWORK_VARIABLE = "TRAINSHED_SERVER_FRAMEWORK"
# The images for which trainshed has a model server, each with the library that a warm start keeps loaded.
SERVED_FRAMEWORKS = {
    "scikit-learn": "sklearn",
    "xgboost": "xgboost",
    "pytorch": "torch",
    "huggingface": "transformers",
    "tensorflow": "tensorflow",
}

_CODE_FOLDER = f"{ML_ROOT}/code"
_BIND_TO_PORT = "SAGEMAKER_BIND_TO_PORT"
_DEFAULT_PORT = 8080


def program(spec: JobSpec, config: Config) -> Entrypoint:
    """Return the command that AWS gives every model's image."""
    return Entrypoint(("serve",))


def complete(plan: HostPlan, spec: JobSpec, results: Location) -> HostPlan:
    """Return the plan with the model's containers, and for a transform job with its input and output."""
    server = spec.server
    assert server is not None
    return replace(
        plan,
        server=PlannedServer(
            containers=tuple(_container(plan, spec, container) for container in server.containers),
            startup_timeout_s=server.startup_timeout_s,
            unhealthy_limit_s=plan.config.replica_timeout_s + 1.5 * server.longest_request_s,
        ),
        batch=_batch(plan, spec, spec.batch, results) if spec.batch else None,
        network=Network(),  # The instances of a transform job never talk to one another.
        phase_messages=PhaseMessages(
            downloading="Downloading the model",
            running="Transform in progress" if spec.batch else "Running the model's server",
        ),
    )


def saved_paths(spec: JobSpec) -> dict[str, str]:
    """Return no folders, since a server saves nothing that is uploaded at its end."""
    return {}


def container_plan(plan: HostPlan, container: PlannedContainer) -> HostPlan:
    """Return the plan that one container is prepared from, as if it were the host's only command."""
    folders = [MODEL_FOLDER, _CODE_FOLDER]
    if container.model_prefix:
        folders.append(f"{ML_ROOT}/models")
    return replace(
        plan,
        program=Entrypoint(("serve",), model_server=container.framework),
        environment=container.environment,
        variables=container.variables,
        folders=tuple(folders),
        code_folder=container.code_folder,
    )


def server_port(plan: HostPlan) -> int:
    """Return the port on which an image's own server listens, in its private network."""
    named = plan.variables.get(_BIND_TO_PORT, "")
    return int(named) if named.isdecimal() and int(named) < 1 << 16 else _DEFAULT_PORT


def _container(plan: HostPlan, spec: JobSpec, container: ModelContainer) -> PlannedContainer:
    assert spec.server is not None
    variables = {"AWS_REGION": spec.region, "AWS_DEFAULT_REGION": spec.region}
    variables |= container.variables | spec.variables
    if len(spec.server.containers) > 1:
        variables.setdefault(_BIND_TO_PORT, str(_DEFAULT_PORT))
    if spec.batch:
        variables |= _batch_variables(spec.batch)
        variables["TRANSFORM_JOB_ARN"] = spec.arn
    data = {
        f"{ML_ROOT}/additional-model-data-sources/{name}": each
        for name, each in container.additional_data.items()
    }
    model_prefix = None
    if container.data and container.multi_model:
        model_prefix = container.data.location
        variables["SAGEMAKER_MULTI_MODEL"] = "true"
    elif container.data:
        data[MODEL_FOLDER] = container.data

    # Code outside the model is fetched to /opt/ml/code. Otherwise it is in the model, by default in `code`.
    named_code = variables.get(SUBMIT_DIRECTORY, "")
    code = None
    code_folder = posixpath.normpath(named_code.removeprefix("file://"))
    if named_code.startswith(("s3://", "file:///")) and not is_within(code_folder, ML_ROOT):
        code = named_code
        code_folder = _CODE_FOLDER
        variables[SUBMIT_DIRECTORY] = _CODE_FOLDER
    elif not is_within(code_folder, ML_ROOT):
        code_folder = f"{MODEL_FOLDER}/code"

    framework = _framework(container.image, variables)
    return PlannedContainer(
        hostname=container.hostname,
        environment=replace(
            plan.environment, image=container.image, brings_code=bool(framework), chosen=None
        ),
        framework=framework,
        variables=variables,
        data=data,
        model_prefix=model_prefix,
        code=code,
        code_folder=code_folder,
    )


def _framework(image: str, variables: dict[str, str]) -> str | None:
    """Return the framework whose image our model server imitates, or None if only the image's own `serve` will do."""
    if named := variables.get(FRAMEWORK_VARIABLE):
        return named
    framework = parse_image(image).framework
    if framework in SERVED_FRAMEWORKS:
        return framework
    # Any other image that brings a script is served as scikit-learn's is. That one calls only the functions that all
    # the images share, such as `model_fn`, and has the fewest defaults.
    return "scikit-learn" if variables.get("SAGEMAKER_PROGRAM") else None


def _batch_variables(settings: BatchSettings) -> dict[str, str]:
    variables = {"SAGEMAKER_BATCH": "true"}
    if settings.max_payload_mb is not None:
        variables["SAGEMAKER_MAX_PAYLOAD_IN_MB"] = str(settings.max_payload_mb)
    if settings.single_record is not None:
        variables["SAGEMAKER_BATCH_STRATEGY"] = "SINGLE_RECORD" if settings.single_record else "MULTI_RECORD"
    if settings.concurrency is not None:
        variables["SAGEMAKER_MAX_CONCURRENT_TRANSFORMS"] = str(settings.concurrency)
    return variables


def _batch(plan: HostPlan, spec: JobSpec, settings: BatchSettings, results: Location) -> PlannedBatch:
    (channel,) = spec.channels
    (output,) = spec.outputs
    return PlannedBatch(
        settings=settings,
        input=plan_input(spec, channel, plan.host, ML_ROOT),
        output=output.location,
        listing=listing_location(results, output, plan.attempt, plan.host),
    )
