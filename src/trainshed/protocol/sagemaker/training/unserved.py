"""The parts of a valid CreateTrainingJob request that trainshed refuses, and those that it only stores.

A field that is only stored has no effect. Describe echoes it, and the job gets a notice that says so.
"""

import re
from collections.abc import Iterator

from trainshed.model.account import ACCOUNT
from trainshed.model.images.built_in import CLOSED_ALGORITHMS, brings_own_program, built_in_algorithm
from trainshed.model.images.names import parse_image
from trainshed.model.jobs.spec import JobSpec
from trainshed.protocol.sagemaker.common.fields import (
    SetTests,
    any_set,
    no_effect_notices,
    unserved,
)
from trainshed.protocol.validation.shapes import Document

MAX_HOSTS = 1024
# The groups are the account and the repository, as in `123456789012.dkr.ecr.us-east-1.amazonaws.com/name:1`.
_ECR_IMAGE = re.compile(r"(\d{12})\.dkr\.ecr\.[^/]+/([^:@]+)")
_BRING_A_SCRIPT = "Give a training image and your own script (entry_point)."

# Fields that `create.py` refuses whatever their value, each with the way round it.
REFUSED_FIELDS = {
    "ServerlessJobConfig": _BRING_A_SCRIPT,
    "AlgorithmSpecification.AlgorithmName": _BRING_A_SCRIPT,
    "InputDataConfig.DataSource.DatasetSource": "Give the data's S3 URI.",
}


def _has_more_than_output_path(config: Document) -> bool:
    # The SDK sends every job a DebugHookConfig with only S3OutputPath, so that alone is not the user's wish.
    return any(value for name, value in config.items() if name != "S3OutputPath")


def _profiler_set(config: Document) -> bool:
    return not config.get("DisableProfiler") and _has_more_than_output_path(config)


def _profiler_rules_set(rules: list[Document]) -> bool:
    # Older SDKs add this rule to every job.
    return any(not re.fullmatch(r"ProfilerReport-\d+", rule["RuleConfigurationName"]) for rule in rules)


# Fields that are stored and echoed, each with what happens instead.
STORED_FIELDS = {
    "AlgorithmSpecification.TrainingImageConfig": "no private registry is contacted",
    "InputDataConfig.DataSource.S3DataSource.ModelAccessConfig": "there is no model hub",
    "InputDataConfig.DataSource.S3DataSource.HubAccessConfig": "there is no model hub",
    "OutputDataConfig.KmsKeyId": "outputs are encrypted only where they go to a linked bucket on AWS",
    "ResourceConfig.VolumeKmsKeyId": "the job's disk is not encrypted",
    "ResourceConfig.TrainingPlanArn": "no capacity is reserved",
    "ResourceConfig.InstancePreferences.TrainingPlanArns": "no capacity is reserved",
    "ResourceConfig.InstancePlacementConfig": "there are no UltraServers",
    "VpcConfig": "there are no subnets or security groups",
    "EnableInterContainerTrafficEncryption": "traffic between hosts is not encrypted",
    "DebugHookConfig": "SageMaker Debugger does not run",
    "DebugRuleConfigurations": "debugger rules are not evaluated",
    "ProfilerConfig": "SageMaker Profiler does not run",
    "ProfilerRuleConfigurations": "profiler rules are not evaluated",
    "RemoteDebugConfig": "no SSM agent runs",
    "InfraCheckConfig": "no infrastructure check runs",
    "SessionChainingConfig": "there are no IAM sessions to tag",
    "MlflowConfig": "nothing is sent to a managed MLflow server",
    "ModelPackageConfig": "the model is not registered",
    "DetailedObservabilityConfig": "no detailed metrics are collected",
}
# These fields can have a value and still ask for nothing. Each gets its notice only if its test returns True.
_SET_TESTS: SetTests = {
    "ResourceConfig.InstancePlacementConfig": any_set,
    "DebugHookConfig": _has_more_than_output_path,
    "ProfilerConfig": _profiler_set,
    "ProfilerRuleConfigurations": _profiler_rules_set,
    "RemoteDebugConfig": any_set,
    "InfraCheckConfig": any_set,
    "SessionChainingConfig": any_set,
}


def refuse_unserved_job(spec: JobSpec) -> None:
    """Raise InvalidRequest if the job has too many hosts, or needs an algorithm or a distribution that we lack."""
    host_count = sum(group.count for group in spec.instance_groups)
    if host_count > MAX_HOSTS:
        raise unserved(
            f"jobs on more than {MAX_HOSTS} instances, and this asks for {host_count}", "Use fewer."
        )
    _refuse_closed_algorithm(spec)
    has_servers = spec.hyperparameters.get("sagemaker_parameter_server_enabled", "").lower() == "true"
    image = parse_image(spec.image)
    if has_servers and host_count > 1 and "mxnet" in (image.framework, image.backend):
        raise unserved(
            "MXNet's parameter_server distribution", "Train on one instance, or use Horovod with the mpi one."
        )


def stored_field_notices(request: Document) -> Iterator[str]:
    return no_effect_notices([request], STORED_FIELDS, _SET_TESTS)


def _refuse_closed_algorithm(spec: JobSpec) -> None:
    """Refuse an algorithm whose results we cannot reproduce, rather than give other numbers under its name."""
    image = _ECR_IMAGE.match(spec.image)
    if not image:
        return
    account, repository = image.groups()
    # The job can run if the image is the user's own, if it brings its own code, or if we supply the algorithm.
    if account == ACCOUNT or brings_own_program(spec) or built_in_algorithm(spec):
        return
    if repository in CLOSED_ALGORITHMS:
        what = f"the built-in algorithm {spec.image.rpartition('/')[2]}, whose source AWS does not publish"
        raise unserved(what, CLOSED_ALGORITHMS[repository])
    if repository == "sagemaker-xgboost":
        raise unserved("built-in XGBoost from an image whose tag names no version", "Name one such as 1.7-1.")
