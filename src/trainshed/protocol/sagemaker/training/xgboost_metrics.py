"""The metrics that AWS defines for its XGBoost image, so that a job or a tuner needs no regex."""

import re

from msgspec.structs import replace

from trainshed.model.images.built_in import built_in_algorithm
from trainshed.model.images.names import parse_image
from trainshed.model.jobs.spec import JobSpec, MetricRule

# A metric's name, such as `validation:auc` or `train:ndcg@5`.
_NAME = re.compile(r"(train|validation):([\w@.-]{1,64})", re.ASCII)
_NUMBER = r"([-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?)"
# AWS's limit on a request's MetricDefinitions. We keep to it, since programs copy the definitions from Describe into
# their next request.
_MAX_DEFINITIONS = 40
# The default metric of each of XGBoost's objectives is among these. The metrics in a job's `eval_metric` get their
# rules first, so the limit cuts off only the end of this list.
_USUAL_METRICS = """
    rmse logloss error mlogloss merror map ndcg mae mphe rmsle poisson-nloglik gamma-nloglik gamma-deviance
    tweedie-nloglik cox-nloglik auc aucpr accuracy f1 mse
"""


def with_xgboost_metrics(spec: JobSpec) -> JobSpec:
    """Return the spec with rules for XGBoost's metrics. A rule is a metric's name, and a regex for the job's log.

    A job that runs the user's own script gets only the rule for the metric that its tuning job optimizes.
    """
    if parse_image(spec.image).framework != "xgboost":
        return spec
    rules = list(spec.metric_rules)
    _add(rules, spec.hyperparameters.get("_tuning_objective_metric", ""))
    if built_in_algorithm(spec):  # The job has no script of its own.
        for metric in [*spec.hyperparameters.get("eval_metric", "").split(","), *_USUAL_METRICS.split()]:
            if len(rules) + 2 > _MAX_DEFINITIONS:  # Each metric adds up to two rules.
                break
            _add(rules, f"train:{metric}")
            _add(rules, f"validation:{metric}")
    return replace(spec, metric_rules=tuple(rules))


def _add(rules: list[MetricRule], name: str) -> None:
    """Add a rule for a name such as validation:rmse, unless there is one."""
    parts = _NAME.fullmatch(name)
    if not parts or any(rule.name == name for rule in rules):
        return
    channel, metric = parts.groups()
    # XGBoost prints "[3]<tab>train-rmse:1.5<tab>validation-rmse:2.5", and CloudWatch spells a tab #011.
    # It prints tweedie-nloglik with the variance power after it, as in tweedie-nloglik@1.5.
    suffix = "(?:@[0-9.]+)?" if metric == "tweedie-nloglik" else ""
    rules.append(MetricRule(name, f"#011{channel}-{re.escape(metric)}{suffix}:{_NUMBER}"))
