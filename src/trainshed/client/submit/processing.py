"""Submits a script as a processing job, without the SDK.

The script, or its whole source folder, is uploaded as one archive, which becomes the job's input `code`.
`inputs` and `outputs` map a name to a place, which is a local path or an S3 URI. The job finds the input
`raw` in /opt/ml/processing/input/raw, which the variable PROCESSING_INPUT_RAW also names. Outputs work alike.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainshed.client.display.terminal import plain
from trainshed.client.jobs.job import Job, find_job
from trainshed.client.service.connection import Connection
from trainshed.client.submit.places import local_path, location_uri, upload_folder
from trainshed.client.submit.request import JobSettings, build_options, role_arn, tag_list, unique_name
from trainshed.client.submit.upload.inputs import LocalInputs
from trainshed.client.submit.upload.script import forgotten_neighbours, gather_source, locate_script
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.processing import (
    CODE_FOLDER,
    CODE_INPUT,
    PROCESSING_ROOT,
    SOURCE_ARCHIVE,
    UNPACK_AND_RUN,
)

MAX_RUNTIME_S = 9 * 86400  # The most that the API takes.


class ProcessingSubmission:
    """A script's processing job before it is sent. `request` is the CreateProcessingJob request."""

    def __init__(
        self,
        connection: Connection,
        *,
        script: str,
        arguments: Sequence[str],
        source_dir: str | None,
        use_gitignore: bool,
        name: str | None,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        settings: JobSettings,
    ) -> None:
        folder, program = locate_script(script, source_dir)
        if not isinstance(folder, Path):
            raise TrainshedError(f"The source folder {folder} is in S3.", "Name a folder on this machine.")
        if CODE_INPUT in inputs:
            raise TrainshedError(f"The input {CODE_INPUT!r} holds the script.", "Give yours another name.")
        for each, place in outputs.items():
            _require_folder(each, place)
        self.name = name or unique_name(Path(program).stem)
        self.notices: list[str] = []
        self._connection = connection
        uploads = upload_folder(connection, self.name)
        self._archive = uploads.child(SOURCE_ARCHIVE)
        self._local_inputs = LocalInputs(connection, uploads.child("input"))
        sources = {each: self._local_inputs.add(each, place) for each, place in inputs.items()}

        self._source = gather_source(
            connection,
            folder,
            program,
            alone=not source_dir,
            use_gitignore=use_gitignore,
            inputs=self._local_inputs.paths.values(),
            results=outputs.values(),
        )
        if not source_dir:
            self.notices += forgotten_neighbours(folder / program)
        self.notices += self._source.omissions()

        targets = {each: location_uri(place) for each, place in outputs.items()}
        command = ["/bin/bash" if program.endswith(".sh") else "python3", f"./{program}"]
        self.request = self._request(command, arguments, sources, targets, settings)

    def submit(self, options: Mapping[str, Any], *, quiet: bool) -> Job:
        """Upload the code and any inputs that the service cannot read in place, and create the job.

        The notices are always at the top of the job's log. Unless `quiet`, they also go to stderr.
        """
        connection = self._connection
        all_options = build_options(connection, **options, notices=self.notices)
        # A dry run comes first, so that a mistake in the request is reported before the uploads.
        connection.plan_job("processing", self.request, all_options)
        if not quiet:
            for notice in self.notices:
                print(plain(notice), file=sys.stderr)
        self._source.upload(connection, self._archive)
        self._local_inputs.upload()
        connection.sagemaker("CreateProcessingJob", self.request, all_options)
        return find_job(connection, f"processing/{self.name}")[0]

    def _request(
        self,
        command: Sequence[str],
        arguments: Sequence[str],
        sources: Mapping[str, str],
        targets: Mapping[str, str],
        settings: JobSettings,
    ) -> dict[str, Any]:
        variables = {}
        inputs = [_input(CODE_INPUT, str(self._archive), CODE_FOLDER)]
        for name, uri in sources.items():
            folder = f"{PROCESSING_ROOT}/input/{name}"
            variables[_variable("INPUT", name)] = folder
            inputs.append(_input(name, uri, folder))
        outputs = []
        for name, uri in targets.items():
            folder = f"{PROCESSING_ROOT}/output/{name}"
            variables[_variable("OUTPUT", name)] = folder
            target = {"S3Uri": uri, "LocalPath": folder, "S3UploadMode": "EndOfJob"}
            outputs.append({"OutputName": name, "S3Output": target})
        if len(variables) < len(sources) + len(targets):
            raise TrainshedError(
                "Two inputs, or two outputs, would have the same variable.",
                "Give them names that differ in more than case and punctuation.",
            )
        application = {
            "ImageUri": settings.image_uri,
            # Bash gets the code's folder as $0, in which it unpacks the archive, and the command as $@.
            "ContainerEntrypoint": ["/bin/bash", "-ec", UNPACK_AND_RUN, CODE_FOLDER, *command],
        }
        if arguments:
            application["ContainerArguments"] = list(arguments)
        cluster = {
            "InstanceType": settings.instance_type,
            "InstanceCount": settings.instance_count,
            "VolumeSizeInGB": settings.volume_size,
        }
        return {
            "ProcessingJobName": self.name,
            "RoleArn": role_arn(settings.role),
            "AppSpecification": application,
            "ProcessingInputs": inputs,
            "ProcessingOutputConfig": {"Outputs": outputs},
            "ProcessingResources": {"ClusterConfig": cluster},
            "StoppingCondition": {"MaxRuntimeInSeconds": settings.max_run or MAX_RUNTIME_S},
            "Environment": {**variables, **settings.environment},
            "NetworkConfig": {"EnableNetworkIsolation": settings.enable_network_isolation},
            "Tags": tag_list(settings.tags),
        }


def _require_folder(output: str, place: str) -> None:
    """Raise if an output names a local file, which the job would otherwise find out only at its end."""
    path = local_path(place)
    if path and path.exists() and not path.is_dir():
        raise TrainshedError(
            f"The output {output!r} names {path}, which is a file.", "Name the folder that its files go into."
        )


def _input(name: str, uri: str, folder: str) -> dict[str, Any]:
    return {"InputName": name, "S3Input": {"S3Uri": uri, "LocalPath": folder, "S3DataType": "S3Prefix"}}


def _variable(direction: str, name: str) -> str:
    """Return the name of the variable that tells the script an input's or an output's folder."""
    return f"PROCESSING_{direction}_{re.sub('[^A-Z0-9]', '_', name.upper())}"
