"""`trainshed status`: prints the state of the service and of the machine."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from trainshed.cli.common import output
from trainshed.client.display.terminal import one_line
from trainshed.client.service.connection import running_service
from trainshed.model.data.sizes import format_size
from trainshed.protocol.endpoint_summary import EndpointSummary
from trainshed.protocol.job_summary import aws_spelling
from trainshed.system.home import Home

_QUEUE_SHOWN = 20


@click.command()
@output.json_flag
def status(as_json: bool) -> None:
    """Show the service, its running and queued jobs, its endpoints, its GPUs and its disk use.

    It does not start the service. If none is running, --json gives null for `pid` and `endpoint`.
    """
    connection = running_service()
    if connection:
        facts = connection.call_api("GET", "/_trainshed/status")
    else:
        facts = {"pid": None, "endpoint": None, "home": str(Home.locate().root)}
    if as_json:
        output.print_json(facts)
    elif connection:
        output.print_lines(_status_lines(facts))
    else:
        click.echo(f"No service is running for {facts['home']}. Any command that needs it starts it.")


def _status_lines(facts: dict[str, Any]) -> Iterator[str]:
    disk = facts["disk"]
    sizes = {part: disk[f"{part}_bytes"] for part in ("objects", "logs", "jobs", "cache")}
    used = [f"{format_size(size)} {part}" for part, size in sizes.items()]
    overview = [("Service", f"{facts['endpoint']} (pid {facts['pid']}, version {facts['version']})")]
    if facts.get("advertised_url"):
        overview.append(("Advertised", one_line(facts["advertised_url"])))
    if facts.get("ca_file"):
        overview.append(("CA", one_line(facts["ca_file"])))
    overview.append(("Home", one_line(facts["home"])))
    overview += [_cluster_row(facts["ray"])] if facts.get("ray") else _machine_rows(facts)
    overview.append(("Disk", f"{', '.join(used)}; {format_size(disk['free_bytes'])} free"))
    yield from output.table(overview)
    sections: dict[str, Sequence[Sequence[str]]] = {
        "Running": [
            (job["reference"], job["phase"].capitalize(), _gpu_list(job["gpus"]))
            for job in facts["running"]
            if job["kind"] != "replica"  # Replicas are counted under Endpoints.
        ],
        "Queue": _queue_rows(facts["queue"]),
        "Endpoints": [_endpoint_row(endpoint) for endpoint in facts.get("endpoints", ())],
        "GPUs": [_gpu_row(gpu) for gpu in facts["gpus"]],
        "Warm pools": [_pool_row(pool) for pool in facts["pools"]],
    }
    for title, rows in sections.items():
        yield from output.section(title, output.plain_rows(rows))


def _queue_rows(queue: Sequence[dict[str, Any]]) -> list[tuple[str, str]]:
    rows = [(job["reference"], job["waiting_for"] or "") for job in queue[:_QUEUE_SHOWN]]
    if len(queue) > _QUEUE_SHOWN:
        rows.append((f"and {len(queue) - _QUEUE_SHOWN:,} more", "--json lists them all"))
    return rows


def _machine_rows(facts: dict[str, Any]) -> list[tuple[str, str]]:
    problem = facts.get("isolation_problem")
    gpus = str(len(facts["gpus"])) if facts["gpus"] else f"none. {facts['gpu_problem'] or ''}"
    return [
        ("Isolation", one_line(f"{facts['isolation']}: {problem}" if problem else facts["isolation"])),
        ("Slots", f"{facts['slots']['used']} of {facts['slots']['total']} in use"),
        ("GPUs", one_line(gpus).rstrip(".")),
    ]


def _cluster_row(ray: dict[str, Any]) -> tuple[str, str]:
    size = f"nodes: {ray['nodes']}, CPUs: {ray['cpus']:g}, GPUs: {ray['gpus']:g}"
    return "Ray", one_line(f"{ray['address']} ({ray['problem'] or size})")


def _gpu_list(indexes: list[int]) -> str:
    return f"GPU {', '.join(map(str, indexes))}" if indexes else ""


def _gpu_row(gpu: dict[str, Any]) -> tuple[str, ...]:
    name = f"{gpu['name']} (fake)" if gpu.get("fake") else gpu["name"]
    return str(gpu["index"]), name, format_size(gpu["memory_bytes"]), gpu.get("job") or "idle"


def _endpoint_row(endpoint: EndpointSummary) -> tuple[str, ...]:
    traffic = endpoint["traffic"]
    return (
        endpoint["name"],
        aws_spelling(endpoint["status"]),
        output.replica_counts(endpoint["ready_replicas"], endpoint["desired_replicas"]),
        f"{output.count(traffic['invocations'], 'request')}, {traffic['errors']:,} failed",
        f"see `trainshed why {endpoint['name']}`" if endpoint["problem"] else "",
    )


def _pool_row(pool: dict[str, Any]) -> tuple[str, ...]:
    return (
        pool["job"],
        pool["status"].replace("_", " "),
        f"kept for {output.format_duration(pool['keep_alive_s'])}",
    )
