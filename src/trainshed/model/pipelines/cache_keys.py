"""Says which parts of a step's request its result depends on, and how two cache keys differ.

A pipeline's step may reuse an earlier result that has the same cache key. A cache key has two parts: digests of the
request's values, from `settings_of`, and fingerprints of the files at the places that `inputs_of` finds.
service/controllers/pipelines/cache.py takes those fingerprints, since that needs I/O.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from trainshed.model.jobs.spec import MANIFEST_KINDS, ManifestKind
from trainshed.model.pipelines.records import CacheKey

# These say who pays, on what machine and for how long, so they do not change what a job that completes makes.
_IGNORED_FIELDS = {
    "TrainingJobName",
    "ProcessingJobName",
    "TransformJobName",
    "HyperParameterTuningJobName",
    "ModelName",
    "sagemaker_job_name",
    "Tags",
    "ExperimentConfig",
    "RoleArn",
    "ExecutionRoleArn",
    "InstanceType",
    "VolumeSizeInGB",
    "KeepAlivePeriodInSeconds",
    "StoppingCondition",
    "RetryStrategy",
    "EnableManagedSpotTraining",
    "ProfilerConfig",
    "ProfilerRuleConfigurations",
}
# The keys of these maps are the user's own, so one that is named like a field above still counts.
_USERS_MAPS = {"HyperParameters", "StaticHyperParameters", "Environment"}
# The SDKs upload the same code under a new name each time, so only the contents of what these name count.
_CODE_FIELDS = {"sagemaker_submit_directory", "SAGEMAKER_SUBMIT_DIRECTORY"}
CODE_ARCHIVE = "sourcedir.tar.gz"
# These say where a job writes.
OUTPUT_FIELDS = {
    "OutputDataConfig",
    "ProcessingOutputConfig",
    "TransformOutput",
    "CheckpointConfig",
    "DebugHookConfig",
    "TensorBoardOutputConfig",
    "DataCaptureConfig",
}
_FIELDS_WITHOUT_INPUTS = OUTPUT_FIELDS | _IGNORED_FIELDS
# A URI within a longer text, where a space, a quote, a comma or a semicolon ends it.
_URI = re.compile(
    r"""s3://[^/\s"',;]+(?:/[^\s"',;]*)?"""  # `s3://bucket` or `s3://bucket/key`.
    # `file:///home/me/data`, but not a path inside the job, such as `file:///opt/ml/input`.
    r"""|file:///(?!opt/ml/)[^\s"',;]+"""
)


class Input(NamedTuple):
    """A place that a job may read."""

    uri: str
    manifest: ManifestKind | None = None  # What the place is, if not an object or a prefix.
    attribute_names: tuple[str, ...] = ()  # Of an augmented manifest.
    is_code: bool = False  # It is the job's archive of code, whose URI does not matter.


def digest(value: object) -> str:
    """Return a digest of anything that JSON can hold. The order of a dictionary's keys does not matter."""
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=12).hexdigest()


def key_digest(key: CacheKey) -> str:
    """Return the digest by which a result is looked up. It covers the inputs' contents, not when they were written."""
    return digest([key.settings, {uri: each.content for uri, each in key.inputs.items()}])


def settings_of(request: dict[str, Any]) -> dict[str, str]:
    """Return each value that counts in a request, by its path. It is given as a digest, since it may be a secret."""
    return {path: digest(value) for path, value in _leaves(request, "")}


def inputs_of(value: object, *, is_users_map: bool = False) -> Iterator[Input]:
    """Yield every place that a request names outside its outputs, also in arguments, variables and hyperparameters.

    `is_users_map` says that the user chose the value's keys, so none of them is one of SageMaker's fields.
    """
    if isinstance(value, str):
        value = value.replace("s3a://", "s3://")  # Spark's spelling.
        # An S3 key may hold spaces and commas, so a text that starts as a URI is taken whole too.
        whole = value.strip('"')
        if _URI.match(whole):
            yield Input(whole)
        yield from (Input(uri) for uri in _URI.findall(value))
    elif isinstance(value, list):
        for item in value:
            yield from inputs_of(item)
    elif isinstance(value, dict):
        if "S3DataType" in value and "S3Uri" in value:  # An S3 data source, such as a channel's.
            if value["S3DataType"] in MANIFEST_KINDS:
                attributes = tuple(value.get("AttributeNames", ()))
                yield Input(value["S3Uri"], MANIFEST_KINDS[value["S3DataType"]], attributes)
            else:
                yield Input(value["S3Uri"])
            return
        for field, item in value.items():
            if uri := _code_uri(field, item):
                yield Input(uri, is_code=True)
            elif is_users_map or field not in _FIELDS_WITHOUT_INPUTS:
                yield from inputs_of(item, is_users_map=field in _USERS_MAPS)


def by_name(places: Iterable[Input]) -> dict[str, Input]:
    """Return the places under the names that they have in a cache key. That is the URI, except for code."""
    named: dict[str, Input] = {}
    archives = 0
    for place in places:
        if place.is_code:
            archives += 1
            named["its code" if archives == 1 else f"its code archive {archives}"] = place
        elif place.manifest or place.uri not in named:  # A manifest wins over a mere mention of its URI.
            named[place.uri] = place
    return named


def difference(before: CacheKey, now: CacheKey) -> str | None:
    """Return a clause that names the first thing in which two keys differ, or None if they are the same."""
    for path in now.settings | before.settings:
        if before.settings.get(path) != now.settings.get(path):
            return f"{path} has changed"
    for uri, fingerprint in now.inputs.items():
        if uri not in before.inputs or before.inputs[uri].content != fingerprint.content:
            return f"the contents of {uri} have changed"
    return None


def _code_uri(field: str, value: object) -> str | None:
    """Return the URI in a field that names the job's archive of code. A hyperparameter has it in quotes."""
    if field not in _CODE_FIELDS or not isinstance(value, str):
        return None
    uri = value.strip('"')
    return uri if _URI.match(uri) and uri.endswith(CODE_ARCHIVE) else None


def _leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    """Yield each plain value that counts in a request, after its path, such as `InputDataConfig[0].ChannelName`."""
    if isinstance(value, dict):
        is_users_map = path.rpartition(".")[2] in _USERS_MAPS
        # The SDK puts the job's name, which is new in each run, among the user's hyperparameters.
        ignored = {"sagemaker_job_name"} if is_users_map else _IGNORED_FIELDS
        for field, item in value.items():
            if field not in ignored and not _code_uri(field, item):
                yield from _leaves(item, f"{path}.{field}" if path else field)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, value
