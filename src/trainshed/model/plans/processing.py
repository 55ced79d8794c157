"""The planner of processing jobs: a command with its inputs and outputs under /opt/ml/processing.

planning.py calls `program` and then `complete` for each host. `model/jobs/results.py` explains where an
output's files go.
"""

import json

from msgspec.structs import replace

from trainshed.model.data.locations import Location
from trainshed.model.jobs.results import is_held_back, kept_output_location, listing_location
from trainshed.model.jobs.spec import Channel, InputMode, JobOutput, JobSpec
from trainshed.model.plans.inputs import channels_of, plan_input
from trainshed.model.plans.plan import (
    Entrypoint,
    FileOutput,
    HostPlan,
    Input,
    PhaseMessages,
    PlannedRequirements,
)
from trainshed.model.settings.config import Config

PROCESSING_ROOT = "/opt/ml/processing"
CODE_INPUT = "code"
CODE_FOLDER = f"{PROCESSING_ROOT}/input/{CODE_INPUT}"
SOURCE_ARCHIVE = "sourcedir.tar.gz"
# How `trainshed process` starts a script. Bash gets the code's folder as $0, and the script's command as $@.
UNPACK_AND_RUN = (
    f'cd "$0"; tar -xzf {SOURCE_ARCHIVE};'
    ' if [ -f requirements.txt ]; then python3 -m pip install -r requirements.txt; fi; exec "$@"'
)

_CONFIG_FOLDER = "/opt/ml/config"
_SPARK_CONFIGURATION = f"{PROCESSING_ROOT}/input/conf/configuration.json"
_CODE_INPUTS = (CODE_INPUT, "entrypoint", "aux")  # As the SDKs' processors name them.
_PHASE_MESSAGES = PhaseMessages(running="Processing in progress")


def program(spec: JobSpec, config: Config) -> Entrypoint:
    """Return what each host runs: the request's command, or else the image's."""
    # The SDKs' FrameworkProcessor starts runproc.sh, which unpacks the code and installs its requirements.
    runs_sdk_script = any(word.endswith("/runproc.sh") for word in spec.entrypoint)
    requirements = None
    if runs_sdk_script or UNPACK_AND_RUN in spec.entrypoint:
        requirements = PlannedRequirements(folder=CODE_FOLDER, archive=f"{CODE_FOLDER}/{SOURCE_ARCHIVE}")
    return Entrypoint(
        (*spec.entrypoint, *spec.arguments),
        replaces_images=bool(spec.entrypoint),  # The request's entrypoint replaces the image's.
        requirements=requirements,
        spark_configuration=_SPARK_CONFIGURATION if _runs_spark(spec) else None,
        # Without a sandbox, /opt/ml in a command is replaced with a real folder. That cannot be done inside runproc.sh.
        relocatable=not runs_sdk_script,
        is_python_script=runs_python_script(spec),
    )


def complete(plan: HostPlan, spec: JobSpec, results: Location) -> HostPlan:
    """Return the plan with a processing job's files, inputs and outputs."""
    inputs = tuple(_input(spec, channel, plan.host) for channel in channels_of(spec, plan.host))
    resources = {
        "current_host": plan.host,
        "current_instance_type": plan.instance_type,
        "hosts": sorted(spec.hosts),
        "network_interface_name": plan.network.interface,
    }
    return replace(
        plan,
        files={
            f"{_CONFIG_FOLDER}/processingjobconfig.json": spec.config_file,
            f"{_CONFIG_FOLDER}/resourceconfig.json": json.dumps(resources),
        },
        folders=(PROCESSING_ROOT, "/opt/ml/output"),
        inputs=inputs,
        outputs=tuple(_output(plan, spec, output, results) for output in spec.outputs),
        code_folder=next((each.path for each in inputs if each.channel.name == CODE_INPUT), None),
        message_file="/opt/ml/output/message",
        failure_file="/opt/ml/output/failure" if _runs_spark(spec) else None,
        phase_messages=_PHASE_MESSAGES,
        warm=plan.warm and runs_python_script(spec),
    )


def saved_paths(spec: JobSpec) -> dict[str, str]:
    """Return the folders that may hold results that were not uploaded, by a name for each."""
    return {f"output {output.name}": output.local_path for output in spec.outputs}


def runs_python_script(spec: JobSpec) -> bool:
    """Return whether the command is just `python SCRIPT`, with a script from the input `code`.

    Only such a job can start warm, since the script must be read first to learn what it imports.
    """
    if len(spec.entrypoint) != 2:
        return False
    program_name, script = spec.entrypoint
    has_code = any(each.name == CODE_INPUT and each.local_path == CODE_FOLDER for each in spec.channels)
    return has_code and program_name in ("python", "python3") and script.startswith(f"{CODE_FOLDER}/")


def _runs_spark(spec: JobSpec) -> bool:
    return spec.entrypoint[:1] == ("smspark-submit",)


def _input(spec: JobSpec, channel: Channel, host: str) -> Input:
    assert channel.local_path is not None
    if channel.mode is InputMode.PIPE:
        # The pipes are inside the input's folder, and are named after the input.
        return plan_input(spec, channel, host, f"{channel.local_path}/{channel.name}")
    return plan_input(spec, channel, host, channel.local_path, is_code=channel.name in _CODE_INPUTS)


def _output(plan: HostPlan, spec: JobSpec, output: JobOutput, results: Location) -> FileOutput:
    """Return how a host uploads one output.

    The files go to `kept`, in the job's results location, if the command fails or if they must wait for the other
    hosts to succeed. Otherwise they go straight to the output's own location.
    """
    kept = kept_output_location(results, output)
    return FileOutput(
        name=f"output {output.name}",
        path=output.local_path,
        location=kept if is_held_back(spec, output) else output.location,
        continuous=output.continuous,
        required=True,
        failure_location=kept,
        listing=listing_location(results, output, plan.attempt, plan.host),
    )
