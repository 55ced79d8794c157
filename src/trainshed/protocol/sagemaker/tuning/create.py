"""A CreateHyperParameterTuningJob request becomes a validated TuningSpec.

The request has a config, with the strategy and the limits, and one or several definitions, each of which is the pattern
for training jobs, the trials. A sample trial of each definition is parsed too, so that its mistakes show at once.
"""

import math
import random
from collections.abc import Iterator, Sequence

import msgspec

from trainshed.model.jobs.spec import JobSpec, Options
from trainshed.model.plans.hyperparameters import unquote_hyperparameter
from trainshed.model.resources import Submitter
from trainshed.model.tuning.ranges import CategoricalRange
from trainshed.model.tuning.records import Strategy, TrialDefinition, TuningSpec, TuningTrial
from trainshed.protocol.errors import InvalidRequest, MalformedRequest
from trainshed.protocol.sagemaker.common.fields import parse_body, unknown_notices
from trainshed.protocol.sagemaker.common.options import parse_options
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.sagemaker.training.create import EXTENSIONS
from trainshed.protocol.sagemaker.tuning.autotune import resolve_autotune
from trainshed.protocol.sagemaker.tuning.ranges import parse_ranges
from trainshed.protocol.sagemaker.tuning.trial_request import definitions_of, trial_request
from trainshed.protocol.validation.shapes import Document
from trainshed.protocol.validation.user_regex import compile_user_regex

EPOCH_NAMES = ("epochs", "numepochs", "n-epochs", "n_epochs", "num_epochs")
_MAX_TRIALS = 2**31 - 1
_MAX_EPOCH_DIGITS = 9
_LARGEST_TARGET = 1e300


class TuningRequest(msgspec.Struct, frozen=True):
    """A validated Create request of a tuning job."""

    spec: TuningSpec
    request: Document  # As it was sent, but with the ranges that Autotune has chosen.
    tags: dict[str, str]
    notices: tuple[str, ...]


def parse_tuning_request(
    body: bytes, *, options_header: str | None, region: str, submitter: Submitter
) -> TuningRequest:
    """Return the validated request. Raises InvalidRequest, also for what would make every trial's request invalid."""
    checked = parse_body("CreateHyperParameterTuningJob", body, EXTENSIONS)
    request = checked.request
    if ("TrainingJobDefinition" in request) == ("TrainingJobDefinitions" in request):
        raise InvalidRequest("Give exactly one of TrainingJobDefinition and TrainingJobDefinitions.")
    request, autotune_notices = resolve_autotune(request)
    spec = _spec(request, parse_options(options_header, owner=submitter.is_owner), region, submitter)
    tags = read_tags(request)
    notices = [
        *spec.options.notices,
        *autotune_notices,
        *_no_effect_notices(request, spec),
        *unknown_notices(checked.unknown),
    ]
    for index, definition in enumerate(spec.definitions):
        # The sample trial takes the first value of each range.
        values = {each.name: each.value_at(position=0) for each in definition.ranges}
        sample = TuningTrial(name=spec.name, number=1, definition=index, hyperparameters=values, created_at=0)
        job = trial_request(spec, request, sample, tags).spec
        # This is checked after the trial's request, since a job that cannot run at all is the greater obstacle.
        _require_objective(job, definition.metric)
        notices += job.notices
    return TuningRequest(spec, request, tags, tuple(dict.fromkeys(notices)))


def _require_objective(job: JobSpec, metric: str) -> None:
    """Raise InvalidRequest unless the job defines the metric, with a regex that has a group to capture the number."""
    regexes = [rule.regex for rule in job.metric_rules if rule.name == metric]
    if not any(compile_user_regex(regex, f"The regex of metric {metric!r}").groups for regex in regexes):
        raise InvalidRequest(
            f"The objective metric {metric!r} is not defined.",
            "Add it to MetricDefinitions, with a regex that has a (group) around the number.",
        )


