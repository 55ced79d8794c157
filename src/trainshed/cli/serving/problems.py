"""Prints what is wrong with an endpoint.

A problem is a failed deployment, replica or request, with its diagnosis. The `problems` route, which is
`GET /_trainshed/endpoints/NAME/problems`, gives an endpoint's name, its status and its problems, newest first.
"""

from collections.abc import Iterator
from typing import Any

import click
import msgspec

from trainshed.cli.common import output
from trainshed.diagnosis.render import printable, render
from trainshed.model.diagnosis import Diagnosis
from trainshed.protocol.endpoint_summary import EndpointProblem
from trainshed.protocol.job_summary import aws_spelling


def diagnosis_of_endpoint(endpoint: dict[str, Any]) -> Diagnosis:
    """Return the diagnosis of the newest problem in an answer of the `problems` route, or that there is none."""
    if endpoint["problems"]:
        return _diagnosis_of(endpoint["problems"][0])
    summary = f"The endpoint {endpoint['name']} is {aws_spelling(endpoint['status'])}."
    if endpoint["status"] == "in_service":
        summary += " No request has failed since it was last deployed, or since the service started."
    return Diagnosis("no_failure", "none", summary, sure=True)


def report_lines(endpoint: dict[str, Any]) -> Iterator[str]:
    """Yield all the problems in an answer of the `problems` route. The newest comes last, where it stays in view."""
    if not endpoint["problems"]:
        yield render(diagnosis_of_endpoint(endpoint))
    for number, problem in enumerate(reversed(endpoint["problems"])):
        if number:
            yield ""
        yield from problem_lines(problem)


def problem_lines(problem: EndpointProblem, *, with_traceback: bool = True) -> Iterator[str]:
    """Yield what has failed and when, its traceback, and last its cause."""
    yield click.style(f"{output.format_time(problem['at'])}  {printable(problem['title'])}", bold=True)
    if with_traceback:
        yield from (f"  {printable(line)}" for line in problem["traceback"])
    yield render(_diagnosis_of(problem))
    if problem["replica"]:
        yield f"Full log: trainshed logs {printable(problem['replica'])}"


def _diagnosis_of(problem: EndpointProblem) -> Diagnosis:
    return msgspec.convert(problem["diagnosis"], Diagnosis)
