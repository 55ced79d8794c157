"""Experiments and runs through boto3, for a `Shed`."""

import json
import time

from support.shed import unique


def create_experiment(shed, **fields):
    """Create an experiment with one trial of the same name, and return that name."""
    name = unique("exp")
    sagemaker = shed.client("sagemaker")
    sagemaker.create_experiment(ExperimentName=name, **fields)
    sagemaker.create_trial(TrialName=name, ExperimentName=name)
    return name


def create_run(shed, experiment, run, parameters=None, metrics=None, **fields):
    """Create a component in an experiment's trial, and return its name. `metrics` has a list for each name."""
    name = f"{experiment}-{run}"
    sagemaker = shed.client("sagemaker")
    sagemaker.create_trial_component(TrialComponentName=name, Parameters=spelled(parameters or {}), **fields)
    sagemaker.associate_trial_component(TrialName=experiment, TrialComponentName=name)
    for metric, values in (metrics or {}).items():
        log_metric(shed, name, metric, values)
    return name


def spelled(parameters):
    return {
        name: {"StringValue" if isinstance(value, str) else "NumberValue": value}
        for name, value in parameters.items()
    }


def log_metric(shed, run, name, values):
    """Log the values with the steps 0, 10, 20 and so on, ten at a time as the SDK does."""
    now = int(time.time())
    data = [
        {"MetricName": name, "Timestamp": now, "Step": 10 * index, "Value": value}
        for index, value in enumerate(values)
    ]
    for start in range(0, len(data), 10):
        shed.client("sagemaker-metrics").batch_put_metrics(
            TrialComponentName=run, MetricData=data[start : start + 10]
        )


def log_chart(shed, run, title, chart):
    """Store a chart as the SDK's `log_confusion_matrix` does, and return its artifact's ARN."""
    sagemaker = shed.client("sagemaker")
    uri = shed.put(f"charts/{run}/{title}.json", json.dumps(chart))
    artifact = sagemaker.create_artifact(
        ArtifactName=title, ArtifactType=chart["type"], Source={"SourceUri": uri}
    )
    sagemaker.add_association(
        SourceArn=sagemaker.describe_trial_component(TrialComponentName=run)["TrialComponentArn"],
        DestinationArn=artifact["ArtifactArn"],
        AssociationType="Produced",
    )
    return artifact["ArtifactArn"]


def where(name, operator="Equals", value=None):
    """Return a filter of a SearchExpression."""
    return {"Name": name, "Operator": operator} | ({} if value is None else {"Value": str(value)})


def search(shed, resource, *filters, expression=None, **fields):
    """Return the documents on all pages of a search."""
    expression = (expression or {}) | ({"Filters": list(filters)} if filters else {})
    pages = (
        shed.client("sagemaker")
        .get_paginator("search")
        .paginate(Resource=resource, SearchExpression=expression, **fields)
    )
    return [document for page in pages for result in page["Results"] for document in result.values()]
