"""Trains a script from Python, without the SDK."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trainshed.client.display.terminal import streams_are_joined
from trainshed.client.jobs.job import Job, raise_if_failed
from trainshed.client.service.connection import Connection
from trainshed.client.submit.interpreter import absolute_program
from trainshed.client.submit.places import absolute_path
from trainshed.client.submit.request import cloud_only_notices, job_settings, unique_name
from trainshed.client.submit.training import Script, Submission
from trainshed.client.submit.upload.script import locate_script
from trainshed.model.errors import TrainshedError

PathOrUri = str | os.PathLike[str]
# The keys of the argument `options`, which holds trainshed's own settings for a job.
OPTIONS = (
    "strict",
    "check",
    "warm",
    "own_python",
    "split_arguments",
    "retry_exit_codes",
    "retry_log_patterns",
    "faults",
)

_DISTRIBUTIONS = (
    "torch_distributed",
    "pytorchddp",
    "mpi",
    "parameter_server",
    "multi_worker_mirrored_strategy",
)


class Estimator:
    """Describes a training job. The arguments up to `framework_version` are those of SDK v2.

    Wherever the SDK takes an S3 URI, a local path works too. The script runs in `interpreter` if that is
    given, or else in the environment of `image_uri` or `framework_version`, or else in this process's. The
    SDK's cloud-only arguments are accepted, and named in the job's notices.
    """

    def __init__(
        self,
        entry_point: PathOrUri,
        source_dir: PathOrUri | None = None,
        hyperparameters: Mapping[str, Any] | None = None,
        *,
        dependencies: Sequence[PathOrUri] | None = None,
        image_uri: str | None = None,
        role: str | None = None,
        base_job_name: str | None = None,
        instance_type: str | None = None,
        instance_count: int | None = None,
        instance_groups: Sequence[Any] | None = None,
        distribution: Mapping[str, Any] | None = None,
        volume_size: int | None = None,
        environment: Mapping[str, str] | None = None,
        metric_definitions: Sequence[Mapping[str, str]] | None = None,
        tags: Sequence[Mapping[str, str]] | Mapping[str, str] | None = None,
        input_mode: str | None = None,
        model_uri: PathOrUri | None = None,
        model_channel_name: str = "model",
        code_location: str | None = None,
        output_path: PathOrUri | None = None,
        disable_output_compression: bool = False,
        checkpoint_s3_uri: PathOrUri | None = None,
        checkpoint_local_path: str | None = None,
        use_spot_instances: bool = False,
        max_run: int | None = None,
        max_wait: int | None = None,
        max_retry_attempts: int | None = None,
        keep_alive_period_in_seconds: int | None = None,
        enable_network_isolation: bool = False,
        container_entry_point: Sequence[str] | None = None,
        container_arguments: Sequence[str] | None = None,
        git_config: Mapping[str, Any] | None = None,
        py_version: str | None = None,
        framework_version: str | None = None,
        interpreter: PathOrUri | None = None,
        use_gitignore: bool = True,
        options: Mapping[str, Any] | None = None,
        **cloud_only: Any,
    ) -> None:
        notices = cloud_only_notices(cloud_only, "Estimator")
        names_version = bool(framework_version or py_version)
        names_environment = bool(image_uri or interpreter)
        if names_version and names_environment:
            notices.append(
                "framework_version and py_version had no effect: `image_uri` or `interpreter` chooses "
                "the job's environment."
            )
        if git_config:
            raise TrainshedError("git_config is not supported.", "Clone the repository, and pass source_dir.")
        if unknown := sorted(set(options or ()) - set(OPTIONS)):
            raise TypeError(f"Unknown option {unknown[0]!r}. The options are {', '.join(OPTIONS)}.")
        if isinstance(dependencies, str | os.PathLike):
            raise TypeError("dependencies must be a list of paths.")
        self._settings = job_settings(
            image_uri=image_uri,
            role=role,
            instance_type=instance_type,
            instance_count=instance_count,
            instance_groups=[_group_fields(group) for group in instance_groups or ()],
            volume_size=volume_size,
            environment=dict(environment or {}),
            metric_definitions=metric_definitions,
            tags=tags,
            input_mode=input_mode,
            output_path=output_path,
            disable_output_compression=disable_output_compression,
            checkpoint_s3_uri=checkpoint_s3_uri,
            checkpoint_local_path=checkpoint_local_path,
            use_spot_instances=use_spot_instances,
            max_run=max_run,
            max_wait=max_wait,
            max_retry_attempts=max_retry_attempts,
            keep_alive_period_in_seconds=keep_alive_period_in_seconds,
            enable_network_isolation=enable_network_isolation,
            container_entry_point=container_entry_point,
            container_arguments=container_arguments,
        )
        folder, program = locate_script(os.fspath(entry_point), os.fspath(source_dir) if source_dir else None)
        if names_version and not names_environment:
            from trainshed.client.submit.framework_image import framework_image

            script = folder / program if isinstance(folder, Path) else None
            image = framework_image(script, framework_version, py_version, self._settings.instance_type)
            self._settings = replace(self._settings, image_uri=image)
        self._script = Script(
            folder=folder,
            program=program,
            alone=not source_dir,
            dependencies=tuple(map(absolute_path, dependencies or ())),
            use_gitignore=use_gitignore,
            code_location=code_location,
        )
        self._hyperparameters = {**_distribution_values(distribution or {}), **(hyperparameters or {})}
        if distribution:  # The SDK passes the type to the launchers in this way.
            self._hyperparameters["sagemaker_instance_type"] = self._settings.instance_type
        self._model_input = {model_channel_name: model_uri} if model_uri else {}
        self._base_name = base_job_name or Path(program).stem
        self._options = {
            "client": "python",
            "own_python": bool(interpreter),
            **(options or {}),
            "interpreter": absolute_program(interpreter) if interpreter else None,
        }
        self._notices = notices
        self.latest_training_job: Job | None = None

    @property
    def model_data(self) -> str | None:
        """The URI of the latest job's model."""
        return self.latest_training_job.model_data if self.latest_training_job else None

    def hyperparameters(self) -> dict[str, Any]:
        return dict(self._hyperparameters)

    def set_hyperparameters(self, **values: Any) -> None:
        """Change or add values for the jobs to come."""
        self._hyperparameters.update(values)

    def fit(
        self,
        inputs: Any = None,
        wait: bool = True,
        logs: bool | str = True,
        job_name: str | None = None,
        experiment_config: Mapping[str, str] | None = None,
    ) -> Job:
        """Submit a job and, with `wait`, block until it ends.

        Raises `JobFailed` if it failed, which is a `TimeLimitReached` if it ran out of time.
        `inputs` is a local path, an S3 URI or a TrainingInput, which becomes the channel `training`, or a
        dict of them by channel. KeyboardInterrupt ends the wait, not the job.
        """
        submission = self.prepare(inputs, job_name)
        if experiment_config:
            submission.request["ExperimentConfig"] = dict(experiment_config)
        prints_log = wait and bool(logs) and logs != "None"
        # The log opens with the notices. If it goes where stderr does, printing them now would show them twice.
        job = self.latest_training_job = submission.submit(quiet=prints_log and streams_are_joined())
        if not wait:
            return job
        try:
            ended = job.wait(logs=prints_log, check=False)._details()
        except KeyboardInterrupt:
            print(f"\nJob {job.name} goes on. Stop it with Job.attach({job.name!r}).stop().", file=sys.stderr)
            raise
        raise_if_failed(ended)
        if ended["status"] == "stopped":
            print(f"Job {job.name} did not complete: Stopped.", file=sys.stderr)
        return job

    def prepare(self, inputs: Any = None, job_name: str | None = None) -> Submission:
        """Build what `fit` would send, and send nothing. `.plan()` on the result is a dry run."""
        if inputs is None:
            inputs = {}
        channels = inputs if isinstance(inputs, Mapping) else {"training": inputs}
        if clash := set(channels) & set(self._model_input):
            raise TrainshedError(f"The channel {clash.pop()!r} is taken by model_uri.", "Rename one of them.")
        return Submission(
            Connection.open(),
            name=unique_name(self._base_name) if job_name is None else job_name,
            name_is_unique=job_name is None,
            script=self._script,
            settings=self._settings,
            hyperparameters=self._hyperparameters,
            inputs={**channels, **self._model_input},
            options=self._options,
            notices=self._notices,
        )


