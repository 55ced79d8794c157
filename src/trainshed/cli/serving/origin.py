"""Prints where a model came from as an indented tree, for `trainshed models` and `trainshed endpoints`.

A source is a model, code or input at some URI. The SDK repacks a model when it adds a handler to the archive
and uploads it anew. For example:

    model: s3://bucket/train-1/output/model.tar.gz
      written by the training job train-1
        hyperparameters: trees=200
        input train: s3://bucket/data/ (changed since)
"""

from collections.abc import Iterable, Iterator

import click

from trainshed.cli.common import output
from trainshed.client.display.terminal import one_line
from trainshed.model.resources import Kind
from trainshed.protocol.package_summary import ShownJob, ShownSource

_INDENT = "  "


def origin_lines(sources: Iterable[ShownSource], depth: int = 1) -> Iterator[str]:
    """Yield a line for each file, and under it the jobs that wrote it, with the files that those read."""
    for source in sources:
        yield _INDENT * depth + _source_line(source)
        if source["repacked_from"]:
            yield _INDENT * (depth + 1) + "repacked by the SDK from"
            yield from origin_lines([source["repacked_from"]], depth + 2)
        elif source["role"] == "model" and not source["jobs"]:
            yield _INDENT * (depth + 1) + output.dim("No job here is known to have written it.")
        for job in source["jobs"]:
            yield _INDENT * (depth + 1) + _job_line(job)
            if job["hyperparameters"]:
                pairs = " ".join(f"{name}={value}" for name, value in job["hyperparameters"].items())
                yield _INDENT * (depth + 2) + one_line(f"hyperparameters: {pairs}")
            yield from origin_lines(job["sources"], depth + 2)


def _source_line(source: ShownSource) -> str:
    label = f"{source['role']} {source['name']}".strip()  # As in "input train", or only "model".
    line = one_line(f"{label}: {source['uri']}")
    if source["change"]:  # It is "changed" or "deleted".
        line += click.style(f" ({source['change']} since)", fg="yellow")
    return line


def _job_line(job: ShownJob) -> str:
    name = click.style(one_line(job["reference"] or job["name"]), bold=True)
    line = f"written by the {Kind(job['kind']).noun} {name}"
    if job["reference"] is None:
        line += click.style(" (deleted since)", fg="yellow")
    if job["parent"]:
        line += one_line(f", of the {Kind(job['parent']['kind']).noun} {job['parent']['name']}")
    return line