def _spec(request: Document, options: Options, region: str, submitter: Submitter) -> TuningSpec:
    config = request["HyperParameterTuningJobConfig"]
    sent_definitions = definitions_of(request)
    strategy = Strategy(config["Strategy"].lower())
    limits = config["ResourceLimits"]
    definitions = tuple(_definition(request, each) for each in sent_definitions)
    distinct_names = {each.name for each in definitions if each.name is not None}
    if len(definitions) > 1 and len(distinct_names) < len(definitions):
        raise InvalidRequest("Each of the TrainingJobDefinitions needs a DefinitionName of its own.")
    directions = {_objective(config, each)["Type"] for each in sent_definitions}
    if len(directions) > 1:
        raise InvalidRequest("The TrainingJobDefinitions must all maximize, or all minimize.")
    early_stopping = config.get("TrainingJobEarlyStoppingType") == "Auto"
    if early_stopping and strategy is Strategy.HYPERBAND:
        raise InvalidRequest("Hyperband stops trials by itself.", "Set TrainingJobEarlyStoppingType to Off.")
    min_steps = 1
    max_steps = None
    if strategy is Strategy.HYPERBAND:
        min_steps, max_steps = _hyperband_steps(config, sent_definitions)
    criteria = config.get("TuningJobCompletionCriteria", {})
    warm_start = request.get("WarmStartConfig", {})
    return TuningSpec(
        name=request["HyperParameterTuningJobName"],
        region=region,
        strategy=strategy,
        definitions=definitions,
        maximize=directions == {"Maximize"},
        seed=config.get("RandomSeed", random.getrandbits(31)),
        max_trials=_max_trials(strategy, definitions, limits.get("MaxNumberOfTrainingJobs")),
        max_parallel=limits["MaxParallelTrainingJobs"],
        max_runtime_s=limits.get("MaxRuntimeInSeconds"),
        early_stopping=early_stopping,
        min_steps=min_steps,
        max_steps=max_steps,
        target=_target(criteria.get("TargetObjectiveMetricValue")),
        max_not_improving=criteria.get("BestObjectiveNotImproving", {}).get(
            "MaxNumberOfTrainingJobsNotImproving"
        ),
        ends_on_convergence=criteria.get("ConvergenceDetected", {}).get("CompleteOnConvergence") == "Enabled",
        parents=_parents(warm_start, definitions),
        parents_are_identical=warm_start.get("WarmStartType") == "IdenticalDataAndAlgorithm",
        options=options,
        submitted_by=submitter.name,
        key_id=submitter.key_id,
    )


def _definition(request: Document, definition: Document) -> TrialDefinition:
    config = request["HyperParameterTuningJobConfig"]
    ranges = _shared_or_own(config, definition, shared="ParameterRanges", own="HyperParameterRanges")
    if ("ResourceConfig" in definition) == ("HyperParameterTuningResourceConfig" in definition):
        raise InvalidRequest("Give exactly one of ResourceConfig and HyperParameterTuningResourceConfig.")
    resources = definition.get("HyperParameterTuningResourceConfig", {})
    if "InstanceConfigs" in resources and "InstanceType" in resources:
        raise InvalidRequest(
            "HyperParameterTuningResourceConfig cannot have both InstanceConfigs and InstanceType."
        )
    metric = _objective(config, definition)["MetricName"]
    static = definition.get("StaticHyperParameters", {})
    return TrialDefinition(
        name=definition.get("DefinitionName"), metric=metric, ranges=parse_ranges(ranges, static)
    )


def _objective(config: Document, definition: Document) -> Document:
    return _shared_or_own(
        config, definition, shared="HyperParameterTuningJobObjective", own="TuningObjective"
    )


def _shared_or_own(config: Document, definition: Document, *, shared: str, own: str) -> Document:
    """Return a setting that must be in exactly one place: the config's `shared` field, or the definition's `own`."""
    if (shared in config) == (own in definition):
        raise InvalidRequest(f"Give exactly one of the config's {shared} and the definition's {own}.")
    return dict(definition[own] if own in definition else config[shared])


