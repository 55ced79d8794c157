"""Records the metrics of the older `sagemaker-experiments` package's Tracker.

In a training job, `Tracker.log_metric` writes to a file, from which a program on AWS's hosts sends the values on.
There is no such program here, so this sends each value itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..notices import print_notice
from ..patching import named_arguments, require, wrap


def patch_tracker(module: ModuleType) -> None:
    """Patch `Tracker.log_metric`."""
    require(module.Tracker, "log_metric", "metric_name", "value", "timestamp", "iteration_number")
    require(module.metrics, "_RawMetricData")
    wrap(module.Tracker, "log_metric", functools.partial(_log_metric, module))


def _log_metric(
    module: ModuleType, original: Callable[..., None], tracker: Any, *args: Any, **kwargs: Any
) -> None:
    if not tracker._metrics_writer:
        original(tracker, *args, **kwargs)  # Outside a training job it warns and records nothing, as on AWS.
        return
    arguments = named_arguments(original, tracker, *args, **kwargs)
    del arguments["self"]
    logged = module.metrics._RawMetricData(**arguments)
    datum = {"MetricName": logged.MetricName, "Timestamp": logged.Timestamp, "Value": logged.Value}
    if logged.IterationNumber is not None:
        datum["Step"] = logged.IterationNumber
    answer = _metrics_client().batch_put_metrics(
        TrialComponentName=tracker.trial_component.trial_component_name, MetricData=[datum]
    )
    if answer.get("Errors"):
        print_notice(f"The value {logged.Value} of the metric {logged.MetricName} cannot be recorded.")


@functools.lru_cache(maxsize=None)
def _metrics_client() -> Any:
    import boto3

    return boto3.client("sagemaker-metrics")
