"""Shows a job in a notebook: its status, the cause of a failure, and a small curve for each metric."""

import math
from html import escape
from urllib.parse import quote

from trainshed.client.display.terminal import plain
from trainshed.protocol.job_summary import JobDetails, aws_spelling

MAX_METRICS = 8
MAX_POINTS = 200
_WIDTH = 200
_HEIGHT = 28

Points = list[tuple[float, float]]


def job_html(job: JobDetails, model: str | None, metrics: dict[str, Points], endpoint: str) -> str:
    """Return the job as a table. `model` is the URI of the model that it saved, if any.

    `endpoint` is the service's URL.
    The link to the console holds no sign-in ticket, since notebooks are saved and shared.
    """
    state = job["phase"] if job["status"] == "in_progress" else job["status"]
    rows = [("Status", _text(aws_spelling(state)))]
    if job["attempts"]:
        rows.append(("Time", f"{max(1, round(job['runtime_s']))} s"))
    if diagnosis := job["diagnosis"]:
        is_guess = diagnosis["verdict"] == "cause" and not diagnosis["sure"]
        rows += [
            ("Likely cause" if is_guess else "Cause", _text(diagnosis["summary"])),
            ("Fix", _text(diagnosis["fix"])),
        ]
    elif job["failure_reason"]:
        rows.append(("Cause", _text(job["failure_reason"])))
    if model:
        rows.append(("Model", _text(model)))
    for metric, points in list(metrics.items())[:MAX_METRICS]:
        if points:
            rows.append((metric, f"{_curve(points)} {points[-1][1]:.6g}"))
    if len(metrics) > MAX_METRICS:
        rows.append(("Other metrics", _text(", ".join(list(metrics)[MAX_METRICS:]))))
    link = escape(f"{endpoint}/_trainshed/console/#/jobs/{quote(job['reference'], safe='')}")
    rows.append(
        ("Console", f'<a href="{link}">Open</a>, once <code>trainshed console</code> has signed you in')
    )

    left = 'style="text-align: left"'
    cells = "".join(
        f"<tr><th {left}>{_text(label)}</th><td {left}>{value}</td></tr>" for label, value in rows
    )
    caption = _text(job["name"])
    # Without these classes, Jupyter reads text between dollar signs as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{caption}</caption>{cells}</table>'


def _text(value: str) -> str:
    return escape(plain(value))


def _curve(points: Points) -> str:
    """Return a small SVG picture of a metric's values, spaced evenly. Values that are not finite are left out."""
    values = [value for _, value in points]
    if len(values) > MAX_POINTS:
        values = [values[index * (len(values) - 1) // (MAX_POINTS - 1)] for index in range(MAX_POINTS)]
    finite = {index: value for index, value in enumerate(values) if math.isfinite(value)}
    if len(finite) < 2:
        return ""
    top = max(finite.values())
    span = (top - min(finite.values())) or 1
    # In SVG, y grows downwards. One pixel is left free at the top and one at the bottom.
    corners = " ".join(
        f"{_WIDTH * index / (len(values) - 1):.1f},{1 + (_HEIGHT - 2) * (top - value) / span:.1f}"
        for index, value in finite.items()
    )
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" style="vertical-align: middle">'
        f'<polyline points="{corners}" fill="none" stroke="currentColor"/></svg>'
    )
