"""What Describe and Search say of trials and trial components, beyond their own records.

In SageMaker Experiments, a trial is a group of components. A component records either one job or one of the SDK's
runs, and a run may have jobs that were started in it.
"""

from trainshed.model.experiments.records import ExperimentTrial, TrialComponent
from trainshed.protocol.sagemaker.common.spelling import aws_time
from trainshed.protocol.sagemaker.experiments.describe import describe_component, describe_source
from trainshed.protocol.validation.shapes import Document
from trainshed.service.experiments.logged import component_statistics
from trainshed.service.experiments.tracking import Experiments
from trainshed.store.metrics import Metrics
from trainshed.store.store import Store

# One document lists at most this many of a trial's components, or of a run's jobs. List operations give them all.
_MAX_LISTED = 100


def component_description(store: Store, experiments: Experiments, component: TrialComponent) -> Document:
    """Return the answer to DescribeTrialComponent."""
    description = _with_metrics(store.metrics, component)
    # A source is a job: the one that the component records, or one that was started in its run.
    components = [component, *experiments.jobs_of(component, _MAX_LISTED)]
    description["Sources"] = [describe_source(each.source_arn) for each in components if each.source_arn]
    return description


def searched_component(store: Store, experiments: Experiments, component: TrialComponent) -> Document:
    """Return a component as Search shows it, with the trials that it is in."""
    document = _with_metrics(store.metrics, component)
    trials = map(experiments.trials.get, store.experiments.trials_of(component.ref))
    document["Parents"] = [
        {"TrialName": each.name, "ExperimentName": each.experiment_name} for each in trials
    ]
    if component.run_name:
        document["RunName"] = component.run_name
    return document


def component_summaries(store: Store, experiments: Experiments, trial: ExperimentTrial) -> list[Document]:
    """Return the TrialComponentSummaries of a trial in Search's results: its latest components."""
    summaries = []
    for name in store.experiments.members(trial.ref, _MAX_LISTED):
        component = experiments.components.get(name)
        summary: Document = {
            "TrialComponentName": component.name,
            "TrialComponentArn": component.arn,
            "CreationTime": aws_time(component.created_at),
        }
        if component.source_arn:
            summary["TrialComponentSource"] = describe_source(component.source_arn)
        summaries.append(summary)
    return summaries


def _with_metrics(stored: Metrics, component: TrialComponent) -> Document:
    """Return the component's description, with the statistics of each of its metrics."""
    metrics = []
    for name, statistics in component_statistics(stored, component).items():
        metric = {
            "MetricName": name,
            "SourceArn": component.source_arn or component.arn,
            "TimeStamp": aws_time(statistics.last_at),
            "Min": statistics.minimum,
            "Max": statistics.maximum,
            "Avg": statistics.mean,
            "StdDev": statistics.deviation,
            "Count": statistics.count,
        }
        if statistics.last is not None:
            metric["Last"] = statistics.last
        metrics.append(metric)
    return {**describe_component(component), "Metrics": metrics}