def _max_trials(strategy: Strategy, definitions: Sequence[TrialDefinition], asked: int | None) -> int:
    """Return the number of trials that was `asked` for, or for a grid the number of its points."""
    if strategy is not Strategy.GRID:
        if asked is None:
            raise InvalidRequest("MaxNumberOfTrainingJobs is required, unless the strategy is Grid.")
        return asked
    points = 0
    for definition in definitions:
        sizes = []
        for each in definition.ranges:
            if not isinstance(each, CategoricalRange):
                raise InvalidRequest(
                    f"The Grid strategy takes only categorical ranges, and that of {each.name!r} is not one.",
                    "List its values.",
                )
            sizes.append(len(each.values))
        points += math.prod(sizes)
    if points > _MAX_TRIALS:
        raise InvalidRequest(f"The grid has {points:,} points.", "List fewer values, or choose Random.")
    if asked not in (None, points):
        raise InvalidRequest(
            f"The grid has {points} points, and MaxNumberOfTrainingJobs is {asked}.", "Leave that out."
        )
    return points


def _hyperband_steps(config: Document, definitions: Sequence[Document]) -> tuple[int, int]:
    """Return the least and the most steps of a trial, which AWS calls MinResource and MaxResource.

    A step is one printed value of the objective. Without a MaxResource, a hyperparameter for epochs stands in.
    """
    given = config.get("StrategyConfig", {}).get("HyperbandStrategyConfig", {})
    high = given.get("MaxResource") or _most_epochs(definitions)
    low = given.get("MinResource", 1)
    if not high:
        raise InvalidRequest(
            "Hyperband must know how many times a full trial prints the objective.",
            f"Set MaxResource (--max-steps), or one of the static hyperparameters {', '.join(EPOCH_NAMES)}.",
        )
    if low >= high:
        raise InvalidRequest(f"Hyperband's MinResource, {low}, must be less than its MaxResource, {high}.")
    return low, high


def _most_epochs(definitions: Sequence[Document]) -> int:
    """Return the largest number of epochs that a static hyperparameter gives, or 0 if none does."""
    most = 0
    for definition in definitions:
        static = definition.get("StaticHyperParameters", {})
        for name in static.keys() & EPOCH_NAMES:
            text = unquote_hyperparameter(static[name])
            if text.isdecimal() and len(text) <= _MAX_EPOCH_DIGITS:
                most = max(most, int(text))
    return most


def _target(value: float | str | None) -> float | None:
    """Return the TargetObjectiveMetricValue, if there is one. A text is NaN or an infinity, and is refused."""
    if value is None:
        return None
    if isinstance(value, str) or abs(value) > _LARGEST_TARGET:
        raise MalformedRequest(
            f"TargetObjectiveMetricValue {str(value)[:200]!r} cannot be converted to float."
        )
    return float(value)


def _parents(warm_start: Document, definitions: Sequence[TrialDefinition]) -> tuple[str, ...]:
    """Return the names of the earlier tuning jobs that a warm start learns from, each once."""
    listed = warm_start.get("ParentHyperParameterTuningJobs", ())
    if listed and len(definitions) > 1:
        raise InvalidRequest("A warm start cannot have several TrainingJobDefinitions.")
    if any("HyperParameterTuningJobName" not in parent for parent in listed):
        raise InvalidRequest("Each parent of a warm start needs a HyperParameterTuningJobName.")
    return tuple(dict.fromkeys(each["HyperParameterTuningJobName"] for each in listed))


def _no_effect_notices(request: Document, spec: TuningSpec) -> Iterator[str]:
    config = request["HyperParameterTuningJobConfig"]
    if config.get("StrategyConfig") and spec.strategy is not Strategy.HYPERBAND:
        yield "StrategyConfig is stored but has no effect: it is for the Hyperband strategy."
    if "RandomSeed" in config and spec.strategy is Strategy.GRID:
        yield "RandomSeed is stored but has no effect: a grid is always tried in the same order."
    not_improving = config.get("TuningJobCompletionCriteria", {}).get("BestObjectiveNotImproving")
    if not_improving == {}:
        yield "BestObjectiveNotImproving has no effect without MaxNumberOfTrainingJobsNotImproving."
