"""The planner of replicas and of transform jobs, whose command is a model's server.

The service calls `program`, `complete` and `saved_paths` through planning.py, as it does for every planner. They
give a host one plan that lists all the model's containers. The agent later calls `container_plan` for each of those.

A container is served either by its image's own `serve` command, or by trainshed's model server, which imitates
AWS's image of a framework.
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
SUBMIT_DIRECTORY = "SAGEMAKER_SUBMIT_DIRECTORY"  # The variable that says where a container's code is.
FRAMEWORK_VARIABLE = "TRAINSHED_SERVER_FRAMEWORK"  # It names the framework to imitate, whatever the image is.
# The images for which trainshed has a model server, each with the library that a warm start imports in advance.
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
_MAX_PORT = 65535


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
            # A server may answer no ping during a request, so allow for the longest one, with a margin.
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
    if container.model_prefix:  # It is a multi-model container, which needs a folder for its models.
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
    """Return the port on which an image's own server listens, in its private network.

    The agent connects to it. `plan` is one that `container_plan` gave.
    """
    named = plan.variables.get(_BIND_TO_PORT, "")
    return int(named) if named.isdecimal() and int(named) <= _MAX_PORT else _DEFAULT_PORT


def _container(plan: HostPlan, spec: JobSpec, container: ModelContainer) -> PlannedContainer:
    """Return the plan of one container: its variables, its data, its code and what serves it."""
    variables = _variables(spec, container)

    data = {
        f"{ML_ROOT}/additional-model-data-sources/{name}": each
        for name, each in container.additional_data.items()
    }
    model_prefix = None
    if container.data and container.multi_model:
        # Its data is an S3 prefix with many models, each of which is fetched only when it is invoked.
        model_prefix = container.data.location
        variables["SAGEMAKER_MULTI_MODEL"] = "true"
    elif container.data:
        data[MODEL_FOLDER] = container.data

    code_uri, code_folder = _locate_code(variables.get(SUBMIT_DIRECTORY, ""))
    if code_uri:
        variables[SUBMIT_DIRECTORY] = code_folder  # The agent fetches the code, so the server need not.

    framework = _framework(container.image, variables)
    environment = replace(
        plan.environment,
        image=container.image,
        brings_code=bool(framework),  # Our model server is code that does not come from the image.
        chosen=None,  # An earlier attempt's choice was for the whole host, and each container has its own image.
    )
    return PlannedContainer(
        hostname=container.hostname,
        environment=environment,
        framework=framework,
        variables=variables,
        data=data,
        model_prefix=model_prefix,
        code=code_uri,
        code_folder=code_folder,
    )


def _variables(spec: JobSpec, container: ModelContainer) -> dict[str, str]:
    """Return a container's variables: the model's and the job's own, and those that AWS adds."""
    assert spec.server is not None
    variables = {"AWS_REGION": spec.region, "AWS_DEFAULT_REGION": spec.region}
    variables |= container.variables | spec.variables
    if len(spec.server.containers) > 1:
        # AWS tells each of several containers its port. Here each has a private network, so one port suits all.
        variables.setdefault(_BIND_TO_PORT, str(_DEFAULT_PORT))
    if spec.batch:
        variables |= _batch_variables(spec.batch)
        variables["TRANSFORM_JOB_ARN"] = spec.arn
    return variables


def _batch_variables(settings: BatchSettings) -> dict[str, str]:
    variables = {"SAGEMAKER_BATCH": "true"}
    if settings.max_payload_mb is not None:
        variables["SAGEMAKER_MAX_PAYLOAD_IN_MB"] = str(settings.max_payload_mb)
    if settings.single_record is not None:
        variables["SAGEMAKER_BATCH_STRATEGY"] = "SINGLE_RECORD" if settings.single_record else "MULTI_RECORD"
    if settings.concurrency is not None:
        variables["SAGEMAKER_MAX_CONCURRENT_TRANSFORMS"] = str(settings.concurrency)
    return variables


def _locate_code(submit_directory: str) -> tuple[str | None, str]:
    """Return the URI from which to fetch a container's code, if any, and the folder in which the container finds it.

    /opt/ml/model/src        gives  None, /opt/ml/model/src
    s3://bucket/code.tar.gz  gives  that URI, /opt/ml/code
    an empty text            gives  None, /opt/ml/model/code
    """
    path = posixpath.normpath(submit_directory.removeprefix("file://"))
    if is_within(path, ML_ROOT):
        return None, path
    if submit_directory.startswith(("s3://", "file:///")):
        return submit_directory, _CODE_FOLDER
    return None, f"{MODEL_FOLDER}/code"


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


def _batch(plan: HostPlan, spec: JobSpec, settings: BatchSettings, results: Location) -> PlannedBatch:
    """Return a transform host's share of the input, where its answers go, and where it lists the files it uploads."""
    (channel,) = spec.channels
    (output,) = spec.outputs
    return PlannedBatch(
        settings=settings,
        input=plan_input(spec, channel, plan.host, path=ML_ROOT),
        output=output.location,
        listing=listing_location(results, output, plan.attempt, plan.host),
    )
