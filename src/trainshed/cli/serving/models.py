"""`trainshed models`: lists and shows what the model registry holds, and approves or rejects a version."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.cli.serving.origin import origin_lines
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import Connection
from trainshed.client.serving.packages import registry_path
from trainshed.model.errors import TrainshedError
from trainshed.protocol.package_summary import GroupSummary, PackageDetails, PackageSummary

_METRIC_COLUMNS = 4
_APPROVALS = {
    "approved": click.style("Approved", fg="green"),
    "rejected": click.style("Rejected", fg="red"),
    "pending_manual_approval": click.style("Pending", fg="yellow"),
    None: "-",
}


@click.command()
@click.argument("name", metavar="[GROUP[/VERSION]]", required=False)
@click.option("--approve", is_flag=True, help="Approve the version, so that it can be deployed.")
@click.option("--reject", is_flag=True, help="Reject it. Endpoints that serve it go on.")
@click.option("-m", "--message", metavar="TEXT", default="", help="The reason, which is kept with your name.")
@output.json_flag
def models(name: str | None, approve: bool, reject: bool, message: str, as_json: bool) -> None:
    """List the registry's groups or a group's versions, or show, approve or reject one version.

    A version is shown with its metrics, and with the jobs, the code and the data that made it.

    \b
      trainshed models
      trainshed models churn
      trainshed models churn/3
      trainshed models churn/3 --approve -m "Beats version 2 on the holdout set"
    """
    if approve and reject:
        raise click.UsageError("Choose one of --approve and --reject.")
    if message and not (approve or reject):
        raise click.UsageError("--message needs --approve or --reject.")
    if name is None and (approve or reject):
        raise click.UsageError("Name the version, as GROUP/VERSION.")
    connection = Connection.open()
    # The answer is the whole registry, a group (which alone has "versions"), or one package.
    answer: Any = connection.call_api("GET", registry_path(name) if name else "/_trainshed/models")
    if approve or reject:
        answer = _decide(connection, answer, "approved" if approve else "rejected", message)
        lines = [f"{answer['name']}: {_APPROVALS[answer['approval']]}"]
    elif name is None:
        lines = list(_registry_lines(answer["groups"], answer["packages"]))
    elif "versions" in answer:
        lines = _package_table(answer["versions"]) or [f"The group {answer['name']} has no versions."]
    else:
        lines = list(_detail_lines(answer))
    if as_json:
        output.print_json(answer)
    elif lines:
        output.print_lines(lines)
    else:
        output.note("No model is registered. A launcher's `model.register(...)` adds one.")


def _decide(connection: Connection, found: Mapping[str, Any], approval: str, message: str) -> Any:
    """Set the approval of the package that was found, and return its summary."""
    name = found["name"]
    if "versions" in found:
        raise TrainshedError(f"{name} is a group.", f"Name one of its versions, as {name}/VERSION.")
    decision = {"approval": approval, "description": message}
    return connection.call_api("POST", registry_path(name, "approval"), body=decision)


def _registry_lines(groups: Sequence[GroupSummary], unversioned: Sequence[PackageSummary]) -> Iterator[str]:
    rows = [("GROUP", "VERSIONS", "LATEST", "STATUS", "LATEST APPROVED", "REGISTERED")]
    for group in groups:
        latest = group["latest"]
        rows.append(
            (
                group["name"],
                str(group["version_count"]),
                latest["name"] if latest else "-",
                _APPROVALS[latest["approval"]] if latest else "-",
                group["latest_approved"] or "-",
                output.format_time(latest["created_at"]) if latest else "-",
            )
        )
    if groups:
        yield from output.table(rows)
    if unversioned:
        yield output.heading("Packages without a group")
        yield from _package_table(unversioned)


def _package_table(packages: Sequence[PackageSummary]) -> list[str]:
    """Return a row for each package, with the first few metrics that the newest ones have."""
    if not packages:
        return []
    metrics = list(dict.fromkeys(name for each in packages for name in each["metrics"]))[:_METRIC_COLUMNS]
    rows = [("NAME", "STATUS", *map(one_line, metrics), "REGISTERED", "BY")]
    for each in packages:
        values = [f"{each['metrics'][name]:.6g}" if name in each["metrics"] else "-" for name in metrics]
        registered = output.format_time(each["created_at"])
        rows.append((each["name"], _APPROVALS[each["approval"]], *values, registered, each["submitted_by"]))
    return output.table(rows)


def _detail_lines(package: PackageDetails) -> Iterator[str]:
    yield f"{click.style(package['name'], bold=True)}: {_APPROVALS[package['approval']]}"
    facts = [("Registered", f"{output.format_time(package['created_at'])} by {package['submitted_by']}")]
    if package["description"]:
        facts.append(("Description", package["description"]))
    facts.append(("ARN", package["arn"]))
    facts += [("Image", image) for image in package["images"]]
    facts += [("Endpoint", name) for name in package["endpoints"]]
    facts += [("Notice", notice) for notice in package["notices"]]
    yield from output.fact_lines(facts)

    sections: dict[str, Sequence[Sequence[str]]] = {
        "Metrics": [(one_line(name), f"{value:.6g}") for name, value in package["metrics"].items()],
        "Metadata": [(one_line(name), one_line(value)) for name, value in package["metadata"].items()],
        "Approval": [
            (
                output.format_time(each["at"]),
                _APPROVALS[each["approval"]],
                f"by {each['by']}",
                one_line(each["description"]),
            )
            for each in package["decisions"]
        ],
        # The registry copies a package's files, so that it serves the bytes that were registered.
        "Its own copies": [(file["role"], one_line(file["copy"])) for file in package["files"]],
    }
    for title, rows in sections.items():
        yield from output.section(title, rows)
    if package["origin"]:
        yield output.heading("Origin")
        yield from origin_lines(package["origin"])