def _group_fields(group: Any) -> Any:
    """Return an instance group as the API spells it, from a dict or from the SDK's InstanceGroup."""
    if isinstance(group, Mapping):
        return dict(group)
    return {
        "InstanceGroupName": group.instance_group_name,
        "InstanceType": group.instance_type,
        "InstanceCount": group.instance_count,
    }


def _distribution_values(distribution: Mapping[str, Any]) -> dict[str, Any]:
    """Return the hyperparameters through which the SDK asks for a launcher."""
    values: dict[str, Any] = {}
    for kind, choice in distribution.items():
        if kind == "instance_groups" and isinstance(choice, list | tuple):
            names = [getattr(group, "instance_group_name", group) for group in choice]
            values["sagemaker_distribution_instance_groups"] = names
            continue
        if kind not in _DISTRIBUTIONS or not isinstance(choice, Mapping):
            raise TrainshedError(
                f"The distribution {kind!r} is not supported.",
                f'Write {{KIND: {{"enabled": True}}}}, where KIND is one of {", ".join(_DISTRIBUTIONS)}.',
            )
        word = "pytorch_ddp" if kind == "pytorchddp" else kind
        values[f"sagemaker_{word}_enabled"] = bool(choice.get("enabled"))
        if "processes_per_host" in choice:
            values["sagemaker_mpi_num_of_processes_per_host"] = choice["processes_per_host"]
        if "custom_mpi_options" in choice:
            owner = "distributed_dataparallel" if kind == "pytorchddp" else "mpi"
            values[f"sagemaker_{owner}_custom_mpi_options"] = choice["custom_mpi_options"]
    return values
